"""The only code that opens, numbers and closes events, and that makes their decisions."""

from collections import deque
from dataclasses import replace

from aed_daemon.dsp.endpointer import HANGOVER_FRAMES
from aed_daemon.dsp.stft import seconds_to_frames
from aed_daemon.events.decision import Decision, DecisionKind, EventOutput, KnownSound
from aed_daemon.events.mixtures import extract_mixture
from aed_daemon.events.open_event import OpenEvent
from aed_daemon.events.parameters import EVENTS
from aed_daemon.events.tracks import TrackRecord, TrackRegistry
from aed_daemon.frontend.frames import Frames
from aed_daemon.frontend.stft_buffer import BUFFER_FRAMES, MAX_EVENT_FRAMES
from aed_daemon.noise.interference import Interference
from aed_daemon.protocol.messages import EndReason
from aed_daemon.spatial.separation import Mixture

PRE_ONSET_FRAMES = seconds_to_frames(EVENTS.pre_onset_s)


class EventRegistry:
    """The stage sets `frames` and `interference`, and `now`: the number of frames processed."""

    def __init__(self, frames: Frames) -> None:
        self.frames = frames
        self.interference: Interference | None = None
        self.now = 0
        self.tracks = TrackRegistry()
        self.open_events: tuple[OpenEvent, ...] = ()
        self.event_count = 0
        self.contiguous_since_frame = 0  # the last gap or mute, which a pre-roll must not span
        self.idle_since_frame = 0  # when the last sounding event ended
        self.excluded_spans: list[range] = []  # from the noise model
        self._recent_events: deque[OpenEvent] = deque()  # those that may overlap an open one
        self._outputs: list[EventOutput] = []

    @property
    def sounding_events(self) -> list[OpenEvent]:
        return [event for event in self.open_events if event.driver == "energy"]

    def pop_outputs(self) -> list[EventOutput]:
        outputs, self._outputs = self._outputs, []
        return outputs

    def pop_excluded_spans(self) -> tuple[range, ...]:
        for event in self.open_events:
            self._exclude_event(event)
        spans, self.excluded_spans = tuple(self.excluded_spans), []
        return spans

    def open_event(self, event: OpenEvent) -> OpenEvent:
        """It has no id, and gives no decision, until `publish_onset` is called."""
        self.open_events += (event,)
        return event

    def publish_onset(self, event: OpenEvent) -> None:
        self.event_count = event.id = self.event_count + 1
        recent = self._recent_events
        while recent and recent[0].frames.stop < self.now - BUFFER_FRAMES:
            recent.popleft()
        if event.driver != "alarm":
            recent.append(event)
        self._outputs.append(self._make_decision("onset", event))

    def publish_update(self, event: OpenEvent) -> None:
        mixture = self.extract_mixture(event)
        self._outputs.append(replace(self._make_decision("update", event), mixture=mixture))

    def publish_source(self, event: OpenEvent, frame_count: int) -> None:
        """At most the newest `frame_count` frames of the source that the closed `event` began.

        Another sound would give the source its label, so it is separated, or else cut off.
        """
        first_frame = self.now - frame_count
        mixture = self.extract_mixture(event, first_frame=first_frame)
        others = (other for other in self._recent_events if other.driver != "presence")
        stops = (self.now if other in self.open_events else other.frames.stop for other in others)
        clear_frame = max(stops, default=0) + HANGOVER_FRAMES  # after its reverberation
        if clear_frame > first_frame and not mixture.is_overlapped:
            if self.now - clear_frame < frame_count // 3:
                return
            mixture = self.extract_mixture(event, first_frame=clear_frame)
        mixture = replace(mixture, segment=replace(mixture.segment, is_complete=True))
        self._outputs.append(replace(self._make_decision("source", event), mixture=mixture))

    def close_event(
        self, event: OpenEvent, reason: EndReason, known_sound: KnownSound | None = None
    ) -> None:
        """An event whose onset was never published ends without a decision."""
        self.open_events = tuple(other for other in self.open_events if other is not event)
        stop = event.endpointer.stop_frame = min(event.endpointer.stop_frame, self.now)
        if event.track:
            event.track.last_active_frame = max(event.track.last_active_frame, stop)
        if event.driver == "energy" and reason != "continued" and not self.sounding_events:
            self.idle_since_frame = self.now
        if event.id:
            self._exclude_event(event)
            stop = min(stop, event.start_frame + MAX_EVENT_FRAMES)
            decision = replace(
                self._make_decision("event", event),
                mixture=self.extract_mixture(event, is_complete=True),
                offset_s=self.frames.buffer.get_frame_time(stop),
                end_reason=reason,
                known_sound=known_sound,
            )
            self._outputs.append(decision)

    def extract_mixture(
        self, event: OpenEvent, is_complete: bool = False, first_frame: int = 0
    ) -> Mixture:
        """The event's audio from `first_frame` on: up to its end if `is_complete`, else to now."""
        start = max(event.start_frame, first_frame, self.frames.buffer.first_frame)
        stop = min(event.endpointer.stop_frame, self.now) if is_complete else self.now
        noise_model = self.interference.stationary if self.interference else event.noise_model
        return extract_mixture(
            self.frames.buffer,
            event,
            range(start, max(stop, start + 1))[:MAX_EVENT_FRAMES],
            self.now,
            recent_events=self._recent_events,
            channels=noise_model.channels,
            geometry=self.tracks.geometry,
            first_pre_roll_frame=max(self.contiguous_since_frame, self.frames.buffer.first_frame),
            is_complete=is_complete,
        )

    def report_tracks(self) -> None:
        for event in self.open_events:
            if event.id:
                self.tracks.get_track_id(event.track)
        sounding = {event.track for event in self.open_events}
        self._outputs += self.tracks.collect_reports(self.frames.buffer, self.now, sounding)

    def report_track(self, track: TrackRecord) -> None:
        self._outputs.append(self.tracks.make_report(self.frames.buffer, track, self.now))

    def withdraw_track(self, track: TrackRecord) -> None:
        self._outputs += self.tracks.withdraw_track(self.frames.buffer, track, self.now)

    def end_track(self, track: TrackRecord) -> None:
        self._outputs += self.tracks.end_track(self.frames.buffer, track, self.now)

    def _exclude_event(self, event: OpenEvent) -> None:
        if event.driver in ("energy", "label"):
            self.excluded_spans.append(range(event.start_frame - PRE_ONSET_FRAMES, self.now))

    def _make_decision(self, kind: DecisionKind, event: OpenEvent) -> Decision:
        buffer = self.frames.buffer
        return Decision(
            kind=kind,
            id=event.id,
            track_id=self.tracks.get_track_id(event.track),
            onset_s=buffer.get_frame_time(event.start_frame),
            decided_s=buffer.get_frame_time(self.now),
            label=event.label,
        )
