"""The life cycle of tracks: which sources exist, and when each is reported."""

from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from aed_daemon.alarms.observation import AlarmObservation
from aed_daemon.array_types import FloatArray
from aed_daemon.dsp.stft import power_to_db, seconds_to_frames
from aed_daemon.events.parameters import TRACKS
from aed_daemon.frontend.frames import TICK_FRAMES
from aed_daemon.frontend.pose_buffer import IDENTITY, Quaternion
from aed_daemon.frontend.stft_buffer import StftBuffer
from aed_daemon.protocol.messages import UNKNOWN_LABEL, Track
from aed_daemon.spatial.array_geometry import Angles, ArrayGeometry, make_unit_vectors, wrap_degrees
from aed_daemon.spatial.array_rotation import compute_world_fields
from aed_daemon.spatial.observation import MAX_PAUSE_FRAMES, Bearing, Observation
from aed_daemon.spatial.triangulation import Triangulator

HEARTBEAT_FRAMES = seconds_to_frames(TRACKS.max_report_interval_s) - TICK_FRAMES


@dataclass(eq=False, slots=True)
class TrackRecord:
    onset_s: float
    last_active_frame: int
    key: int | None = None  # in the direction tracker, while that follows the source
    bearing: Bearing | None = None
    id: int | None = None  # from its first published event on
    power: float = 0.0
    is_steady: bool = False  # it is part of the noise model
    alarm: AlarmObservation | None = None  # it gives the track its direction
    reported_frame: int | None = None
    reported_azimuth_deg: float = 0.0
    is_measured: bool = False  # `bearing` was corrected since the last tick, not only predicted
    triangulator: Triangulator = field(default_factory=Triangulator)
    frame_change: Quaternion = IDENTITY  # of the world frame that `triangulator` works in

    @property
    def is_lost(self) -> bool:
        """Whether the direction tracker no longer follows it."""
        return self.key is None and self.bearing is not None

    @property
    def max_pause_frames(self) -> int:
        is_followed = self.key is not None
        return self.bearing.max_pause_frames if self.bearing and is_followed else MAX_PAUSE_FRAMES

    def is_near(self, other: TrackRecord) -> bool:
        """Whether the two may be one source."""
        if not (self.bearing and other.bearing):
            return self is other
        distance_deg = abs(wrap_degrees(self.bearing.azimuth_deg - other.bearing.azimuth_deg))
        return distance_deg < TRACKS.min_source_distance_deg

    def get_direction(self, buffer: StftBuffer, frame: int, now: int) -> FloatArray | None:
        """An alarm's direction at `frame`, or the newest of another source."""
        if (alarm := self.alarm) and alarm.direction is not None:
            return buffer.rotate_direction(alarm.direction, alarm.stop_frame, frame, now)
        return make_unit_vectors(*self.bearing[:2]) if self.bearing else None

    def is_report_due(self, now: int) -> bool:
        if self.reported_frame is None or now - self.reported_frame >= HEARTBEAT_FRAMES:
            return True
        azimuth_deg = self.bearing.azimuth_deg if self.bearing else self.reported_azimuth_deg
        change_deg = wrap_degrees(azimuth_deg - self.reported_azimuth_deg)
        return abs(change_deg) >= TRACKS.min_reported_change_deg


