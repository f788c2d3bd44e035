"""Moves labels to the detector's boundaries, so that training segments match live ones."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from aed_daemon.audio.file_source import AudioFile
from aed_daemon.classification.model import Model
from aed_daemon.config.schema import Settings
from aed_daemon.datasets.example import PRE_ROLL_S
from aed_daemon.datasets.label_files import Label
from aed_daemon.datasets.label_matching import (
    OFFSET_TOLERANCE_S,
    ONSET_TOLERANCE_S,
    Span,
    assign_events,
    match_events,
)
from aed_daemon.events.decision import Decision
from aed_daemon.pipeline import Pipeline
from aed_daemon.protocol.messages import Message

# If events cover less than this fraction of a label, the label keeps its own boundaries.
MIN_COVERAGE = 0.3
# The duration of a point label that matches no event.
POINT_LABEL_S = 0.5
# Unlabelled audio is background from this long after a label, if at least that much remains.
REVERBERATION_S, MIN_BACKGROUND_S = 0.25, 0.1


def run_detection(
    path: Path, settings: Settings, model: Model | None = None
) -> Iterator[Decision | Message]:
    """The pipeline's outputs for a recording, before classification and localization."""
    with AudioFile(path) as file:
        pipeline = Pipeline(settings, file.sample_rate, file.channel_count, model)
        for block in file.read_blocks():
            yield from pipeline.process_block(block)
        yield from pipeline.end_stream("ended")


def detect_spans(path: Path, settings: Settings) -> list[Span]:
    """The MED's events, in order of onset."""
    settings = replace(settings, detector=replace(settings.detector, segmenter="pyramid"))
    return sorted(
        (output.onset_s, output.offset_s)
        for output in run_detection(path, settings)
        if isinstance(output, Decision) and output.kind == "event"
    )


def align_labels(labels: Sequence[Label], event_spans: Sequence[Span]) -> list[Span]:
    """Each label's span as the daemon would endpoint it. Both arguments are in order of onset."""
    events = [Label(*span, "") for span in event_spans]
    onsets_s = [label.onset_s for label in labels]
    spans = []
    for label, indices, best_index in zip(
        labels, assign_events(labels, events), match_events(labels, events), strict=True
    ):
        start_s, stop_s = span = label.onset_s, label.offset_s
        contained = [
            (onset_s, offset_s)
            for onset_s, offset_s in (event_spans[index] for index in indices)
            if start_s - ONSET_TOLERANCE_S <= onset_s < stop_s
            and offset_s <= stop_s + OFFSET_TOLERANCE_S
        ]
        if start_s == stop_s and best_index is not None:
            span = event_spans[best_index]
        elif start_s == stop_s:
            span = start_s, start_s + POINT_LABEL_S
        elif contained:
            onset_s, offset_s = contained[0][0], max(offset_s for _, offset_s in contained)
            if offset_s - onset_s >= MIN_COVERAGE * (stop_s - start_s):
                next_index = bisect_left(onsets_s, stop_s)
                span = onset_s, min([offset_s, *onsets_s[next_index : next_index + 1]])
        spans.append(span)
    return spans


def find_background_spans(spans: Sequence[Span], duration_s: float) -> list[Span]:
    """For each span, the last unlabelled interval before it, or else the first after it."""
    gaps, gap_start_s = [], 0.0
    for start_s, stop_s in [*sorted(spans), (duration_s, duration_s)]:
        if start_s - gap_start_s >= MIN_BACKGROUND_S:
            gaps.append((max(gap_start_s, start_s - PRE_ROLL_S), start_s))
        gap_start_s = max(gap_start_s, stop_s + REVERBERATION_S)
    gaps = gaps or [(0.0, 0.0)]
    return [gaps[max(bisect_left(gaps, (start_s,)) - 1, 0)] for start_s, _ in spans]
