"""Reversible changes to the training set.

A file that the daemon owns leaves the training set by a move to the set-aside directory. Any other
file stays where it is and is listed as excluded. Each move is logged before it is made, so that an
uncommitted transaction is rolled back after an error, and at the next start after a crash.
"""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePosixPath

from aed_daemon.datasets.captured_wav import encode_captured_wav
from aed_daemon.enrollment.checkpoint_index import Checkpoint, ExampleChange, SetAsideReason
from aed_daemon.enrollment.checkpoint_store import CheckpointStore
from aed_daemon.enrollment.example_capture import CapturedExample
from aed_daemon.enrollment.example_store import (
    SET_ASIDE_PREFIX,
    ExampleStore,
    find_class_files,
    get_class_name,
    get_event_key,
    make_file_name,
    select_class_files,
)
from aed_daemon.errors import RequestError, StorageError
from aed_daemon.storage.atomic_write import write_atomically


def roll_back_moves(store: ExampleStore, checkpoint_store: CheckpointStore) -> None:
    """Reverses the uncommitted moves, which sets aside any newly written example."""
    for source, target in reversed(checkpoint_store.read_logged_moves()):
        store.move_file(target, source)
    checkpoint_store.clear_logged_moves()


def filter_restorable_files(files: list[str], reasons: Mapping[str, SetAsideReason]) -> list[str]:
    """Of the set-aside `files`, each class's forgotten ones, or else those with no reason."""
    forgotten_classes = {get_class_name(file) for file in files if reasons.get(file) == "forgotten"}
    return [
        file
        for file in files
        if reasons.get(file) == ("forgotten" if get_class_name(file) in forgotten_classes else None)
    ]


