import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from aed_daemon.classification.evidence import (
    EXAMPLE_TERMS,
    build_example_evidence,
    compute_logits,
    divide_probability,
)
from aed_daemon.training import calibration
from aed_daemon.training.calibration import Trials, fit_coefficients


def test_one_component_is_a_logistic_regression(rng, monkeypatch):
    monkeypatch.setattr(calibration, "OUTLIER_PROBABILITY", 1e-9)
    evidence, weights = rng.standard_normal((500, 3), np.float32), rng.random(500) / 250
    is_present = rng.random(500) < expit(evidence @ [2, -1, 0])
    actual = fit_coefficients([Trials(evidence, is_present, weights)], np.zeros((1, 3)), 0)
    reference = LogisticRegression(alpha=0, fit_intercept=False)
    assert actual == pytest.approx(reference.fit(evidence, is_present, weights).coef_, abs=0.02)


def test_two_components_recover_the_odds_that_inference_computes(rng):
    evidence = np.column_stack((np.ones(20_000), rng.standard_normal((20_000, 2))))
    expected = np.array([[-2.0, 3, 0], [-2, 0, 3]])
    is_present = rng.random(20_000) < expit(compute_logits(expected, evidence))
    trials = Trials(evidence, is_present, np.full(20_000, 1 / 20_000))
    assert fit_coefficients([trials], expected / 3, 0) == pytest.approx(expected, abs=0.35)


def test_competitor_is_the_most_similar_other_class():
    evidence = build_example_evidence(np.array([0.2, 0.7, 0.5]), np.array([0, -10, 0]), 10.0, 1.0)
    columns = dict(zip(EXAMPLE_TERMS, evidence.T, strict=True))
    assert columns["competitor"] == pytest.approx([0.7, 0.5, 0.7])
    assert columns["competitor_excess"] == pytest.approx([0.5, 0, 0.2])
    assert np.sign(columns["channel_ratio"]).tolist() == [1, -1, 1]


def test_shares_leave_the_probability_that_no_class_sounds(rng):
    presence = rng.random((50, 4))
    shares = divide_probability(presence)
    assert shares.sum(axis=1) + np.prod(1 - presence, axis=1) == pytest.approx(1)
    assert np.array_equal(shares.max(axis=1), presence.max(axis=1))
    assert np.array_equal(shares.argmax(axis=1), presence.argmax(axis=1))
