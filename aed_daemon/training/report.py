"""The cross-validation report of a training run."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from aed_daemon.training.context import FitResult, TrainingContext

RECOMMENDED_EXAMPLE_COUNT = 10
MIN_REPORTED_CHANGE = 0.03
# A confusion is reported from two examples and this fraction of a class.
MIN_CONFUSION_FRACTION = 0.15
# The held-out probabilities at which an example is a suspected label error.
SUSPECT_MIN_OTHER_PROBABILITY, SUSPECT_MAX_OWN_PROBABILITY = 0.8, 0.05


@dataclass(frozen=True)
class ClassResult:
    name: str
    example_count: int
    correct_count: int

    def to_dict(self) -> dict[str, object]:
        return {"name": self.name, "examples": self.example_count, "right": self.correct_count}


@dataclass(frozen=True)
class ClassChange:
    """An existing class's cross-validated accuracy on its stored, degraded examples."""

    name: str
    accuracy_before: float
    accuracy_after: float


@dataclass(frozen=True)
class ConfusedPair:
    true_class: str
    predicted_class: str
    count: int


@dataclass(frozen=True)
class SuspectedMislabel:
    origin: str
    label: str
    predicted_class: str
    probability: float


@dataclass(frozen=True)
class TrainingReport:
    accuracy: float
    classes: list[ClassResult]  # those that had examples in this training
    confusions: list[ConfusedPair]
    # The distinct example count of each class under RECOMMENDED_EXAMPLE_COUNT.
    underrepresented: dict[str, int]
    suspects: list[SuspectedMislabel]
    changes: list[ClassChange]  # of each class of the base model that has stored examples

    def to_dict(self) -> dict[str, object]:
        """The keys of `aed train --json`."""
        return {
            "accuracy": self.accuracy,
            "classes": [result.to_dict() for result in self.classes],
            "confusions": [
                {"name": pair.true_class, "taken_for": pair.predicted_class, "times": pair.count}
                for pair in self.confusions
            ],
            "changes": [
                {
                    "name": change.name,
                    "before": change.accuracy_before,
                    "after": change.accuracy_after,
                }
                for change in self.changes
            ],
            "short": self.underrepresented,
            "suspects": [
                {
                    "origin": suspect.origin,
                    "label": suspect.label,
                    "sounds_like": suspect.predicted_class,
                    "probability": suspect.probability,
                }
                for suspect in self.suspects
            ],
        }

    def format_advice(self) -> list[str]:
        """The findings as sentences."""
        return [
            *self._format_changes(),
            *(
                f"{pair.true_class} was taken for {pair.predicted_class} {pair.count} times:"
                " add examples of both, or merge them."
                for pair in self.confusions
            ),
            *(
                f"{name} has only {count} different examples:"
                f" {RECOMMENDED_EXAMPLE_COUNT} or more do better."
                for name, count in self.underrepresented.items()
            ),
            *(
                f"{clip.origin} is labelled {clip.label} but sounds like {clip.predicted_class}"
                f" ({clip.probability:.2f}): listen to it."
                for clip in self.suspects
            ),
        ]

    def _format_changes(self) -> list[str]:
        """The largest loss first."""
        lines = [
            f"{change.name} {'loses' if difference < 0 else 'gains'} accuracy:"
            f" {change.accuracy_before:.0%} before, {change.accuracy_after:.0%} now."
            for change in sorted(self.changes, key=lambda x: x.accuracy_after - x.accuracy_before)
            if abs(difference := change.accuracy_after - change.accuracy_before)
            >= MIN_REPORTED_CHANGE
        ]
        if unchanged_count := len(self.changes) - len(lines):
            lines.append(
                f"Existing classes that gain or lose under {100 * MIN_REPORTED_CHANGE:.0f} points"
                f" of accuracy: {unchanged_count} of {len(self.changes)}."
            )
        return lines


def build_training_report(
    context: TrainingContext, fit: FitResult, counts: Mapping[str, int]
) -> TrainingReport:
    held_out = fit.held_out_probabilities
    names, targets, predictions = context.classes, context.targets, held_out.argmax(axis=1)
    pairs = Counter(zip(targets.tolist(), predictions.tolist(), strict=True))
    sizes = Counter(targets.tolist())
    suspects = {
        example.origin: SuspectedMislabel(
            example.origin, example.label, names[prediction], float(row[prediction])
        )
        for example, row, target, prediction in zip(
            context.examples, held_out, targets, predictions, strict=True
        )
        if prediction != target
        and row[prediction] >= SUSPECT_MIN_OTHER_PROBABILITY
        and row[target] <= SUSPECT_MAX_OWN_PROBABILITY
    }
    trained_classes = sorted(sizes)
    return TrainingReport(
        accuracy=float(np.mean(predictions == targets)),
        classes=[
            ClassResult(names[class_index], sizes[class_index], pairs[class_index, class_index])
            for class_index in trained_classes
        ],
        confusions=[
            ConfusedPair(names[target], names[prediction], count)
            for (target, prediction), count in pairs.most_common()
            if target != prediction and count >= max(2, MIN_CONFUSION_FRACTION * sizes[target])
        ],
        underrepresented={
            names[class_index]: counts[names[class_index]]
            for class_index in trained_classes
            if counts[names[class_index]] < RECOMMENDED_EXAMPLE_COUNT
        },
        suspects=sorted(suspects.values(), key=lambda suspect: -suspect.probability),
        changes=[ClassChange(name, *pair) for name, pair in fit.accuracy_changes.items()],
    )
