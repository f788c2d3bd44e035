"""The event stage: the other stages' observations in, decisions and track reports out.

`EventRegistry` holds the events. Each kind of event has its policy in a module of its own.
"""

from collections import Counter, deque
from dataclasses import replace
from operator import attrgetter

from aed_daemon.alarms.observation import AlarmObservation
from aed_daemon.detection.activity import STEADY_TEST_FRAMES, Activity, LabelledSpan, Onset
from aed_daemon.dsp.endpointer import Endpointer
from aed_daemon.events.alarm_events import AlarmEvents
from aed_daemon.events.decision import EventOutput
from aed_daemon.events.initial_source import InitialSource
from aed_daemon.events.motor_events import MotorEvents
from aed_daemon.events.mutes import Mute, MuteSchedule
from aed_daemon.events.open_event import OpenEvent
from aed_daemon.events.publication import PublicationFilter
from aed_daemon.events.registry import EventRegistry
from aed_daemon.events.sound_events import SoundEvents
from aed_daemon.events.source_state import SourceState
from aed_daemon.events.steady_events import SteadyEvents
from aed_daemon.events.tracks import TrackRecord
from aed_daemon.frontend.frames import STEP_FRAMES, TICK_FRAMES, Frames
from aed_daemon.noise.interference import NO_UPDATE, Interference, NoiseUpdate
from aed_daemon.protocol.messages import EndReason
from aed_daemon.spatial.observation import Observation
from aed_daemon.spatial.separation import Mixture


