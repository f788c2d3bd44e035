"""The keys of `teach.status` that describe the stored examples and the undo history."""

from collections import defaultdict
from collections.abc import Collection

from aed_daemon.classification.class_names import normalize_name
from aed_daemon.classification.model import Model
from aed_daemon.enrollment.checkpoint_index import TrainingRecord
from aed_daemon.enrollment.checkpoint_store import CheckpointStore
from aed_daemon.enrollment.example_store import ExampleStore, get_class_name
from aed_daemon.enrollment.example_transaction import filter_restorable_files
from aed_daemon.service.command_registry import Reply


def read_store_status(
    store: ExampleStore, checkpoint_store: CheckpointStore, model: Model | None
) -> Reply:
    """`model` is the active one, or None while it lacks the last training. Blocks on I/O."""
    index = checkpoint_store.index
    checkpoint, undo_count = index.checkpoints[-1], len(index.checkpoints) - 1
    active_files = store.list_active_files(index.excluded_files)
    set_aside_files = store.list_set_aside_files(index.excluded_files)
    learnt_files = _find_learnt_files(checkpoint.training, model) if model else set()
    purgeable_files = set(store.list_purgeable_files())
    restorable_files = set(filter_restorable_files(set_aside_files, index.set_aside_reasons))
    undo_classes = {get_class_name(change.file) for change in checkpoint.changes}
    return {
        "examples": _group_by_class(active_files, learnt=learnt_files),
        "set_aside": _group_by_class(
            set_aside_files, purgeable=purgeable_files, restorable=restorable_files
        ),
        "untrained": set(active_files) != set(checkpoint.training.files),
        "can_undo": undo_count > 0,
        "undo_operation": checkpoint.operation if undo_count else None,
        "undo_classes": sorted(undo_classes) if undo_count else [],
        "undo_count": undo_count,
        "purge_undo_count": checkpoint_store.find_purge_start(purgeable_files),
        "folder": str(store.directory),
        "used_mb": round(store.measure_used_mb(), 1),
        "set_aside_mb": round(store.measure_files_mb(purgeable_files), 1),
        "quota_mb": store.quota_mb,
    }


def _find_learnt_files(training: TrainingRecord, model: Model) -> set[str]:
    if training.skipped_files is not None:
        return set(training.files) - training.skipped_files
    classes = {name.casefold() for name in model.example_counts}
    return {
        file
        for file in training.files
        if normalize_name(get_class_name(file)).casefold() in classes
    }


def _group_by_class(files: list[str], **files_by_flag: Collection[str]) -> list[Reply]:
    entries = defaultdict(list)
    for file in files:
        flags = {flag: file in flagged_files for flag, flagged_files in files_by_flag.items()}
        entries[get_class_name(file)].append({"file": file, **flags})
    return [{"name": name, "files": class_entries} for name, class_entries in entries.items()]
