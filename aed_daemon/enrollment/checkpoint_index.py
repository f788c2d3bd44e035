"""The schema of `taught/steps.json`, which holds the undo history."""

from typing import Annotated, Any, Literal

import msgspec

from aed_daemon.legacy_formats.checkpoint_index import migrate_index

type Operation = Literal["train", "retrain", "forget", "restore", "correct", "drop"]
# These change the examples and leave the model to a later `retrain`.
EDIT_OPERATIONS = ("correct", "drop")
# `dropped` is a file that the user rejected singly: dropped, corrected to another class, or written
# by a correction that was undone. A file of an undone or interrupted lesson has no reason.
type SetAsideReason = Literal["forgotten", "dropped"]


# Field names in this module are a stored format: renaming one needs a migration.
class ExampleChange(msgspec.Struct, frozen=True):
    """`file` entered or left the training set."""

    file: str
    is_added: bool
    set_aside_file: str | None  # its path while inactive; None if it is excluded in place
    reason: SetAsideReason | None = None  # its reason while inactive


class TrainingRecord(msgspec.Struct, frozen=True):
    """A base model with `files` added. The default is any base model with nothing added."""

    base_digest: str | None = None
    files: tuple[str, ...] = ()
    model_number: int | None = None  # None if no file was usable, so that the base model runs
    # Those of `files` that gave the model no example. None if an earlier release trained it.
    skipped_files: frozenset[str] | None = None

    def matches_base(self, digest: str) -> bool:
        return self.base_digest in (None, digest)


# It matches no base model, and so causes a rebuild from the examples.
STALE_TRAINING = TrainingRecord(base_digest="")


class Checkpoint(msgspec.Struct, frozen=True):
    """The state after one operation, with the changes that undo reverses."""

    number: int = 0  # the index revision that created it
    operation: Operation = "train"
    changes: tuple[ExampleChange, ...] = ()
    training: TrainingRecord = TrainingRecord()


class CheckpointIndex(msgspec.Struct, frozen=True):
    format: Literal[3] = 3
    revision: int = 0  # incremented by each commit
    # Oldest first. The first is the state that undo cannot go beyond.
    checkpoints: Annotated[tuple[Checkpoint, ...], msgspec.Meta(min_length=1)] = (Checkpoint(),)
    # The user's own files that training skips. The daemon never moves them.
    excluded_files: frozenset[str] = frozenset()
    # By the file's path while inactive.
    set_aside_reasons: dict[str, SetAsideReason] = msgspec.field(default_factory=dict)


def decode_index(content: bytes) -> CheckpointIndex:
    """Reads any released format. Raises `msgspec.DecodeError`."""
    try:
        index = migrate_index(msgspec.json.decode(content, type=dict[str, Any]))
    except (LookupError, TypeError) as error:
        raise msgspec.DecodeError(f"a field is missing or invalid: {error}") from error
    return msgspec.convert(index, CheckpointIndex)
