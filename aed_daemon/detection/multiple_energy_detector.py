"""The multiple energy detector (MED): prewhitening, the energy pyramid and its thresholds."""

from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np

from aed_daemon.array_types import BoolArray, ComplexArray, FloatArray
from aed_daemon.config.schema import DetectorSettings
from aed_daemon.detection.activity import LOOKBACK_FRAMES, Energies
from aed_daemon.detection.cfar_thresholds import CfarThresholds
from aed_daemon.detection.med_kernels import (
    find_peak_powers,
    has_crossing,
    mask_rotations,
    measure_excess,
)
from aed_daemon.detection.multiscale_energy import MultiscaleEnergy, seconds_to_level
from aed_daemon.detection.parameters import ACTIVITY, ROTATION, STATIONARITY
from aed_daemon.dsp.stft import db_to_power, seconds_to_frames
from aed_daemon.frontend.stft_buffer import BUFFER_FRAMES
from aed_daemon.noise.interference import Interference, NoiseRuns
from aed_daemon.noise.prewhitening import (
    LEAKAGE_COLUMN,
    NOISE_DIRECTION_COLUMN,
    ROTATION_COLUMN_COUNT,
    TOTAL_ENERGY_COLUMN,
    Prewhitener,
)

LEVEL_COUNT = 10
HOLD_LEVEL_COUNT = seconds_to_level(ACTIVITY.max_hold_window_s) + 1
ROTATION_LEVEL = seconds_to_level(ROTATION.window_s)
ROTATION_ENERGY_RATIO = db_to_power(-ROTATION.min_loss_db)
ROTATION_RECOVERY_FRAMES = seconds_to_frames(ROTATION.recovery_s)


@dataclass(frozen=True)
class WindowBlock:
    """The MED's windows that end with each of a run of frames."""

    start_frame: int
    energies: FloatArray  # (frames, levels, columns)
    is_valid: BoolArray  # the same shape; False in the spatial columns after a rotation

    def slice_from(self, frame: int) -> Self:
        rows = slice(frame - self.start_frame, None)
        return type(self)(frame, self.energies[rows], self.is_valid[rows])


