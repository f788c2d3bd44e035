"""Aggregates trials into accuracy, a confusion matrix and detection metrics."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from statistics import fmean

from aed_daemon.classification.class_names import IGNORE_CLASS
from aed_daemon.classification.model import Model
from aed_daemon.datasets.label_files import Label
from aed_daemon.evaluation.detection_summary import DetectionSummary, summarize_outcomes
from aed_daemon.evaluation.location_metrics import count_located_frames
from aed_daemon.evaluation.metrics import (
    FRAME_S,
    SEGMENT_S,
    DetectionCounts,
    Metrics,
    compute_metrics,
    count_events,
    count_segments,
)
from aed_daemon.evaluation.outcomes import count_misdirected_events, find_outcomes
from aed_daemon.evaluation.track_summary import TrackSummary, summarize_tracks
from aed_daemon.evaluation.trials import Match, PredictedEvent, Trial
from aed_daemon.protocol.messages import UNKNOWN_LABEL

FORMAT_VERSION = 1
METRIC_COUNTERS = {
    "frame": partial(count_segments, segment_s=FRAME_S),
    "segment": partial(count_segments, segment_s=SEGMENT_S),
    "event": partial(count_events, match_offsets=False),
    "event_with_offset": partial(count_events, match_offsets=True),
}
METRIC_TITLES = {
    "frame": "10 ms frames",
    "segment": "1 s segments",
    "event": "events, by onset",
    "event_with_offset": "events, by onset and offset",
    "location": "100 ms frames, within 20°",
}


@dataclass(frozen=True)
class ConfusionRow:
    """The outcomes of one class's references."""

    reference_count: int
    correct_count: int  # for an out-of-set class, those labelled `unknown`
    missed_count: int
    predicted_counts: dict[str, int]


@dataclass(frozen=True)
class ChannelAccuracies:
    """Table 1 of Swerdlow et al.: a class's top-1 accuracy over its detected events."""

    worst: float
    best: float
    fused: float


@dataclass(frozen=True)
class Evaluation:
    classifier_name: str
    recording_count: int
    clip_count: int
    recorded_s: float
    reference_count: int  # of the model's classes
    accuracy: float | None  # the fraction of those that were detected with the correct label
    false_alarm_count: int
    false_alarms_per_hour: float | None  # None without recordings
    misdirected_count: int
    detection: DetectionSummary  # of the recordings' references
    detection_by_class: dict[str, DetectionSummary]
    tracks: TrackSummary | None
    metrics: dict[str, Metrics]
    localization_error_deg: float | None  # None without reference and predicted directions
    confusion: dict[str, ConfusionRow]
    out_of_set_classes: list[str]  # classes in the labels that the model lacks
    channel_accuracies: dict[str, ChannelAccuracies]

    def to_dict(self) -> dict[str, object]:
        """The keys of `aed evaluate --json`, which are also variables of the HTML template."""
        return {
            "format": FORMAT_VERSION,
            "classifier": self.classifier_name,
            "recordings": self.recording_count,
            "clips": self.clip_count,
            "recorded_s": self.recorded_s,
            "sounds": self.reference_count,
            "accuracy": self.accuracy,
            "false_alarms": self.false_alarm_count,
            "false_alarms_per_hour": self.false_alarms_per_hour,
            "misdirected_events": self.misdirected_count,
            "detection": {
                "overall": asdict(self.detection),
                "classes": {
                    name: asdict(summary) for name, summary in self.detection_by_class.items()
                },
            },
            "tracks": self.tracks and asdict(self.tracks),
            "metrics": {kind: metrics.to_dict() for kind, metrics in self.metrics.items()},
            "localization_error_deg": self.localization_error_deg,
            "confusion": {
                name: {
                    "sounds": row.reference_count,
                    "right": row.correct_count,
                    "missed": row.missed_count,
                    "heard_as": row.predicted_counts,
                }
                for name, row in self.confusion.items()
            },
            "untaught": self.out_of_set_classes,
            "channels": {
                name: {"worst": row.worst, "best": row.best, "fused": row.fused}
                for name, row in self.channel_accuracies.items()
            },
        }


def is_correct(reference: Label, prediction: PredictedEvent | None, model: Model) -> bool:
    if reference.name == IGNORE_CLASS:
        return prediction is None or prediction.label.name == UNKNOWN_LABEL
    expected = reference.name if reference.name in model.classes else UNKNOWN_LABEL
    return prediction is not None and prediction.label.name == expected


