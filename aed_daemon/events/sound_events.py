"""Turns onsets, energy and directions into one event for each sounding source.

The MED's onset opens the first event, and the tracker's onsets open further ones. The MED's energy
extends the event of the dominant source, which had the most direct sound last. Direction votes
extend the others.
"""

from collections import Counter

from aed_daemon.alarms.observation import AlarmObservation
from aed_daemon.detection.activity import STEADY_FRAMES, Energies, Onset
from aed_daemon.dsp.endpointer import Endpointer
from aed_daemon.dsp.stft import db_to_power, seconds_to_frames
from aed_daemon.events.alarm_events import is_alarm_sound
from aed_daemon.events.open_event import OpenEvent
from aed_daemon.events.parameters import EVENTS
from aed_daemon.events.registry import EventRegistry
from aed_daemon.events.tracks import TrackRecord
from aed_daemon.frontend.frames import STEP_FRAMES
from aed_daemon.frontend.stft_buffer import MAX_EVENT_FRAMES
from aed_daemon.noise.interference import Interference
from aed_daemon.protocol.messages import EndReason
from aed_daemon.spatial.observation import FORCED_DIRECTION_FRAMES, Observation

MASKED_FRAMES = seconds_to_frames(EVENTS.masked_pause_s)
SPLIT_FRAMES = MAX_EVENT_FRAMES + seconds_to_frames(EVENTS.min_continuation_s)
TAIL_FRAMES = seconds_to_frames(EVENTS.tail_s)


