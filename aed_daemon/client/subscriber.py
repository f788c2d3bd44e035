"""Blocking and asyncio subscribers, each for one robot or several."""

import logging
import math
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import TypeGuard, TypeVar

import zmq

from aed_daemon.client.connection import Connection
from aed_daemon.client.event_sequencer import EventSequencer
from aed_daemon.client.notices import Notice
from aed_daemon.client.robot import Robot
from aed_daemon.protocol.history_query import Position
from aed_daemon.protocol.messages import HIDDEN_END_REASONS, Event, Message, Track

log = logging.getLogger(__name__)

# Python 3.10 has no typing.Self.
SubscriberT = TypeVar("SubscriberT", bound="_SubscriberBase")


class _SubscriberBase:
    def __init__(
        self,
        *robots: Robot | str,
        hidden: Iterable[str] = HIDDEN_END_REASONS,
        silence_s: float = 3.0,
        after: Position | None = None,
        history_timeout_s: float = 10.0,
    ) -> None:
        """Subscribes to these robots or endpoints; with none, to the daemon on this host.

        hidden: events with these end reasons are skipped.
        silence_s: the time without a message that causes a `Silent` notice.
        after: for one robot, the position of the last event that an earlier client handled.
        history_timeout_s: how long a live daemon's history may fail before a `Lost` notice.
        """
        if after and len(robots) > 1:
            raise ValueError("`after` is a position in one robot's events; give one robot")
        self._hidden_end_reasons = frozenset(hidden)
        self._connections: list[Connection] = []
        self._is_waiting = False
        with ExitStack() as stack:
            for target in robots or [Robot()]:
                robot = Robot(target) if isinstance(target, str) else target
                sequencer = EventSequencer(
                    robot.endpoint,
                    time.monotonic(),
                    after=after,
                    silence_s=silence_s,
                    history_timeout_s=history_timeout_s,
                )
                self._connections.append(stack.enter_context(closing(Connection(robot, sequencer))))
            self._exit_stack = stack.pop_all()

    def __enter__(self: SubscriberT) -> SubscriberT:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._exit_stack.close()

    def get_active_tracks(self) -> list[Track]:
        """The newest message of each active track. It never blocks, and consumes no message."""
        tracks = []
        for connection in self._connections:
            if not self._is_waiting:  # otherwise another task's `receive` reads the sockets
                connection.poll_sockets()
            tracks += connection.tracks.list_tracks(time.monotonic())
        return sorted(tracks, key=lambda track: (track.source, track.track_id))

    def _pop_next_item(self) -> Message | Notice | None:
        """Serves the connections in round-robin order."""
        for _ in range(len(self._connections)):
            self._connections.append(connection := self._connections.pop(0))
            if item := self._pop_visible_item(connection):
                return item
            connection.poll_sockets()
            if item := self._pop_visible_item(connection):
                return item
        return None

    def _pop_visible_item(self, connection: Connection) -> Message | Notice | None:
        while item := connection.sequencer.pop_item(time.monotonic()):
            if not (isinstance(item, Event) and item.end_reason in self._hidden_end_reasons):
                break
        return item

    @contextmanager
    def _prepare_poll(self, poller: zmq.Poller, deadline: float) -> Iterator[int | None]:
        """Registers the sockets and yields the poll's timeout in milliseconds."""
        if time.monotonic() >= deadline:
            raise TimeoutError("no message arrived within timeout_s")
        for connection in self._connections:
            deadline = min(deadline, connection.next_deadline)
            for socket in connection.sockets:
                poller.register(socket, zmq.POLLIN)
        timeout_s = max(0.0, deadline - time.monotonic())
        self._is_waiting = True
        try:
            yield None if math.isinf(timeout_s) else math.ceil(timeout_s * 1000)
        finally:
            self._is_waiting = False
        for connection in self._connections:
            connection.record_empty_time()


class Subscriber(_SubscriberBase):
    """Iteration yields every message and notice. Use it from one thread."""

    def receive(self, timeout_s: float = math.inf) -> Message | Notice:
        """The next message or notice. Raises the built-in TimeoutError after `timeout_s`."""
        deadline = time.monotonic() + timeout_s
        while (item := self._pop_next_item()) is None:
            poller = zmq.Poller()
            with self._prepare_poll(poller, deadline) as timeout_ms:
                poller.poll(timeout_ms)
        return item

    def __iter__(self) -> Iterator[Message | Notice]:
        while True:
            yield self.receive()

    def events(self, *labels: str, max_age_s: float = math.inf) -> Iterator[Event]:
        """Events with one of `labels`, also among `other_labels`, or all. Notices are logged."""
        return (item for item in self if _matches_filter(item, labels, max_age_s))


class AsyncSubscriber(_SubscriberBase):
    """The same for asyncio. Cancelling a `receive` loses no message."""

    async def __aenter__(self: SubscriberT) -> SubscriberT:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    async def receive(self, timeout_s: float = math.inf) -> Message | Notice:
        import zmq.asyncio  # blocking callers do not pay for importing asyncio

        deadline = time.monotonic() + timeout_s
        while (item := self._pop_next_item()) is None:
            poller = zmq.asyncio.Poller()
            with self._prepare_poll(poller, deadline) as timeout_ms:
                await poller.poll(timeout_ms)
        return item

    async def __aiter__(self) -> AsyncIterator[Message | Notice]:
        while True:
            yield await self.receive()

    def events(self, *labels: str, max_age_s: float = math.inf) -> AsyncIterator[Event]:
        return (item async for item in self if _matches_filter(item, labels, max_age_s))


def _matches_filter(
    item: Message | Notice, labels: tuple[str, ...], max_age_s: float
) -> TypeGuard[Event]:
    if isinstance(item, Notice):
        log.warning("%s", item)
    return isinstance(item, Event) and item.matches_labels(labels) and item.age_s <= max_age_s
