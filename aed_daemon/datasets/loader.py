"""Reads a dataset's audio into examples."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from aed_daemon.array_types import FloatArray
from aed_daemon.audio.file_source import AudioFile
from aed_daemon.classification.class_names import validate_new_class_name
from aed_daemon.config.schema import MAX_MICROPHONES, ArraySettings, Settings
from aed_daemon.datasets.captured_wav import read_captured_wav
from aed_daemon.datasets.discovery import (
    ClipSource,
    LabelledRecording,
    Source,
    find_sources,
    list_audio_files,
)
from aed_daemon.datasets.example import (
    Example,
    Recording,
    extract_clip_examples,
    split_into_examples,
)
from aed_daemon.datasets.label_alignment import align_labels, detect_spans, find_background_spans
from aed_daemon.datasets.label_files import Label
from aed_daemon.datasets.label_matching import Span
from aed_daemon.datasets.separated_examples import read_separated_examples
from aed_daemon.errors import InputFileError, UserError
from aed_daemon.frontend.channel_monitor import MAX_SAMPLE_VALUE
from aed_daemon.progress import ProgressCallback, ignore_progress, track_progress
from aed_daemon.protocol.messages import UNKNOWN_LABEL

log = logging.getLogger(__name__)

# A longer clip with at least this many detected events gives one example for each.
MIN_SERIES_S, MIN_SERIES_EVENTS = 10.0, 3
MAX_CLIP_S = 600.0
MAX_EXAMPLE_BYTES = 4 << 30
# More of one noise recording adds no information.
MAX_NOISE_S = 60.0
# A label may end this long after its recording, as a selection dragged past the end does.
MAX_LABEL_OVERRUN_S = 1.0


@dataclass(frozen=True)
class Dataset:
    examples: list[Example]
    noise: list[Recording]  # the recordings whose label files are empty


def read_dataset(
    input_paths: Sequence[Path],
    settings: Settings | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Dataset:
    sources = find_sources(input_paths)
    for source in sources:  # before any audio is decoded
        _validate_class_names(source)
    return read_sources(sources, settings or Settings(), progress)


def read_sources(
    sources: Sequence[Source], settings: Settings, progress: ProgressCallback = ignore_progress
) -> Dataset:
    dataset = Dataset([], [])
    for source in track_progress(sources, "Reading", progress):
        if isinstance(source, LabelledRecording) and not source.labels:
            dataset.noise.extend(read_noise([source.path], settings))
            continue
        for example in _read_examples(source, settings):
            if np.ptp(example.audio, axis=1).any():
                dataset.examples.append(example)
            else:
                log.warning("skipped %s: it is digital silence", example.origin)
    return dataset


def read_clip(path: Path, settings: Settings) -> Recording:
    """Also reads a pipe, whose duration is unknown in advance."""
    if not path.is_file() or read_duration_s(path) <= MAX_CLIP_S:
        [clip] = read_spans(path, [(0, MAX_CLIP_S + 1)], settings)
        if clip.audio.shape[1] <= MAX_CLIP_S * clip.sample_rate:
            return clip
    raise InputFileError(
        f"{path} is over {MAX_CLIP_S / 60:g} minutes, too long for a clip;"
        " give it a label file, or use `aed replay`"
    )


def read_noise(input_paths: Sequence[Path], settings: Settings) -> list[Recording]:
    """Each path is a recording of the robot's own noise, or a directory of them."""
    noise = []
    for input_path in input_paths:
        if not (paths := list_audio_files(input_path)):
            raise InputFileError(f"{input_path} has no audio file; give a recording of the noise")
        noise += [read_spans(path, [(0, MAX_NOISE_S)], settings)[0] for path in paths]
    return noise


