"""The patterns of smoke alarms. Each match has the log-odds that its shape is an alarm's."""

import numpy as np

from aed_daemon.alarms.envelopes import (
    CELL_S,
    HORN_BINS,
    MIN_SWEEP_BINS,
    Envelope,
    count_cells,
    estimate_period,
    get_quantile,
)
from aed_daemon.alarms.matches import PatternMatch, make_match
from aed_daemon.alarms.pulses import ON_FRACTION, PulseGroup, find_group
from aed_daemon.array_types import BoolArray, FloatArray, IntArray
from aed_daemon.dsp.stft import hz_to_bin, power_to_db
from aed_daemon.protocol.messages import SMOKE_ALARM_LABEL

# ISO 8201 has a period of 1 s, and 2 periods from a group's last onset to the next group's first.
PERIODS_S, PAUSE_PERIODS = (0.68, 1.35), (1.6, 2.7)
MIN_GAP_DEPTH_DB, MIN_PAUSE_DEPTH_DB, MAX_PULSE_SPREAD_DB = 4.0, 3.0, 15.0
# The mean phasor of a tone whose frequency is constant, unlike that of a voice, bird or motor.
MIN_COHERENCE = 0.65
# Above the 520 Hz of sounders for bedrooms, and below piezo horns.
MELODY_BINS = range(hz_to_bin(650), hz_to_bin(2000))
# Longer than a beep or a telephone's ring, with shorter gaps than an alarm clock's.
CONTINUOUS_S, MAX_GAP_S = 4.5, 0.3
# Most appliances beep near 2 or 4 kHz, and a coil's whine is fainter than this.
RESONANCE_BINS, MIN_STEADY_LEVEL_DB = range(hz_to_bin(2700), hz_to_bin(3600) + 1), -65.0
# No whistle holds its pitch as well as an oscillator can: within 1.5 Hz.
MIN_STEADY_COHERENCE, OSCILLATOR_COHERENCE = 0.8, 0.995
MIN_PERIODICITY, MIN_KEYING_PERIODICITY = 0.6, 0.5


def match_patterns(envelope: Envelope, may_precede: bool) -> PatternMatch | None:
    """`may_precede` says that a tone may have begun abruptly before the first cell."""
    if envelope.bin_index is None:
        return _match_sweep(envelope) or _match_three_pulses(envelope)
    if not envelope.has_stable_tone:
        return None
    match = _match_three_pulses(envelope)
    if match or envelope.bin_index not in HORN_BINS:
        return match
    match = _match_horn(envelope, may_precede) or _match_linked_alarms(envelope)
    return match if match and match.is_horn else None


def _match_three_pulses(envelope: Envelope) -> PatternMatch | None:
    """A group of three at any tempo, a pause, and the nearest pulses of the next group."""
    levels_db = envelope.levels_db
    recent = range(len(levels_db) - count_cells(4.6), len(levels_db))
    group = find_group(levels_db, 3, PERIODS_S, recent[::2])
    if not group or group.depths_db.min() < MIN_GAP_DEPTH_DB / 2:
        return None
    phase_step = complex(envelope.phase_steps[group.cells].mean())
    if group.depths_db.mean() < MIN_GAP_DEPTH_DB or abs(phase_step) < MIN_COHERENCE:
        return None
    # Only the pulses' own frequency counts in a pause, which may be full of speech.
    gated_db = np.where(envelope.compare_frequency(phase_step), levels_db, levels_db.min())
    neighbours = [_find_neighbours(levels_db, gated_db, group, sign) for sign in (-1, 1)]
    if any(onsets is None for onsets in neighbours) or not any(neighbours):
        return None
    onsets = np.sort([*group.onsets, *(onset for side in neighbours for onset in side or ())])
    cells = onsets[:, None] + np.arange(group.cells.shape[1])
    if abs(envelope.phase_steps[cells].mean()) < MIN_COHERENCE:
        return None
    log_odds = 0.4 + 0.3 * min(len(onsets) - 4, 2)
    if envelope.bin_index in MELODY_BINS:
        log_odds -= 1
    elif envelope.bin_index is None:
        # Any melody has a ridge. In an alarm, each pulse has the same contour.
        contours = envelope.ridge[0][cells]
        deviation = np.abs(contours - np.median(contours, axis=0)).mean()
        if len(onsets) < 6 or deviation >= np.abs(contours - np.median(contours)).mean() / 2:
            return None
        log_odds -= 3.5
    # A struck or plucked note decays within each pulse. A room's modes only cause a step.
    first, middle, last = (np.median(part) for part in np.array_split(levels_db[cells], 3, axis=1))
    log_odds -= 2 * max(min(first - middle, middle - last) - 0.5, 0)
    max_pause_s = 1.65 * max(group.period * CELL_S, 1) + 0.5
    return make_match(envelope, cells.ravel(), SMOKE_ALARM_LABEL, log_odds, max_pause_s, phase_step)


