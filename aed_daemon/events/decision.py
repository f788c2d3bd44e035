"""The event stage's output: onset, update and event decisions, and the states of tracks."""

from dataclasses import dataclass, field
from typing import Literal

from aed_daemon.alarms.observation import AlarmObservation
from aed_daemon.dsp.segment import Segment
from aed_daemon.protocol.messages import UNKNOWN_LABEL, EndReason, Track, Update
from aed_daemon.spatial.separation import Mixture
from aed_daemon.spatial.srp import Direction

type DecisionKind = Literal["onset", "update", "event", "source"]

# Of the event and the track of a source that already runs at the start. Others count from 1.
INITIAL_SOURCE_ID = 0


@dataclass(frozen=True)
class KnownSound:
    """The results of a stage that has identified the sound, in place of the analysis's own."""

    label: str
    confidence: float
    direction: Direction = field(default_factory=Direction)
    unknown_reason: str | None = None
    # A possible alarm and its audio. The label above stands only if the classifier cannot run.
    alarm_evidence: tuple[AlarmObservation, Segment] | None = None


@dataclass(frozen=True, kw_only=True)
class Decision:
    """Times are seconds of stream time. A `source` decision has a lasting source's newest audio."""

    kind: DecisionKind
    id: int
    track_id: int | None = None
    onset_s: float
    decided_s: float
    mixture: Mixture | None = None  # None for an onset
    offset_s: float = 0.0  # events only
    end_reason: EndReason = "ended"
    label: str | None = None  # set by a detector that classifies
    known_sound: KnownSound | None = None

    @property
    def segment(self) -> Segment | None:
        return self.mixture.segment if self.mixture else None


class SourceUpdate(Update):
    """The analysis of a `source` decision. It relabels the track, and is not published."""


def make_initial_track(onset_s: float, now_s: float, is_active: bool) -> Track:
    """It has no direction, which the fans in its noise model would falsify."""
    return Track(
        stream_time=round(now_s, 6),
        track_id=INITIAL_SOURCE_ID,
        active=is_active,
        onset=round(onset_s, 6),
        label=UNKNOWN_LABEL,
        confidence=0.0,
        level_db=0.0,
        azimuth_deg=None,
        elevation_deg=None,
    )


type EventOutput = Decision | Track
