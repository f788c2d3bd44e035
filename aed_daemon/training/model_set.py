"""Fits the two GMMs of a model set, and scores each row by cross-validation."""

from dataclasses import dataclass

import numpy as np

from aed_daemon.array_types import FloatArray, IntArray
from aed_daemon.classification.conditions import FULL, IMPULSIVE, MODEL_SET_CONDITIONS
from aed_daemon.classification.feature_table import FeatureTable
from aed_daemon.classification.tied_gmm import TiedCovarianceGmm
from aed_daemon.training.calibration import CandidateScores
from aed_daemon.training.tied_gmm import fit_tied_gmm

# In the impulsive set, the weight of sustained rows, and the reverse. A class then has a model in
# both sets, so an error of the preclassification costs little.
OTHER_KIND_WEIGHT = 0.3


@dataclass(frozen=True)
class ModelSetData:
    name: str
    table: FeatureTable
    components: IntArray  # (rows,)
    class_count: int  # higher targets are reference sounds, which only compete
    has_reference_gmms: bool = True  # if False, they are only negatives for the calibration

    @property
    def row_weights(self) -> FloatArray:
        is_own_kind = self.table.is_impulsive == (self.name == IMPULSIVE)
        is_own_kind |= MODEL_SET_CONDITIONS[self.name] != FULL
        return np.where(is_own_kind, 1, OTHER_KIND_WEIGHT)

    def fit_gmms(self, excluded_fold: int = -1) -> tuple[TiedCovarianceGmm, TiedCovarianceGmm]:
        """The beam's, and the channels'."""
        table = self.table
        is_known = table.targets < self.class_count
        weights = self.row_weights * np.where(
            is_known, table.folds != excluded_fold, self.has_reference_gmms
        )
        gmm_count = max(int(table.targets.max()), self.class_count) + 1
        row_counts = np.bincount(table.example_ids)[table.example_ids]
        arguments = table.targets, self.components, gmm_count, weights
        covariance_weights = (weights > 0) * is_known / row_counts
        return (
            fit_tied_gmm(table.vectors, *arguments, covariance_weights),
            fit_tied_gmm(table.channel_vectors, *arguments, covariance_weights),
        )

    def cross_validate(self, candidate_count: int) -> CandidateScores:
        """Each row's own class and the most similar others, under GMMs without the row's fold."""
        table, parts = self.table, []
        for fold in np.unique(table.folds).tolist():
            beam_gmm, channel_gmm = self.fit_gmms(fold)
            rows = table[table.folds == fold]
            similarities = beam_gmm.compute_similarities(rows.vectors)
            log_likelihoods = channel_gmm.compute_log_likelihoods(rows.channel_vectors)
            is_target = np.arange(similarities.shape[1]) == rows.targets[:, None]
            classes = np.argsort(-similarities - 10 * is_target)[:, :candidate_count]
            scores = (np.take_along_axis(x, classes, 1) for x in (similarities, log_likelihoods))
            parts.append((classes, *scores))
        order = np.argsort(np.argsort(table.folds, kind="stable"))
        return CandidateScores(table, *(np.concatenate(x)[order] for x in zip(*parts, strict=True)))
