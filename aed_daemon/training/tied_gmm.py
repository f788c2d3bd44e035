"""Fits tied-covariance GMMs to a table of features."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg, sparse
from scipy.cluster.hierarchy import fcluster, ward

from aed_daemon.array_types import FloatArray, IntArray
from aed_daemon.classification.feature_table import FeatureTable
from aed_daemon.classification.tied_gmm import TiedCovarianceGmm

# The covariance is shrunk toward that of a typical real class, the identity, with the weight of
# this many examples. A few examples from one microphone therefore cannot make a class narrow.
PRIOR_EXAMPLE_COUNT = 100
MAX_COMPONENTS = 8


def average_groups(
    vectors: FloatArray, groups: IntArray, group_count: int, weights: FloatArray
) -> FloatArray:
    """(group_count, features): the weighted means, or zeros for a group without rows."""
    shape = group_count, len(groups)
    matrix = sparse.csr_array((weights, (groups, np.arange(len(groups)))), shape, np.float32)
    return np.asarray(matrix @ vectors / (matrix.sum(axis=1)[:, None] + 1e-12))


def assign_components(table: FeatureTable, examples_per_component: Sequence[int]) -> IntArray:
    """Each row's component within its class, by Ward's clustering of the examples' means."""
    components = np.zeros(len(table), int)
    for target in np.unique(table.targets).tolist():
        rows = np.flatnonzero(table.targets == target)
        ids, groups = np.unique(table.example_ids[rows], return_inverse=True)
        if (count := min(len(ids) // examples_per_component[target], MAX_COMPONENTS)) > 1:
            means = average_groups(table.vectors[rows], groups, len(ids), np.ones(len(rows)))
            components[rows] = fcluster(ward(means), count, "maxclust")[groups] - 1
    return components


def fit_tied_gmm(
    vectors: FloatArray,
    targets: IntArray,
    components: IntArray,
    class_count: int,
    weights: FloatArray,
    covariance_weights: FloatArray,
) -> TiedCovarianceGmm:
    """`weights` apply to the means. In `covariance_weights`, each example's rows sum to one."""
    component_count = int(components.max()) + 1
    groups = targets * component_count + components
    means = average_groups(vectors, groups, class_count * component_count, weights)
    rows = np.flatnonzero(covariance_weights)
    centred = vectors[rows] - means[groups[rows]]
    centred *= np.sqrt(covariance_weights[rows, None], dtype=np.float32)
    covariance = centred.T @ centred + PRIOR_EXAMPLE_COUNT * np.eye(vectors.shape[1])
    covariance /= PRIOR_EXAMPLE_COUNT + covariance_weights.sum()
    whitening_matrix = linalg.inv(linalg.cholesky(covariance)).astype(np.float32, order="C")
    whitened = (means @ whitening_matrix).T.reshape(-1, class_count, component_count)
    return TiedCovarianceGmm(whitening_matrix, np.ascontiguousarray(whitened, np.float32))
