"""The alarm stage: follows at most one alarm, from checks of the STFT buffer once a second."""

from dataclasses import dataclass

import numpy as np

from aed_daemon.alarms.localization import find_stationary_cells, locate_tone
from aed_daemon.alarms.observation import AlarmObservation
from aed_daemon.alarms.patterns import RECENT_S, PatternMatch, count_cells, is_whine, match_patterns
from aed_daemon.alarms.tone_envelope import CELL_FRAMES, ToneEnvelope, find_peaks
from aed_daemon.array_types import FloatArray, IntArray
from aed_daemon.dsp.stft import seconds_to_frames
from aed_daemon.frontend.stft_buffer import StftBuffer
from aed_daemon.protocol.messages import SMOKE_ALARM_LABEL
from aed_daemon.spatial.array_geometry import ArrayGeometry

# A match passes or fails, so this is a constant and no calibrated probability.
ALARM_CONFIDENCE = 0.95
# Two groups of the slowest carbon monoxide pattern, and the time until the next check.
HISTORY_FRAMES = seconds_to_frames(8.5)
MIN_HISTORY_FRAMES = seconds_to_frames(4.0)  # no pattern is shorter
RECENT_FRAMES = seconds_to_frames(RECENT_S)
# The tone alone keeps an alarm active for this long while other sounds mask the pattern.
MATCH_TIMEOUT_FRAMES = seconds_to_frames(15)
# To save CPU time, a whine is matched again only after this time or this rise of its power.
WHINE_TIMEOUT_FRAMES, WHINE_RISE_RATIO = seconds_to_frames(30), 2.0


@dataclass(eq=False, slots=True)
class Alarm:
    match: PatternMatch  # the newest
    matched_frame: int
    start_frame: int
    stop_frame: int  # where the tone was last heard
    direction: FloatArray | None = None  # relative to the array at `stop_frame`


class AlarmStage:
    """It uses no noise model, so a tone that has become background is still an alarm."""

    def __init__(self) -> None:
        self._alarm: Alarm | None = None
        self._first_frame = 0  # the frames before it belong to an alarm that has ended
        self._whines: dict[int, tuple[int, float]] = {}  # the stop frame and maximum power by bin

    def check_alarm(
        self, buffer: StftBuffer, channels: IntArray, geometry: ArrayGeometry | None = None
    ) -> AlarmObservation | None:
        """Call once a second, with the usable channels."""
        self._update_alarm(buffer, channels, geometry)
        if not (alarm := self._alarm):
            return None
        match = alarm.match
        return AlarmObservation(
            match.label,
            ALARM_CONFIDENCE,
            alarm.start_frame,
            alarm.stop_frame,
            match.bin_index,
            match.level_db,
            match.background_power,
            alarm.direction,
        )

    def _update_alarm(
        self, buffer: StftBuffer, channels: IntArray, geometry: ArrayGeometry | None
    ) -> None:
        now = buffer.frame_count
        frame_count = min(HISTORY_FRAMES, now - self._first_frame)
        if frame_count < MIN_HISTORY_FRAMES:
            return
        frames = range(now - frame_count + frame_count % CELL_FRAMES, now)
        peaks = find_peaks(buffer, frames[-RECENT_FRAMES:], channels)
        bins = [
            index for index, power in peaks.items() if not self._is_known_whine(index, power, now)
        ]
        envelopes = {
            index: ToneEnvelope(buffer, frames, channels, index)
            for index in ([self._alarm.match.bin_index, *bins] if self._alarm else bins)
        }
        for index, envelope in envelopes.items():
            if (match := match_patterns(envelope)) and self._apply_match(match, envelope):
                break
            if index in peaks and is_whine(envelope):
                self._whines[index] = now + WHINE_TIMEOUT_FRAMES, WHINE_RISE_RATIO * peaks[index]
        if alarm := self._alarm:
            self._follow_tone(alarm, envelopes[alarm.match.bin_index], geometry)

    def _is_known_whine(self, bin_index: int, power: float, now: int) -> bool:
        stop_frame, max_power = self._whines.get(bin_index, (0, 0.0))
        return now < stop_frame and power < max_power

    def _apply_match(self, match: PatternMatch, envelope: ToneEnvelope) -> bool:
        """Smoke takes precedence over carbon monoxide, as in a combined alarm."""
        alarm, now = self._alarm, envelope.frames.stop
        if alarm and alarm.match.label == match.label:
            alarm.match, alarm.matched_frame = match, now
            return True
        if alarm and match.label != SMOKE_ALARM_LABEL:
            return False
        is_tone = envelope.find_tone_cells(match.level_db, match.phase_step)
        if not is_tone.any():
            return False
        # A horn's frequency settles in its first seconds, so the level alone also counts.
        cells = np.flatnonzero(is_tone | (envelope.levels_db > match.level_db - 3))
        cells = cells[cells <= np.flatnonzero(is_tone)[-1]]
        is_first = np.diff(cells, prepend=-np.inf) > count_cells(match.max_pause_s)
        start_frame = envelope.frames[CELL_FRAMES * cells[is_first][-1]]
        start_frame = max(start_frame, alarm.matched_frame) if alarm else start_frame
        self._alarm = Alarm(match, now, start_frame, start_frame)
        return True

    def _follow_tone(
        self, alarm: Alarm, envelope: ToneEnvelope, geometry: ArrayGeometry | None
    ) -> None:
        now, earlier_stop = envelope.frames.stop, alarm.stop_frame
        is_tone = envelope.find_tone_cells(alarm.match.level_db, alarm.match.phase_step)
        if is_tone.any():
            last_frame = envelope.frames[CELL_FRAMES * np.flatnonzero(is_tone)[-1]]
            alarm.stop_frame = max(earlier_stop, last_frame + CELL_FRAMES)
        if (
            now - alarm.stop_frame > seconds_to_frames(alarm.match.max_pause_s)
            or now - alarm.matched_frame > MATCH_TIMEOUT_FRAMES
        ):
            self._alarm, self._first_frame = None, alarm.stop_frame
        elif not geometry:
            alarm.direction = None
        elif alarm.stop_frame > earlier_stop:
            cells = find_stationary_cells(envelope, is_tone)
            direction = locate_tone(envelope, cells, geometry, alarm.match.has_long_pauses)
            # With no clear onset, a direction lasts for as long as the sound field is the same.
            has_moved = envelope.frames[CELL_FRAMES * cells[0]] >= earlier_stop
            if direction is not None or has_moved:
                alarm.direction = direction


def find_clip_alarm(audio: FloatArray, sample_rate: int) -> str | None:
    """The label of the first alarm in (channels, samples)."""
    buffer, stage = StftBuffer(sample_rate, len(audio)), AlarmStage()
    for start in range(0, audio.shape[1], sample_rate):
        buffer.append_audio(audio[:, start : start + sample_rate])
        if alarm := stage.check_alarm(buffer, np.arange(len(audio))):
            return alarm.label
    return None
