"""Saves the audio of the events that `[clips]` selects, in a thread that nothing waits for."""

import asyncio
import math
from collections import deque
from contextlib import closing, suppress

from msgspec.structs import replace

from aed_daemon.errors import StorageError
from aed_daemon.events.decision import Decision
from aed_daemon.protocol.messages import SPEECH_LABEL, ClassifiedMessage, Event, Message
from aed_daemon.service.audio_redaction import AudioRedactor, RedactedAudio
from aed_daemon.service.daemon import Daemon
from aed_daemon.service.worker_thread import WorkerThread
from aed_daemon.spatial.mask_beamformer import SAMPLE_RATE
from aed_daemon.storage.clip_archive import Clip, ClipArchive

# Each holds a mixture of many megabytes. Further events get no clip.
MAX_PENDING_COUNT = 4
PRUNE_INTERVAL_S = 600.0
# A sound that may be speech with this probability counts as speech, whatever its label.
MIN_SPEECH_SCORE = 0.3
# More speech events than can overlap one event.
RECENT_SPEECH_COUNT = 32


class ClipSaver:
    """`run` is a daemon's background task. It also prunes while no label is selected."""

    def __init__(self, daemon: Daemon, archive: ClipArchive) -> None:
        self._daemon, self._archive = daemon, archive
        self.jobs: asyncio.Queue[tuple[Event, RedactedAudio]] = asyncio.Queue(MAX_PENDING_COUNT)
        self._redactor = AudioRedactor()
        self._open_speech_onsets: dict[int, float] = {}  # by id
        self._speech_spans: deque[tuple[float, float]] = deque(maxlen=RECENT_SPEECH_COUNT)
        daemon.input_observers.append(self._redactor.apply_input)
        daemon.message_observers.append(self._on_message)

    async def run(self, daemon: Daemon) -> None:
        with closing(WorkerThread("clips")) as worker:
            job, needs_index = None, True
            while True:
                cause = await worker.submit(self._update_archive, job, needs_index)
                daemon.health_monitor.set_problem("clips", cause and f"cannot save clips: {cause}")
                if job:
                    self.jobs.task_done()
                job, needs_index = None, needs_index and cause is not None
                with suppress(TimeoutError):
                    job = await asyncio.wait_for(self.jobs.get(), PRUNE_INTERVAL_S)

    def _on_message(self, message: Message, decision: Decision | None) -> None:
        self._redactor.add_message(message)
        if not isinstance(message, ClassifiedMessage):
            return
        self._follow_speech(message)
        daemon, mixture = self._daemon, decision and decision.mixture
        labels, ignore = daemon.settings.clips.labels, daemon.settings.ignore
        if not (
            isinstance(message, Event) and mixture and labels and message.matches_labels(labels)
        ):
            return
        if SPEECH_LABEL not in labels:
            if self._overlaps_speech(message):
                return
            ignore = replace(ignore, classes=(*ignore.classes, SPEECH_LABEL))  # in the pre-roll
        if audio := self._redactor.redact_audio(message, mixture, ignore, daemon.model):
            try:
                self.jobs.put_nowait((message, audio))
            except asyncio.QueueFull:
                daemon.health_monitor.report_transient(
                    "slow clips", "the disk is too slow for clips"
                )

    def _follow_speech(self, message: ClassifiedMessage) -> None:
        has_speech = SPEECH_LABEL in (*message.labels, *message.ignored_labels)
        if isinstance(message, Event):
            self._open_speech_onsets.pop(message.id, None)
            if has_speech or message.scores.get(SPEECH_LABEL, 0) >= MIN_SPEECH_SCORE:
                self._speech_spans.append((message.onset, message.offset))
        elif has_speech:
            self._open_speech_onsets[message.id] = message.onset

    def _overlaps_speech(self, event: Event) -> bool:
        """Separation only attenuates a talker, so a sound during speech holds speech too."""
        spans = [(start_s, math.inf) for start_s in self._open_speech_onsets.values()]
        spans += self._speech_spans
        return any(start_s < event.offset and event.onset < stop_s for start_s, stop_s in spans)

    def _update_archive(
        self, job: tuple[Event, RedactedAudio] | None, needs_index: bool
    ) -> str | None:
        """Runs in the worker. Returns the cause of a failure."""
        try:
            if needs_index:
                self._archive.load_index()
            if job:
                event, (first_sample, samples) = job[0], job[1].compute_signal()
                onset_sample = max(round(event.onset * SAMPLE_RATE) - first_sample, 0)
                self._archive.write_clip(Clip(event, samples, SAMPLE_RATE, onset_sample))
            self._archive.prune_clips(self._daemon.settings.clips)
        except Exception as error:  # no failure here may stop the daemon
            return str(error) if isinstance(error, OSError | StorageError) else repr(error)
        return None
