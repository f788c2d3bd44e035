"""An evaluation as one HTML file that needs no script and no network."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from aed_daemon.classification.model import Model
from aed_daemon.datasets.label_files import Label
from aed_daemon.evaluation.comparison import ModelResult, tabulate_results
from aed_daemon.evaluation.summary import METRIC_TITLES, is_correct
from aed_daemon.evaluation.trials import PredictedEvent, Trial
from aed_daemon.protocol.messages import UNKNOWN_LABEL
from aed_daemon.storage.overwrite_guard import ChecksumTrailer, OutputFormat, open_output

TRAILER = ChecksumTrailer(b"\n<!-- aed-daemon report %08x -->\n")
REPORT_FORMAT = OutputFormat("an unedited report from `aed evaluate`", TRAILER.verify_file)
# Short enough for a class name to fit between two events.
TIMELINE_ROW_S = 20
# Larger pages render slowly.
MAX_TIMELINE_ROWS, MAX_LISTED_ERRORS = 600, 200


@dataclass(frozen=True)
class TimelineBar:
    start: float  # as a fraction of the row
    stop: float
    name: str
    outcome: str  # a CSS class
    tooltip: str


@dataclass
class TimelineRow:
    """Lanes of bars. Concurrent bars are in different lanes."""

    references: list[list[TimelineBar]] = field(default_factory=lambda: [[]])
    predictions: list[list[TimelineBar]] = field(default_factory=lambda: [[]])


@dataclass(frozen=True)
class PredictionError:
    file: str
    onset_s: float | None  # None in a clip
    reference_label: str | None
    prediction: PredictedEvent | None


def write_html_report(path: Path, results: Sequence[ModelResult]) -> None:
    with open_output(path, REPORT_FORMAT) as file:
        file.write(render_html_report(results).encode(errors="replace"))
        TRAILER.append_trailer(file)


def render_html_report(results: Sequence[ModelResult]) -> str:
    """Several models get a comparison, and then a section each."""
    environment = Environment(
        loader=PackageLoader(__package__ or "", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"duration": _format_duration, "mean": fmean}
    template, is_comparison = environment.get_template("report_section.html"), len(results) > 1
    titles = [result.name if is_comparison else Path(result.name).name for result in results]
    return environment.get_template("report.html").render(
        title=", ".join(titles),
        row_s=TIMELINE_ROW_S,
        comparison=tabulate_results(results) if is_comparison else None,
        sections=[_render_section(template, *pair) for pair in zip(results, titles, strict=True)],
    )


def _render_section(template: Template, result: ModelResult, title: str) -> str:
    evaluation, trials, model = result.evaluation, result.trials, result.model
    names = set(evaluation.confusion).union(
        *(row.predicted_counts for row in evaluation.confusion.values())
    )
    timelines, row_limit = [], MAX_TIMELINE_ROWS
    for trial in trials:
        if not trial.is_clip:
            rows = sorted(_build_timeline(trial, model).items())
            timelines.append((trial, rows[:row_limit], len(rows[row_limit:])))
            row_limit -= len(rows[:row_limit])
    return template.render(
        evaluation.to_dict(),
        title=title,
        titles=METRIC_TITLES,
        columns=[name for name in model.classes if name in names],
        timelines=timelines,
        row_s=TIMELINE_ROW_S,
        errors=[error for trial in trials for error in _list_errors(trial, model)],
        max_errors=MAX_LISTED_ERRORS,
    )


def _format_duration(seconds: float, decimals: int = 0) -> str:
    minutes, remainder_s = divmod(round(seconds, decimals), 60)
    return f"{minutes:.0f}:{remainder_s:0{decimals + 2 + bool(decimals)}.{decimals}f}"


def _build_timeline(trial: Trial, model: Model) -> dict[int, TimelineRow]:
    """The rows that have a bar, by start time in seconds."""
    rows: dict[int, TimelineRow] = defaultdict(TimelineRow)
    outcomes = {id(prediction): "false-alarm" for prediction in trial.false_alarms}
    for reference, prediction in trial.matches:
        correct = is_correct(reference, prediction, model)
        outcome = "reference" if prediction or correct else "missed"
        for start_s, bar in _build_bars(reference, outcome).items():
            _add_to_free_lane(rows[start_s].references, bar)
        if prediction and outcomes.get(id(prediction)) != "correct":
            error_kind = "unknown" if prediction.label.name == UNKNOWN_LABEL else "wrong"
            outcomes[id(prediction)] = "correct" if correct else error_kind
    for event in trial.predictions:
        outcome, note = outcomes.get(id(event), "extra"), f", confidence {event.confidence:.2f}"
        for start_s, bar in _build_bars(event.label, outcome, note).items():
            _add_to_free_lane(rows[start_s].predictions, bar)
    return rows


def _add_to_free_lane(lanes: list[list[TimelineBar]], bar: TimelineBar) -> None:
    for lane in lanes:
        if not lane or lane[-1].stop <= bar.start:
            lane.append(bar)
            return
    lanes.append([bar])


def _build_bars(label: Label, outcome: str, note: str = "") -> dict[int, TimelineBar]:
    """One bar for each row that the label overlaps, by the row's start time."""
    tooltip = f"{label.name}: {label.onset_s:.2f} to {label.offset_s:.2f} s{note}"
    if direction := label.get_direction(label.onset_s):
        tooltip += f", azimuth {round(direction.azimuth_deg)}°"
    first_row_s = int(label.onset_s // TIMELINE_ROW_S * TIMELINE_ROW_S)
    bars = {}
    for start_s in range(first_row_s, int(label.offset_s) + 1, TIMELINE_ROW_S):
        start = max((label.onset_s - start_s) / TIMELINE_ROW_S, 0)
        stop = min((label.offset_s - start_s) / TIMELINE_ROW_S, 1)
        bars[start_s] = TimelineBar(start, stop, label.name, outcome, tooltip)
    return bars


def _list_errors(trial: Trial, model: Model) -> list[PredictionError]:
    file = str(trial.path)
    errors = [
        PredictionError(file, None if trial.is_clip else reference.onset_s, reference.name, event)
        for reference, event in trial.matches
        if not is_correct(reference, event, model)
    ]
    errors += [PredictionError(file, x.label.onset_s, None, x) for x in trial.false_alarms]
    return sorted(errors, key=lambda error: error.onset_s or 0)
