"""The examples directory: audio files in one subdirectory per class. Every method blocks on I/O."""

import re
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from aed_daemon.classification.class_names import normalize_name
from aed_daemon.datasets.captured_wav import read_sound_start
from aed_daemon.datasets.discovery import list_audio_files
from aed_daemon.errors import RequestError
from aed_daemon.protocol.messages import Event
from aed_daemon.storage.atomic_write import move_file, translate_write_errors

# Dataset discovery skips hidden directories, so training ignores this one.
SET_ASIDE_PREFIX = ".set-aside/"
# `make_file_name`'s format. A `+` is appended for each name collision among the set-aside files.
_CAPTURED_FILE_NAME = re.compile(r"(\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d_[^-]*-\d+)\+*\.wav")
# Bytes of a file name that are not UTF-8, which JSON cannot carry.
_SURROGATE = re.compile(r"[\ud800-\udfff]")


@dataclass(frozen=True)
class ExampleStore:
    """A `file` is a path relative to `directory`, such as `cup/1.wav` or `.set-aside/cup/1.wav`."""

    directory: Path
    quota_mb: float

    def list_active_files(self, excluded_files: frozenset[str]) -> list[str]:
        """The files that training reads."""
        return [file for file in self._list_files("") if file not in excluded_files]

    def list_set_aside_files(self, excluded_files: frozenset[str]) -> list[str]:
        """The files in the set-aside directory, and those of `excluded_files` that exist."""
        return self._list_files(SET_ASIDE_PREFIX) + sorted(filter(self.has_file, excluded_files))

    def list_purgeable_files(self) -> list[str]:
        return list(filter(self.is_owned, self._list_files(SET_ASIDE_PREFIX)))

    def has_file(self, file: str) -> bool:
        return (self.directory / file).exists(follow_symlinks=False)

    def is_linked(self, file: str) -> bool:
        """True if the path from `directory` to `file` goes through a symlink."""
        return (self.directory / file).resolve() != self.directory.resolve() / file

    def is_owned(self, file: str) -> bool:
        """True for an unedited file that the daemon wrote and that no symlink leads to."""
        return (
            get_event_key(file) is not None
            and not self.is_linked(file)
            and read_sound_start(self.directory / file) is not None
        )

    def resolve_path(self, file: str) -> Path:
        """Accepts only listed files, so that a request cannot name a path outside the store."""
        if file not in self._list_files("") + self._list_files(SET_ASIDE_PREFIX):
            raise RequestError(f"there is no example {file!r} in {self.directory}")
        return self.directory / file

    def measure_files_mb(self, files: Iterable[str | Path]) -> float:
        return sum((self.directory / file).lstat().st_size for file in files) / 1e6

    def measure_used_mb(self) -> float:
        """What counts against the quota: set-aside files do, and symlink targets do not."""
        paths = self.directory.absolute().rglob("*")
        return self.measure_files_mb(path for path in paths if path.is_file())

    def move_file(self, source: str, target: str) -> None:
        """Does nothing if `source` is missing or `target` exists, so it is safe to repeat."""
        if self.has_file(source) and not self.has_file(target):
            move_file(self.directory / source, self.directory / target)
            self._remove_parent_if_empty(source)

    def delete_files(self, files: Iterable[str]) -> None:
        for file in files:
            with translate_write_errors(self.directory / file):
                (self.directory / file).unlink(missing_ok=True)
            self._remove_parent_if_empty(file)

    def _list_files(self, prefix: str) -> list[str]:
        root = self.directory / prefix
        paths = list_audio_files(root) if root.is_dir() else []
        files = [path.relative_to(root).as_posix() for path in paths]
        return [prefix + file for file in files if "/" in file and not _SURROGATE.search(file)]

    def _remove_parent_if_empty(self, file: str) -> None:
        if not self.is_linked(file):
            with suppress(OSError):
                (self.directory / file).parent.rmdir()


def make_event_key(unix_time: float, run_id: str, event_id: int) -> str:
    timestamp = time.strftime("%Y-%m-%d_%H-%M-%S", time.localtime(unix_time))
    return f"{timestamp}_{run_id[:4]}-{event_id}"


def make_file_name(event: Event) -> str:
    return f"{make_event_key(event.time, event.run, event.id)}.wav"


def get_event_key(file: str) -> str | None:
    """Equal for all files of one captured event; None if the daemon did not name `file`."""
    match = _CAPTURED_FILE_NAME.fullmatch(file.rpartition("/")[2])
    return match[1] if match else None


def get_class_name(file: str) -> str:
    return file.removeprefix(SET_ASIDE_PREFIX).partition("/")[0]


def find_class_files(name: str, files: list[str]) -> list[str]:
    """The files of the class spelled exactly `name`; failing that, of those equal but for case."""
    name = normalize_name(name)
    names = {file: normalize_name(get_class_name(file)) for file in files}
    return [file for file in files if names[file] == name] or [
        file for file in files if names[file].casefold() == name.casefold()
    ]


def select_class_files(name: str, files: list[str], description: str) -> list[str]:
    """Like `find_class_files`, but raises RequestError unless exactly one spelling matches."""
    matches = find_class_files(name, files)
    spellings = sorted({normalize_name(get_class_name(file)) for file in matches})
    if not spellings:
        raise RequestError(f"{name!r} has no {description} examples; `aed teach` lists the classes")
    if len(spellings) > 1:
        raise RequestError(f"{name!r} is ambiguous; give one of {', '.join(spellings)}")
    return matches
