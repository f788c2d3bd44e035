import shutil
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from aed_daemon.classification.audioset_tags import LAST_DESCENDANT, select_top_tags
from aed_daemon.classification.model import format_model_advice, load_model
from aed_daemon.config.schema import ClassifierSettings, Settings
from aed_daemon.datasets.example import Example
from aed_daemon.errors import ConfigurationError, UserError
from aed_daemon.features.networks import load_efficientat
from aed_daemon.pipeline import process_recording
from aed_daemon.simulation.synthesizers import SAMPLE_RATE, SYNTHESIZERS
from aed_daemon.training.trainer import choose_classifier, train_model
from tests.support.networks import EFFICIENTAT_PATH, needs_efficientat
from tests.support.signals import add_source, render_room_noise, scale_to_level
from tests.support.simulated_datasets import (
    make_examples,
    make_test_examples,
    measure_accuracy,
    run_aed,
    write_clips,
)


@pytest.fixture(autouse=True)
def downloaded_network(monkeypatch):
    monkeypatch.setenv("AED_EFFICIENTAT", EFFICIENTAT_PATH)


@cache
def get_pretrained_model():
    return train_model(make_examples(3), "pretrained").model


@needs_efficientat
def test_model_classifies_rejects_out_of_set_and_is_extensible(tmp_path):
    get_pretrained_model().save(tmp_path / "my.aed")
    stored = load_model(tmp_path / "my.aed")
    assert measure_accuracy(stored, make_test_examples(6)) == 1
    speech = make_examples(4, 3, ("speech",))
    assert [stored.classify_segment(example.to_segment()).label for example in speech].count(
        "unknown"
    ) >= 3
    extended = train_model(speech, base_model=stored).model
    test_examples = make_test_examples() + make_examples(2, 5, ("speech",))
    assert measure_accuracy(extended, test_examples) == 1


@needs_efficientat
def test_download_changes_the_defaults(monkeypatch):
    def get_defaults():
        model = load_model(None)
        return model.name, choose_classifier(None, None), format_model_advice(model)

    assert get_defaults() == ("bundled-pretrained", "pretrained", None)
    monkeypatch.delenv("AED_EFFICIENTAT")
    *names, advice = get_defaults()
    assert names == ["bundled", "fused"]
    assert "aed download efficientat" in advice


@needs_efficientat
@pytest.mark.parametrize("name", ["bundled", "bundled-pretrained"])
def test_promoted_audioset_class_becomes_a_label(name, rng):
    settings = ClassifierSettings(model=name, promote={"tone": ["sine WAVE", "Beep, bleep"]})
    model = load_model(None, settings)
    tone = 0.1 * np.sin(2 * np.pi * 440 * np.arange(32_000) / 16_000, dtype=np.float32)
    noise = rng.normal(0, 1e-4, (1, 8_000)).astype(np.float32)
    result = model.classify_segment(Example("", tone[None], 16_000, noise).to_segment(), settings)
    assert (result.label, model.classes[-1]) == ("tone", "tone")
    assert sum(result.scores.values()) == pytest.approx(1)
    assert model.classify_segment(make_test_examples()[0].to_segment(), settings).label != "tone"


@needs_efficientat
def test_misspelt_audioset_class_is_rejected_with_a_suggestion():
    with pytest.raises(ConfigurationError, match="Microwave oven"):
        load_model(None, ClassifierSettings(promote={"oven": ["microwave"]}))


@needs_efficientat
@pytest.mark.parametrize("model_name", ["bundled", "pretrained"])
def test_tags_describe_a_sound_with_no_training(model_name, rng, tmp_path):
    audio = add_source(render_room_noise(9, rng), 6, scale_to_level(SYNTHESIZERS["cup"](rng), -30))
    path = Path("bundled")
    if model_name == "pretrained":
        get_pretrained_model().save(path := tmp_path / "my.aed")
    settings = Settings(classifier=ClassifierSettings(tags=3))
    tagging = load_model(path, settings.classifier)
    (event,) = (
        m
        for m in process_recording([audio], SAMPLE_RATE, 6, settings, tagging)
        if m.type == "event"
    )
    assert len(event.tags) <= 3
    assert {"Chink, clink", "Ding", "Dishes, pots, and pans"} & set(event.tags)


@needs_efficientat
def test_a_specific_tag_replaces_its_parents():
    labels = load_efficientat(None).class_names
    assert all(
        labels.index(ancestor) < labels.index(last) for ancestor, last in LAST_DESCENDANT.items()
    )

    def select_tags(scores):
        return list(
            select_top_tags(np.array([scores.get(label, 0) for label in labels]), labels, 2)
        )

    pets = "Domestic animals, pets"
    assert select_tags({"Animal": 0.9, pets: 0.85, "Dog": 0.8, "Silence": 0.7, "Bark": 0.6}) == [
        "Dog",
        "Bark",
    ]
    assert select_tags({"Animal": 0.9, "Dog": 0.06}) == ["Animal", "Dog"]
    assert select_tags({"Dog": 0.01}) == []


@needs_efficientat
def test_weights_without_their_class_names_are_a_clear_error(tmp_path):
    path = shutil.copy(EFFICIENTAT_PATH, tmp_path)
    with pytest.raises(UserError, match=r"class_labels_indices\.csv.*aed download efficientat"):
        load_model(None, ClassifierSettings(efficientat=path))


def test_a_missing_or_wrong_file_is_a_clear_error(tmp_path, monkeypatch):
    monkeypatch.delenv("AED_EFFICIENTAT")
    (tmp_path / "page.html").write_text("<html>")
    for name, message in (
        (None, "aed download efficientat"),
        ("none", "there is no file"),
        ("page.html", "is not mn10_as"),
    ):
        with pytest.raises(UserError, match=message):
            path = name and str(tmp_path / name)
            load_model(None, ClassifierSettings(tags=3, efficientat=path))


def test_classification_imports_no_legacy_code(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    clip = next(write_clips(tmp_path, ("cup",), 1).glob("*/*.wav"))
    imported = run_aed("classify", clip).stderr
    assert "aed_daemon.features.networks" in imported
    assert "legacy_formats.models" not in imported
