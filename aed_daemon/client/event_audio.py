"""Events' separated audio and the focus stream, from a daemon with `[event_audio] enabled`."""

from __future__ import annotations  # zmq.Socket is not generic in Ubuntu 22.04's pyzmq

import math
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, closing
from typing import Any, Generic, TypeVar

import msgpack
import zmq

from aed_daemon.client.handshake_monitor import HandshakeMonitor
from aed_daemon.client.robot import Robot
from aed_daemon.client.utterances import UtteranceJoiner
from aed_daemon.errors import AccessDeniedError, DaemonUnavailableError, parse_error_reply
from aed_daemon.protocol.audio_chunk import (
    FETCH_TOPIC_PREFIX,
    AudioChunk,
    ChunkT,
    FocusChunk,
    parse_chunk,
)
from aed_daemon.protocol.messages import DEFAULT_ENDPOINT

# Python 3.10 has no typing.Self.
SubscriberT = TypeVar("SubscriberT", bound="_SubscriberBase[Any]")


class _SubscriberBase(Generic[ChunkT]):
    _chunk_type: type[ChunkT]

    def __init__(self, robot: Robot | str = DEFAULT_ENDPOINT) -> None:
        """It needs no running daemon, and reconnects by itself."""
        robot = Robot(robot) if isinstance(robot, str) else robot
        with ExitStack() as stack:
            self._socket = stack.enter_context(robot.create_socket(zmq.SUB))
            self._socket.subscribe(self._chunk_type.topic)
            robot.connect_audio_socket(self._socket)
            stack.pop_all()

    def __enter__(self: SubscriberT) -> SubscriberT:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._socket.close()

    def _read_chunk(self) -> ChunkT:
        if not self._socket.poll(0):
            raise TimeoutError("no audio arrived within timeout_s")
        return _receive_chunk(self._socket, self._chunk_type)


class _BlockingSubscriber(_SubscriberBase[ChunkT]):
    def receive(self, timeout_s: float = math.inf) -> ChunkT:
        """Raises the built-in TimeoutError after `timeout_s`."""
        self._socket.poll(_convert_timeout(timeout_s))
        return self._read_chunk()

    def __iter__(self) -> Iterator[ChunkT]:
        while True:
            yield self.receive()


class _AsyncSubscriber(_SubscriberBase[ChunkT]):
    """Cancelling a `receive` loses no chunk."""

    async def __aenter__(self: SubscriberT) -> SubscriberT:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    async def receive(self, timeout_s: float = math.inf) -> ChunkT:
        import zmq.asyncio  # blocking callers do not pay for importing asyncio

        poller = zmq.asyncio.Poller()
        poller.register(self._socket, zmq.POLLIN)
        await poller.poll(_convert_timeout(timeout_s))
        return self._read_chunk()

    async def __aiter__(self) -> AsyncIterator[ChunkT]:
        while True:
            yield await self.receive()


class AudioSubscriber(_BlockingSubscriber[AudioChunk]):
    """Iteration yields the chunks of every stream, interleaved. Use it from one thread."""

    _chunk_type = AudioChunk


class AsyncAudioSubscriber(_AsyncSubscriber[AudioChunk]):
    _chunk_type = AudioChunk


class FocusSubscriber(_BlockingSubscriber[FocusChunk]):
    """Iteration yields the stream that `Control.focus` selects. Use it from one thread."""

    _chunk_type = FocusChunk

    def utterances(self) -> Iterator[FocusChunk]:
        """Each of the target's utterances as one chunk, until the stream ends."""
        joiner = UtteranceJoiner()
        for chunk in self:
            if utterance := joiner.add_chunk(chunk):
                yield utterance
            if chunk.is_last:
                return


class AsyncFocusSubscriber(_AsyncSubscriber[FocusChunk]):
    _chunk_type = FocusChunk

    async def utterances(self) -> AsyncIterator[FocusChunk]:
        joiner = UtteranceJoiner()
        async for chunk in self:
            if utterance := joiner.add_chunk(chunk):
                yield utterance
            if chunk.is_last:
                return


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
            return _receive_chunk(socket, AudioChunk)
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


def _receive_chunk(socket: zmq.Socket[bytes], chunk_type: type[ChunkT]) -> ChunkT:
    wire = msgpack.unpackb(socket.recv_multipart()[-1])
    if "error" in wire:
        raise parse_error_reply(wire)
    return parse_chunk(wire, chunk_type)


def _convert_timeout(timeout_s: float) -> int | None:
    """Milliseconds, as ZeroMQ takes them."""
    return None if math.isinf(timeout_s) else max(0, math.ceil(timeout_s * 1000))
