"""Separates events' audio in a worker thread, while they last and when they end."""

import asyncio
import traceback
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from aed_daemon.array_types import FloatArray
from aed_daemon.dsp.window_stitcher import WindowStitcher
from aed_daemon.events.decision import Decision
from aed_daemon.protocol.audio_chunk import AudioChunk, StreamEndReason
from aed_daemon.protocol.messages import (
    HIDDEN_END_REASONS,
    SPEECH_LABEL,
    ClassifiedMessage,
    Event,
    Health,
    Message,
    Onset,
    Update,
)
from aed_daemon.service.audio_redaction import AudioRedactor, RedactedAudio, may_stream
from aed_daemon.service.audio_server import AudioServer
from aed_daemon.service.daemon import Daemon
from aed_daemon.service.worker_thread import WorkerThread
from aed_daemon.spatial.mask_beamformer import SAMPLE_RATE
from aed_daemon.spatial.separation import FRAME_S, ExportSignal, Mixture

CHUNK_INTERVAL_S = 0.4
# Each chunk's filter is also estimated from this much streamed audio, and a pre-roll before it.
CONTEXT_S = 1.0
FADE_SAMPLES, EDGE_SAMPLES = round(0.032 * SAMPLE_RATE), round(FRAME_S / 2 * SAMPLE_RATE)
# A shorter pause is no overload: it is the analysis of one long event.
MAX_UNREPORTED_PAUSE_S = 1.0
# An onset is published within this of the sound's start.
MAX_ONSET_DELAY_S = 0.1
# Of the audio and spectra that wait for the worker.
MAX_QUEUED_BYTES = 64_000_000

NO_SAMPLES: FloatArray = np.zeros(0, np.float32)


@dataclass(eq=False)
class _Stream:
    """The audio of one event, or of a chain of `continued` events, or of an utterance."""

    stream_id: int
    onset_s: float
    due_s: float = 0.0  # the stream time at which the next chunk is computed
    update: Update | None = None  # the open event's newest
    last_event: Event | None = None  # set once an utterance has paused
    last_chunk: AudioChunk | None = None
    stitcher: WindowStitcher = field(
        default_factory=partial(WindowStitcher, FADE_SAMPLES, EDGE_SAMPLES)
    )


@dataclass(frozen=True)
class _Job:
    stream: _Stream
    message: ClassifiedMessage
    audio: RedactedAudio | None  # None if the event gives no audio
    end_reason: StreamEndReason | None = None  # set if it ends the stream
    is_pause: bool = False  # no later window overlaps the end of its audio
    is_stored: bool = False  # an earlier job has stored the event of `message`

    @property
    def byte_count(self) -> int:
        if not self.audio:
            return 0
        mixture, segment = self.audio.mixture, self.audio.mixture.segment
        return mixture.pre_roll.nbytes + segment.audio.nbytes + segment.spectrum.nbytes


