import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

from aed_daemon.classification.model import format_model_advice, load_model
from aed_daemon.config.schema import ClassifierSettings
from aed_daemon.datasets.example import Recording, classify_clip
from aed_daemon.errors import ModelError
from aed_daemon.features.downloads import YAMNET
from aed_daemon.legacy_formats.models.network_weights import DATA_DIRECTORY, rebuild_layers
from aed_daemon.training.trainer import train_model
from tests.support.networks import needs_yamnet
from tests.support.simulated_datasets import make_examples, measure_accuracy

RELEASE_DIRECTORY = Path(__file__).parents[1] / "released"
SETTINGS = ClassifierSettings()


@pytest.mark.parametrize(
    "name",
    [
        "0.1.0/fused.aed",
        *(
            pytest.param(name, marks=needs_yamnet)
            for name in ("0.1.0/pretrained.aed", "0.2.0/fused.aed", "0.2.0/pretrained.aed")
        ),
    ],
)
def test_classes_are_added_twice_and_the_old_ones_stay(name, tmp_path):
    model = base = load_model(RELEASE_DIRECTORY / name)
    for label in ("speech", "door_closing"):
        examples = make_examples(3, 4, (label,), channel_count=1)
        train_model(examples, base_model=model).model.save(tmp_path / "m.aed")
        model = load_model(tmp_path / "m.aed")
    assert measure_accuracy(model, make_examples(2, 6, ("speech", "door_closing"))) == 1
    old_examples = make_examples(2, 6, ("cup",) * ("cup" in base.classes))
    assert not old_examples or measure_accuracy(model, old_examples) == 1
    directory = (RELEASE_DIRECTORY / name).parent
    for path in (*directory.glob("*.wav"), *directory.glob("*.flac")):
        audio, sample_rate = soundfile.read(path, dtype="float32", always_2d=True)
        clip = Recording(audio.T, sample_rate)
        if (expected := classify_clip(clip, base, SETTINGS).label) != "unknown":
            assert classify_clip(clip, model, SETTINGS).label == expected
    assert "train it again" in format_model_advice(model)


def test_model_that_needs_the_old_kernels_says_how_to_get_them(monkeypatch):
    monkeypatch.delenv("AED_YAMNET", raising=False)
    with pytest.raises(ModelError, match=r"train it again.*aed download yamnet"):
        load_model(RELEASE_DIRECTORY / "0.2.0/fused.aed")


@needs_yamnet
def test_only_pretrained_models_need_litert(monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert.interpreter", None)
    assert load_model(RELEASE_DIRECTORY / "0.2.0/fused.aed").is_legacy
    with pytest.raises(ModelError, match=r"\[pretrained\]"):
        load_model(RELEASE_DIRECTORY / "0.2.0/pretrained.aed")


@needs_yamnet
@pytest.mark.parametrize("name", ["fused.aed", "pretrained.aed"])
def test_yamnet_with_another_hash_is_rejected(name, tmp_path):
    content = bytearray(YAMNET.require_weights(None).read_bytes())
    content[2_000_000] ^= 1  # one weight
    (path := tmp_path / "other.tflite").write_bytes(content)
    with pytest.raises(ModelError, match="SHA-256"):
        load_model(RELEASE_DIRECTORY / "0.2.0" / name, ClassifierSettings(yamnet=str(path)))


@needs_yamnet
def test_packaged_residuals_do_not_reveal_yamnets_weights():
    with np.load(DATA_DIRECTORY / "network-1-residuals.npz") as stored:
        layers = rebuild_layers(YAMNET.require_weights(None))
        layers = [layer for layer in layers if f"kernel_{layer.index}" in stored]
        assert [layer.index for layer in layers] == [*range(2, 27, 2), 27]  # no 3x3 kernel
        for layer in layers:
            residual = stored[f"kernel_{layer.index}"] * stored[f"scale_{layer.index}"]
            ranks = [x.ravel().argsort().argsort() for x in (residual, layer.kernel - residual)]
            assert abs(np.corrcoef(ranks)[0, 1]) < 0.2
