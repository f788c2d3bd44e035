"""Spatial cancellation of motor noise, and the tests that tell motors from other sounds."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from aed_daemon.array_types import BoolArray, ComplexArray
from aed_daemon.dsp.covariance import compute_spatial_covariance
from aed_daemon.dsp.noise_model import NoiseModel
from aed_daemon.dsp.stft import compute_power, db_to_power, hz_to_bin, power_to_db
from aed_daemon.frontend.frames import TICK_FRAMES
from aed_daemon.noise.ego_noise import EgoNoiseModel
from aed_daemon.noise.parameters import EGO_NOISE

NEAR_FIELD_BINS = slice(*map(hz_to_bin, EGO_NOISE.near_field_band_hz))
STEADY_BAND_BINS = list(map(hz_to_bin, EGO_NOISE.steady_band_edges_hz))


class EgoNoiseCanceller:
    """Built for one ego noise model and one stationary noise model.

    In each bin it attenuates each eigenvector of the motors' covariance by its eigenvalue, and
    keeps the power of a spatially white sound. Where the motors are below the stationary noise,
    and with one microphone, it changes nothing.
    """

    def __init__(self, model: EgoNoiseModel, stationary: NoiseModel) -> None:
        self.stationary = stationary
        self._channels = channels = stationary.channels
        level = np.float32(model.mean_level)
        # (bins, channels, 1): the stationary noise's amplitude.
        scales = np.sqrt(stationary.get_regularized()[0][:, : len(model.covariance)].T[:, :, None])
        whitened = level * model.covariance[:, channels[:, None], channels] / scales / scales.mT
        eigenvalues, eigenvectors = np.linalg.eigh(whitened)
        eigenvalues = np.maximum(eigenvalues, 0)[:, None]
        gains = 1 / (1 + eigenvalues + EGO_NOISE.diagonal_loading * eigenvalues[..., -1:])
        gains = np.sqrt(gains / gains.mean(axis=2, keepdims=True))
        colored = scales * eigenvectors
        self._filters = (colored * gains) @ (eigenvectors / scales).conj().mT

        powers = compute_power(colored).sum(axis=1, keepdims=True) * eigenvalues
        attenuation = float(powers.sum() / ((powers * gains**2).sum() + 1e-30))
        # A sound that is attenuated by this much comes from the motors.
        attenuation_db = power_to_db(attenuation) - EGO_NOISE.cancellation_tolerance_db
        lowest_db, highest_db = EGO_NOISE.cancellation_range_db
        self.min_attenuation = db_to_power(min(max(attenuation_db, lowest_db), highest_db))

        self._covariance = np.zeros_like(model.covariance)
        self._covariance[:, channels[:, None], channels] = colored * eigenvalues @ colored.conj().mT
        self._psd = level * np.maximum(model.psd, 0)
        self._psd[:, : len(scales)] = np.einsum("kcc->ck", self._covariance).real
        # (channels, 1, bins): the motors' unit steering vectors, or 0 where they are inaudible.
        principal = colored[:, :, -1] * (eigenvalues[:, :, -1] > 0.1)
        principal /= np.linalg.norm(colored[:, :, -1], axis=1, keepdims=True)
        self._signatures = principal.T[:, None]
        self._limits = (stationary.psd + self._psd)[channels, : len(scales)].sum(axis=0)

    def cancel_noise(self, spectrum: ComplexArray) -> ComplexArray:
        """A filtered copy of (all channels, frames, bins)."""
        result, bin_count = spectrum.copy(), len(self._filters)
        by_bin = np.ascontiguousarray(spectrum[self._channels, :, :bin_count].transpose(2, 0, 1))
        result[self._channels, :, :bin_count] = (self._filters @ by_bin).transpose(1, 2, 0)
        return result

    def limit_bursts(self, spectrum: ComplexArray) -> ComplexArray:
        """A copy in which no cell from the motors' direction is above the noise's mean power."""
        result, bin_count = spectrum.copy(), len(self._filters)
        cells = spectrum[self._channels, :, :bin_count]
        power = compute_power(cells).sum(axis=0) + 1e-30
        motor_power = compute_power((self._signatures.conj() * cells).sum(axis=0))
        is_burst = (motor_power > EGO_NOISE.min_burst_similarity * power) & (power > self._limits)
        result[:, :, :bin_count] *= np.where(is_burst, np.sqrt(self._limits / power), 1)
        return result

    def measure_attenuation(self, spectrum: ComplexArray) -> float:
        """The power ratio by which cancellation reduces the covariance's bins."""
        raw, residual = (
            compute_power(cells[self._channels, :, : len(self._filters)]).sum()
            for cells in (spectrum, self.cancel_noise(spectrum))
        )
        return float(raw / (residual + 1e-30))

    @cached_property
    def noise_model(self) -> NoiseModel:
        """The stationary noise plus the motors."""
        stationary = self.stationary
        return replace(
            stationary,
            psd=stationary.psd + self._psd,
            covariance=stationary.covariance + self._covariance,
        )


def is_near_field(spectrum: ComplexArray, stationary: NoiseModel) -> bool:
    """Whether one path carries nearly all of the sound, as from a source on the robot's body.

    The room's reflections make a distant source's covariance one of high rank.
    """
    covariance = compute_spatial_covariance(spectrum[stationary.channels])
    excess = (covariance - stationary.get_regularized()[1])[NEAR_FIELD_BINS]
    eigenvalues = np.linalg.eigvalsh(excess[_find_raised_bins(spectrum, stationary)]).clip(1e-30)
    if min(eigenvalues.shape) < 2:
        return False
    dominance = eigenvalues[:, -1] / eigenvalues[:, :-1].mean(axis=1)
    quantile = np.quantile(dominance, EGO_NOISE.near_field_quantile)
    return bool(quantile > db_to_power(EGO_NOISE.near_field_db))


def is_steady_and_broadband(spectrum: ComplexArray, stationary: NoiseModel) -> bool:
    """Motors are both. Speech and impacts vary in some band, and alarms have few frequencies."""
    power = compute_power(spectrum[stationary.channels]).sum(axis=0)
    blocks = power.reshape(-1, TICK_FRAMES, power.shape[1]).mean(axis=1)
    levels = np.add.reduceat(blocks[:, : NEAR_FIELD_BINS.stop], STEADY_BAND_BINS, axis=1)
    psd = blocks.mean(axis=0) - stationary.psd[stationary.channels].sum(axis=0)
    return bool(
        (levels.max(axis=0) < db_to_power(EGO_NOISE.max_level_range_db) * levels.min(axis=0)).all()
        and psd.max() < EGO_NOISE.max_tone_fraction * psd.sum()
        and _find_raised_bins(spectrum, stationary).mean() > EGO_NOISE.min_bandwidth_fraction
    )


def _find_raised_bins(spectrum: ComplexArray, stationary: NoiseModel) -> BoolArray:
    """Which of NEAR_FIELD_BINS are well above the noise, and not just a strong tone's leakage."""
    power = compute_power(spectrum[stationary.channels, :, NEAR_FIELD_BINS]).mean(axis=(0, 1))
    noise = stationary.psd[stationary.channels, NEAR_FIELD_BINS].mean(axis=0)
    return np.asarray(power > np.maximum(4 * noise, db_to_power(-30) * power.max()))
