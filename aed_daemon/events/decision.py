"""The event stage's output: onset, update and event decisions, and the states of tracks."""

from dataclasses import dataclass, field
from typing import Literal

from aed_daemon.dsp.segment import Segment
from aed_daemon.protocol.messages import EndReason, Track
from aed_daemon.spatial.separation import Mixture
from aed_daemon.spatial.srp import Direction

type DecisionKind = Literal["onset", "update", "event"]


@dataclass(frozen=True)
class KnownSound:
    """The results of a stage that has identified the sound, in place of the analysis's own."""

    label: str
    confidence: float
    direction: Direction = field(default_factory=Direction)
    unknown_reason: str | None = None


@dataclass(frozen=True, kw_only=True)
class Decision:
    """Times are seconds of stream time."""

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


type EventOutput = Decision | Track
