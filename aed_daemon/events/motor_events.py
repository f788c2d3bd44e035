"""Tests for events that are the robot's own motors."""

from aed_daemon.dsp.stft import db_to_power, seconds_to_frames
from aed_daemon.events.open_event import OpenEvent
from aed_daemon.events.parameters import MOTOR_EVENTS
from aed_daemon.frontend.frames import TICK_FRAMES, Frames
from aed_daemon.noise.ego_noise import count_blocks
from aed_daemon.noise.ego_noise_canceller import is_continuous_and_broadband, is_near_field
from aed_daemon.noise.interference import Interference

ADOPTION_FRAMES = TICK_FRAMES * count_blocks(MOTOR_EVENTS.adoption_s)
COINCIDENCE_FRAMES = seconds_to_frames(MOTOR_EVENTS.coincidence_s)
MAX_HINT_LEAD_FRAMES = seconds_to_frames(MOTOR_EVENTS.max_hint_lead_s)


def is_known_motor(event: OpenEvent, frames: Frames, interference: Interference) -> bool:
    """At the start of a movement. Poses show a turn only after its motors have opened an event."""
    start, now, canceller = event.start_frame, frames.start, interference.canceller
    if not canceller or frames.is_hinted or now - start > COINCIDENCE_FRAMES:
        return False
    spectrum = frames.buffer.get_spectrum(start, min(start + TICK_FRAMES, now))
    min_attenuation = db_to_power(MOTOR_EVENTS.min_coincident_cancellation_db)
    return canceller.measure_attenuation(spectrum) > min_attenuation


def find_unknown_motor(
    event: OpenEvent, frames: Frames, interference: Interference
) -> range | None:
    """At a tick: the frames to learn, if the event began with the movement and is like motors."""
    now, canceller, stationary = frames.stop, interference.canceller, interference.stationary
    delay = event.start_frame - (interference.movement_start_frame or 0)
    is_expected = frames.is_hinted and not canceller
    min_delay = 0 if frames.is_hinted else -COINCIDENCE_FRAMES
    max_delay = MAX_HINT_LEAD_FRAMES if is_expected else COINCIDENCE_FRAMES
    is_due = 0 <= now - event.start_frame - ADOPTION_FRAMES < TICK_FRAMES
    if not (is_due and min_delay <= delay <= max_delay):
        return None
    spectrum = frames.buffer.get_spectrum(now - ADOPTION_FRAMES, now)
    residual = canceller.cancel_noise(spectrum) if canceller else spectrum
    is_motor = is_continuous_and_broadband(residual, stationary) and (
        is_expected or is_near_field(residual, stationary)
    )
    return range(now - ADOPTION_FRAMES, now) if is_motor else None
