"""Detects refused CURVE handshakes, which a ZeroMQ socket itself does not report."""

from __future__ import annotations  # zmq.Socket is not generic in Ubuntu 22.04's pyzmq

import os

import zmq

FAILURE_EVENTS = (
    zmq.EVENT_HANDSHAKE_FAILED_AUTH
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
)


class HandshakeMonitor:
    """Create it before the monitored socket connects, and close it before that socket."""

    def __init__(self, monitored_socket: zmq.Socket[bytes]) -> None:
        address = f"inproc://aed-handshakes-{os.urandom(8).hex()}"
        self._monitored_socket = monitored_socket
        self.socket: zmq.Socket[bytes] = monitored_socket.context.socket(zmq.PAIR)
        # libzmq's I/O thread, which all sockets share, would block on a full monitor queue.
        self.socket.set(zmq.RCVHWM, 0)
        monitored_socket.monitor(address, FAILURE_EVENTS)
        self.socket.connect(address)

    def poll_failure(self) -> bool:
        """True if a handshake has failed since the last call."""
        has_failed = False
        while self.socket.poll(0):
            has_failed = bool(self.socket.recv_multipart())
        return has_failed

    def close(self) -> None:
        if not self._monitored_socket.closed:
            self._monitored_socket.disable_monitor()
        self.socket.close(linger=0)
