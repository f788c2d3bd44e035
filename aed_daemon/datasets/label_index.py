"""Assigns a dataset's label files, and the rows of its tables, to its recordings."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path, PurePath, PureWindowsPath

from aed_daemon.audio.file_source import AUDIO_SUFFIXES
from aed_daemon.classification.class_names import normalize_name
from aed_daemon.datasets.label_files import LABEL_SUFFIXES, Label, read_labels, sort_labels
from aed_daemon.datasets.label_tables import NoLabelsError
from aed_daemon.datasets.pose_files import POSE_SUFFIX
from aed_daemon.errors import InputFileError

METADATA_DIRECTORY_PATTERN = re.compile(r"(meta|metadata|labels|annotations)(_\w+)?", re.IGNORECASE)
RAVEN_SUFFIX_PATTERN = re.compile(r"\.table\.\d+\.selections$")


@dataclass
class LabelIndex:
    labels: dict[Path, list[Label]] = field(default_factory=dict)  # by recording
    unmatched: list[str] = field(default_factory=list)  # labels that have no recording
    table_errors: list[InputFileError] = field(default_factory=list)  # of possible tables


def index_labels(root: Path, files: Sequence[Path], recordings: Sequence[Path]) -> LabelIndex:
    """A recording's own label file takes precedence over tables that cover several recordings."""
    recordings_by_stem = defaultdict(list)
    for recording in recordings:
        recordings_by_stem[_get_stem(recording)].append(recording)
    index, sidecar_paths = LabelIndex(), dict[Path, Path]()
    table_labels = defaultdict[Path, list[Label]](list)
    for path in (path for path in files if path.suffix.lower() in LABEL_SUFFIXES):
        if path.name.lower().endswith(POSE_SUFFIX):
            continue
        top_level = path.relative_to(root).parts[0]
        is_metadata = path.parent != root and bool(METADATA_DIRECTORY_PATTERN.fullmatch(top_level))
        is_dataset_level = path.parent == root or is_metadata
        namesakes = recordings_by_stem[_get_stem(path.with_suffix(""))]
        owners = [
            namesake for namesake in namesakes if is_metadata or namesake.parent == path.parent
        ]
        # Any other .txt is more likely a README, a list of credits or a system's output.
        may_be_table = path.suffix.lower() != ".txt" or bool(
            re.fullmatch(r"meta|labels|.*selections", path.stem, re.IGNORECASE)
        )
        try:
            labels = read_labels(path)
        except InputFileError as error:
            is_transcript = isinstance(error, NoLabelsError) and not is_dataset_level
            if owners and not is_transcript:
                raise
            if may_be_table and is_dataset_level:
                index.table_errors.append(error)
            continue
        labels_by_file = defaultdict(list)
        for label in labels:
            labels_by_file[label.file].append(label)
        if owners and len(labels_by_file) <= 1:
            labels = _strip_file_names(labels)
            for recording in _select_closest(path.parent, owners):
                if index.labels.setdefault(recording, labels) != labels:
                    raise InputFileError(
                        f"{sidecar_paths[recording]} and {path} both label {recording}; remove one"
                    )
                sidecar_paths[recording] = path
        elif owners or may_be_table:
            for file, rows in labels_by_file.items():
                if listed := _resolve_listed_file(file, path, recordings_by_stem):
                    table_labels[listed] += rows
                else:
                    index.unmatched.append(f"{file} in {path}" if file else str(path))
        elif labels:
            index.unmatched.append(str(path))
    for recording, labels in table_labels.items():
        index.labels.setdefault(recording, _strip_file_names(labels))
    return index


def _get_stem(path: PurePath) -> str:
    """The key that `x`, `x.wav` and Raven's `x.Table.1.selections` share."""
    name = path.stem if path.suffix.lower() in AUDIO_SUFFIXES else path.name
    return RAVEN_SUFFIX_PATTERN.sub("", normalize_name(name).casefold())


def _strip_file_names(labels: list[Label]) -> list[Label]:
    return sort_labels(replace(label, file="") for label in labels if label.name)


def _count_shared_directories(directory: PurePath, recording: Path) -> int:
    """The number of trailing path components that are equal."""
    pairs = zip(directory.parts[::-1], recording.absolute().parent.parts[::-1], strict=False)
    return len(list(takewhile(lambda pair: pair[0].casefold() == pair[1].casefold(), pairs)))


def _select_closest(directory: PurePath, recordings: list[Path]) -> list[Path]:
    counts = [_count_shared_directories(directory, recording) for recording in recordings]
    return [
        recording
        for recording, count in zip(recordings, counts, strict=True)
        if count == max(counts)
    ]


def _resolve_listed_file(
    file: str, table: Path, recordings_by_stem: dict[str, list[Path]]
) -> Path | None:
    listed = PureWindowsPath(file)  # which accepts both kinds of slash
    candidates = _select_closest(listed.parent, recordings_by_stem[_get_stem(listed)])
    if listed.parent.name and not listed.root:  # an absolute path predates a move of the dataset
        candidates = [
            candidate
            for candidate in candidates
            if _count_shared_directories(listed.parent, candidate)
        ]
    candidates = [
        candidate for candidate in candidates if candidate.name == listed.name
    ] or candidates
    candidates = [
        candidate for candidate in candidates if candidate.parent == table.parent
    ] or candidates
    if len(candidates) > 1:
        raise InputFileError(
            f"{table} lists {file}, which matches both {candidates[0]} and {candidates[1]};"
            " list it with its directory and suffix"
        )
    return candidates[0] if candidates else None
