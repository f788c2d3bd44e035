"""The daemon's messages as ROS messages. No I/O."""

import math

from aed_msgs.msg import Direction, SoundAudio, SoundEvent, SoundTrack
from builtin_interfaces.msg import Duration, Time
from diagnostic_msgs.msg import DiagnosticStatus, KeyValue
from geometry_msgs.msg import Point, Pose, PoseStamped, Quaternion, Vector3
from std_msgs.msg import ColorRGBA, Header
from visualization_msgs.msg import Marker

from aed_daemon.client import AudioChunk, Event, Health, Track, Update
from aed_daemon.client.orientation import compute_pointing_quaternion, compute_unit_vector

# Longer than the second between the messages of a stationary track.
MARKER_LIFETIME_S = 2
EVENT_COLOR = ColorRGBA(r=1.0, g=0.6, b=0.1, a=1.0)
TRACK_COLOR = ColorRGBA(r=0.2, g=0.6, b=1.0, a=1.0)
DIAGNOSTIC_LEVELS = {
    "ok": DiagnosticStatus.OK,
    "starting": DiagnosticStatus.WARN,
    "degraded": DiagnosticStatus.WARN,
    "no_audio": DiagnosticStatus.ERROR,
}
DIAGNOSTIC_FIELDS = ("muted", "load", "lost_frames", "gaps", "model_name", "model_hash")


def split_seconds(seconds: float) -> dict[str, int]:
    """The fields of a Time or a Duration."""
    whole, fraction = divmod(round(seconds * 1e9), 10**9)
    return {"sec": whole, "nanosec": fraction}


def build_header(unix_time: float, frame_id: str) -> Header:
    return Header(stamp=Time(**split_seconds(unix_time)), frame_id=frame_id)


def convert_event(event: Event, header: Header) -> SoundEvent:
    return SoundEvent(
        header=header,
        duration=Duration(**split_seconds(event.offset - event.onset)),
        source=event.source,
        run=event.run,
        seq=event.seq,
        id=event.id,
        track_id=-1 if event.track_id is None else event.track_id,
        **_convert_labels(event),
        score_labels=list(event.scores),
        scores=[float(score) for score in event.scores.values()],
        direction=_convert_direction(event),
        direction_confidence=_convert_optional(event.direction_confidence),
        level_db=float(event.level_db),
        snr_db=float(event.snr_db),
        impulsive=event.impulsive,
        end_reason=event.end_reason,
    )


def convert_track(track: Track, header: Header) -> SoundTrack:
    return SoundTrack(
        header=header,
        onset=Time(**split_seconds(track.time - (track.stream_time - track.onset))),
        source=track.source,
        run=track.run,
        track_id=track.track_id,
        active=track.active,
        **_convert_labels(track),
        direction=_convert_direction(track),
        position=convert_position(track),
        position_std=_convert_optional(track.position_std_m),
        level_db=float(track.level_db),
    )


def convert_position(track: Track) -> Point:
    x, y, z = map(float, track.position_m or [math.nan] * 3)
    return Point(x=x, y=y, z=z)


def convert_audio(chunk: AudioChunk, header: Header) -> SoundAudio:
    """Each field is the chunk's attribute of the same name."""
    names = SoundAudio.get_fields_and_field_types().keys() - {"header"}
    return SoundAudio(header=header, **{name: getattr(chunk, name) for name in names})


def build_direction_pose(message: Update | Event | Track, header: Header) -> PoseStamped:
    """At the array's origin, with the x axis toward the source. The azimuth must be known."""
    rotation = compute_pointing_quaternion(message.azimuth_deg, message.elevation_deg)
    return PoseStamped(header=header, pose=Pose(orientation=Quaternion(**rotation)))


def build_markers(message: Event | Track, header: Header) -> list[Marker]:
    """An arrow with the labels at its tip, their deletion, or none without an azimuth."""
    is_track = isinstance(message, Track)
    common = {
        "header": header,
        "id": (message.track_id if is_track else message.id) % 2**31,
        "color": TRACK_COLOR if is_track else EVENT_COLOR,
        "lifetime": Duration(sec=MARKER_LIFETIME_S),
    }
    arrow = Marker(ns=f"{message.type}_arrows", type=Marker.ARROW, **common)
    text = Marker(ns=f"{message.type}_labels", type=Marker.TEXT_VIEW_FACING, **common)
    if is_track and not message.active:
        arrow.action = text.action = Marker.DELETE
    elif message.azimuth_deg is None:
        return []
    else:
        arrow.pose = build_direction_pose(message, header).pose
        arrow.scale = Vector3(x=1.0, y=0.03, z=0.03)
        tip = compute_unit_vector(message.azimuth_deg, message.elevation_deg)
        text.pose, text.scale, text.text = (
            Pose(position=Point(**tip)),
            Vector3(z=0.1),
            " + ".join(message.labels),
        )
    return [arrow, text]


def convert_health(health: Health) -> DiagnosticStatus:
    values = {name: getattr(health, name) for name in DIAGNOSTIC_FIELDS}
    for channel, state, level_db in zip(
        health.channels, health.channel_states, health.levels_db, strict=True
    ):
        values |= {f"channel {channel} state": state, f"channel {channel} level_db": level_db}
    return DiagnosticStatus(
        level=DIAGNOSTIC_LEVELS.get(health.state, DiagnosticStatus.WARN),
        message=health.summary,
        hardware_id=health.source,
        values=[KeyValue(key=key, value=str(value)) for key, value in values.items()],
    )


def _convert_labels(message: Event | Track) -> dict[str, object]:
    return {
        "talker_id": message.talker_id or -1,
        "label": message.label,
        "confidence": float(message.confidence),
        "other_labels": list(message.other_labels),
        "other_confidences": [float(value) for value in message.other_labels.values()],
    }


def _convert_direction(message: Event | Track) -> Direction:
    """Each field is the daemon's field of the same name, in radians."""
    return Direction(
        **{
            name: math.radians(_convert_optional(getattr(message, f"{name}_deg")))
            for name in Direction.get_fields_and_field_types()
        }
    )


def _convert_optional(value: float | None) -> float:
    return math.nan if value is None else float(value)
