"""A voice's embedding: statistics of the pitch and the spectral envelope, projected by LDA.

tools/fit_voice_projection.py fits the projection. In its space, one talker's utterances have unit
variance in each dimension, and the talkers' means have `between_variances`.
"""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from aed_daemon.array_types import FloatArray
from aed_daemon.dsp.filterbanks import make_dct_matrix, make_triangular_filters, normalize_columns
from aed_daemon.dsp.segment import Segment
from aed_daemon.dsp.stft import BIN_WIDTH_HZ, compute_power, transform_frames

PROJECTION_PATH = Path(__file__).with_name("data") / "voice-1.npz"
# Frames of 64 ms resolve a low voice's harmonics.
FRAME_HOPS, MAX_CHANNEL_COUNT = 12, 4
# Frames within this ratio of the loudest hold mostly direct sound.
MIN_FRAME_RATIO = 0.03

_FREQUENCIES_HZ = np.arange(0, 7000, 2 * BIN_WIDTH_HZ / FRAME_HOPS)
_BANDS = normalize_columns(
    make_triangular_filters(np.geomspace(1060, 8000, 42) - 1000, _FREQUENCIES_HZ)
)
_DCT = make_dct_matrix(_BANDS.shape[1])[:, 1:]
_KNOTS = make_triangular_filters(np.arange(-300, 7600, 300.0), _FREQUENCIES_HZ)
_KNOTS = _KNOTS[:, _KNOTS.any(axis=0)].astype(np.float32)
_KNOT_WEIGHTS = normalize_columns(_KNOTS).astype(np.float32)
_LOG_PITCHES = np.log(np.geomspace(70, 400, 120))
_HARMONICS = _FREQUENCIES_HZ[:, None] / np.exp(_LOG_PITCHES)
_COMBS = np.cos(2 * np.pi * _HARMONICS) * np.exp(-_HARMONICS / 8) * (_HARMONICS > 0.3)
_COMBS = (_COMBS / np.linalg.norm(_COMBS, axis=0)).astype(np.float32)


class Voice(NamedTuple):
    embedding: FloatArray
    variance: float  # of each dimension; greater for a short or noisy utterance


class VoiceProjection(NamedTuple):
    mean: FloatArray  # (statistics,)
    matrix: FloatArray  # (statistics, dimensions)
    between_variances: FloatArray  # (dimensions,)
    voiced_frame_count: FloatArray  # of an utterance with unit variance


@cache
def load_voice_projection() -> VoiceProjection:
    with np.load(PROJECTION_PATH) as arrays:
        return VoiceProjection(**arrays)


def embed_voice(segment: Segment) -> Voice:
    mean, matrix, _, unit_frame_count = load_voice_projection()
    statistics, voiced_frame_count = compute_voice_statistics(segment)
    # The room's and the manner's share of the variance does not average out.
    variance = 0.4 + 0.6 * unit_frame_count / (voiced_frame_count + 0.01)
    return Voice((statistics - mean) @ matrix, float(variance))


def compute_voice_statistics(segment: Segment) -> tuple[FloatArray, float]:
    """The (statistics,) and the effective number of voiced frames."""
    power, noise = _compute_power_spectra(segment)
    signal = np.maximum(power - noise, 0)
    envelope = signal @ _KNOT_WEIGHTS @ _KNOTS.T
    peaks = np.cbrt(signal)
    peaks = (peaks - peaks @ _KNOT_WEIGHTS @ _KNOTS.T) * envelope / (envelope + 2 * noise)
    salience = peaks @ _COMBS / (np.linalg.norm(peaks, axis=1, keepdims=True) + 1e-12)
    harmonicity, log_pitches = salience.max(axis=1), _LOG_PITCHES[salience.argmax(axis=1)]
    levels = signal.sum(axis=1)
    weights = np.clip(harmonicity / 0.2 - 1.25, 1e-3, 1)
    weights *= np.minimum(levels / (MIN_FRAME_RATIO * levels.max() + 1e-30), 1) ** 2 + 1e-3
    low, middle, high = np.quantile(
        log_pitches, (0.2, 0.5, 0.8), weights=weights, method="inverted_cdf"
    )
    bands = np.maximum(power @ _BANDS - noise @ _BANDS, 0.3 * noise @ _BANDS)
    cepstra = np.log(bands / bands.mean(axis=1, keepdims=True) + 1e-3) @ _DCT
    statistics = np.average(np.column_stack((cepstra, harmonicity)), axis=0, weights=weights)
    return np.r_[low, middle, high, statistics], float(weights.sum())


def _compute_power_spectra(segment: Segment) -> tuple[FloatArray, FloatArray]:
    """The (frames, bins) power, averaged over channels, and the (bins,) noise in it."""
    channels = np.flatnonzero(segment.active_channels)[:MAX_CHANNEL_COUNT]
    hann = np.hanning(FRAME_HOPS * segment.stft.hop_samples + 1)[:-1]
    window = (hann * np.sqrt(FRAME_HOPS / np.sum(hann**2))).astype(np.float32)
    audio = segment.audio[channels]
    audio = np.pad(audio, ((0, 0), (0, max(len(window) - audio.shape[1], 0))))
    bin_count = min(len(_FREQUENCIES_HZ), len(window) // 2)
    power = compute_power(transform_frames(audio, window, bin_count)).mean(axis=0)
    power[:, :2] = 0  # DC leaks into these
    noise_psd = segment.noise_psd[channels].mean(axis=0)
    noise = np.interp(_FREQUENCIES_HZ, segment.stft.frequencies_hz, noise_psd).astype(np.float32)
    return np.pad(power, ((0, 0), (0, len(noise) - bin_count))), noise + 1e-20