class ExampleTransaction:
    """End it with `commit_checkpoints` or `roll_back_changes`. Every method blocks on I/O."""

    def __init__(self, store: ExampleStore, checkpoint_store: CheckpointStore) -> None:
        roll_back_moves(store, checkpoint_store)  # in case an earlier rollback failed
        self.store, self._checkpoint_store = store, checkpoint_store
        self.changes: list[ExampleChange] = []
        self.excluded_files = set(checkpoint_store.index.excluded_files)
        self._reasons = dict(checkpoint_store.index.set_aside_reasons)
        self._written_files: list[str] = []

    def list_active_files(self) -> list[str]:
        return self.store.list_active_files(frozenset(self.excluded_files))

    def add_examples(
        self,
        name: str,
        examples: Iterable[CapturedExample],
        undo_reason: SetAsideReason | None = None,
    ) -> None:
        """Adds them to class `name`. An event stored under another class is set aside there."""
        active_files = self.list_active_files()
        directory = next(map(get_class_name, find_class_files(name, active_files)), name)
        contents = {}
        for captured in examples:
            file = f"{directory}/{make_file_name(captured.event)}"
            for other_file in active_files:
                if other_file != file and get_event_key(other_file) == get_event_key(file):
                    self._set_aside_file(other_file, "dropped")
            if file not in active_files and not self._activate_file(file, SET_ASIDE_PREFIX + file):
                contents[file] = encode_captured_wav(captured.example, captured.is_correction)
        self._check_quota(sum(map(len, contents.values())) / 1e6)
        for file, content in contents.items():
            self._write_file(file, content, undo_reason)

    def drop_file(self, file: str) -> None:
        if file not in self.list_active_files():
            raise RequestError(f"there is no example {file!r} in {self.store.directory}")
        self._set_aside_file(file, "dropped")

    def forget_class(self, name: str) -> None:
        for file in select_class_files(name, self.list_active_files(), "taught"):
            self._set_aside_file(file, "forgotten")

    def restore_class(self, name: str, include_all: bool) -> None:
        """Skips events that are active already, such as those corrected to another class."""
        active_keys = set(map(get_event_key, self.list_active_files()))
        set_aside_files = self.store.list_set_aside_files(frozenset(self.excluded_files))
        files = select_class_files(name, set_aside_files, "set-aside")
        if not include_all and not (files := filter_restorable_files(files, self._reasons)):
            raise RequestError(
                f"{name!r} has only set-aside examples that were dropped or corrected;"
                " `--restore --all` restores those too"
            )
        for file in files:
            if (key := get_event_key(file)) is None or key not in active_keys:
                active_keys.add(key)
                target = PurePosixPath(file.removeprefix(SET_ASIDE_PREFIX))
                if file.startswith(SET_ASIDE_PREFIX):
                    self._activate_file(str(target.with_stem(key or target.stem)), file)
                else:
                    self._activate_file(file, None)
        if not self.changes:
            raise RequestError(f"each set-aside example of {name!r} has an active copy already")

    def revert_changes(self, changes: Sequence[ExampleChange]) -> bool:
        """Returns False if a file that should come back no longer exists."""
        is_complete = True
        for change in reversed(changes):
            if change.is_added:
                self._set_aside_file(change.file, change.reason, change.set_aside_file)
            else:
                is_complete &= self._activate_file(change.file, change.set_aside_file)
        return is_complete

    def commit_checkpoints(self, checkpoints: Sequence[Checkpoint]) -> None:
        reasons = {
            file: reason for file, reason in self._reasons.items() if self.store.has_file(file)
        }
        self._checkpoint_store.commit_index(checkpoints, frozenset(self.excluded_files), reasons)

    def roll_back_changes(self) -> None:
        """Removes the files that this transaction wrote: their audio is still in memory."""
        self.store.delete_files(self._written_files)
        roll_back_moves(self.store, self._checkpoint_store)

    def _write_file(self, file: str, content: bytes, undo_reason: SetAsideReason | None) -> None:
        if not self.store.is_linked(file):  # nothing is ever moved out of a linked directory
            self._checkpoint_store.log_move(SET_ASIDE_PREFIX + file, file)
        self._written_files.append(file)
        write_atomically(self.store.directory / file, content)
        self.excluded_files.discard(file)
        self.changes.append(ExampleChange(file, True, SET_ASIDE_PREFIX + file, undo_reason))

    def _set_aside_file(
        self, file: str, reason: SetAsideReason | None, target: str | None = None
    ) -> None:
        if not self.store.has_file(file):
            return
        if self.store.is_owned(file):
            target = target or SET_ASIDE_PREFIX + file
            while self.store.has_file(target):
                target = target.removesuffix(".wav") + "+.wav"
            self._move_file(file, target)
        else:
            target = None
            self.excluded_files.add(file)
        self._reasons.pop(target or file, None)
        if reason:
            self._reasons[target or file] = reason
        self.changes.append(ExampleChange(file, False, target, reason))

    def _activate_file(self, file: str, source: str | None) -> bool:
        """Returns False if neither `file` nor `source` exists."""
        if self.store.has_file(file):
            if file in self.excluded_files:
                self.changes.append(ExampleChange(file, True, None, self._reasons.pop(file, None)))
        elif source and self.store.has_file(source):
            self._move_file(source, file)
            self.changes.append(ExampleChange(file, True, source, self._reasons.pop(source, None)))
        self.excluded_files.discard(file)
        return self.store.has_file(file)

    def _move_file(self, source: str, target: str) -> None:
        self._checkpoint_store.log_move(source, target)
        self.store.move_file(source, target)

    def _check_quota(self, required_mb: float) -> None:
        store = self.store
        if required_mb and (used_mb := store.measure_used_mb()) + required_mb > store.quota_mb:
            purgeable_mb = store.measure_files_mb(store.list_purgeable_files())
            raise StorageError(
                f"{required_mb:.1f} MB more would exceed the quota of {store.quota_mb:g} MB;"
                f" {used_mb:.1f} MB are used, {purgeable_mb:.1f} MB of them by set-aside examples."
                " Delete those with `aed teach --purge`, or raise [teach] quota_mb"
            )
