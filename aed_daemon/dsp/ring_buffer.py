"""A preallocated ring buffer, addressed by index in the stream."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray


class RingBuffer:
    """Keeps the newest `shape[axis]` entries along `axis`. Entries before index 0 are zero."""

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike, axis: int = 0) -> None:
        self._buffer = np.zeros(shape, dtype)
        self._leading_slices = (slice(None),) * axis
        self._axis = axis
        self.capacity = shape[axis]
        self._stop = 0  # the end of the newest write

    def write(self, start: int, values: NDArray[Any]) -> None:
        offset, count = start % self.capacity, values.shape[self._axis]
        self._stop = start + count
        if offset + count <= self.capacity:
            self._buffer[*self._leading_slices, offset : offset + count] = values
        else:
            head, tail = np.split(values, [self.capacity - offset], self._axis)
            self.write(start, head)
            self.write(start + self.capacity - offset, tail)

    def reserve(self, start: int, stop: int) -> NDArray[Any]:
        """A view for the caller to write to. The range must not wrap around."""
        self._stop = stop
        return self.read(start, stop)

    def clear(self) -> None:
        self._buffer.fill(0)
        self._stop = 0

    def count_contiguous(self, start: int) -> int:
        """The number of entries from `start` to the wrap-around."""
        return self.capacity - start % self.capacity

    def read(self, start: int, stop: int) -> NDArray[Any]:
        """A view, unless the range wraps around."""
        if start < self._stop - self.capacity:
            raise IndexError(
                f"index {start} is overwritten: the buffer starts at {self._stop - self.capacity}"
            )
        offset, count = start % self.capacity, stop - start
        head = self._buffer[*self._leading_slices, offset : offset + count]
        if offset + count <= self.capacity:
            return head
        return np.concatenate((head, self.read(start + self.capacity - offset, stop)), self._axis)

    def copy_rows(self, start: int, stop: int, rows: NDArray[Any]) -> NDArray[Any]:
        """`read(start, stop)[rows]`, with no intermediate copy where the range wraps around."""
        split = min(stop, start + self.count_contiguous(start))
        if split == stop:
            return np.asarray(self.read(start, stop)[rows])
        parts = self.read(start, split), self.read(split, stop)
        shape = list(self._buffer.shape)
        shape[0], shape[self._axis] = len(rows), stop - start
        copy = np.empty(shape, self._buffer.dtype)
        for index, row in enumerate(rows):
            np.concatenate([part[row] for part in parts], self._axis - 1, out=copy[index])
        return copy
