"""Saved clips: one FLAC file for each event, which also holds the event's message."""

import io
import json
import os
import re
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import soundfile

from aed_daemon.array_types import FloatArray
from aed_daemon.config.schema import ClipSettings
from aed_daemon.errors import StorageError
from aed_daemon.protocol.messages import Event, parse_message
from aed_daemon.storage.atomic_write import create_directory, write_atomically

DIRECTORY_NAME = "clips"
FILE_NAME_PATTERN = re.compile(r"([0-9a-f]{16}-[1-9][0-9]{0,17})\.flac")
# In the `title` field. An editor keeps metadata, so the sample count reveals most edits.
TITLE_TEMPLATE = "aed-daemon clip 1: sound from sample {} to {}"
# The journal shares the disk, so clips leave it this much.
MIN_FREE_BYTES = 50_000_000
# An earlier time comes from a board whose clock has not been set yet: 2020-01-01.
MIN_VALID_TIME = 1_577_836_800


@dataclass(frozen=True)
class Clip:
    event: Event
    samples: FloatArray  # the pre-roll, then the event
    sample_rate: int
    onset_sample: int


def make_clip_key(run_id: str, event_id: int) -> str:
    return f"{run_id}-{event_id}"


def list_clip_keys(directory: Path) -> list[str]:
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(directory) as entries:
        return [match[1] for entry in entries if (match := FILE_NAME_PATTERN.fullmatch(entry.name))]
    return []


def read_clip(directory: Path, key: str) -> Clip:
    """Raises KeyError unless the daemon saved that clip, and it is unedited."""
    if not FILE_NAME_PATTERN.fullmatch(name := f"{key}.flac"):
        raise KeyError(key)
    try:
        with soundfile.SoundFile(directory / name) as file:
            onset_sample = _parse_onset_sample(file)
            event = cast(Event, parse_message(json.loads(file.comment)))
            return Clip(event, file.read(dtype="float32"), file.samplerate, onset_sample)
    except (soundfile.SoundFileError, ValueError, TypeError) as error:
        raise KeyError(key) from error


class ClipArchive:
    """`in` is safe in any thread. Call the methods from one thread, since they block."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._files: dict[str, tuple[float, int]] = {}  # time and size by key, oldest first
        self._byte_count = 0

    def __contains__(self, key: str) -> bool:
        return key in self._files

    def load_index(self) -> None:
        files = []
        for key in list_clip_keys(self.directory):
            with suppress(FileNotFoundError):
                status = os.lstat(f"{self.directory}/{key}.flac")
                files.append((status.st_mtime, status.st_size, key))
        self._files = {key: (saved_at, size) for saved_at, size, key in sorted(files)}
        self._byte_count = sum(size for _, size, _ in files)

    def write_clip(self, clip: Clip) -> None:
        with soundfile.SoundFile(
            content := io.BytesIO(), "w", clip.sample_rate, 1, "PCM_24", format="FLAC"
        ) as file:
            file.title = TITLE_TEMPLATE.format(clip.onset_sample, len(clip.samples))
            file.comment = json.dumps(clip.event.to_wire(), default=float)
            file.write(clip.samples.clip(-1, 1))
        create_directory(self.directory)
        if shutil.disk_usage(self.directory).free < MIN_FREE_BYTES:
            raise StorageError(f"the disk has under {MIN_FREE_BYTES / 1e6:g} MB free")
        key, size = make_clip_key(clip.event.run, clip.event.id), len(content.getbuffer())
        write_atomically(self.directory / f"{key}.flac", content.getvalue())
        self._files[key] = time.time(), size
        self._byte_count += size

    def prune_clips(self, limits: ClipSettings) -> None:
        """Delete the oldest clips until the rest are within the age and size limits."""
        now = time.time()
        while self._files:
            key, (saved_at, size) = next(iter(self._files.items()))
            path = self.directory / f"{key}.flac"
            is_full = self._byte_count > limits.max_mb * 1e6
            if not is_full and now - saved_at <= limits.max_days * 86_400:
                return
            del self._files[key]
            with suppress(FileNotFoundError):
                if not is_full and saved_at < MIN_VALID_TIME <= now:  # its age starts now
                    self._files[key] = now, size
                    path.touch()
                    continue
                if _is_own_file(path):
                    path.unlink()
            self._byte_count -= size


def _parse_onset_sample(file: soundfile.SoundFile) -> int:
    if not (match := re.fullmatch(TITLE_TEMPLATE.format(r"(\d{1,9})", file.frames), file.title)):
        raise ValueError("the title is not that of an unedited clip")
    return int(match[1])


def _is_own_file(path: Path) -> bool:
    with suppress(soundfile.SoundFileError, ValueError), soundfile.SoundFile(path) as file:
        return not path.is_symlink() and _parse_onset_sample(file) >= 0
    return False
