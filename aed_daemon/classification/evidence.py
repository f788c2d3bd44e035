"""The evidence for each class, and its calibration to the log-odds that the class sounds."""

import numpy as np

from aed_daemon.array_types import BoolArray, FloatArray
from aed_daemon.classification.likelihoods import log_sum_exp

# The last axis of the evidence. Only the bundled classes have the AudioSet terms.
EXAMPLE_TERMS = (
    "constant", "snr", "duration", "similarity", "similarity_by_snr", "similarity_by_duration",
    "competitor", "competitor_excess", "channel_ratio",
)  # fmt: skip
AUDIOSET_TERMS = ("support", "family", "rival", "conflict")
# The SNR and the duration are clipped to the ranges that training covers.
SNR_RANGE_DB, DURATION_RANGE_S = (-10, 20), (0.1, 4)
# Differences between logits below this carry no information.
MIN_AUDIOSET_LOGIT = -9.0
CHANNEL_RATIO_SCALE = 10.0  # in nats
# The constant of a class or a component that is never reported.
UNUSED_LOGIT = -1e3


def build_example_evidence(
    similarities: FloatArray,
    channel_log_likelihoods: FloatArray,
    snr_db: FloatArray | float,
    duration_s: FloatArray | float,
) -> FloatArray:
    """(..., classes, EXAMPLE_TERMS), from the two GMMs' scores, each (..., classes >= 2).

    A class's competitor is the most similar other class.
    """
    similarities = np.maximum(similarities, 0)
    top_two = np.argsort(-similarities, kind="stable")[..., :2]
    is_best = np.arange(similarities.shape[-1]) == top_two[..., :1]
    competitors = np.where(is_best, top_two[..., 1:], top_two[..., :1])
    evidence = np.ones((*similarities.shape, len(EXAMPLE_TERMS)), np.float32)
    evidence[..., 1] = np.clip(snr_db, *SNR_RANGE_DB)[..., None] / 10
    evidence[..., 2] = np.log(np.clip(duration_s, *DURATION_RANGE_S))[..., None]
    evidence[..., 3:6] = similarities[..., None] * evidence[..., :3]
    evidence[..., 6] = np.take_along_axis(similarities, competitors, -1)
    evidence[..., 7] = np.maximum(evidence[..., 6] - similarities, 0)
    ratios = channel_log_likelihoods - np.take_along_axis(channel_log_likelihoods, competitors, -1)
    # The log-likelihood ratio is compressed, because a Gaussian's tails are too thin.
    evidence[..., 8] = np.tanh(ratios / CHANNEL_RATIO_SCALE)
    return evidence


def build_audioset_evidence(logits: FloatArray, masks: BoolArray) -> FloatArray:
    """(classes, AUDIOSET_TERMS), from the highest of `logits` under each of `masks`.

    A rival or a conflict counts only as far as it exceeds the support.
    """
    heights = np.maximum(1 - logits / MIN_AUDIOSET_LOGIT, 0)
    evidence: FloatArray = (heights * masks).max(axis=-1)
    evidence[:, 2:] = np.maximum(evidence[:, 2:] - evidence[:, :1], 0)
    return evidence


def compute_logits(coefficients: FloatArray, evidence: FloatArray) -> FloatArray:
    """(classes, components, terms) and (..., classes, terms) to (..., classes).

    The odds are a sum of components, so that either kind of evidence is enough by itself.
    """
    return log_sum_exp(np.matvec(coefficients, evidence))


def divide_probability(presence: FloatArray) -> FloatArray:
    """The probability that each class is the most likely one that sounds, along the last axis.

    This is stick-breaking, so the most likely class keeps its probability, and what the sum lacks
    of 1 is the probability that no class sounds.
    """
    order = np.argsort(-presence, kind="stable")
    ranked = np.take_along_axis(presence, order, axis=-1)
    ranked[..., 1:] *= np.cumprod(1 - ranked, axis=-1)[..., :-1]
    return np.take_along_axis(ranked, np.argsort(order), axis=-1)
