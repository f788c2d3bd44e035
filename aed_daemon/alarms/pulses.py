"""Estimates the period and the phase of a group of pulses in an envelope."""

from dataclasses import dataclass

import numpy as np

from aed_daemon.alarms.envelopes import CELL_S, get_quantile
from aed_daemon.array_types import FloatArray, IntArray

# The parts of a period that are on and off at any duty cycle from 45% to 70%.
ON_FRACTION, OFF_FRACTION = 0.45, 0.3
# The periods that are tried are this ratio apart.
PERIOD_STEP = 1.04


@dataclass(frozen=True)
class PulseGroup:
    onsets: IntArray  # in cells
    period: float  # in cells
    depths_db: FloatArray  # how far each pulse is above the end of the gap before it

    @property
    def cells(self) -> IntArray:
        """(pulses, cells of each)"""
        return self.onsets[:, None] + np.arange(round(ON_FRACTION * self.period))

    def measure_levels(self, levels_db: FloatArray) -> FloatArray:
        """(pulses,): the lower quartile of each, so that a short sound is no pulse."""
        return np.array([get_quantile(levels_db[cells], 0.25) for cells in self.cells])


def find_group(
    levels_db: FloatArray, pulse_count: int, periods_s: tuple[float, float], last_onsets: range
) -> PulseGroup | None:
    """The output of a bank of matched filters: the group whose pulses rise most, if any fits."""
    shortest, longest = np.array(periods_s) / CELL_S
    periods = np.exp(np.arange(np.log(shortest), np.log(longest) + 1e-9, np.log(PERIOD_STEP)))
    ends = np.arange(
        max(last_onsets.start, 0), min(last_onsets.stop, len(levels_db)), last_onsets.step
    )
    lags = np.rint(periods[:, None] * np.arange(pulse_count)[::-1]).astype(int)
    onsets = ends[:, None] - lags[:, None]  # (periods, ends, pulses)
    on_widths, off_widths = (
        np.rint(fraction * periods).astype(int)[:, None, None]
        for fraction in (ON_FRACTION, OFF_FRACTION)
    )
    is_inside = (onsets[..., 0] >= 0) & (ends + on_widths[..., 0] <= len(levels_db))
    if not is_inside.any():
        return None
    # The time before the first cell counts as silence.
    sums_db = np.cumsum(np.r_[0, levels_db - levels_db.min()])
    before, start, after = (
        sums_db.take(onsets + offset, mode="clip") for offset in (-off_widths, 0, on_widths)
    )
    depths_db = (after - start) / on_widths - (start - before) / off_widths
    # Each pulse must rise, so that one loud onset does not outweigh the others.
    scores = np.where(is_inside, np.sqrt(np.maximum(depths_db, 0)).sum(axis=2), -1)
    best = np.unravel_index(scores.argmax(), scores.shape)
    return PulseGroup(onsets[best], float(periods[best[0]]), depths_db[best])
