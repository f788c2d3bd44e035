from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import soundfile
from scipy.linalg import sqrtm
from scipy.signal import butter, fftconvolve, sosfilt
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal

from aed_daemon.classification.feature_table import FeatureTable
from aed_daemon.classification.interface import ModelParameters
from aed_daemon.classification.model import Model, load_model
from aed_daemon.config.schema import ClassifierSettings, Settings
from aed_daemon.datasets.example import Example, Recording
from aed_daemon.errors import UserError
from aed_daemon.pipeline import process_recording
from aed_daemon.simulation.scene import render_scene
from aed_daemon.simulation.synthesizers import SAMPLE_RATE
from aed_daemon.training.augmentation import Augmenter
from aed_daemon.training.example_tables import MAX_ROWS, subsample_rows
from aed_daemon.training.tied_gmm import PRIOR_EXAMPLE_COUNT, fit_tied_gmm
from aed_daemon.training.trainer import train_model
from tests.support.signals import generate_noise_burst
from tests.support.simulated_datasets import (
    CLASS_NAMES,
    make_examples,
    make_test_examples,
    measure_accuracy,
    resample_example,
)


@cache
def get_fused_model():
    return train_model(make_examples(5)).model


@cache
def render_fan_scene():
    return render_scene(CLASS_NAMES * 3, np.random.default_rng(5))


def make_class_examples(name, rounds, seed):
    return make_examples(rounds, seed, (name,))


def predict_labels(model, examples, **settings):
    return [
        model.classify_segment(example.to_segment(), ClassifierSettings(**settings)).label
        for example in examples
    ]


def test_five_examples_per_class_give_labels_in_fan_noise_within_200_ms():
    scene = render_fan_scene()
    messages = list(process_recording([scene.audio], SAMPLE_RATE, 6, Settings(), get_fused_model()))
    names = [event.label.name for event in scene.events]
    assert [m.label for m in messages if m.type == "event"] == names
    first = {m.id: m for m in reversed(messages) if m.type in ("update", "event")}
    first_messages = sorted(first.values(), key=lambda message: message.onset)
    assert np.median([m.stream_time - m.onset for m in first_messages]) <= 0.2
    assert np.mean([m.label == name for m, name in zip(first_messages, names, strict=True)]) >= 0.75


@pytest.mark.parametrize("channels", [1, 6])
@pytest.mark.parametrize("sample_rate", [16_000, 44_100])
def test_model_generalizes_to_other_sample_rates_and_arrays(channels, sample_rate):
    test_examples = [
        resample_example(example, sample_rate) for example in make_test_examples(channels)
    ]
    assert measure_accuracy(get_fused_model(), test_examples) == 1


@pytest.mark.parametrize("level", [0, 0.05])
def test_a_dead_or_noisy_channel_changes_no_label(level, rng):
    def corrupt_channel(audio):
        return np.vstack((level * rng.standard_normal(audio[:1].shape, np.float32), audio[1:]))

    test_examples = [
        replace(
            example,
            audio=corrupt_channel(example.audio),
            background=corrupt_channel(example.background),
        )
        for example in make_test_examples(6)
    ]
    assert measure_accuracy(get_fused_model(), test_examples) == 1


def test_out_of_set_sounds_are_unknown_unless_rejection_is_disabled():
    model, out_of_set = get_fused_model(), make_examples(4, 3, ("speech", "spoon", "door_closing"))
    assert predict_labels(model, out_of_set).count("unknown") >= 10
    assert "unknown" not in predict_labels(model, out_of_set, unknown=False)
    known_scores, out_of_set_scores = (
        [model.classify_segment(example.to_segment()).open_set_score for example in examples]
        for examples in (make_test_examples(), out_of_set)
    )
    assert max(known_scores) < 0.1 < min(out_of_set_scores)


@pytest.mark.parametrize("band_hz", [(300, 3_400), (700, 20_000), (50, 5_000)])
def test_class_from_one_session_is_recognized_on_another_device(band_hz, tmp_path, rng):
    """Ten nearly identical examples, then a band-limited microphone, a room and Vorbis."""

    def ring_bell():
        times = np.arange(SAMPLE_RATE) / SAMPLE_RATE
        partials = sum(np.sin(2 * np.pi * hz * times) for hz in (880, 2_100, 3_150))
        return 0.1 * partials * np.exp(-4 * times) + rng.normal(0, 3e-4, len(times))

    examples = [Example("bell", np.float32([ring_bell()]), SAMPLE_RATE) for _ in range(10)]
    response = rng.normal(0, 0.02, 9_600) * np.exp(-np.arange(9_600) / 2_400)
    response[0] = 1
    filtered = sosfilt(butter(4, band_hz, "bandpass", fs=SAMPLE_RATE, output="sos"), ring_bell())
    audio = fftconvolve(filtered, response) + rng.normal(0, 3e-3, SAMPLE_RATE + 9_599)
    soundfile.write(tmp_path / "bell.ogg", audio, SAMPLE_RATE, compression_level=0.9)
    decoded = soundfile.read(tmp_path / "bell.ogg", dtype="float32")[0]
    probe = Example("bell", decoded[None], SAMPLE_RATE)
    assert predict_labels(train_model(examples).model, [probe]) == ["bell"]


def test_single_class_model_rejects_other_sounds():
    cups = train_model(make_class_examples("cup", 5, 1)).model
    assert predict_labels(cups, make_class_examples("cup", 4, 2)) == ["cup"] * 4
    assert (
        predict_labels(
            cups, make_class_examples("mixer", 2, 2) + make_class_examples("speech", 2, 2)
        )
        == ["unknown"] * 4
    )


