"""Residual echo suppression: one real gain for all microphones, and comfort noise.

The gain lowers the predicted residual to below the noise, so the detector's thresholds hold during
playback. Comfort noise with the noise model's covariance replaces the noise that the gain removes,
so the noise model stays valid too.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from aed_daemon.array_types import BoolArray, ComplexArray, FloatArray
from aed_daemon.dsp.covariance import compute_loaded_whitener
from aed_daemon.dsp.noise_model import NoiseModel
from aed_daemon.dsp.stft import HOP_S, compute_power, db_to_power


@dataclass(frozen=True)
class ResidualEchoParameters:
    # The initial weights of the regressors: misalignment, echo, broadband echo and distortion.
    initial_weights_db: tuple[float, ...] = (5.0, -15.0, -35.0, -15.0)
    min_weights_db: tuple[float, ...] = (3.0, -40.0, -70.0, -50.0)
    # The weights follow the measured residual at up to this rate.
    adaptation_db_per_s: float = 20.0
    # Each regressor reverberates: this fraction of its power is spread over this time constant.
    reverberation_db: float = -5.0
    reverberation_s: float = 0.06
    # Power up to this far above the prediction is residual echo: from any direction, and from the
    # loudspeaker's. The gain is lower still by the last margin, where the prediction is high.
    margin_db: float = 10.0
    parallel_margin_db: float = 20.0
    overestimation_db: float = 0.0
    # The echo path has changed if the error follows the estimate this closely, in phase or in
    # spatial signature, in the bins in which both are this far above the expected power.
    min_change_coherence: float = 0.5
    min_change_db: float = 4.0
    min_change_similarity: float = 0.7
    change_hold_s: float = 0.08


RESIDUAL = ResidualEchoParameters()
COMFORT_NOISE_FRAMES = 64
# Adjacent bins of a Hann window are correlated, and bins this far apart hardly are.
BIN_LAG = 3
# Keeps a few pairs of bins from agreeing by chance.
PRIOR_PAIR_COUNT = 8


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
        whitened, count = spectrum.copy(), len(self._whitener)
        by_bin = self._whitener @ spectrum[:, :, :count].transpose(2, 0, 1).copy()
        whitened[:, :, :count] = by_bin.transpose(1, 2, 0) * np.sqrt(self.psd[:count])
        return whitened

    @cached_property
    def comfort_noise(self) -> ComplexArray:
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
        self._min_weights = 10 ** (np.array(RESIDUAL.min_weights_db, np.float32)[:, None] / 10)
        self._reverberation = np.zeros_like(self._weights)
        self._gradient = np.zeros_like(self._weights)
        self._path_change = 0.0
        self._block_changes: list[float] = []

    def suppress_residual(
        self,
        first_frame: int,
        spectrum: ComplexArray,
        estimates: ComplexArray,
        noise: NoiseField,
        is_echo_unknown: bool,
    ) -> None:
        """Change (microphones, frames, bins) in place.

        `estimates` has the rows of `EchoFilter.estimate_echo`, and then the distortion.
        """
        channels = noise.model.channels
        error, echo = spectrum[channels], estimates[channels]
        frames = np.arange(first_frame, first_frame + error.shape[1])
        comfort_noise = noise.comfort_noise[:, frames % COMFORT_NOISE_FRAMES]
        if is_echo_unknown:
            spectrum[channels] = comfort_noise
            return
        whitened_error, whitened_echo = noise.whiten_spectrum(error), noise.whiten_spectrum(echo)
        power = compute_power(whitened_error).mean(axis=0)
        echo_power = compute_power(whitened_echo).mean(axis=0)
        # The part of the error that has the echo's spatial signature.
        product = (whitened_error * whitened_echo.conj()).mean(axis=0)
        parallel_power = compute_power(product) / (echo_power + 1e-30)
        regressors = np.empty((len(frames), *self._weights.shape), np.float32)
        regressors[:, 0], regressors[:, 3] = compute_power(estimates[-2:])
        regressors[:, 1] = echo_power
        regressors[:, 2] = echo_power.mean(axis=1, keepdims=True)
        self._add_reverberation(regressors)
        terms = regressors * self._weights
        residual = terms.sum(axis=1)
        # The gradient of the Itakura-Saito divergence, limited against double-talk.
        expected = noise.psd + residual
        deviations = np.minimum(power / expected - 1, 1) / expected
        self._gradient += (terms * deviations[:, None]).sum(axis=0)

        # After a change of volume, delay or position, the unexplained error is a filtered echo
        # estimate: it has the same spatial signature, or a phase difference that is smooth.
        mask = np.minimum(power, echo_power) > db_to_power(RESIDUAL.min_change_db) * expected
        changes = np.zeros(len(frames))
        if mask.any():
            similarities = (parallel_power / (power + 1e-30) * mask).sum(axis=1)
            is_changed = similarities > RESIDUAL.min_change_similarity * mask.sum(axis=1)
            is_changed &= len(channels) > 1
            is_changed |= (
                _compute_phase_coherence(error, echo, mask) > RESIDUAL.min_change_coherence
            )
            changes = is_changed * np.vecdot(power, mask) / (np.vecdot(echo_power, mask) + 1e-30)
        residual += self._hold_path_change(changes) * regressors[:, 1]

        explained = db_to_power(RESIDUAL.margin_db) * residual
        explained += np.minimum(parallel_power, db_to_power(RESIDUAL.parallel_margin_db) * residual)
        near_end = np.maximum(power - explained, noise.psd)
        gains = near_end / (
            np.maximum(power, noise.psd) + db_to_power(RESIDUAL.overestimation_db) * residual
        )
        spectrum[channels] = gains * error + np.sqrt(1 - np.square(gains)) * comfort_noise

    def finish_block(self) -> float:
        """Adapt the weights. Returns the relative energy of a path change in this block, or 0."""
        step_db = RESIDUAL.adaptation_db_per_s * HOP_S
        self._weights *= 10 ** (step_db / 10 * self._gradient)
        np.maximum(self._weights, self._min_weights, out=self._weights)
        self._gradient.fill(0)
        changes, self._block_changes = sorted(self._block_changes or [0.0]), []
        return min(changes[len(changes) // 2], 1)

    def _add_reverberation(self, regressors: FloatArray) -> None:
        state, gain = self._reverberation, db_to_power(RESIDUAL.reverberation_db)
        for frame in regressors:
            state += HOP_S / RESIDUAL.reverberation_s * (gain * frame - state)
            frame += state

    def _hold_path_change(self, changes: FloatArray) -> FloatArray:
        """(frames, 1): each frame's change, or what remains of an earlier one."""
        self._block_changes += changes.tolist()
        for index, change in enumerate(changes.tolist()):
            decayed = self._path_change * (1 - HOP_S / RESIDUAL.change_hold_s)
            changes[index] = self._path_change = max(change, decayed)
        return changes[:, None]


def _compute_phase_coherence(
    error: ComplexArray, echo: ComplexArray, mask: BoolArray
) -> FloatArray:
    """(frames,): how smooth their phase difference is in frequency, in (frames, bins) of `mask`."""
    cross = error * echo.conj()
    cross *= mask / (np.abs(cross) + 1e-30)
    agreement = np.vecdot(cross[:, :, BIN_LAG:], cross[:, :, :-BIN_LAG]).real.mean(axis=0)
    pair_counts = (mask[:, BIN_LAG:] & mask[:, :-BIN_LAG]).sum(axis=1)
    return np.asarray(agreement / (pair_counts + PRIOR_PAIR_COUNT))
