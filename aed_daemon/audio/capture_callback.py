"""PortAudio's callback. It needs no GIL, so the interpreter adds no delay and no CPU time."""

from typing import Any

from aed_daemon.audio import shared_ring_buffer
from aed_daemon.audio.energy_gate import EnergyGate
from aed_daemon.compilation import require_compiled

require_compiled(__file__)

# These are declarations for the compiler: nothing is imported at run time.
import cython  # noqa: E402
from cython.cimports.posix.time import CLOCK_MONOTONIC, clock_gettime, timespec  # noqa: E402
from cython.cimports.posix.unistd import write  # noqa: E402

# Copies that can be read without the GIL.
WRITE_COUNT_INDEX = shared_ring_buffer.WRITE_COUNT_INDEX
GATE_CHANNEL_INDEX = shared_ring_buffer.GATE_CHANNEL_INDEX
DEADLINE_INDEX, NO_GATE = shared_ring_buffer.DEADLINE_INDEX, shared_ring_buffer.NO_GATE
PA_CONTINUE, PA_INPUT_OVERFLOW = 0, 2


class RingWriter:
    """It must outlive the stream. `config` is a `CaptureConfig`, and `memory` maps its ring."""

    def __init__(self, config: Any, memory: memoryview) -> None:
        self._header = memory[: shared_ring_buffer.HEADER_BYTES].cast("q")
        self._ring = memory[shared_ring_buffer.HEADER_BYTES :].cast("f")
        self._gate = EnergyGate(config.sample_rate, config.channel_count, config.block_samples)
        self._channel_count, self._block_samples = config.channel_count, config.block_samples
        self._notification_fd, self._wake_up_fd = config.notification_fd, config.wake_up_fd

    def get_addresses(self) -> tuple[int, int]:
        """Of the callback, and of its user data."""
        user_data = cython.cast(cython.p_void, self)
        return cython.cast(cython.size_t, _on_block), cython.cast(cython.size_t, user_data)

    def write_block(self, samples: Any, has_overflowed: bool) -> None:
        now = cython.declare(timespec)
        start = self._header[WRITE_COUNT_INDEX]
        self._header[WRITE_COUNT_INDEX] = start + self._block_samples
        # This call also keeps the compiler from moving the count after the samples.
        clock_gettime(CLOCK_MONOTONIC, cython.address(now))
        now_ns = now.tv_sec * 1_000_000_000 + now.tv_nsec
        offset = start * self._channel_count % self._ring.shape[0]  # type: ignore[index]
        for index in range(self._block_samples * self._channel_count):
            self._ring[offset + index] = samples[index]
        channel = self._header[GATE_CHANNEL_INDEX]
        is_triggered = channel != NO_GATE and self._gate.is_triggered(self._ring, offset + channel)
        # A full pipe loses nothing: the next notification counts these samples too.
        notification = [start + self._block_samples, now_ns, has_overflowed, 0]
        write(self._notification_fd, notification, cython.sizeof(notification))
        if is_triggered or now_ns >= self._header[DEADLINE_INDEX]:
            write(self._wake_up_fd, notification, 1)


def _on_block(
    samples: Any, _output: Any, _sample_count: int, _times: Any, status: int, writer: Any
) -> int:
    """A `PaStreamCallback`. The stream has a fixed block size."""
    cython.cast(RingWriter, writer).write_block(samples, status & PA_INPUT_OVERFLOW != 0)
    return PA_CONTINUE