def summarize_trials(trials: Sequence[Trial], model: Model) -> Evaluation:
    matches_by_class: dict[str, list[Match]] = defaultdict(list)
    for trial in trials:
        for reference, prediction in trial.matches:
            matches_by_class[reference.name].append((reference, prediction))
    in_set = [name for name in model.classes if name in matches_by_class]
    out_of_set = sorted(matches_by_class.keys() - set(in_set))
    confusion = {
        name: _build_confusion_row(matches_by_class[name], model) for name in in_set + out_of_set
    }
    reference_count = sum(confusion[name].reference_count for name in in_set)
    correct_count = sum(confusion[name].correct_count for name in in_set)
    recordings = [trial for trial in trials if not trial.is_clip]
    recorded_s = sum(trial.duration_s for trial in recordings)
    false_alarm_count = sum(len(trial.false_alarms) for trial in recordings)
    metrics, angular_errors_deg = _compute_all_metrics(trials, model)
    outcomes_by_class = defaultdict(list)
    for outcome in (outcome for trial in recordings for outcome in find_outcomes(trial)):
        if outcome.reference.name != IGNORE_CLASS:
            outcomes_by_class[outcome.reference.name].append(outcome)
    return Evaluation(
        classifier_name=model.classifier_name,
        recording_count=len(recordings),
        clip_count=len(trials) - len(recordings),
        recorded_s=recorded_s,
        reference_count=reference_count,
        accuracy=correct_count / reference_count if reference_count else None,
        false_alarm_count=false_alarm_count,
        false_alarms_per_hour=3600 * false_alarm_count / recorded_s if recorded_s else None,
        misdirected_count=sum(map(count_misdirected_events, recordings)),
        detection=summarize_outcomes(
            [x for class_outcomes in outcomes_by_class.values() for x in class_outcomes]
        ),
        detection_by_class={
            name: summarize_outcomes(outcomes_by_class[name]) for name in sorted(outcomes_by_class)
        },
        tracks=summarize_tracks(recordings),
        metrics=metrics,
        localization_error_deg=fmean(angular_errors_deg) if angular_errors_deg else None,
        confusion=confusion,
        out_of_set_classes=out_of_set,
        channel_accuracies={
            name: accuracies
            for name in in_set
            if (accuracies := _compute_channel_accuracies(name, matches_by_class[name]))
        },
    )


def _compute_all_metrics(
    trials: Sequence[Trial], model: Model
) -> tuple[dict[str, Metrics], list[float]]:
    """The metrics by kind, and the angular errors in degrees.

    Like the background in Plinge et al., out-of-set references and `unknown` events are no items.
    """
    counts = {kind: DetectionCounts() for kind in METRIC_TITLES}
    has_directions = [any(label.directions for label in trial.references) for trial in trials]
    class_names, angular_errors_deg = set(model.classes), []
    for trial, is_located in zip(trials, has_directions, strict=True):
        references = [label for label in trial.references if label.name in class_names]
        predictions = [x.label for x in trial.predictions if x.label.name != UNKNOWN_LABEL]
        for kind, count_items in METRIC_COUNTERS.items():
            count_items(counts[kind], references, predictions)
        if is_located or not trial.references:
            angular_errors_deg += count_located_frames(counts["location"], references, predictions)
    if not any(has_directions):
        del counts["location"]
    return {kind: compute_metrics(counts[kind]) for kind in counts}, angular_errors_deg


def _build_confusion_row(matches: Sequence[Match], model: Model) -> ConfusionRow:
    counts = Counter(prediction.label.name for _, prediction in matches if prediction)
    correct_count = sum(is_correct(*match, model) for match in matches)
    missed_count = len(matches) - counts.total()
    return ConfusionRow(len(matches), correct_count, missed_count, dict(counts.most_common()))


def _compute_channel_accuracies(name: str, matches: Sequence[Match]) -> ChannelAccuracies | None:
    """None if no event of the class had several microphones."""
    events = [event for _, event in matches if event and event.top_class_by_microphone]
    if not events:
        return None
    outcomes_by_microphone = defaultdict(list)
    for event in events:
        for microphone, top_class in event.top_class_by_microphone.items():
            outcomes_by_microphone[microphone].append(top_class == name)
    accuracies = list(map(fmean, outcomes_by_microphone.values()))
    fused_accuracy = fmean(event.top_class == name for event in events)
    return ChannelAccuracies(min(accuracies), max(accuracies), fused_accuracy)
