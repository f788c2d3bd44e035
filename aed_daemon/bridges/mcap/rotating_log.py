"""A directory of MCAP files within a quota, and the bridge that fills it."""

import fcntl
import logging
import os
import re
import time
from contextlib import closing, suppress
from pathlib import Path

from aed_daemon.bridges.mcap.encoding import decode_message, encode_message
from aed_daemon.bridges.mcap.log_file import (
    BRIDGE_LIBRARY,
    LogFile,
    index_file,
    is_written_by,
    read_records,
)
from aed_daemon.client import Message, Notice, Position, Robot, Subscriber
from aed_daemon.client.position_store import get_position_after
from aed_daemon.errors import StorageError
from aed_daemon.storage.atomic_write import FILE_MODE, create_directory, translate_write_errors

log = logging.getLogger(__name__)

# The index orders the files, because the system clock can step.
FILE_NAME_PATTERN = re.compile(r"aed-(\d{6,})-\d{8}T\d{6}Z\.mcap")
# Indexing a file delays the next message, so files stay small.
MAX_FILE_BYTES = 4_000_000
MAX_FILE_QUOTA_FRACTION = 0.1


class RotatingLog:
    def __init__(self, directory: Path, quota_bytes: float, frame_id: str) -> None:
        self._directory, self._frame_id = directory, frame_id
        self._max_file_bytes = min(MAX_FILE_BYTES, MAX_FILE_QUOTA_FRACTION * quota_bytes)
        # The rest of the quota is for the open file and, during indexing, its copy.
        self._max_closed_bytes = quota_bytes - 2 * self._max_file_bytes
        self._file: LogFile | None = None
        create_directory(directory)
        with translate_write_errors(directory):
            self._lock_descriptor = _lock_directory(directory)
            for path in directory.glob(f".{'[0-9a-f]' * 32}.part"):  # of a kill during indexing
                if _is_own_file(path):
                    path.unlink()
            if paths := self._list_files():
                index_file(paths[max(paths)], FILE_MODE)

    def read_position(self) -> Position | None:
        """The log is its own record of progress, so no event is lost or repeated after a crash."""
        for _, path in sorted(self._list_files().items(), reverse=True):
            for record in reversed(list(read_records(path))):
                if record.topic.name in ("/aed/event", "/aed/health"):
                    return get_position_after(decode_message(record.data))
        return None

    def write_message(self, message: Message) -> None:
        file = self._file = self._file or self._open_next_file()
        for record in encode_message(message, self._frame_id):
            file.write_record(record)
        file.flush()
        if file.size_bytes >= self._max_file_bytes:
            self._file = None
            file.close()

    def close(self) -> None:
        try:
            if self._file:
                self._file.close()
        finally:
            os.close(self._lock_descriptor)

    def _list_files(self) -> dict[int, Path]:
        """By index. Other files in the directory are neither counted nor deleted."""
        return {
            int(match[1]): path
            for path in self._directory.iterdir()
            if (match := FILE_NAME_PATTERN.fullmatch(path.name)) and _is_own_file(path)
        }

    def _open_next_file(self) -> LogFile:
        with translate_write_errors(self._directory):
            paths, total_bytes = self._list_files(), 0
            for _, path in sorted(paths.items(), reverse=True):
                total_bytes += path.stat().st_size
                if total_bytes > self._max_closed_bytes:
                    path.unlink()
        timestamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        name = f"aed-{max(paths, default=0) + 1:06d}-{timestamp}.mcap"
        return LogFile(self._directory / name, FILE_MODE)


def _is_own_file(path: Path) -> bool:
    with suppress(OSError):  # such as another user's file
        return path.is_file(follow_symlinks=False) and is_written_by(path, BRIDGE_LIBRARY)
    return False


def _lock_directory(directory: Path) -> int:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError as error:
        os.close(descriptor)
        raise StorageError(f"another bridge writes to {directory}; choose another") from error
    return descriptor


def log_messages(robot: Robot, directory: Path, quota_bytes: float, frame_id: str) -> None:
    """Until interrupted."""
    with (
        closing(RotatingLog(directory, quota_bytes, frame_id)) as rotating_log,
        Subscriber(robot, hidden=(), after=rotating_log.read_position()) as subscriber,
    ):
        log.info("logging to %s", directory)
        for item in subscriber:
            if isinstance(item, Notice):
                log.warning("%s", item)
            else:
                rotating_log.write_message(item)
