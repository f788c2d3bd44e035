import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import soundfile

from aed_daemon.datasets.example import Example
from aed_daemon.errors import UserError
from aed_daemon.simulation.synthesizers import SAMPLE_RATE
from aed_daemon.training.cross_validation import assign_folds, group_duplicates
from aed_daemon.training.trainer import train_model
from tests.support.simulated_datasets import (
    BASELINE_CLASSIFIERS,
    CLASS_NAMES,
    get_trained_model,
    make_examples,
    make_test_examples,
    resample_example,
    run_aed,
    write_clips,
)


def relabel_examples(examples, old, new):
    return [
        replace(example, label=new) if example.label == old else example for example in examples
    ]


def test_duplicates_share_a_group_across_gain_sample_rate_and_padding():
    originals = make_examples()
    first, second, third = originals[:3]
    copies = [
        replace(first, audio=np.pad(first.audio * 0.3, ((0, 0), (777, 5_000)))),
        resample_example(second, 16_000),
        replace(third, audio=third.audio[:, :9_000], group="cut"),
        replace(third, audio=third.audio[:, 9_000:], group="cut"),
    ]
    groups = group_duplicates(originals + copies, np.array([0, 1, 2] * 5 + [2])).tolist()
    assert len(set(groups[:12])) == 12
    assert groups[12:] == [groups[0], groups[1], groups[2], groups[2]]


def test_recordings_of_a_repeatable_sound_count_as_distinct(rng):
    beep = np.sin(2 * np.pi * 1_000 * np.arange(SAMPLE_RATE // 2) / SAMPLE_RATE)
    recordings = [
        Example("beep", beep + rng.normal(0, 0.01, (1, len(beep))), SAMPLE_RATE) for _ in range(5)
    ]
    assert (
        train_model(recordings + make_examples(channel_count=1), "bosf").model.example_counts[
            "beep"
        ]
        == 5
    )


def test_folds_keep_groups_together_and_split_classes(rng):
    for _ in range(30):
        group_targets = np.repeat(np.arange(4), rng.integers(3, 9, 4))
        groups = np.repeat(np.arange(len(group_targets)), rng.integers(1, 4, len(group_targets)))
        folds = assign_folds(targets := group_targets[groups], groups, rng)
        assert all(len(set(folds[groups == group])) == 1 for group in groups)
        assert all(len(set(folds[targets == class_index])) >= 3 for class_index in range(4))


def test_duplicates_do_not_inflate_accuracy_and_confusions_are_reported():
    cups = make_examples(10, names=("cup",), channel_count=1)
    randomly_labelled = [replace(example, label="ab"[at % 2]) for at, example in enumerate(cups)]
    report = train_model(randomly_labelled * 3, "bosf").report
    assert report.accuracy < 0.8
    assert report.underrepresented == {"a": 5, "b": 5}
    assert {report.confusions[0].true_class, report.confusions[0].predicted_class} == {"a", "b"}


def test_mislabelled_example_is_reported():
    examples = make_examples(7, channel_count=1)
    examples[3] = replace(examples[3], label="mixer")
    report = train_model(examples, "bosf").report
    assert [(suspect.origin, suspect.predicted_class) for suspect in report.suspects] == [
        ("no. 3", "cup")
    ]
    assert any("no. 3 is labelled mixer" in line for line in report.format_advice())


def test_names_that_differ_in_case_are_one_class():
    examples = make_examples(channel_count=1)
    examples[0] = replace(examples[0], label="CUP ")
    assert train_model(examples, "tmed-gmm").model.example_counts == dict.fromkeys(CLASS_NAMES, 4)


def test_ignore_class_is_trained_but_not_listed():
    model = train_model(
        relabel_examples(make_examples(channel_count=1), "mixer", "Ignore"), "bosf"
    ).model
    assert model.classes == ("cup", "door_opening")
    assert [
        model.classify_segment(example.to_segment()).ignored for example in make_test_examples()[:3]
    ] == [0, 0, 1]


@pytest.mark.parametrize("classifier", [*BASELINE_CLASSIFIERS, "fused"])
def test_one_example_can_be_added_and_none_is_counted_twice(classifier):
    base, new = get_trained_model(classifier), make_test_examples()[:1]
    extended = train_model(make_examples() + new, base_model=base).model
    assert extended.example_counts == {"cup": 5, "door_opening": 4, "mixer": 4}
    with pytest.raises(UserError, match="already"):
        train_model(make_examples() + new, base_model=extended)


def test_invalid_training_input_raises_user_error():
    examples = make_examples()
    for arguments, cause in [
        ({"examples": []}, "no examples"),
        ({"examples": examples[:8] * 3}, "'mixer' has 2"),
        ({"examples": relabel_examples(examples[::3], "cup", "ignore")}, "only sounds to ignore"),
        ({"examples": examples, "classifier": "svm"}, "choose one of"),
        (
            {
                "examples": examples,
                "classifier": "bosf",
                "base_model": get_trained_model("tmed-gmm"),
            },
            "add to",
        ),
    ]:
        with pytest.raises(UserError, match=cause):
            train_model(**arguments)


def test_the_commands_train_add_to_a_model_and_classify_in_order(tmp_path):
    model, first = tmp_path / "m.aed", write_clips(tmp_path / "first", ["cup", "mixer"])
    result = run_aed("train", first, "-o", model, "--classifier", "bosf").stdout
    assert ["mixer", "4", "100%"] in [line.split() for line in result.splitlines()]
    second = write_clips(tmp_path / "second", ["door_closing"])
    base, model = model, tmp_path / "extended.aed"
    report = json.loads(run_aed("train", second, "-o", model, "--add-to", base, "--json").stdout)
    assert report["classes"] == [{"name": "door_closing", "examples": 4, "right": 4}]

    names = ["mixer", "door_closing", "cup"]
    clips = [write_clips(tmp_path / "new", [name], 1, seed=9) / name / "0.wav" for name in names]
    soundfile.write(silence := tmp_path / "silence.wav", np.zeros(SAMPLE_RATE), SAMPLE_RATE)
    lines = run_aed("classify", "--model", model, "--json", *clips, silence).stdout.splitlines()
    predictions = [json.loads(line) for line in lines]
    assert [prediction["file"] for prediction in predictions] == [*map(str, clips), str(silence)]
    assert [prediction["label"] for prediction in predictions] == [*names, "unknown"]
    assert predictions[0]["confidence"] == pytest.approx(
        predictions[0]["scores"]["mixer"] * (1 - predictions[0]["open_set_score"])
    )


@pytest.mark.parametrize("name", ["cup/0.wav", "archive.zip"])
def test_train_replaces_only_a_model(name, tmp_path):
    clip = write_clips(tmp_path, ["cup"], 1) / name
    with zipfile.ZipFile(tmp_path / "archive.zip", "w") as archive:
        archive.writestr("model.json", '{"format": 1}')
    before = clip.read_bytes()
    assert "is not a model" in run_aed("train", tmp_path, "-o", clip, status=2).stderr
    assert clip.read_bytes() == before
