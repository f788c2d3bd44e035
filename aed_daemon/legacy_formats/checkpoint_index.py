"""Migrations of `taught/steps.json`: format 1 is release 0.1.0's, and format 2 is 0.2.0's."""

import re
from itertools import pairwise
from pathlib import PurePosixPath
from typing import Any

type JsonObject = dict[str, Any]

_SET_ASIDE_PREFIX = ".set-aside/"
_FORMAT_1_MAX_STEPS = 50
_CAPTURED_FILE_NAME = re.compile(r"\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d_[^-]*-\d+\.wav")


def migrate_index(index: JsonObject) -> JsonObject:
    """Returns it in format 3. Raises LookupError or TypeError if it is damaged."""
    if index["format"] == 1:
        index = _migrate_format_1(index["steps"])
    if index["format"] == 2:
        index = _migrate_format_2(index)
    return index


def _migrate_format_1(steps: list[JsonObject]) -> JsonObject:
    """Format 1 lists each training's files, so the changes are the differences between lists."""
    checkpoints = [
        {
            "number": step["number"],
            "operation": "train",
            "changes": _compute_changes(previous["files"], step["files"]),
            "training": {
                "base_digest": step["base"],
                "files": step["files"],
                "model_number": step["number"] if step["has_model"] else None,
            },
        }
        for previous, step in pairwise([{"files": []}, *steps])
    ]
    if len(steps) < _FORMAT_1_MAX_STEPS:  # otherwise the start of the history may be missing
        checkpoints.insert(0, {"number": 0, "operation": "train", "changes": []})
    return {"format": 2, "revision": checkpoints[-1]["number"], "checkpoints": checkpoints}


def _compute_changes(before: list[str], after: list[str]) -> list[JsonObject]:
    added, removed = sorted({*after} - {*before}), sorted({*before} - {*after})
    # A correction deleted the old file, so undo takes the audio from the event's new file.
    successors = {
        name: file
        for file in added
        if _CAPTURED_FILE_NAME.fullmatch(name := PurePosixPath(file).name)
    }
    remaining_classes = {PurePosixPath(file).parts[0] for file in after}
    changes: list[JsonObject] = []
    for file in removed:
        path = PurePosixPath(file)
        is_dropped = path.name in successors or path.parts[0] in remaining_classes
        changes.append(
            {
                "file": file,
                "is_added": False,
                "set_aside_file": _SET_ASIDE_PREFIX + successors.get(path.name, file),
                "reason": "dropped" if is_dropped else "forgotten",
            }
        )
    return changes + [
        {"file": file, "is_added": True, "set_aside_file": _SET_ASIDE_PREFIX + file}
        for file in added
    ]


def _migrate_format_2(index: JsonObject) -> JsonObject:
    """Format 2 does not store why a file is set aside, so the undo history is replayed."""
    reasons: dict[str, str] = {}
    for checkpoint in index["checkpoints"]:
        operation = checkpoint["operation"]
        for change in checkpoint["changes"]:
            file = change["set_aside_file"] or change["file"]
            if change["is_added"]:
                is_correction = operation in ("correct", "retrain")
                change["reason"] = reasons.pop(file, "dropped" if is_correction else None)
            else:
                reason = "forgotten" if operation == "forget" else "dropped"
                reasons[file] = change.setdefault("reason", reason)
    return index | {"format": 3, "set_aside_reasons": reasons}
