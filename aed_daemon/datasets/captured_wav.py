"""Examples that the daemon captured: WAV files of a pre-roll followed by the event.

The comment chunk holds the detector's onset, so that training segments the file as the daemon
did. A file that has been edited since is an ordinary clip.
"""

import io
import re
from contextlib import suppress
from pathlib import Path

import numpy as np
import soundfile

from aed_daemon.array_types import FloatArray
from aed_daemon.audio.file_source import read_audio
from aed_daemon.datasets.example import Example
from aed_daemon.dsp.segment import MAX_EVENT_S

COMMENT_TEMPLATE = "aed-daemon example 1: sound from frame {} to {}"
CORRECTION_TITLE = "a corrected event"


def encode_captured_wav(example: Example, is_correction: bool = False) -> bytes:
    parts = [part for part in (example.background, example.audio) if part is not None]
    audio: FloatArray = np.concatenate(parts, axis=1).T
    content = io.BytesIO()
    with soundfile.SoundFile(
        content, "w", example.sample_rate, audio.shape[1], "PCM_24", format="WAV"
    ) as file:
        file.comment = COMMENT_TEMPLATE.format(len(audio) - example.audio.shape[1], len(audio))
        if is_correction:
            file.title = CORRECTION_TITLE
        file.write(audio / max(1.0, float(np.abs(audio).max())))
    return content.getvalue()


def read_sound_start(path: Path) -> int | None:
    """The sample index of the onset, or None unless `path` is an unedited captured example."""
    try:
        with soundfile.SoundFile(path) as file:
            match = re.fullmatch(COMMENT_TEMPLATE.format(r"(\d{1,9})", file.frames), file.comment)
            if (
                not match
                or file.subtype != "PCM_24"
                or file.frames > 2 * MAX_EVENT_S * file.samplerate
            ):
                return None
    except soundfile.SoundFileError, TypeError:
        return None  # read_clip reports the cause
    return int(match[1])


def is_corrected_example(path: Path) -> bool:
    with suppress(soundfile.SoundFileError, TypeError), soundfile.SoundFile(path) as file:
        return bool(file.title == CORRECTION_TITLE)
    return False


def read_captured_wav(path: Path, label: str) -> Example | None:
    """None for any other file."""
    if (sound_start := read_sound_start(path)) is None:
        return None
    audio, sample_rate = read_audio(path)
    background, event = np.split(np.ascontiguousarray(audio.T), [sound_start], axis=1)
    if not event.size:
        return None
    return Example(
        label, event, sample_rate, background if background.size else None, str(path), str(path)
    )
