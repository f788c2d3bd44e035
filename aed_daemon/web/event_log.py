"""The events that the page lists, in publication order, which no clock affects."""

import asyncio
from collections import Counter, deque
from contextlib import suppress
from itertools import dropwhile, islice
from typing import Annotated, Any

from msgspec import Meta

from aed_daemon.errors import UserError
from aed_daemon.protocol.history_query import MAX_PAGE_EVENTS, Position, Query
from aed_daemon.service.command_registry import Reply, Request
from aed_daemon.service.journal_writer import JournalWriter

WireEvent = dict[str, Any]

JOURNAL_TIMEOUT_S = 5.0


class HistoryRequest(Request, frozen=True):
    before: Position | None = None  # the oldest event of the previous reply
    since: float | None = None  # Unix times
    until: float | None = None
    label: str | None = None
    count: Annotated[int, Meta(ge=1, lt=MAX_PAGE_EVENTS)] = 50


class OverviewRequest(Request, frozen=True):
    since: float  # Unix time
    hour_count: Annotated[int, Meta(ge=1, le=7 * 24)]


class EventLog:
    """Holds the newest `capacity` events in memory. Older ones come from the journal."""

    def __init__(self, capacity: int | None = MAX_PAGE_EVENTS) -> None:
        self.total_count = 0  # of the changes: new events and amended ones
        self._events: deque[WireEvent] = deque(maxlen=capacity)  # newest first
        self._changes: deque[WireEvent] = deque(maxlen=MAX_PAGE_EVENTS)  # newest first

    def append_event(self, event: WireEvent) -> None:
        self._events.appendleft(event)
        self._record_change(event)

    def amend_event(self, event: WireEvent, **fields: object) -> None:
        """Adds `fields` to an appended event, which `get_events_since` then returns again."""
        amended = event | fields
        with suppress(ValueError):  # it has left the memory
            self._events[self._events.index(event)] = amended
        self._record_change(amended)

    def _record_change(self, event: WireEvent) -> None:
        self._changes.appendleft(event)
        self.total_count += 1

    def get_events_since(self, total_count: int) -> list[WireEvent]:
        """The last `MAX_PAGE_EVENTS` of the changes after the first `total_count`, oldest first."""
        new_count = min(max(self.total_count - total_count, 0), MAX_PAGE_EVENTS)
        return list(islice(self._changes, new_count))[::-1]

    async def count_events(self, request: OverviewRequest, journal: JournalWriter | None) -> Reply:
        """For each label, the events in each hour, which `query_history` lists."""
        since, hour_count = request.since, request.hour_count
        if journal:
            counts = await journal.count_events(since, hour_count)
        else:
            counts = Counter(
                (label, int((event["time"] - since) // 3600))
                for event in self._events
                for label in (event["label"], *event["other_labels"])
                if 0 <= event["time"] - since < 3600 * hour_count
            )
        labels = sorted({label for label, _ in counts})
        rows = [(label, [counts[label, hour] for hour in range(hour_count)]) for label in labels]
        return {"rows": rows}

    async def query_history(self, request: HistoryRequest, journal: JournalWriter | None) -> Reply:
        """Matching events, newest first. If the journal fails, `error` has the cause."""
        limit, cursor, error = request.count + 1, request.before, None
        candidates = iter(self._events)
        if cursor:
            cursor_key = cursor.run, cursor.seq
            candidates = islice(
                dropwhile(lambda event: (event["run"], event["seq"]) != cursor_key, candidates),
                1,
                None,
            )
        events: list[WireEvent] = []
        for event in candidates:
            cursor = Position(event["run"], event["seq"], event["time"])
            is_in_range = request.until is None or event["time"] < request.until
            is_in_range &= request.since is None or event["time"] >= request.since
            if is_in_range and request.label in (None, event["label"], *event["other_labels"]):
                events.append(event)
                if len(events) == limit:
                    break
        if journal and len(events) < limit:
            query = Query(
                through=cursor and cursor._replace(seq=cursor.seq - 1),
                since=request.since,
                until=request.until,
                labels=(request.label,) if request.label else (),
                last=limit - len(events),
            )
            try:
                events += reversed(
                    await asyncio.wait_for(journal.read_page(query), JOURNAL_TIMEOUT_S)
                )
            except UserError as cause:
                error = str(cause)
            except TimeoutError:
                error = f"reading the journal timed out after {JOURNAL_TIMEOUT_S:g} s"
        return {
            "events": events[: request.count],
            "has_more": len(events) > request.count,
            "error": error,
        }
