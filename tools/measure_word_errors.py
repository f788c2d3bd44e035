"""Measures whisper-tiny's word error rate on one of two simultaneous talkers.

    python -m tools.measure_word_errors GRID_DIRECTORY --python WHISPER_ENV/bin/python

The files are sentences of the GRID corpus (Cooke et al., 2006), named TALKER-CODE. The reference
transcript is spelled by the code: `lbayzp` is "lay blue at y zero please". The baselines get the
true boundaries and direction; the export gets neither.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile
import soxr

from aed_daemon.array_types import FloatArray
from aed_daemon.datasets.discovery import list_audio_files
from aed_daemon.simulation.scene import HEAD_POSITIONS
from aed_daemon.simulation.synthesizers import SAMPLE_RATE
from aed_daemon.spatial import separation
from aed_daemon.spatial.steering import SPEED_OF_SOUND
from tools.overlap_trials import OverlapTrial, render_trial

DIGIT_WORDS = "zero one two three four five six seven eight nine"
DIGITS = dict(zip("0123456789", DIGIT_WORDS.split(), strict=True))
# The words of each position. The fourth is a letter.
GRAMMAR = (
    "bin lay place set",
    "blue green red white",
    "at by in with",
    "",
    "",
    "again now please soon",
)
MARGIN_S = 0.1


def spell_sentence(code: str) -> list[str]:
    return [
        DIGITS[letter.replace("z", "0")]
        if position == 4
        else next((word for word in words.split() if word[0] == letter), letter)
        for position, (letter, words) in enumerate(zip(code, GRAMMAR, strict=True))
    ]


def count_word_errors(reference: list[str], transcript: str) -> int:
    """The Levenshtein distance in words. "Y0" counts as "y zero"."""
    words = [DIGITS.get(word, word) for word in re.findall(r"[a-z']+|\d", transcript.lower())]
    distances = list(range(len(words) + 1))
    for expected in reference:
        previous, distances = distances, [distances[0] + 1]
        for index, word in enumerate(words):
            substitution = previous[index] + (word != expected)
            distances.append(min(substitution, previous[index + 1] + 1, distances[-1] + 1))
    return distances[-1]


def compute_signals(trial: OverlapTrial) -> dict[str, FloatArray]:
    """By condition, at 16 kHz."""
    source, audio, rate = trial.source, trial.audio, separation.SAMPLE_RATE
    azimuth = np.radians(source.path[0].azimuth_deg)
    advances_s = np.array(HEAD_POSITIONS) @ (np.cos(azimuth), np.sin(azimuth), 0) / SPEED_OF_SOUND
    phases = np.exp(
        -2j * np.pi * np.fft.rfftfreq(len(audio), 1 / SAMPLE_RATE)[:, None] * advances_s
    )
    baselines = {
        "one microphone, no second talker": (trial.target + trial.noise)[:, 0],
        "one microphone": audio[:, 0],
        "delay-and-sum": np.fft.irfft((np.fft.rfft(audio, axis=0) * phases).mean(axis=1)),
    }
    span = slice(
        round((source.onset_s - MARGIN_S) * rate), round((source.offset_s + MARGIN_S) * rate)
    )
    signals = {
        name: soxr.resample(each, SAMPLE_RATE, rate)[span] for name, each in baselines.items()
    }
    parts = [np.zeros(rate // 10)]
    for mixture in trial.detect_target():
        first_sample, samples = separation.compute_export_signal(mixture)
        start = round((mixture.segment.onset_s - MARGIN_S) * rate) - first_sample
        parts.append(samples[max(start, 0) :])
    return signals | {"exported audio": np.concatenate(parts)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("grid_directory", type=Path)
    parser.add_argument("--python", default=sys.executable, help="has torch and transformers")
    parser.add_argument("--count", type=int, default=25, help="the number of sentences")
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    paths = list_audio_files(arguments.grid_directory)
    items: dict[Path, tuple[str, list[str]]] = {}
    with tempfile.TemporaryDirectory() as directory:
        for index in rng.permutation(len(paths))[: arguments.count]:
            talker, code = paths[index].stem.split("-")
            others = [path for path in paths if not path.stem.startswith(f"{talker}-")]
            for name, signal in compute_signals(render_trial(paths[index], others, rng)).items():
                items[path := Path(directory, f"{len(items)}.wav")] = name, spell_sentence(code)
                soundfile.write(path, signal / (2 * abs(signal).max() or 1), separation.SAMPLE_RATE)
        command = [arguments.python, Path(__file__).with_name("transcribe_whisper.py"), *items]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    rates: dict[str, list[float]] = {}
    for (name, reference), transcript in zip(items.values(), output.splitlines(), strict=True):
        rates.setdefault(name, []).append(count_word_errors(reference, transcript) / len(reference))
    for name, values in rates.items():
        print(f"{name}: word error rate {np.mean(values):.2f} in {len(values)} sentences")


if __name__ == "__main__":
    main()
