"""The energy pyramid of Swerdlow et al., section 3, with windows that slide by one frame."""

import math

import numpy as np

from aed_daemon.array_types import FloatArray
from aed_daemon.compilation import require_compiled
from aed_daemon.dsp.stft import HOP_S

require_compiled(__file__)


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
        self._level_count, self._capacity = level_count, buffer_frames + 2**level_count
        # Row `i`, modulo the capacity, is the sum of the frames before frame `i`.
        self._cumulative_sums = np.zeros((self._capacity, column_count))

    def restart_at(self, frame: int) -> None:
        self._cumulative_sums[:, :] = 0
        self.frame_count = frame

    def append_energies(self, energies: FloatArray) -> None:
        """Add (frames, columns)."""
        sums = self._cumulative_sums
        for index in range(energies.shape[0]):
            previous = self._find_row(self.frame_count)
            self.frame_count += 1
            row = self._find_row(self.frame_count)
            if row == 0:  # Rebasing the sums at each wrap-around bounds their rounding error.
                for other in range(self._capacity):
                    for column in range(sums.shape[1]):
                        sums[other, column] -= sums[previous, column]
            for column in range(sums.shape[1]):
                sums[row, column] = sums[previous, column] + energies[index, column]

    def get_window_energies(self, start: int, stop: int) -> FloatArray:
        """(frames, levels, columns): the windows that end with each of those frames."""
        return self._compute_means(start, stop, self._level_count)

    def get_frame_energies(self, start: int, stop: int) -> FloatArray:
        """(frames, columns): level 0 alone."""
        return self._compute_means(start, stop, 1)[:, 0]

    def _compute_means(self, start: int, stop: int, level_count: int) -> FloatArray:
        sums = self._cumulative_sums
        means = result = np.empty((stop - start, level_count, sums.shape[1]))
        for index in range(stop - start):
            last = self._find_row(start + index + 1)
            for level in range(level_count):
                length = 1 << level
                first = last - length + (self._capacity if last < length else 0)
                scale = 1.0 / length
                for column in range(sums.shape[1]):
                    means[index, level, column] = scale * (sums[last, column] - sums[first, column])
        return result

    def _find_row(self, frame: int) -> int:
        row: int = frame % self._capacity
        return row + self._capacity if row < 0 else row  # C's remainder keeps the sign
