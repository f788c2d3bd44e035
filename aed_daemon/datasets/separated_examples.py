"""Examples of overlapping labels, separated as the classifier gets them from the daemon."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from aed_daemon.config.schema import Settings
from aed_daemon.datasets.example import Example, extract_target_example
from aed_daemon.datasets.label_alignment import run_detection
from aed_daemon.datasets.label_files import Label
from aed_daemon.datasets.label_matching import OFFSET_TOLERANCE_S, ONSET_TOLERANCE_S
from aed_daemon.events.decision import Decision


def read_separated_examples(
    path: Path, labels: Sequence[Label], settings: Settings
) -> dict[int, Example]:
    """By index into `labels`, which are in order of onset.

    A label has one if its boundaries match those of one overlapped event, and no other label's do.
    """
    has_overlap = any(first.offset_s > second.onset_s for first, second in pairwise(labels))
    if not (has_overlap and settings.array.positions and settings.detector.segmenter == "pyramid"):
        return {}
    candidates: dict[int, list[Example]] = {}
    for event in run_detection(path, settings):
        if not isinstance(event, Decision) or event.kind != "event":
            continue
        indices = [
            index
            for index, label in enumerate(labels)
            if abs(label.onset_s - event.onset_s) <= ONSET_TOLERANCE_S
            and abs(label.offset_s - event.offset_s) <= OFFSET_TOLERANCE_S
        ]
        if len(indices) == 1 and event.mixture and event.mixture.is_overlapped:
            label = labels[indices[0]]
            origin = f"{path} at {label.onset_s:.2f} s"
            example = extract_target_example(label.name, event.mixture, origin)
            candidates.setdefault(indices[0], []).append(example)
    return {index: examples[0] for index, examples in candidates.items() if len(examples) == 1}
