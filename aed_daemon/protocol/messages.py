"""The schema of what the daemon publishes. Standard library only: the client imports it."""

import math
import platform
import time
import uuid
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Literal, TypeVar

SCHEMA_VERSION = 1
DEFAULT_ENDPOINT = "tcp://127.0.0.1:5556"
UNKNOWN_LABEL = "unknown"
SPEECH_LABEL = "speech"
# These come from a sound's temporal pattern, with any model. The most urgent is first.
ALARM_LABELS = "smoke_alarm", "co_alarm", "low_battery_chirp"
SMOKE_ALARM_LABEL, CO_ALARM_LABEL, LOW_BATTERY_LABEL = ALARM_LABELS
# A timestamp further in the future than this proves a clock error.
CLOCK_TOLERANCE_S = 1.0

EndReason = Literal["ended", "background", "continued", "ignored", "muted", "gap", "shutdown"]
# Events with these end reasons only close their onsets; subscribers must not act on them.
HIDDEN_END_REASONS = ("ignored", "muted")
HealthState = Literal["starting", "ok", "degraded", "no_audio"]
ChannelState = Literal["ok", "dead", "stuck", "clipping", "noise", "copy", "nan"]


@dataclass(frozen=True, kw_only=True)
class Message:
    """The common fields. The pipeline sets `stream_time`; a `MessageStamper` sets the others."""

    type: ClassVar[str]
    _decided_before: ClassVar[float | None] = None  # see `limit_decision_time`
    stream_time: float
    source: str = ""
    run: str = ""
    seq: int = 0
    time: float = 0.0

    @property
    def topic(self) -> str:
        return f"aed/{self.type}/"

    @property
    def decision_time(self) -> float:
        """The Unix time of the last sample that this message is based on."""
        return self.time

    @property
    def age_s(self) -> float:
        """Seconds since the daemon decided this; infinite if a clock error makes it unknown."""
        age_s = time.time() - self.decision_time
        if self._decided_before is not None:
            return max(age_s, time.monotonic() - self._decided_before)
        return max(age_s, 0.0) if age_s >= -CLOCK_TOLERANCE_S else math.inf

    def limit_decision_time(self, decided_before: float) -> None:
        """For the client: bounds `age_s` with a `time.monotonic()`, where `time` contradicts it."""
        understatement_s = (time.monotonic() - decided_before) - (time.time() - self.decision_time)
        if understatement_s > CLOCK_TOLERANCE_S / 2:
            object.__setattr__(self, "_decided_before", decided_before)

    def to_wire(self) -> dict[str, Any]:
        wire = {"v": SCHEMA_VERSION, "type": self.type, **vars(self)}
        wire.pop("_decided_before", None)
        return wire


@dataclass(frozen=True, kw_only=True)
class SoundMessage(Message):
    id: int
    onset: float
    track_id: int | None = None  # None until the source's direction is known

    @property
    def decision_time(self) -> float:
        return self.time + (self.stream_time - self.onset)


@dataclass(frozen=True, kw_only=True)
class Onset(SoundMessage):
    type = "onset"


@dataclass(frozen=True, kw_only=True)
class LabelledMessage(Message):
    label: str
    confidence: float
    # The confidence of each further class that sounds within it. It never has the key `label`.
    other_labels: dict[str, float] = field(default_factory=dict, hash=False)
    talker_id: int | None = None  # one person through pauses; None for other sounds

    @property
    def labels(self) -> tuple[str, ...]:
        return (self.label, *self.other_labels)

    def matches_labels(self, labels: Collection[str]) -> bool:
        """True if `labels` is empty, or contains `label` or one of `other_labels`."""
        return not labels or any(label in labels for label in self.labels)


@dataclass(frozen=True, kw_only=True)
class ClassifiedMessage(LabelledMessage, SoundMessage):
    azimuth_deg: float | None
    elevation_deg: float | None
    cone_deg: float | None  # the angle from a linear array's axis
    direction_confidence: float | None
    level_db: float
    snr_db: float
    open_set_score: float | None = None
    level_db_spl: float | None = None
    ignored_labels: list[str] = field(default_factory=list)  # what `[ignore]` removed from labels
    world_azimuth_deg: float | None = None
    world_elevation_deg: float | None = None


@dataclass(frozen=True, kw_only=True)
class Update(ClassifiedMessage):
    type = "update"


@dataclass(frozen=True, kw_only=True)
class Event(ClassifiedMessage):
    type = "event"
    offset: float
    impulsive: bool
    scores: dict[str, float]
    channels: list[int]
    end_reason: EndReason
    unknown_reason: str | None = None
    tags: dict[str, float] = field(default_factory=dict)

    @property
    def topic(self) -> str:
        return f"aed/event/{self.label}/"


@dataclass(frozen=True, kw_only=True)
class Track(LabelledMessage):
    """The current state of one physical source. Its last message has `active` false."""

    type = "track"
    track_id: int
    active: bool
    onset: float
    azimuth_deg: float | None
    elevation_deg: float | None
    level_db: float
    level_db_spl: float | None = None
    cone_deg: float | None = None
    world_azimuth_deg: float | None = None
    world_elevation_deg: float | None = None
    position_m: list[float] | None = field(default=None, hash=False)  # [x, y, z] in the world
    position_std_m: float | None = None


@dataclass(frozen=True, kw_only=True)
class Health(Message):
    type = "health"
    state: HealthState
    reason: str | None
    channels: list[int]
    levels_db: list[float | None]
    channel_states: list[ChannelState]
    lost_frames: int
    gaps: int
    load: float = 0.0
    last_event_seq: int = 0
    muted: bool = False
    history: bool = False  # missed events can be fetched from the history endpoint
    rejection_counts: dict[str, int] = field(default_factory=dict)  # by false alarm rule
    levels_db_spl: list[float | None] = field(default_factory=list)
    model_name: str | None = None
    model_hash: str | None = None

    @property
    def summary(self) -> str:
        return f"{self.state}: {self.reason}" if self.reason else self.state


MESSAGE_TYPES: dict[str, type[Message]] = {
    cls.type: cls for cls in (Onset, Update, Event, Track, Health)
}
_FIELD_NAMES = {cls: [field.name for field in fields(cls)] for cls in MESSAGE_TYPES.values()}
MessageT = TypeVar("MessageT", bound=Message)


def parse_message(wire: Mapping[str, Any]) -> Message:
    """Fields that a newer daemon added are dropped, so that old clients keep working."""
    cls = MESSAGE_TYPES[wire["type"]]
    return cls(**{name: wire[name] for name in _FIELD_NAMES[cls] if name in wire})


class MessageStamper:
    """Numbers one run's messages, in the order of publication."""

    def __init__(self, source: str | None) -> None:
        """`source` defaults to the host name."""
        self.source = source or platform.node()
        self.run_id = uuid.uuid4().hex[:16]
        self.message_counts: Counter[str] = Counter()

    def stamp_message(self, message: MessageT, origin: float) -> MessageT:
        """`origin` is the Unix time at which `stream_time` was zero."""
        self.message_counts[message.type] += 1
        stream_s = message.onset if isinstance(message, SoundMessage) else message.stream_time
        seq = self.message_counts[message.type]
        stamps: dict[str, Any] = {"seq": seq, "time": origin + stream_s}
        if isinstance(message, Health):
            stamps["last_event_seq"] = self.message_counts[Event.type]
        return replace(message, source=self.source, run=self.run_id, **stamps)
