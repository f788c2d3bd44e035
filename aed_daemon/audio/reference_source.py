"""The microphones' device, with the channels of `[audio] reference_device` after its own."""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from aed_daemon.array_types import FloatArray
from aed_daemon.audio.device_source import DeviceSource
from aed_daemon.audio.network_source import NetworkSource
from aed_daemon.audio.reference_aligner import ReferenceAligner
from aed_daemon.audio.source import AudioSink, AudioSource
from aed_daemon.config.schema import Settings
from aed_daemon.errors import DeviceError

RECHECK_INTERVAL_S = 0.1


def create_device_source(settings: Settings) -> AudioSource:
    stall_s = settings.limits.capture_stall_s
    if url := settings.audio.input:
        if settings.audio.reference_device:
            raise DeviceError("a network input takes no `reference_device`; send it as a channel")
        return NetworkSource(url, settings)
    if settings.audio.reference_device is None:
        return DeviceSource(settings.audio, stall_s)
    # `reference_channels` are numbered after the microphones', so their count must be fixed.
    microphones = replace(settings.audio, channels=settings.audio.max_channel_count)
    reference = replace(
        settings.audio,
        device=settings.audio.reference_device,
        channels=settings.input_channel_count - settings.audio.max_channel_count,
    )
    return ReferencedSource(
        DeviceSource(microphones, stall_s),
        DeviceSource(reference, stall_s),
        settings.limits.reference_wait_s,
    )


class ReferencedSource:
    """The microphones keep working, with a silent reference, while its device is out."""

    is_live = True

    def __init__(self, microphones: AudioSource, reference: AudioSource, max_wait_s: float) -> None:
        """The microphones wait `max_wait_s` for a late reference, and not for one that is out."""
        self._max_wait_s = max_wait_s
        self._microphones, self._reference = microphones, reference
        self.sample_rate = microphones.sample_rate
        self.channel_count = microphones.channel_count + reference.channel_count
        self._merger: _MergingSink | None = None

    @property
    def reference_outage(self) -> str | None:
        """The cause, while the reference's device delivers no audio."""
        return self._merger.reference_outage if self._merger else None

    def flush_audio(self) -> None:
        self._microphones.flush_audio()

    async def stream_to(self, sink: AudioSink) -> None:
        aligner = ReferenceAligner(self.sample_rate, self._reference.channel_count)
        self._merger = merger = _MergingSink(
            sink, aligner, self._reference.flush_audio, self._max_wait_s
        )
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._reference.stream_to(_ReferenceSink(merger, aligner)))
                group.create_task(self._microphones.stream_to(merger))
        except* DeviceError as errors:
            raise errors.exceptions[0] from None


class _MergingSink:
    """Takes the microphones' blocks, and passes each on once its reference has arrived."""

    def __init__(
        self,
        sink: AudioSink,
        aligner: ReferenceAligner,
        flush_reference: Callable[[], None],
        max_wait_s: float,
    ) -> None:
        self._max_wait_s = max_wait_s
        self._sink, self._aligner, self._flush_reference = sink, aligner, flush_reference
        self._blocks: deque[tuple[FloatArray, float]] = deque()
        self.reference_outage: str | None = None

    @property
    def gate_channel(self) -> int | None:
        return self._sink.gate_channel

    @property
    def delivery_deadline(self) -> float:
        """The waiting blocks may hold an onset, which would advance the sink's deadline."""
        recheck_at = self._blocks[-1][1] + RECHECK_INTERVAL_S if self._blocks else math.inf
        return min(self._sink.delivery_deadline, recheck_at)

    @property
    def is_waiting(self) -> bool:
        return bool(self._blocks)

    def on_block(self, block: FloatArray, captured_at: float) -> None:
        self._blocks.append((block, captured_at))
        self._flush_reference()
        self.deliver_blocks(np.inf if self.reference_outage else captured_at - self._max_wait_s)

    def on_gap(self, lost_sample_count: int) -> None:
        self.deliver_blocks(np.inf)
        self._aligner.restart()
        self._sink.on_gap(lost_sample_count)

    def on_outage(self, cause: str) -> None:
        self.deliver_blocks(np.inf)
        self._sink.on_outage(cause)

    async def wait_until_drained(self) -> None:
        await self._sink.wait_until_drained()

    def deliver_blocks(self, overdue_before: float) -> None:
        while self._blocks:
            block, captured_at = self._blocks[0]
            if not (
                captured_at < overdue_before or self._aligner.is_available(len(block), captured_at)
            ):
                return
            self._blocks.popleft()
            reference = self._aligner.read_reference(len(block), captured_at)
            self._sink.on_block(np.concatenate((block, reference), axis=1), captured_at)


@dataclass
class _ReferenceSink:
    merger: _MergingSink
    aligner: ReferenceAligner
    gate_channel = None

    @property
    def delivery_deadline(self) -> float:
        return 0.0 if self.merger.is_waiting else math.inf

    def on_block(self, block: FloatArray, captured_at: float) -> None:
        self.aligner.add_reference(block, captured_at)
        self.merger.reference_outage = None
        self.merger.deliver_blocks(-np.inf)

    def on_gap(self, lost_sample_count: int) -> None:
        self.aligner.restart()

    def on_outage(self, cause: str) -> None:
        self.merger.reference_outage = cause

    async def wait_until_drained(self) -> None:
        await self.merger.wait_until_drained()
