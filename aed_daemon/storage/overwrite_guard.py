"""The rule for every output file of a command.

A command replaces only a whole, closed file that the same command wrote, and never an input.
Files that users edit, such as labels, are never replaced.
"""

import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from aed_daemon.errors import StorageError
from aed_daemon.storage.atomic_write import USER_FILE_MODE, open_atomically, translate_write_errors

READ_BLOCK_BYTES = 1 << 20


@dataclass(frozen=True)
class OutputFormat:
    """`is_own_file` must reject a file that merely contains an output, or is being written."""

    description: str  # of what `is_own_file` accepts, such as "a model from `aed train`"
    is_own_file: Callable[[Path], bool]  # called for a non-empty regular file


def check_absent(*paths: Path) -> None:
    """For outputs that replace nothing."""
    for path in paths:
        with translate_write_errors(path):
            if path.exists(follow_symlinks=False):
                raise StorageError(f"{path} exists; remove it, or choose another name")


def check_replaceable(
    path: Path, output_format: OutputFormat, inputs: Iterable[Path | str | None] = ()
) -> None:
    """Raises StorageError unless writing `path` loses nothing. Call it before slow work."""
    try:
        if path.is_dir() or not path.parent.is_dir():
            raise StorageError(f"cannot write {path}; name a file in a directory that exists")
        if not os.access(path.parent, os.W_OK):
            raise StorageError(f"cannot write {path}: its directory is not writable")
        if path.is_symlink():
            raise StorageError(f"{path} is a symbolic link; name its target, or another file")
        if not path.exists():
            return
        if any(Path(other).exists() and path.samefile(other) for other in filter(None, inputs)):
            raise StorageError(f"{path} is an input of this command; choose another name")
        if not path.is_file() or (path.stat().st_size and not output_format.is_own_file(path)):
            raise StorageError(
                f"{path} exists and is not {output_format.description};"
                " remove it, or choose another name"
            )
    except OSError as error:
        raise StorageError(f"cannot replace {path}: {error.strerror}") from error


def check_distinct(*paths: Path | None) -> None:
    """One output of a command must not replace another."""
    real_paths = [os.path.realpath(path) for path in paths if path]
    for path in real_paths:
        if real_paths.count(path) > 1:
            raise StorageError(f"two outputs would be written to {path}; give each its own name")


@contextmanager
def open_output(
    path: Path, output_format: OutputFormat | None = None, mode: int = USER_FILE_MODE
) -> Iterator[BinaryIO]:
    """`open_atomically`, which checks `path` just before the rename: work can take hours.

    Without `output_format`, no file is replaced.
    """
    with open_atomically(path, mode) as file:
        yield file
        if output_format:
            check_replaceable(path, output_format)
        else:
            check_absent(path)


@dataclass(frozen=True)
class ChecksumTrailer:
    """A last line with the CRC-32 of all before it, for formats whose readers ignore such a line.

    Metadata would not identify a file: it survives editing, and embedding in another file.
    """

    template: bytes  # with one `%08x`

    def append_trailer(self, file: BinaryIO) -> None:
        file.write(self._make_trailer(file, file.seek(0, os.SEEK_END)))

    def verify_file(self, path: Path) -> bool:
        trailer_length, (prefix, _, _) = len(self.template % 0), self.template.partition(b"%08x")
        with path.open("rb") as file:
            length = file.seek(max(path.stat().st_size - trailer_length, 0))
            trailer = file.read()
            # A large foreign file is refused without being read.
            return trailer.startswith(prefix % ()) and trailer == self._make_trailer(file, length)

    def _make_trailer(self, file: BinaryIO, length: int) -> bytes:
        file.seek(checksum := 0)
        while block := file.read(min(length - file.tell(), READ_BLOCK_BYTES)):
            checksum = zlib.crc32(block, checksum)
        return self.template % checksum