def _find_neighbours(
    levels_db: FloatArray, gated_db: FloatArray, group: PulseGroup, sign: int
) -> list[int] | None:
    """The onsets of the group before (`sign` -1) or after (1). None if there is no pause there."""
    period, edge = group.period, int(group.onsets[0 if sign < 0 else -1])
    own_db = group.measure_levels(levels_db)
    ceiling_db = float(own_db.min()) - MIN_PAUSE_DEPTH_DB

    def is_pause(start: float, stop: float) -> bool:
        """From after the reverberation of a pulse at `start`, to the onset at `stop`."""
        pause_db = gated_db[max(round(start + 0.8 * period), 0) : max(round(stop) - 1, 0)]
        return len(pause_db) < 5 or get_quantile(pause_db, 0.9) < ceiling_db

    if not is_pause(*sorted((edge, edge + sign * PAUSE_PERIODS[0] * period))):
        return None
    onsets, distances = list[int](), PAUSE_PERIODS
    for _ in range(3):
        start, stop = sorted(round(edge + sign * distance * period) for distance in distances)
        pulse = find_group(levels_db, 1, (period * CELL_S,) * 2, range(start, stop + 1))
        if not pulse or pulse.depths_db[0] < MIN_GAP_DEPTH_DB / 2:
            break
        level_db, onset = pulse.measure_levels(levels_db)[0], int(pulse.onsets[0])
        is_similar = np.ptp([level_db, *own_db]) < MAX_PULSE_SPREAD_DB
        is_on_frequency = np.median(gated_db[pulse.cells]) > max(
            ceiling_db - 12, float(levels_db.min())
        )
        if not (is_similar and is_on_frequency and (onsets or is_pause(*sorted((edge, onset))))):
            break
        onsets.append(edge := onset)
        distances = (0.93, 1.07)
    return onsets


def _match_linked_alarms(envelope: Envelope) -> PatternMatch | None:
    """Two groups of three are on, and other alarms at nearly that frequency fill the pause."""
    if envelope.bin_index not in RESONANCE_BINS:
        return None
    levels_db = envelope.levels_db
    level_db = get_quantile(levels_db, 0.8)
    threshold_db = max(level_db - MAX_PULSE_SPREAD_DB, envelope.audible_db)
    on_counts = np.cumsum(np.r_[0, levels_db > threshold_db])
    periods = np.arange(count_cells(PERIODS_S[0]), count_cells(PERIODS_S[1]), 0.5)[:, None, None]
    ends = len(levels_db) - np.arange(0, count_cells(1.5), 2)[:, None]
    onsets = np.rint(ends - periods * (np.array([6, 5, 4, 2, 1, 0]) + ON_FRACTION)).astype(int)
    widths = np.floor(ON_FRACTION * periods).astype(int)
    counts = on_counts.take(onsets + widths, mode="clip") - on_counts.take(onsets, mode="clip")
    if not (counts >= 0.85 * widths).all(axis=2).any():
        return None
    cells = np.flatnonzero(levels_db > threshold_db)
    if _measure_stability(envelope, cells) < MIN_COHERENCE:
        return None
    # A beeper with no pause covers the same pulses, but repeats with each of them.
    tones = (levels_db - levels_db.min()) * envelope.phase_steps
    period_s, periodicity = estimate_period(
        np.c_[tones.real, tones.imag][cells[0] :], (0, 4.2 * PERIODS_S[1])
    )
    if periodicity < MIN_PERIODICITY or period_s < 3.8 * PERIODS_S[0]:
        return None
    return make_match(envelope, cells, SMOKE_ALARM_LABEL, -1.0, 2.2)


def _match_horn(envelope: Envelope, may_precede: bool) -> PatternMatch | None:
    """A piezo horn that sounds steadily, or in rapid pulses with no pause."""
    if (cells := _find_continuous_cells(envelope)) is None:
        return None
    levels_db, phase_step = envelope.levels_db, complex(envelope.phase_steps[cells].mean())
    recent_db = levels_db[-count_cells(CONTINUOUS_S) :]
    level_db = get_quantile(recent_db, 0.75)
    if level_db < MIN_STEADY_LEVEL_DB or abs(phase_step) < MIN_COHERENCE / 2:
        return None
    # In a room, keying shows in the frequency as well as in the level, whose drift is removed.
    ripple_db = (recent_db - np.convolve(recent_db, np.ones(15) / 15, "same"))[7:-7]
    deviations = np.abs(envelope.phase_steps[-len(recent_db) :] - phase_step)[7:-7]
    # Clipping keeps one burst over a whine from counting as keying throughout.
    limit_db = get_quantile(np.abs(ripple_db), 0.7)
    ripple_db, deviations = ripple_db.clip(-limit_db, limit_db), deviations.clip(0, limit_db / 5)
    _, periodicity = estimate_period(np.c_[ripple_db, 5 * deviations], (0.15, 0.8))
    if periodicity > MIN_KEYING_PERIODICITY and limit_db > 0.7:
        log_odds = -0.5 if envelope.bin_index in RESONANCE_BINS else -2.5
        return make_match(envelope, cells, SMOKE_ALARM_LABEL, log_odds, 1.0, phase_step)
    if envelope.bin_index not in RESONANCE_BINS or abs(phase_step) < MIN_STEADY_COHERENCE:
        return None
    if abs(phase_step) < OSCILLATOR_COHERENCE and not _has_abrupt_onset(
        envelope, level_db, phase_step, may_precede
    ):
        return None
    match = make_match(envelope, cells, SMOKE_ALARM_LABEL, -1.5, 1.0, phase_step)
    # A fan's whine and a bell's partial are weaker than the rest of their sounds.
    is_dominant = match and match.level_db > power_to_db(float(match.background_psd.sum())) - 3
    return match if is_dominant else None


