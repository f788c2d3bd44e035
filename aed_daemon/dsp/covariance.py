"""Spatial covariance matrices of a multichannel STFT."""

import numpy as np

from aed_daemon.array_types import ComplexArray, FloatArray

# Bins up to 8 kHz. Above that, fan noise seldom exceeds the microphones' self-noise.
COVARIANCE_BINS = 86
# Limits the depth of a spatial null, and so its sensitivity to a small movement of the source.
DIAGONAL_LOADING = 0.03


def compute_spatial_covariance(
    spectrum: ComplexArray, bin_count: int = COVARIANCE_BINS
) -> ComplexArray:
    """(channels, frames, bins) to (lowest `bin_count` bins, channels, channels)."""
    by_bin = np.ascontiguousarray(spectrum[..., :bin_count].transpose(2, 0, 1))
    return sum_outer_products(by_bin) / max(spectrum.shape[1], 1)


def sum_outer_products(cells: ComplexArray, weights: FloatArray | None = None) -> ComplexArray:
    """(..., channels, channels) from (..., channels, frames), with (..., frames) `weights`."""
    conjugates = cells.conj()
    if weights is not None:  # Complex weights avoid a slow cast for each channel.
        conjugates *= weights[..., None, :].astype(cells.dtype)
    return np.asarray(cells @ conjugates.mT)


def get_channel_powers(covariance: ComplexArray) -> FloatArray:
    """(bins, channels): the diagonals of (bins, channels, channels)."""
    return covariance.diagonal(axis1=1, axis2=2).real


def compute_inner_products(first: ComplexArray, second: ComplexArray) -> FloatArray:
    """Re(x^H y) for each cell of two (bins, channels, frames). `np.vecdot` is five times slower."""
    parts = np.einsum("kct,kct->kt", first.view(np.float32), second.view(np.float32))
    return np.asarray(parts[:, ::2] + parts[:, 1::2])


def compute_loaded_inverse(
    covariance: ComplexArray, loading: FloatArray | float = DIAGONAL_LOADING
) -> ComplexArray:
    """Invert (bins, channels, channels) after adding `loading` times each mean diagonal entry."""
    loaded, mean_power = _load_diagonal(covariance, loading)
    return np.asarray(np.linalg.inv(loaded) / mean_power)


def compute_loaded_whitener(
    covariance: ComplexArray, loading: float = DIAGONAL_LOADING
) -> ComplexArray:
    """The W for which W^H W is `compute_loaded_inverse(covariance, loading)`."""
    loaded, mean_power = _load_diagonal(covariance, loading)
    return np.asarray(np.linalg.inv(np.linalg.cholesky(loaded)) / np.sqrt(mean_power))


def _load_diagonal(
    covariance: ComplexArray, loading: FloatArray | float
) -> tuple[ComplexArray, FloatArray]:
    """The loaded matrices at unit mean power, and their (bins, 1, 1) original mean power."""
    mean_power = get_channel_powers(covariance).mean(axis=1)[:, None, None] + 1e-30
    identity = np.eye(covariance.shape[1], dtype=np.float32)
    return covariance / mean_power + loading * identity, mean_power
