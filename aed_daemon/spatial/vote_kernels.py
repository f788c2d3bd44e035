"""The loops of the direction votes. `steering` is as `direction_votes._make_grid` gives it."""

from typing import Any

import numpy as np

from aed_daemon.array_types import BoolArray, ComplexArray, FloatArray, IntArray
from aed_daemon.compilation import require_compiled

require_compiled(__file__)


def add_steered_energies(matrices: ComplexArray, steering: FloatArray, out: FloatArray) -> None:
    """Add a^H A a to (bins, directions), with Hermitian (bins, channels, channels) `matrices`."""
    channel_count = matrices.shape[1]
    for bin_index in range(out.shape[0]):
        for row in range(channel_count):
            for column in range(row + 1):
                entry = matrices[bin_index, row, column] * (1 if column == row else 2)
                for direction in range(out.shape[1]):
                    row_real = steering[bin_index, row, direction]
                    row_imag = steering[bin_index, channel_count + row, direction]
                    real = steering[bin_index, column, direction]
                    imag = steering[bin_index, channel_count + column, direction]
                    out[bin_index, direction] += entry.real * (row_real * real + row_imag * imag)
                    out[bin_index, direction] += entry.imag * (row_imag * real - row_real * imag)


def keep_rising_cells(
    energies: FloatArray, lags: IntArray, min_rise: float, is_selected: BoolArray
) -> None:
    """Keep the (frames, bins) that exceed each earlier one. `energies` starts before them."""
    history = energies.shape[0] - is_selected.shape[0]
    for frame in range(history, energies.shape[0]):
        for index in range(lags.shape[0]):
            earlier = frame - lags[index]
            for bin_index in range(is_selected.shape[1]):
                has_risen = energies[frame, bin_index] > min_rise * energies[earlier, bin_index]
                is_selected[frame - history, bin_index] &= has_risen


def drop_leakage_cells(
    powers: FloatArray, near_ratios: FloatArray, far_ratio: float, is_selected: BoolArray
) -> None:
    """Drop the (frames, bins) that may be the window's leakage, whose phases fit no direction."""
    bin_count = powers.shape[1]
    for frame in range(powers.shape[0]):
        peak = 0.0
        for bin_index in range(bin_count):
            peak = max(peak, powers[frame, bin_index])
        for bin_index in range(bin_count):
            if is_selected[frame, bin_index]:
                leakage = far_ratio * peak
                for distance in range(1, near_ratios.shape[0] + 1):
                    below = powers[frame, max(bin_index - distance, 0)]
                    above = powers[frame, min(bin_index + distance, bin_count - 1)]
                    leakage = max(leakage, near_ratios[distance - 1] * max(below, above))
                is_selected[frame, bin_index] = powers[frame, bin_index] > leakage


def whiten_cells(
    inverse: ComplexArray,
    spectrum: ComplexArray,
    frames: IntArray,
    bins: IntArray,
    vectors: ComplexArray,
    scales: FloatArray,
) -> None:
    """Each cell's A x as (cells, channels) unit `vectors`, and |A x|^2 / (x^H A x) as `scales`."""
    for cell in range(vectors.shape[0]):
        frame, bin_index, squared_norm, energy = frames[cell], bins[cell], 0.0, 0.0
        for row in range(vectors.shape[1]):
            total = 0j
            for column in range(vectors.shape[1]):
                total += inverse[bin_index, row, column] * spectrum[column, frame, bin_index]
            squared_norm += total.real * total.real + total.imag * total.imag
            energy += (total.conjugate() * spectrum[row, frame, bin_index]).real
            vectors[cell, row] = total
        scales[cell], factor = squared_norm / energy, squared_norm**-0.5
        for row in range(vectors.shape[1]):
            vectors[cell, row] *= factor


def compute_similarities(
    vectors: ComplexArray,
    scales: FloatArray,
    bins: IntArray,
    order: IntArray,
    steering: FloatArray,
    gains: FloatArray,
    out: FloatArray,
) -> None:
    """(cells, directions): |a^H v|^2 times both weights. `order` sorts the bins, for the cache."""
    channel_count, direction_count = vectors.shape[1], out.shape[1]
    reals, imags = np.empty(direction_count, np.float32), np.empty(direction_count, np.float32)
    for index in range(order.shape[0]):
        cell = order[index]
        bin_index, scale = bins[cell], scales[cell]
        reals[:], imags[:] = 0, 0
        for channel in range(channel_count):
            value = vectors[cell, channel]
            for direction in range(direction_count):
                real = steering[bin_index, channel, direction]
                imag = steering[bin_index, channel_count + channel, direction]
                reals[direction] += value.real * real + value.imag * imag
                imags[direction] += value.imag * real - value.real * imag
        for direction in range(direction_count):
            power = reals[direction] * reals[direction] + imags[direction] * imags[direction]
            out[cell, direction] = scale * gains[bin_index, direction] * power


def find_best_rings(similarities: FloatArray, out: FloatArray, best: FloatArray) -> None:
    """The maxima of (cells, elevations, azimuths): (cells, azimuths) and (cells,)."""
    for cell in range(out.shape[0]):
        out[cell, :], peak = 0, 0.0
        for ring in range(similarities.shape[1]):
            for azimuth in range(out.shape[1]):
                out[cell, azimuth] = max(similarities[cell, ring, azimuth], out[cell, azimuth])
        for azimuth in range(out.shape[1]):
            peak = max(out[cell, azimuth], peak)
        best[cell] = peak


def convert_to_ratios(
    values: FloatArray, concentrations: FloatArray, channel_count: int, source_prior: float
) -> None:
    """Replace (cells, azimuths) similarities by likelihood ratios: for a source, against none."""
    azimuth_count, one = values.shape[1], 1.0  # as float32
    likelihoods: Any = np.empty(azimuth_count, np.float32)
    for cell in range(values.shape[0]):
        concentration, total = concentrations[cell], 0.0
        for azimuth in range(azimuth_count):
            values[cell, azimuth] = one / (one - concentration * values[cell, azimuth])
            likelihoods[azimuth] = one - concentration
        for _ in range(channel_count):
            for azimuth in range(azimuth_count):
                likelihoods[azimuth] *= values[cell, azimuth]
        for azimuth in range(azimuth_count):
            total += likelihoods[azimuth]
        # The null hypothesis mixes an isotropic vector with a plane wave from any azimuth.
        scale = source_prior / (0.5 + 0.75 * total / azimuth_count)
        for azimuth in range(azimuth_count):
            values[cell, azimuth] = scale * likelihoods[azimuth] + (one - source_prior)
