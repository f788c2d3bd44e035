"""The event audio socket: it publishes the streams, and replies to requests by event id."""

import asyncio
import os
import re
from pathlib import Path

import msgpack
import zmq
import zmq.asyncio

from aed_daemon.config.schema import Settings
from aed_daemon.errors import ConfigurationError, RequestError, make_error_reply
from aed_daemon.protocol.audio_chunk import (
    FETCH_TOPIC_PREFIX,
    FOCUS_TOPIC,
    STREAM_TOPIC,
    AudioChunk,
    Chunk,
)
from aed_daemon.protocol.endpoints import Endpoint, list_audio_endpoints
from aed_daemon.service.socket_factory import SocketFactory
from aed_daemon.storage.atomic_write import create_directory

RETENTION_S, MAX_CACHE_BYTES = 120.0, 16_000_000
# A subscriber that stops reading holds at most this many chunks, and loses the later ones.
LIVE_SOCKET_OPTIONS = {zmq.SNDHWM: 64, zmq.LINGER: 300}
# A replay is faster than its subscribers, so it queues about an hour of chunks.
REPLAY_SOCKET_OPTIONS = {zmq.SNDHWM: 10_000, zmq.LINGER: 10_000}
FETCH_PATTERN = re.compile(re.escape(FETCH_TOPIC_PREFIX) + rb"(\d{1,18})/(\w*)/\w+/")


class AudioServer:
    """An XPUB socket, so that it knows whether any client needs the streams."""

    def __init__(self, sockets: SocketFactory, endpoint: Endpoint, *, is_live: bool) -> None:
        if endpoint.port is None:
            create_directory(Path(endpoint.address).parent)
        options = LIVE_SOCKET_OPTIONS if is_live else REPLAY_SOCKET_OPTIONS
        umask = os.umask(0o077)  # other users get no access, whatever the process's umask
        try:
            socket = sockets.bind_socket(zmq.XPUB, endpoint, options)
        finally:
            os.umask(umask)
        self._socket = zmq.asyncio.Socket.from_socket(socket)
        self.run_id = ""  # of a request that names none. A replay has a run for each file.
        self.request_received = asyncio.Event()  # set by each subscription and each fetch
        self.endpoint = socket.get_string(zmq.LAST_ENDPOINT)
        self._stream_topics: set[bytes] = set()
        # By run and event id, oldest first. A result of None means that the separation failed.
        self._events: dict[tuple[str, int], asyncio.Future[bytes | None]] = {}

    @property
    def has_subscribers(self) -> bool:
        return any(map(STREAM_TOPIC.startswith, self._stream_topics))

    @property
    def has_focus_subscribers(self) -> bool:
        return any(map(FOCUS_TOPIC.startswith, self._stream_topics))

    def publish_chunk(self, chunk: Chunk) -> None:
        self._send_payload(chunk.topic, msgpack.packb(chunk.to_wire()))

    def expect_event(self, event_id: int) -> None:
        """Requests for this event wait until `store_event` is called."""
        loop = asyncio.get_running_loop()
        self._events[self.run_id, event_id] = loop.create_future()
        loop.call_later(RETENTION_S, self._discard_event, (self.run_id, event_id))

    def store_event(self, event_id: int, chunk: AudioChunk | None) -> None:
        if future := self._events.get((self.run_id, event_id)):
            future.set_result(msgpack.packb(chunk.to_wire()) if chunk else None)
        byte_count = 0
        for key, future in reversed(list(self._events.items())):
            byte_count += len(future.result() or b"") if future.done() else 0
            if byte_count > MAX_CACHE_BYTES:
                self._discard_event(key)

    async def serve_subscriptions(self) -> None:
        while True:
            frame = await self._socket.recv()
            is_subscription, topic = frame[:1] == b"\x01", frame[1:]
            self.request_received.set()
            if STREAM_TOPIC.startswith(topic) or FOCUS_TOPIC.startswith(topic):
                (self._stream_topics.add if is_subscription else self._stream_topics.discard)(topic)
            elif is_subscription and (request := FETCH_PATTERN.fullmatch(topic)):
                reply = await self._get_reply(int(request[1]), request[2].decode())
                self._send_payload(topic, reply)
            await asyncio.sleep(0)  # a flood of requests must not starve the audio path

    async def _get_reply(self, event_id: int, run_id: str) -> bytes:
        cause = (
            f"it has not ended, was muted, ignored or shed under load, or is older than"
            f" {RETENTION_S:g} s or the newest {MAX_CACHE_BYTES / 1e6:g} MB"
        )
        future = self._events.get((run_id or self.run_id, event_id))
        if future and (payload := await asyncio.shield(future)):
            return payload
        if run_id not in ("", self.run_id):
            cause = f"it is from run {run_id}, and the daemon's run is {self.run_id}"
        error = RequestError(f"event {event_id} has no audio: {cause}")
        return bytes(msgpack.packb(make_error_reply(error)))

    def _discard_event(self, key: tuple[str, int]) -> None:
        if (future := self._events.pop(key, None)) and not future.done():
            future.set_result(None)

    def _send_payload(self, topic: bytes, payload: bytes) -> None:
        self._socket.send_multipart((topic, payload), zmq.DONTWAIT, copy=False)


def resolve_audio_endpoint(settings: Settings, event_endpoint: Endpoint) -> Endpoint:
    """Raises ConfigurationError for an address that every user of the host could connect to."""
    has_curve = bool(settings.service.secret_key)
    endpoint = list_audio_endpoints(event_endpoint, settings.event_audio.endpoint, has_curve)[0]
    if not has_curve and (endpoint.port is not None or endpoint.address.startswith("@")):
        raise ConfigurationError(
            f"[event_audio] endpoint {endpoint} has no access control; use ipc://PATH, or run"
            " `aed keygen` and set [service] secret_key and client_keys"
        )
    return endpoint
