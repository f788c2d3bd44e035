"""The daemon's handle on one capture process, and the reader of their shared ring buffer."""

import ctypes
import json
import mmap
import os
import signal
import subprocess
from collections.abc import Iterator
from io import FileIO
from typing import Any

import numpy as np

from aed_daemon.array_types import FloatArray
from aed_daemon.audio.capture_main import CONFIGURATION_ERROR_STATUS, CaptureConfig
from aed_daemon.audio.shared_ring_buffer import (
    BLOCK_NOTIFICATION,
    DEADLINE_INDEX,
    GATE_CHANNEL_INDEX,
    HEADER_BYTES,
    NO_GATE,
    SAMPLE_BYTES,
    WRITE_COUNT_INDEX,
)
from aed_daemon.child_process import build_child_command
from aed_daemon.config.schema import AudioSettings

# Twice this length would save a sixth of the capture process's CPU, and delay onsets by 5 to 10 ms.
BLOCK_S = 512 / 48_000
# How far the daemon can fall behind before audio is lost.
RING_S = 5.0
PIPE_BYTES = 1 << 16
MAX_WAKE_UP_COUNT = 256  # in one read
MFD_CLOEXEC = 1


def _create_memory_file() -> int:
    """An anonymous file's descriptor. conda-forge's and uv's CPython lack os.memfd_create."""
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"aed-ring", MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), "memfd_create failed")
    return descriptor


def _open_pipe() -> tuple[FileIO, FileIO]:
    read_fd, write_fd = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    return FileIO(read_fd), FileIO(write_fd, "w")


class CaptureProcess:
    def __init__(self, settings: AudioSettings, channel_count: int) -> None:
        block_samples = int(settings.rate * BLOCK_S)
        self._ring_samples = round(RING_S / BLOCK_S) * block_samples
        self._read_count = 0
        size = HEADER_BYTES + self._ring_samples * channel_count * SAMPLE_BYTES
        self._notification_pipe, notification_writer = _open_pipe()
        self._wake_up_pipe, wake_up_writer = _open_pipe()
        with notification_writer, wake_up_writer, FileIO(_create_memory_file(), "w") as memory:
            memory.truncate(size)
            shared = memoryview(mmap.mmap(memory.fileno(), size))
            config = CaptureConfig(
                device=settings.device,
                sample_rate=settings.rate,
                channel_count=channel_count,
                block_samples=block_samples,
                ring_samples=self._ring_samples,
                ring_fd=memory.fileno(),
                notification_fd=notification_writer.fileno(),
                wake_up_fd=wake_up_writer.fileno(),
            )
            self._process = subprocess.Popen(
                build_child_command("aed_daemon.audio.capture_main", json.dumps(config)),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,  # ALSA's warnings about unrelated devices
                pass_fds=(config.ring_fd, config.notification_fd, config.wake_up_fd),
            )
        self._header = shared[:HEADER_BYTES].cast("q")
        samples = np.frombuffer(shared, np.float32, offset=HEADER_BYTES)
        self._ring = samples.reshape(self._ring_samples, channel_count)

    def fileno(self) -> int:
        """Readable when the process requests a delivery, or has ended."""
        return self._wake_up_pipe.fileno()

    def clear_wake_ups(self) -> bool:
        """False if the process has ended."""
        return self._wake_up_pipe.read(MAX_WAKE_UP_COUNT) != b""

    def read_notifications(self) -> Iterator[tuple[Any, ...]]:
        """Each is (samples written, time.monotonic_ns(), overflowed)."""
        packed = self._notification_pipe.read(PIPE_BYTES - PIPE_BYTES % BLOCK_NOTIFICATION.size)
        return BLOCK_NOTIFICATION.iter_unpack(packed or b"")

    def read_block(self, max_samples: int) -> tuple[int, FloatArray | None]:
        """Up to `max_samples` samples: their count, and a copy unless they were overwritten."""
        start = self._read_count % self._ring_samples
        block = self._ring[start : start + max_samples].copy()
        is_intact = self._header[WRITE_COUNT_INDEX] - self._read_count <= self._ring_samples
        self._read_count += len(block)
        return len(block), block if is_intact else None

    def schedule_wake_up(self, deadline: float, gate_channel: int | None) -> None:
        """For the first block after the monotonic `deadline`, or with a rise on `gate_channel`."""
        self._header[DEADLINE_INDEX] = int(deadline * 1e9)
        self._header[GATE_CHANNEL_INDEX] = NO_GATE if gate_channel is None else gate_channel

    def kill(self) -> None:
        self._process.kill()

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    @property
    def has_configuration_error(self) -> bool:
        """True if it exited because the device does not support the settings."""
        return self._process.returncode == CONFIGURATION_ERROR_STATUS

    def close(self) -> str:
        """Releases an exited process, and returns the cause of its exit."""
        self._notification_pipe.close()
        self._wake_up_pipe.close()
        cause = self._process.communicate()[0].decode(errors="replace").strip()
        status = self._process.returncode
        detail = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return cause or f"the capture process died ({detail})"