class SoundEvents:
    """The stage sets the first four attributes for each run of frames."""

    interference: Interference

    def __init__(self, registry: EventRegistry, rejection_counts: Counter[str]) -> None:
        self.energies: Energies | None = None
        self.alarm: AlarmObservation | None = None
        self.steady_peak_power = 0.0  # of the steady sources' open events
        self.dominant_track: TrackRecord | None = None
        self._registry, self._rejection_counts = registry, rejection_counts

    def add_energy(self, start: int, stop: int) -> None:
        for event in self._list_dominant_events():
            if energies := self.energies:
                rows = slice(start - energies.start_frame, stop - energies.start_frame)
                event.endpointer.add_frames(start, energies.excess_powers[rows])
            else:
                event.endpointer.latest_power = 0

    def apply_onset(self, onset: Onset) -> None:
        events, start = self._list_dominant_events(), onset.start_frame
        if not events:
            # Over a steady source it may be that source's fluctuation, so the onset waits.
            may_be_steady = bool(self.interference.steady_sources)
            track = None if may_be_steady else self._choose_track(start, onset.is_interruption)
            self._open_event(start, track, may_be_steady)
        elif (
            onset.is_interruption and events[0].direction is None and start > events[0].start_frame
        ):
            self._split_event(events[0], start, self._choose_track(start, is_new_source=True))

    def apply_observation(self, observation: Observation) -> None:
        """Assign and extend the open events, and open those of further sources."""
        registry, now = self._registry, self._registry.now
        tracks = registry.tracks.apply_observation(registry.frames.buffer, observation)
        events, candidates, onsets = registry.sounding_events, [], []
        for key, evidence in sorted(observation.evidence.items(), key=lambda item: -item[1]):
            track, onset_frame = tracks[key], observation.onset_frames.get(key)
            # The open event of `track`, else that of a track nearby or one that has no track.
            nearby = [event for event in events if not event.track or event.track.is_near(track)]
            event = min(nearby, key=lambda event: event.track is not track, default=None)
            if event and not event.track:
                # A steady source has evidence at any time, so that is no reason to join it.
                is_plausible = self._is_overdue(event) and not (event.id and track.is_steady)
                if onset_frame is not None or is_plausible:
                    event.assign_track(track)
            if event and event.track:
                if len(events) > 1:
                    event.endpointer.extend_to(now + TAIL_FRAMES)
                event.refine_direction(now)
                candidates.append(event.track)
            elif onset_frame is not None:
                onsets.append((onset_frame, track))
            elif evidence > EVENTS.min_takeover_evidence:
                candidates.append(track)
                if not events:  # It has taken the energy of an event that has since ended.
                    onsets.append((now - STEP_FRAMES, track))
        self.dominant_track = candidates[0] if candidates else self.dominant_track
        for start, track in onsets:
            # Unlearnt motors and steady sources have directions too, so only the MED judges them.
            if not (track.is_steady or self.interference.has_untrusted_motors):
                self._open_event(max(start, registry.idle_since_frame), track)

    def advance_events(self) -> None:
        """Call at each step: end, split and update the events."""
        registry, now = self._registry, self._registry.now
        for event in (events := registry.sounding_events):
            if event.may_be_steady_source and self._is_distinct_from_steady(event):
                self._accept_event(event)
            is_masked = len(events) > 1 and event.track is not self.dominant_track
            is_masked &= len(event.frames) > 2 * MASKED_FRAMES
            if event.start_frame < registry.frames.buffer.suppressed_stop_frame:
                is_masked |= len(event.frames) > TAIL_FRAMES  # The echo can hide a word.
            if event.endpointer.has_ended(now - MASKED_FRAMES * is_masked):
                self.close_event(event, "ended")
            elif min(event.frames.stop, now) - event.start_frame >= SPLIT_FRAMES:
                track = None if event.track and event.track.is_lost else event.track
                self._split_event(event, event.start_frame + MAX_EVENT_FRAMES, track)
            elif not event.may_be_steady_source and event.pop_due_update(now):
                self._test_alarm(event, is_complete=False)
                if event.id:
                    registry.publish_update(event)

    def close_event(self, event: OpenEvent, reason: EndReason) -> None:
        if event.may_be_steady_source:
            self._rejection_counts["steady_source"] += 1
        else:
            self._test_alarm(event, is_complete=True)
        self._registry.close_event(event, reason)

    def discard_lasting_fluctuation(self) -> range | None:
        """The frames of a steady source whose spectrum has changed, if nothing else sounds."""
        registry, span = self._registry, None
        for event in registry.sounding_events:
            if event.may_be_steady_source and registry.now - event.opened_frame >= STEADY_FRAMES:
                self.close_event(event, "ended")
                span = range(event.start_frame, registry.now)
        return None if registry.sounding_events else span

    def _list_dominant_events(self) -> list[OpenEvent]:
        tracks = None, self.dominant_track
        return [event for event in self._registry.sounding_events if event.track in tracks]

    def _choose_track(self, start_frame: int, is_new_source: bool = False) -> TrackRecord | None:
        """The track of an event that the MED opens: None until the tracker finds its direction."""
        tracks = self._registry.tracks
        if tracks.geometry:
            return None
        track = None if is_new_source else tracks.find_undirected_track()
        return track or tracks.add_track(self._registry.frames.buffer, start_frame)

    def _open_event(
        self, start_frame: int, track: TrackRecord | None, may_be_steady: bool = False
    ) -> None:
        registry, now, energies = self._registry, self._registry.now, self.energies
        peak_power = energies.get_peak_power(start_frame, now) if energies else 0
        event = OpenEvent(
            Endpointer(start_frame, now, peak_power, peak_power),
            self.interference.total,
            now,
            may_be_steady_source=may_be_steady,
            suspected_alarm=self.alarm,
        )
        if track:
            event.assign_track(track)
            self.dominant_track = track
        registry.open_event(event)
        if not (may_be_steady or self.alarm):
            registry.publish_onset(event)

    def _split_event(self, event: OpenEvent, frame: int, track: TrackRecord | None) -> None:
        """End `event` before `frame`, and open another there unless that may be ego noise."""
        event.endpointer.stop_frame = min(event.endpointer.stop_frame, frame)
        if event.endpointer.has_unknown_noise:
            self.close_event(event, "ended")
        else:
            self.close_event(event, "continued")
            self._open_event(frame, track)

    def _is_overdue(self, event: OpenEvent) -> bool:
        """Whether it has waited so long for a track that weak evidence must do."""
        if event.may_be_steady_source and self.steady_peak_power:
            return False
        return self._registry.now - event.start_frame >= FORCED_DIRECTION_FRAMES

    def _is_distinct_from_steady(self, event: OpenEvent) -> bool:
        """It needs a direction of its own, or a level that the steady source does not reach."""
        track, energies = event.track, self.energies
        if track and not track.is_steady:
            return True
        if not energies or event.endpointer.peak_power < 2 * self.steady_peak_power:
            return False
        has_no_direction = not track and self._is_overdue(event)
        has_no_direction |= self._registry.tracks.geometry is None
        min_rise_db = EVENTS.min_rise_db if has_no_direction else EVENTS.min_rise_at_source_db
        snr = energies.snrs[self._registry.now - 1 - energies.start_frame]
        return bool(snr > db_to_power(min_rise_db))

    def _accept_event(self, event: OpenEvent) -> None:
        event.may_be_steady_source = False
        if track := event.track or self._choose_track(event.start_frame):
            event.assign_track(track)
            self.dominant_track = track
        if not event.suspected_alarm:
            self._registry.publish_onset(event)

    def _test_alarm(self, event: OpenEvent, is_complete: bool) -> None:
        """During an alarm, an onset waits for the first decision that shows another sound."""
        registry, alarm = self._registry, event.suspected_alarm
        if alarm and not is_alarm_sound(registry.extract_mixture(event, is_complete), alarm):
            event.suspected_alarm = None
            registry.publish_onset(event)
