"""The event stage's tuned parameters, in seconds, degrees and decibels of power."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EventParameters:
    # Separation models at most this many sources: the event's own, and those that overlap it most.
    max_separated_count: int = 6
    # The first label is due within 200 ms; each update costs as much as the final analysis.
    update_times_s: tuple[float, ...] = (0.155, 1.0)
    # A shorter remainder past the maximum duration is no event of its own.
    min_continuation_s: float = 0.1
    # A sound's first traces precede its onset, and must not enter the noise model.
    pre_onset_s: float = 0.043
    # An event's direction is its track's at this age, or at up to four times that if it becomes
    # much more precise.
    onset_direction_s: float = 0.25
    # Direction votes show only attacks, so an overlapped event lasts this long after each.
    tail_s: float = 0.08
    # While another source dominates, an event of twice this duration may pause this much longer.
    # So may any event but a click during playback.
    masked_pause_s: float = 0.3
    # With this evidence in nats, a track that has no open event takes the MED's energy.
    min_takeover_evidence: float = 10.0
    # Over a steady source, a sound with no direction of its own must raise a band by this much;
    # one from the source's direction must do so by the second value.
    min_rise_db: float = 8.0
    min_rise_at_source_db: float = 15.0


@dataclass(frozen=True)
class TrackParameters:
    # Low frequencies give imprecise directions, so closer tracks may be one source.
    min_source_distance_deg: float = 14.0
    # A track is reported at each tick while it moves by this much, and else at this interval.
    min_reported_change_deg: float = 1.0
    max_report_interval_s: float = 1.0


@dataclass(frozen=True)
class MotorEventParameters:
    # An event may be the motors if it starts this close to a movement, or, with no model yet, up
    # to this long after a hint.
    coincidence_s: float = 0.5
    max_hint_lead_s: float = 2.0
    # Cancellation attenuates the known motors this much, if they start before poses show a turn.
    min_coincident_cancellation_db: float = 6.0
    # This much of a sound is tested for unknown motors, or at a movement's end at least this much.
    window_s: float = 0.512
    min_window_s: float = 0.171
    # Each movement with no such sound weakens the evidence of earlier ones by this factor.
    recurrence_decay: float = 0.85
    # A later event within this azimuth of the motors' event is theirs too.
    same_source_deg: float = 35.0


EVENTS = EventParameters()
TRACKS = TrackParameters()
MOTOR_EVENTS = MotorEventParameters()