class EventAudioService:
    """A daemon's observer. `run` is a live daemon's background task.

    A source that is not live can wait, so its audio is separated at once, and none is shed.
    """

    def __init__(self, daemon: Daemon, server: AudioServer) -> None:
        self._daemon, self.server = daemon, server
        self.jobs: asyncio.Queue[_Job] = asyncio.Queue()
        self._queued_bytes = 0  # including the job in progress
        self._onsets: dict[int, Onset] = {}  # by id, like the streams, of the open events
        self._streams: dict[int, _Stream] = {}
        self._paused_streams: dict[int | None, _Stream] = {}  # by track id
        self._published_streams: set[_Stream] = set()  # those that lack their last chunk
        self._redactor = _attach_redactor(daemon)
        server.run_id = daemon.stamper.run_id
        daemon.message_observers.append(self._on_message)
        daemon.block_observers.append(self._on_block)

    async def run(self, _: Daemon) -> None:
        try:
            with closing(WorkerThread("event-audio")) as worker:
                async with asyncio.TaskGroup() as group:
                    group.create_task(self.server.serve_subscriptions())
                    while job := await self.jobs.get():
                        await self._process_job(job, worker)
                        self._queued_bytes -= job.byte_count
                        self.jobs.task_done()
                        del job  # releases its audio while the queue is empty
        finally:
            self.end_streams()

    def end_streams(self) -> None:
        for stream in list(self._published_streams):
            self._abort_stream(
                stream, "ended" if stream in self._paused_streams.values() else "shutdown"
            )

    def _on_message(self, message: Message, decision: Decision | None) -> None:
        if isinstance(message, Onset):
            self._onsets[message.id] = message
            self._streams.setdefault(message.id, _Stream(message.id, message.onset))
        elif isinstance(message, Update):
            self._resume_utterance(message).update = message
        elif isinstance(message, Event) and decision:
            stream = self._resume_utterance(message)
            del self._onsets[message.id], self._streams[message.id]
            self._finish_event(stream, message, decision.mixture)
        elif isinstance(message, Health) and message.state == "no_audio":
            for track_id in list(self._paused_streams):
                self._end_utterance(track_id)

    def _resume_utterance(self, message: ClassifiedMessage) -> _Stream:
        """The event's stream, or that of its track's utterance if that has only paused."""
        stream, paused = self._streams[message.id], self._paused_streams.get(message.track_id)
        is_new = stream.stream_id == message.id and not stream.due_s
        if paused and is_new and message.onset <= self._get_resume_deadline_s(paused):
            stream = self._streams[message.id] = self._paused_streams.pop(message.track_id)
        return stream

    def _get_resume_deadline_s(self, stream: _Stream) -> float:
        assert stream.last_event
        return stream.last_event.offset + self._daemon.settings.event_audio.max_pause_s

    def _end_utterances(self) -> None:
        """Those whose pause is too long, once each event that began in the pause has its track."""
        now_s = self._daemon.pipeline.stream_time - MAX_ONSET_DELAY_S
        for stream in list(self._paused_streams.values()):
            deadline_s, event = self._get_resume_deadline_s(stream), stream.last_event
            assert event
            is_undecided = any(
                event.offset <= onset.onset <= deadline_s and not self._streams[onset.id].update
                for onset in self._onsets.values()
            )
            if now_s > deadline_s and not is_undecided:
                self._end_utterance(event.track_id)

    def _end_utterance(self, track_id: int | None) -> None:
        if (stream := self._paused_streams.pop(track_id, None)) and stream.last_event:
            self._enqueue_job(_Job(stream, stream.last_event, None, "ended", is_stored=True))

    def _finish_event(self, stream: _Stream, event: Event, mixture: Mixture | None) -> None:
        daemon = self._daemon
        audio = _redact_audio(self._redactor, daemon, event, mixture)
        job = _Job(stream, event, audio, event.end_reason)
        is_queue_full = (
            self._queued_bytes and self._queued_bytes + job.byte_count > MAX_QUEUED_BYTES
        )
        max_lag_s = daemon.settings.limits.separation_wait_s
        is_late = daemon.source.is_live and daemon.analysis_lag_s > max_lag_s
        if event.end_reason in HIDDEN_END_REASONS:
            if stream.last_event and stream.last_chunk and stream.last_chunk.id != event.id:
                job = replace(job, end_reason="ended")  # the utterance before it is complete
        elif is_queue_full or is_late:
            daemon.health_monitor.report_transient("event audio", "overloaded: no event audio")
            job = replace(job, audio=None, end_reason="overloaded")
        elif not audio:
            job = replace(job, end_reason="failed")
        else:
            self.server.expect_event(event.id)
            if (next_id := self._find_continuation(event)) is not None:
                self._streams[next_id], stream.update = stream, None
                job = replace(job, end_reason=None)
            elif self._may_be_pause(event):
                self._end_utterance(event.track_id)
                self._paused_streams[event.track_id] = stream
                stream.last_event, stream.update = event, None
                job = replace(job, end_reason=None, is_pause=True)
        self._enqueue_job(job)

    def _may_be_pause(self, event: Event) -> bool:
        is_speech = SPEECH_LABEL in event.labels and event.track_id is not None
        return (
            is_speech
            and event.end_reason == "ended"
            and bool(self._daemon.settings.event_audio.max_pause_s)
        )

    def _find_continuation(self, event: Event) -> int | None:
        """A live daemon publishes the next onset before the event that it continues."""
        onsets = self._onsets.values() if event.end_reason == "continued" else ()
        key = event.offset, event.track_id
        return next((onset.id for onset in onsets if (onset.onset, onset.track_id) == key), None)

    def _on_block(self, _block: FloatArray, _first_sample: int) -> None:
        """A chunk that is skipped here becomes part of the next one, so streams have no holes."""
        self._end_utterances()
        if not self.server.has_subscribers:
            return
        daemon, now_s = self._daemon, self._daemon.pipeline.stream_time
        streams = [stream for stream in self._streams.values() if stream.due_s <= now_s]
        streams = [
            stream
            for stream in streams
            if stream.update and may_stream(stream.update, daemon.settings.ignore, daemon.model)
        ]
        if not streams:
            return
        stream = min(streams, key=lambda job: job.due_s)
        assert stream.update
        lag_s = max(daemon.lag_s, daemon.analysis_lag_s) if daemon.source.is_live else 0
        if self._queued_bytes or lag_s > daemon.settings.limits.streaming_lag_s:
            if now_s - max(stream.due_s, stream.update.stream_time) > MAX_UNREPORTED_PAUSE_S:
                daemon.health_monitor.report_transient(
                    "streamed audio", "overloaded: delaying streamed audio"
                )
            return
        stream.due_s = now_s + CHUNK_INTERVAL_S
        duration_s = now_s - (stream.stitcher.next_sample or 0) / SAMPLE_RATE + CONTEXT_S
        mixture = daemon.pipeline.events.extract_open_mixture(stream.update.id, duration_s)
        if audio := _redact_audio(self._redactor, daemon, stream.update, mixture):
            self._enqueue_job(_Job(stream, stream.update, audio))

    def _enqueue_job(self, job: _Job) -> None:
        if self._daemon.source.is_live:
            self._queued_bytes += job.byte_count
            self.jobs.put_nowait(job)
        else:
            self._complete_job(job, job.audio.compute_signal if job.audio else None)

    async def _process_job(self, job: _Job, worker: WorkerThread) -> None:
        get_signal = None
        if job.audio:
            await asyncio.wait([future := worker.submit(job.audio.compute_signal)])
            get_signal = future.result
        self._complete_job(job, get_signal)

    def _complete_job(self, job: _Job, get_signal: Callable[[], ExportSignal] | None) -> None:
        stream, message, whole_chunk = job.stream, job.message, None
        try:
            if get_signal:
                first_sample, signal = get_signal()
                whole_chunk = _make_chunk(message, first_sample, signal)
                self._publish_window(job, first_sample, signal)
        except Exception:
            self._daemon.health_monitor.report_failure("event audio", traceback.format_exc())
        if job.end_reason and not whole_chunk:
            self._abort_stream(stream, "failed" if job.audio else job.end_reason)
        if isinstance(message, Event) and not job.is_stored:
            self.server.store_event(message.id, whole_chunk)

    def _publish_window(self, job: _Job, first_sample: int, signal: FloatArray) -> None:
        stream, stitcher = job.stream, job.stream.stitcher
        samples = stitcher.add_window(
            first_sample, signal, is_last=job.is_pause or bool(job.end_reason)
        )
        if stitcher.next_sample is not None and (len(samples) or job.end_reason):
            chunk = _make_chunk(job.message, stitcher.next_sample - len(samples), samples)
            chunk = replace(chunk, stream_id=stream.stream_id, onset=stream.onset_s)
            self._publish_chunk(stream, replace(chunk, end_reason=job.end_reason))

    def _abort_stream(self, stream: _Stream, end_reason: StreamEndReason) -> None:
        """Publishes an empty last chunk, unless nothing of the stream was published."""
        if chunk := stream.last_chunk:
            duration_s = len(chunk.samples) / SAMPLE_RATE
            stream_time, time = chunk.stream_time + duration_s, chunk.time + duration_s
            chunk = replace(chunk, stream_time=stream_time, time=time)
            self._publish_chunk(stream, replace(chunk, data=b"", end_reason=end_reason))

    def _publish_chunk(self, stream: _Stream, chunk: AudioChunk) -> None:
        previous = stream.last_chunk
        sample_index = previous.sample_index + len(previous.samples) if previous else 0
        stream.last_chunk = replace(chunk, sample_index=sample_index)
        (self._published_streams.discard if chunk.is_last else self._published_streams.add)(stream)
        self.server.publish_chunk(stream.last_chunk)


