"""The daemon's core: audio in, stamped messages out to its observers. It opens no socket."""

import asyncio
import math
import time
import traceback
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import replace
from typing import Any

from aed_daemon.analysis.stage import analyze_segment
from aed_daemon.array_types import FloatArray
from aed_daemon.audio.reference_source import ReferencedSource
from aed_daemon.audio.source import AudioSource
from aed_daemon.classification.model import Model
from aed_daemon.config.schema import Settings
from aed_daemon.events.decision import Decision
from aed_daemon.features.voice import Voice
from aed_daemon.frontend.pose_buffer import Pose, Quaternion
from aed_daemon.pipeline import Pipeline
from aed_daemon.protocol.messages import EndReason, Event, Health, Message, MessageStamper, MessageT
from aed_daemon.robot_inputs import Hint, HintKind, RobotInput
from aed_daemon.service.analysis_queue import AnalysisJob, AnalysisQueue
from aed_daemon.service.command_registry import CommandRegistry
from aed_daemon.service.configuration_manager import ConfigurationManager
from aed_daemon.service.delivery_schedule import DeliverySchedule
from aed_daemon.service.health_monitor import HealthMonitor
from aed_daemon.service.journal_writer import JournalWriter
from aed_daemon.storage.clip_archive import ClipArchive

type BackgroundTask = Callable[[Daemon], Coroutine[Any, Any, None]]

HEALTH_INTERVAL_S = 1.0
# A pose from further in the future has a wrong timestamp.
MAX_POSE_LEAD_S = 0.1
# A source delivers audio, or repeats its outage, far more often than this.
STALL_TIMEOUT_S = 5.0


