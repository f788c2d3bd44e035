"""`aed record`: a WAV file with its label and pose files, all valid on disk after each second."""

import asyncio
import os
import time
import wave
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Self

import numpy as np

from aed_daemon.array_types import FloatArray
from aed_daemon.datasets.label_files import Label, format_audacity_line
from aed_daemon.datasets.pose_files import POSE_SUFFIX, RECORDED_HEADER, format_inputs
from aed_daemon.errors import DeviceError, StorageError, UserError
from aed_daemon.protocol.messages import HIDDEN_END_REASONS, Event, Message
from aed_daemon.robot_inputs import RobotInput
from aed_daemon.service.daemon import Daemon
from aed_daemon.service.worker_thread import WorkerThread
from aed_daemon.storage.atomic_write import FILE_MODE, fsync_directory, translate_write_errors
from aed_daemon.storage.overwrite_guard import check_absent

SAMPLE_BYTES, HEADER_BYTES = 3, 44
FULL_SCALE = 2**23
# A WAV header counts bytes in 32 bits.
MAX_WAV_MB = 4000
FLUSH_INTERVAL_S = 1.0
# Bounds the audio that queues in memory for a slow disk.
DISK_TIMEOUT_S = 30.0
DEVICE_TIMEOUT_S = 15.0

IndexedBlocks = Sequence[tuple[int, FloatArray]]  # each with the index of its first sample


class RecordingWriter:
    """Uses `wave`, which updates the header after each write; libsndfile does so only on close."""

    def __init__(self, path: Path, sample_rate: int, channel_count: int) -> None:
        if path.suffix.lower() != ".wav":
            raise UserError(f"{path} must end in .wav, the format that survives a power loss")
        self.path, self.labels_path = path, path.with_suffix(".txt")
        self.poses_path = path.with_suffix(POSE_SUFFIX)
        self._poses: IO[bytes] | None = None  # created with the first pose or hint
        self.sample_rate, self.channel_count = sample_rate, channel_count
        self.sample_count = self.event_count = 0
        check_absent(path, self.labels_path, self.poses_path)

    def __enter__(self) -> Self:
        with translate_write_errors(self.path), ExitStack() as stack:
            self._audio, self._labels = (
                stack.enter_context(_create_exclusively(path))
                for path in (self.path, self.labels_path)
            )
            self._wave = stack.enter_context(wave.open(self._audio, "wb"))
            self._wave.setparams(
                (self.channel_count, SAMPLE_BYTES, self.sample_rate, 0, "NONE", "")
            )
            fsync_directory(self.path.parent)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # a full disk, which `append_blocks` has reported
            self._stack.close()
        if not self.sample_count:
            self.path.unlink()
            self.labels_path.unlink()
            if self._poses:
                self.poses_path.unlink()

    def count_samples_within(self, megabytes: float) -> int:
        return max(int(megabytes * 1e6 - HEADER_BYTES) // (SAMPLE_BYTES * self.channel_count), 0)

    def append_blocks(
        self, blocks: IndexedBlocks, labels: Sequence[Label], inputs: Sequence[RobotInput] = ()
    ) -> None:
        with translate_write_errors(self.path):
            for first_sample, block in blocks:
                # A gap is filled with silence, so that the labels stay aligned.
                while gap_samples := min(first_sample - self.sample_count, self.sample_rate):
                    self._write_block(np.zeros((gap_samples, self.channel_count), np.float32))
                self._write_block(block)
            self._labels.write("".join(map(format_audacity_line, labels)).encode())
            self.event_count += len(labels)
            if inputs and not self._poses:
                self._poses = self._stack.enter_context(_create_exclusively(self.poses_path))
                self._poses.write(RECORDED_HEADER.encode())
                fsync_directory(self.path.parent)
            if self._poses:
                self._poses.write(format_inputs(inputs).encode())
            for file in filter(None, (self._audio, self._labels, self._poses)):
                file.flush()
                os.fsync(file.fileno())

    def _write_block(self, block: FloatArray) -> None:
        scaled = np.rint(np.nan_to_num(block).clip(-1, 1 - 1 / FULL_SCALE) * FULL_SCALE)
        samples = scaled.astype("<i4", order="C").view(np.uint8).reshape(-1, 4)
        self._wave.writeframes(samples[:, :SAMPLE_BYTES].tobytes())
        self.sample_count += len(block)


async def record_stream(daemon: Daemon, writer: RecordingWriter, max_samples: int) -> None:
    """Runs `daemon` until `max_samples` are written or it is stopped."""
    blocks: list[tuple[int, FloatArray]] = []
    labels: list[Label] = []
    inputs: list[RobotInput] = []
    disk_worker, end_s = WorkerThread("record"), max_samples / writer.sample_rate
    writes: list[asyncio.Future[None]] = []

    def on_block(block: FloatArray, first_sample: int) -> None:
        if first_sample < max_samples:
            blocks.append((first_sample, block[: max_samples - first_sample]))
        if first_sample + len(block) >= max_samples:
            daemon.stop()

    def on_message(event: Message, _decision: object) -> None:
        if (
            isinstance(event, Event)
            and event.end_reason not in HIDDEN_END_REASONS
            and event.onset < end_s
        ):
            labels.append(Label(event.onset, min(event.offset, end_s), event.label))

    def submit_write() -> None:
        writes.append(
            disk_worker.submit(writer.append_blocks, blocks.copy(), labels.copy(), inputs.copy())
        )
        blocks.clear()
        labels.clear()
        inputs.clear()

    async def flush_periodically(_: Daemon) -> None:
        start_time = time.monotonic()
        while True:
            await asyncio.sleep(FLUSH_INTERVAL_S)
            if not daemon.pipeline.stream_time and time.monotonic() > start_time + DEVICE_TIMEOUT_S:
                raise DeviceError(
                    f"no audio arrived: {daemon.health_monitor.outage_cause};"
                    " stop a daemon that holds the device, or run `aed doctor`"
                )
            if (
                daemon.health_monitor.outage_cause
                and daemon.pipeline.stream_time + daemon.lag_s > end_s
            ):
                daemon.stop()  # the duration elapsed during a device outage
            if len(writes) * FLUSH_INTERVAL_S > DISK_TIMEOUT_S:
                raise StorageError(f"the disk under {writer.path} is too slow; record to another")
            while writes and writes[0].done():
                writes.pop(0).result()
            submit_write()

    daemon.block_observers.append(on_block)
    daemon.message_observers.append(on_message)
    daemon.input_observers.append(inputs.append)
    try:
        await daemon.run(flush_periodically)
        submit_write()
    finally:
        outcomes = await asyncio.gather(*writes, return_exceptions=True)
        disk_worker.close()
    for failure in filter(None, outcomes):
        raise failure


def _create_exclusively(path: Path) -> IO[bytes]:
    return os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, FILE_MODE), "wb")
