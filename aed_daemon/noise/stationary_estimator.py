"""The only writer of the stationary noise model."""

from dataclasses import replace

import numpy as np

from aed_daemon.array_types import BoolArray, ComplexArray, IntArray
from aed_daemon.dsp.noise_model import SILENCE_FLOOR_RATIO, NoiseModel, find_empty_bins
from aed_daemon.dsp.stft import compute_power, hz_to_bin, seconds_to_frames
from aed_daemon.frontend.stft_buffer import BUFFER_FRAMES
from aed_daemon.noise.minimum_statistics import FloorTracker, lower_to_minima
from aed_daemon.noise.parameters import NOISE

# Adjacent frames overlap, so every second frame holds most of the information.
FRAME_STRIDE = 2
MEMORY_FRAMES = seconds_to_frames(NOISE.memory_s) // FRAME_STRIDE


class StationaryEstimator:
    """Spectra are (all channels, frames, bins). Each change replaces `model` by a new value."""

    def __init__(self, spectrum: ComplexArray, channels: IntArray) -> None:
        self.model = NoiseModel.estimate_from_mixture(spectrum, channels)
        self.is_verified = False  # by a whole update interval of noise since the last restart
        self.lower_model(spectrum)
        self._floor = FloorTracker()
        self._excluded_ranges: list[range] = []

    def reinitialize_model(self, spectrum: ComplexArray) -> None:
        """Replace the model by the stationary part of `spectrum`."""
        self.model = NoiseModel.estimate_from_mixture(spectrum, self.model.channels)

    def scale_model(self, factor: float) -> None:
        if factor != 1:
            self.model = self.model.scale_power(factor)

    def lower_model(self, spectrum: ComplexArray) -> bool:
        """Bound the model by the minima in `spectrum`. Returns whether that changed it."""
        old = self.model
        self.model = lower_to_minima(old, spectrum[:, _find_signal_frames(spectrum)])
        return self.model is not old

    def raise_model(self, spectrum: ComplexArray | None) -> bool:
        """Call at each update: with its frames if they all belong to events, else with None."""
        old = self.model
        if spectrum is None:
            self._floor.clear()
        else:
            self.model = self._floor.raise_to_minima(old, spectrum)
        self.is_verified &= self.model is old
        return self.model is not old

    def restore_model(self, model: NoiseModel) -> None:
        """Return to an earlier model, without the channels that have failed since."""
        channels = self.model.channels
        self.model = model
        self.remove_failed_channels(channels)

    def assume_digital_silence(self, spectrum: ComplexArray) -> None:
        """Replace the model by a floor far below the sound in `spectrum`."""
        self.model = replace(
            self.model,
            psd=np.full_like(self.model.psd, SILENCE_FLOOR_RATIO * compute_power(spectrum).mean()),
            covariance=np.zeros_like(self.model.covariance),
            frame_count=MEMORY_FRAMES,
        )

    def update_model(self, spectrum: ComplexArray, is_noise: BoolArray) -> None:
        """Average in the frames of noise, or restart from them if the noise has changed."""
        spectrum = spectrum[:, ::FRAME_STRIDE]
        is_noise = is_noise[::FRAME_STRIDE] & _find_nonzero_frames(spectrum)
        if not is_noise.any():
            return
        old = self.model
        new = NoiseModel.from_noise(spectrum if is_noise.all() else spectrum[:, is_noise])
        frame_count = new.frame_count
        if _has_noise_changed(old, new):
            self.is_verified = False
        else:
            self.is_verified |= bool(is_noise.all())
            frame_count += min(old.frame_count, MEMORY_FRAMES)
        weight = new.frame_count / frame_count
        is_empty = find_empty_bins(old.psd[old.channels].mean(axis=0)) & (weight < 1)
        weights = np.where(is_empty, 0, weight).astype(np.float32)
        low_weights = weights[: len(old.covariance), None, None]
        self.model = NoiseModel(
            (1 - weights) * old.psd + weights * new.psd,
            (1 - low_weights) * old.covariance + low_weights * new.covariance,
            frame_count,
            old.channels,
        )

    def remove_failed_channels(self, usable_channels: IntArray) -> None:
        """Keep only `usable_channels`, unless the model is valid for none of them."""
        if channels := sorted(set(self.model.channels.tolist()) & set(usable_channels.tolist())):
            self.model = replace(self.model, channels=np.array(channels))

    def add_recovered_channels(
        self, usable_channels: IntArray, spectrum: ComplexArray, is_noise: BoolArray
    ) -> None:
        """Estimate a model for `usable_channels`, if `spectrum` has enough frames of noise."""
        is_noise = is_noise & _find_nonzero_frames(spectrum)
        if np.count_nonzero(is_noise) >= seconds_to_frames(NOISE.min_recovery_s):
            self.model = NoiseModel.estimate_from_mixture(spectrum[:, is_noise], usable_channels)

    def exclude_frames(self, start: int, stop: int) -> None:
        """Mark frames that hold an event, ego noise or the robot's voice, or were never seen."""
        ranges = self._excluded_ranges
        while ranges and start <= ranges[-1].stop:
            last = ranges.pop()
            start, stop = min(start, last.start), max(stop, last.stop)
        while ranges and ranges[0].stop < stop - BUFFER_FRAMES:
            del ranges[0]
        ranges.append(range(start, stop))

    def count_noise_runs(self, start: int, stop: int) -> IntArray:
        """At each frame, the number of frames since the last excluded one: 0 if it is excluded."""
        frames, run_lengths = np.arange(start, stop), np.full(stop - start, BUFFER_FRAMES)
        for span in self._excluded_ranges:
            since_span = np.maximum(frames + 1 - span.stop, 0)
            run_lengths = np.where(frames >= span.start, since_span, run_lengths)
        return run_lengths


def _find_nonzero_frames(spectrum: ComplexArray) -> BoolArray:
    """Digital silence is not noise. One bin is enough to recognize it."""
    return np.asarray(spectrum[:, :, 2].any(axis=0))


def _find_signal_frames(spectrum: ComplexArray) -> BoolArray:
    """The frames that overlap no digital silence."""
    return np.asarray(np.convolve(~_find_nonzero_frames(spectrum), np.ones(5))[2:-2] == 0)


def _has_noise_changed(old: NoiseModel, new: NoiseModel) -> bool:
    """Whether a fan has stopped or the array has rotated. A sound cannot cause a fall."""
    if new.frame_count * FRAME_STRIDE < seconds_to_frames(NOISE.min_change_s):
        return False
    channels, edges = old.channels, [hz_to_bin(edge) for edge in NOISE.change_band_edges_hz]
    old_levels, new_levels = (
        np.add.reduceat(model.psd[channels].sum(axis=0), edges) for model in (old, new)
    )
    first_bin = hz_to_bin(NOISE.min_covariance_frequency_hz)
    old_entries, new_entries = (
        model.covariance[first_bin:, channels[:, None], channels].reshape(-1, len(channels) ** 2)
        for model in (old, new)
    )
    similarity = np.vecdot(old_entries, new_entries).real / (
        np.vecdot(old_entries, old_entries).real + 1e-36
    )
    return bool(
        (new_levels * 10 ** (np.array(NOISE.max_level_drop_db) / 10) < old_levels).any()
        or similarity.mean() < NOISE.min_covariance_similarity
    )
