"""The alarm stage: follows at most one alarm, from checks of the STFT buffer once a second."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from aed_daemon.alarms.bursts import MAX_AGE_S, BurstHistory
from aed_daemon.alarms.envelopes import (
    CELL_FRAMES,
    SEARCH_STRIDE,
    Envelope,
    count_cells,
    find_peaks,
    has_moving_ridge,
    read_search_power,
)
from aed_daemon.alarms.localization import find_stationary_cells, locate_sweep, locate_tone
from aed_daemon.alarms.matches import PatternMatch
from aed_daemon.alarms.observation import CLEAR_LOG_ODDS, AlarmObservation
from aed_daemon.alarms.patterns import match_patterns
from aed_daemon.array_types import FloatArray, IntArray
from aed_daemon.dsp.segment import Segment
from aed_daemon.dsp.stft import HOP_S, seconds_to_frames
from aed_daemon.frontend.stft_buffer import StftBuffer
from aed_daemon.protocol.messages import ALARM_LABELS
from aed_daemon.spatial.array_geometry import ArrayGeometry

# Two groups of the slowest three-pulse pattern.
HISTORY_FRAMES = seconds_to_frames(8.5)
RECENT_FRAMES = seconds_to_frames(MAX_AGE_S + 0.1)
# The tone alone keeps an alarm active for this long while other sounds mask the pattern.
MATCH_TIMEOUT_FRAMES = seconds_to_frames(15)
# To save CPU time, a whine or a rattle is matched again only after its timeout, or this rise of
# its power.
WHINE_TIMEOUT_S, RATTLE_TIMEOUT_S, WHINE_RISE_RATIO = 30.0, 5.0, 2.0
# A sweep must last longer than this to match, so a rarer search delays none.
SWEEP_SEARCH_FRAMES = seconds_to_frames(2.5)
# An intermittent signal's next burst is due after this fraction of its longest pause.
DUE_FRACTION = 0.7


@dataclass(eq=False, slots=True)
class Alarm:
    start_frame: int
    audible_frames: range
    # Those of the last few seconds. Linked alarms have one each.
    matches: deque[PatternMatch] = field(default_factory=lambda: deque(maxlen=8))
    matched_frame: int = 0
    direction: FloatArray | None = None  # relative to the array when the tone was last heard

    @property
    def match(self) -> PatternMatch:
        return self.matches[-1]

    @property
    def log_odds(self) -> float:
        return max(match.log_odds for match in self.matches)


class AlarmStage:
    """It uses no noise model, so a tone that has become background is still an alarm."""

    def __init__(self) -> None:
        self._alarm: Alarm | None = None
        self._bursts = BurstHistory()
        self._first_frame = 0  # the frames before it belong to an alarm that has ended
        self._next_sweep_frame = 0
        self._whines: dict[int, tuple[int, float]] = {}  # the stop frame and maximum power by bin

    def check_alarm(
        self, buffer: StftBuffer, channels: IntArray, geometry: ArrayGeometry | None = None
    ) -> AlarmObservation | None:
        """Call once a second, with the usable channels."""
        now = buffer.frame_count
        frame_count = min(HISTORY_FRAMES, now - self._first_frame)
        if frame_count >= RECENT_FRAMES:
            frames = range(now - frame_count + frame_count % CELL_FRAMES, now)
            self._update_alarm(buffer, frames, channels, geometry)
        if not (alarm := self._alarm):
            return None
        match, pause_s = alarm.match, (now - alarm.audible_frames.stop) * HOP_S
        return AlarmObservation(
            match.label,
            alarm.log_odds,
            any(match.is_horn for match in alarm.matches),
            alarm.start_frame,
            alarm.audible_frames,
            bool(match.burst_frames),
            not match.burst_frames or pause_s > DUE_FRACTION * match.max_pause_s,
            np.logical_or.reduce([match.partials for match in alarm.matches]),
            np.min([match.background_psd for match in alarm.matches], axis=0),
            alarm.direction,
        )

    def _update_alarm(
        self, buffer: StftBuffer, frames: range, channels: IntArray, geometry: ArrayGeometry | None
    ) -> None:
        now = frames.stop
        search_power = read_search_power(buffer, frames[-RECENT_FRAMES::SEARCH_STRIDE], channels)
        peaks = find_peaks(search_power)
        bins: list[int | None] = []
        if now >= self._next_sweep_frame:
            bins = [None] if has_moving_ridge(search_power) else []
            self._next_sweep_frame = now if bins else now + SWEEP_SEARCH_FRAMES
        bins += [
            index for index, power in peaks.items() if not self._is_known_whine(index, power, now)
        ]
        own_bins = [self._alarm.match.bin_index] if self._alarm else []
        envelopes = {index: Envelope(buffer, frames, channels, index) for index in bins + own_bins}
        is_history_whole = frames.start < self._first_frame + CELL_FRAMES
        matches = []
        for index, envelope in envelopes.items():
            match = match_patterns(envelope, may_precede=is_history_whole or index in own_bins)
            if not match and index is not None:
                match = self._bursts.match_burst(envelope)
            if match:
                matches.append(match)
            elif index is not None and index in peaks and (timeout_s := _get_timeout(envelope)):
                self._whines[index] = (
                    now + seconds_to_frames(timeout_s),
                    WHINE_RISE_RATIO * peaks[index],
                )
        for match in sorted(matches, key=lambda match: (match.log_odds, match.level_db)):
            self._apply_match(match, envelopes[match.bin_index])
        if alarm := self._alarm:
            self._follow_tone(alarm, envelopes[alarm.match.bin_index], geometry)

    def _is_known_whine(self, bin_index: int, power: float, now: int) -> bool:
        stop_frame, max_power = self._whines.get(bin_index, (0, 0.0))
        return now < stop_frame and power < max_power

    def _apply_match(self, match: PatternMatch, envelope: Envelope) -> None:
        alarm = self._alarm
        is_sounding = alarm and not alarm.match.burst_frames
        if alarm and is_sounding and _rank_match(match) < _rank_match(alarm.match):
            is_same_tone = (match.label, match.bin_index) == (
                alarm.match.label,
                alarm.match.bin_index,
            )
            if not is_same_tone:
                return
        if not alarm or _get_kind(match) != _get_kind(alarm.match):
            if not (frames := match.burst_frames or _find_run(match, envelope)):
                return
            start = max(frames.start, alarm.matched_frame if alarm and is_sounding else 0)
            alarm = self._alarm = Alarm(start, range(start, start))
        alarm.matches.append(match)
        alarm.matched_frame = envelope.frames.stop

    def _follow_tone(
        self, alarm: Alarm, envelope: Envelope, geometry: ArrayGeometry | None
    ) -> None:
        now, match, earlier_stop = envelope.frames.stop, alarm.match, alarm.audible_frames.stop
        is_tone = envelope.find_tone_cells(match.level_db, match.phase_step)
        if match.burst_frames:
            alarm.audible_frames = match.burst_frames
        elif is_tone.any():
            stop = envelope.get_frame(np.flatnonzero(is_tone)[-1] + 1)
            alarm.audible_frames = range(alarm.start_frame, max(stop, earlier_stop))
        is_new = alarm.audible_frames.stop > earlier_stop
        if now - alarm.audible_frames.stop > seconds_to_frames(match.max_pause_s) or (
            now - alarm.matched_frame > MATCH_TIMEOUT_FRAMES and not match.burst_frames
        ):
            self._alarm, self._first_frame = None, alarm.audible_frames.stop
        elif not geometry or alarm.audible_frames.stop < envelope.frames.start:
            alarm.direction = None
        elif is_new and match.bin_index is None:
            alarm.direction = locate_sweep(envelope, geometry)
        elif is_new and is_tone.any():
            cells = find_stationary_cells(envelope, is_tone)
            # Only in a long pause does the reverberation decay before the next onset.
            direction = locate_tone(envelope, cells, geometry, use_onsets=match.max_pause_s > 1)
            # With no clear onset, a direction lasts for as long as the sound field is the same.
            has_moved = envelope.get_frame(cells[0]) >= earlier_stop
            if direction is not None or has_moved:
                alarm.direction = direction


def find_clip_alarms(
    audio: FloatArray, sample_rate: int
) -> Iterator[tuple[AlarmObservation, Segment]]:
    """Each possible alarm in (channels, samples) with its evidence, and again as its odds rise."""
    buffer, stage, reported = StftBuffer(sample_rate, len(audio)), AlarmStage(), set()
    channels = np.arange(len(audio))
    for start in range(0, audio.shape[1], sample_rate):
        buffer.append_audio(audio[:, start : start + sample_rate])
        alarm = stage.check_alarm(buffer, channels)
        if (
            alarm
            and alarm.audible_frames
            and (key := (alarm.start_frame, round(alarm.log_odds))) not in reported
        ):
            reported.add(key)
            if alarm.stop_frame > buffer.first_frame:
                yield alarm, alarm.extract_evidence(buffer, channels)


def _get_kind(match: PatternMatch) -> tuple[str, bool]:
    return match.label, bool(match.burst_frames)


def _rank_match(match: PatternMatch) -> tuple[bool, bool, int]:
    """A probable match comes first, and then smoke, as in a combined alarm."""
    return match.log_odds >= CLEAR_LOG_ODDS, match.log_odds > 0, -ALARM_LABELS.index(match.label)


def _find_run(match: PatternMatch, envelope: Envelope) -> range:
    """The frames from the tone's last long silence on."""
    is_tone = envelope.find_tone_cells(match.level_db, match.phase_step)
    if not is_tone.any():
        return range(0)
    # A horn's frequency settles in its first seconds, so the level alone also counts.
    cells = np.flatnonzero(is_tone | (envelope.levels_db > match.level_db - 3))
    cells = cells[cells <= np.flatnonzero(is_tone)[-1]]
    is_first = np.diff(cells, prepend=-np.inf) > count_cells(match.max_pause_s)
    return range(envelope.get_frame(cells[is_first][-1]), envelope.get_frame(cells[-1] + 1))


def _get_timeout(envelope: Envelope) -> float:
    """The seconds for which a tone that has matched no pattern can be skipped."""
    levels_db = envelope.levels_db
    if len(levels_db) < count_cells(6):
        return 0
    low_db, usual_db, high_db, peak_db = np.sort(levels_db)[
        (np.array([0.25, 0.8, 0.97, 1]) * (len(levels_db) - 1)).astype(int)
    ]
    if high_db < low_db + 7 and peak_db < low_db + 12:  # A chirp fills few cells.
        return WHINE_TIMEOUT_S
    is_rattle = usual_db > envelope.audible_db and not envelope.has_stable_tone
    return RATTLE_TIMEOUT_S * bool(is_rattle)
