"""Residual echo suppression: a spatial null on each loudspeaker, a real gain, and comfort noise.

Each cell is split into its part along the loudspeakers' signatures, which holds most of their
distortion, and the rest. A gain for each part lowers the predicted residual to below the noise, so
the detector's thresholds hold during playback. Comfort noise with the noise model's covariance
replaces the noise that the gains remove, so the noise model stays valid too.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from aed_daemon.array_types import BoolArray, ComplexArray, FloatArray
from aed_daemon.dsp.covariance import apply_matrices, compute_loaded_whitener, sum_channel_powers
from aed_daemon.dsp.noise_model import NoiseModel
from aed_daemon.dsp.stft import HOP_S, compute_power, db_to_power, hz_to_bin
from aed_daemon.frontend.echo_kernels import add_projections, add_reverberation, sum_phase_agreement


@dataclass(frozen=True)
class ResidualEchoParameters:
    # The initial weights of the regressors: misalignment, echo, distortion and broadband echo.
    initial_weights_db: tuple[float, ...] = (12.0, -15.0, 15.0, 3.0)
    min_weights_db: tuple[float, ...] = (-9.0, -45.0, -30.0, -60.0)
    min_mono_weight_db: float = 3.0  # of the misalignment, where no null lowers it
    # Playback seldom excites the high band, so there the filter is worse than its variance says.
    high_band_hz: float = 5500
    min_high_weights_db: tuple[float, ...] = (0.0, -18.0, 10.0, -20.0)
    # Raises the misalignment in a bin whose echo path is not known yet.
    unknown_path_db: float = 15.0
    # Converters alias in this top fraction of the band, so there the broadband weight stays high.
    aliased_fraction: float = 0.07
    aliased_weight_db: float = 3.0
    # The weights follow the measured residual at up to these rates. Distortion comes in bursts.
    adaptation_db_per_s: tuple[float, ...] = (14.0, 20.0, 8.0, 14.0)
    # Each regressor reverberates: this fraction of its power is spread over this time constant.
    reverberation_db: float = -5.0
    reverberation_s: float = 0.06
    # Power up to this far above the prediction is residual echo: from any direction, and from the
    # loudspeaker's. This fraction of the latter reverberates, and comes from any direction.
    margin_db: float = 10.0
    parallel_margin_db: float = 30.0
    leakage_db: float = -12.0
    # The margin for power that has the spatial signature of the whole echo, as after a change.
    echo_margin_db: float = 20.0
    # Another sound has up to this much more power along a signature than along other directions.
    max_parallel_excess_db: float = 6.0
    # An echo path that is not known yet has at most this gain, and decays with this time constant.
    max_coupling_db: float = 25.0
    unknown_echo_s: float = 0.15
    # The echo path has changed if the error follows the estimate this closely, in phase or in
    # spatial signature, in the bins in which both are this far above the expected power.
    min_change_coherence: float = 0.5
    min_change_db: float = 4.0
    min_change_similarity: float = 0.7
    change_hold_s: float = 0.08


RESIDUAL = ResidualEchoParameters()
COMFORT_NOISE_FRAMES = 64
SPEECH_BINS = slice(hz_to_bin(200), hz_to_bin(4000))
# Adjacent bins of a Hann window are correlated, and bins this far apart hardly are.
BIN_LAG = 3
# These keep a few bins, or pairs of bins, from agreeing by chance.
PRIOR_BIN_COUNT, PRIOR_PAIR_COUNT = 1, 8


class NoiseField:
    """One noise model, prepared for the suppressor. Spectra are (valid channels, frames, bins)."""

    def __init__(self, noise_model: NoiseModel, seed: int) -> None:
        self.model, self._seed = noise_model, seed

    @cached_property
    def psd(self) -> FloatArray:
        """(bins,): the noise that masks a diffuse sound after spatial whitening."""
        psd = 1 / np.mean(1 / self.model.get_regularized()[0], axis=0)
        whitener = self._whitener
        psd[: len(whitener)] = 1 / compute_power(whitener).sum(axis=2).mean(axis=1)
        return np.asarray(psd, np.float32)

    def whiten_spectrum(self, spectrum: ComplexArray) -> ComplexArray:
        """With the noise's direction attenuated: its mean power is then about `psd`."""
        return _filter_low_bins(self._filters[0], spectrum)

    def color_spectrum(self, spectrum: ComplexArray) -> ComplexArray:
        """The inverse of `whiten_spectrum`."""
        return _filter_low_bins(self._filters[1], spectrum)

    def get_comfort_noise(self, first_frame: int, frame_count: int) -> ComplexArray:
        frames = np.arange(first_frame, first_frame + frame_count) % COMFORT_NOISE_FRAMES
        return self._comfort_noise[:, frames]

    @cached_property
    def _filters(self) -> tuple[ComplexArray, ComplexArray]:
        scales = np.sqrt(self.psd[: len(self._whitener), None, None])
        whitener = np.asarray(self._whitener * scales, np.complex64)
        return whitener, np.linalg.inv(whitener)

    @cached_property
    def _comfort_noise(self) -> ComplexArray:
        psd, covariance = self.model.get_regularized()
        shape = (psd.shape[1], len(psd), 2 * COMFORT_NOISE_FRAMES)
        generator = np.random.default_rng(self._seed)
        white = ((generator.random(shape, np.float32) - 0.5) * 6**0.5).view(np.complex64)
        noise = white * np.sqrt(psd.T[:, :, None])
        noise[: len(covariance)] = np.linalg.cholesky(covariance) @ white[: len(covariance)]
        return np.ascontiguousarray(noise.transpose(1, 2, 0), np.complex64)

    @cached_property
    def _whitener(self) -> ComplexArray:
        return compute_loaded_whitener(self.model.get_regularized()[1])


