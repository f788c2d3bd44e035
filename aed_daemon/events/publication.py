"""The last step before publication: applies `[ignore]` and mutes with labels, and names talkers.

These rules need each sound's label, so they follow the analysis.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace

from aed_daemon.config.schema import IgnoreSettings
from aed_daemon.events.decision import INITIAL_SOURCE_ID, SourceUpdate, make_initial_track
from aed_daemon.events.mutes import MuteSchedule
from aed_daemon.events.talkers import TalkerRegistry
from aed_daemon.features.voice import Voice
from aed_daemon.protocol.messages import (
    HIDDEN_END_REASONS,
    SPEECH_LABEL,
    UNKNOWN_LABEL,
    ClassifiedMessage,
    Event,
    Health,
    Message,
    Onset,
    Track,
)

# A late analysis can outlive its track, so the oldest states are dropped beyond this count.
MAX_TRACK_COUNT = 256


@dataclass
class _MutedEvent:
    """It began during a mute with `labels`, so its onset waits for one of them."""

    labels: tuple[str, ...]
    held_onset: Onset | None


@dataclass
class _TrackState:
    analysis: ClassifiedMessage | None = None  # the newest of its events
    is_muted: bool | None = None  # as that event is
    is_published: bool = False
    report: Track | None = None  # the newest
    talker_id: int | None = None


class PublicationFilter:
    """Takes all messages in the order in which they go out."""

    def __init__(self, mutes: MuteSchedule) -> None:
        self._mutes = mutes
        self._muted_events: dict[int, _MutedEvent] = {}  # by id
        self._tracks: dict[int, _TrackState] = {}
        self._talkers = TalkerRegistry()

    def filter_message(
        self, message: Message, ignore: IgnoreSettings, voice: Voice | None = None
    ) -> list[Message]:
        match message:
            case Onset() if labels := self._mutes.find_labels(message.onset):
                self._muted_events[message.id] = _MutedEvent(labels, message)
                return []
            case SourceUpdate():
                if state := self._tracks.get(message.track_id or -1):
                    labels = tuple(set(message.labels) - set(ignore.classes))
                    state.analysis = _restrict_labels(message, labels)
                return []
            case Event() if message.id == INITIAL_SOURCE_ID:
                onset = Onset(stream_time=message.stream_time, id=message.id, onset=message.onset)
                onset = replace(onset, track_id=message.track_id)
                return [onset, *self._filter_analysis(message, ignore)]
            case Health() if (state := self._tracks.get(INITIAL_SOURCE_ID)) and state.analysis:
                # Only this filter knows that the source was named, so it reports the track.
                track = make_initial_track(state.analysis.onset, message.stream_time, True)
                return [*self._filter_track(track, ignore), message]
            case ClassifiedMessage():
                messages = self._filter_analysis(message, ignore)
                return [self._name_talker(filtered, voice) for filtered in messages]
            case Track():
                return self._filter_track(message, ignore)
        return [message]

    def _filter_analysis(self, message: ClassifiedMessage, ignore: IgnoreSettings) -> list[Message]:
        muted = self._muted_events.get(message.id)
        all_labels, labels = message.labels, set(message.labels) - set(ignore.classes)
        message = _restrict_labels(message, labels & set(muted.labels) if muted else labels)
        if removed := set(all_labels) - labels - {message.label}:
            message = replace(message, ignored_labels=sorted(removed))
        is_muted = muted is not None and message.label not in muted.labels
        if message.track_id is not None:
            state = self._tracks.setdefault(message.track_id, _TrackState())
            state.analysis, state.is_muted = message, is_muted
            if len(self._tracks) > MAX_TRACK_COUNT:
                del self._tracks[
                    min(key for key, old in self._tracks.items() if not old.is_published)
                ]
        onset = muted.held_onset if muted else None
        if isinstance(message, Event):
            self._muted_events.pop(message.id, None)
            if is_muted or message.end_reason == "muted":
                return (
                    []
                    if is_muted and onset
                    else _prepend_onset(onset, replace(message, end_reason="muted"))
                )
            if ignore.matches_message(message, message.snr_db):
                message = replace(message, end_reason="ignored")
        if is_muted:
            return []
        if muted:
            muted.held_onset = None
        return _prepend_onset(onset, message)

    def _name_talker(self, message: Message, voice: Voice | None) -> Message:
        """A hidden event has no talker, and its voice is not remembered."""
        if not (
            voice and isinstance(message, ClassifiedMessage) and SPEECH_LABEL in message.labels
        ):
            return message
        if isinstance(message, Event) and message.end_reason in HIDDEN_END_REASONS:
            return message
        state = self._tracks.get(message.track_id or 0, _TrackState())
        talker_id = self._talkers.identify_talker(message, voice, state.report)
        state.talker_id = talker_id or state.talker_id
        return replace(message, talker_id=talker_id)

    def _filter_track(self, track: Track, ignore: IgnoreSettings) -> list[Message]:
        """A track that becomes muted or ignored ends."""
        state, snr_db = self._tracks.setdefault(track.track_id, _TrackState()), None
        analysis, is_muted, state.report = state.analysis, state.is_muted, track
        if analysis and track.label in (UNKNOWN_LABEL, analysis.label):
            snr_db = analysis.snr_db
            track = replace(
                track,
                label=analysis.label,
                confidence=analysis.confidence,
                other_labels=analysis.other_labels,
                level_db=analysis.level_db,
                talker_id=state.talker_id if SPEECH_LABEL in analysis.labels else None,
            )
        else:
            labels = self._mutes.find_labels(track.onset)
            is_muted = bool(labels) and track.label not in labels
        is_ignored = ignore.matches_message(track, snr_db)
        was_published = state.is_published
        state.is_published = track.active and not (is_muted or is_ignored)
        if not track.active:
            del self._tracks[track.track_id]
        if state.is_published:
            return [track]
        return [replace(track, active=False)] if was_published else []


def _restrict_labels(message: ClassifiedMessage, labels: Collection[str]) -> ClassifiedMessage:
    """Keep only `labels`, if there are any. The most probable of them becomes `label`."""
    others = {name: value for name, value in message.other_labels.items() if name in labels}
    if message.label in labels or not others:
        return message if others == message.other_labels else replace(message, other_labels=others)
    label = max(others, key=others.__getitem__)
    return replace(message, label=label, confidence=others.pop(label), other_labels=others)


def _prepend_onset(onset: Onset | None, message: ClassifiedMessage) -> list[Message]:
    """`message`, after its onset if that was held."""
    return [replace(onset, stream_time=message.stream_time), message] if onset else [message]
