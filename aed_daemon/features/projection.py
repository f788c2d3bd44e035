"""Fixed linear projections of the features, learnt from many real sound classes.

Each is a PCA, which an extractor's conditions share, followed by within-class covariance
normalization (WCCN). In its output, the mean of all sounds is the origin, and a typical class has
the identity covariance.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from aed_daemon.array_types import FloatArray


@dataclass(frozen=True)
class Projection:
    mean: FloatArray  # (features,)
    pca_matrix: FloatArray  # (features, dimension)
    wccn_matrix: FloatArray  # (dimension, dimension)

    @property
    def dimension(self) -> int:
        return len(self.wccn_matrix)

    def project_vectors(self, vectors: FloatArray) -> FloatArray:
        return np.asarray((vectors - self.mean) @ self.pca_matrix @ self.wccn_matrix)


@cache
def load_projection_array(path: Path, key: str) -> FloatArray:
    with np.load(path) as arrays:
        return np.asarray(arrays[key], np.float32)


def load_projection(path: Path, condition: str) -> Projection:
    keys = f"{condition}_mean", "pca", f"{condition}_wccn"
    return Projection(*(load_projection_array(path, key) for key in keys))