class ResidualEchoSuppressor:
    """Predicts the residual's PSD as a weighted sum of regressors, with weights for each bin."""

    def __init__(self, bin_count: int) -> None:
        weights_db = np.array(RESIDUAL.initial_weights_db, np.float32)[:, None]
        self._weights = np.repeat(10 ** (weights_db / 10), bin_count, axis=1)
        min_weights_db = np.array(RESIDUAL.min_weights_db, np.float32)[:, None]
        self._min_weights = np.repeat(10 ** (min_weights_db / 10), bin_count, axis=1)
        high_weights_db = np.array(RESIDUAL.min_high_weights_db)[:, None]
        self._min_weights[:, hz_to_bin(RESIDUAL.high_band_hz) :] = 10 ** (high_weights_db / 10)
        first_aliased_bin = round((1 - RESIDUAL.aliased_fraction) * bin_count)
        self._min_weights[-1, first_aliased_bin:] = db_to_power(RESIDUAL.aliased_weight_db)
        self._reverberation = np.zeros_like(self._weights)
        self._gradient = np.zeros_like(self._weights)
        self._parallel_reverberation = np.zeros(bin_count, np.float32)
        self._unknown_echo = np.zeros(bin_count, np.float32)
        self._signatures: ComplexArray = np.zeros(0, np.complex64)
        self._path_gain = self._path_change = 0.0
        self._block_changes: list[float] = []

    def set_direct_paths(self, paths: ComplexArray, noise: NoiseField) -> None:
        """(references, microphones, bins). Call for each new `noise` too."""
        paths = paths[:, noise.model.channels]
        self._path_gain = float(compute_power(paths[..., SPEECH_BINS]).mean())
        # (loudspeakers, channels, 1, bins), orthonormal. At least one dimension stays free.
        whitened = noise.whiten_spectrum(paths.swapaxes(0, 1)).swapaxes(0, 1)
        self._signatures = signatures = whitened[: paths.shape[1] - 1, :, None]
        for index, signature in enumerate(signatures):
            signature -= _project_cells(signatures[:index], signature)
            signature /= np.sqrt(compute_power(signature).sum(axis=0)) + 1e-20

    def mask_echo(
        self,
        first_frame: int,
        spectrum: ComplexArray,
        reference: ComplexArray,
        noise: NoiseField,
        has_lost_references: bool,
    ) -> None:
        """In place, remove all that could be an echo of the (frames, bins) of `reference`."""
        error, limits = spectrum[noise.model.channels], compute_power(reference)
        limits += limits.mean(axis=1, keepdims=True)
        for limit in limits:
            self._unknown_echo *= 1 - HOP_S / RESIDUAL.unknown_echo_s
            limit[:] = np.maximum(self._unknown_echo, limit, out=self._unknown_echo)
        power = _average_channels(error) + 1e-30
        limits *= db_to_power(RESIDUAL.max_coupling_db)
        gains = np.maximum(1 - limits / power, 0) * (not has_lost_references)
        comfort_noise = noise.get_comfort_noise(first_frame, error.shape[1])
        spectrum[noise.model.channels] = _mix_noise(error, gains, comfort_noise)

    def suppress_residual(
        self,
        first_frame: int,
        spectrum: ComplexArray,
        estimates: ComplexArray,
        variance: FloatArray,
        noise: NoiseField,
    ) -> None:
        """Change (microphones, frames, bins) in place.

        `estimates` is from `EchoCanceller.cancel_echo`, and `variance` is the direct path's.
        """
        channels, rank = noise.model.channels, len(self._signatures)
        error, echo = spectrum[channels], estimates[channels]
        whitened = noise.whiten_spectrum(error)
        parallel = _project_cells(self._signatures, whitened)
        power = _average_channels(whitened)
        parallel_power = _average_channels(parallel)
        free_fraction = 1 - rank / len(channels)
        # The power that a diffuse sound would have, from what the nulls leave.
        free_power = np.maximum(power - parallel_power, 0) / free_fraction
        regressors = np.empty((error.shape[1], *self._weights.shape), np.float32)
        regressors[:, 0], regressors[:, 2], output_power = compute_power(estimates[-3:])
        regressors[:, 1] = echo_power = _average_channels(echo)
        # The misalignment row is one random draw, which can vanish at a tone's frequency. Where
        # the direct path is hardly known, its variance is too low as well.
        direct_error = variance * output_power
        unknown_fraction = direct_error / (direct_error + echo_power + 1e-30)
        regressors[:, 0] += direct_error * (
            1 + db_to_power(RESIDUAL.unknown_path_db) * unknown_fraction
        )
        regressors[:, 2] *= self._path_gain
        regressors[:, 3] = echo_power.mean(axis=1, keepdims=True)
        _add_reverberation(self._reverberation, regressors, RESIDUAL.reverberation_db)
        terms = regressors * self._weights
        residual = terms.sum(axis=1)
        # The gradient of the Itakura-Saito divergence, limited against double-talk.
        expected = noise.psd + residual
        deviations = np.minimum(free_power / expected - 1, 1) / expected
        self._gradient += (terms * deviations[:, None]).sum(axis=0)

        # After a change of volume, delay or position, the unexplained error is a filtered echo
        # estimate: it has the same spatial signature, or a phase difference that is smooth.
        mask = np.minimum(power, echo_power) > db_to_power(RESIDUAL.min_change_db) * expected
        cross = error * echo.conj()
        similarities = compute_power(cross.mean(axis=0))
        similarities /= echo_power * _average_channels(error) + 1e-30
        changes = np.zeros(len(power))
        if mask.any():
            counts = mask.sum(axis=1) + PRIOR_BIN_COUNT
            is_changed = np.vecdot(similarities, mask) > RESIDUAL.min_change_similarity * counts
            is_changed &= len(channels) > 1
            is_changed |= _compute_phase_coherence(cross, mask) > RESIDUAL.min_change_coherence
            changes = is_changed * np.vecdot(power, mask) / (np.vecdot(echo_power, mask) + 1e-30)
        residual += self._hold_path_change(changes) * regressors[:, 1]

        # Direct sound from the loudspeakers that the prediction lacks reverberates too.
        max_parallel = db_to_power(RESIDUAL.parallel_margin_db) * residual
        excess = db_to_power(RESIDUAL.max_parallel_excess_db) * (1 - free_fraction)
        direct = np.clip(parallel_power - excess * free_power, 0, max_parallel)
        leakage = direct.copy()
        _add_reverberation(self._parallel_reverberation, leakage, 0)
        explained = db_to_power(RESIDUAL.margin_db) * residual
        echo_like = power * (similarities - (1 - similarities) / max(len(channels) - 1, 1))
        explained += np.clip(echo_like, 0, db_to_power(RESIDUAL.echo_margin_db) * residual)
        explained += db_to_power(RESIDUAL.leakage_db) * leakage
        rest = power - direct
        gains = np.maximum(rest - explained, noise.psd) / (np.maximum(rest, noise.psd) + residual)
        if rank:
            null_depths = 1 - np.sqrt(np.maximum(1 - direct / (parallel_power + 1e-30), 0))
            error -= noise.color_spectrum(null_depths * parallel)
        comfort_noise = noise.get_comfort_noise(first_frame, error.shape[1])
        spectrum[channels] = _mix_noise(error, gains, comfort_noise)

    def finish_block(self) -> float:
        """Adapt the weights. Returns the relative energy of a path change in this block, or 0."""
        step_db = np.array(RESIDUAL.adaptation_db_per_s, np.float32)[:, None] * HOP_S
        self._weights *= 10 ** (step_db / 10 * self._gradient)
        np.maximum(self._weights, self._min_weights, out=self._weights)
        if not len(self._signatures):
            self._weights[0] = self._weights[0].clip(db_to_power(RESIDUAL.min_mono_weight_db))
        self._gradient.fill(0)
        changes, self._block_changes = sorted(self._block_changes or [0.0]), []
        return min(changes[len(changes) // 2], 1)

    def _hold_path_change(self, changes: FloatArray) -> FloatArray:
        """(frames, 1): each frame's change, or what remains of an earlier one."""
        self._block_changes += changes.tolist()
        for index, change in enumerate(changes.tolist()):
            decayed = self._path_change * (1 - HOP_S / RESIDUAL.change_hold_s)
            changes[index] = self._path_change = max(change, decayed)
        return changes[:, None]


def _filter_low_bins(filters: ComplexArray, spectrum: ComplexArray) -> ComplexArray:
    """A copy of (channels, frames, bins), whose lowest bins pass (bins, channels, channels)."""
    filtered, count = spectrum.copy(), len(filters)
    filtered[:, :, :count] = apply_matrices(filters, spectrum)
    return filtered


def _project_cells(signatures: ComplexArray, spectrum: ComplexArray) -> ComplexArray:
    """The part of (channels, frames, bins) along the orthonormal `signatures`."""
    projection = np.zeros_like(spectrum)
    for signature in signatures:
        add_projections(signature, spectrum, projection)
    return projection


def _add_reverberation(state: FloatArray, powers: FloatArray, gain_db: float) -> None:
    """Advance `state` through the frames of `powers`, and add it to each."""
    rows, rate = powers.reshape(len(powers), -1, copy=False), HOP_S / RESIDUAL.reverberation_s
    add_reverberation(rows, state.reshape(-1, copy=False), rate, db_to_power(gain_db))


def _average_channels(spectrum: ComplexArray) -> FloatArray:
    """(frames, bins): the mean power."""
    return sum_channel_powers(spectrum) / len(spectrum)


def _mix_noise(error: ComplexArray, gains: FloatArray, noise: ComplexArray) -> ComplexArray:
    return np.asarray(gains * error + np.sqrt(1 - np.square(gains)) * noise)


def _compute_phase_coherence(cross: ComplexArray, mask: BoolArray) -> FloatArray:
    """(frames,): how smooth the phase of `cross` is in frequency, in (frames, bins) of `mask`."""
    sum_phase_agreement(cross, mask, BIN_LAG, agreement := np.empty(len(mask)))
    pair_counts = (mask[:, BIN_LAG:] & mask[:, :-BIN_LAG]).sum(axis=1)
    return np.asarray(agreement / len(cross) / (pair_counts + PRIOR_PAIR_COUNT))
