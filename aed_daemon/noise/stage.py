"""The noise stage: frames and the event stage's updates in, the interference out."""

import numpy as np

from aed_daemon.array_types import BoolArray, ComplexArray
from aed_daemon.dsp.endpointer import HANGOVER_FRAMES
from aed_daemon.dsp.stft import seconds_to_frames
from aed_daemon.frontend.frames import TICK_FRAMES, Frames
from aed_daemon.frontend.stft_buffer import UPDATE_INTERVAL_S
from aed_daemon.noise.click_floor import ClickFloorEstimator
from aed_daemon.noise.ego_noise_estimator import EgoNoiseEstimator
from aed_daemon.noise.gain_tracker import GainTracker
from aed_daemon.noise.interference import Interference, NoiseRuns, NoiseUpdate
from aed_daemon.noise.parameters import NOISE
from aed_daemon.noise.prewhitening import BandLayout, Prewhitener
from aed_daemon.noise.stationary_estimator import StationaryEstimator
from aed_daemon.noise.steady_sources import SteadySourceMonitor

GUARD_FRAMES = seconds_to_frames(NOISE.guard_s)
STEADY_UPDATE_PERIOD = round(NOISE.steady_update_interval_s / UPDATE_INTERVAL_S)
# The thresholds need this many consecutive updates to measure a new noise's spread.
SETTLING_UPDATE_COUNT = 14
FIT_STRIDE = 4
GAIN_TEST_FRAMES = 2 * TICK_FRAMES


