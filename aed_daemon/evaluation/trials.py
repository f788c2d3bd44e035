"""Runs a model on labelled audio, and pairs its predictions with the references."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from aed_daemon.audio.file_source import AudioFile
from aed_daemon.classification.class_names import IGNORE_CLASS
from aed_daemon.classification.model import Model
from aed_daemon.config.schema import Settings
from aed_daemon.datasets.discovery import ClipSource, Source
from aed_daemon.datasets.event_labels import convert_to_labels
from aed_daemon.datasets.example import classify_clip, extract_main_segment
from aed_daemon.datasets.label_files import Label
from aed_daemon.datasets.label_matching import OFFSET_TOLERANCE_S, find_overlaps, match_events
from aed_daemon.datasets.loader import (
    adapt_settings_to_file,
    read_clip,
    read_duration_s,
    validate_label_bounds,
)
from aed_daemon.datasets.pose_files import POSE_SUFFIX, read_pose_file
from aed_daemon.dsp.segment import Segment
from aed_daemon.events.decision import Decision
from aed_daemon.pipeline import process_recording
from aed_daemon.protocol.messages import Event, Health, Message, Onset, Track, Update


@dataclass(frozen=True)
class PredictedEvent:
    label: Label
    confidence: float
    top_class: str  # the class with the highest score, also if the label is `unknown`
    top_class_by_microphone: dict[int, str] = field(default_factory=dict)
    # The rest is for recordings: the `event`'s own direction, and the messages' stream times.
    azimuth_deg: float | None = None
    direction_confidence: float | None = None
    onset_message_s: float | None = None
    first_update_s: float | None = None
    first_update_label: str | None = None
    event_message_s: float | None = None


type Match = tuple[Label, PredictedEvent | None]


@dataclass(frozen=True)
class Trial:
    path: Path
    duration_s: float
    is_clip: bool
    references: list[Label]  # class names are in the model's letter case
    predictions: list[PredictedEvent]  # in order of onset, without ignored events
    tracks: Sequence[Track] = ()

    @cached_property
    def matches(self) -> list[Match]:
        """Each reference with its prediction, or with None if it was missed."""
        indices = match_events(self.references, [event.label for event in self.predictions])
        return [
            (reference, None if index is None else self.predictions[index])
            for reference, index in zip(self.references, indices, strict=True)
        ]

    @cached_property
    def false_alarms(self) -> list[PredictedEvent]:
        """The predictions that overlap neither a reference nor its reverberation."""
        spans = ((label.onset_s, label.offset_s + OFFSET_TOLERANCE_S) for label in self.references)
        overlaps = find_overlaps(spans, [event.label for event in self.predictions])
        explained = {index for indices in overlaps for index in indices}
        return [event for index, event in enumerate(self.predictions) if index not in explained]


def run_trial(
    source: Source, model: Model, settings: Settings, *, compare_microphones: bool = True
) -> Trial:
    """`compare_microphones` also classifies each microphone of a recording alone, which is slow."""
    path, duration_s, tracks = source.path, read_duration_s(source.path), []
    if isinstance(source, ClipSource):
        references = [Label(0, duration_s, source.label)]
        predictions = _predict_clip(path, duration_s, model, settings)
    else:
        validate_label_bounds(source, duration_s)
        references = source.labels
        messages, top_classes = _process_file(path, model, settings, compare_microphones)
        tracks = [message for message in messages if isinstance(message, Track)]
        predictions = build_predictions(messages, tracks, top_classes)
    spellings = {name.casefold(): name for name in (*model.classes, IGNORE_CLASS)}
    references = [
        replace(label, name=spellings.get(label.name.casefold(), label.name))
        for label in references
    ]
    return Trial(path, duration_s, isinstance(source, ClipSource), references, predictions, tracks)


def build_predictions(
    messages: Sequence[Message], tracks: Sequence[Track], top_classes: dict[int, dict[int, str]]
) -> list[PredictedEvent]:
    """One for each `event` in `messages`. `top_classes` has each microphone's, by event id."""
    events = [message for message in messages if isinstance(message, Event)]
    onsets_s = {
        message.id: message.stream_time for message in messages if isinstance(message, Onset)
    }
    first_updates = {
        message.id: message for message in reversed(messages) if isinstance(message, Update)
    }
    predictions = [
        PredictedEvent(
            label,
            event.confidence,
            _get_top_class(event.scores),
            top_classes.get(event.id, {}),
            azimuth_deg=event.azimuth_deg,
            direction_confidence=event.direction_confidence,
            onset_message_s=onsets_s.get(event.id),
            first_update_s=first_updates.get(event.id, event).stream_time,
            first_update_label=first_updates.get(event.id, event).label,
            event_message_s=event.stream_time,
        )
        for event, label in zip(events, convert_to_labels(events, tracks), strict=True)
        if label
    ]
    return sorted(predictions, key=lambda event: event.label.onset_s)


def _predict_clip(
    path: Path, duration_s: float, model: Model, settings: Settings
) -> list[PredictedEvent]:
    clip = read_clip(path, settings)
    prediction = classify_clip(clip, model, settings.classifier)
    if prediction.ignored:
        return []
    label, top_class = Label(0, duration_s, prediction.label), _get_top_class(prediction.scores)
    top_classes = _classify_each_microphone(extract_main_segment(clip), model)
    return [PredictedEvent(label, prediction.confidence, top_class, top_classes)]


def _process_file(
    path: Path, model: Model, settings: Settings, compare_microphones: bool
) -> tuple[list[Message], dict[int, dict[int, str]]]:
    """The messages of a replay, with the poses and hints that `aed record` stores beside it."""
    pose_path, top_classes = path.with_suffix(POSE_SUFFIX), {}

    def observe_decision(_: Message, decision: Decision | None) -> None:
        if compare_microphones and decision and decision.kind == "event" and decision.segment:
            top_classes[decision.id] = _classify_each_microphone(decision.segment, model)

    with AudioFile(path) as file:
        messages = process_recording(
            file.read_blocks(),
            file.sample_rate,
            file.channel_count,
            adapt_settings_to_file(settings, path),
            model,
            read_pose_file(pose_path) if pose_path.exists() else (),
            observe_decision,
        )
        return [message for message in messages if not isinstance(message, Health)], top_classes


def _get_top_class(scores: dict[str, float]) -> str:
    return max(scores, key=scores.__getitem__, default="")


def _classify_each_microphone(segment: Segment, model: Model) -> dict[int, str]:
    if len(segment.microphones) == 1:
        return {}
    return {
        microphone: _get_top_class(model.classify_segment(_select_channel(segment, index)).scores)
        for index, microphone in enumerate(segment.microphones)
    }


def _select_channel(segment: Segment, index: int) -> Segment:
    channel = slice(index, index + 1)
    return replace(
        segment,
        audio=segment.audio[channel],
        spectrum=segment.spectrum[channel],
        noise_psd=segment.noise_psd[channel],
        noise_covariance=segment.noise_covariance[:, channel, channel],
        microphones=segment.microphones[channel],
    )