class MultipleEnergyDetector:
    def __init__(
        self, settings: DetectorSettings, interference: Interference, first_frame: int
    ) -> None:
        self._settings, self.bands = settings, interference.prewhitener.bands
        self._level_count, self._column_count = settings.levels, len(self.bands.column_bins)
        self._pyramid = MultiscaleEnergy(
            LEVEL_COUNT, self._column_count + ROTATION_COLUMN_COUNT, BUFFER_FRAMES
        )
        self.window_lengths = self._pyramid.window_lengths[: settings.levels]
        self._last_rotation_frame = -(2**LEVEL_COUNT) - ROTATION_RECOVERY_FRAMES
        # By the event ids of the steady sources, so that they return when the newest one stops.
        self._thresholds_by_sources: dict[tuple[int, ...], CfarThresholds] = {}
        self._interference = interference
        self.restart_at(first_frame)
        self._set_prewhitener(interference)

    @property
    def next_frame(self) -> int:
        return self._pyramid.frame_count

    @property
    def prewhitener(self) -> Prewhitener:
        return self._interference.prewhitener

    def set_interference(self, interference: Interference) -> None:
        old, self._interference = self._interference, interference
        if interference.noise_runs and interference.noise_runs is not old.noise_runs:
            self._adapt_thresholds(interference.noise_runs)
        if interference.prewhitener is not old.prewhitener:
            if not np.array_equal(interference.stationary.channels, old.stationary.channels):
                # The spread of a mean over channels depends on their number.
                self._thresholds_by_sources.clear()
                # A failing channel disturbs the spatial columns as a rotation does.
                self._last_rotation_frame = self.next_frame
            self._set_prewhitener(interference)
        self.thresholds.set_ego_noise_floor(
            interference.motors.floor if interference.motors else None
        )

    def restart_at(self, frame: int) -> None:
        """Resume at `frame`, with the skipped frames taken as silent."""
        self._pyramid.restart_at(frame)
        self._first_frame = frame

    def process_spectrum(
        self, spectrum: ComplexArray, is_turning: bool, force_output: bool
    ) -> WindowBlock | None:
        """Add the next (channels, frames, bins). `is_turning` is known from poses.

        Returns None if no window reaches its hold threshold, which is the usual case, unless
        `force_output` is set.
        """
        start = self._pyramid.frame_count
        if canceller := self._interference.canceller:
            spectrum = canceller.cancel_noise(spectrum)
        self._pyramid.append_energies(self.prewhitener.compute_frame_energies(spectrum))
        windows = self._pyramid.get_window_energies(start, self._pyramid.frame_count)
        if is_turning:
            self._last_rotation_frame = self._pyramid.frame_count - 1
        if not (force_output or has_crossing(windows, self._gate)):
            return None
        is_valid = np.ones((len(windows), self._level_count, self._column_count), bool)
        self._last_rotation_frame = start + mask_rotations(
            windows[:, ROTATION_LEVEL, TOTAL_ENERGY_COLUMN],
            windows[:, ROTATION_LEVEL, NOISE_DIRECTION_COLUMN],
            ROTATION_ENERGY_RATIO,
            self._first_frame + 2**ROTATION_LEVEL - start,
            self._last_rotation_frame - start,
            ROTATION_RECOVERY_FRAMES,
            is_valid[:, :, self.bands.spatial_columns],
        )
        windows = windows[:, : self._level_count, : self._column_count]
        return WindowBlock(start, windows, is_valid)

    def get_window_energies(self, start: int, stop: int) -> FloatArray:
        """(frames, levels, columns) of frames that have been processed."""
        windows = self._pyramid.get_window_energies(start, stop)
        return windows[:, : self._level_count, : self._column_count]

    def get_frame_energies(self, start: int, stop: int) -> FloatArray:
        """(frames, columns): level 0 alone."""
        return self._pyramid.get_frame_energies(start, stop)[:, : self._column_count]

    def measure_energies(self, block: WindowBlock, hold: FloatArray) -> Energies:
        """Only the columns that exceed `hold` count. `is_sounding` is left for the caller."""
        start, (frame_count, level_count, _) = block.start_frame, block.energies.shape
        energies = Energies(
            start,
            excess_powers=np.empty((frame_count, min(level_count, HOLD_LEVEL_COUNT))),
            peak_powers=np.empty(LOOKBACK_FRAMES + frame_count),
            snrs=np.empty(frame_count),
            is_raised=np.empty(frame_count, bool),
            is_sounding=np.zeros(frame_count, bool),
        )
        measure_excess(
            block.energies,
            block.is_valid,
            hold,
            self._unit_powers,
            self.bands.spectral_columns.stop,
            energies.excess_powers,
            energies.snrs,
            energies.is_raised,
        )
        recent = self._pyramid.get_frame_energies(start - LOOKBACK_FRAMES, start + frame_count)
        find_peak_powers(recent, self._unit_powers[self.bands.band_columns], energies.peak_powers)
        return energies

    def is_stationary(self, frames: range, min_steady_ratio: float) -> bool:
        """Whether the level in each band was steady in `frames`.

        The quietest blocks must hold `min_steady_ratio` of the mean power above the noise.
        """
        columns = self.bands.spectral_columns
        energies = self.get_frame_energies(frames.start, frames.stop)[:, columns]
        block_frames = seconds_to_frames(STATIONARITY.block_s)
        levels = energies.reshape(-1, block_frames, energies.shape[1]).mean(axis=1)
        quietest, median = _make_quantile_matrix(len(levels)) @ np.sort(levels, axis=0)
        random_spread = 1 + self.bands.column_widths[columns] ** -0.5
        tolerance = db_to_power(STATIONARITY.tolerance_db) * random_spread
        steady_power = np.maximum(quietest - 1, 0) @ self._unit_powers[columns]
        mean_power = np.maximum(levels.mean(axis=0) - 1, 0) @ self._unit_powers[columns]
        is_continuous = steady_power >= min_steady_ratio * mean_power
        return bool(is_continuous and (median <= tolerance * quietest).all())

    def may_be_rotating(self, frame: int, level: int, column: int) -> bool:
        """Whether a rotation, too slight to be detected, would explain a spatial column's rise."""
        level = min(max(level, ROTATION_LEVEL), ROTATION_LEVEL + 2)
        energies = self._pyramid.get_window_energies(frame, frame + 1)[0, level]
        return bool(
            energies[LEAKAGE_COLUMN] - 1 > ROTATION.min_leakage_fraction * (energies[column] - 1)
            and energies[TOTAL_ENERGY_COLUMN] < db_to_power(ROTATION.max_total_rise_db)
        )

    def _set_prewhitener(self, interference: Interference) -> None:
        # (columns,): the acoustic power that a unit of excess energy stands for.
        self._unit_powers = powers = interference.prewhitener.noise_power.astype(float)
        powers[self.bands.spatial_columns] /= db_to_power(ACTIVITY.spatial_gain_db)
        powers[self.bands.broadband_column] = powers[self.bands.band_columns].min()
        ids = tuple(source.event_id for source in interference.steady_sources)
        known = self._thresholds_by_sources.items()
        self._thresholds_by_sources = {key: value for key, value in known if ids[: len(key)] == key}
        if ids not in self._thresholds_by_sources:
            channel_count = len(interference.stationary.channels)
            self._thresholds_by_sources[ids] = CfarThresholds(
                self._settings, self.bands, channel_count
            )
        self.thresholds = self._thresholds_by_sources[ids]
        self._update_gate()

    def _adapt_thresholds(self, runs: NoiseRuns) -> None:
        frames = np.arange(runs.start, runs.start + len(runs.lengths))
        run_lengths = np.where(frames < self._first_frame, 0, runs.lengths)
        windows = self.get_window_energies(runs.start, runs.start + len(frames))
        is_noise = np.empty(windows.shape, bool)
        is_noise[:] = (run_lengths[:, None] >= self.window_lengths)[:, :, None]
        if self._last_rotation_frame >= runs.start - ROTATION_RECOVERY_FRAMES:
            is_noise[:, :, self.bands.spatial_columns] = False
        self.thresholds.update_statistics(windows, is_noise)
        self._update_gate()

    def _update_gate(self) -> None:
        """The gate has the pyramid's full shape, so that one comparison covers an idle block."""
        self._gate = np.full((LEVEL_COUNT, self._column_count + ROTATION_COLUMN_COUNT), np.inf)
        self._gate[: self._level_count, : self._column_count] = self.thresholds.stationary_hold
        if self.prewhitener.is_noise_directional:
            self._gate[ROTATION_LEVEL, NOISE_DIRECTION_COLUMN] = -ROTATION_ENERGY_RATIO


@cache
def _make_quantile_matrix(value_count: int) -> FloatArray:
    """Interpolates the quantiles 0.1 and 0.5 of sorted values. `np.quantile` is far slower."""
    ranks = np.array([[0.1], [0.5]]) * (value_count - 1)
    return np.asarray(np.maximum(1 - np.abs(np.arange(value_count) - ranks), 0))
