"""The residual echo suppressor's loops. Spectra are (channels, frames, bins)."""

import numpy as np

from aed_daemon.array_types import BoolArray, ComplexArray, FloatArray
from aed_daemon.compilation import require_compiled

require_compiled(__file__)


def add_reverberation(powers: FloatArray, state: FloatArray, rate: float, gain: float) -> None:
    """Add to each frame of (frames, values) `gain` times their leaky mean, which `state` holds."""
    for frame in range(powers.shape[0]):
        for index in range(state.shape[0]):
            state[index] += rate * (gain * powers[frame, index] - state[index])
            powers[frame, index] += state[index]


def add_projections(signature: ComplexArray, spectrum: ComplexArray, out: ComplexArray) -> None:
    """Add each cell's part along the unit vectors of (channels, 1, bins) `signature`."""
    assert signature.shape[0] == spectrum.shape[0]
    amplitudes = np.empty(spectrum.shape[2], np.complex64)
    for frame in range(spectrum.shape[1]):
        amplitudes[:] = 0
        for channel in range(spectrum.shape[0]):
            for bin_index in range(spectrum.shape[2]):
                entry = signature[channel, 0, bin_index]
                amplitudes[bin_index] += spectrum[channel, frame, bin_index] * entry.conjugate()
        for channel in range(spectrum.shape[0]):
            for bin_index in range(spectrum.shape[2]):
                entry = signature[channel, 0, bin_index]
                out[channel, frame, bin_index] += entry * amplitudes[bin_index]


def sum_phase_agreement(cross: ComplexArray, mask: BoolArray, lag: int, out: FloatArray) -> None:
    """(frames,): the cosines between the phases of bins in `mask` that are `lag` apart."""
    for frame in range(cross.shape[1]):
        out[frame] = 0
        for bin_index in range(lag, cross.shape[2]):
            if mask[frame, bin_index] and mask[frame, bin_index - lag]:
                for channel in range(cross.shape[0]):
                    upper = cross[channel, frame, bin_index]
                    lower = cross[channel, frame, bin_index - lag]
                    product = upper * lower.conjugate()
                    power = product.real * product.real + product.imag * product.imag
                    out[frame] += product.real / (power**0.5 + 1e-100)
