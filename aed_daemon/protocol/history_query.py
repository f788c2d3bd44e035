"""History queries and their pagination, shared by the client, the server and the journal."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

from aed_daemon.protocol.messages import Event, Message, parse_message

MAX_PAGE_EVENTS = 200


class Position(NamedTuple):
    """An event's index in a daemon's order. `time` is used only if the journal lacks `run`."""

    run: str
    seq: int
    time: float

    @classmethod
    def of(cls, message: Message) -> "Position":
        return cls(message.run, message.seq, message.time)


@dataclass(frozen=True, kw_only=True)
class Query:
    after: Position | None = None
    through: Position | None = None
    since: float | None = None  # Unix times of onsets
    until: float | None = None
    labels: tuple[str, ...] = ()  # each matches an event's `label` and its `other_labels`
    last: int | None = None  # start this many matches before the end


# Up to MAX_PAGE_EVENTS events in wire format, oldest first. Only a full page has a successor.
HistoryPage = list[dict[str, Any]]


def parse_page(page: HistoryPage) -> list[Event]:
    return [cast(Event, parse_message(wire)) for wire in page]


def iterate_pages(
    fetch_page: Callable[[Query], HistoryPage], query: Query
) -> Iterator[HistoryPage]:
    """The query's non-empty pages, with at most `query.last` events in total."""
    remaining_count = query.last
    while page := fetch_page(query)[:remaining_count]:
        yield page
        if len(page) < MAX_PAGE_EVENTS:
            return
        if remaining_count is not None:
            remaining_count -= len(page)
        after = Position(*(page[-1][name] for name in Position._fields))
        query = replace(query, after=after, last=None)
