"""A source's spatial signature: its own channel vector in each bin, learnt while it sounds.

Early reflections, a steep or near source and the array's own errors turn that vector away from the
plane wave of the source's azimuth, often towards that of another one. They all share the source's
envelope, so the cells that rise while it dominates teach its vector, whatever direction they fit.

A signature is (bins, channels). The norm of a row is about the number of cells that it holds.
"""

from dataclasses import dataclass

import numpy as np

from aed_daemon.array_types import BoolArray, ComplexArray, FloatArray, IntArray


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


def find_explained_cells(
    signatures: ComplexArray, bins: IntArray, vectors: ComplexArray, best_similarities: FloatArray
) -> BoolArray:
    """(tracks, cells), from (tracks, bins, channels) and the (cells, channels) unit `vectors`."""
    rows = signatures[:, bins]
    squared_norms = np.vecdot(rows, rows).real
    limits = SIGNATURES.min_relative_similarity * best_similarities * squared_norms
    fits = np.abs(np.vecdot(vectors, rows)) ** 2 > limits
    return np.asarray(fits & (squared_norms > SIGNATURES.min_norm**2))


def update_signature(signature: ComplexArray, bins: IntArray, vectors: ComplexArray) -> None:
    """Add each unit vector in phase with its row, which converges to their principal component."""
    # The first channel gives the phase for an empty row.
    projections = np.vecdot(vectors, signature[bins]) + 1e-6 * vectors[:, 0].conj()
    np.add.at(signature, bins, vectors * np.sign(projections)[:, None])
