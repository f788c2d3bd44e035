"""The energy pyramid of Swerdlow et al., section 3, with windows that slide by one frame."""

import math

import numpy as np

from aed_daemon.array_types import FloatArray
from aed_daemon.dsp.stft import HOP_S


def seconds_to_level(window_s: float) -> int:
    return round(math.log2(window_s / HOP_S))


class MultiscaleEnergy:
    """Level `l` is the mean energy of the last `2**l` frames, for each of several columns.

    A window is the difference of two cumulative sums, so its cost does not depend on its length.
    Frames before `first_frame` count as zero.
    """

    def __init__(
        self, level_count: int, column_count: int, buffer_frames: int, first_frame: int = 0
    ) -> None:
        self.window_lengths = 2 ** np.arange(level_count)
        self.frame_count = first_frame
        self._scales = 1 / self.window_lengths[:, None]
        self._capacity = buffer_frames + 2**level_count
        # Row `i`, modulo the capacity, is the sum of the frames before frame `i`.
        self._cumulative_sums = np.zeros((self._capacity, column_count))
        self._offsets = np.arange(1, buffer_frames + 1)[:, None] - np.r_[0, self.window_lengths]

    def restart_at(self, frame: int) -> None:
        self._cumulative_sums.fill(0)
        self.frame_count = frame

    def append_energies(self, energies: FloatArray) -> None:
        """Add (frames, columns)."""
        row = self.frame_count % self._capacity
        count = min(self._capacity - 1 - row, len(energies))
        if count:
            sums = self._cumulative_sums[row : row + count + 1]
            sums[1:] = energies[:count]
            np.add.accumulate(sums, out=sums)
        else:  # Rebasing the sums at each wrap-around bounds their rounding error.
            self._cumulative_sums -= self._cumulative_sums[row].copy()
            self._cumulative_sums[0] = energies[0]
            count = 1
        self.frame_count += count
        if count < len(energies):
            self.append_energies(energies[count:])

    def get_window_energies(self, start: int, stop: int) -> FloatArray:
        """(frames, levels, columns): the windows that end with each of those frames."""
        rows = self._offsets[: stop - start] + start % self._capacity
        sums = self._cumulative_sums.take(rows, 0, mode="wrap")
        means: FloatArray = sums[:, :1] - sums[:, 1:]
        means *= self._scales
        return means

    def get_frame_energies(self, start: int, stop: int) -> FloatArray:
        """(frames, columns): level 0 alone."""
        rows = np.arange(start, stop + 1) % self._capacity
        sums: FloatArray = self._cumulative_sums.take(rows, 0)
        return np.diff(sums, axis=0)
