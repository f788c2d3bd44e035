"""Several models' evaluations on the same data, side by side."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from aed_daemon.classification.model import Model
from aed_daemon.evaluation.summary import METRIC_TITLES, Evaluation
from aed_daemon.evaluation.trials import Trial


@dataclass(frozen=True)
class ModelResult:
    name: str  # as the user gave it
    model: Model
    trials: Sequence[Trial]
    evaluation: Evaluation


def tabulate_results(results: Sequence[ModelResult]) -> list[list[str]]:
    """A header and one row for each figure that any model has, with a column for each model."""
    evaluations = [result.evaluation for result in results]
    rows = [["", *(result.name for result in results)]]

    def add_row(title: str, spec: str, values: Sequence[float | str | None]) -> None:
        if any(value is not None for value in values):
            rows.append([title, *("-" if x is None else format(x, spec) for x in values)])

    def collect_values(get_value: Callable[[Evaluation], float | None]) -> list[float | None]:
        return list(map(get_value, evaluations))

    # Accuracy and F count only a model's own classes, so the row after it shows their share.
    add_row("accuracy", ".1%", collect_values(lambda result: result.accuracy))
    add_row("references of its classes", "d", collect_values(lambda x: x.reference_count))
    for kind, title in METRIC_TITLES.items():
        metrics = [evaluation.metrics.get(kind) for evaluation in evaluations]
        scores = [
            metric.overall.to_dict()["f"] if metric and metric.overall else None
            for metric in metrics
        ]
        add_row(f"F of {title}", ".2f", scores)
    add_row("mean angular error °", ".1f", collect_values(lambda x: x.localization_error_deg))
    add_row("false alarms per hour", ".1f", collect_values(lambda x: x.false_alarms_per_hour))
    # A model has its own spelling of each class that it knows.
    names = {name.casefold(): name for evaluation in evaluations for name in evaluation.confusion}
    for key, name in sorted(names.items()):
        add_row(f"correct: {name}", "", [_format_class(result, key) for result in evaluations])
    return rows


def _format_class(evaluation: Evaluation, folded_name: str) -> str | None:
    for name, row in evaluation.confusion.items():
        if name.casefold() == folded_name:
            note = "(out-of-set) " if name in evaluation.out_of_set_classes else ""
            return f"{note}{row.correct_count} of {row.reference_count}"
    return None
