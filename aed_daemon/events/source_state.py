"""A snapshot of the event stage's sources, for consumers that cannot wait for its messages."""

from typing import NamedTuple

from aed_daemon.array_types import FloatArray


class SourceState(NamedTuple):
    """An open event, or a track that has none. It may be muted or ignored."""

    track_id: int | None
    direction: FloatArray | None  # a unit vector, relative to the array now
    event_id: int | None = None  # 0 while its onset is withheld; None without an open event
    onset_s: float = 0.0
    stop_s: float = 0.0  # when the event last sounded
