"""Finds the events that are the robot's own motors. Only these can start an ego noise model.

A movement alone proves nothing, since motors may be silent. A sound is the motors if it begins
with the movement, and is steady and broadband. That must happen once if it comes from the robot's
body and nothing is known of the motors, and once more for each of these that does not hold.
"""

from aed_daemon.dsp.stft import db_to_power, seconds_to_frames
from aed_daemon.events.open_event import OpenEvent
from aed_daemon.events.parameters import MOTOR_EVENTS
from aed_daemon.events.registry import EventRegistry
from aed_daemon.frontend.frames import TICK_FRAMES, Frames
from aed_daemon.noise.ego_noise import count_blocks
from aed_daemon.noise.ego_noise_canceller import is_near_field, is_steady_and_broadband
from aed_daemon.noise.interference import Interference
from aed_daemon.spatial.array_geometry import compute_azimuths_deg, wrap_degrees

WINDOW_FRAMES = TICK_FRAMES * count_blocks(MOTOR_EVENTS.window_s)
MIN_WINDOW_FRAMES = TICK_FRAMES * count_blocks(MOTOR_EVENTS.min_window_s)
COINCIDENCE_FRAMES = seconds_to_frames(MOTOR_EVENTS.coincidence_s)
MAX_HINT_LEAD_FRAMES = seconds_to_frames(MOTOR_EVENTS.max_hint_lead_s)


class MotorEvents:
    def __init__(self, registry: EventRegistry) -> None:
        self._registry = registry
        self._movement = range(0)  # the newest one, so far
        self._is_hinted, self._first_onset_frame = False, 0  # where its motors may have started
        self._was_noisy_before = False  # a sound like motors preceded that movement
        self._candidate: OpenEvent | None = None  # the event that was tested in that movement
        self._is_suspected = False  # it was like motors
        self._earlier_count = 0.0  # of the movements before it that had such an event

    def follow_movement(self, frames: Frames, interference: Interference) -> bool:
        """Call before each run of frames. True if an event has been ended as the known motors."""
        if (start := interference.movement_start_frame) is None:
            return False
        if start == frames.start:
            self._start_movement(frames, interference)
        self._movement = range(start, frames.stop)
        if not (start == frames.start and interference.motors):
            return False
        for event in (events := self._registry.sounding_events):
            event.noise_model = interference.total
            if _is_known_motor(event, frames, interference):
                self._registry.close_event(event, "ignored")
        return events != self._registry.sounding_events

    def adopt_event(self, frames: Frames, interference: Interference) -> range | None:
        """Call after each run. If a sound proves to be motors, end it, and return its frames."""
        registry, now = self._registry, frames.stop
        has_ended = bool(self._movement) and frames.start == self._movement.stop
        if not (has_ended or (frames.is_moving and now % TICK_FRAMES == 0)):
            return None
        if not (event := self._find_coincident_event(interference)):
            return None
        # A movement that was shorter than the window is tested once it has ended.
        stop = frames.start if has_ended else now
        first = max(event.start_frame, self._first_onset_frame)
        length = min((stop - first) // TICK_FRAMES * TICK_FRAMES, WINDOW_FRAMES)
        if length not in (
            range(MIN_WINDOW_FRAMES, WINDOW_FRAMES) if has_ended else [WINDOW_FRAMES]
        ):
            return None
        span = range(first, first + length) if has_ended else range(now - length, now)
        spectrum, stationary = (
            frames.buffer.get_spectrum(span.start, span.stop),
            interference.stationary,
        )
        if canceller := interference.canceller:
            spectrum = canceller.cancel_noise(spectrum)
        self._candidate = event
        if not is_steady_and_broadband(spectrum, stationary):
            return None
        self._is_suspected = True
        is_on_body = length == WINDOW_FRAMES and is_near_field(spectrum, stationary)
        is_unexpected = interference.had_silent_movement or interference.motors is not None
        if round(self._earlier_count) < (not is_on_body) + is_unexpected:
            return None
        if event.start_frame >= self._first_onset_frame:
            # An event that holds more than the tested frames, or a distant sound, stays visible.
            is_certain = is_on_body and span.start - first <= WINDOW_FRAMES // 2
            for other in registry.sounding_events:
                if other is event or _is_from_same_source(other, event):
                    registry.close_event(other, "ignored" if is_certain else "background")
        return span

    def _start_movement(self, frames: Frames, interference: Interference) -> None:
        if not (event := self._candidate):  # It may have used other joints.
            self._earlier_count *= MOTOR_EVENTS.recurrence_decay
        elif event.frames.stop > self._movement.stop + COINCIDENCE_FRAMES:  # It was no motor.
            self._earlier_count = 0
        else:
            self._earlier_count += self._is_suspected
        self._candidate, self._is_suspected, self._is_hinted = None, False, frames.is_hinted
        stop = frames.start - (TICK_FRAMES if frames.is_hinted else COINCIDENCE_FRAMES)
        self._first_onset_frame = stop
        self._was_noisy_before = (
            stop >= WINDOW_FRAMES
            and any(event.start_frame < stop for event in self._registry.sounding_events)
            and is_steady_and_broadband(
                frames.buffer.get_spectrum(stop - WINDOW_FRAMES, stop), interference.stationary
            )
        )

    def _find_coincident_event(self, interference: Interference) -> OpenEvent | None:
        """The first that began with the movement, or else an earlier one that may hide motors."""
        is_expected = self._is_hinted and not interference.motors
        start = self._movement.start
        stop = start + (MAX_HINT_LEAD_FRAMES if is_expected else COINCIDENCE_FRAMES)
        events = [event for event in self._registry.sounding_events if event.start_frame <= stop]
        coincident = [event for event in events if event.start_frame >= self._first_onset_frame]
        is_hidden = not (self._was_noisy_before or interference.motors)
        return next(iter(coincident or (events if is_hidden else ())), None)


def _is_from_same_source(event: OpenEvent, motor_event: OpenEvent) -> bool:
    """A source on the body fits no plane wave, so the tracker may divide it."""
    if event.direction is None or motor_event.direction is None:
        return False
    angle_deg = compute_azimuths_deg(event.direction) - compute_azimuths_deg(motor_event.direction)
    is_near = abs(wrap_degrees(float(angle_deg))) < MOTOR_EVENTS.same_source_deg
    return bool(is_near and event.start_frame >= motor_event.start_frame)


def _is_known_motor(event: OpenEvent, frames: Frames, interference: Interference) -> bool:
    """At the start of a movement. Poses show a turn only after its motors have opened an event."""
    start, now, canceller = event.start_frame, frames.start, interference.canceller
    if not canceller or frames.is_hinted or now - start > COINCIDENCE_FRAMES:
        return False
    spectrum = frames.buffer.get_spectrum(start, min(start + TICK_FRAMES, now))
    min_attenuation = db_to_power(MOTOR_EVENTS.min_coincident_cancellation_db)
    return canceller.measure_attenuation(spectrum) > min_attenuation
