import io
import json
import os
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from aed_daemon.classification import model_file
from aed_daemon.classification.model import BUNDLED_MODELS, load_model
from aed_daemon.classification.model_file import MAX_BYTES
from aed_daemon.config.schema import ClassifierSettings
from aed_daemon.errors import ModelError, UserError
from aed_daemon.legacy_formats.models import loader
from tests.support.networks import needs_yamnet
from tests.support.simulated_datasets import (
    BASELINE_CLASSIFIERS,
    CLASS_NAMES,
    get_trained_model,
    make_test_examples,
    measure_accuracy,
)

RELEASE_DIRECTORY = Path(__file__).parents[1] / "released/0.1.0"


def read_zip_members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_zip(path, model_members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in model_members.items():
            archive.writestr(name, content)
    return path


def encode_npy(array):
    np.save(content := io.BytesIO(), array)
    return content.getvalue()


def replace_header_fields(model_members, **changes):
    return model_members | {
        "model.json": json.dumps(json.loads(model_members["model.json"]) | changes)
    }


@pytest.fixture(
    params=[
        *(RELEASE_DIRECTORY / f"{name}.aed" for name in (*BASELINE_CLASSIFIERS, "fused")),
        pytest.param(RELEASE_DIRECTORY / "pretrained.aed", marks=needs_yamnet),
        pytest.param(RELEASE_DIRECTORY.with_name("0.2.0") / "fused.aed", marks=needs_yamnet),
        BUNDLED_MODELS["bundled"],
    ],
    ids=lambda path: f"{path.parent.name}/{path.stem}",
)
def model_path(request):
    """Each classifier in format 1, and `fused` in the later formats."""
    return request.param


@pytest.fixture
def model_members():
    return read_zip_members(RELEASE_DIRECTORY / "tmed-gmm.aed")


@pytest.mark.parametrize("classifier", BASELINE_CLASSIFIERS)
def test_saved_model_gives_identical_prediction(classifier, tmp_path):
    model, segment = get_trained_model(classifier), make_test_examples()[0].to_segment()
    model.save(tmp_path / "m.aed")
    assert load_model(tmp_path / "m.aed").classify_segment(segment) == model.classify_segment(
        segment
    )
    assert [path.name for path in tmp_path.iterdir()] == ["m.aed"]


@pytest.mark.parametrize("classifier", ["fused", *BASELINE_CLASSIFIERS])
def test_released_model_loads_and_classifies(classifier):
    """These files stand for users' own. If this fails, mend the code; never make them again."""
    model = load_model(RELEASE_DIRECTORY / f"{classifier}.aed")
    assert (model.classifier_name, model.classes) == (classifier, CLASS_NAMES)
    assert measure_accuracy(model, make_test_examples()) == 1


def test_a_failed_write_leaves_the_old_model(tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(28, os.strerror(28))

    (path := tmp_path / "m.aed").write_bytes(b"old")
    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(UserError, match="No space left"):
        load_model(RELEASE_DIRECTORY / "bosf.aed").save(path)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_non_regular_file_is_rejected_without_blocking(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path / "absent", tmp_path, tmp_path / "pipe"):
        with pytest.raises(UserError, match="no model file"):
            load_model(path)


def test_a_pickle_inside_is_never_run(model_members, tmp_path):
    class PicklePayload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    hostile = model_members | {"examples.npy": encode_npy(np.array([PicklePayload()]))}
    with pytest.raises(UserError, match="damaged"):
        load_model(write_zip(tmp_path / "m.aed", hostile))
    assert not (tmp_path / "ran").exists()


def test_a_zip_bomb_is_refused_by_its_stated_size(model_members, tmp_path):
    content = bytearray(write_zip(tmp_path / "m.aed", model_members).read_bytes())
    size_at = content.rindex(b"PK\x01\x02") + 24
    content[size_at : size_at + 4] = (MAX_BYTES + 1).to_bytes(4, "little")
    (tmp_path / "m.aed").write_bytes(content)
    with pytest.raises(UserError, match="at most"):
        load_model(tmp_path / "m.aed")


def test_an_array_that_claims_a_huge_shape_is_refused(model_members, tmp_path):
    claim = {"descr": "<f8", "fortran_order": False, "shape": (10**7, 10**7)}
    np.lib.format.write_array_header_1_0(content := io.BytesIO(), claim)
    with pytest.raises(UserError, match="damaged"):
        load_model(
            write_zip(tmp_path / "m.aed", model_members | {"examples.npy": content.getvalue()})
        )


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"format": 4, "classes": "of another form"}, "upgrade aed-daemon"),
        ({"classifier": "os"}, "no classifier"),
        ({"classes": {"../a": 1, "b": 1, "c": 1}}, "cannot name a class"),
        ({"classes": {"a": 1}}, "shape"),
        ({"facts": {"features": {}}}, "features"),
    ],
)
def test_a_bad_header_is_refused_with_its_cause(model_members, tmp_path, changes, cause):
    with pytest.raises(UserError, match=cause):
        load_model(write_zip(tmp_path / "m.aed", replace_header_fields(model_members, **changes)))


