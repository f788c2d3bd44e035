"""Inference with the models of release 0.2.0.

A class's odds against the out-of-set hypothesis are a sum of components, each log-linear in twelve
terms of evidence. Only the bundled models and their descendants use the last six.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from aed_daemon.array_types import BoolArray, FloatArray
from aed_daemon.classification.conditions import CONDITIONS
from aed_daemon.classification.interface import ClassScores, ModelParameters
from aed_daemon.classification.likelihoods import compute_posteriors, log_sum_exp
from aed_daemon.classification.tied_gmm import TiedCovarianceGmm
from aed_daemon.dsp.segment import Segment
from aed_daemon.legacy_formats.models.distilled_network import AUDIOSET_CLASS_COUNT
from aed_daemon.legacy_formats.models.extractors import LegacyExtractor

TERM_COUNT, MIN_CONFIDENCE = 12, 0.5
SNR_RANGE_DB, DURATION_RANGE_S = (-10, 20), (0.1, 4)
AUDIOSET_EXPONENTS = np.array([0.25, 0.5, 0.5, 0.5])
# The out-of-set logit grows with this fraction of the classes' combined logit.
OUT_OF_SET_TRACKING = 0.35


@dataclass(frozen=True)
class Format2Condition:
    gmm: TiedCovarianceGmm
    coefficients: FloatArray  # (classes, components, TERM_COUNT)
    negative_means: FloatArray | None  # (features, negative classes)


@dataclass(frozen=True)
class Format2Classifier:
    extractor: LegacyExtractor
    conditions: dict[str, Format2Condition]
    audioset_masks: BoolArray | None  # (4, classes, AudioSet classes)
    is_reported: BoolArray  # (classes,): a sound that matches any other class is out of set

    @classmethod
    def from_parameters(
        cls, parameters: ModelParameters, class_count: int, extractor: LegacyExtractor
    ) -> Self:
        get_array, masks, conditions = parameters.get_array, None, {}
        if "audioset_masks" in parameters.arrays:
            masks = get_array("audioset_masks", 4, class_count, AUDIOSET_CLASS_COUNT) > 0
        for name in CONDITIONS:
            dimension = extractor.load_projection(name).dimension
            conditions[name] = Format2Condition(
                TiedCovarianceGmm.from_parameters(parameters, name, class_count, dimension),
                get_array(f"{name}_calibration", class_count, None, TERM_COUNT).astype(float),
                None if masks is None else get_array(f"{name}_negatives", dimension, None),
            )
        return cls(extractor, conditions, masks, get_array("is_reported", class_count) > 0)

    def predict_scores(self, segment: Segment) -> ClassScores:
        masks = self.audioset_masks
        features, scores = self.extractor.extract_with_scores(segment, None, masks is not None)
        model = self.conditions[features.condition]
        projection = self.extractor.load_projection(features.condition)
        vector = projection.project_vectors(features.embedding)
        similarities = model.gmm.compute_similarities(vector)
        evidence = np.zeros((len(similarities), TERM_COUNT))
        snr_db = np.clip(features.snr_db, *SNR_RANGE_DB)
        evidence[:, :3] = 1, snr_db / 10, np.log(np.clip(features.duration_s, *DURATION_RANGE_S))
        evidence[:, 3:6] = similarities[:, None] * evidence[:, :3]
        if model.negative_means is not None:
            evidence[:, 6] = (vector @ model.negative_means).max() / (np.linalg.norm(vector) + 1e-9)
            evidence[:, 7] = np.maximum(evidence[:, 6] - similarities, 0)
        if masks is not None and scores is not None:
            evidence[:, 8:] = (scores * masks).max(axis=-1).T ** AUDIOSET_EXPONENTS
        logits = log_sum_exp(np.matvec(model.coefficients, evidence))
        out_of_set_logit = OUT_OF_SET_TRACKING * np.logaddexp(0, log_sum_exp(logits))
        probabilities = compute_posteriors(np.append(logits, out_of_set_logit))
        return ClassScores(
            compute_posteriors(np.where(self.is_reported, logits, -np.inf)),
            out_of_set_probability=max(1 - float(probabilities[:-1] @ self.is_reported), 0),
            min_confidence=MIN_CONFIDENCE,
        )
