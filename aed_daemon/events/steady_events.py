"""Events whose sound becomes part of the noise model, and then follows its presence there."""

from aed_daemon.detection.activity import STEADY_FRAMES, STEADY_TEST_FRAMES, Activity
from aed_daemon.dsp.endpointer import HANGOVER_FRAMES
from aed_daemon.dsp.stft import seconds_to_frames
from aed_daemon.events.open_event import OpenEvent
from aed_daemon.events.registry import EventRegistry
from aed_daemon.frontend.frames import STEP_FRAMES, TICK_FRAMES
from aed_daemon.frontend.stft_buffer import MAX_EVENT_FRAMES
from aed_daemon.noise.interference import NO_UPDATE, Interference, NoiseUpdate, SteadySource

# A lasting source is classified again from each such span of its audio: whole ticks, about 3 s.
SOURCE_WINDOW_FRAMES = TICK_FRAMES * (seconds_to_frames(3.0) // TICK_FRAMES)


class SteadyEvents:
    """A steady source keeps its track, and its event stays open up to the maximum duration."""

    def __init__(self, registry: EventRegistry) -> None:
        self._registry = registry
        self._events: dict[int, OpenEvent] = {}  # by id, also after they have ended

    @property
    def open_peak_power(self) -> float:
        """The greatest peak power of the steady sources' open events, or 0."""
        events = (event for event in self._registry.open_events if event.driver == "presence")
        return max((event.endpointer.peak_power for event in events), default=0)

    def adopt_event(
        self, event: OpenEvent, activity: Activity, interference: Interference
    ) -> NoiseUpdate:
        """Make the only sounding event a steady source, if its newest frames were steady."""
        registry, now = self._registry, self._registry.now
        is_last_test = 0 <= event.start_frame + MAX_EVENT_FRAMES - now < STEADY_TEST_FRAMES
        span = activity.steady_frames or (activity.stationary_frames if is_last_test else None)
        is_sounding = now - event.frames.stop <= HANGOVER_FRAMES // 2
        if not (event.id and span and is_sounding and now - event.opened_frame >= STEADY_FRAMES):
            return NO_UPDATE
        track = event.track or registry.tracks.add_track(registry.frames.buffer, event.start_frame)
        event.assign_track(track)
        event.driver, event.adopted_frame, track.is_steady = "presence", now, True
        self._events[event.id], registry.idle_since_frame = event, now
        stop_frame = event.start_frame + MAX_EVENT_FRAMES
        source = SteadySource(
            event.id, track.key, interference.stationary, stop_frame, event.frames.stop
        )
        return NoiseUpdate(steady_frames=span, steady_source=source)

    def follow_sources(self, interference: Interference) -> OpenEvent | None:
        """Returns an open event whose source has stopped. The MED follows its decay from there."""
        registry, resumed = self._registry, None
        sources = {source.event_id: source for source in interference.steady_sources}
        for event_id, event in tuple(self._events.items()):
            is_open, track = event in registry.open_events, event.track
            if source := sources.get(event_id):
                if track:
                    track.last_active_frame = max(
                        track.last_active_frame, source.last_present_frame
                    )
                if is_open:
                    event.endpointer.extend_to(source.last_present_frame - STEP_FRAMES)
                    if len(event.frames) >= MAX_EVENT_FRAMES:
                        registry.close_event(event, "background")
                elif self._is_relabelling_due(event, interference):
                    registry.publish_source(event, SOURCE_WINDOW_FRAMES)
                continue
            del self._events[event_id]
            if is_open:
                event.driver, event.adopted_frame, resumed = "energy", None, event
        steady_tracks = {event.track for event in self._events.values()}
        for track in registry.tracks.records:
            track.is_steady = track in steady_tracks
        return resumed

    def _is_relabelling_due(self, event: OpenEvent, interference: Interference) -> bool:
        """Only the newest source's earlier noise model holds all the others."""
        registry = self._registry
        first_frame = registry.now - SOURCE_WINDOW_FRAMES
        return (
            registry.now % SOURCE_WINDOW_FRAMES == 0
            and event.id == interference.steady_sources[-1].event_id
            and first_frame >= registry.contiguous_since_frame
            and not interference.motors
        )