def test_corrupt_bytes_are_rejected_or_harmless(model_path, tmp_path, rng):
    original, segment = model_path.read_bytes(), make_test_examples()[0].to_segment()
    expected = load_model(model_path).classify_segment(segment)
    for _ in range(min(300, 50_000_000 // len(original))):
        offset = rng.integers(len(original))
        tail = original[offset + rng.choice([1, 2, 10**7]) :]
        (tmp_path / "m.aed").write_bytes(original[:offset] + rng.bytes(rng.integers(3)) + tail)
        with suppress(UserError):
            assert load_model(tmp_path / "m.aed").classify_segment(segment) == expected


ARRAY_MUTATIONS = [
    lambda array: array * -1.0,
    lambda array: array * 0,
    lambda array: array.astype(float) * 1e300,
    lambda array: array > 0,
    lambda array: array[None],
    lambda array: array.ravel()[:0],
    lambda array: array.T,
    lambda array: array.astype(np.int8),
    lambda array: array.astype(np.longdouble),
]


def generate_mutants(header, arrays):
    """Each array that inference reads is mutated or removed, and so is each metadata entry."""
    # The GMMs of one model share their code, so one of them stands for the others.
    skipped = ("faint", "early", "noisy", "upper", "embedding")
    skipped += ("bundled_faint", "bundled_early", "bundled_sustained")
    for name in sorted(arrays):
        if not name.startswith(skipped) and not name.endswith(("_within", "_targets")):
            yield header, {other: arrays[other] for other in arrays.keys() - {name}}
            yield from (
                (header, arrays | {name: mutate(arrays[name])}) for mutate in ARRAY_MUTATIONS
            )
    for name in header.metadata:
        for value in (None, -1, 1.0, 10**30, "1", [], {}):
            yield replace(header, metadata=header.metadata | {name: value}), arrays


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_mutated_contents_are_rejected_or_give_valid_prediction(model_path, monkeypatch):
    segment, rejections = make_test_examples()[0].to_segment(), []
    if "pretrained" in model_path.name:
        network = loader.Yamnet(ClassifierSettings())
        monkeypatch.setattr(loader, "Yamnet", lambda _: network)
    for header, arrays in generate_mutants(*model_file.read_model_file(model_path)):
        monkeypatch.setattr(
            model_file, "read_model_file", lambda _, mutant=(header, arrays): mutant
        )
        try:
            result = load_model(model_path).classify_segment(segment)
        except ModelError as error:
            rejections.append(error)
        else:
            values = [*result.scores.values(), result.confidence, result.open_set_score or 0]
            assert all(0 <= value <= 1 for value in json.loads(json.dumps(values)))
    assert rejections


@pytest.mark.parametrize("array", [[np.nan], [np.inf], [1j], ["text"]])
def test_array_that_is_not_finite_and_real_is_rejected(array, model_members, tmp_path):
    path = write_zip(tmp_path / "m.aed", model_members | {"sharpness.npy": encode_npy(array)})
    with pytest.raises(ModelError, match="finite"):
        load_model(path)
