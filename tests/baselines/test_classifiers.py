from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from aed_daemon.baselines import bosf
from aed_daemon.baselines.tmed_gmm import IMPULSIVE, SUSTAINED
from aed_daemon.classification.model import load_model
from aed_daemon.dsp.clip_segmentation import build_clip_segment
from aed_daemon.simulation.synthesizers import SAMPLE_RATE
from aed_daemon.training.trainer import train_model
from tests.support.simulated_datasets import (
    BASELINE_CLASSIFIERS,
    get_trained_model,
    make_examples,
    make_test_examples,
    measure_accuracy,
    resample_example,
)

for_each_baseline = pytest.mark.parametrize("classifier", BASELINE_CLASSIFIERS)


@for_each_baseline
def test_accuracy_is_gain_invariant(classifier):
    model, new = get_trained_model(classifier), make_test_examples()
    assert measure_accuracy(model, new) == 1
    soft = replace(new[0], audio=new[0].audio / 100, background=new[0].background / 100)
    expected = model.classify_segment(new[0].to_segment()).scores
    assert model.classify_segment(soft.to_segment()).scores == pytest.approx(expected, abs=1e-3)


@for_each_baseline
@pytest.mark.parametrize("sample_rate", [16_000, 44_100])
def test_a_model_of_mono_clips_runs_on_an_array_at_another_rate(classifier, sample_rate):
    on_array = [
        resample_example(example, sample_rate) for example in make_test_examples(channel_count=6)
    ]
    assert measure_accuracy(get_trained_model(classifier, channel_count=1), on_array) >= 8 / 9


@for_each_baseline
@pytest.mark.parametrize("samples", [1, 300, 1_000])
def test_short_or_silent_segments_give_valid_probabilities(classifier, samples, rng):
    for audio in (rng.standard_normal((2, samples)), np.zeros((2, samples))):
        scores = (
            get_trained_model(classifier)
            .classify_segment(build_clip_segment(audio, SAMPLE_RATE, is_complete=False))
            .scores
        )
        assert sum(scores.values()) == pytest.approx(1)


@for_each_baseline
def test_a_class_and_more_examples_are_added_without_the_old_audio(classifier):
    more = make_examples(4, seed=3, names=("door_closing", "speech", "mixer"), channel_count=1)
    extended = train_model(more, base_model=get_trained_model(classifier)).model
    assert extended.example_counts == {
        "cup": 4,
        "door_opening": 4,
        "mixer": 8,
        "door_closing": 4,
        "speech": 4,
    }
    assert measure_accuracy(extended, make_test_examples()) >= 8 / 9
    assert (
        measure_accuracy(extended, make_examples(2, seed=4, names=("door_closing", "speech")))
        >= 0.75
    )


@for_each_baseline
def test_the_same_seed_gives_the_same_file(classifier, tmp_path):
    get_trained_model(classifier).save(tmp_path / "first")
    train_model(make_examples(), classifier).model.save(tmp_path / "second")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()


def test_tmed_gmm_has_6_or_10_components_for_each_class_and_channel():
    scorer = train_model(make_examples(10, names=("cup", "mixer")), "tmed-gmm").model.classifier
    assert len(scorer.channel_gmms) == 2
    for bank in scorer.channel_gmms:
        sizes = np.count_nonzero(bank.weights, axis=1).reshape(2, -1)
        assert (sizes[0, IMPULSIVE], sizes[0, SUSTAINED], sizes[1, SUSTAINED]) == (6, 0, 10)
        # In noise a few mixers are impulsive, and get no more components than segments.
        assert sizes[1, IMPULSIVE] == scorer.example_counts[1, IMPULSIVE] < 6


def test_preclassification_selects_gmms_except_for_short_incomplete_segments():
    """This model was trained without noise, so each class has one duration class."""
    model = load_model(Path(__file__).parents[1] / "released/0.1.0/tmed-gmm.aed")
    mixer = make_test_examples()[2]
    assert model.classify_segment(mixer.to_segment()).scores == {
        "cup": 0,
        "door_opening": 0,
        "mixer": 1,
    }
    part = mixer.audio[:, : int(0.8 * SAMPLE_RATE)]
    assert (
        model.classify_segment(build_clip_segment(part, SAMPLE_RATE, mixer.background)).scores[
            "mixer"
        ]
        == 0
    )
    assert (
        model.classify_segment(
            build_clip_segment(part, SAMPLE_RATE, mixer.background, False)
        ).scores["mixer"]
        > 0
    )


def test_tmed_gmm_early_prediction_is_trained_on_prefixes():
    openings = [
        (example, example.audio[:, : int(0.17 * SAMPLE_RATE)]) for example in make_test_examples()
    ]
    for opening_settings, audio in openings:
        segment = build_clip_segment(
            audio, SAMPLE_RATE, opening_settings.background, is_complete=False
        )
        assert (
            get_trained_model("tmed-gmm").classify_segment(segment).label == opening_settings.label
        )


def test_window_histograms_are_equations_5_to_7(rng):
    assignments = rng.dirichlet(np.ones(5), (2, 60))
    estimated = bosf.compute_window_histograms(assignments)
    starts = range(0, 60 - bosf.WINDOW_FEATURE_FRAMES + 1, bosf.HOP_FEATURE_FRAMES)
    for window, start in zip(estimated.transpose(1, 0, 2), starts, strict=True):
        halves = np.split(assignments[:, start : start + bosf.WINDOW_FEATURE_FRAMES], 2, axis=1)
        first, second = (half.mean(axis=1) for half in halves)
        np.testing.assert_allclose(window, np.hstack((first, second, np.maximum(first, second))))


def test_word_probabilities_are_equation_8():
    np.testing.assert_allclose(
        bosf.estimate_word_probabilities(np.array([0, 2, 5])), [0.1, 0.3, 0.6]
    )


def test_bosf_has_11_words_for_each_class_and_the_background_and_every_frame_counts_once(rng):
    codebook = get_trained_model("bosf").classifier.codebook
    assert np.count_nonzero(codebook.weights, axis=1).tolist() == [11] * 4
    far_from_all = rng.normal(0, 300, (5, 24))
    np.testing.assert_allclose(
        bosf.compute_soft_assignments(codebook, far_from_all).sum(axis=1), 1, 1e-5
    )


def test_bosf_rejects_background_noise():
    prediction = get_trained_model("bosf").classify_segment(
        build_clip_segment(make_test_examples()[0].background, SAMPLE_RATE)
    )
    assert prediction.label == "unknown"
    assert "background" in prediction.unknown_reason
