"""Decides which audio of an event may leave the pipeline: in exports, streams and playback."""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from aed_daemon.classification.class_names import IGNORE_CLASS
from aed_daemon.classification.model import Model
from aed_daemon.config.schema import IgnoreSettings
from aed_daemon.dsp.segment import MAX_EVENT_S
from aed_daemon.protocol.messages import (
    HIDDEN_END_REASONS,
    SPEECH_LABEL,
    UNKNOWN_LABEL,
    ClassifiedMessage,
    Event,
    Message,
    SoundMessage,
)
from aed_daemon.robot_inputs import Hint, RobotInput
from aed_daemon.spatial.mask_beamformer import SAMPLE_RATE
from aed_daemon.spatial.separation import (
    REVERBERATION_S,
    ExportSignal,
    Mixture,
    compute_export_signal,
)

# Longer than an event with its pre-roll and the wait for its analysis.
HISTORY_S = 60.0
# Each silenced span has a ramp of this length on its outside, which avoids a click.
RAMP_S = 0.005
# A stream cross-fades from a `continued` event to the next within this. It is less than a word.
CONTINUATION_OVERLAP_S = 0.11

type Span = tuple[float, float]  # start and stop, in seconds of stream time


@dataclass(frozen=True)
class RedactedAudio:
    mixture: Mixture
    silenced_spans: tuple[Span, ...]

    def compute_signal(self) -> ExportSignal:
        """Separates the event, which is slow. It may be called in any thread."""
        first_sample, samples = compute_export_signal(self.mixture)
        times_s = (first_sample + np.arange(len(samples))) / SAMPLE_RATE
        for start_s, stop_s in self.silenced_spans:
            gain = np.clip(np.maximum(start_s - times_s, times_s - stop_s) / RAMP_S, 0, 1)
            samples = samples * gain.astype(samples.dtype)
        return ExportSignal(first_sample, samples)


class AudioRedactor:
    """Takes the robot's inputs and the published messages of one run, each in their order."""

    def __init__(self) -> None:
        self._mutes: deque[Hint] = deque()
        self._recent_events: deque[Event] = deque()
        self._open_events: dict[int, SoundMessage] = {}  # the newest message of each

    def apply_input(self, robot_input: RobotInput) -> None:
        """Inputs may be applied ahead of the messages."""
        if isinstance(robot_input, Hint) and robot_input.kind == "mute":
            self._mutes.append(robot_input)

    def add_message(self, message: Message) -> None:
        if isinstance(message, Event):
            self._open_events.pop(message.id, None)
            self._recent_events.append(message)
        elif isinstance(message, SoundMessage):
            self._open_events[message.id] = message
        cutoff_s = message.stream_time - HISTORY_S
        while self._recent_events and self._recent_events[0].offset < cutoff_s:
            self._recent_events.popleft()
        while len(self._mutes) > 1 and self._mutes[1].received_s < cutoff_s:
            self._mutes.popleft()

    def redact_audio(
        self, message: ClassifiedMessage, mixture: Mixture, ignore: IgnoreSettings, model: Model
    ) -> RedactedAudio | None:
        """None if the event of `message`, an update or its end, is hidden or may yet be."""
        has_class_rule = bool(ignore.classes) or IGNORE_CLASS in model.example_counts

        def has_ignored_speech(other: SoundMessage) -> bool:
            """Other ignored sounds are not private, so they erase no event that they overlap."""
            is_labelled = isinstance(other, ClassifiedMessage) and (
                SPEECH_LABEL in (*other.labels, *other.ignored_labels)
            )
            return is_labelled and SPEECH_LABEL in ignore.classes

        def is_hidden(event: Event) -> bool:
            return (
                event.end_reason in HIDDEN_END_REASONS
                or has_ignored_speech(event)
                # Its classification was shed or failed, so it may be of an ignored class.
                or (has_class_rule and event.label == UNKNOWN_LABEL and not event.scores)
            )

        if (
            is_hidden(message)
            if isinstance(message, Event)
            else not may_stream(message, ignore, model)
        ):
            return None
        others: list[SoundMessage] = [event for event in self._recent_events if is_hidden(event)]
        if has_class_rule or ignore != IgnoreSettings():  # an open event may end as `ignored`
            others += [other for other in self._open_events.values() if other.id != message.id]
        # The pre-roll is silent up to the end of the last hidden sound in it.
        stops_s = [
            _get_offset_s(other) + REVERBERATION_S
            for other in others
            if other.onset < message.onset
        ]
        # An earlier event's words would be transcribed twice, unless the beamformer removes them.
        stops_s += [
            event.offset - (CONTINUATION_OVERLAP_S if event.end_reason == "continued" else 0)
            for event in self._recent_events
            if SPEECH_LABEL in event.labels and event.offset <= message.onset
            if event.track_id == message.track_id
            or (SPEECH_LABEL in message.labels and not mixture.is_overlapped)
        ]
        stop_s = max([*stops_s, self._find_mute_stop_s(message.onset)])
        spans = [(-math.inf, min(stop_s, message.onset - RAMP_S))]
        if not mixture.is_overlapped:  # no beamformer attenuates the other sounds
            spans += [
                (other.onset, _get_offset_s(other)) for other in filter(has_ignored_speech, others)
            ]
        return RedactedAudio(mixture, tuple(span for span in spans if span[0] < span[1]))

    def _find_mute_stop_s(self, onset_s: float) -> float:
        """When the sounds of the mutes before `onset_s` had certainly ended."""
        stop_s, next_start_s = -math.inf, math.inf
        for mute in reversed(self._mutes):
            if mute.received_s < onset_s and mute.duration_s:
                end_s = min(mute.received_s + mute.duration_s, next_start_s)
                # A sound that began in a mute with labels can outlast it, and gives no message.
                stop_s = max(stop_s, end_s + (MAX_EVENT_S if mute.labels else 0))
            next_start_s = mute.received_s
        return stop_s


def may_stream(update: ClassifiedMessage, ignore: IgnoreSettings, model: Model) -> bool:
    """An update's label is provisional, so a rule that names classes holds back all streams."""
    return not (
        ignore.classes
        or IGNORE_CLASS in model.example_counts
        or ignore.matches_message(update, update.snr_db)
    )


def _get_offset_s(message: SoundMessage) -> float:
    return message.offset if isinstance(message, Event) else math.inf
