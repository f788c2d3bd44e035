"""Finds tones in the STFT buffer, and measures the level of each over time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from aed_daemon.array_types import BoolArray, ComplexArray, FloatArray, IntArray
from aed_daemon.dsp.stft import HOP_S, compute_power, db_to_power, hz_to_bin, power_to_db
from aed_daemon.frontend.stft_buffer import StftBuffer

# An envelope has one cell for every 4 frames, of which it reads two that do not overlap.
CELL_FRAMES = 4
CELL_S = CELL_FRAMES * HOP_S
# From below the 520 Hz of sounders for bedrooms to above the resonance of piezo horns.
MIN_BIN, MAX_BIN = hz_to_bin(450), hz_to_bin(4400)
SEARCH_BINS = slice(MIN_BIN - 2, MAX_BIN + 2)
# Where piezo horns resonate. Few instruments and no voices have their strongest partial there.
HORN_BINS = range(hz_to_bin(2400), hz_to_bin(3750) + 1)
# The noise is measured this many bins to each side, outside the Hann window's main lobe.
FLANK_BINS = 3
# The search reads one frame in 32 ms, on enough channels to avoid a standing wave's node.
SEARCH_STRIDE, SEARCH_CHANNEL_COUNT = 6, 2
MIN_PROMINENCE_DB = 4.5
MAX_PEAK_COUNT = 3
# A sweep has this share of the pre-emphasized power in three bins, and moves by this many bins.
MIN_RIDGE_SHARE, MIN_SWEEP_BINS = 0.35, 1.3
MIN_TONE_S = 0.6
# Levels are clipped this far below the pulses, so that a quiet room does not weight the pauses.
DYNAMIC_RANGE = db_to_power(25)


def count_cells(seconds: float) -> int:
    return round(seconds / CELL_S)


def get_quantile(values: FloatArray, quantile: float) -> float:
    """By nearest rank. `np.quantile` takes ten times as long on so few values."""
    return float(np.sort(values)[round(quantile * (len(values) - 1))])


def read_search_power(buffer: StftBuffer, frames: range, channels: IntArray) -> FloatArray:
    """(frames, SEARCH_BINS), the mean over a few channels."""
    channels = channels[:: -(-len(channels) // SEARCH_CHANNEL_COUNT)]
    power = compute_power(buffer.copy_low_bins(frames, channels, SEARCH_BINS))
    return np.asarray(power.sum(axis=0) / len(channels))


def find_peaks(search_power: FloatArray) -> dict[int, float]:
    """The power of the mean spectrum's most prominent peaks by bin, in descending order."""
    power = search_power.sum(axis=0)
    prominences = power[2:-2] / (np.sqrt(power[:-4]) * np.sqrt(power[4:]) + 1e-30)
    indices = np.flatnonzero(prominences > db_to_power(MIN_PROMINENCE_DB)).tolist()
    indices = [index for index in indices if power[index + 1 : index + 4].argmax() == 1]
    # The strongest peak at a horn's pitch comes first, so that music cannot crowd it out.
    horn_indices = [index for index in indices if MIN_BIN + index in HORN_BINS]
    horn_index = max(horn_indices, key=lambda index: power[index + 2], default=None)
    indices.sort(key=lambda index: (index != horn_index, -prominences[index]))
    del indices[MAX_PEAK_COUNT:]
    indices.sort(key=lambda index: -power[index + 2])
    return {MIN_BIN + index: float(power[index + 2]) for index in indices}