class NoiseStage:
    """`interference` is None until `start_model` has been called."""

    _stationary: StationaryEstimator

    def __init__(self, bin_count: int) -> None:
        self._bands = BandLayout(bin_count)
        self.interference: Interference | None = None
        self.ego_noise = EgoNoiseEstimator()
        self._steady = SteadySourceMonitor()
        self._gain, self._clicks = GainTracker(), ClickFloorEstimator()
        self._lowered_frame = -1
        self._next_frame = 0  # the first that has not been offered to the stationary estimate
        self._last_frame = -1  # where the previous call started
        self._fit_count = 0  # consecutive updates at which the model fitted; negative if settling

    def start_model(self, frames: Frames, first_frame: int, is_gated_sound: bool) -> None:
        """Estimate the first model from `frames`, or assume digital silence around their sound.

        Detection starts at `first_frame`.
        """
        spectrum = frames.buffer.get_spectrum(frames.start, frames.stop)
        self._stationary = StationaryEstimator(spectrum, frames.usable_channels)
        if is_gated_sound:
            self._stationary.assume_digital_silence(spectrum)
        self._stationary.exclude_frames(first_frame - 1, first_frame)
        self._next_frame, self._fit_count = first_frame, -SETTLING_UPDATE_COUNT
        prewhitener = Prewhitener(self._bands, self._stationary.model)
        self._clicks = ClickFloorEstimator()
        self._clicks.add_interval(prewhitener, spectrum, has_event=True)
        self._gain.detect_change(prewhitener, spectrum, first_frame)
        self.interference = Interference(prewhitener, first_frame)

    def process_frames(
        self, frames: Frames, update: NoiseUpdate, is_update_due: bool = False
    ) -> Interference | None:
        """The interference in `frames`, from what is known of the frames before them.

        `is_update_due` is set once in each update interval.
        """
        if not (interference := self.interference):
            return None
        now, stationary, prewhitener = frames.start, self._stationary, interference.prewhitener
        start_frame, noise_runs = interference.start_frame, interference.noise_runs
        is_tick, self._last_frame = now % TICK_FRAMES == 0 and now != self._last_frame, now
        for excluded in update.excluded_spans:
            stationary.exclude_frames(excluded.start, excluded.stop)
        if span := update.steady_frames:
            if update.steady_source:
                self._steady.add_source(update.steady_source, self._read_usable(frames, span))
            stationary.reinitialize_model(frames.buffer.get_spectrum(span.start, span.stop))
            self._fit_count = -SETTLING_UPDATE_COUNT
        elif self._steady.sources and is_tick and not update.is_muted:
            self._check_steady_sources(frames)
        if stationary.model is not interference.stationary:
            stationary.exclude_frames(self._next_frame, now)
            self._gain.reset()
            start_frame = now
        is_idle = update.idle_since_frame is not None
        if update.motor_frames is not None and frames.is_moving and is_idle:
            start_frame = now
        can_see_noise = not (update.is_muted or interference.motors or now == start_frame)
        if is_update_due:
            noise_runs = (
                self._update_model(frames, update, prewhitener, can_see_noise) or noise_runs
            )
        can_see_noise &= now >= TICK_FRAMES and not interference.has_steady_event(now)
        is_unchanged = stationary.model is prewhitener.noise_model
        if is_tick and can_see_noise and is_unchanged and self._gain.is_active(now):
            spectrum = frames.buffer.get_spectrum(now - TICK_FRAMES, now)
            stationary.scale_model(self._gain.track_gain(prewhitener, spectrum, now))
        if stationary.model is not prewhitener.noise_model:
            prewhitener = Prewhitener(self._bands, stationary.model)
        motors = self.ego_noise.process_frames(frames, prewhitener, update, is_tick)
        self.interference = Interference(
            prewhitener,
            start_frame,
            noise_runs,
            self._steady.sources,
            self.ego_noise.movement_start_frame,
            motors,
            self.ego_noise.memory.is_silent,
            self._clicks.floor,
            self._gain.is_active(now),
            self._lowered_frame,
        )
        return self.interference

    def _update_model(
        self, frames: Frames, update: NoiseUpdate, prewhitener: Prewhitener, can_see_noise: bool
    ) -> NoiseRuns | None:
        """Follow the channels' states, and average in the new frames of noise."""
        estimator, usable_channels, noise_runs = self._stationary, frames.usable_channels, None
        if not np.array_equal(usable_channels, estimator.model.channels):
            estimator.remove_failed_channels(usable_channels)
            self._fit_count = -SETTLING_UPDATE_COUNT
        start, stop = self._next_frame, frames.start - GUARD_FRAMES
        if stop > start:
            self._next_frame, run_lengths = stop, estimator.count_noise_runs(start, stop)
            spectrum, is_noise = frames.buffer.get_spectrum(start, stop), run_lengths > 0
            if can_see_noise:
                self._clicks.add_interval(prewhitener, spectrum, has_event=not is_noise.all())
            if can_see_noise and self._bound_model(prewhitener, spectrum, is_noise, frames.start):
                self._fit_count = -SETTLING_UPDATE_COUNT
                self._gain.reset()
            elif is_noise.any() and self._needs_update(spectrum, is_noise, prewhitener):
                if self._fit_count <= 0:
                    sample = np.flatnonzero(is_noise)[:: max(is_noise.sum() // GAIN_TEST_FRAMES, 1)]
                    self._gain.detect_change(prewhitener, spectrum[:, sample], frames.start)
                if not self._gain.is_changing(frames.start):
                    estimator.update_model(spectrum, is_noise)
                    noise_runs = NoiseRuns(start, run_lengths)
            # The model of an open event has no valid rows for a recovered channel.
            has_recovered = not np.array_equal(usable_channels, estimator.model.channels)
            if has_recovered and update.idle_since_frame is not None:
                estimator.add_recovered_channels(usable_channels, spectrum, is_noise)
        return noise_runs

    def _bound_model(
        self, prewhitener: Prewhitener, spectrum: ComplexArray, is_noise: BoolArray, now: int
    ) -> bool:
        """Apply minimum statistics, which need no frame to be noise. Returns whether they did."""
        if not (self._stationary.is_verified or self._steady.sources):
            self._gain.detect_change(prewhitener, spectrum, now)
            if not self._gain.is_changing(now) and self._stationary.lower_model(spectrum):
                self._lowered_frame = now
                return True
        is_covered = len(is_noise) >= TICK_FRAMES and not is_noise.any()
        return self._stationary.raise_model(spectrum if is_covered else None)

    def _needs_update(
        self, spectrum: ComplexArray, is_noise: BoolArray, prewhitener: Prewhitener
    ) -> bool:
        """While the model fits, it is updated only once in STEADY_UPDATE_PERIOD."""
        self._fit_count += 1
        if self._fit_count <= 0:
            return True
        frames = np.flatnonzero(is_noise)[::FIT_STRIDE]
        widths, (margin_db, narrowband_db) = self._bands.column_widths, NOISE.max_fit_errors_db
        energies = prewhitener.compute_frame_energies(spectrum[:, frames])
        errors_db = 10 * np.log10(energies[:, : len(widths)].mean(axis=0) + 1e-9)
        if (np.abs(errors_db) > margin_db + narrowband_db / np.sqrt(widths)).any():
            self._fit_count = 0
        return self._fit_count % STEADY_UPDATE_PERIOD == 0

    def _check_steady_sources(self, frames: Frames) -> None:
        now = frames.start
        spectrum = self._read_usable(frames, range(now - TICK_FRAMES, now))
        if not (source := self._steady.pop_stopped_source(spectrum, now)):
            return
        if source.can_restore:
            self._stationary.restore_model(source.earlier_model)
        else:
            spectrum = frames.buffer.get_spectrum(now - HANGOVER_FRAMES, now)
            self._stationary.reinitialize_model(spectrum)
        self._fit_count = -SETTLING_UPDATE_COUNT

    def _read_usable(self, frames: Frames, span: range) -> ComplexArray:
        return frames.buffer.get_spectrum(span.start, span.stop)[self._stationary.model.channels]