class TrackRegistry:
    """A source is reported only once it has an event."""

    def __init__(self) -> None:
        self.records: list[TrackRecord] = []
        self.geometry: ArrayGeometry | None = None
        self._ids = count(1)

    def add_track(
        self, buffer: StftBuffer, start_frame: int, key: int | None = None
    ) -> TrackRecord:
        self.records.append(TrackRecord(buffer.get_frame_time(start_frame), start_frame, key))
        return self.records[-1]

    def get_track_id(self, track: TrackRecord | None) -> int | None:
        """The track's public id, which is assigned on first use."""
        if track and track.id is None:
            track.id = next(self._ids)
        return track.id if track else None

    def apply_observation(
        self, buffer: StftBuffer, observation: Observation
    ) -> dict[int | None, TrackRecord]:
        """Follow the direction tracker's sources. Returns the tracks by key."""
        now, self.geometry = observation.decided_frame, observation.geometry
        by_key = {track.key: track for track in self.records}
        for key in observation.evidence:
            if key not in by_key:
                by_key[key] = self.add_track(buffer, observation.onset_frames.get(key, now), key)
            by_key[key].last_active_frame = now
        for track in self.records:
            if track.key is not None and track.key in observation.bearings:
                old, track.bearing = track.bearing, observation.bearings[track.key]
                track.is_measured |= (
                    not old or track.bearing.azimuth_variance < old.azimuth_variance
                )
            else:
                track.key, track.bearing = None, track.bearing if self.geometry else None
        return by_key

    def find_undirected_track(self) -> TrackRecord | None:
        """Without directions, a sound continues the newest track."""
        for track in reversed(self.records):
            if not (track.bearing or track.is_steady or track.alarm):
                return track
        return None

    def collect_reports(
        self, buffer: StftBuffer, now: int, sounding: Collection[TrackRecord | None]
    ) -> list[Track]:
        """The reports that are due at a tick. Tracks that have paused too long end."""
        reports = []
        for track in tuple(self.records):
            self._triangulate_track(buffer, track, now)
            is_paused = not (track in sounding or track.is_steady or track.alarm)
            if is_paused and now - track.last_active_frame > track.max_pause_frames:
                reports += self.end_track(buffer, track, now)
            elif track.id and track.is_report_due(now):
                reports.append(self.make_report(buffer, track, now))
        return reports

    def end_track(self, buffer: StftBuffer, track: TrackRecord, now: int) -> list[Track]:
        self.records.remove(track)
        return self.withdraw_track(buffer, track, now)

    def withdraw_track(self, buffer: StftBuffer, track: TrackRecord, now: int) -> list[Track]:
        """End the public track. The source returns under a new id if it has another event."""
        reports = []
        if track.id and track.reported_frame is None:
            reports.append(self.make_report(buffer, track, now))
        if track.id:
            reports.append(self.make_report(buffer, track, now, is_active=False))
        track.id = track.reported_frame = None
        return reports

    def compute_angles(self, direction: FloatArray | None) -> Angles:
        if self.geometry is None or direction is None:
            return Angles(None, None, None)
        return self.geometry.compute_angles(direction)

    def make_report(
        self, buffer: StftBuffer, track: TrackRecord, now: int, is_active: bool = True
    ) -> Track:
        """Its label and level come from the analysis of its events."""
        assert track.id
        track.reported_frame = now
        track.reported_azimuth_deg = track.bearing.azimuth_deg if track.bearing else 0.0
        fields = self._get_direction_fields(buffer, track, now)
        if location := track.triangulator.location:
            fields["position_m"] = [round(value, 2) for value in location.position_m]
            fields["position_std_m"] = round(location.std_m, 2)
        return Track(
            stream_time=round(buffer.get_frame_time(now), 6),
            track_id=track.id,
            active=is_active,
            onset=round(track.onset_s, 6),
            label=UNKNOWN_LABEL,
            confidence=0.0,
            level_db=round(power_to_db(track.power), 1),
            **fields,
        )

    def _get_direction_fields(
        self, buffer: StftBuffer, track: TrackRecord, now: int
    ) -> dict[str, Any]:
        angles = self.compute_angles(track.get_direction(buffer, now, now))
        return angles._asdict() | compute_world_fields(
            angles.azimuth_deg, angles.elevation_deg, buffer.get_orientation(now, now)
        )

    def _triangulate_track(self, buffer: StftBuffer, track: TrackRecord, now: int) -> None:
        is_measured, track.is_measured = track.is_measured, False
        now_s = buffer.get_frame_time(now)
        if (frame_change := buffer.poses.get_frame_change(now_s)) != track.frame_change:
            track.triangulator, track.frame_change = Triangulator(), frame_change
        if is_measured and (origin := buffer.poses.get_position(now_s, now_s)) is not None:
            fields = self._get_direction_fields(buffer, track, now)
            if (azimuth_deg := fields["world_azimuth_deg"]) is not None:
                track.triangulator.add_bearing(
                    now_s, origin, azimuth_deg, fields["world_elevation_deg"] or 0
                )
