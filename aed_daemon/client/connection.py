"""The sockets to one daemon, which feed its sequencer and its active tracks. Nothing blocks."""

from __future__ import annotations  # zmq.Socket is not generic in Ubuntu 22.04's pyzmq

import logging
import math
import time

import msgpack
import zmq

from aed_daemon.client.active_tracks import ActiveTracks
from aed_daemon.client.event_sequencer import EventSequencer
from aed_daemon.client.handshake_monitor import HandshakeMonitor
from aed_daemon.client.robot import Robot, pack_query, unpack_page
from aed_daemon.errors import UserError
from aed_daemon.protocol.history_query import Query, parse_page
from aed_daemon.protocol.messages import CLOCK_TOLERANCE_S, MESSAGE_TYPES, parse_message

log = logging.getLogger(__name__)

DECODE_ERRORS = (ValueError, TypeError, KeyError, msgpack.UnpackException)
# Bounds the time that a fast publisher can keep the caller waiting.
MAX_MESSAGES_PER_POLL = 1000
RECONNECT_INTERVAL_S = 1.0


class Connection:
    def __init__(self, robot: Robot, sequencer: EventSequencer) -> None:
        self.sequencer, self.tracks = sequencer, ActiveTracks()
        self._robot = robot
        self._event_socket = robot.create_socket(zmq.SUB)
        self._event_socket.subscribe("aed/")
        self._monitor = HandshakeMonitor(self._event_socket)
        self._history_socket: zmq.Socket[bytes] | None = None  # only while a query is pending
        self._sent_query: Query | None = None
        self._empty_at = time.monotonic()  # when the event socket was last known to be empty
        self._is_drained = True
        self._reconnect_at = math.inf
        self._is_refused = False
        try:
            robot.connect_socket(self._event_socket)
        except UserError:
            self.close()
            raise

    @property
    def sockets(self) -> list[zmq.Socket[bytes]]:
        return list(filter(None, [self._event_socket, self._monitor.socket, self._history_socket]))

    @property
    def next_deadline(self) -> float:
        return min(self.sequencer.next_deadline, self._reconnect_at)

    def poll_sockets(self) -> None:
        """Reads what has arrived, and sends the queries that are due."""
        if self._history_socket and self._history_socket.poll(0):
            self._handle_history_reply(self._history_socket.recv())
        for _ in range(MAX_MESSAGES_PER_POLL):
            self._is_drained = not self._event_socket.poll(0)
            if self._is_drained:
                break
            self._handle_message(self._event_socket.recv_multipart()[-1])
        self.record_empty_time()
        self._reconnect_if_refused()
        query = self.sequencer.check_timers(time.monotonic())
        if self._history_socket and self._sent_query is not self.sequencer.pending_query:
            self._history_socket.close()  # discards late replies to the previous query
            self._history_socket = None
        if query:
            self._history_socket = self._history_socket or self._robot.open_history_socket()
            self._sent_query = query
            if self._history_socket.poll(0, zmq.POLLOUT):
                self._history_socket.send(pack_query(query))

    def record_empty_time(self) -> None:
        """Also call it after a blocking poll, which returns as soon as a message arrives."""
        if self._is_drained:
            self._empty_at = time.monotonic()

    def close(self) -> None:
        self._monitor.close()
        for socket in self.sockets:
            socket.close()

    def _reconnect_if_refused(self) -> None:
        """libzmq never retries a refused handshake."""
        now = time.monotonic()
        if self._monitor.poll_failure():
            self._reconnect_at = min(self._reconnect_at, now + RECONNECT_INTERVAL_S)
        if now >= self._reconnect_at:
            if not self._is_refused:
                log.warning("%s", self._robot.describe_refusal())
            self._is_refused, self._reconnect_at = True, math.inf
            self._robot.connect_socket(self._event_socket, reconnect=True)

    def _handle_message(self, payload: bytes) -> None:
        self._is_refused, self._reconnect_at = False, math.inf
        try:
            wire = msgpack.unpackb(payload)
            if wire["type"] not in MESSAGE_TYPES:  # from a newer daemon
                return
            message = parse_message(wire)
            age_s = time.time() - message.decision_time
        except DECODE_ERRORS as error:
            log.warning("%s sent an invalid message: %r", self._robot.endpoint, error)
            return
        # The message arrived after `_empty_at`. Its timestamp tells when, unless it is in the
        # future because the two hosts' clocks differ or the clock stepped back.
        now = time.monotonic()
        arrived_at = self._empty_at
        if age_s >= -CLOCK_TOLERANCE_S:
            arrived_at = max(arrived_at, now - max(age_s, 0.0))
        message.limit_decision_time(arrived_at)
        self.tracks.add_message(message, arrived_at)
        self.sequencer.add_message(message, now, arrived_at)

    def _handle_history_reply(self, reply: bytes) -> None:
        try:
            events = parse_page(unpack_page(reply))
        except (UserError, *DECODE_ERRORS) as error:  # the sequencer's timer repeats the query
            log.warning("a history query to %s failed: %s", self._robot.endpoint, error)
        else:
            self.sequencer.add_history_page(events)
