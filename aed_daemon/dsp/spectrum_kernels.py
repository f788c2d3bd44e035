"""Loops over (channels, frames, bins) spectra, and over (rows, columns, bins) matrices.

The bins are innermost, so each loop handles several of the small matrices at once.
"""

import numpy as np

from aed_daemon.array_types import ComplexArray, FloatArray
from aed_daemon.compilation import require_compiled

require_compiled(__file__)


def window_frames(audio: FloatArray, window: FloatArray, out: FloatArray) -> None:
    """(channels, samples) to (channels, frames, window), with 50% overlap."""
    hop = window.shape[0] // 2
    assert audio.shape[1] >= (out.shape[1] + 1) * hop
    for channel in range(out.shape[0]):
        for frame in range(out.shape[1]):
            for index in range(window.shape[0]):
                out[channel, frame, index] = audio[channel, frame * hop + index] * window[index]


def remove_offset(spectrum: ComplexArray) -> None:
    """A Hann window leaks a DC offset into bins 0 and 1 alone, in a known ratio."""
    for channel in range(spectrum.shape[0]):
        for frame in range(spectrum.shape[1]):
            spectrum[channel, frame, 1] += 0.5 * spectrum[channel, frame, 0]
            spectrum[channel, frame, 0] = 0


def add_weighted_powers(spectrum: ComplexArray, weights: FloatArray, out: FloatArray) -> None:
    """Add to (frames, bins) the power of all channels, with (channels, bins) `weights`."""
    assert weights.shape[0] == spectrum.shape[0] and weights.shape[1] >= out.shape[1]
    for frame in range(out.shape[0]):
        for channel in range(spectrum.shape[0]):
            for bin_index in range(out.shape[1]):
                cell = spectrum[channel, frame, bin_index]
                power = cell.real * cell.real + cell.imag * cell.imag
                out[frame, bin_index] += weights[channel, bin_index] * power


def sum_bin_powers(spectrum: ComplexArray, weights: FloatArray, out: FloatArray) -> None:
    """(channels, frames): the power of all bins, with (channels, bins) `weights`."""
    assert weights.shape[0] == spectrum.shape[0] and weights.shape[1] == spectrum.shape[2]
    for channel in range(spectrum.shape[0]):
        for frame in range(spectrum.shape[1]):
            total = 0.0
            for bin_index in range(spectrum.shape[2]):
                cell = spectrum[channel, frame, bin_index]
                power = cell.real * cell.real + cell.imag * cell.imag
                total += weights[channel, bin_index] * power
            out[channel, frame] = total


def add_products(matrices: ComplexArray, spectrum: ComplexArray, out: ComplexArray) -> None:
    """Add each cell's A x to (rows, frames, bins)."""
    assert matrices.shape[1] == spectrum.shape[0] and out.shape[2] <= spectrum.shape[2]
    for frame in range(out.shape[1]):
        for row in range(matrices.shape[0]):
            for column in range(matrices.shape[1]):
                for bin_index in range(out.shape[2]):
                    out[row, frame, bin_index] += (
                        matrices[row, column, bin_index] * spectrum[column, frame, bin_index]
                    )


def add_quadratic_forms(matrices: ComplexArray, spectrum: ComplexArray, out: FloatArray) -> None:
    """Add each cell's x^H A x to (frames, bins). A is Hermitian, and its lower half is read."""
    assert matrices.shape[1] == spectrum.shape[0] and out.shape[1] <= spectrum.shape[2]
    sums = np.empty(out.shape[1], np.complex64)
    for frame in range(out.shape[0]):
        for row in range(matrices.shape[0]):
            sums[:] = 0
            for column in range(row):
                for bin_index in range(out.shape[1]):
                    sums[bin_index] += (
                        matrices[row, column, bin_index] * spectrum[column, frame, bin_index]
                    )
            for bin_index in range(out.shape[1]):
                cell, term = spectrum[row, frame, bin_index], sums[bin_index]
                power = cell.real * cell.real + cell.imag * cell.imag
                cross = cell.real * term.real + cell.imag * term.imag
                out[frame, bin_index] += matrices[row, row, bin_index].real * power + cross + cross


def add_outer_products(spectrum: ComplexArray, weights: FloatArray, out: ComplexArray) -> None:
    """Add each cell's x x^H, with (frames, bins) `weights`, to Hermitian matrices."""
    assert weights.shape[0] == spectrum.shape[1] and out.shape[2] <= spectrum.shape[2]
    scaled = np.empty(out.shape[2], np.complex64)
    for frame in range(spectrum.shape[1]):
        for row in range(out.shape[0]):
            for bin_index in range(out.shape[2]):
                scaled[bin_index] = weights[frame, bin_index] * spectrum[row, frame, bin_index]
            for column in range(row + 1):
                for bin_index in range(out.shape[2]):
                    cell = spectrum[column, frame, bin_index]
                    out[row, column, bin_index] += scaled[bin_index] * cell.conjugate()
    for row in range(out.shape[0]):
        for bin_index in range(out.shape[2]):
            out[row, row, bin_index] = out[row, row, bin_index].real
        for column in range(row):
            for bin_index in range(out.shape[2]):
                out[column, row, bin_index] = out[row, column, bin_index].conjugate()


def invert_matrices(matrices: ComplexArray) -> None:
    """In place, by Gauss-Jordan elimination. Diagonally loaded covariances need no pivoting."""
    size, factors = matrices.shape[0], np.empty(matrices.shape[2], np.complex64)
    for pivot in range(size):
        for bin_index in range(matrices.shape[2]):
            factors[bin_index] = matrices[pivot, pivot, bin_index].real ** -1
            matrices[pivot, pivot, bin_index] = 1
        for column in range(size):
            for bin_index in range(matrices.shape[2]):
                matrices[pivot, column, bin_index] *= factors[bin_index]
        for row in range(size):
            if row == pivot:
                continue
            for bin_index in range(matrices.shape[2]):
                factors[bin_index] = matrices[row, pivot, bin_index]
                matrices[row, pivot, bin_index] = 0
            for column in range(size):
                for bin_index in range(matrices.shape[2]):
                    matrices[row, column, bin_index] -= (
                        factors[bin_index] * matrices[pivot, column, bin_index]
                    )
