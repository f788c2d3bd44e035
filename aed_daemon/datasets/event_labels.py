"""Converts a stream's event and track messages to labels, for export and evaluation."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence

from aed_daemon.datasets.label_files import DCASE_FRAME_S, Label, LabelDirection
from aed_daemon.protocol.messages import HIDDEN_END_REASONS, Event, Track


def convert_to_labels(events: Sequence[Event], tracks: Sequence[Track]) -> list[Label | None]:
    """A label for each event, or None for a hidden one. Each track's states are in order.

    A steady source's event ends as `background` while the source continues, so its label lasts
    until its track ends or has another event.
    """
    states_by_track, onsets_by_track = defaultdict(list), defaultdict(list)
    for track in tracks:
        states_by_track[track.track_id].append(track)
    for event in sorted(events, key=lambda event: event.onset):
        onsets_by_track[event.track_id].append(event.onset)

    def build_label(event: Event) -> Label:
        states = [] if event.track_id is None else states_by_track[event.track_id]
        offset_s = event.offset
        if states and event.end_reason == "background":
            onsets_s = onsets_by_track[event.track_id]
            next_index = bisect_right(onsets_s, event.onset)
            end_s = min([states[-1].stream_time, *onsets_s[next_index : next_index + 1]])
            offset_s = max(offset_s, end_s)
        directions = _sample_directions(event, offset_s, states)
        return Label(event.onset, offset_s, event.label, directions=directions)

    return [
        None if event.end_reason in HIDDEN_END_REASONS else build_label(event) for event in events
    ]


def _sample_directions(
    event: Event, offset_s: float, states: Sequence[Track]
) -> tuple[LabelDirection, ...]:
    """In each frame the track's latest direction since the onset, or else the event's own."""
    frame_count = max(math.ceil((offset_s - event.onset) / DCASE_FRAME_S), 1) if states else 1
    directions = []
    for frame in range(1, frame_count + 1):
        time_s = event.onset + (offset_s - event.onset) * frame / frame_count
        index = bisect_right(states, time_s, key=lambda state: state.stream_time) - 1
        is_current = index >= 0 and states[index].stream_time > event.onset
        for message in (states[index], event) if is_current else (event,):
            if message.azimuth_deg is not None:
                directions.append(LabelDirection(message.azimuth_deg, message.elevation_deg))
                break
    return tuple(directions)
