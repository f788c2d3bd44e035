"""Reads users' recordings as the mono waveforms that simulated sources play."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soxr

from aed_daemon.array_types import FloatArray
from aed_daemon.config.schema import Settings
from aed_daemon.datasets.discovery import LabelledRecording, find_sources, list_audio_files
from aed_daemon.datasets.example import Recording, find_active_span
from aed_daemon.datasets.loader import read_noise, read_sources
from aed_daemon.dsp.clip_segmentation import find_loudest_span
from aed_daemon.errors import InputFileError
from aed_daemon.progress import ProgressCallback, ignore_progress, track_progress

MAX_WAVEFORM_BYTES = 2 << 30  # three hours at 48 kHz
MIN_RECORDING_S = 0.25
# A clip is cut from its background, which would otherwise start and stop with a click.
FADE_S = 0.002


@dataclass(frozen=True)
class Clip:
    name: str
    waveform: FloatArray  # (samples,)


def read_clips(
    dataset_paths: Sequence[Path], settings: Settings, progress: ProgressCallback = ignore_progress
) -> list[Clip]:
    """The loudest event of each example that `aed train` would read, in order of path and time."""
    clips, byte_count = [], 0
    sources = sorted(find_sources(dataset_paths), key=lambda source: source.path.resolve())
    for source in track_progress(sources, "Reading", progress):
        if isinstance(source, LabelledRecording) and not source.labels:
            continue
        # The parts of a long sound have one origin, and only the first of them is a clip.
        examples = {
            example.origin: example for example in read_sources([source], settings).examples[::-1]
        }
        for example in reversed(examples.values()):
            span = find_loudest_span(example.audio, example.sample_rate)
            waveform = _convert_waveform(example.audio[:, span], example.sample_rate, settings)
            if waveform.size and np.ptp(waveform):
                clips.append(Clip(example.label, _apply_fades(waveform, settings.audio.rate)))
                _check_size(byte_count := byte_count + waveform.nbytes, source.path)
    if dataset_paths and not clips:
        raise InputFileError(f"{dataset_paths[0]} has no labelled sound")
    return clips


def select_subset(clips: Sequence[Clip], percent_range: tuple[float, float]) -> list[Clip]:
    """That part of each class. Ranges that do not overlap select disjoint clips."""
    clips_by_class = defaultdict(list)
    for clip in clips:
        clips_by_class[clip.name.casefold()].append(clip)
    selected: list[Clip] = []
    for members in clips_by_class.values():
        start, stop = (round(percent * len(members) / 100) for percent in percent_range)
        selected += members[start:stop]
    if clips and not selected:
        low, high = percent_range
        raise InputFileError(f"the subset {low:g}:{high:g} holds no clip; widen it, or add clips")
    return selected


def read_waveforms(input_paths: Sequence[Path], settings: Settings) -> list[FloatArray]:
    """The active part of each file's first minute. A path is a file or a directory of them."""
    waveforms, byte_count = [], 0
    for path, recording in _read_recordings(input_paths, settings):
        audio = recording.audio[:, find_active_span(recording)]
        waveform = _convert_waveform(audio, recording.sample_rate, settings)
        if len(waveform) < MIN_RECORDING_S * settings.audio.rate or not np.ptp(waveform):
            raise InputFileError(f"{path} is silent, or has under {MIN_RECORDING_S} s of sound")
        waveforms.append(_apply_fades(waveform, settings.audio.rate))
        _check_size(byte_count := byte_count + waveform.nbytes, path)
    return waveforms


def _read_recordings(paths: Sequence[Path], settings: Settings) -> Iterator[tuple[Path, Recording]]:
    for input_path in paths:
        if not (files := list_audio_files(input_path)):
            raise InputFileError(f"{input_path} has no audio file")
        yield from ((path, read_noise([path], settings)[0]) for path in files)


def _convert_waveform(audio: FloatArray, sample_rate: int, settings: Settings) -> FloatArray:
    """The loudest of (channels, samples), since their mean would be comb-filtered."""
    channel = audio[audio.var(axis=1).argmax()]
    waveform: FloatArray = soxr.resample(channel - channel.mean(), sample_rate, settings.audio.rate)
    return waveform


def _apply_fades(waveform: FloatArray, sample_rate: int) -> FloatArray:
    samples = np.arange(1, len(waveform) + 1, dtype=np.float32)
    gains: FloatArray = np.minimum(np.minimum(samples, samples[::-1]) / (FADE_S * sample_rate), 1)
    return waveform * gains


def _check_size(byte_count: int, path: Path) -> None:
    if byte_count > MAX_WAVEFORM_BYTES:
        raise InputFileError(
            f"the recordings up to {path} take over {MAX_WAVEFORM_BYTES >> 30} GB of memory;"
            " simulate several scenes with a part of them in each"
        )
