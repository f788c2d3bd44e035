"""Fits the calibration by logistic regression, on held-out sounds and on out-of-set ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from aed_daemon.array_types import BoolArray, FloatArray, IntArray
from aed_daemon.classification.evidence import build_example_evidence
from aed_daemon.classification.feature_table import FeatureTable

# Bounds the loss of a mislabelled example, and of a negative that is of a user's class.
OUTLIER_PROBABILITY = 0.003
# The assumed mix of sounds in use. Users' examples usually share a microphone and a room that a
# `shifted` sound does not. The others are out of set: a `similar` sound has something of an
# example, a `removed` one is an example whose class is hidden, and a `negative` is any real sound.
PRIORS = {"known": 0.2, "shifted": 0.4, "similar": 0.03, "removed": 0.03, "negative": 0.27}
# A first label is provisional and of use only if it comes, so it assumes few out-of-set sounds.
EARLY_PRIORS = {"known": 0.6, "shifted": 0.3, "similar": 0.0, "removed": 0.02, "negative": 0.08}
# The similarities of these sounds, relative to the examples'.
SHIFTED_RATIO, SIMILAR_RATIO = 0.7, 0.4
# Typical coefficients, and the weight of the squared distance from them, per example.
PRIOR_COEFFICIENTS = np.array([[-4.0, -0.3, -0.3, 22, 0, 0, -12, 0, 0.5]])
PRIOR_WEIGHTS = np.array([0.01, 0.1, 0.1, 0.002, 0.01, 0.01, 0.002, 0.002, 0.1])


class Trials(NamedTuple):
    """One row for each pair of a sound and a class."""

    evidence: FloatArray  # (rows, terms)
    is_present: BoolArray
    weights: FloatArray


@dataclass(frozen=True)
class CandidateScores:
    """The GMMs' held-out scores of each row's candidate classes, each (rows, candidates)."""

    table: FeatureTable
    classes: IntArray
    similarities: FloatArray
    log_likelihoods: FloatArray

    @property
    def is_target(self) -> BoolArray:
        return np.asarray(self.classes == self.table.targets[:, None])

    def scale_similarities(self, ratios: FloatArray | BoolArray | float) -> CandidateScores:
        return replace(self, similarities=self.similarities * ratios)

    def build_evidence(self) -> FloatArray:
        return build_example_evidence(
            self.similarities, self.log_likelihoods, self.table.snr_db, self.table.duration_s
        )


def balance_classes(targets: IntArray, weights: FloatArray) -> FloatArray:
    """Divide each row's weight by the size of its class, and scale them to sum to one."""
    balanced = weights / np.bincount(targets)[targets]
    return np.asarray(balanced / (balanced.sum() + 1e-30))


def fit_coefficients(
    groups: Sequence[Trials], initial: FloatArray, ridge_weights: FloatArray
) -> FloatArray:
    """(components, terms), with a penalty on the squared distance from `initial`."""
    evidence, is_present, weights = map(np.concatenate, zip(*groups, strict=True))
    signs = np.where(is_present, np.float32(1), np.float32(-1))
    step_sizes = 1 / (np.sqrt(weights @ evidence**2 / weights.sum()) + 0.05)  # a preconditioner

    def compute_loss(steps: FloatArray) -> tuple[float, FloatArray]:
        offsets = steps.reshape(initial.shape) * step_sizes
        components = (initial + offsets).astype(np.float32) @ evidence.T
        logits = np.logaddexp.reduce(components)
        probabilities = expit(signs * logits)
        likelihoods = probabilities + OUTLIER_PROBABILITY
        errors = weights * signs * (probabilities - 1) * probabilities / likelihoods
        gradient = (errors * np.exp(components - logits)) @ evidence + 2 * ridge_weights * offsets
        loss = np.sum(ridge_weights * offsets**2) - weights @ np.log(likelihoods)
        return float(loss), (gradient * step_sizes).ravel()

    result = minimize(compute_loss, np.zeros(initial.size), jac=True, method="BFGS", tol=3e-4)
    return np.asarray(initial + result.x.reshape(initial.shape) * step_sizes)


def fit_calibration(
    scores: CandidateScores, row_weights: FloatArray, class_count: int, priors: Mapping[str, float]
) -> FloatArray:
    """(1, EXAMPLE_TERMS) for all classes, which therefore compete on equal terms.

    Targets from `class_count` on are negatives. Their own class is hidden, as for an unseen sound.
    """
    table, is_target = scores.table, scores.is_target
    is_known, is_class = table.targets < class_count, scores.classes < class_count
    removed = scores.scale_similarities(~is_target)

    def make_trials(name: str, variant: CandidateScores) -> Trials:
        rows = ~is_known if name == "negative" else is_known
        weights = priors[name] * balance_classes(table.targets, row_weights * rows)
        is_trial = rows[:, None] & is_class & (variant.similarities > 0)
        is_present = is_target & (name in ("known", "shifted"))
        return Trials(
            variant.build_evidence()[is_trial],
            is_present[is_trial],
            weights[np.nonzero(is_trial)[0]].astype(np.float32),
        )

    groups = [
        make_trials("known", scores),
        make_trials("shifted", scores.scale_similarities(SHIFTED_RATIO)),
        make_trials("similar", scores.scale_similarities(SIMILAR_RATIO)),
        make_trials("removed", removed),
        make_trials("negative", removed),
    ]
    example_count = len(np.unique(table.example_ids[is_known]))
    return fit_coefficients(groups, PRIOR_COEFFICIENTS, PRIOR_WEIGHTS / example_count)