def _has_abrupt_onset(
    envelope: Envelope, level_db: float, phase_step: complex, may_precede: bool
) -> bool:
    """A horn is switched on. A kettle or a motor swells, and glides to its pitch."""
    levels_db = envelope.levels_db
    is_audible = np.convolve(levels_db > max(level_db - 18, envelope.audible_db), np.ones(5)) >= 4
    cells = np.flatnonzero(is_audible) - 3
    onsets = cells[np.diff(cells, prepend=0) > count_cells(0.7)]
    if not (len(onsets) or (may_precede and len(cells))):
        return False
    onset = int(onsets[-1]) if len(onsets) else max(int(cells[0]), 0)
    attack, body = np.split(np.arange(onset, len(levels_db))[: count_cells(0.9)], [6])
    if not len(body):
        return False
    similarity = (envelope.phase_steps[body].mean() * phase_step.conjugate()).real
    peak_db = max(get_quantile(levels_db[body], 0.7), level_db - 4)
    return bool(levels_db[attack].max() > peak_db - 6 and similarity > 0.5)


def _match_sweep(envelope: Envelope) -> PatternMatch | None:
    """A tone that repeats one sweep or warble. Below a piezo horn's pitch, sirens do so too."""
    bins = envelope.ridge[0]
    is_high = get_quantile(bins[-count_cells(CONTINUOUS_S) :], 0.6) > HORN_BINS.start
    if is_high:  # Between a beeper's pulses, the ridge is in the noise far below it.
        cells = _find_continuous_cells(envelope, is_excluded=bins < 0.6 * HORN_BINS.start)
    else:  # A slow whoop lasts 3.5 s, and pauses for 0.5 s.
        cells = _find_continuous_cells(envelope, duration_s=8.0, max_gap_s=0.6)
    if cells is None or np.ptp(np.quantile(bins[cells], (0.1, 0.9))) < MIN_SWEEP_BINS:
        return None
    power = envelope.search_power[cells[0] :]
    shapes = np.sqrt(power / (power.sum(axis=1, keepdims=True) + 1e-30))
    # Only the contour counts, and not the rhythm of its gaps.
    is_gap = envelope.levels_db[cells[0] :] < get_quantile(envelope.levels_db[cells], 0.5) - 15
    shapes[is_gap] = shapes[~is_gap].mean(axis=0)
    # A machine keeps its phase for a second and more, and a bird does not.
    period_s, periodicity = estimate_period(shapes, (0.9, 4.5))
    if periodicity < MIN_PERIODICITY or len(shapes) * CELL_S < 1.9 * period_s:
        return None
    return make_match(envelope, cells, SMOKE_ALARM_LABEL, -1.5 if is_high else -2.7, 1.2)


def _find_continuous_cells(
    envelope: Envelope,
    duration_s: float = CONTINUOUS_S,
    max_gap_s: float = MAX_GAP_S,
    is_excluded: BoolArray | bool = False,
) -> IntArray | None:
    """The louder cells of the last `duration_s`, unless the tone paused within that time."""
    first = len(envelope.levels_db) - count_cells(duration_s)
    levels_db = np.where(is_excluded, -np.inf, envelope.levels_db)[first:]
    is_on = levels_db > max(get_quantile(levels_db, 0.75) - 12, envelope.audible_db)
    longest_gap = np.diff(np.flatnonzero(np.r_[True, is_on, True])).max() - 1
    if first < 0 or longest_gap > count_cells(max_gap_s):
        return None
    return first + np.flatnonzero(is_on & (levels_db >= get_quantile(levels_db, 0.5)))


def _measure_stability(envelope: Envelope, cells: IntArray) -> float:
    """As the coherence, but over 85 ms, so that each pulse may have a frequency of its own."""
    steps = envelope.phase_steps[cells]
    return float(np.vdot(steps[:-4], steps[4:]).real / len(steps))
