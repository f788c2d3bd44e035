"""A possible alarm as one track, with consecutive events for as long as it sounds.

The analysis of each event decides whether it is an alarm, and the track takes that label.
"""

import numpy as np

from aed_daemon.alarms.observation import CLEAR_LOG_ODDS, AlarmObservation, compute_confidence
from aed_daemon.array_types import FloatArray
from aed_daemon.dsp.endpointer import Endpointer
from aed_daemon.dsp.segment import Segment
from aed_daemon.dsp.stft import compute_power, seconds_to_frames
from aed_daemon.events.decision import KnownSound
from aed_daemon.events.mutes import Mute
from aed_daemon.events.open_event import OpenEvent
from aed_daemon.events.registry import EventRegistry
from aed_daemon.events.tracks import TrackRecord
from aed_daemon.frontend.stft_buffer import MAX_EVENT_FRAMES
from aed_daemon.protocol.messages import UNKNOWN_LABEL, EndReason
from aed_daemon.spatial.array_geometry import compute_azimuths_deg, wrap_degrees
from aed_daemon.spatial.separation import Mixture
from aed_daemon.spatial.srp import Direction

EVENT_FRAMES = seconds_to_frames(3.5)  # an event is cut at the first check after so long
# An event is cut this far before the newest tone, so that the next one is never empty.
TAIL_FRAMES = seconds_to_frames(0.1)
# The measured rate of directions within 10 degrees, rounded down.
DIRECTION_CONFIDENCE = 0.9
# A track this close to the alarm's direction and start carries its first pulses.
SAME_SOURCE_DEG, ONSET_TOLERANCE_FRAMES = 25.0, seconds_to_frames(0.3)
RISE_FRAMES, MAX_EDGE_S = seconds_to_frames(0.05), 0.02


