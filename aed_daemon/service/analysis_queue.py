"""Analyses detector decisions in order, in a worker thread, and sheds work under load.

No failure of the analysis stops the queue or loses an event: each one is reported in health.
"""

import asyncio
import logging
import time
import traceback
from collections.abc import Awaitable, Callable
from contextlib import closing
from dataclasses import dataclass, field

from aed_daemon.analysis.stage import NO_ACTIVITY, NO_DIRECTION, NO_LEVELS, analyze_segment
from aed_daemon.analysis.track_evidence import TrackEvidence
from aed_daemon.analysis.voice import measure_voice
from aed_daemon.classification.model import Model
from aed_daemon.config.schema import LimitSettings, Settings
from aed_daemon.events.decision import Decision, KnownSound
from aed_daemon.features.voice import Voice
from aed_daemon.protocol.messages import UNKNOWN_LABEL, Event, Message
from aed_daemon.service.health_monitor import HealthMonitor
from aed_daemon.service.worker_thread import WorkerThread

log = logging.getLogger(__name__)

# Tracebacks by stage. As text, since an exception would hold the segment in a reference cycle.
type Failures = dict[str, str]


@dataclass(frozen=True)
class AnalysisJob:
    decision: Decision
    model: Model | None
    settings: Settings
    captured_at: float  # time.monotonic() of the last sample that the decision used
    queued_at: float = field(default_factory=time.monotonic)


class AnalysisQueue:
    def __init__(
        self,
        send_message: Callable[[Message, Decision | None, Voice | None], Awaitable[None]],
        health_monitor: HealthMonitor,
        limits: LimitSettings,
        *,
        is_live: bool,
    ) -> None:
        self._send_message = send_message
        self._health_monitor = health_monitor
        self._limits, self._is_live = limits, is_live
        self._queue: asyncio.Queue[AnalysisJob | Message] = asyncio.Queue()
        self._evidence = TrackEvidence()  # Only the worker uses it.
        self._worker = WorkerThread("analysis")
        self._shutdown_deadline = asyncio.get_running_loop().create_future()
        self._current_queued_at: float | None = None

    @property
    def lag_s(self) -> float:
        queued_at = self._current_queued_at
        return 0.0 if queued_at is None else time.monotonic() - queued_at

    @property
    def is_hung(self) -> bool:
        return self._is_live and self._worker.busy_s >= self._limits.classifier_hang_s

    def enqueue_item(self, item: AnalysisJob | Message) -> None:
        """A message needs no analysis; it is queued to keep its order."""
        self._queue.put_nowait(item)

    async def wait_until_drained(self) -> None:
        await self._queue.join()

    def begin_shutdown(self) -> None:
        """After `shutdown_analysis_s`, the remaining events are published without labels."""
        timeout_s = self._limits.shutdown_analysis_s
        asyncio.get_running_loop().call_later(timeout_s, self._shutdown_deadline.cancel)

    async def process_items(self) -> None:
        """Runs until it is cancelled."""
        with closing(self._worker):
            while True:
                try:
                    await self._process_item(await self._queue.get())
                except Exception:
                    self._health_monitor.report_failure("publishing", traceback.format_exc())
                self._current_queued_at = None
                self._queue.task_done()

    async def _process_item(self, item: AnalysisJob | Message) -> None:
        if isinstance(item, Message):
            await self._send_message(item, None, None)
            return
        self._current_queued_at = item.queued_at
        if not (skip_reason := self._get_skip_reason(item)):
            result = self._worker.submit(_analyze_job, item, None, self._evidence)
            await asyncio.wait(
                [result, self._shutdown_deadline],
                timeout=self._limits.classifier_hang_s if self._is_live else None,
                return_when=asyncio.FIRST_COMPLETED,
            )
            if result.cancel():
                skip_reason = self._get_skip_reason(item, has_timed_out=True)
        if not skip_reason:
            message, voice, failures = result.result()
        elif item.decision.kind == "event":
            message, voice, failures = _analyze_job(item, skip_reason)
        else:
            return
        for stage, traceback_text in failures.items():
            self._health_monitor.report_failure(stage, traceback_text)
        if message and not (failures.get("classification") and item.decision.kind != "event"):
            await self._send_message(message, item.decision, voice)

    def _get_skip_reason(self, job: AnalysisJob, *, has_timed_out: bool = False) -> str | None:
        """Why the job is not classified, which becomes its event's `unknown_reason`."""
        now, report_problem = time.monotonic(), self._health_monitor.report_transient
        if self._shutdown_deadline.done():
            return "the daemon was stopping"
        if not self._is_live:
            return None
        if has_timed_out or self.is_hung:
            report_problem("classification", "the classifier hangs")
            return "the classifier hangs"
        if job.decision.kind == "update" and now - job.captured_at > self._limits.update_age_s:
            report_problem("updates", "overloaded: shedding updates")
            return "overloaded"
        if now - job.queued_at > self._limits.label_wait_s:
            report_problem("labels", "overloaded: publishing events without labels")
            return "overloaded"
        # The label of the unseparated mixture would often be wrong.
        needs_separation = job.decision.mixture and job.decision.mixture.needs_separation
        if needs_separation and now - job.queued_at > self._limits.separation_wait_s:
            report_problem("separation", "overloaded: not separating overlapping events")
            return "overloaded"
        return None


def _analyze_job(
    job: AnalysisJob, skip_reason: str | None = None, evidence: TrackEvidence | None = None
) -> tuple[Message | None, Voice | None, Failures]:
    """Never raises, and returns a message for every event.

    With a `skip_reason` it is cheap enough for the event loop.
    """
    decision, failures = job.decision, dict[str, str]()

    def record_failure(stage: str, _error: Exception) -> None:
        failures[stage] = traceback.format_exc()

    message: Message | None = None
    try:
        message = analyze_segment(
            decision, job.model, job.settings, record_failure, skip_reason, evidence
        )
        return message, measure_voice(decision, message), failures
    except Exception as error:
        record_failure("analysis", error)
    if not message and decision.kind == "event":
        message = _make_empty_event(decision)
    return message, None, failures


def _make_empty_event(decision: Decision) -> Event:
    failed = KnownSound(UNKNOWN_LABEL, 0.0, unknown_reason="the analysis failed")
    known = decision.known_sound or failed
    return Event(
        id=decision.id,
        track_id=decision.track_id,
        onset=float(decision.onset_s),
        offset=float(decision.offset_s),
        stream_time=float(decision.decided_s),
        end_reason=decision.end_reason,
        label=known.label,
        unknown_reason=known.unknown_reason,
        confidence=known.confidence,
        scores={},
        **NO_DIRECTION | NO_LEVELS | NO_ACTIVITY,
    )