def test_seed_determines_the_model(tmp_path):
    examples = make_examples(3, names=("cup", "spoon"))
    for name, seed in (("first", 1), ("again", 1), ("other", 2)):
        train_model(examples, seed=seed).model.save(tmp_path / name)
    first, again, other = ((tmp_path / name).read_bytes() for name in ("first", "again", "other"))
    assert first == again != other


def test_class_and_ignore_examples_are_added_without_original_audio(tmp_path):
    get_fused_model().save(tmp_path / "base.aed")
    mixed = make_examples(3, 4, ("speech", "door_closing"))
    new_examples = make_class_examples("spoon", 5, 4) + [
        replace(example, label="ignore") for example in mixed
    ]
    extended = train_model(new_examples, base_model=load_model(tmp_path / "base.aed")).model
    assert (
        measure_accuracy(extended, make_test_examples() + make_class_examples("spoon", 3, 6)) == 1
    )
    ignored_examples = make_examples(2, 6, ("speech", "door_closing"))
    assert all(
        extended.classify_segment(example.to_segment()).ignored for example in ignored_examples
    )


def test_confidence_is_low_between_classes_that_do_not_differ():
    cups = make_class_examples("cup", 12, 1)
    halves = [replace(example, label="ab"[index % 2]) for index, example in enumerate(cups)]
    confused = train_model(halves).model
    segments = [example.to_segment() for example in make_class_examples("cup", 6, 2)]
    assert np.mean([confused.classify_segment(segment).confidence for segment in segments]) < 0.75
    assert (
        np.mean([get_fused_model().classify_segment(segment).confidence for segment in segments])
        > 0.9
    )


def test_recorded_noise_joins_the_augmentation(rng):
    hiss = np.diff(rng.standard_normal((1, 3 * SAMPLE_RATE), np.float32))
    noises = Augmenter.from_examples([], [Recording(hiss, SAMPLE_RATE)], rng).noises
    is_rising = [noise.noise_psd[80] > 10 * noise.noise_psd[10] for noise in noises]
    assert np.mean(is_rising) == pytest.approx(0.5, abs=0.05)


def test_gmm_scores_follow_from_the_shrunk_pooled_covariance(rng):
    targets, ones = np.repeat([0, 1, 2], 40), np.ones(120)
    vectors = rng.normal(targets[:, None] - 1, 2, (120, 6)).astype(np.float32)
    gmm = fit_tied_gmm(vectors, targets, 0 * targets, 3, ones, ones / 5)
    means = vectors.reshape(3, -1, 6).mean(axis=1)
    covariance = np.cov((vectors - means[targets]).T, bias=True)
    covariance = np.average([covariance, np.eye(6)], 0, [24, PRIOR_EXAMPLE_COUNT])
    probes, root = rng.standard_normal((10, 6)), np.linalg.inv(sqrtm(covariance))
    expected = 1 - cdist(probes @ root, means @ root, "cosine")
    assert gmm.compute_similarities(probes) == pytest.approx(expected, abs=1e-4)
    densities = np.array([multivariate_normal(mean, covariance).logpdf(probes) for mean in means])
    actual = np.diff(gmm.compute_log_likelihoods(probes))
    assert actual == pytest.approx(np.diff(densities.T), abs=1e-3)


def test_subsampling_reduces_only_the_largest_class():
    targets = np.repeat([0, 1], [2 * MAX_ROWS, 70])
    subsampled = subsample_rows(FeatureTable(*[targets] * 9))
    assert np.bincount(subsampled.targets).tolist() == [MAX_ROWS - 70, 70]


def test_preclassification_selects_the_model_set():
    classifier, example = get_fused_model().classifier, make_test_examples()[0]
    features = classifier.extractor.extract_features(example.to_segment())
    (stage,) = classifier.stages.values()
    disabled = replace(stage.model_sets["sustained"], coefficients=-np.ones((3, 1, 9)) * 100)
    stage = replace(stage, model_sets=stage.model_sets | {"sustained": disabled})
    classifier = replace(classifier, stages={"taught": stage})
    impulsive, sustained = (
        classifier.score_features(replace(features, is_impulsive=flag)) for flag in (True, False)
    )
    assert impulsive.out_of_set_probability < 0.1 < 0.9 < sustained.out_of_set_probability


def test_report_shows_what_a_conflicting_lesson_costs_an_existing_class():
    more_cups = [replace(example, label="mug") for example in make_class_examples("cup", 5, 8)]
    report = train_model(more_cups, base_model=get_fused_model()).report
    losses = {
        change.name: change.accuracy_before - change.accuracy_after for change in report.changes
    }
    assert losses.pop("cup") > 0.3
    assert len(losses) == 2 and max(losses.values()) < 0.15
    assert report.format_advice()[0].startswith("cup loses accuracy")


def test_model_with_invalid_examples_is_not_added_to():
    model, name = get_fused_model(), "examples_full_targets"
    arrays, metadata = model.parameters.arrays, model.parameters.metadata
    corrupt = ModelParameters({**arrays, name: arrays[name] + 1}, metadata)
    base = Model("fused", model.example_counts, corrupt)
    with pytest.raises(UserError, match="damaged"):
        train_model(make_class_examples("spoon", 3, 4), base_model=base)


def test_class_added_to_bundled_model_is_recognized_without_false_positives(rng):
    extended = train_model(make_class_examples("cup", 5, 1), base_model=load_model(None)).model
    assert predict_labels(extended, make_class_examples("cup", 4, 2)) == ["cup"] * 4
    hiss = Example("", generate_noise_burst(1, rng)[None], SAMPLE_RATE)
    assert "cup" not in predict_labels(
        extended, [hiss, *make_class_examples("speech", 2, 2), *make_class_examples("mixer", 2, 2)]
    )
