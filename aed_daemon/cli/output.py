"""Prints messages as table rows or JSON lines."""

import json
import math
from bisect import insort
from datetime import datetime

from aed_daemon.classification.class_names import is_printable
from aed_daemon.protocol.messages import Event, Message, Onset, Track

ROW_FORMAT = "{:>8}  {:<12} {:>10} {:>8} {:>9} {:>7} {:>6} {:>5}  {}"
COLUMN_TITLES = "length_s label confidence azimuth elevation level snr track note"


def print_json(message: Message, **extra: object) -> None:
    print(json.dumps(message.to_wire() | extra), flush=True)


def escape_unprintable(text: str) -> str:
    """Labels and names come from files and other hosts, so they must not control the terminal."""
    if is_printable(text):
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def format_local_time(unix_s: float) -> str:
    return datetime.fromtimestamp(unix_s).isoformat(" ", "milliseconds")


class EventTable:
    """One row for each event, under a header that is printed with the first row."""

    def __init__(self, *, live: bool) -> None:
        """A live table shows the local time and the robot; any other, the time in the stream."""
        self._is_live = live
        self.row_count = 0
        self._open_onsets_s: dict[int, float] = {}  # by event id
        self._pending_events: list[Event] = []  # in order of onset
        self._steady_tracks: set[tuple[str, int | None]] = set()  # run and track id

    def print_message(self, message: Message) -> None:
        """Print an event, or the end of a track that outlasted its event.

        Events arrive in order of offset. Unless the table is live, a row waits until the events
        that started before it have ended.
        """
        match message:
            case Onset() if not self._is_live:
                self._open_onsets_s[message.id] = message.onset
            case Event():
                self._open_onsets_s.pop(message.id, None)
                insort(self._pending_events, message, key=lambda event: event.onset)
                self.flush_rows(min(self._open_onsets_s.values(), default=math.inf))
                if message.end_reason == "background" and message.track_id is not None:
                    self._steady_tracks.add((message.run, message.track_id))
            case Track(active=False) if (message.run, message.track_id) in self._steady_tracks:
                self._steady_tracks.remove((message.run, message.track_id))
                duration_s = message.stream_time - message.onset
                self._print_row(message, message.time - duration_s, duration_s, "-", "stopped")

    def flush_rows(self, max_onset_s: float = math.inf) -> None:
        while self._pending_events and self._pending_events[0].onset <= max_onset_s:
            self.print_event(self._pending_events.pop(0))

    def print_event(self, event: Event) -> None:
        end_reason = None if event.end_reason == "ended" else event.end_reason
        note = "; ".join(filter(None, [end_reason, event.unknown_reason, ", ".join(event.tags)]))
        self._print_row(
            event, event.time, event.offset - event.onset, f"{event.snr_db:.0f} dB", note
        )

    def _print_row(
        self, message: Event | Track, onset_time: float, duration_s: float, snr: str, note: str
    ) -> None:
        if self._is_live:
            title = f"{'time':<23}  {'source':<12}"
            prefix = f"{format_local_time(onset_time)}  {message.source:<12}"
        else:
            title, prefix = f"{'onset_s':>9}", f"{message.onset:9.3f}"
        if not self.row_count:
            print(title, ROW_FORMAT.format(*COLUMN_TITLES.split()))
        self.row_count += 1
        other_labels = [f"+{label} {value:.2f}" for label, value in message.other_labels.items()]
        row = ROW_FORMAT.format(
            f"{duration_s:.2f}",
            message.label,
            f"{message.confidence:.2f}",
            _format_degrees(message.azimuth_deg),
            _format_degrees(message.elevation_deg),
            f"{message.level_db:.0f} dB",
            snr,
            "-" if message.track_id is None else message.track_id,
            "; ".join(filter(None, [*other_labels, note])),
        )
        print(escape_unprintable(f"{prefix} {row}".rstrip()), flush=True)


def _format_degrees(angle_deg: float | None) -> str:
    return "-" if angle_deg is None else f"{round(angle_deg)}°"
