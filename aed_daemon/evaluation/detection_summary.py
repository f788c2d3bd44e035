"""Recall, delays and azimuth errors of a set of references, whatever their predicted labels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, median

from aed_daemon.evaluation.outcomes import Outcome


@dataclass(frozen=True)
class DetectionSummary:
    """The fields are keys of `aed evaluate --json`. Delays and errors are medians."""

    references: int
    recall: float | None
    splits: int
    onset_delay_ms: float | None
    update_delay_ms: float | None
    event_delay_ms: float | None
    azimuth_error_deg: float | None
    within_10_deg: float | None  # of the references that have a direction; a miss counts against it


def summarize_outcomes(outcomes: Sequence[Outcome]) -> DetectionSummary:
    detected = [outcome for outcome in outcomes if outcome.events]
    # Inside a run, an event is already open at a reference's onset, and stays so at its offset.
    first = [(x.events[0], x.run[0]) for x in detected if x.reference.onset_s == x.run[0]]
    last = [(x.events[-1], x.run[1]) for x in detected if x.reference.offset_s == x.run[1]]
    errors_deg = [outcome.azimuth_error_deg for outcome in outcomes if outcome.reference.directions]
    known_errors_deg = [error_deg for error_deg in errors_deg if error_deg is not None]
    return DetectionSummary(
        references=len(outcomes),
        recall=len(detected) / len(outcomes) if outcomes else None,
        splits=sum(len(outcome.events) - 1 for outcome in detected),
        onset_delay_ms=_compute_median_delay_ms((x.onset_message_s, t) for x, t in first),
        update_delay_ms=_compute_median_delay_ms((x.first_update_s, t) for x, t in first),
        event_delay_ms=_compute_median_delay_ms((x.event_message_s, t) for x, t in last),
        azimuth_error_deg=median(known_errors_deg) if known_errors_deg else None,
        within_10_deg=fmean(x is not None and x <= 10 for x in errors_deg) if errors_deg else None,
    )


def _compute_median_delay_ms(times_s: Iterable[tuple[float | None, float]]) -> float | None:
    """Of (message time, reference time) pairs."""
    delays_s = [message_s - start_s for message_s, start_s in times_s if message_s is not None]
    return 1000 * median(delays_s) if delays_s else None
