"""Fixed-length event descriptors: spectrum, modulation, envelope and pitch."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from aed_daemon.array_types import FloatArray
from aed_daemon.dsp.filterbanks import make_dct_matrix, make_triangular_filters, normalize_columns
from aed_daemon.dsp.segment import Segment
from aed_daemon.features.tmed import compute_envelope_vectors
from aed_daemon.legacy_formats.models import texture
from aed_daemon.legacy_formats.models.mel_spectrogram import (
    BAND_COUNT,
    FEATURE_FRAME_S,
    POWER_FLOOR,
    MelSpectrogram,
    compute_weighted_mean,
    normalize_rows,
)
from aed_daemon.legacy_formats.models.pitch import compute_pitch_features

FEATURE_COUNT = 553

_DCT_MATRIX = np.ascontiguousarray(make_dct_matrix(BAND_COUNT)[:, : texture.CEPSTRUM_LENGTH])
_AMPLITUDE_THRESHOLDS = np.array([0.7, 0.4, 0.2, 0.1, 0.05], np.float32)[:, None]
_ENERGY_QUANTILES = np.array([0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98], np.float32)[:, None]


@dataclass(frozen=True)
class EventDescriptors:
    vectors: FloatArray  # (active channels, FEATURE_COUNT)
    snr_db: float  # the median over the channels


def compute_descriptors(segment: Segment) -> EventDescriptors:
    mel = MelSpectrogram.from_segment(segment)
    cepstra = np.log(mel.signal_power + (0.3 * mel.noise_power + 3 * POWER_FLOOR)) @ _DCT_MATRIX
    spectral_flux = mel.loudness.copy()
    spectral_flux[:, 1:] -= mel.loudness[:, :-1]
    spectral_flux = np.maximum(spectral_flux, 0) @ np.ones(BAND_COUNT, np.float32)
    pitch = compute_pitch_features(segment, mel, cepstra, int(mel.snr_db.argmax()))
    parts = (
        _compute_spectral_features(mel, cepstra, spectral_flux),
        _compute_envelope_features(mel),
        _compute_rhythm_features(mel, spectral_flux),
        texture.compute_modulation(mel, cepstra),
        texture.compute_comodulation(mel),
        texture.compute_roughness(mel),
        texture.compute_kernel_responses(mel),
        np.broadcast_to(pitch, (len(cepstra), len(pitch))),
    )
    return EventDescriptors(np.hstack(parts, dtype=np.float32), mel.median_snr_db)


def _compute_spectral_features(
    mel: MelSpectrogram, cepstra: FloatArray, spectral_flux: FloatArray
) -> FloatArray:
    """The noise spectrum, the mean signal spectrum, and the cepstrum at onsets."""
    noise, mean = mel.noise_power[:, 0], mel.average_over_time(cepstra)
    at_onsets = compute_weighted_mean(cepstra, normalize_rows(np.square(spectral_flux)))
    return np.hstack(
        (
            np.log(noise @ texture.POOL_TO_8_BANDS + 1e-5),
            np.log(mel.average_over_time(mel.signal_power) + 0.2 * noise + POWER_FLOOR),
            mel.average_over_time(mel.loudness) @ texture.POOL_TO_16_BANDS,
            mean[:, :12],
            (at_onsets - mean)[:, :10],
        )
    )


def _compute_envelope_features(mel: MelSpectrogram) -> FloatArray:
    """Duration statistics, temporal skewness, and the time-reversed TMED vector."""
    energy, weights = mel.energy, mel.weights
    frames = np.arange(energy.shape[1], dtype=np.float32)
    times = frames - (weights @ frames)[:, None]
    moment = weights * times * times
    time_std = np.sqrt(moment.sum(axis=1) + 1)
    thresholds = _AMPLITUDE_THRESHOLDS * weights.max(axis=1)[:, None, None]
    frames_above = (weights[:, None] > thresholds).sum(axis=2)
    quantiles = (normalize_rows(energy).cumsum(axis=1)[:, None] < _ENERGY_QUANTILES).sum(axis=2)
    durations = np.column_stack((time_std, frames_above, np.diff(quantiles) + 1, energy.max(1)))
    skew = np.arcsinh((moment * times).sum(axis=1) / time_std**3)
    reversed_energy = np.repeat(energy[:, ::-1], 2, axis=1)
    tmed = compute_envelope_vectors(reversed_energy, np.array([reversed_energy.shape[1]]))[:, 0]
    return np.column_stack((np.log(durations), skew, np.arcsinh(tmed)))


def _compute_rhythm_features(mel: MelSpectrogram, spectral_flux: FloatArray) -> FloatArray:
    """The modulation spectra of the amplitude and of the onsets, from 1 to 40 Hz."""
    fft_size = max(256, 1 << spectral_flux.shape[1].bit_length())
    envelopes = np.stack((mel.weights, normalize_rows(spectral_flux)), axis=1)
    power = np.square(np.abs(np.fft.rfft(envelopes, fft_size)))
    log_power: FloatArray = np.log(power @ _make_rhythm_filters(fft_size) + 1e-4)
    return log_power.reshape(len(envelopes), -1)


@cache
def _make_rhythm_filters(fft_size: int) -> FloatArray:
    rates_hz = np.fft.rfftfreq(fft_size, FEATURE_FRAME_S)
    return normalize_columns(make_triangular_filters(np.geomspace(0.8, 46, 12), rates_hz))
