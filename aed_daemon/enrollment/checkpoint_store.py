"""The `taught/` directory: the checkpoint index, its model files and the rollback log."""

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from aed_daemon.classification.model import load_model
from aed_daemon.config.schema import Settings
from aed_daemon.enrollment.checkpoint_index import (
    STALE_TRAINING,
    Checkpoint,
    CheckpointIndex,
    SetAsideReason,
    decode_index,
)
from aed_daemon.service.configuration_manager import TaughtModel
from aed_daemon.storage.atomic_write import translate_write_errors, write_atomically

log = logging.getLogger(__name__)

MAX_CHECKPOINTS = 100
# A model file only caches a training: undo beyond this many trains again.
MAX_MODEL_FILES = 5


class CheckpointStore:
    """Replacing the index file is the commit point of every operation."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._index_path = directory / "steps.json"
        try:
            self.index = decode_index(self._index_path.read_bytes())
        except FileNotFoundError, NotADirectoryError:
            self.index = CheckpointIndex()
        except (OSError, ValueError, msgspec.DecodeError) as error:
            log.warning("cannot read %s (%s); retraining on the examples", self._index_path, error)
            self.index = CheckpointIndex(checkpoints=(Checkpoint(training=STALE_TRAINING),))

    @property
    def latest_checkpoint(self) -> Checkpoint:
        return self.index.checkpoints[-1]

    @property
    def can_undo(self) -> bool:
        return len(self.index.checkpoints) > 1

    @property
    def next_revision(self) -> int:
        return self.index.revision + 1

    def get_model_path(self, model_number: int) -> Path:
        return self.directory / f"{model_number}.aed"

    def load_taught_model(self, settings: Settings) -> TaughtModel | None:
        """The latest checkpoint's model, or None if it has none. Raises UserError."""
        if not (model_number := self.latest_checkpoint.training.model_number):
            return None
        path = self.get_model_path(model_number)
        return TaughtModel(load_model(path, settings.classifier), path)

    def find_purge_start(self, purged_files: set[str]) -> int:
        """The index of the last checkpoint whose undo needs one of `purged_files`, or else 0."""
        return max(
            (
                index
                for index, checkpoint in enumerate(self.index.checkpoints)
                for change in checkpoint.changes
                if not change.is_added and change.set_aside_file in purged_files
            ),
            default=0,
        )

    def commit_index(
        self,
        checkpoints: Sequence[Checkpoint],
        excluded_files: frozenset[str],
        set_aside_reasons: dict[str, SetAsideReason],
    ) -> None:
        index = CheckpointIndex(
            revision=self.next_revision,
            checkpoints=tuple(checkpoints[-MAX_CHECKPOINTS:]),
            excluded_files=excluded_files,
            set_aside_reasons=set_aside_reasons,
        )
        write_atomically(self._index_path, msgspec.json.encode(index, order="deterministic"))
        self.index = index
        with suppress(OSError):  # the commit stands, and the next one cleans up
            self._delete_unused_files()

    def log_move(self, source: str, target: str) -> None:
        """Records a move durably before it is made."""
        if not (path := self._rollback_log_path).exists():
            write_atomically(path, b"")
        with translate_write_errors(path), path.open("ab") as file:
            file.write(msgspec.json.encode((source, target)) + b"\n")
            file.flush()
            os.fsync(file.fileno())

    def read_logged_moves(self) -> list[tuple[str, str]]:
        """The moves since the last commit, oldest first."""
        moves = []
        # A power loss can corrupt only the last line, whose move had not started.
        with suppress(FileNotFoundError, NotADirectoryError, msgspec.DecodeError):
            for line in self._rollback_log_path.read_bytes().splitlines():
                moves.append(msgspec.json.decode(line, type=tuple[str, str]))
        return moves

    def clear_logged_moves(self) -> None:
        if (path := self._rollback_log_path).exists():
            with translate_write_errors(path):
                path.unlink()

    @property
    def _rollback_log_path(self) -> Path:
        """Named by revision, so that a commit atomically makes the log obsolete."""
        return self.directory / f"rollback-{self.index.revision}.jsonl"

    def _delete_unused_files(self) -> None:
        numbers = [checkpoint.training.model_number for checkpoint in self.index.checkpoints]
        retained = list(dict.fromkeys(filter(None, numbers)))[-MAX_MODEL_FILES:]
        paths = {*self.directory.glob("[0-9]*.aed"), *self.directory.glob("rollback-*.jsonl")}
        for path in paths - set(map(self.get_model_path, retained)):
            path.unlink()
