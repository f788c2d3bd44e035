"""Temporal multiple energy detector features (Swerdlow et al., section 4.2)."""

from functools import cache

import numpy as np

from aed_daemon.array_types import FloatArray, IntArray
from aed_daemon.dsp.filterbanks import make_dct_matrix
from aed_daemon.dsp.segment import Segment
from aed_daemon.dsp.stft import compute_power

LEVEL_COUNT = 10
BASE_WINDOWS = 2 ** (LEVEL_COUNT - 1)
# Each partition's length and first base window, level by level from the top.
PARTITION_SIZES = np.repeat(BASE_WINDOWS >> np.arange(LEVEL_COUNT), 1 << np.arange(LEVEL_COUNT))
PARTITION_STARTS = (np.cumsum(PARTITION_SIZES) - PARTITION_SIZES) % BASE_WINDOWS
COEFFICIENT_COUNT = 10
FEATURE_COUNT = 2 * COEFFICIENT_COUNT
# Adjacent STFT frames give almost equal vectors, so an event is subsampled.
VECTORS_PER_EVENT = 12
# The dynamic range of u(l, k) below the peak, which makes it gain-invariant.
RANGE_DB = 25
FEATURE_METADATA = {"levels": LEVEL_COUNT, "coefficients": COEFFICIENT_COUNT, "range_db": RANGE_DB}


def compute_tmed_vectors(segment: Segment, bin_count: int | None = None) -> FloatArray:
    """(channels, vectors, 20) of the lowest bins, from pyramids that end at even intervals."""
    power = compute_power(segment.spectrum[..., :bin_count])
    energies = np.matvec(power, 1 / segment.noise_psd[:, :bin_count]) / power.shape[2]
    frame_count = energies.shape[1]
    ends = np.ceil(np.linspace(0, frame_count, VECTORS_PER_EVENT + 1)[1:]).astype(int)
    return compute_envelope_vectors(np.maximum(energies - 1, 0), ends)


def compute_envelope_vectors(excess: FloatArray, ends: IntArray) -> FloatArray:
    """Map the excess energy (channels, STFT frames) to (channels, ends, 20)."""
    excess = excess / (excess.max(axis=1, keepdims=True) + 1e-30)
    outputs = np.log1p(compute_partition_means(excess, ends) * np.float32(10 ** (RANGE_DB / 10)))
    vectors: FloatArray = outputs @ _make_projection_matrix()
    return vectors


def compute_partition_means(energies: FloatArray, ends: IntArray) -> FloatArray:
    """Figure 2: the mean of each partition, (channels, ends, 1023), top level first."""
    totals = np.zeros((len(energies), BASE_WINDOWS + 1 + energies.shape[1]))
    np.cumsum(energies, axis=1, dtype=float, out=totals[:, BASE_WINDOWS + 1 :])
    means = np.empty((len(energies), len(ends), len(PARTITION_SIZES)), np.float32)
    for index, end in enumerate(ends):  # one at a time, which stays in the CPU's cache
        starts = end + PARTITION_STARTS
        sums = totals.take(starts + PARTITION_SIZES, axis=1) - totals.take(starts, axis=1)
        means[:, index] = sums / PARTITION_SIZES
    return means


def compute_level_sums(levels: list[FloatArray]) -> FloatArray:
    """Equation 9: H(l), from each level's (..., partitions)."""
    return np.stack([level.sum(axis=-1) for level in levels], axis=-1)


def compute_time_sums(levels: list[FloatArray]) -> FloatArray:
    """Equation 10: V(k), the sum of the partitions that lie over base window k."""
    sums: FloatArray = np.zeros_like(levels[-1])
    for level in levels:
        sums += np.repeat(level, BASE_WINDOWS // level.shape[-1], axis=-1)
    return sums


@cache
def _make_projection_matrix() -> FloatArray:
    """(1023, 20). The sums and their transforms are linear, so one product does them all."""
    identity = np.eye(2 * BASE_WINDOWS - 1, dtype=np.float32)
    levels: list[FloatArray] = np.split(identity, 2 ** np.arange(1, LEVEL_COUNT) - 1, axis=1)
    sums = [compute_level_sums(levels), compute_time_sums(levels)]
    return np.hstack(
        [half @ make_dct_matrix(half.shape[1])[:, :COEFFICIENT_COUNT] for half in sums]
    )
