"""Spatial covariance matrices of a multichannel STFT.

Spectra are (channels, frames, bins), and matrices are (bins, channels, channels). Where a spectrum
has more bins than the matrices or weights, its lowest ones are used.
"""

import numpy as np

from aed_daemon.array_types import ComplexArray, FloatArray, make_rows_contiguous
from aed_daemon.dsp.spectrum_kernels import (
    add_outer_products,
    add_products,
    add_quadratic_forms,
    add_weighted_powers,
    invert_matrices,
)

# Bins up to 8 kHz. Above that, fan noise seldom exceeds the microphones' self-noise.
COVARIANCE_BINS = 86
# Limits the depth of a spatial null, and so its sensitivity to a small movement of the source.
DIAGONAL_LOADING = 0.03


def compute_spatial_covariance(
    spectrum: ComplexArray, bin_count: int = COVARIANCE_BINS
) -> ComplexArray:
    """(channels, frames, bins) to (lowest `bin_count` bins, channels, channels)."""
    frame_count, bin_count = spectrum.shape[1], min(bin_count, spectrum.shape[2])
    weights = np.full((frame_count, bin_count), 1 / max(frame_count, 1), np.float32)
    return compute_weighted_covariance(spectrum, weights)


def compute_weighted_covariance(spectrum: ComplexArray, weights: FloatArray) -> ComplexArray:
    """The sum of x x^H over the frames, with (frames, bins) `weights`."""
    sums = np.zeros((len(spectrum), len(spectrum), weights.shape[1]), np.complex64)
    spectrum = make_rows_contiguous(spectrum, np.complex64)
    add_outer_products(spectrum, make_rows_contiguous(weights, np.float32), sums)
    return sums.transpose(2, 0, 1)


def apply_matrices(matrices: ComplexArray, spectrum: ComplexArray) -> ComplexArray:
    """(rows, frames, bins): A x for each cell. `matrices` is (bins, rows, channels)."""
    products = np.zeros((matrices.shape[1], spectrum.shape[1], len(matrices)), np.complex64)
    add_products(move_bins_last(matrices), make_rows_contiguous(spectrum, np.complex64), products)
    return products


def compute_quadratic_forms(matrices: ComplexArray, spectrum: ComplexArray) -> FloatArray:
    """(frames, bins): x^H A x for each cell, with Hermitian `matrices`."""
    forms = np.zeros((spectrum.shape[1], len(matrices)), np.float32)
    add_quadratic_forms(
        move_bins_last(matrices), make_rows_contiguous(spectrum, np.complex64), forms
    )
    return forms


def sum_channel_powers(spectrum: ComplexArray) -> FloatArray:
    """(frames, bins): x^H x for each cell."""
    channel_count, frame_count, bin_count = spectrum.shape
    weights = np.ones((channel_count, bin_count), np.float32)
    powers = np.zeros((frame_count, bin_count), np.float32)
    add_weighted_powers(make_rows_contiguous(spectrum, np.complex64), weights, powers)
    return powers


def move_bins_last(matrices: ComplexArray) -> ComplexArray:
    """The kernels' layout. Matrices that come from this module need no copy."""
    return make_rows_contiguous(matrices.transpose(1, 2, 0), np.complex64)


def get_channel_powers(covariance: ComplexArray) -> FloatArray:
    """(bins, channels): the diagonals of (bins, channels, channels)."""
    return covariance.diagonal(axis1=1, axis2=2).real


def compute_loaded_inverse(
    covariance: ComplexArray, loading: FloatArray | float = DIAGONAL_LOADING
) -> ComplexArray:
    """Invert (bins, channels, channels) after adding `loading` times each mean diagonal entry.

    `loading` is one value, or (bins,).
    """
    matrices = np.array(move_bins_last(covariance), order="C")
    diagonal = np.einsum("cck->ck", matrices).real  # a view
    diagonal += loading * (diagonal.sum(axis=0) / len(diagonal) + 1e-30)
    invert_matrices(matrices)
    return matrices.transpose(2, 0, 1)


def compute_loaded_whitener(
    covariance: ComplexArray, loading: float = DIAGONAL_LOADING
) -> ComplexArray:
    """A W for which W^H W is `compute_loaded_inverse(covariance, loading)`."""
    return np.asarray(np.linalg.cholesky(compute_loaded_inverse(covariance, loading), upper=True))