class Daemon:
    """Create and use it inside the event loop. Observers are called there and must not block."""

    def __init__(
        self, settings: Settings, model: Model, source: AudioSource, first_sample: int = 0
    ) -> None:
        self.source = source
        self.pipeline = Pipeline(
            settings, source.sample_rate, source.channel_count, model, first_sample
        )
        self.configuration = ConfigurationManager(
            settings, model, source.channel_count, self.pipeline.apply_settings
        )
        self.unmuted_labels: tuple[str, ...] = ()  # of the newest mute
        self.stamper = MessageStamper(settings.service.source)
        self.message_observers: list[Callable[[Message, Decision | None], None]] = []
        # Each receives a block and the index of its first sample.
        self.block_observers: list[Callable[[FloatArray, int], None]] = []
        self.input_observers: list[Callable[[RobotInput], None]] = []
        self.block_deadline_s = math.inf  # an observer needs the audio up to this stream time
        self.commands = CommandRegistry()
        self.health_monitor = HealthMonitor(self._publish_health)
        self.journal: JournalWriter | None = None
        self.clips: ClipArchive | None = None
        self.last_health = self.pipeline.get_health()
        self._analysis_queue = AnalysisQueue(
            self.send_message, self.health_monitor, settings.limits, is_live=source.is_live
        )
        self._stream_task: asyncio.Task[None] | None = None
        self._heartbeat: asyncio.Handle | None = None
        self._is_stopping = False
        self._sample_count = first_sample
        self._last_event_seq = 0
        self._delivery_schedule = DeliverySchedule()
        # These times are time.monotonic().
        self._captured_at: float | None = None  # of the newest sample
        self._source_active_at = time.monotonic()
        self._hint_deadlines: dict[HintKind, float] = {"mute": 0.0, "moving": 0.0}

    async def run(self, *background_tasks: BackgroundTask) -> None:
        """Runs until the audio ends or `stop` is called.

        Background tasks start before the audio and are cancelled after the last message. An
        exception in one, or in the source, stops the daemon in order and is then raised.
        """
        errors: list[Exception] = []

        async def run_task(task: BackgroundTask) -> None:
            try:
                await task(self)
            except Exception as error:
                errors.append(error)
                self.stop()

        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(run_task(task)) for task in background_tasks]
            tasks.append(group.create_task(self._analysis_queue.process_items()))
            if self.source.is_live:
                tasks.append(group.create_task(self._run_health_heartbeat()))
            if not self._is_stopping:
                self._stream_task = group.create_task(run_task(self.source.stream_to))
                await asyncio.wait([self._stream_task])
            end_reason: EndReason = "shutdown" if self._is_stopping else "ended"
            self._dispatch_outputs(self.pipeline.end_stream(end_reason))
            await self.wait_until_drained()
            for task in tasks:
                task.cancel()
        if errors:
            raise errors[0]

    def stop(self) -> None:
        """Ends the open events, publishes the queued messages, and lets `run` return."""
        if not self._is_stopping:
            self._is_stopping = True
            self._analysis_queue.begin_shutdown()
            if self._stream_task:
                self._stream_task.cancel()

    @property
    def settings(self) -> Settings:
        return self.configuration.settings

    @property
    def model(self) -> Model:
        return self.configuration.model

    def set_hint(self, kind: HintKind, seconds: float, labels: tuple[str, ...] = ()) -> None:
        """Mutes all but `labels`, or expects ego noise, until `seconds` from now. Zero cancels."""
        self.source.flush_audio()  # the hint does not apply to audio from before it
        if kind == "mute":
            self.unmuted_labels = labels
        self._hint_deadlines[kind] = time.monotonic() + seconds if seconds else 0.0
        self._apply_hints(kind)

    def add_pose(
        self, quaternion: Quaternion, unix_time: float, position: tuple[float, ...]
    ) -> None:
        """A pose is dropped while there is no audio, since stream time is then undefined."""
        if self._captured_at is not None and not self.health_monitor.outage_cause:
            age_s = time.time() - unix_time
            time_s = time.monotonic() - age_s - self._get_stream_origin()
            time_s = time_s if age_s > -MAX_POSE_LEAD_S else math.nan
            self.apply_input(Pose(time_s, quaternion, self.pipeline.stream_time, position))

    def get_hint_remaining_s(self, kind: HintKind) -> float:
        return max(0.0, self._hint_deadlines[kind] - time.monotonic())

    @property
    def lag_s(self) -> float:
        """The age of the newest processed sample."""
        return 0.0 if self._captured_at is None else max(0.0, time.monotonic() - self._captured_at)

    @property
    def analysis_lag_s(self) -> float:
        """The time since the decision that is being analysed was queued."""
        return self._analysis_queue.lag_s

    @property
    def is_responsive(self) -> bool:
        """True while audio is processed and analysed, or the source reports its outage."""
        is_source_active = time.monotonic() - self._source_active_at < STALL_TIMEOUT_S
        return is_source_active and not self._analysis_queue.is_hung

    async def send_message(
        self, message: Message, decision: Decision | None = None, voice: Voice | None = None
    ) -> None:
        """Stamps it, journals it if it is an event, then publishes it. Calls must not overlap."""
        for stamped in map(self._stamp_message, self.pipeline.filter_message(message, voice)):
            if isinstance(stamped, Event):
                if self.journal:
                    await self.journal.append_event(stamped)
                self._last_event_seq = stamped.seq
            self._publish_message(stamped, decision)

    # The AudioSink protocol.

    @property
    def gate_channel(self) -> int | None:
        states = self.last_health.channel_states
        return self.last_health.channels[states.index("ok") if "ok" in states else 0]

    @property
    def delivery_deadline(self) -> float:
        deadline_s = self._delivery_schedule.get_deadline_s(self.pipeline.stream_time)
        return self._get_stream_origin() + min(deadline_s, self.block_deadline_s)

    def on_block(self, block: FloatArray, captured_at: float) -> None:
        first_sample = self._sample_count
        self._sample_count += len(block)
        self._captured_at, self._source_active_at = captured_at, time.monotonic()
        self._dispatch_outputs(self.pipeline.process_block(block))
        self.health_monitor.set_outage(None)
        if isinstance(self.source, ReferencedSource):
            cause = self.source.reference_outage
            self.health_monitor.set_problem("reference", cause and f"no echo reference: {cause}")
        if self.source.is_live and self.lag_s > self.settings.limits.capture_lag_s:
            self.health_monitor.report_transient("lag", "overloaded: catching up with the audio")
        self._notify_observers(self.block_observers, block, first_sample)

    def on_gap(self, lost_sample_count: int) -> None:
        self._sample_count += lost_sample_count
        if self._captured_at is not None:
            self._captured_at += lost_sample_count / self.source.sample_rate
        self._dispatch_outputs(self.pipeline.process_gap(lost_sample_count))
        self._apply_hints(*self._hint_deadlines)
        if self.source.is_live and not self.health_monitor.outage_cause:
            self.health_monitor.report_transient(
                "gap", "audio was lost: an overflow, or the CPU is starved"
            )

    def on_outage(self, cause: str) -> None:
        self._source_active_at = time.monotonic()
        if not self.health_monitor.outage_cause and self._captured_at is not None:
            self._dispatch_outputs(self.pipeline.process_gap(0))  # ends the open events now
        self.health_monitor.set_outage(cause)

    async def wait_until_drained(self) -> None:
        await self._analysis_queue.wait_until_drained()

    def _apply_hints(self, *kinds: HintKind) -> None:
        """The pipeline measures a hint's duration from its newest sample."""
        newest_sample_at = time.monotonic() - self.lag_s
        for kind in kinds:
            duration_s = max(0.0, self._hint_deadlines[kind] - newest_sample_at)
            labels = self.unmuted_labels if kind == "mute" else ()
            self.apply_input(Hint(self.pipeline.stream_time, kind, duration_s, labels))

    def apply_input(self, robot_input: RobotInput) -> None:
        self.pipeline.apply_input(robot_input)
        self._notify_observers(self.input_observers, robot_input)

    def _dispatch_outputs(self, outputs: Sequence[Decision | Message]) -> None:
        """With a live source, onsets and finished messages bypass the analysis queue."""
        self._delivery_schedule.add_outputs(outputs)
        for output in outputs:
            if isinstance(output, Message):
                if self.source.is_live:
                    self._publish_now(output, None)
                else:
                    self._analysis_queue.enqueue_item(output)
            elif output.kind == "onset" and self.source.is_live:
                self._publish_now(analyze_segment(output, None, self.settings), output)
            else:
                captured_at = self._get_stream_origin() + output.decided_s
                job = AnalysisJob(output, self.model, self.settings, captured_at)
                self._analysis_queue.enqueue_item(job)

    def _publish_now(self, message: Message, decision: Decision | None) -> None:
        for filtered in self.pipeline.filter_message(message):
            self._publish_message(self._stamp_message(filtered), decision)

    def _publish_health(self) -> None:
        self._dispatch_outputs([self.pipeline.get_health()])

    async def _run_health_heartbeat(self) -> None:
        """The pipeline reports health for each second of audio; this covers seconds with none."""
        self._heartbeat = asyncio.get_running_loop().call_soon(self._publish_health)
        try:
            await asyncio.Future()
        finally:
            self._heartbeat.cancel()
            self._heartbeat = None

    def _postpone_heartbeat(self) -> None:
        """So the timer never wakes a daemon that has audio."""
        if self._heartbeat:
            self._heartbeat.cancel()
            has_audio = not self.health_monitor.outage_cause and self._captured_at is not None
            delay_s = (1.5 if has_audio else 1) * HEALTH_INTERVAL_S
            self._heartbeat = asyncio.get_running_loop().call_later(delay_s, self._publish_health)

    def _get_stream_origin(self) -> float:
        """The time.monotonic() at which `stream_time` was zero, from the newest block."""
        newest_sample_at = time.monotonic() if self._captured_at is None else self._captured_at
        return newest_sample_at - self._sample_count / self.source.sample_rate

    def get_unix_origin(self) -> float:
        """The system clock is read each time, so a step shows at once, and only in `time`."""
        return time.time() - time.monotonic() + self._get_stream_origin()

    def _stamp_message(self, message: MessageT) -> MessageT:
        return self.stamper.stamp_message(message, self.get_unix_origin())

    def _publish_message(self, message: Message, decision: Decision | None) -> None:
        if isinstance(message, Health):
            message = self.last_health = replace(
                self.health_monitor.annotate_health(message),
                time=time.time(),
                last_event_seq=self._last_event_seq,  # excludes an event that awaits the journal
                muted=self.get_hint_remaining_s("mute") > 0,
                history=self.journal is not None,
                model_name=self.configuration.model_name,
                model_hash=self.configuration.model_hash,
            )
            self._postpone_heartbeat()
            if self.source.is_live:
                self.health_monitor.log_change(message)
        self._notify_observers(self.message_observers, message, decision)

    def _notify_observers(self, observers: list[Any], *arguments: object) -> None:
        """One observer's exception does not affect the others."""
        for observer in tuple(observers):
            try:
                observer(*arguments)
            except Exception:
                self.health_monitor.report_failure("an observer", traceback.format_exc())
