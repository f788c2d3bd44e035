"""Signals that are known by their repetition: carbon monoxide groups and low-battery chirps."""

from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from aed_daemon.alarms.envelopes import CELL_FRAMES, HORN_BINS, Envelope, count_cells, get_quantile
from aed_daemon.alarms.matches import PatternMatch, make_match
from aed_daemon.alarms.pulses import find_group
from aed_daemon.array_types import IntArray
from aed_daemon.dsp.stft import hz_to_bin
from aed_daemon.protocol.messages import CO_ALARM_LABEL, LOW_BATTERY_LABEL

# A burst is found once it has ended this long ago, which spans the interval between two checks.
MIN_AGE_S, MAX_AGE_S = 0.3, 1.5
# A tone that sounds again within this time is a timer or a melody.
ISOLATION_S = 3.0
# Four pulses of 0.1 s with gaps of 0.1 s, which reverberation nearly fills.
CO_PERIODS_S, MIN_CO_DEPTH_DB = (0.15, 0.28), 1.0
# From group to group: the alarm itself, and the alarm when it saves its battery.
CO_INTERVALS_S = (4.0, 8.0), (45.0, 75.0)
MIN_CHIRP_BIN, MAX_CHIRP_S, CHIRP_INTERVALS_S = hz_to_bin(2400), 0.35, (15.0, 100.0)
# Successive intervals of an alarm's timer differ by less than this fraction.
INTERVAL_TOLERANCE = 0.02


@dataclass(frozen=True)
class Burst:
    label: str  # if it repeats
    frames: range
    time_s: float
    bin_index: int
    level_db: float
    phase_step: complex
    interval_s: float = 0.0  # since the previous burst of its series


class BurstHistory:
    """Remembers bursts for longer than the STFT buffer holds them."""

    def __init__(self) -> None:
        self._bursts: deque[Burst] = deque(maxlen=64)

    def match_burst(self, envelope: Envelope) -> PatternMatch | None:
        """Record the burst that has just ended. It matches if it continues a series."""
        assert envelope.bin_index is not None
        earlier = [old for old in self._bursts if abs(old.bin_index - envelope.bin_index) <= 1]
        for old in [old for old in earlier if _is_followed_by_tone(old, envelope)]:
            earlier.remove(old)
            self._bursts.remove(old)
        if not (found := _find_burst(envelope)):
            return None
        burst, cells, log_odds = found
        if earlier and burst.time_s - earlier[-1].time_s < ISOLATION_S:
            return None
        earlier = [old for old in earlier if _is_similar(old, burst)]
        # One stray sound does not break a series.
        previous = earlier[-1:] + [old for old in earlier[-2:-1] if old.interval_s]
        intervals = [_find_interval(burst, old) for old in previous]
        interval_s, is_regular = max(intervals, key=lambda burst: burst[1], default=(0.0, False))
        self._bursts.append(burst := replace(burst, interval_s=interval_s))
        if not is_regular:
            return None
        if interval_s < CO_INTERVALS_S[0][1]:
            return make_match(
                envelope, cells, burst.label, log_odds, 1.1 * interval_s, burst.phase_step
            )
        match = make_match(
            envelope, cells, burst.label, log_odds, 1.1 * interval_s + MAX_AGE_S, burst.phase_step
        )
        return match and replace(match, burst_frames=burst.frames)


def _is_similar(old: Burst, new: Burst) -> bool:
    """A chirp is too short for a fine frequency."""
    is_on_frequency = (old.phase_step * new.phase_step.conjugate()).real > 0
    is_on_frequency |= new.label == LOW_BATTERY_LABEL
    return old.label == new.label and is_on_frequency and abs(old.level_db - new.level_db) < 15


