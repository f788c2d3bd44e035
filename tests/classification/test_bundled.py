from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from aed_daemon.classification.model import BUNDLED_MODEL_PATH, load_model
from aed_daemon.config.loader import load_settings
from aed_daemon.config.schema import ClassifierSettings
from aed_daemon.datasets.example import Recording, classify_clip
from aed_daemon.features.networks import DATA_DIRECTORY
from aed_daemon.training.trainer import train_model
from tests.support.networks import PRETRAINED_SETTINGS, needs_efficientat
from tests.support.simulated_datasets import make_examples, measure_accuracy
from tools.bundled import generated_classes

EXPECTED_CLASSES = (
    "alarm_clock baby_cry beep blender cat clapping clearthroat cough dishes dog door_creak"
    " doorbell doorslam drawer footsteps frying glass_breaking keyboard keys knock laughter music"
    " pageturn phone shaver siren smoke_alarm sneeze snoring speech toilet_flush vacuum_cleaner"
    " washing_machine water"
)


@pytest.fixture(params=["bundled", pytest.param("bundled-pretrained", marks=needs_efficientat)])
def model(request):
    return load_model(Path(request.param), PRETRAINED_SETTINGS)


def add_examples(examples, model):
    return train_model(examples, base_model=model, settings=PRETRAINED_SETTINGS)


def test_default_model_with_its_network_and_projections_is_under_10_mb():
    paths = [path for path in DATA_DIRECTORY.iterdir() if "efficientat" not in path.name]
    assert sum(path.stat().st_size for path in (*paths, BUNDLED_MODEL_PATH)) < 10_000_000


def test_model_has_the_documented_classes(model):
    assert set(model.classes) >= set(EXPECTED_CLASSES.split())


@pytest.mark.parametrize(
    ("name", "expected"),
    [("doorbell", "doorbell"), ("_hum", "unknown"), ("_fan", "unknown")],
)
def test_new_simulated_clips_get_their_label(model, name, expected, rng):
    synthesize, labels = generated_classes.SYNTHESIZERS[name][0], []
    for _ in range(5):
        audio = 0.1 * synthesize(rng) + rng.normal(0, 1e-3, len(generated_classes.TIMES))
        clip = Recording(np.float32([audio]), generated_classes.SAMPLE_RATE)
        labels.append(classify_clip(clip, model, ClassifierSettings()).label)
    assert labels.count(expected) >= 4, labels


def test_single_beep_is_no_alarm(model):
    beep = 0.1 * np.sin(2 * np.pi * 3_200 * np.arange(48_000) / 16_000, dtype=np.float32)
    clip = Recording(np.pad(beep, 8_000)[None], 16_000)
    assert classify_clip(clip, model, ClassifierSettings()).label in ("beep", "unknown")


def test_added_class_is_recognized_and_every_other_class_is_reported(model):
    result = add_examples(make_examples(4, 1, ("mixer",)), model)
    assert measure_accuracy(result.model, make_examples(3, 2, ("mixer",))) == 1
    losses = {x.name: x.accuracy_before - x.accuracy_after for x in result.report.changes}
    assert losses.keys() == {name for name, count in model.example_counts.items() if count}
    assert max(losses.values()) < 0.15


def test_bundled_class_learns_a_sound_that_is_unlike_its_examples(model):
    mixers = [replace(example, label="cat") for example in make_examples(8, 1, ("mixer",))]
    assert measure_accuracy(model, mixers[5:]) == 0
    assert measure_accuracy(add_examples(mixers[:5], model).model, mixers[5:]) == 1


def test_settings_file_selects_a_bundled_model_by_name(tmp_path):
    (path := tmp_path / "robot.toml").write_text('[classifier]\nmodel = "bundled-pretrained"')
    assert load_settings(path).classifier.model == "bundled-pretrained"
