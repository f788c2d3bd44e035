"""Small simulated data sets and models, made once for each test process."""

import subprocess
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import soundfile
import soxr

from aed_daemon.datasets.example import Example
from aed_daemon.datasets.label_files import write_labels
from aed_daemon.simulation.scene import render_scene
from aed_daemon.simulation.synthesizers import SAMPLE_RATE, SYNTHESIZERS
from aed_daemon.training.trainer import train_model

CLASS_NAMES = ("cup", "door_opening", "mixer")
BASELINE_CLASSIFIERS = ("tmed-gmm", "bosf")


@cache
def render_quiet_scene(rounds, seed, names=CLASS_NAMES):
    return render_scene(names * rounds, np.random.default_rng(seed), with_fan=False)


def make_examples(rounds=4, seed=1, names=CLASS_NAMES, channel_count=2):
    scene = render_quiet_scene(rounds, seed, names)
    audio = scene.audio.T[:channel_count]
    found = []
    for index, sound in enumerate(scene.events):
        start, stop = (
            round(sound.label.onset_s * SAMPLE_RATE),
            round(sound.label.offset_s * SAMPLE_RATE),
        )
        before = audio[:, start - SAMPLE_RATE // 2 : start]
        found.append(
            Example(sound.label.name, audio[:, start:stop], SAMPLE_RATE, before, f"no. {index}")
        )
    return found


def make_test_examples(channel_count=2):
    return make_examples(3, seed=2, channel_count=channel_count)


@cache
def get_trained_model(classifier, channel_count=2):
    return train_model(make_examples(channel_count=channel_count), classifier).model


def resample_example(example, sample_rate):
    audio, before = (
        soxr.resample(x.T, SAMPLE_RATE, sample_rate).T for x in (example.audio, example.background)
    )
    return replace(example, audio=audio, background=before, sample_rate=sample_rate)


def measure_accuracy(model, examples):
    return np.mean(
        [
            model.classify_segment(example.to_segment()).label == example.label
            for example in examples
        ]
    )


def write_clips(directory, names=CLASS_NAMES, count=4, seed=1):
    rng = np.random.default_rng(seed)
    for name in names:
        (directory / name).mkdir(parents=True)
        for index in range(count):
            waveform = SYNTHESIZERS[name](rng)
            soundfile.write(
                directory / name / f"{index}.wav",
                0.5 * waveform / np.abs(waveform).max(),
                SAMPLE_RATE,
            )
    return directory


def write_recording(path, scene, channel_count=2):
    path.parent.mkdir(exist_ok=True)
    soundfile.write(path, scene.audio[:, :channel_count], SAMPLE_RATE)
    write_labels(path.with_suffix(".txt"), [event.label for event in scene.events])
    return path


def run_aed(*arguments, status=0):
    command = [sys.executable, "-m", "aed_daemon", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done