def observe_event_audio(daemon: Daemon, observer: Callable[[Event, RedactedAudio], None]) -> None:
    """Calls `observer` for each event that `daemon` publishes and whose audio is not hidden."""
    redactor = _attach_redactor(daemon)

    def on_message(message: Message, decision: Decision | None) -> None:
        if isinstance(message, Event) and decision:
            audio = _redact_audio(redactor, daemon, message, decision.mixture)
            if audio:
                observer(message, audio)

    daemon.message_observers.append(on_message)


def _attach_redactor(daemon: Daemon) -> AudioRedactor:
    redactor = AudioRedactor()
    daemon.input_observers.append(redactor.apply_input)
    daemon.message_observers.append(lambda message, _: redactor.add_message(message))
    return redactor


def _redact_audio(
    redactor: AudioRedactor, daemon: Daemon, message: ClassifiedMessage, mixture: Mixture | None
) -> RedactedAudio | None:
    if not mixture:
        return None
    return redactor.redact_audio(message, mixture, daemon.settings.ignore, daemon.model)


def _make_chunk(message: ClassifiedMessage, first_sample: int, samples: FloatArray) -> AudioChunk:
    """A stream of one chunk. `first_sample` counts from stream time zero."""
    stream_time = first_sample / SAMPLE_RATE
    return AudioChunk(
        source=message.source,
        run=message.run,
        id=message.id,
        stream_id=message.id,
        track_id=message.track_id,
        talker_id=message.talker_id,
        onset=message.onset,
        sample_index=0,
        stream_time=stream_time,
        time=message.time + (stream_time - message.onset),
        sample_rate=SAMPLE_RATE,
        data=samples.astype("<f4").tobytes(),
        end_reason=message.end_reason if isinstance(message, Event) else None,
    )
