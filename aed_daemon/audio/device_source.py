"""A capture device as a source. It restarts the capture process after any device fault."""

import asyncio
import itertools
import time
from collections.abc import Callable

from aed_daemon.audio.capture_process import BLOCK_S, CaptureProcess
from aed_daemon.audio.clock_recovery import DeviceClock
from aed_daemon.audio.device_probe import probe_channel_count
from aed_daemon.audio.source import AudioSink
from aed_daemon.config.schema import AudioSettings
from aed_daemon.errors import DeviceError

CHECK_INTERVAL_S = 0.25
SLOW_START_S = 1.5
# A hung open is retried soon; every fourth attempt allows for a starved host.
OPEN_TIMEOUTS_S = (4.0, 4.0, 4.0, 30.0)
# Each attempt starts a process, about 0.1 s of CPU.
RETRY_INTERVAL_S = 2.5
KILL_TIMEOUT_S = 0.3
# A backlog is delivered in blocks that fit the CPU's cache.
MAX_BLOCK_SAMPLES = 16_384


class ChannelCountChangedError(DeviceError):
    """A device with fewer channels than the source has appeared. A new source can capture it."""


class DeviceSource:
    is_live = True

    def __init__(self, settings: AudioSettings, stall_timeout_s: float) -> None:
        self._settings, self._stall_timeout_s = settings, stall_timeout_s
        self.sample_rate, self.channel_count = settings.rate, self._find_channel_count()
        self._clock = DeviceClock(settings.rate)
        self._delivered_samples = 0  # including lost ones
        self._notified_samples = 0  # by the current process
        self._notified_at = 0.0
        self._outage_cause: str | None = None
        self._read_process: Callable[[], None] | None = None  # set while a process runs

    def flush_audio(self) -> None:
        if self._read_process:
            self._read_process()

    async def stream_to(self, sink: AudioSink) -> None:
        """Never returns. Raises DeviceError if the first attempt shows invalid settings."""
        for attempt, timeout_s in enumerate(itertools.cycle(OPEN_TIMEOUTS_S)):
            started_at = time.monotonic()
            try:
                process = CaptureProcess(self._settings, self.channel_count)
            except OSError as error:
                self._outage_cause = f"cannot start the capture process: {error.strerror}"
            else:
                await self._supervise_process(process, sink, timeout_s)
                if process.has_configuration_error:
                    count = await asyncio.to_thread(self._find_channel_count)
                    if count < self.channel_count:
                        raise ChannelCountChangedError(f"the device's channel count is now {count}")
                    if not attempt:
                        raise DeviceError(self._outage_cause)
            self._report_outage(sink)
            while (pause_s := started_at + RETRY_INTERVAL_S - time.monotonic()) > 0:
                await asyncio.sleep(min(pause_s, 1.0))
                self._report_outage(sink)

    def _find_channel_count(self) -> int:
        max_count = self._settings.max_channel_count
        if self._settings.channels:
            return max_count
        return min(max_count, probe_channel_count(self._settings.device) or max_count)

    async def _supervise_process(
        self, process: CaptureProcess, sink: AudioSink, timeout_s: float
    ) -> None:
        """Returns after the process has exited, with `_outage_cause` set."""
        try:
            hang_cause = await self._read_until_exit(process, sink, timeout_s)
        finally:
            process.kill()  # an exiting process keeps its exit status
            await _wait_for_exit(process)
        self._clock.mark_discontinuity()
        self._deliver_blocks(process, sink)
        while process.is_alive:  # blocked in the kernel; a second process would block too
            self._outage_cause = "the capture process cannot be killed: the driver is blocked"
            self._report_outage(sink)
            await _wait_for_exit(process)
        exit_cause = process.close()
        self._outage_cause = hang_cause or exit_cause

    async def _read_until_exit(
        self, process: CaptureProcess, sink: AudioSink, timeout_s: float
    ) -> str | None:
        """Returns when the process ends, or with a cause when it hangs."""
        loop = asyncio.get_running_loop()
        reader_error: asyncio.Future[Exception | None] = loop.create_future()

        def read_process() -> None:
            if reader_error.done():
                return
            try:
                is_running = process.clear_wake_ups()
                self._process_notifications(process, sink)
                if not is_running:
                    reader_error.set_result(None)
            except Exception as error:
                reader_error.set_result(error)

        self._notified_samples, self._notified_at = 0, time.monotonic()
        self._read_process = read_process
        loop.add_reader(process, read_process)
        try:
            while True:
                # A healthy stream needs no check before its timeout. An overdue one gets another
                # interval, since the whole host may have stalled.
                stall_s = self._notified_at + self._stall_timeout_s - time.monotonic()
                is_healthy = self._notified_samples and not self._outage_cause and stall_s > 0
                await asyncio.wait(
                    [reader_error], timeout=stall_s if is_healthy else CHECK_INTERVAL_S
                )
                if time.monotonic() - self._notified_at > self._stall_timeout_s:
                    read_process()  # this process may have been the one that stalled
                if reader_error.done():
                    break
                silent_s = time.monotonic() - self._notified_at
                if self._notified_samples and stall_s <= 0 and silent_s > self._stall_timeout_s:
                    return "the device has frozen: it is open but delivers nothing"
                if not self._notified_samples and silent_s > SLOW_START_S:
                    self._outage_cause = "the device does not answer: opening it hangs"
                    if silent_s > timeout_s:
                        return self._outage_cause
                self._report_outage(sink)
        finally:
            read_process()  # the last batch, if the task was cancelled
            loop.remove_reader(process)
            self._read_process = None
        if error := reader_error.result():
            raise error
        return None

    def _process_notifications(self, process: CaptureProcess, sink: AudioSink) -> None:
        for write_count, time_ns, has_overflowed in process.read_notifications():
            self._notified_at = time_ns / 1e9
            if has_overflowed:
                self._clock.mark_discontinuity()
            self._clock.add_block(write_count - self._notified_samples, self._notified_at)
            self._notified_samples = write_count
        self._deliver_blocks(process, sink)
        batch_s = self._settings.batch_s
        deadline = min(sink.delivery_deadline, self._notified_at + batch_s - BLOCK_S / 2)
        process.schedule_wake_up(deadline, sink.gate_channel if batch_s else None)

    def _deliver_blocks(self, process: CaptureProcess, sink: AudioSink) -> None:
        for span in self._clock.pop_spans():
            if span.lost_sample_count:
                self._delivered_samples += span.lost_sample_count
                sink.on_gap(span.lost_sample_count)
            end = self._delivered_samples + span.sample_count
            while self._delivered_samples < end:
                sample_count, block = process.read_block(
                    min(end - self._delivered_samples, MAX_BLOCK_SAMPLES)
                )
                self._delivered_samples += sample_count
                if block is None:
                    sink.on_gap(sample_count)
                else:
                    self._outage_cause = None
                    sink.on_block(block, self._clock.get_sample_time(self._delivered_samples))

    def _report_outage(self, sink: AudioSink) -> None:
        if self._outage_cause:
            sink.on_outage(self._outage_cause)


async def _wait_for_exit(process: CaptureProcess) -> None:
    deadline = time.monotonic() + KILL_TIMEOUT_S
    while process.is_alive and time.monotonic() < deadline:
        await asyncio.sleep(0.01)
