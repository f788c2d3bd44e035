"""Poses over one persistent, non-blocking connection to the control socket."""

import json
import math
import socket
import time
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress

from aed_daemon.errors import DaemonUnavailableError, RequestError, parse_error_reply


class PoseStream:
    """It does not wait for replies, so a stalled daemon cannot stall a robot's control loop."""

    def __init__(self, connect_socket: Callable[[], socket.socket]) -> None:
        self._connect_socket = connect_socket
        self._connection: socket.socket | None = None
        self._partial_reply = b""

    def send_pose(
        self, quaternion: Iterable[float], unix_time: float | None, position: Iterable[float] | None
    ) -> None:
        fields = {
            "time": _encode_number(time.time() if unix_time is None else unix_time),
            "quaternion": _encode_vector("quaternion", "xyzw", quaternion),
        }
        if position is not None:
            fields["position"] = _encode_vector("position", "xyz", position)
        request = json.dumps({"command": "pose", **fields})
        if self._connection is None:
            self._connection, self._partial_reply = self._connect_socket(), b""
            self._connection.setblocking(False)
            self._close_connection = weakref.finalize(self, self._connection.close)
        try:
            self._check_replies(self._connection)
            self._connection.sendall(request.encode() + b"\n")
        except OSError as error:
            self.close()
            raise DaemonUnavailableError(f"the daemon did not take the pose: {error}") from error

    def close(self) -> None:
        if self._connection is not None:
            self._close_connection()
            self._connection = None

    def _check_replies(self, connection: socket.socket) -> None:
        """Raises the error of an earlier pose, if the daemon has refused one."""
        with suppress(BlockingIOError):
            self._partial_reply += connection.recv(1 << 16)
        *lines, self._partial_reply = self._partial_reply.split(b"\n")
        for reply in map(json.loads, lines):
            if not reply["ok"]:
                raise parse_error_reply(reply)


def _encode_number(value: float) -> float | None:
    """JSON has no NaN. The daemon takes null in its place, and reports it in `health`."""
    return float(value) if math.isfinite(value) else None


def _encode_vector(name: str, axes: str, values: Iterable[float]) -> list[float | None]:
    if len(encoded := [_encode_number(value) for value in values]) != len(axes):
        raise RequestError(f"{name} must be ({', '.join(axes)}), got {len(encoded)} values")
    return encoded
