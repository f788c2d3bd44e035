"""Runs teach operations as transactions, and keeps the active model equal to the latest checkpoint.

Each training adds all active examples to the base model, so an example counts once however often
one trains, and a set-aside one is forgotten.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from aed_daemon.classification.model import Model, load_model
from aed_daemon.config.schema import Settings
from aed_daemon.enrollment.checkpoint_index import (
    EDIT_OPERATIONS,
    STALE_TRAINING,
    Checkpoint,
    Operation,
    TrainingRecord,
)
from aed_daemon.enrollment.checkpoint_store import CheckpointStore
from aed_daemon.enrollment.example_store import SET_ASIDE_PREFIX, ExampleStore, get_class_name
from aed_daemon.enrollment.example_transaction import ExampleTransaction, roll_back_moves
from aed_daemon.enrollment.revision_counter import RevisionCounter, Subject
from aed_daemon.enrollment.training_process import (
    TrainingProgress,
    TrainingRequest,
    TrainingSuccess,
    train_in_subprocess,
)
from aed_daemon.errors import RequestError, UserError
from aed_daemon.service.command_registry import Reply
from aed_daemon.service.configuration_manager import TaughtModel, compute_model_digest
from aed_daemon.service.daemon import Daemon
from aed_daemon.service.worker_thread import WorkerThread
from aed_daemon.storage.atomic_write import create_directory, move_file

log = logging.getLogger(__name__)

type Job = Callable[[], Awaitable[Reply]]  # returns the `outcome` of `teach.status`
type ExampleEdit = Callable[[ExampleTransaction], None]


class RetrainingManager:
    """Use it from the event loop. `on_change` is called whenever the status may have changed."""

    def __init__(
        self,
        daemon: Daemon,
        state_directory: Path,
        revisions: RevisionCounter,
        on_change: Callable[[Subject | None], None],
    ) -> None:
        self._configuration, self._health_monitor = daemon.configuration, daemon.health_monitor
        self._state_directory, self._on_change = state_directory.absolute(), on_change
        self.checkpoint_store = CheckpointStore(self._state_directory / "taught")
        self._revisions = revisions
        self.disk_worker = WorkerThread("teach")
        self.progress: TrainingProgress | None = None  # set while a job runs
        self.outcome: Reply | None = None  # of the last job
        self._transaction_lock = asyncio.Lock()
        self._job_task: asyncio.Task[None] | None = None

    @property
    def example_store(self) -> ExampleStore:
        teach = self._configuration.settings.teach
        directory = Path(teach.examples_dir or self._state_directory / "examples")
        return ExampleStore(directory, teach.quota_mb)

    @property
    def lacks_taught_classes(self) -> bool:
        """True while the base model runs although the latest checkpoint needs a taught one."""
        training = self.checkpoint_store.latest_checkpoint.training
        has_examples = bool(training.files) or training == STALE_TRAINING
        return has_examples and not self._configuration.taught_model and self._needs_rebuild(None)

    def resume_state(self) -> None:
        """Recovers from a crash and activates the stored model. It blocks: call it before audio."""
        configuration, store = self._configuration, self.checkpoint_store
        try:
            roll_back_moves(self.example_store, store)
        except (UserError, OSError) as error:
            self._health_monitor.set_problem("teach", f"cannot roll back teaching: {error}")
        load_error = None
        try:
            # After an upgrade it extends an earlier base model, and runs until it is rebuilt.
            configuration.set_taught_model(store.load_taught_model(configuration.settings))
        except UserError as error:
            load_error = error
        configuration.find_taught_model = self._find_taught_model
        configuration.reload_observers.append(self._rebuild_if_stale)
        self._rebuild_if_stale(load_error)

    async def close(self) -> None:
        if self._job_task:
            self._job_task.cancel()
            await asyncio.wait([self._job_task])
        self.disk_worker.close()

    def check_idle(self) -> None:
        if self.progress:
            raise RequestError("a training is in progress; wait until it is done")

    def check_confirmation(self, confirmed_revision: int | None) -> None:
        """Start the confirmed operation with no `await` after this check."""
        self.check_idle()
        if confirmed_revision is not None and self._transaction_lock.locked():
            self._on_change("the stored examples")  # by the transaction in progress
        self._revisions.check_unchanged("the stored examples", confirmed_revision)

    def start_job(self, job: Job | None) -> None:
        """Runs `job` in the background, then activates the latest checkpoint's model."""
        self.check_idle()
        self.outcome = None
        self._set_progress(TrainingProgress("Starting the training", 0))
        self._job_task = asyncio.create_task(self._run_job(job))

    async def edit_examples(self, operation: Operation, edit: ExampleEdit) -> None:
        """Commits `edit` without training."""
        self.check_idle()
        store = self.checkpoint_store
        async with self._open_transaction() as transaction:
            await self.disk_worker.submit(edit, transaction)
            if changes := tuple(transaction.changes):
                training = store.latest_checkpoint.training
                checkpoint = Checkpoint(store.next_revision, operation, changes, training)
                await self._commit_checkpoints(transaction, *store.index.checkpoints, checkpoint)

    async def edit_and_train(self, operation: Operation, edit: ExampleEdit) -> Reply:
        """A job: commits `edit` together with the resulting model, or neither."""
        store = self.checkpoint_store
        async with self._open_transaction() as transaction:
            await self.disk_worker.submit(edit, transaction)
            training, outcome = await self._train_model(transaction, is_lesson=operation == "train")
            changes = tuple(transaction.changes)
            checkpoint = Checkpoint(store.next_revision, operation, changes, training)
            await self._commit_checkpoints(transaction, *store.index.checkpoints, checkpoint)
        return outcome

    async def retrain_model(self) -> Reply:
        """A job. Its checkpoint absorbs the pending edits, so one undo reverses them with it."""
        store = self.checkpoint_store
        async with self._open_transaction() as transaction:
            training, outcome = await self._train_model(transaction)
            checkpoints = list(store.index.checkpoints)
            checkpoint = Checkpoint(store.next_revision, "retrain", (), training)
            while len(checkpoints) > 1 and checkpoints[-1].operation in EDIT_OPERATIONS:
                changes = checkpoints.pop().changes + checkpoint.changes
                checkpoint = replace(checkpoint, changes=changes)
            if not checkpoint.changes and checkpoints[-1].training.files == training.files:
                checkpoint = replace(checkpoints.pop(), training=training)  # nothing to undo
            await self._commit_checkpoints(transaction, *checkpoints, checkpoint)
        return outcome

    async def undo_operation(self) -> Reply:
        """A job: returns the examples and the model to the previous checkpoint."""
        async with self._open_transaction() as transaction:
            *earlier, previous, latest = self.checkpoint_store.index.checkpoints
            if not await self.disk_worker.submit(transaction.revert_changes, latest.changes):
                previous = replace(previous, training=STALE_TRAINING)
            await self._commit_checkpoints(transaction, *earlier, previous)
        restored_count = sum(change.is_added for change in transaction.changes)
        return {
            "kind": "undone",
            "operation": latest.operation,
            "restored": restored_count,
            "set_aside": len(transaction.changes) - restored_count,
            "folder": str(transaction.store.directory / SET_ASIDE_PREFIX),
        }

    async def purge_examples(self) -> Reply:
        """Deletes the daemon's set-aside files, and the undo history that would need them."""
        self.check_idle()
        async with self._open_transaction() as transaction:
            store, checkpoints = transaction.store, self.checkpoint_store.index.checkpoints
            files = set(await self.disk_worker.submit(store.list_purgeable_files))
            freed_mb = await self.disk_worker.submit(store.measure_files_mb, files)
            if start_index := self.checkpoint_store.find_purge_start(files):
                await self._commit_checkpoints(transaction, *checkpoints[start_index:])
            await self.disk_worker.submit(store.delete_files, files)
        return {
            "deleted": len(files),
            "freed_mb": round(freed_mb, 1),
            "purge_undo_count": start_index,
        }

    @asynccontextmanager
    async def _open_transaction(self) -> AsyncIterator[ExampleTransaction]:
        """Cancellation is left to the next start's rollback, which keeps newly written audio."""
        async with self._transaction_lock:
            transaction = await self.disk_worker.submit(
                ExampleTransaction, self.example_store, self.checkpoint_store
            )
            try:
                yield transaction
            except Exception:
                await self.disk_worker.submit(transaction.roll_back_changes)
                raise
            finally:  # also after a rollback, since a status may have listed the moved files
                self._on_change("the stored examples")

    async def _commit_checkpoints(
        self, transaction: ExampleTransaction, *checkpoints: Checkpoint
    ) -> None:
        await self.disk_worker.submit(transaction.commit_checkpoints, checkpoints)

    async def _train_model(
        self, transaction: ExampleTransaction, is_lesson: bool = False
    ) -> tuple[TrainingRecord, Reply]:
        """Trains on the transaction's active files, and stores the model for the next commit."""
        start_time, submit, store = time.monotonic(), self.disk_worker.submit, self.checkpoint_store
        base_model, settings = self._configuration.base_model, self._configuration.settings
        base_path, draft_path = store.directory / "base.aed", store.directory / "draft.aed"
        result, model_number = TrainingSuccess([], []), None
        base_digest = await submit(compute_model_digest, base_model)
        previous, previous_path = store.latest_checkpoint.training, None
        if is_lesson and previous.base_digest == base_digest and previous.model_number is not None:
            previous_path = str(store.get_model_path(previous.model_number))
        if files := await submit(transaction.list_active_files):
            await submit(create_directory, store.directory)
            await submit(base_model.save, base_path)  # its own file may have changed since loading
            request = TrainingRequest(
                str(transaction.store.directory),
                frozenset(transaction.excluded_files),
                str(base_path),
                str(draft_path),
                settings,
                previous_path,
            )
            result = await train_in_subprocess(request, self._set_progress)
        if result.classes:
            model_number = store.next_revision
            await submit(load_model, draft_path, settings.classifier)  # validates it
            await submit(move_file, draft_path, store.get_model_path(model_number))
        return TrainingRecord(base_digest, tuple(files), model_number, result.skipped_files), {
            "kind": "trained",
            "classes": [class_result.to_dict() for class_result in result.classes],
            "advice": result.advice,
            "seconds": round(time.monotonic() - start_time, 1),
        }

    def _find_taught_model(self, base_model: Model, settings: Settings) -> TaughtModel | None:
        """The latest checkpoint's model, unless it would override a newly configured base model."""
        digest, store = compute_model_digest(base_model), self.checkpoint_store
        is_same_base = digest == compute_model_digest(self._configuration.base_model)
        if store.latest_checkpoint.training.matches_base(digest) or (
            is_same_base and self._configuration.taught_model
        ):
            with suppress(UserError):
                return store.load_taught_model(settings)
        return None

    def _needs_rebuild(self, taught_model: TaughtModel | None) -> bool:
        """`taught_model` is the latest checkpoint's model, or None if that did not load."""
        training = self.checkpoint_store.latest_checkpoint.training
        return (taught_model is None and training.model_number is not None) or (
            not training.matches_base(compute_model_digest(self._configuration.base_model))
        )

    def _rebuild_if_stale(self, load_error: UserError | None = None) -> None:
        if self.lacks_taught_classes:
            cause = load_error or "there is no taught model for the configured model"
            problem = f"the taught classes are missing until retraining ends: {cause}"
            self._health_monitor.set_problem("teach", problem)
        if not self.progress and self._needs_rebuild(self._configuration.taught_model):
            log.info("adding the examples in %s to the model", self.example_store.directory)
            self.start_job(None)
        self._on_change("the stored examples")  # a reload can change their directory

    def _check_examples_exist(self, transaction: ExampleTransaction) -> None:
        """A rebuild must not lose a class, as it would if the examples' disk is not mounted."""
        store, training = transaction.store, self.checkpoint_store.latest_checkpoint.training
        files = store.list_active_files(frozenset()) + store.list_set_aside_files(frozenset())
        if missing := {*map(get_class_name, training.files)} - {*map(get_class_name, files)}:
            raise UserError(
                f"{store.directory} has no examples of {', '.join(sorted(missing))};"
                " put them back if you need those classes, and run `aed teach --retrain`"
            )

    async def _activate_latest_model(self) -> Reply | None:
        """Returns the outcome of the rebuild, if no stored model extended the base model."""
        configuration, store, outcome = self._configuration, self.checkpoint_store, None
        while True:  # a reload during the rebuild can change the base model again
            async with configuration.lock:
                taught_model = await self.disk_worker.submit(
                    self._find_taught_model, configuration.base_model, configuration.settings
                )
                if not self._needs_rebuild(taught_model):
                    configuration.set_taught_model(taught_model)
                    return outcome
            async with self._open_transaction() as transaction:
                await self.disk_worker.submit(self._check_examples_exist, transaction)
                training, outcome = await self._train_model(transaction)
                *earlier, latest = store.index.checkpoints
                await self._commit_checkpoints(
                    transaction, *earlier, replace(latest, training=training)
                )

    async def _run_job(self, job: Job | None) -> None:
        try:
            outcome = await job() if job else None
        except Exception as error:
            outcome = _report_failure(error)
        try:
            rebuild_outcome = await self._activate_latest_model()
            self._health_monitor.set_problem("teach", None)
            self.outcome = outcome or rebuild_outcome
        except Exception as error:
            self.outcome = _report_failure(error)
            effect = (
                "the previous taught model stays active"
                if self._configuration.taught_model
                else "the taught classes are missing"
            )
            self._health_monitor.set_problem("teach", f"retraining failed, so {effect}: {error}")
        self._set_progress(None)

    def _set_progress(self, progress: TrainingProgress | None) -> None:
        self.progress = progress
        self._on_change(None)


def _report_failure(error: Exception) -> Reply:
    log.error("teaching failed: %s", error, exc_info=not isinstance(error, UserError))
    return {"kind": "failed", "cause": str(error)}
