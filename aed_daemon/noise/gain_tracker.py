"""Follows automatic gain control (AGC), which scales the noise and keeps its spectrum."""

import math
from collections import deque

import numpy as np

from aed_daemon.array_types import BoolArray, ComplexArray, FloatArray
from aed_daemon.dsp.stft import db_to_power, seconds_to_frames
from aed_daemon.frontend.frames import TICK_FRAMES
from aed_daemon.noise.parameters import GAIN
from aed_daemon.noise.prewhitening import Prewhitener


class GainTracker:
    """Inactive, at no cost, until the noise is seen at another gain. Then it runs at each tick.

    Spectra are (all channels, frames, bins), in whole ticks.
    """

    def __init__(self) -> None:
        self._last_change_frame = -math.inf
        self.reset()

    def reset(self) -> None:
        """Take the current model as the gain of 0 dB."""
        self._gain_db = self._last_change_db = 0.0
        self._rise_db = 0.0  # per tick
        self._max_gain_db = 0.0
        self._recent_gains_db = deque([0.0] * GAIN.hold_ticks, GAIN.hold_ticks)

    def is_active(self, now: int) -> bool:
        return now - self._last_change_frame < seconds_to_frames(GAIN.timeout_s)

    def is_changing(self, now: int) -> bool:
        return now - self._last_change_frame < seconds_to_frames(GAIN.settling_s)

    def detect_change(self, prewhitener: Prewhitener, spectrum: ComplexArray, now: int) -> None:
        """Activate the tracker if a tick of `spectrum` is the model's noise at another gain."""
        if self.is_active(now) or spectrum.shape[1] < TICK_FRAMES:
            return
        levels_db, _, is_noise = _measure_ticks(prewhitener, spectrum)
        if (is_noise & (np.abs(levels_db) > GAIN.min_change_db)).any():
            self._last_change_frame = now
            self.reset()

    def track_gain(self, prewhitener: Prewhitener, spectrum: ComplexArray, now: int) -> float:
        """The factor that the model's power needs after the tick in `spectrum`."""
        level_db, min_level_db, is_noise = (x.item() for x in _measure_ticks(prewhitener, spectrum))
        recent, gain_db = self._recent_gains_db, self._gain_db
        if is_noise and level_db < GAIN.max_step_db:
            recent.append(gain_db + level_db)
            self._rise_db = max(recent[-1] - recent[0], 0) / (len(recent) - 1)
        else:  # Under a sound, the gain may go on recovering as far as the weakest band allows.
            limit_db = min(gain_db + min_level_db, self._max_gain_db)
            self._rise_db = max(min(self._rise_db, limit_db - recent[-1]), 0)
            recent.append(max(recent[-1] + self._rise_db, gain_db))
        # The model applies to the next tick, so a rise is extrapolated.
        step_db = max(*recent, recent[-1] + self._rise_db) - gain_db
        if abs(step_db) < GAIN.min_step_db:
            return 1.0
        self._gain_db += step_db
        self._max_gain_db = max(self._max_gain_db, self._gain_db)
        if abs(self._gain_db - self._last_change_db) > GAIN.min_change_db:
            self._last_change_frame, self._last_change_db = now, self._gain_db
        return db_to_power(step_db)


def _measure_ticks(
    prewhitener: Prewhitener, spectrum: ComplexArray
) -> tuple[FloatArray, FloatArray, BoolArray]:
    """(ticks,) each: the broadband and the lowest level in dB, and whether all columns agree."""
    bands, tick_count = prewhitener.bands, spectrum.shape[1] // TICK_FRAMES
    energies = prewhitener.compute_frame_energies(spectrum[:, -tick_count * TICK_FRAMES :])
    energies = energies[:, : len(bands.column_widths)].reshape(tick_count, TICK_FRAMES, -1)
    has_signal = energies[:, :, bands.broadband_column].all(axis=1)
    levels_db = 10 * np.log10(energies.mean(axis=1) + 1e-12)
    broadband_db = levels_db[:, bands.broadband_column]
    margin_db, narrowband_db = GAIN.max_errors_db
    random_db = narrowband_db / np.sqrt(bands.column_widths)
    errors = (levels_db - broadband_db[:, None]) / (margin_db + random_db)
    # The upper bands may be empty, so only a rise counts there.
    min_errors = errors[:, : GAIN.occupied_band_count].min(axis=1)
    is_noise = has_signal & (errors.max(axis=1) < 1) & (min_errors > -GAIN.fall_tolerance)
    min_levels_db = (levels_db + random_db)[:, : GAIN.occupied_band_count].min(axis=1)
    return broadband_db, np.minimum(min_levels_db, broadband_db), is_noise
