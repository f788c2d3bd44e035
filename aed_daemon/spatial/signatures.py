"""A source's spatial signature: its own channel vector in each bin, learnt while it sounds.

Early reflections, a steep or near source and the array's own errors turn that vector away from the
plane wave of the source's azimuth, often towards that of another one. They all share the source's
envelope, so the cells that rise while it dominates teach its vector, whatever direction they fit.
"""

import math
from dataclasses import dataclass

import numpy as np

from aed_daemon.array_types import ComplexArray
from aed_daemon.compilation import require_compiled
from aed_daemon.spatial.direction_votes import MAX_BIN_COUNT

require_compiled(__file__)


@dataclass(frozen=True)
class SignatureParameters:
    memory_s: float = 4.0
    # A source teaches its signature in the steps in which it has this evidence, in nats.
    min_evidence: float = 8.0
    # A row explains a cell once it has this norm, if it fits this well relative to the best
    # plane wave.
    min_norm: float = 1.5
    min_relative_similarity: float = 0.9


SIGNATURES = SignatureParameters()


class Signature:
    """(bins, channels). The norm of a row is about the number of cells that it holds.

    `vectors` is (cells, channels), with unit norm.
    """

    def __init__(self, channel_count: int) -> None:
        self.rows: ComplexArray = np.zeros((MAX_BIN_COUNT, channel_count), np.complex64)
        self._min_squared_norm = SIGNATURES.min_norm**2
        self._min_ratio = SIGNATURES.min_relative_similarity

    def explains_cell(
        self, vectors: ComplexArray, cell: int, bin_index: int, best_similarity: float
    ) -> bool:
        squared_norm = 0.0
        for channel in range(self.rows.shape[1]):
            entry = self.rows[bin_index, channel]
            squared_norm += entry.real * entry.real + entry.imag * entry.imag
        projection = self._project_row(vectors, cell, bin_index)
        power = projection.real * projection.real + projection.imag * projection.imag
        fits = power > self._min_ratio * best_similarity * squared_norm
        return fits and squared_norm > self._min_squared_norm

    def add_cell(self, vectors: ComplexArray, cell: int, bin_index: int) -> None:
        """In phase with its row, which converges to the principal component of its cells."""
        # The first channel gives the phase for an empty row.
        projection = self._project_row(vectors, cell, bin_index)
        projection += 1e-6 * vectors[cell, 0].conjugate()
        phase = projection * (1 / (abs(projection) + 1e-30))
        for channel in range(self.rows.shape[1]):
            self.rows[bin_index, channel] += phase * vectors[cell, channel]

    def decay_rows(self, elapsed_s: float) -> None:
        decay = math.exp(-elapsed_s / SIGNATURES.memory_s)
        for bin_index in range(self.rows.shape[0]):
            for channel in range(self.rows.shape[1]):
                self.rows[bin_index, channel] *= decay

    def _project_row(self, vectors: ComplexArray, cell: int, bin_index: int) -> complex:
        projection = 0j
        for channel in range(self.rows.shape[1]):
            projection += vectors[cell, channel].conjugate() * self.rows[bin_index, channel]
        return projection