def _find_interval(burst: Burst, previous: Burst) -> tuple[float, bool]:
    """The series' interval in seconds, and whether it is an alarm's. A burst may be missed."""
    elapsed_s = burst.time_s - previous.time_s
    for count in (1, 2, 3):
        error_s = abs(elapsed_s / count - previous.interval_s)
        if previous.interval_s and error_s < INTERVAL_TOLERANCE * previous.interval_s:
            return elapsed_s / count, True
    is_chirp = burst.label == LOW_BATTERY_LABEL
    intervals_s = (CHIRP_INTERVALS_S,) if is_chirp else CO_INTERVALS_S
    is_in_range = any(shortest < elapsed_s < longest for shortest, longest in intervals_s)
    return elapsed_s * is_in_range, is_in_range and not is_chirp


def _is_followed_by_tone(burst: Burst, envelope: Envelope) -> bool:
    ages = (np.array(envelope.frames[::CELL_FRAMES]) - burst.frames.stop) / CELL_FRAMES
    is_after = (ages > count_cells(2 * MIN_AGE_S)) & (ages < count_cells(ISOLATION_S))
    if not is_after.any():
        return False
    return bool(envelope.find_tone_cells(burst.level_db + 4, burst.phase_step)[is_after].any())


def _find_burst(envelope: Envelope) -> tuple[Burst, IntArray, float] | None:
    """The newest burst, the cells of its pulses, and the log-odds if it repeats."""
    assert envelope.bin_index is not None
    levels_db, cell_count = envelope.levels_db, len(envelope.levels_db)
    last_cells = range(cell_count - count_cells(MAX_AGE_S), cell_count - count_cells(MIN_AGE_S))
    # To save CPU time: a burst stands out from most of the last seconds.
    recent_db = levels_db[-count_cells(MAX_AGE_S + ISOLATION_S) :]
    if recent_db[-count_cells(MAX_AGE_S + 0.2) :].max() < get_quantile(recent_db, 0.7) + 6:
        return None
    group = find_group(levels_db, 4, CO_PERIODS_S, range(last_cells.start - 5, last_cells.stop - 5))
    if (
        group
        and np.median(group.depths_db[1:]) > MIN_CO_DEPTH_DB
        and np.ptp(pulses_db := group.measure_levels(levels_db)) < 15
        and pulses_db.min() > envelope.audible_db
    ):
        label, cells, ceiling_db = CO_ALARM_LABEL, group.cells.ravel(), pulses_db.min() - 3
        # A rattling object also rings at a low frequency.
        log_odds, min_coherence = 0.5, 0.5 if envelope.bin_index in HORN_BINS else 0.9
        decay_cells = count_cells(0.2)
    elif envelope.bin_index >= MIN_CHIRP_BIN:
        first = max(last_cells.start - count_cells(MAX_CHIRP_S), 0)
        ceiling_db = levels_db[first:].max() - 8
        cells = first + np.flatnonzero(levels_db[first:] > ceiling_db)
        label, log_odds, min_coherence, decay_cells = LOW_BATTERY_LABEL, 0.5, 0.3, 1
        if cells[-1] not in last_cells or np.ptp(cells) > count_cells(MAX_CHIRP_S):
            return None
    else:
        return None
    # The weaker cells at a pulse's edges have the phase step of the bin's centre.
    weights = 10 ** ((levels_db[cells] - levels_db.max()) / 5)
    phase_step = complex(np.average(envelope.phase_steps[cells], weights=weights))
    gated_db = np.where(envelope.compare_frequency(phase_step), levels_db, levels_db.min())
    # The longest run of cells that speech takes to pass through the frequency is ignored.
    is_tone = np.convolve(gated_db > ceiling_db, np.ones(5), "same") >= 4
    is_tone[max(cells[0] - 2, 0) : cells[-1] + decay_cells + 1] = False
    if abs(phase_step) < min_coherence or ceiling_db < levels_db.min():
        return None
    if is_tone[max(cells[0] - count_cells(ISOLATION_S), 0) :].any():
        return None
    frames = range(envelope.get_frame(cells[0]), envelope.get_frame(cells[-1] + 1))
    time_s, level_db = (
        envelope.buffer.get_frame_time(frames.start),
        get_quantile(levels_db[cells], 0.5),
    )
    return Burst(label, frames, time_s, envelope.bin_index, level_db, phase_step), cells, log_odds
