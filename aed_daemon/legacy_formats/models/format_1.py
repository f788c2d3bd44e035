"""Inference with the models of release 0.1.0.

Those have unprojected features, one GMM per condition and per YAMNet layer, temperature-scaled
likelihoods, and a threshold on the cosine similarity for open-set rejection.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from aed_daemon.array_types import FloatArray
from aed_daemon.classification.conditions import EARLY, FAINT, FULL, select_condition
from aed_daemon.classification.interface import ClassScores, ModelParameters
from aed_daemon.classification.likelihoods import compute_posteriors, log_sum_exp
from aed_daemon.classification.tied_gmm import TiedCovarianceGmm
from aed_daemon.dsp.segment import Segment
from aed_daemon.legacy_formats.models import descriptors
from aed_daemon.legacy_formats.models.beamformers import beamform_segment
from aed_daemon.legacy_formats.models.yamnet import EMBEDDING_LAYER_SIZE, Yamnet

# The `full` condition was split at this SNR.
CLEAR, NOISY, MIN_CLEAR_SNR_DB = "clear", "noisy", 22.0
# The weights of the layers' log-likelihoods, where that of the descriptors is 1.
LAYER_WEIGHTS = {"lower": 2, "upper": 2, "embedding": 0.5}
ENSEMBLE = "joined"
# These models have no open-set calibration. This slope of the log-odds is typical of later ones.
SIMILARITY_SLOPE = 20


@dataclass(frozen=True)
class Format1Gmm:
    origin: FloatArray  # (features,)
    scale: FloatArray  # (features,)
    gmm: TiedCovarianceGmm
    log_weights: FloatArray  # (classes, components)

    @classmethod
    def from_parameters(
        cls, parameters: ModelParameters, name: str, class_count: int, feature_count: int
    ) -> Self:
        gmm = TiedCovarianceGmm.from_parameters(parameters, name, class_count, feature_count)
        return cls(
            parameters.get_array(f"{name}_origin", feature_count),
            parameters.get_array(f"{name}_scale", feature_count, positive=True),
            gmm,
            parameters.get_array(f"{name}_log_weights", *gmm.means.shape[1:]),
        )

    def score_vectors(self, vectors: FloatArray) -> FloatArray:
        """(2, classes): the log-likelihoods and the similarities, averaged over the channels."""
        standardized = (vectors - self.origin) / self.scale
        products = np.tensordot(standardized @ self.gmm.whitening_matrix, self.gmm.means, 1)
        log_likelihoods = log_sum_exp(products - 0.5 * self.gmm.mean_norms**2 + self.log_weights)
        scores = np.array([log_likelihoods, self.gmm.compute_similarities(standardized)], float)
        return np.asarray(scores.mean(axis=1))


@dataclass(frozen=True)
class Format1Classifier:
    yamnet: Yamnet | None
    gmms: dict[str, Format1Gmm]
    calibrations: dict[str, FloatArray]  # the inverse temperature and the similarity threshold

    @classmethod
    def from_parameters(
        cls, parameters: ModelParameters, class_count: int, yamnet: Yamnet | None
    ) -> Self:
        parameters.check_metadata("descriptors", 1)
        sizes = dict.fromkeys((CLEAR, NOISY, FAINT, EARLY), descriptors.FEATURE_COUNT)
        calibrated = list(sizes)
        if yamnet:
            parameters.check_metadata("layers", 1)
            sizes |= dict.fromkeys(LAYER_WEIGHTS, EMBEDDING_LAYER_SIZE)
            calibrated.append(ENSEMBLE)
        gmms = {
            name: Format1Gmm.from_parameters(parameters, name, class_count, size)
            for name, size in sizes.items()
        }
        calibrations = {name: parameters.get_array(f"{name}_calibration", 2) for name in calibrated}
        return cls(yamnet, gmms, calibrations)

    def predict_scores(self, segment: Segment) -> ClassScores:
        features = descriptors.compute_descriptors(segment)
        if (name := select_condition(segment, features.snr_db)) == FULL:
            name = NOISY if features.snr_db < MIN_CLEAR_SNR_DB else CLEAR
        scores, weights = [self.gmms[name].score_vectors(features.vectors)], [1.0]
        if self.yamnet and segment.is_complete and name != FAINT:
            output = self.yamnet.embed_waveform(beamform_segment(segment))
            layers = output.embedding.reshape(-1, 1, EMBEDDING_LAYER_SIZE)
            for layer, (layer_name, weight) in zip(layers, LAYER_WEIGHTS.items(), strict=True):
                scores.append(self.gmms[layer_name].score_vectors(layer))
                weights.append(weight)
            name = ENSEMBLE
        inverse_temperature, threshold = self.calibrations[name].tolist()
        log_likelihoods = np.average(scores, 0, weights)[0]
        probabilities = compute_posteriors(inverse_temperature * log_likelihoods)
        similarity = np.mean(scores, axis=0)[1, probabilities.argmax()]
        reason = f"out of set: the similarity {similarity:.2f} is under {threshold:.2f}"
        return ClassScores(
            probabilities,
            None if similarity >= threshold else reason,
            float(0.5 - 0.5 * np.tanh(SIMILARITY_SLOPE * (similarity - threshold) / 2)),
        )