class AlarmEvents:
    def __init__(self, registry: EventRegistry) -> None:
        self._registry = registry
        self._track: TrackRecord | None = None
        self._event: OpenEvent | None = None
        self._evidence: Segment | None = None
        self._next_start_frame = 0  # the earliest for the next event

    @property
    def alarm(self) -> AlarmObservation | None:
        return self._track.alarm if self._track else None

    @property
    def due_alarm(self) -> AlarmObservation | None:
        """The alarm, if a new sound may be part of it."""
        return alarm if (alarm := self.alarm) and alarm.is_due else None

    def apply_observation(self, alarm: AlarmObservation | None, mute: Mute) -> None:
        """`mute` is the newest. A muted alarm keeps its track and has no events."""
        old = self.alarm
        if old and not (alarm and (alarm.label, alarm.start_frame) == (old.label, old.start_frame)):
            self.end_alarm("ended")
        if not alarm:
            return
        if self._track:
            self._track.alarm = alarm
        # A sound that stopped within a mute may have been the robot's own.
        first_frame = 0 if alarm.label in mute.labels else mute.frames.stop
        buffer = self._registry.frames.buffer
        start = max(alarm.audible_frames.start, first_frame, buffer.first_frame)
        if alarm.stop_frame - TAIL_FRAMES * (not alarm.is_intermittent) > start:
            is_new = not self._track
            track = self._track or self._take_over_track(alarm, start)
            self._advance_events(alarm, track, max(start, self._next_start_frame))
            if is_new:
                self._registry.report_track(track)

    def close_event(self, reason: EndReason) -> None:
        """End the open event before a discontinuity. The alarm stays active."""
        if (event := self._event) and (track := self._track) and (alarm := track.alarm):
            registry, buffer = self._registry, self._registry.frames.buffer
            direction = track.get_direction(buffer, event.start_frame, registry.now)
            angles = registry.tracks.compute_angles(direction)
            # After a long silence, the buffer no longer holds the last pulses.
            if not self._evidence or alarm.evidence_frames.start >= buffer.first_frame:
                self._evidence = alarm.extract_evidence(buffer, registry.frames.usable_channels)
            is_clear = alarm.log_odds >= CLEAR_LOG_ODDS
            known = KnownSound(
                alarm.label if is_clear else UNKNOWN_LABEL,
                compute_confidence(alarm.log_odds) if is_clear else 0.0,
                Direction(*angles, None if set(angles) == {None} else DIRECTION_CONFIDENCE),
                "it resembles an alarm, which no classifier has checked",
                (alarm, self._evidence),
            )
            registry.close_event(event, reason, known)
            self._event, self._next_start_frame = None, registry.now

    def end_alarm(self, reason: EndReason) -> None:
        if track := self._track:
            self.close_event(reason)
            self._registry.end_track(track)
            self._track = self._evidence = None

    def _take_over_track(self, alarm: AlarmObservation, start_frame: int) -> TrackRecord:
        """The alarm takes over the track of its first pulses, whose other tracks and events end."""
        registry, buffer = self._registry, self._registry.frames.buffer
        own_tracks = [
            track for track in registry.tracks.records if self._carries_alarm(track, alarm)
        ]
        self._track = track = registry.tracks.add_track(buffer, start_frame)
        track.alarm, self._next_start_frame = alarm, start_frame
        for event in registry.open_events:
            if is_alarm_sound(registry.extract_mixture(event), alarm):
                own_tracks = [event.track, *own_tracks] if event.track else own_tracks
                # An event that has held the whole sound so far becomes the alarm's first.
                is_whole = abs(event.start_frame - start_frame) < ONSET_TOLERANCE_FRAMES
                if is_whole and event.id and not self._event:
                    self._open_event(alarm, track, event.start_frame, event.id)
                    event.id = 0
                event.track = None
                known = KnownSound(UNKNOWN_LABEL, 0.0, unknown_reason="part of an alarm")
                registry.close_event(event, "ignored", known)
        busy_tracks = {event.track for event in registry.open_events}
        for other in own_tracks:
            if other not in busy_tracks:
                if track.id is None:
                    track.id, other.id = other.id, None
                registry.withdraw_track(other)
        registry.tracks.get_track_id(track)
        return track

    def _carries_alarm(self, track: TrackRecord, alarm: AlarmObservation) -> bool:
        buffer = self._registry.frames.buffer
        first_frame = max(alarm.start_frame - ONSET_TOLERANCE_FRAMES, buffer.first_frame)
        if track.onset_s < buffer.get_frame_time(first_frame):
            return False
        direction = track.bearing.direction if track.bearing else None
        return track.is_steady or _is_near_alarm(direction, alarm) is not False

    def _advance_events(self, alarm: AlarmObservation, track: TrackRecord, start: int) -> None:
        """An alarm's first event goes out at once, and so does the first after a mute or gap."""
        is_first = not self._event or self._event.opened_frame == self._registry.now
        cut_frame = alarm.stop_frame - TAIL_FRAMES * (not alarm.is_intermittent)
        if not self._event and cut_frame <= start:
            return
        event = self._event or self._open_event(alarm, track, start)
        event.endpointer.stop_frame = alarm.stop_frame
        if alarm.is_intermittent:
            self.close_event("ended")
        elif is_first or cut_frame - event.start_frame >= EVENT_FRAMES:
            event.endpointer.stop_frame = cut_frame
            self.close_event("continued")
            self._open_event(alarm, track, event.frames[:MAX_EVENT_FRAMES].stop)

    def _open_event(
        self, alarm: AlarmObservation, track: TrackRecord, start: int, event_id: int = 0
    ) -> OpenEvent:
        """`event_id` continues an event whose onset has been published."""
        registry, frames = self._registry, self._registry.frames
        noise_model = alarm.make_noise_model(frames.buffer, frames.usable_channels)
        endpointer = Endpointer(start, alarm.stop_frame)
        self._event = OpenEvent(endpointer, noise_model, registry.now, "alarm", event_id, track)
        registry.open_event(self._event)
        if not event_id:
            registry.publish_onset(self._event)
        return self._event


def is_alarm_sound(mixture: Mixture, alarm: AlarmObservation) -> bool:
    """Whether the classifier would get mostly the alarm."""
    segment, stft = mixture.segment, mixture.segment.stft
    if not mixture.is_overlapped:
        # A tone that is part of the noise keeps a small share.
        psd = compute_power(segment.spectrum[:, ::2]).mean(axis=(0, 1))
        excess_psd = np.maximum(psd - 2 * segment.noise_psd.mean(axis=0), 0.05 * psd)
        # Where the noise model holds the tone, a pulse's edge is an event of a few frames.
        return alarm.dominates_spectrum(psd if segment.duration_s < MAX_EDGE_S else excess_psd)
    if _is_near_alarm(mixture.sources[0].direction, alarm):
        return True
    # A tone's track can point at a reflection or a grating lobe. Its event starts with a pulse.
    earlier = stft.compute_spectrum(mixture.pre_roll[:, -RISE_FRAMES * stft.hop_samples :])
    earlier_power = compute_power(earlier).mean(axis=0).sum(axis=0) / max(earlier.shape[1], 1)
    power = compute_power(segment.spectrum[:, :RISE_FRAMES]).mean(axis=(0, 1))
    return alarm.dominates_spectrum(power - 2 * earlier_power)


def _is_near_alarm(direction: FloatArray | None, alarm: AlarmObservation) -> bool | None:
    """None if either direction is unknown."""
    if direction is None or alarm.direction is None:
        return None
    azimuths_deg = compute_azimuths_deg(np.array([direction, alarm.direction]))
    return bool(abs(wrap_degrees(float(azimuths_deg[0] - azimuths_deg[1]))) < SAME_SOURCE_DEG)