def read_spans(path: Path, spans: Sequence[Span], settings: Settings) -> list[Recording]:
    """The microphone channels in each span, from one pass over the file."""
    with AudioFile(path) as file:
        array = adapt_array(settings.array, file.channel_count, str(path))
        channels = list(array.select_microphones(file.channel_count))
        bounds = np.round(np.array(spans) * file.sample_rate).astype(int)
        chunks: list[list[FloatArray]] = [[np.zeros((len(channels), 0), np.float32)] for _ in spans]
        position, byte_count = file.seek(max(int(bounds.min()), 0)), 0
        for block in file.read_blocks():
            is_in_block = (bounds[:, 0] < position + len(block)) & (bounds[:, 1] > position)
            for index in np.flatnonzero(is_in_block):
                start, stop = bounds[index] - position
                chunks[index].append(block[max(start, 0) : stop].T[channels])
                byte_count += chunks[index][-1].nbytes
            if byte_count > MAX_EXAMPLE_BYTES:
                raise InputFileError(
                    f"the labels of {path} cover over {MAX_EXAMPLE_BYTES >> 30} GB of audio,"
                    " and examples are held in memory; train on a part of them, then use --add-to"
                )
            if (position := position + len(block)) >= bounds.max():
                break
    recordings = []
    while chunks:  # frees each span's chunks once they are joined
        audio = np.concatenate(chunks.pop(), axis=1)
        if not np.all(np.abs(audio) < MAX_SAMPLE_VALUE):
            raise InputFileError(f"{path} has samples that are NaN or far beyond full scale")
        recordings.append(Recording(audio, file.sample_rate))
    return recordings[::-1]


def adapt_settings_to_file(settings: Settings, path: Path) -> Settings:
    with AudioFile(path) as file:
        return replace(settings, array=adapt_array(settings.array, file.channel_count, str(path)))


def read_duration_s(path: Path) -> float:
    with AudioFile(path) as file:
        return file.sample_count / file.sample_rate


def validate_label_bounds(source: LabelledRecording, duration_s: float) -> None:
    for label in source.labels:
        if label.onset_s >= duration_s or label.offset_s > duration_s + MAX_LABEL_OVERRUN_S:
            raise InputFileError(
                f"{source.path} lasts {duration_s:.1f} s but has a label from {label.onset_s:g} to"
                f" {label.offset_s:g}; give times in seconds, for this recording"
            )


def adapt_array(array: ArraySettings, channel_count: int, origin: str) -> ArraySettings:
    """Audio with fewer channels than the array, such as a mono clip, is used without a map."""
    required_count = max(array.channels) + 1 if array.channels else len(array.positions or ())
    if not required_count and channel_count > MAX_MICROPHONES:
        raise InputFileError(
            f"{origin} has {channel_count} channels;"
            f" select at most {MAX_MICROPHONES} with [array] channels"
        )
    return array if channel_count >= required_count else ArraySettings()


def _validate_class_names(source: Source) -> None:
    if isinstance(source, ClipSource):
        names = {source.label}
    else:
        names = {label.name for label in source.labels if label.name.casefold() != UNKNOWN_LABEL}
    try:
        for name in names:
            validate_new_class_name(name)
    except UserError as error:
        raise InputFileError(f"{source.path}: {error}") from error


def _read_examples(source: Source, settings: Settings) -> list[Example]:
    path = source.path
    if isinstance(source, ClipSource) and (captured := read_captured_wav(path, source.label)):
        return [captured]
    duration_s, separated = read_duration_s(path), dict[int, Example]()
    if isinstance(source, LabelledRecording):
        validate_label_bounds(source, duration_s)
        labels = source.labels
        file_settings = adapt_settings_to_file(settings, path)
        spans = align_labels(labels, detect_spans(path, file_settings))
        separated = read_separated_examples(path, labels, file_settings)
    else:
        is_long = duration_s > MIN_SERIES_S
        spans = detect_spans(path, adapt_settings_to_file(settings, path)) if is_long else []
        if len(spans) < MIN_SERIES_EVENTS:
            return extract_clip_examples(source.label, read_clip(path, settings), str(path))
        labels = [Label(*span, source.label) for span in spans]
    audio = read_spans(path, [*spans, *find_background_spans(spans, duration_s)], settings)
    # An `unknown` label, as `aed record` writes it, marks neither an example nor background.
    return [
        example
        for index, (label, event, background) in enumerate(
            zip(labels, audio, audio[len(spans) :], strict=False)
        )
        if label.name.casefold() != UNKNOWN_LABEL and event.audio.size
        for example in (
            [separated[index]]
            if index in separated
            else split_into_examples(
                label.name, event, background.audio, f"{path} at {label.onset_s:.2f} s"
            )
        )
    ]
