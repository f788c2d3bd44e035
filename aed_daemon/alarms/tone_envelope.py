"""Finds narrowband peaks in the STFT buffer, and measures one peak's level over time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from aed_daemon.array_types import BoolArray, ComplexArray, FloatArray, IntArray
from aed_daemon.dsp.stft import HOP_S, compute_power, db_to_power, hz_to_bin
from aed_daemon.frontend.stft_buffer import StftBuffer

# An envelope has one cell for every 4 frames, of which it reads two that do not overlap.
CELL_FRAMES = 4
CELL_S = CELL_FRAMES * HOP_S
# From below the 520 Hz of sounders for bedrooms to above the resonance of piezo horns.
MIN_BIN, MAX_BIN = hz_to_bin(450), hz_to_bin(4000)
# The noise is measured this many bins to each side, outside the Hann window's main lobe.
FLANK_BINS = 3
# The peak search reads one frame in 32 ms, which misses no pulse of 100 ms.
SEARCH_STRIDE = 6
MIN_PROMINENCE_DB = 4.5
MAX_PEAK_COUNT = 3
# Levels are clipped this far below the pulses, so that a quiet room does not weight the pauses.
DYNAMIC_RANGE = db_to_power(25)


def find_peaks(buffer: StftBuffer, frames: range, channels: IntArray) -> dict[int, float]:
    """The power of the mean spectrum's most prominent peaks by bin, in descending order."""
    bins = slice(MIN_BIN - 2, MAX_BIN + 2)
    power = compute_power(buffer.copy_low_bins(frames[::SEARCH_STRIDE], channels, bins)).sum((0, 1))
    prominences = power[2:-2] / (np.sqrt(power[:-4]) * np.sqrt(power[4:]) + 1e-30)
    indices = np.flatnonzero(prominences > db_to_power(MIN_PROMINENCE_DB)).tolist()
    indices = [index for index in indices if power[index + 1 : index + 4].argmax() == 1]
    indices = sorted(indices, key=lambda index: -prominences[index])[:MAX_PEAK_COUNT]
    indices.sort(key=lambda index: -power[index + 2])
    return {MIN_BIN + index: float(power[index + 2]) for index in indices}


@dataclass(frozen=True)
class ToneEnvelope:
    """The cells of one peak in `frames`, whose length is a multiple of CELL_FRAMES."""

    buffer: StftBuffer
    frames: range
    channels: IntArray
    bin_index: int

    @cached_property
    def spectrum(self) -> ComplexArray:
        """(channels, 2 * cells, bins from one flank to the other)"""
        bins = slice(self.bin_index - FLANK_BINS, self.bin_index + FLANK_BINS + 1)
        return self.buffer.copy_low_bins(self.frames[:: CELL_FRAMES // 2], self.channels, bins)

    @cached_property
    def _powers(self) -> tuple[FloatArray, float]:
        """Each cell's power in the peak's three bins less the broadband noise, and a floor."""
        power = compute_power(self.spectrum).mean(axis=0)
        power = (power[::2] + power[1::2]) / 2
        noise = 3 * np.sqrt(power[:, 0]) * np.sqrt(power[:, -1])
        excess = power[:, FLANK_BINS - 1 : FLANK_BINS + 2].sum(axis=1) - noise
        floor = max(get_quantile(noise, 0.5), get_quantile(excess, 0.95) / DYNAMIC_RANGE, 1e-20)
        return excess, floor

    @cached_property
    def levels_db(self) -> FloatArray:
        """(cells,)"""
        return np.asarray(10 * np.log10(np.maximum(*self._powers)))

    @cached_property
    def phase_steps(self) -> ComplexArray:
        """(cells,): the phase advance within each cell as a unit phasor, a fine frequency."""
        peak = self.spectrum[:, :, FLANK_BINS - 1 : FLANK_BINS + 2]
        steps = np.vecdot(peak[:, ::2], peak[:, 1::2]).sum(axis=0).astype(np.complex128)
        return np.asarray(steps / (np.abs(steps) + 1e-300))

    def measure_background(self, cells: IntArray) -> float:
        """The power of all other bins in the quietest of `cells`, which excludes speech."""
        frames = CELL_FRAMES * cells[:: max(len(cells) // 32, 1)] + self.frames.start
        spectra = [
            self.buffer.get_spectrum(frame, frame + CELL_FRAMES) for frame in frames.tolist()
        ]
        power = compute_power(np.concatenate(spectra, axis=1)[self.channels]).mean(axis=0)
        power[:, self.bin_index - 2 : self.bin_index + 3] = 0
        return get_quantile(power.sum(axis=1).reshape(-1, CELL_FRAMES).mean(axis=1), 0.15) + 1e-20

    def compare_frequency(self, phase_step: complex) -> BoolArray:
        """(cells,): where the frequency is within 12 Hz of that of `phase_step`."""
        return np.asarray((self.phase_steps * phase_step.conjugate()).real > 0.7 * abs(phase_step))

    def find_tone_cells(self, level_db: float, phase_step: complex) -> BoolArray:
        """(cells,): where a known tone sounds, at most 10 dB below `level_db`."""
        is_on_frequency = self.compare_frequency(phase_step)
        excess, floor = self._powers
        is_tone = is_on_frequency & (excess > max(db_to_power(level_db - 10), 2 * floor))
        # Speech passes through the frequency for a few cells.
        return np.asarray(is_tone & (np.convolve(is_tone, np.ones(9))[4:-4] >= 4))


def get_quantile(values: FloatArray, quantile: float) -> float:
    """By nearest rank. `np.quantile` takes ten times as long on so few values."""
    return float(np.sort(values)[round(quantile * (len(values) - 1))])
