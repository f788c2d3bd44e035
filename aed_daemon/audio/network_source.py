"""A network stream as a live source. It restarts the receiver process after any fault."""

import asyncio
import importlib.util
import json
import time
from asyncio import StreamReader

import numpy as np

from aed_daemon.array_types import FloatArray
from aed_daemon.audio.clock_recovery import DeviceClock
from aed_daemon.audio.network_main import RECORD_HEADER, ReceiverConfig, RecordKind
from aed_daemon.audio.source import AudioSink
from aed_daemon.audio.stream_address import StreamAddress
from aed_daemon.child_process import open_child_process
from aed_daemon.config.schema import Settings
from aed_daemon.errors import DeviceError, require_extra

# Until the first audio, the outage is repeated at the first interval, for at most the second.
CHECK_INTERVAL_S, OPEN_TIMEOUT_S = 1.5, 30.0
RETRY_INTERVAL_S = 2.5


class NetworkSource:
    is_live = True

    def __init__(self, url: str, settings: Settings) -> None:
        with require_extra("ffmpeg"):
            if not importlib.util.find_spec("av"):  # importing it would cost the daemon's memory
                raise ModuleNotFoundError(name="av")
        self._address, self._stall_timeout_s = (
            StreamAddress.parse(url),
            settings.limits.capture_stall_s,
        )
        audio, array = settings.audio, settings.array
        used_channels = [
            *(array.channels or range(len(array.positions or ()))),
            *array.reference_channels,
        ]
        self.sample_rate = audio.rate
        self.channel_count = audio.channels or max(used_channels, default=0) + 1
        self._config = ReceiverConfig(url, audio.rate, self.channel_count, audio.input_format)
        self._clock = DeviceClock(audio.rate)
        self._held_samples: FloatArray = np.zeros((0, self.channel_count), np.float32)
        self._delivered_count = 0  # including lost samples

    def flush_audio(self) -> None:
        """It does not batch."""

    async def stream_to(self, sink: AudioSink) -> None:
        """Never returns. Raises DeviceError if the stream does not fit before any audio came."""
        while True:
            try:
                async with open_child_process("aed_daemon.audio.network_main") as process:
                    assert process.stdin and process.stdout
                    process.stdin.write(json.dumps(self._config).encode() + b"\n")
                    cause = await self._read_records(process.stdout, sink)
            except OSError as error:
                cause = f"cannot start the receiver process: {error.strerror}"
            self._clock.mark_discontinuity()
            self._deliver_samples(sink)
            sink.on_outage(f"{self._address.name}: {cause}")
            await asyncio.sleep(RETRY_INTERVAL_S)

    async def _read_records(self, pipe: StreamReader, sink: AudioSink) -> str:
        """Returns the cause of the stream's end."""
        first_record, started_at = asyncio.create_task(_read_record(pipe)), time.monotonic()
        try:
            while not (await asyncio.wait([first_record], timeout=CHECK_INTERVAL_S))[0]:
                if time.monotonic() - started_at > OPEN_TIMEOUT_S:
                    return "no audio arrives"
                sink.on_outage(f"{self._address.name}: opening it hangs, or no audio arrives")
        finally:
            first_record.cancel()
        kind, payload = first_record.result()
        while kind in (RecordKind.AUDIO, RecordKind.AUDIO_AFTER_LOSS):
            if kind == RecordKind.AUDIO_AFTER_LOSS:
                self._clock.mark_discontinuity()
            samples = np.frombuffer(payload, np.float32).reshape(-1, self.channel_count)
            self._held_samples = np.concatenate((self._held_samples, samples))
            self._clock.add_block(len(samples), time.monotonic())
            self._deliver_samples(sink)
            await asyncio.sleep(0)  # a burst must not starve the other tasks
            try:
                kind, payload = await asyncio.wait_for(_read_record(pipe), self._stall_timeout_s)
            except TimeoutError:
                return "the stream has stalled"
        if kind == RecordKind.CONFIGURATION_ERROR and not self._delivered_count:
            raise DeviceError(f"{self._address.name}: {payload.decode()}")
        return payload.decode()

    def _deliver_samples(self, sink: AudioSink) -> None:
        """The clock holds late audio back until it knows how much was lost before it."""
        for span in self._clock.pop_spans():
            if span.lost_sample_count:
                sink.on_gap(span.lost_sample_count)
            block, self._held_samples = np.split(self._held_samples, [span.sample_count])
            self._delivered_count += span.lost_sample_count + span.sample_count
            sink.on_block(block, self._clock.get_sample_time(self._delivered_count))


async def _read_record(pipe: StreamReader) -> tuple[RecordKind, bytes]:
    try:
        kind, byte_count = RECORD_HEADER.unpack(await pipe.readexactly(RECORD_HEADER.size))
        return RecordKind(kind), await pipe.readexactly(byte_count)
    except asyncio.IncompleteReadError:
        return RecordKind.FAILURE, b"the receiver process died"
