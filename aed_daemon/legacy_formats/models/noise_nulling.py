"""Spatial nulling of the noise by its inverse covariance. It needs no geometry."""

import numpy as np

from aed_daemon.array_types import FloatArray, IntArray
from aed_daemon.dsp.covariance import compute_loaded_inverse
from aed_daemon.dsp.segment import Segment
from aed_daemon.dsp.stft import compute_power

# Relative to the noise power. With less, the filter amplifies its own estimation errors.
DIAGONAL_LOADING = 0.1
# Long segments are filtered in chunks of bins, so that the copies do not set the peak memory.
MAX_CHUNK_CELLS = 8_000


def null_noise_directions(
    segment: Segment, channel_indices: IntArray, filterbank: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Power (channels, frames, bands) and noise power (channels, bands) through `filterbank`.

    Each channel is combined with the other active ones by its row of the inverse noise
    covariance. A gain for each bin then restores the source's spectrum.
    """
    active, bin_count = np.flatnonzero(segment.active_channels), len(filterbank)
    if len(active) == 1:
        power = compute_power(segment.spectrum[channel_indices, :, :bin_count])
        return power @ filterbank, segment.noise_psd[channel_indices, :bin_count] @ filterbank
    noise_power = segment.noise_psd[active, :bin_count].mean(axis=0)
    normalized = (
        segment.noise_covariance[:bin_count, active[:, None], active] / noise_power[:, None, None]
    )
    inverse = compute_loaded_inverse(normalized, DIAGONAL_LOADING)
    filters = inverse.take(np.searchsorted(active, channel_indices), axis=1)
    residual_power = noise_power * np.vecdot(filters, filters @ normalized).real.T
    spectrum = segment.spectrum[:, :, :bin_count].transpose(2, 0, 1)
    frame_count = spectrum.shape[2]
    input_power = np.empty(bin_count, np.float32)
    power = np.empty((bin_count, len(channel_indices) * frame_count), np.float32)
    chunk_size = MAX_CHUNK_CELLS // frame_count
    for start in range(0, bin_count, chunk_size):
        bins = slice(start, start + chunk_size)
        chunk = spectrum[bins].take(active, axis=1)
        cells = chunk.reshape(len(chunk), -1)
        input_power[bins] = np.vecdot(cells, cells).real / cells.shape[1]
        power[bins] = compute_power(filters[bins] @ chunk).reshape(len(chunk), -1)
    gains = _estimate_signal_power(input_power, noise_power)
    gains /= _estimate_signal_power(power.mean(axis=1), residual_power.mean(axis=0))
    filterbank = filterbank * gains[:, None]
    band_power = (power.T @ filterbank).reshape(len(channel_indices), frame_count, -1)
    return band_power, residual_power @ filterbank


def _estimate_signal_power(total_power: FloatArray, noise_power: FloatArray) -> FloatArray:
    """Floored, so that the ratio of the noise powers sets the gain of a bin without signal."""
    return np.asarray(np.maximum(total_power - noise_power, 0) + 0.1 * noise_power)
