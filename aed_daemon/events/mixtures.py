"""Copies an event's audio out of the STFT buffer, with the sources that overlap it."""

from collections.abc import Collection
from dataclasses import replace

from aed_daemon.array_types import IntArray
from aed_daemon.dsp.stft import seconds_to_frames
from aed_daemon.events.open_event import OpenEvent
from aed_daemon.events.parameters import EVENTS
from aed_daemon.events.tracks import TrackRecord
from aed_daemon.frontend.stft_buffer import PRE_ROLL_S, StftBuffer
from aed_daemon.spatial.array_geometry import ArrayGeometry
from aed_daemon.spatial.array_rotation import measure_rotation
from aed_daemon.spatial.separation import Mixture, SourceActivity

PRE_ROLL_FRAMES = seconds_to_frames(PRE_ROLL_S)


def extract_mixture(
    buffer: StftBuffer,
    event: OpenEvent,
    frames: range,
    now: int,
    *,
    recent_events: Collection[OpenEvent],
    channels: IntArray,
    geometry: ArrayGeometry | None,
    first_pre_roll_frame: int,
    is_complete: bool,
) -> Mixture:
    """`recent_events` holds those that may overlap `frames` or their pre-roll."""
    start = frames.start
    first = min(max(start - PRE_ROLL_FRAMES, first_pre_roll_frame), start)
    other_starts = (other.start_frame for other in recent_events if other is not event)
    intrusions = [frame - start for frame in other_starts if frame in frames[1:]]
    return Mixture(
        buffer.extract_segment(frames, replace(event.noise_model, channels=channels), is_complete),
        buffer.copy_audio(first, start - 1, channels),
        geometry,
        _list_sources(buffer, event, frames, now, recent_events),
        measure_rotation(buffer, frames, now),
        has_suppressed_echo=start < buffer.suppressed_stop_frame,
        exclusive_frame_count=min(intrusions, default=None),
    )


def _list_sources(
    buffer: StftBuffer, event: OpenEvent, frames: range, now: int, events: Collection[OpenEvent]
) -> tuple[SourceActivity, ...]:
    """The event's source, then those of the `events` that overlap `frames`, longest first."""
    if event.direction is None:
        return ()
    spans, newest = dict[TrackRecord | None, list[range]](), {}
    for other in events:
        is_noise = other.adopted_frame is not None and other.adopted_frame <= frames.start
        is_near = other.frames.stop > frames.start - PRE_ROLL_FRAMES
        is_near &= other.start_frame < frames.stop
        if is_near and not is_noise and other.direction is not None:
            spans.setdefault(other.track, []).append(other.frames)
            newest[other.track] = other.direction, other.direction_frame
    spans.setdefault(event.track, []).append(frames)
    newest[event.track] = event.direction, event.direction_frame

    def count_overlap(track: TrackRecord | None) -> int:
        return sum(
            len(range(max(span.start, frames.start), min(span.stop, frames.stop)))
            for span in spans[track]
        )

    others = [track for track in spans if track is not event.track and count_overlap(track)]
    tracks = [event.track, *sorted(others, key=count_overlap, reverse=True)]
    hop_s, start = buffer.stft.hop_s, frames.start
    return tuple(
        SourceActivity(
            buffer.rotate_direction(*newest[track], start, now),
            tuple(
                ((span.start - start) * hop_s, (span.stop - start) * hop_s) for span in spans[track]
            ),
        )
        for track in tracks[: EVENTS.max_separated_count]
    )
