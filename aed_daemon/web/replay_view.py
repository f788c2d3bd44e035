"""The page's queries about a replay: every event of every file, with its position and audio."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import override

from aed_daemon.protocol.messages import Event
from aed_daemon.service.command_registry import Reply
from aed_daemon.service.daemon import Daemon
from aed_daemon.web.daemon_view import DaemonView, UpdatesRequest
from aed_daemon.web.event_log import EventLog, WireEvent
from aed_daemon.web.event_playback import SpooledClips


@dataclass
class ReplayState:
    """What outlasts the daemons of a replay, of which there is one per file."""

    file_count: int
    file_number: int = 0
    clips: SpooledClips = field(default_factory=SpooledClips)
    event_log: EventLog = field(default_factory=lambda: EventLog(capacity=None))
    has_ended: bool = False


class ReplayView(DaemonView):
    def __init__(self, daemon: Daemon, state: ReplayState, path: Path, duration_s: float) -> None:
        super().__init__(daemon, None, None, state.clips)
        self.event_log, self._state, self._duration_s = state.event_log, state, duration_s
        self._file_name = str(path).encode(errors="replace").decode()
        state.file_number += 1

    @override
    def _serialize_event(self, event: Event) -> WireEvent:
        return event.to_wire() | {"file": self._file_name}

    @override
    def _get_updates(self, request: UpdatesRequest) -> Reply:
        replay = {
            "file": self._file_name,
            "file_number": self._state.file_number,
            "file_count": self._state.file_count,
            "position_s": self.daemon.pipeline.stream_time,
            "duration_s": self._duration_s,
            "has_ended": self._state.has_ended,
        }
        return super()._get_updates(request) | {"replay": replay}