def has_moving_ridge(search_power: FloatArray) -> bool:
    """Whether a tone of varying frequency dominates: often at a horn's pitch, else throughout."""
    emphasized = _emphasize_power(search_power)
    # A fan's whines are in every frame.
    excess = emphasized - 3 * np.sort(emphasized, axis=0)[len(emphasized) // 4]
    sums = excess[:, :-2] + excess[:, 1:-1] + excess[:, 2:]
    is_tonal = sums.max(axis=1) > MIN_RIDGE_SHARE * emphasized.sum(axis=1)
    if np.count_nonzero(is_tonal) < len(sums) / 4:
        return False
    centroids = _trace_ridge(search_power[is_tonal])[0]
    if get_quantile(centroids, 0.5) < HORN_BINS.start - 3 and is_tonal.mean() < 0.75:
        return False
    return get_quantile(centroids, 0.85) - get_quantile(centroids, 0.15) >= MIN_SWEEP_BINS


def _emphasize_power(search_power: FloatArray) -> FloatArray:
    """By 3 dB per octave, which flattens the noise of a room."""
    bins = np.arange(search_power.shape[1], dtype=np.float32) + SEARCH_BINS.start
    return search_power * bins


def _trace_ridge(search_power: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The centroid in bins, and the power, of the three bins around each frame's maximum."""
    bins = _emphasize_power(search_power)[:, 1:-1].argmax(axis=1)[:, None] + np.arange(3)
    powers = np.take_along_axis(search_power, bins, axis=1) + 1e-30
    return np.vecdot(bins, powers) / powers.sum(axis=1) + SEARCH_BINS.start, powers.sum(axis=1)


@dataclass(frozen=True)
class Envelope:
    """A tone's cells in `frames`, whose length is a multiple of CELL_FRAMES."""

    buffer: StftBuffer
    frames: range
    channels: IntArray
    bin_index: int | None  # None follows the strongest tone, wherever it moves

    @cached_property
    def spectrum(self) -> ComplexArray:
        """(channels, 2 * cells, bins from one flank to the other)"""
        assert self.bin_index is not None
        bins = slice(self.bin_index - FLANK_BINS, self.bin_index + FLANK_BINS + 1)
        return self.buffer.copy_low_bins(self.frames[:: CELL_FRAMES // 2], self.channels, bins)

    @cached_property
    def search_power(self) -> FloatArray:
        """(cells, SEARCH_BINS)"""
        power = read_search_power(self.buffer, self.frames[:: CELL_FRAMES // 2], self.channels)
        return (power[::2] + power[1::2]) / 2

    @cached_property
    def ridge(self) -> tuple[FloatArray, FloatArray]:
        """The strongest tone's frequency in bins, and its power: (cells,) each."""
        return _trace_ridge(self.search_power)

    @cached_property
    def _powers(self) -> tuple[FloatArray, float]:
        """Each cell's power in the tone's three bins less the broadband noise, and a floor."""
        if self.bin_index is None:
            peak, noise = self.ridge[1], 3 * self.search_power.mean(axis=1)
            noise = np.maximum(noise - 3 * peak / self.search_power.shape[1], 0)
        else:
            power = compute_power(self.spectrum).mean(axis=0)
            power = (power[::2] + power[1::2]) / 2
            peak = power[:, FLANK_BINS - 1 : FLANK_BINS + 2].sum(axis=1)
            noise = 3 * np.sqrt(power[:, 0]) * np.sqrt(power[:, -1])
        excess = peak - noise
        floor = max(get_quantile(noise, 0.5), get_quantile(excess, 0.95) / DYNAMIC_RANGE, 1e-20)
        return excess, floor

    @cached_property
    def levels_db(self) -> FloatArray:
        """(cells,)"""
        return np.asarray(10 * np.log10(np.maximum(*self._powers), dtype=float))

    @property
    def audible_db(self) -> float:
        """The level above which a cell holds more than noise."""
        return power_to_db(2 * self._powers[1])

    @cached_property
    def phase_steps(self) -> ComplexArray:
        """(cells,): the phase advance within each cell as a unit phasor, a fine frequency."""
        if self.bin_index is None:
            return np.ones(len(self.levels_db), complex)
        peak = self.spectrum[:, :, FLANK_BINS - 1 : FLANK_BINS + 2]
        steps = np.vecdot(peak[:, ::2], peak[:, 1::2]).sum(axis=0).astype(np.complex128)
        return np.asarray(steps / (np.abs(steps) + 1e-300))

    @cached_property
    def has_stable_tone(self) -> bool:
        """Whether an audible tone holds its frequency, five cells at a time, for MIN_TONE_S."""
        steps = self.phase_steps * (self.levels_db > self.audible_db)
        is_stable = np.abs(np.convolve(steps, np.ones(5), "valid")) > 4.2
        min_count = count_cells(MIN_TONE_S)
        # Pulses under five cells long share one frequency instead.
        is_keyed = abs(steps.sum()) > max(np.count_nonzero(steps) / 2, min_count)
        return bool(is_keyed or np.count_nonzero(is_stable) >= min_count)

    def get_frame(self, cell: int | np.integer) -> int:
        return self.frames.start + CELL_FRAMES * int(cell)

    def compare_frequency(self, phase_step: complex) -> BoolArray:
        """(cells,): where the frequency is within 12 Hz of that of `phase_step`. 0 matches any."""
        return np.asarray((self.phase_steps * phase_step.conjugate()).real >= 0.7 * abs(phase_step))

    def find_tone_cells(self, level_db: float, phase_step: complex) -> BoolArray:
        """(cells,): where a known tone sounds, at most 10 dB below `level_db`."""
        is_on_frequency = self.compare_frequency(phase_step)
        is_tone = is_on_frequency & (self.levels_db > max(level_db - 10, self.audible_db))
        # Speech passes through the frequency for a few cells.
        return np.asarray(is_tone & (np.convolve(is_tone, np.ones(9))[4:-4] >= 4))

    def measure_psd(self, cells: IntArray) -> FloatArray:
        """(at most 32 of `cells`, all bins), the mean over the channels."""
        frames = [self.get_frame(cell) for cell in cells[:: -(-len(cells) // 32)]]
        spectra = [self.buffer.get_spectrum(frame, frame + CELL_FRAMES) for frame in frames]
        return np.asarray(compute_power(np.stack(spectra)[:, self.channels]).mean(axis=(1, 2)))


def estimate_period(features: FloatArray, lags_s: tuple[float, float]) -> tuple[float, float]:
    """The fundamental period of (cells, features), and the highest correlation in `lags_s`."""
    features = features - features.mean(axis=0)
    cell_count = len(features)
    lags = np.arange(min(count_cells(lags_s[1]), 2 * cell_count // 3))
    products = np.fft.irfft(compute_power(np.fft.rfft(features, 1024, axis=0)).sum(axis=1))[lags]
    energies = np.r_[0, np.cumsum(np.vecdot(features, features))]
    norms = np.sqrt(energies[cell_count - lags] * (energies[-1] - energies[lags]))
    correlations = products / (norms + 1e-30)
    # The lobe at lag 0 is no period.
    correlations[: np.argmax(correlations < 0) or None] = 0
    first = int(np.argmax(correlations >= 0.85 * correlations.max()))
    return first * CELL_S, float(correlations[count_cells(lags_s[0]) :].max(initial=0))
