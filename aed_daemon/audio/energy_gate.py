"""Tells the capture process which blocks may hold an onset, and so wake the daemon at once.

Waking the daemon costs far more than processing a block, so the other blocks go in batches. The
gate changes when the detector receives a block, never what it detects. It uses no numpy.
"""

import math
from collections.abc import Sequence

from aed_daemon.compilation import require_compiled

require_compiled(__file__)

# Band-pass filters from 250 Hz to 15 kHz, or as far as the sample rate allows.
BAND_COUNT, MIN_FREQUENCY_HZ, MAX_FREQUENCY_HZ, QUALITY_FACTOR = 8, 250, 15_000, 2
# A block triggers if a band's level exceeds that of each of the last blocks by this much. So a
# sound that continues or decays does not, and one that starts during it does. Narrow bands
# fluctuate more, so the margin grows below this frequency.
HISTORY_BLOCKS, RISE_DB, WIDE_BAND_HZ = 24, 1.0, 2000
# Outside of these energies the filters restart: after invalid samples, and before subnormal ones.
MIN_ENERGY, MAX_ENERGY = 1e-30, 1e30


class EnergyGate:
    def __init__(self, sample_rate: int, channel_count: int, block_samples: int) -> None:
        self._channel_count, self._block_samples = channel_count, block_samples
        zeros, history = [0.0] * BAND_COUNT, [0.0] * (HISTORY_BLOCKS * BAND_COUNT)
        self._first_gains, self._second_gains, self._rise_ratios = zeros[:], zeros[:], zeros[:]
        spread = min(MAX_FREQUENCY_HZ, 0.4 * sample_rate) / MIN_FREQUENCY_HZ
        for band in range(BAND_COUNT):
            frequency_hz = MIN_FREQUENCY_HZ * spread ** (band / (BAND_COUNT - 1.0))
            angle = 2 * math.pi * frequency_hz / sample_rate
            damping = math.sin(angle) / (2 * QUALITY_FACTOR)
            self._first_gains[band] = 2 * math.cos(angle) / (1 + damping)
            self._second_gains[band] = (damping - 1) / (damping + 1)
            rise_db = RISE_DB * max(math.sqrt(WIDE_BAND_HZ / frequency_hz), 1)
            self._rise_ratios[band] = 10 ** (rise_db / 10)
        # The filters' last outputs and their common last inputs, and each band's past energies.
        self._outputs, self._earlier_outputs, self._energies = zeros[:], zeros[:], zeros[:]
        self._last_sample = self._last_difference = self._earlier_difference = 0.0
        self._history, self._history_index, self._has_risen = history, 0, False

    def is_triggered(self, samples: Sequence[float], first_index: int) -> bool:
        """True if the level rose in this block or in the last: an onset decision can need both.

        `samples` is interleaved float32, and one channel's block starts at `first_index`.
        """
        self._filter_block(samples, first_index)
        had_risen, self._has_risen = self._has_risen, False
        for band in range(BAND_COUNT):
            if not MIN_ENERGY < self._energies[band] < MAX_ENERGY:
                self._energies[band] = self._outputs[band] = self._earlier_outputs[band] = 0
            peak = 0.0
            for index in range(HISTORY_BLOCKS):
                peak = max(peak, self._history[index * BAND_COUNT + band])
            self._has_risen |= self._energies[band] > self._rise_ratios[band] * peak
            self._history[self._history_index * BAND_COUNT + band] = self._energies[band]
        self._history_index = (self._history_index + 1) % HISTORY_BLOCKS
        return self._has_risen or had_risen

    def _filter_block(self, samples: Sequence[float], first_index: int) -> None:
        """The first difference keeps a fan's rumble out of the higher bands."""
        # Local copies stay in registers.
        outputs = self._outputs
        earlier_outputs = self._earlier_outputs
        energies = [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]
        for index in range(self._block_samples):
            sample = samples[first_index + index * self._channel_count]
            difference = sample - self._last_sample
            excitation = difference - self._earlier_difference
            self._earlier_difference = self._last_difference
            self._last_sample, self._last_difference = sample, difference
            for band in range(8):  # a literal BAND_COUNT, so that the loop is unrolled
                output = excitation + self._second_gains[band] * earlier_outputs[band]
                output += self._first_gains[band] * outputs[band]
                earlier_outputs[band], outputs[band] = outputs[band], output
                energies[band] += output * output
        self._outputs = outputs
        self._earlier_outputs = earlier_outputs
        self._energies = energies
