"""The `teach.*` control commands, which the page and `aed teach` both send."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from aed_daemon.classification.class_names import validate_new_class_name
from aed_daemon.config.schema import Settings
from aed_daemon.datasets.captured_wav import is_corrected_example
from aed_daemon.datasets.discovery import IGNORED_PREFIXES
from aed_daemon.datasets.example import PRE_ROLL_S
from aed_daemon.datasets.loader import read_spans
from aed_daemon.dsp.segment import MAX_EVENT_S
from aed_daemon.enrollment.background_sources import BackgroundSources
from aed_daemon.enrollment.example_capture import (
    CapturedExample,
    RecentExampleCache,
    capture_example,
    convert_saved_clip,
    encode_playback_wav,
)
from aed_daemon.enrollment.example_store import select_class_files
from aed_daemon.enrollment.retraining_manager import RetrainingManager
from aed_daemon.enrollment.revision_counter import RevisionCounter, Subject
from aed_daemon.enrollment.session import EnrollmentSession
from aed_daemon.enrollment.store_status import read_store_status
from aed_daemon.errors import RequestError
from aed_daemon.events.decision import Decision
from aed_daemon.protocol.messages import Event, Message
from aed_daemon.service.command_registry import Reply, Request
from aed_daemon.service.daemon import Daemon
from aed_daemon.service.worker_thread import run_in_thread
from aed_daemon.storage.clip_archive import make_clip_key, read_clip

MAX_SESSION_EXAMPLES = 50
# As in training/cross_validation.py, which is too heavy for the daemon to import.
MIN_NEW_CLASS_EXAMPLES = 3


class ClassRequest(Request, frozen=True):
    name: str


class ConfirmedRequest(Request, frozen=True, kw_only=True):
    revision: int | None = None  # of the `teach.status` that the user confirmed


class ForgetRequest(ConfirmedRequest, frozen=True):
    name: str


class RestoreRequest(ForgetRequest, frozen=True):
    all: bool = False


class KeepRequest(Request, frozen=True):
    id: int


class ListenRequest(ClassRequest, frozen=True):
    count: int = 10


class SuspendRequest(Request, frozen=True):
    seconds: Annotated[float, Meta(ge=0, le=60)]


class CorrectRequest(ClassRequest, frozen=True):
    id: int
    run: str | None = None  # by default, the current one


class ExampleRequest(Request, frozen=True):
    """Either the `id` of an event in memory, or a stored `file`."""

    id: int | None = None
    file: str | None = None


class EnrollmentController:
    """With `keep_recent`, recent events' audio stays in memory, so that they can be corrected."""

    def __init__(self, daemon: Daemon, *, keep_recent: bool) -> None:
        self._daemon, self._keep_recent = daemon, keep_recent
        self.recent_cache = RecentExampleCache()
        self.revisions = RevisionCounter()
        self.session: EnrollmentSession | None = None
        self._background = BackgroundSources()

    @property
    def is_capturing(self) -> bool:
        return self.session is not None and self.session.is_capturing

    async def run(self, state_directory: Path) -> None:
        """Activates the taught model before the first block, then serves until cancelled."""
        self._manager = RetrainingManager(
            self._daemon, state_directory, self.revisions, self._on_state_change
        )
        self._manager.resume_state()
        register = self._daemon.commands.register_command
        register("teach.status", Request, self._handle_status)
        register("teach.listen", ListenRequest, self._handle_listen)
        register("teach.pause", Request, self._handle_pause)
        register("teach.suspend", SuspendRequest, self._handle_suspend)
        register("teach.cancel", ConfirmedRequest, self._handle_cancel)
        register("teach.audio", ExampleRequest, self._handle_audio)
        register("teach.drop", ExampleRequest, self._handle_drop)
        register("teach.keep", KeepRequest, self._handle_keep)
        register("teach.correct", CorrectRequest, self._handle_correct)
        register("teach.corrections", Request, self._handle_corrections)
        register("teach.purge", ConfirmedRequest, self._handle_purge)
        register("teach.forget", ForgetRequest, self._handle_forget)
        register("teach.restore", RestoreRequest, self._handle_restore)
        register("teach.train", Request, self._handle_train)
        register("teach.retrain", Request, self._handle_retrain)
        register("teach.undo", ConfirmedRequest, self._handle_undo)
        self._daemon.message_observers.append(self._on_message)
        try:
            await asyncio.Future()
        finally:
            await self._manager.close()

    def _on_message(self, message: Message, decision: Decision | None) -> None:
        captured = None
        is_whole = decision is not None and decision.end_reason not in ("muted", "gap")
        mixture = decision.mixture if decision and is_whole else None
        self._background.add_message(message)
        if isinstance(message, Event) and mixture and (self._keep_recent or self.is_capturing):
            captured = capture_example(message, mixture)
            if captured and self._keep_recent:
                self.recent_cache.add_example(captured)
            if self._background.includes_event(message):
                captured = None
        if self.session and self.session.advance_capture(message.stream_time, captured):
            self._on_state_change()

    def _on_state_change(self, subject: Subject | None = None) -> None:
        self.revisions.increment_revision(subject)
        if not self.is_capturing:
            self._background.clear_sources()
        if self.session:
            latest_number = self._manager.checkpoint_store.latest_checkpoint.number
            self.session.discard_undone_corrections(latest_number)

    async def _handle_status(self, _: Request) -> Reply:
        manager, configuration = self._manager, self._daemon.configuration
        # Read before the files, so that a finished job is never paired with an older listing.
        revision, progress, outcome = self.revisions.revision, manager.progress, manager.outcome
        model = None if manager.lacks_taught_classes else configuration.model
        store_status = await manager.disk_worker.submit(
            read_store_status, manager.example_store, manager.checkpoint_store, model
        )
        return store_status | {
            "revision": revision,
            "classes": list(configuration.model.classes),
            "lesson": self.session and self._serialize_session(self.session),
            "working": progress and {"stage": progress.stage, "share": progress.fraction},
            "outcome": outcome,
            "model": configuration.taught_model and str(configuration.taught_model.path),
        }

    def _handle_listen(self, request: ListenRequest) -> Reply:
        self._manager.check_idle()
        if not 1 <= request.count <= MAX_SESSION_EXAMPLES:
            raise RequestError(
                f"`count` must be from 1 to {MAX_SESSION_EXAMPLES}, got {request.count};"
                " add more examples in another lesson"
            )
        name, session = self._resolve_class_name(request.name), self.session
        if not (session and (session.examples or session.name == name)):
            self.session = session = EnrollmentSession(name)
            self._on_state_change("the lesson")
        elif session.name.casefold() != name.casefold():
            raise RequestError(
                f"a lesson on {session.name!r} is open with {len(session.examples)} examples;"
                " finish it, or discard it with `aed teach --cancel`"
            )
        session.target_count, self._manager.outcome = request.count, None
        session.start_capture(self._get_capture_time_s())
        self._background.select_sources(self._daemon.pipeline.stream_time, session.name)
        self._on_state_change()
        return {}

    def _handle_pause(self, _: Request) -> Reply:
        if self.session and self.is_capturing:
            self.session.capture_start_s = None
            self._on_state_change()
        return {}

    def _handle_suspend(self, request: SuspendRequest) -> Reply:
        if self.session and self.is_capturing:
            self.session.start_capture(self._get_capture_time_s() + request.seconds)
        return {}

    def _handle_cancel(self, request: ConfirmedRequest) -> Reply:
        self._manager.check_idle()
        self.revisions.check_unchanged("the lesson", request.revision)
        self.session = self._manager.outcome = None
        self._on_state_change()
        return {}

    async def _handle_audio(self, request: ExampleRequest) -> Reply:
        store, submit = self._manager.example_store, self._manager.disk_worker.submit
        if request.file is None:
            example = self._get_captured_example(request.id).example
            return {"wav": await submit(encode_playback_wav, example.audio, example.sample_rate)}
        path = await submit(store.resolve_path, request.file)
        (clip,) = await submit(read_spans, path, [(0, PRE_ROLL_S + MAX_EVENT_S)], Settings())
        return {"wav": await submit(encode_playback_wav, clip.audio, clip.sample_rate)}

    async def _handle_drop(self, request: ExampleRequest) -> Reply:
        self._manager.check_idle()
        if (file := request.file) is not None:
            await self._manager.edit_examples(
                "drop", lambda transaction: transaction.drop_file(file)
            )
        elif self.session and request.id in self.session.captured_examples:
            self.session.drop_example(request.id)
            self._on_state_change()
        else:
            raise RequestError(f"the lesson has no example with id {request.id}")
        return {}

    def _handle_keep(self, request: KeepRequest) -> Reply:
        self._manager.check_idle()
        if not (self.session and request.id in self.session.dropped_examples):
            raise RequestError(f"the lesson has no dropped example with id {request.id}")
        self.session.keep_example(request.id)
        self._on_state_change()
        return {}

    async def _handle_correct(self, request: CorrectRequest) -> Reply:
        name, manager = self._resolve_class_name(request.name), self._manager
        is_current = request.run in (None, self._daemon.stamper.run_id)
        captured = replace(await self._find_event_audio(request, is_current), is_correction=True)
        await manager.edit_examples(
            "correct", lambda transaction: transaction.add_examples(name, [captured], "dropped")
        )
        if is_current and self.session and self.session.name.casefold() != name.casefold():
            number = manager.checkpoint_store.latest_checkpoint.number
            self.session.corrections.setdefault(request.id, number)
        return {"name": name}

    async def _handle_corrections(self, _: Request) -> Reply:
        store, index = self._manager.example_store, self._manager.checkpoint_store.index

        def list_corrected_files() -> list[str]:
            files = store.list_active_files(index.excluded_files)
            return [file for file in files if is_corrected_example(store.directory / file)]

        files = await self._manager.disk_worker.submit(list_corrected_files)
        return {"directory": str(store.directory.absolute()), "files": files}

    async def _find_event_audio(self, request: CorrectRequest, is_current: bool) -> CapturedExample:
        """From memory, which has all microphones, or else from a saved clip."""
        if is_current:
            with suppress(RequestError):
                return self._get_captured_example(request.id)
        key = make_clip_key(request.run or self._daemon.stamper.run_id, request.id)
        if archive := self._daemon.clips:
            with suppress(KeyError):
                return convert_saved_clip(await run_in_thread(read_clip, archive.directory, key))
        raise RequestError(
            f"event {request.id}'s audio is no longer kept; make the sound again, or save such"
            " events with [clips] labels"
        )

    async def _handle_purge(self, request: ConfirmedRequest) -> Reply:
        self._manager.check_confirmation(request.revision)
        return await self._manager.purge_examples()

    async def _handle_forget(self, request: ForgetRequest) -> Reply:
        manager, name = self._manager, request.name
        files = await manager.disk_worker.submit(
            manager.example_store.list_active_files, manager.checkpoint_store.index.excluded_files
        )
        select_class_files(name, files, "taught")  # refuses before the job starts
        manager.check_confirmation(request.revision)
        manager.start_job(
            lambda: manager.edit_and_train(
                "forget", lambda transaction: transaction.forget_class(name)
            )
        )
        return {}

    def _handle_restore(self, request: RestoreRequest) -> Reply:
        manager, name = self._manager, request.name
        manager.check_confirmation(request.revision)
        manager.start_job(
            lambda: manager.edit_and_train(
                "restore", lambda transaction: transaction.restore_class(name, request.all)
            )
        )
        return {}

    def _handle_train(self, request: Request) -> Reply:
        if (session := self.session) is None:
            raise RequestError("no lesson is open; start one with `aed teach NAME`")
        if len(session.examples) < (min_count := self._get_min_example_count(session)):
            raise RequestError(
                f"{session.name!r} has {len(session.examples)} examples and needs {min_count},"
                " preferably ten; make the sound again"
            )

        async def train_on_session() -> Reply:
            outcome = await self._manager.edit_and_train(
                "train",
                lambda transaction: transaction.add_examples(session.name, session.examples),
            )
            self.session = None
            return outcome

        self._manager.start_job(train_on_session)
        return self._handle_pause(request)

    def _handle_retrain(self, _: Request) -> Reply:
        self._manager.start_job(self._manager.retrain_model)
        return {}

    def _handle_undo(self, request: ConfirmedRequest) -> Reply:
        self._manager.check_confirmation(request.revision)
        if not self._manager.checkpoint_store.can_undo:
            raise RequestError("there is no teach operation to undo")
        self._manager.start_job(self._manager.undo_operation)
        return {}

    def _serialize_session(self, session: EnrollmentSession) -> Reply:
        return {
            "name": session.name,
            "wanted": session.target_count,
            "fewest": self._get_min_example_count(session),
            "listening": session.is_capturing,
            "takes": [captured.to_summary() for captured in session.examples],
            "dropped": [captured.to_summary() for captured in session.dropped_examples.values()],
        }

    def _get_capture_time_s(self) -> float:
        """The stream time of the audio that reaches the microphones now."""
        return self._daemon.pipeline.stream_time + self._daemon.lag_s

    def _get_min_example_count(self, session: EnrollmentSession) -> int:
        return 1 if session.name in self._daemon.model.example_counts else MIN_NEW_CLASS_EXAMPLES

    def _get_captured_example(self, event_id: int | None) -> CapturedExample:
        examples = self.recent_cache.examples
        if self.session:
            examples = examples | self.session.captured_examples | self.session.dropped_examples
        if event_id not in examples:
            raise RequestError(f"event {event_id}'s audio is no longer kept; make the sound again")
        return examples[event_id]

    def _resolve_class_name(self, text: str) -> str:
        """The model's spelling of the name, if it has a class that differs at most in case."""
        name = validate_new_class_name(text)
        for prefix in filter(name.startswith, IGNORED_PREFIXES):
            raise RequestError(
                f"{name!r} cannot name a class: training skips directories that start with"
                f" {prefix!r}; rename it"
            )
        spellings = {known.casefold(): known for known in self._daemon.model.example_counts}
        return spellings.get(name.casefold(), name)
