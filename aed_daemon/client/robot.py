"""A daemon's addresses and keys, and its history endpoint."""

from __future__ import annotations  # zmq.Socket is not generic in Ubuntu 22.04's pyzmq

import os
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

import msgpack
import zmq

from aed_daemon.client.handshake_monitor import HandshakeMonitor
from aed_daemon.errors import (
    AccessDeniedError,
    ConfigurationError,
    DaemonUnavailableError,
    parse_error_reply,
)
from aed_daemon.protocol.curve_keys import (
    PUBLIC_KEY_SUFFIX,
    SERVER_KEY_NAME,
    read_key_pair,
    read_public_key,
)
from aed_daemon.protocol.endpoints import Endpoint, list_audio_endpoints
from aed_daemon.protocol.history_query import HistoryPage, Query, iterate_pages, parse_page
from aed_daemon.protocol.messages import DEFAULT_ENDPOINT, Event

SOCKET_OPTIONS = {
    zmq.LINGER: 0,
    # A host that loses power closes no connection, so only keepalive probes trigger a reconnect.
    zmq.TCP_KEEPALIVE: 1,
    zmq.TCP_KEEPALIVE_IDLE: 3,
    zmq.TCP_KEEPALIVE_INTVL: 1,
    zmq.TCP_KEEPALIVE_CNT: 5,
}


@dataclass(frozen=True)
class Robot:
    endpoint: str = DEFAULT_ENDPOINT
    _: KW_ONLY
    key: str | Path | None = None  # this client's .key_secret file, for CURVE
    robot_key: str | Path | None = None  # by default robot.key beside `key`
    history_endpoint: str | None = None  # if the daemon's settings change it
    audio_endpoint: str | None = None  # likewise, for event audio

    def history(self, query: Query | None = None, timeout_s: float = 5.0) -> Iterator[Event]:
        """Journalled events, oldest first."""
        for page in self.fetch_history_pages(query or Query(), timeout_s):
            yield from parse_page(page)

    def fetch_history_pages(self, query: Query, timeout_s: float = 5.0) -> Iterator[HistoryPage]:
        """The same events in wire format, which is faster for bulk exports."""
        with self.create_socket(zmq.DEALER) as socket, closing(HandshakeMonitor(socket)) as monitor:
            self.connect_socket(socket)

            def fetch_page(page_query: Query) -> HistoryPage:
                with suppress(zmq.Again):  # a refused handshake has removed the peer
                    socket.send(pack_query(page_query), zmq.DONTWAIT)
                if socket.poll(round(timeout_s * 1000)):
                    return unpack_page(socket.recv())
                if monitor.poll_failure():
                    raise AccessDeniedError(self.describe_refusal())
                address = self._get_endpoint(zmq.DEALER)
                raise DaemonUnavailableError(f"no reply from {address}; check that the daemon runs")

            yield from iterate_pages(fetch_page, query)

    def open_history_socket(self) -> zmq.Socket[bytes]:
        socket = self.create_socket(zmq.DEALER)
        self.connect_socket(socket)
        return socket

    def create_socket(self, socket_type: int) -> zmq.Socket[bytes]:
        """An unconnected socket: zmq.SUB for the messages, or zmq.DEALER for the history."""
        options: dict[zmq.SocketOption, int | bytes] = {**SOCKET_OPTIONS}
        options[zmq.IPV6] = self._get_endpoint(socket_type).is_ipv6
        if self.key:
            key_path = Path(self.key)
            server_path = self.robot_key or key_path.with_name(SERVER_KEY_NAME + PUBLIC_KEY_SUFFIX)
            options[zmq.CURVE_PUBLICKEY], options[zmq.CURVE_SECRETKEY] = read_key_pair(key_path)
            options[zmq.CURVE_SERVERKEY] = read_public_key(Path(server_path))
        socket: zmq.Socket[bytes] = zmq.Context.instance().socket(socket_type)
        for option, value in options.items():
            socket.set(option, value)
        return socket

    def connect_socket(self, socket: zmq.Socket[bytes], *, reconnect: bool = False) -> None:
        endpoint = self._get_endpoint(socket.type)
        if reconnect:
            with suppress(zmq.ZMQError):
                socket.disconnect(str(endpoint))
        elif endpoint.port is None:
            _check_ipc_access(endpoint.address)
        _connect_endpoint(socket, endpoint)

    def connect_audio_socket(self, socket: zmq.Socket[bytes]) -> None:
        event_endpoint = self._get_endpoint(zmq.SUB)
        if not (self.key or event_endpoint.is_local):
            raise ConfigurationError(
                f"event audio from {self.endpoint} needs CURVE; give Robot this client's `key`"
            )
        for endpoint in list_audio_endpoints(event_endpoint, self.audio_endpoint, bool(self.key)):
            if endpoint.port is None:
                _check_ipc_access(endpoint.address)
            _connect_endpoint(socket, endpoint.connect_endpoint)

    def describe_refusal(self) -> str:
        return (
            f"{self.endpoint} refused the handshake; check that both ends or neither use CURVE,"
            " that the daemon lists this client's key, and that robot.key is the daemon's"
        )

    def _get_endpoint(self, socket_type: object) -> Endpoint:
        endpoint = Endpoint.parse(self.endpoint)
        if socket_type == zmq.DEALER:
            endpoint = endpoint.resolve_history_endpoint(self.history_endpoint)
        return endpoint.connect_endpoint


def pack_query(query: Query) -> bytes:
    packed: bytes = msgpack.packb(vars(query))
    return packed


def unpack_page(reply: bytes) -> HistoryPage:
    wire = msgpack.unpackb(reply)
    if "error" in wire:
        raise parse_error_reply(wire)
    page: HistoryPage = wire["events"]
    return page


def _connect_endpoint(socket: zmq.Socket[bytes], endpoint: Endpoint) -> None:
    try:
        socket.connect(str(endpoint))
    except zmq.ZMQError as error:
        raise ConfigurationError(f"cannot connect to {endpoint}; give the daemon's host") from error


def _check_ipc_access(path: str) -> None:
    """libzmq would retry for ever without an error."""
    if os.access(path, os.F_OK) and not os.access(path, os.W_OK):
        raise AccessDeniedError(f"{path} is for the daemon's user and group; join that group")
