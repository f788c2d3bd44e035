"""The loops of prewhitening. Each writes some columns of (frames, columns) energies."""

import numpy as np

from aed_daemon.array_types import ComplexArray, FloatArray, IntArray
from aed_daemon.compilation import require_compiled

require_compiled(__file__)

# Keeps the MED's cumulative sums precise, whatever follows digital silence.
MAX_ENERGY = 1e9


def sum_band_energies(
    spectrum: ComplexArray,
    weights: FloatArray,
    edges: IntArray,
    shares: FloatArray,
    out: FloatArray,
) -> None:
    """The channels' mean weighted power between `edges`, then the bands' sum with `shares`.

    `spectrum` is (channels, frames, bins), and `weights` is (channels, bins).
    """
    channel_count, band_count, max_energy = spectrum.shape[0], shares.shape[0], MAX_ENERGY
    powers: FloatArray = np.empty(spectrum.shape[2], np.float32)
    for frame in range(spectrum.shape[1]):
        powers[:] = 0
        for channel in range(channel_count):
            for bin_index in range(powers.shape[0]):
                cell = spectrum[channel, frame, bin_index]
                power = cell.real * cell.real + cell.imag * cell.imag
                powers[bin_index] += weights[channel, bin_index] * power
        broadband = 0.0
        for band in range(band_count):
            total = 0.0
            for bin_index in range(edges[band], edges[band + 1]):
                total += powers[bin_index]
            out[frame, band] = min(total / channel_count, max_energy)
            broadband += shares[band] * total / channel_count
        out[frame, band_count] = min(broadband, max_energy)


def sum_component_energies(components: ComplexArray, weights: FloatArray, out: FloatArray) -> None:
    """The last columns, from (components, frames, bins) and (columns, components * bins)."""
    bin_count, first_column = components.shape[2], out.shape[1] - weights.shape[0]
    powers, max_energy = np.empty(weights.shape[1], np.float32), MAX_ENERGY
    for frame in range(components.shape[1]):
        for component in range(components.shape[0]):
            for bin_index in range(bin_count):
                cell = components[component, frame, bin_index]
                power = cell.real * cell.real + cell.imag * cell.imag
                powers[component * bin_count + bin_index] = power
        for column in range(weights.shape[0]):
            total = 0.0
            for index in range(powers.shape[0]):
                total += weights[column, index] * powers[index]
            out[frame, first_column + column] = min(total, max_energy)
