"""Gaussian mixtures with one tied covariance (the model of LDA)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from aed_daemon.array_types import FloatArray
from aed_daemon.classification.interface import ModelParameters
from aed_daemon.classification.likelihoods import log_sum_exp


@dataclass(frozen=True)
class TiedCovarianceGmm:
    """One mixture per class. `whitening_matrix` maps the tied covariance to the identity."""

    whitening_matrix: FloatArray  # (features, features), upper triangular
    means: FloatArray  # (features, classes, components), whitened; zero for an unused component

    @classmethod
    def from_parameters(
        cls, parameters: ModelParameters, name: str, class_count: int, feature_count: int
    ) -> Self:
        whitening_matrix = parameters.get_array(f"{name}_whitener", feature_count, feature_count)
        means = parameters.get_array(f"{name}_centres", feature_count, class_count, None)
        return cls(whitening_matrix.astype(np.float32), means.astype(np.float32))

    def to_arrays(self, name: str) -> dict[str, FloatArray]:
        """The inverse of `from_parameters`."""
        return {
            f"{name}_whitener": self.whitening_matrix.astype(np.float16),
            f"{name}_centres": self.means.astype(np.float16),
        }

    @cached_property
    def mean_norms(self) -> FloatArray:
        return np.asarray(np.linalg.norm(self.means, axis=0))

    def compute_similarities(self, vectors: FloatArray) -> FloatArray:
        """(..., classes): the whitened cosine to each class's nearest component.

        This is the likelihood with length normalization, which separates known from out-of-set
        sounds better than the Mahalanobis distance does.
        """
        whitened = vectors @ self.whitening_matrix
        whitened /= np.linalg.norm(whitened, axis=-1, keepdims=True) + 1e-9
        cosines = np.tensordot(whitened, self.means, 1) / (self.mean_norms + 1e-9)
        return np.asarray(cosines.max(axis=-1, where=self.mean_norms > 0, initial=-1))

    def compute_log_likelihoods(self, vectors: FloatArray) -> FloatArray:
        """(..., classes), up to a term that the classes share. Components have equal weights."""
        products = np.tensordot(vectors @ self.whitening_matrix, self.means, 1)
        is_used = self.mean_norms > 0
        log_weights = np.where(is_used, -np.log(is_used.sum(axis=1, keepdims=True).clip(1)), -1e6)
        return log_sum_exp(products + (log_weights - 0.5 * self.mean_norms**2).astype(np.float32))
