"""Undoes a driver's cyclic rotation of the input channels, located by silent loopback channels."""

import numpy as np

from aed_daemon.array_types import FloatArray
from aed_daemon.config.schema import ArraySettings

# The levels are measured over the first part of each interval.
WINDOW_S, INTERVAL_S = 0.02, 1.0
# An idle loopback channel is at least this far under every other channel.
MIN_LOOPBACK_GAP_DB = 15.0
# The microphones of one board agree within this. Playback beside dead microphones seldom does.
MAX_MICROPHONE_SPREAD_DB = 6.0


class LoopbackRotationCorrector:
    """Needs two reference channels: a single silent channel is more often a dead microphone."""

    def __init__(self, array: ArraySettings, sample_rate: int, input_channel_count: int) -> None:
        self._references = np.array(array.select_references(input_channel_count))
        self._microphones = np.array(array.select_microphones(input_channel_count))
        self._window = np.zeros((round(WINDOW_S * sample_rate), input_channel_count))
        self._interval_samples = round(INTERVAL_S * sample_rate)
        self._phase = 0  # samples since the current window began
        self.shift = 0  # configured channel i arrives in slot i + shift

    def restart(self) -> None:
        """Measure again at once: the device was reopened, or it lost audio."""
        self._phase = 0

    @property
    def samples_until_update(self) -> int:
        """`shift` can change only after this many samples."""
        return (len(self._window) - self._phase - 1) % self._interval_samples + 1

    def correct_block(self, block: FloatArray) -> FloatArray:
        """(samples, input channels) in the configured order, independent of block boundaries."""
        if len(self._references) < 2 or not len(block):
            return block
        pieces, window_samples = [], len(self._window)
        while len(block):
            is_measuring = self._phase < window_samples
            count = (window_samples if is_measuring else self._interval_samples) - self._phase
            piece, block = block[:count], block[count:]
            pieces.append(np.roll(piece, -self.shift, axis=1) if self.shift else piece)
            if is_measuring:
                self._window[self._phase :][: len(piece)] = piece
            self._phase = (self._phase + len(piece)) % self._interval_samples
            if self._phase == window_samples:
                self._update_shift()
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def _update_shift(self) -> None:
        if not np.isfinite(self._window).all():
            return
        if not self._window.any():  # devices start with digital silence
            self.restart()
            return
        levels_db = 10 * np.log10(self._window.var(axis=0) + 1e-20)
        for shift in range(len(levels_db)):
            rotated_db = np.roll(levels_db, -shift)
            microphones_db = rotated_db[self._microphones]
            if (
                microphones_db.min() - rotated_db[self._references].max() >= MIN_LOOPBACK_GAP_DB
                and np.ptp(microphones_db) <= MAX_MICROPHONE_SPREAD_DB
            ):
                self.shift = shift
                return
