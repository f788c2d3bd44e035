"""Constant false alarm rate (CFAR) thresholds, adapted to the measured spread of the noise."""

import numpy as np

from aed_daemon.array_types import BoolArray, FloatArray
from aed_daemon.config.schema import DetectorSettings
from aed_daemon.detection.parameters import THRESHOLDS
from aed_daemon.dsp.chi_squared import (
    compute_chi_squared_threshold,
    compute_degrees_of_freedom,
    compute_z_score,
)
from aed_daemon.dsp.stft import db_to_power, seconds_to_frames
from aed_daemon.noise.parameters import EGO_NOISE
from aed_daemon.noise.prewhitening import BandLayout

# Adjacent windows are strongly correlated, so every second one is measured.
WINDOW_STRIDE = 2
MEMORY_WINDOWS = seconds_to_frames(THRESHOLDS.memory_s) // WINDOW_STRIDE
MARGIN_DECAY_WINDOWS = seconds_to_frames(THRESHOLDS.initial_margin_decay_s) // WINDOW_STRIDE


class CfarThresholds:
    """Thresholds are (levels, columns), as multiples of the noise energy.

    `onset` starts an event and `hold` sustains it. The `stationary_` ones disregard ego noise.
    """

    def __init__(self, settings: DetectorSettings, bands: BandLayout, channel_count: int) -> None:
        self._probability = settings.false_alarm_probability
        window_lengths = [2**level for level in range(settings.levels)]
        self._degrees_of_freedom = np.array(
            [
                [compute_degrees_of_freedom(length, int(width)) for width in bands.column_widths]
                for length in window_lengths
            ]
        )
        self.single_channel = compute_chi_squared_threshold(
            self._degrees_of_freedom, self._probability
        )
        self._sensitivity_exponent = 2 ** (1 - 2 * settings.sensitivity)
        self._hold_fractions = np.array(THRESHOLDS.hold_fractions)[: settings.levels, None]
        # A shorter window must hold the energy that the ego noise window would need.
        ego_noise_frames = seconds_to_frames(EGO_NOISE.window_s)
        self._ego_noise_scales = np.maximum(ego_noise_frames / np.c_[window_lengths], 1)
        self._ego_noise_floor: FloatArray | None = None
        self._click_scales = np.c_[1 / np.array(window_lengths), np.ones(settings.levels)]
        self._click_floor: FloatArray | None = None
        self._theoretical = compute_chi_squared_threshold(
            self._degrees_of_freedom * channel_count, self._probability
        )
        drift_db = np.full(len(bands.column_widths), THRESHOLDS.drift_margin_db)
        if channel_count > 1:
            drift_db[bands.spatial_columns] = THRESHOLDS.spatial_drift_margin_db
        min_rise_db = np.array(THRESHOLDS.min_rise_db)[: len(self.single_channel), None]
        self._minimum = 10 ** ((min_rise_db + drift_db / np.sqrt(bands.column_widths)) / 10)
        self._fourth_moments = np.zeros(self._minimum.shape)
        self._window_counts = np.zeros(self._minimum.shape)
        self._recompute_thresholds()

    def update_statistics(self, windows: FloatArray, is_noise: BoolArray) -> None:
        """Measure the spread of (frames, levels, columns) of `windows` where `is_noise` is set.

        The cube root of a chi-squared variable is nearly Gaussian (Wilson and Hilferty, 1931). Its
        spread is taken from the fourth moment, which gives rare rattles more weight. Only rises
        count, since a fan that stops causes no false alarm.
        """
        windows, is_noise = windows[::WINDOW_STRIDE], is_noise[::WINDOW_STRIDE]
        rises = np.cbrt(np.clip(windows, 1, self.stationary_onset), dtype=np.float32) - 1
        rises *= is_noise
        counts = self._window_counts + np.count_nonzero(is_noise, axis=0)
        new_sums = 2 * np.square(np.square(rises)).sum(axis=0)
        sums = self._fourth_moments * self._window_counts + new_sums
        self._fourth_moments = sums / np.maximum(counts, 1)
        self._window_counts = np.minimum(counts, MEMORY_WINDOWS)
        self._recompute_thresholds()

    def set_ego_noise_floor(self, floor: FloatArray | None) -> None:
        """Keep the thresholds above (columns,) of energy."""
        if floor is not self._ego_noise_floor:
            self._ego_noise_floor = floor
            self._apply_floor()

    def set_click_floor(self, floor: FloatArray | None) -> None:
        """Raise the thresholds by (2, columns) of energy: one click's, and the clicks' mean."""
        if floor is not self._click_floor:
            self._click_floor = floor
            self._apply_floor()

    def get_cusum_reference(self, level: int, column: int) -> float:
        """The frame energy that is equally likely with and without the sound that was detected."""
        threshold, stationary = self.onset[level, column], self.stationary_onset[level, column]
        return float(np.sqrt(stationary) if threshold == stationary else threshold / 2)

    def _recompute_thresholds(self) -> None:
        spread = (self._fourth_moments / 3) ** 0.25
        measured = np.maximum((1 + compute_z_score(self._probability) * spread) ** 3, self._minimum)
        # Until the spread is known, assume fully correlated channels and an unsteady fan.
        initial_margin = db_to_power(THRESHOLDS.initial_margin_db)
        initial = np.maximum(self.single_channel, initial_margin * self._minimum)
        decay = np.exp(-self._window_counts / MARGIN_DECAY_WINDOWS)
        measured *= np.maximum(initial / measured, 1) ** decay
        self.stationary_onset: FloatArray = np.maximum(
            measured**self._sensitivity_exponent, self._theoretical
        )
        self.stationary_hold: FloatArray = self.stationary_onset**self._hold_fractions
        self._apply_floor()

    def _apply_floor(self) -> None:
        self.onset, self.hold = self.stationary_onset, self.stationary_hold
        if self._click_floor is not None:
            excess = self._click_scales @ self._click_floor
            self.onset, self.hold = self.onset + excess, self.hold + excess
        if self._ego_noise_floor is not None:
            floor = self._ego_noise_floor * self._ego_noise_scales
            self.onset = np.maximum(self.onset, floor)
            self.hold = np.maximum(self.hold, floor * db_to_power(EGO_NOISE.hold_db))