class EventStage:
    def __init__(self, frames: Frames) -> None:
        """`frames` is the empty run at the start of the stream."""
        self.registry = registry = EventRegistry(frames)
        self.mutes = MuteSchedule()
        self.publication = PublicationFilter(self.mutes)
        self.rejection_counts: Counter[str] = Counter()
        self._sounds = SoundEvents(registry, self.rejection_counts)
        self._steady = SteadyEvents(registry)
        self._motors = MotorEvents(registry)
        self._initial_source = InitialSource(registry)
        self._alarms = AlarmEvents(registry)
        self._noise_update = NO_UPDATE

    def process_frames(
        self,
        frames: Frames,
        interference: Interference | None,
        activity: Activity,
        observations: list[Observation],
    ) -> list[EventOutput]:
        """While an event is open, `frames` must not span a multiple of STEADY_TEST_FRAMES."""
        registry, sounds = self.registry, self._sounds
        registry.frames, registry.interference, registry.now = frames, interference, frames.start
        self.rejection_counts.update(activity.rejections)
        registry.excluded_spans += activity.occupied_spans
        if frames.start in self.mutes.newest.frames or (interference and interference.motors):
            registry.excluded_spans.append(range(frames.start, frames.stop))
        if self.mutes.blocks_detection(frames.start):
            registry.contiguous_since_frame = registry.idle_since_frame = frames.stop
        if interference:
            self._follow_interference(frames, interference)
        sounds.energies, sounds.alarm = activity.energies, self._alarms.due_alarm
        inputs: list[Onset | Observation | LabelledSpan]
        inputs = [*activity.onsets, *observations, *activity.spans]
        if inputs or registry.open_events or registry.tracks.records:
            self._process_inputs(frames, deque(sorted(inputs, key=attrgetter("decided_frame"))))
        registry.now = frames.stop
        if interference and registry.open_events:
            self._find_new_noise(frames, interference, activity)
        return registry.pop_outputs()

    def apply_alarm(self, alarm: AlarmObservation | None) -> list[EventOutput]:
        """Call with each check of the alarm stage."""
        self._alarms.apply_observation(alarm, self.mutes.newest)
        return self.registry.pop_outputs()

    def check_background(self) -> list[EventOutput]:
        """Call once in each update interval."""
        is_muted = self.registry.now - 1 in self.mutes.newest.frames
        return self._initial_source.check_background(is_muted)

    def pop_noise_update(self) -> NoiseUpdate:
        registry, update, self._noise_update = self.registry, self._noise_update, NO_UPDATE
        is_sounding = any(event.driver in ("energy", "label") for event in registry.open_events)
        return replace(
            update,
            excluded_spans=registry.pop_excluded_spans(),
            idle_since_frame=None if is_sounding else registry.idle_since_frame,
            is_muted=registry.now - 1 in self.mutes.newest.frames,
        )

    def set_mute(self, mute: Mute) -> list[EventOutput]:
        alarm, is_interrupted = self._alarms.alarm, self.mutes.is_interrupted_by(mute)
        self.mutes.add_mute(mute)
        if mute.frames and not (alarm and alarm.label in mute.labels):
            self._alarms.close_event("muted")
        return self.close_events("muted") if is_interrupted else self.registry.pop_outputs()

    def close_events(self, reason: EndReason) -> list[EventOutput]:
        """End the open events before a discontinuity. Lasting sources end only with the stream."""
        registry, is_final = self.registry, reason in ("ended", "shutdown")
        for event in registry.open_events:
            if event.driver == "energy":
                # A sound that has already decayed is neither `muted` nor `continued`.
                has_ended = event.endpointer.has_decayed and reason in ("muted", "continued")
                self._sounds.close_event(event, "ended" if has_ended else reason)
            elif event.driver == "label" or (event.driver == "presence" and reason != "continued"):
                registry.close_event(event, reason)
        if is_final:
            self._alarms.end_alarm(reason)
        elif reason == "gap":
            self._alarms.close_event(reason)
        for track in tuple(registry.tracks.records):
            if is_final or not (track.is_steady or track.alarm):
                registry.end_track(track)
        registry.contiguous_since_frame = registry.idle_since_frame = registry.now
        return registry.pop_outputs() + (self._initial_source.end_track() if is_final else [])

    def extract_open_mixture(self, event_id: int, duration_s: float) -> Mixture | None:
        """At most the newest `duration_s` of an open event, and the pre-roll before that."""
        registry = self.registry
        first_frame = registry.now - registry.frames.buffer.stft.count_frames(duration_s)
        for event in registry.open_events:
            if event.id == event_id:
                return registry.extract_mixture(event, first_frame=first_frame)
        return None

    def list_sources(self) -> list[SourceState]:
        registry, buffer = self.registry, self.registry.frames.buffer

        def get_state(track: TrackRecord | None) -> SourceState:
            direction = track.get_direction(buffer, registry.now, registry.now) if track else None
            return SourceState(track.id if track else None, direction)

        sounding = {event.track for event in registry.open_events}
        return [
            get_state(event.track)._replace(
                event_id=event.id,
                onset_s=buffer.get_frame_time(event.start_frame),
                stop_s=buffer.get_frame_time(event.frames.stop),
            )
            for event in registry.open_events
        ] + [get_state(track) for track in registry.tracks.records if track not in sounding]

    def _follow_interference(self, frames: Frames, interference: Interference) -> None:
        registry, sounds = self.registry, self._sounds
        if resumed := self._steady.follow_sources(interference):
            sounds.dominant_track = resumed.track
        sounds.interference, sounds.steady_peak_power = interference, self._steady.open_peak_power
        for event in registry.sounding_events:
            is_unknown = interference.precedes_untrusted_motors(event.opened_frame)
            event.endpointer.has_unknown_noise = is_unknown
            if interference.lowered_frame == frames.start:
                event.noise_model = interference.total
        if self._motors.follow_movement(frames, interference):
            self._noise_update = NoiseUpdate(motor_frames=range(0))

    def _process_inputs(
        self, frames: Frames, inputs: deque[Onset | Observation | LabelledSpan]
    ) -> None:
        """Follow the run in the order of its frames, so that its length does not matter."""
        registry, sounds = self.registry, self._sounds
        steps = frames.list_grid_frames(STEP_FRAMES)
        for now in sorted({*steps, *(item.decided_frame for item in inputs), frames.stop}):
            sounds.add_energy(registry.now, now)
            registry.now = now
            while inputs and inputs[0].decided_frame == now:
                match inputs.popleft():
                    case Onset() as onset:
                        sounds.apply_onset(onset)
                    case Observation() as observation:
                        sounds.apply_observation(observation)
                    case LabelledSpan() as span:
                        self._apply_span(span)
            if now in steps:
                sounds.advance_events()
                if now % TICK_FRAMES == 0:
                    registry.report_tracks()

    def _apply_span(self, span: LabelledSpan) -> None:
        registry, noise_model = self.registry, self._sounds.interference.total
        event = next((event for event in registry.open_events if event.driver == "label"), None)
        if not event:
            endpointer = Endpointer(span.frames.start, span.frames.stop)
            event = OpenEvent(endpointer, noise_model, registry.now, "label", label=span.label)
            registry.publish_onset(registry.open_event(event))
            registry.publish_update(event)
        event.endpointer.stop_frame = span.frames.stop
        if span.end_reason:
            registry.close_event(event, span.end_reason)

    def _find_new_noise(
        self, frames: Frames, interference: Interference, activity: Activity
    ) -> None:
        """Hand a sound that proves to be motors, or steady, to the noise stage."""
        events = self.registry.sounding_events
        if span := self._motors.adopt_event(frames, interference):
            self._noise_update = NoiseUpdate(motor_frames=span)
        elif frames.stop % STEADY_TEST_FRAMES == 0:
            span = self._sounds.discard_lasting_fluctuation()
            if interference.motors or frames.start in self.mutes.newest.frames:
                return
            if span:
                self._noise_update = NoiseUpdate(steady_frames=span)
            elif len(events) == 1:
                self._noise_update = self._steady.adopt_event(events[0], activity, interference)
