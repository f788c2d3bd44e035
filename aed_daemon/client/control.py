"""Commands for a daemon on this host."""

import json
import socket
from collections.abc import Awaitable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

from aed_daemon.client.pose_stream import PoseStream
from aed_daemon.errors import (
    AccessDeniedError,
    ConfigurationError,
    DaemonUnavailableError,
    UserError,
    parse_error_reply,
)
from aed_daemon.protocol.endpoints import Endpoint, list_control_paths
from aed_daemon.protocol.messages import DEFAULT_ENDPOINT

Reply = dict[str, Any]
ReplyT = TypeVar("ReplyT")


class _ControlBase(Generic[ReplyT]):
    """Every failure raises a subclass of UserError."""

    def __init__(
        self,
        endpoint: str = DEFAULT_ENDPOINT,
        *,
        path: str | Path | None = None,
        timeout_s: float = 30.0,
    ) -> None:
        """Identify the daemon by its `endpoint`, or by the `path` of its control socket."""
        address = Endpoint.parse(endpoint).connect_endpoint
        if not (path or address.is_local):
            raise ConfigurationError(
                f"a daemon takes commands only on its own host; run this on {address.address},"
                f" with the endpoint tcp://127.0.0.1:{address.port}"
            )
        self._paths = [Path(path)] if path else list_control_paths(address)
        self._timeout_s = timeout_s
        self._poses = PoseStream(partial(_connect_socket, self._paths, timeout_s))

    def request(self, command: str, /, **arguments: object) -> ReplyT:
        raise NotImplementedError

    def status(self) -> ReplyT:
        return self.request("status")

    def reload(self) -> ReplyT:
        """Reloads the settings, the model and the client keys, with no gap in the audio."""
        return self.request("reload")

    def mute(self, seconds: float, *labels: str) -> ReplyT:
        """Reports only sounds with `labels`, by default none, while the robot speaks. 0 cancels."""
        return self.request("mute", seconds=seconds, labels=labels)

    def moving(self, seconds: float) -> ReplyT:
        """Announces ego noise from the robot's motors. 0 cancels."""
        return self.request("moving", seconds=seconds)

    def ignore(
        self,
        *classes: str,
        sectors_deg: Iterable[tuple[float, float]] = (),
        world_sectors_deg: Iterable[tuple[float, float]] = (),
        clear: bool = False,
    ) -> ReplyT:
        """Adds ignore rules; `clear` first removes those of earlier commands."""
        return self.request(
            "ignore",
            classes=classes,
            sectors_deg=list(sectors_deg),
            world_sectors_deg=list(world_sectors_deg),
            clear=clear,
        )

    def focus(
        self,
        *,
        talker_id: int | None = None,
        track_id: int | None = None,
        azimuth_deg: float | None = None,
        world_azimuth_deg: float | None = None,
    ) -> ReplyT:
        """Points the stream of `FocusSubscriber` at one target. With none, the stream ends."""
        identifiers = {"talker_id": talker_id, "track_id": track_id}
        return self.request(
            "focus", azimuth_deg=azimuth_deg, world_azimuth_deg=world_azimuth_deg, **identifiers
        )

    def close(self) -> None:
        """Closes the connection of `send_pose`. The next pose opens another."""
        self._poses.close()

    def _send_request(self, request: Reply) -> Reply:
        connection = _connect_socket(self._paths, self._timeout_s)
        with connection, connection.makefile("rb") as lines:
            try:
                connection.sendall(json.dumps(request).encode() + b"\n")
                reply: Reply = json.loads(lines.readline())
            except (OSError, ValueError) as error:
                raise DaemonUnavailableError(f"the daemon did not reply: {error}") from error
        if not reply.pop("ok"):
            raise parse_error_reply(reply)
        return reply


class Control(_ControlBase[Reply]):
    def request(self, command: str, /, **arguments: object) -> Reply:
        return self._send_request({"command": command, **arguments})

    def send_pose(
        self,
        quaternion: Iterable[float],
        unix_time: float | None = None,
        position: Iterable[float] | None = None,
    ) -> None:
        """Reports the array's orientation in the world as (x, y, z, w), at `unix_time` or now.

        `position` is the array's (x, y, z) in that frame, in metres.
        It does not block. After a DaemonUnavailableError, the next call reconnects.
        """
        self._poses.send_pose(quaternion, unix_time, position)


class AsyncControl(_ControlBase[Awaitable[Reply]]):
    """The same commands, to be awaited."""

    def request(self, command: str, /, **arguments: object) -> Awaitable[Reply]:
        import asyncio

        return asyncio.to_thread(self._send_request, {"command": command, **arguments})

    async def send_pose(
        self,
        quaternion: Iterable[float],
        unix_time: float | None = None,
        position: Iterable[float] | None = None,
    ) -> None:
        self._poses.send_pose(quaternion, unix_time, position)


def _connect_socket(paths: list[Path], timeout_s: float) -> socket.socket:
    failure: UserError = DaemonUnavailableError(
        f"no daemon answers at {paths[0]}; start it with `aed run`,"
        " or give its --endpoint or --config"
    )
    for path in paths:
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(timeout_s)
        try:
            connection.connect(str(path))
            return connection
        except OSError as error:
            connection.close()
            if isinstance(error, PermissionError):
                message = f"{path} is for the daemon's user and group; join that group"
                failure = AccessDeniedError(message)
    raise failure
