"""Events' separated audio, streamed or by id, from a daemon with `[event_audio] enabled`."""

from __future__ import annotations  # zmq.Socket is not generic in Ubuntu 22.04's pyzmq

import math
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, closing
from typing import TypeVar

import msgpack
import zmq

from aed_daemon.client.handshake_monitor import HandshakeMonitor
from aed_daemon.client.robot import Robot
from aed_daemon.errors import AccessDeniedError, DaemonUnavailableError, parse_error_reply
from aed_daemon.protocol.audio_chunk import (
    FETCH_TOPIC_PREFIX,
    STREAM_TOPIC,
    AudioChunk,
    parse_audio_chunk,
)
from aed_daemon.protocol.messages import DEFAULT_ENDPOINT

# Python 3.10 has no typing.Self.
SubscriberT = TypeVar("SubscriberT", bound="_AudioSubscriberBase")


class _AudioSubscriberBase:
    def __init__(self, robot: Robot | str = DEFAULT_ENDPOINT) -> None:
        """It needs no running daemon, and reconnects by itself."""
        robot = Robot(robot) if isinstance(robot, str) else robot
        with ExitStack() as stack:
            self._socket = stack.enter_context(robot.create_socket(zmq.SUB))
            self._socket.subscribe(STREAM_TOPIC)
            robot.connect_audio_socket(self._socket)
            stack.pop_all()

    def __enter__(self: SubscriberT) -> SubscriberT:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._socket.close()

    def _read_chunk(self) -> AudioChunk:
        if not self._socket.poll(0):
            raise TimeoutError("no audio arrived within timeout_s")
        return _receive_chunk(self._socket)


class AudioSubscriber(_AudioSubscriberBase):
    """Iteration yields the chunks of every stream, interleaved. Use it from one thread."""

    def receive(self, timeout_s: float = math.inf) -> AudioChunk:
        """Raises the built-in TimeoutError after `timeout_s`."""
        self._socket.poll(_convert_timeout(timeout_s))
        return self._read_chunk()

    def __iter__(self) -> Iterator[AudioChunk]:
        while True:
            yield self.receive()


class AsyncAudioSubscriber(_AudioSubscriberBase):
    """The same for asyncio. Cancelling a `receive` loses no chunk."""

    async def __aenter__(self: SubscriberT) -> SubscriberT:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    async def receive(self, timeout_s: float = math.inf) -> AudioChunk:
        import zmq.asyncio  # blocking callers do not pay for importing asyncio

        poller = zmq.asyncio.Poller()
        poller.register(self._socket, zmq.POLLIN)
        await poller.poll(_convert_timeout(timeout_s))
        return self._read_chunk()

    async def __aiter__(self) -> AsyncIterator[AudioChunk]:
        while True:
            yield await self.receive()


def fetch_audio(
    event_id: int, robot: Robot | str = DEFAULT_ENDPOINT, *, run: str = "", timeout_s: float = 5.0
) -> AudioChunk:
    """A recent event's pre-roll and audio as one chunk. Raises RequestError if there is none.

    Pass the event's `run`, so that a restarted daemon cannot reply with another event of that id.
    """
    robot = Robot(robot) if isinstance(robot, str) else robot
    with robot.create_socket(zmq.SUB) as socket, closing(HandshakeMonitor(socket)) as monitor:
        nonce = os.urandom(8).hex()
        socket.subscribe(FETCH_TOPIC_PREFIX + f"{event_id}/{run}/{nonce}/".encode())
        robot.connect_audio_socket(socket)
        if socket.poll(_convert_timeout(timeout_s)):
            return _receive_chunk(socket)
        if monitor.poll_failure():
            raise AccessDeniedError(robot.describe_refusal())
    raise DaemonUnavailableError(
        f"no event audio from {robot.endpoint}; check that the daemon runs with"
        " [event_audio] enabled = true, and that this user is in its group"
    )


async def fetch_audio_async(
    event_id: int, robot: Robot | str = DEFAULT_ENDPOINT, *, run: str = "", timeout_s: float = 5.0
) -> AudioChunk:
    import asyncio

    return await asyncio.to_thread(fetch_audio, event_id, robot, run=run, timeout_s=timeout_s)


def _receive_chunk(socket: zmq.Socket[bytes]) -> AudioChunk:
    wire = msgpack.unpackb(socket.recv_multipart()[-1])
    if "error" in wire:
        raise parse_error_reply(wire)
    return parse_audio_chunk(wire)


def _convert_timeout(timeout_s: float) -> int | None:
    """Milliseconds, as ZeroMQ takes them."""
    return None if math.isinf(timeout_s) else max(0, math.ceil(timeout_s * 1000))
