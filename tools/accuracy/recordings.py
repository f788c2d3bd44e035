"""The references and geometries of the real recordings of talkers."""

import json
from collections.abc import Iterator
from pathlib import Path

from aed_daemon.config.schema import ArraySettings, Settings
from aed_daemon.datasets.discovery import LabelledRecording, list_audio_files
from aed_daemon.datasets.label_files import Label, LabelDirection
from aed_daemon.simulation.planner import TALKER_LABEL

RESPEAKER_POSITIONS = tuple(
    (0.02285 * x, 0.02285 * y, 0.0) for x, y in ((1, 1), (-1, 1), (-1, -1), (1, -1))
)
# The recordings have no time labels. By their levels, this span is speech in all of them.
RESPEAKER_SPEECH_S = 0.5, 4.5


def list_aira_recordings(directory: Path) -> Iterator[tuple[LabelledRecording, Settings]]:
    for path in list_audio_files(directory):
        metadata = json.loads(path.with_suffix(".json").read_text())
        labels = [
            _make_label(reference["onset"], reference["offset"], reference["azimuth_deg"])
            for reference in metadata["references"]
        ]
        array = ArraySettings(positions=tuple(map(tuple, metadata["positions"])))
        yield LabelledRecording(path, labels), Settings(array=array)


def list_respeaker_recordings(directory: Path) -> Iterator[tuple[LabelledRecording, Settings]]:
    """The files are named as `azimuth180+225-50cm`."""
    settings = Settings(array=ArraySettings(positions=RESPEAKER_POSITIONS))
    for path in list_audio_files(directory):
        azimuths = path.stem.removeprefix("azimuth").partition("-")[0].split("+")
        labels = [_make_label(*RESPEAKER_SPEECH_S, float(azimuth)) for azimuth in azimuths]
        yield LabelledRecording(path, labels), settings


def _make_label(onset_s: float, offset_s: float, azimuth_deg: float) -> Label:
    return Label(onset_s, offset_s, TALKER_LABEL, directions=(LabelDirection(azimuth_deg),))
