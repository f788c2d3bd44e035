"""The MCAP file of `aed replay --mcap`."""

import math
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from aed_daemon.bridges import DEFAULT_FRAME_ID
from aed_daemon.bridges.mcap.encoding import encode_message
from aed_daemon.bridges.mcap.log_file import REPLAY_LIBRARY, LogFile, is_indexed, is_written_by
from aed_daemon.protocol.messages import Event, Message
from aed_daemon.storage.atomic_write import USER_FILE_MODE
from aed_daemon.storage.overwrite_guard import OutputFormat, check_replaceable

REPLAY_LOG_FORMAT = OutputFormat(
    "a finished log from `aed replay`",
    lambda path: is_written_by(path, REPLAY_LIBRARY) and is_indexed(path),
)


class ReplayLog:
    """Replay outruns the clock, so each recording is shifted to start after the previous one."""

    def __init__(self, path: Path, inputs: Iterable[Path | str | None] = ()) -> None:
        check_replaceable(path, REPLAY_LOG_FORMAT, inputs)
        self._path = path
        self._file: LogFile | None = None  # an earlier log survives a replay that cannot start
        self._run = ""
        self._origin = self._end_time = -math.inf

    def write_message(self, message: Message) -> None:
        file = self._file = self._file or LogFile(
            self._path, USER_FILE_MODE, REPLAY_LIBRARY, REPLAY_LOG_FORMAT
        )
        origin = message.decision_time - message.stream_time
        if message.run != self._run:
            self._run, self._origin = message.run, max(origin, self._end_time)
        message = replace(message, time=message.time + self._origin - origin)
        self._end_time = max(self._end_time, message.decision_time)
        for record in encode_message(message, DEFAULT_FRAME_ID):
            file.write_record(record)
        if isinstance(message, Event):
            file.flush()

    def close(self) -> None:
        if self._file:
            self._file.close()
