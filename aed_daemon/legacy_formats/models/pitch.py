"""Pitch and tonality features, from long frames of one channel."""

from functools import cache

import numpy as np

from aed_daemon.array_types import FloatArray, IntArray
from aed_daemon.dsp.filterbanks import make_triangular_filters, normalize_columns
from aed_daemon.dsp.segment import Segment
from aed_daemon.dsp.stft import Stft, compute_power
from aed_daemon.legacy_formats.models.mel_spectrogram import BIN_COUNT, BIN_HZ, MelSpectrogram

# Frames of 43 ms, in pairs 21 ms apart, at quantiles of the cumulative amplitude.
WINDOW_HOPS, FRAME_PAIR_COUNT = 8, 16
# Random ReLU features capture interactions, such as voicing late in the event.
PROJECTION_COUNT = 96

_FREQUENCIES_HZ = np.arange(4 * (BIN_COUNT - 1)) * BIN_HZ / 4
_INTERPOLATION_MATRIX = make_triangular_filters(
    np.arange(-1, BIN_COUNT + 1) * BIN_HZ, _FREQUENCIES_HZ
).T
# A low-rank smoothing matrix: about 300 Hz wide, and wider at high frequencies.
_KNOTS = make_triangular_filters(np.geomspace(2_900, 10_900, 38) - 3_050, _FREQUENCIES_HZ)
_TO_KNOTS, _FROM_KNOTS = normalize_columns(_KNOTS), normalize_columns(_KNOTS.T)
_REGIONS = make_triangular_filters(
    np.array([0.0, 300, 800, 1_600, 3_000, 5_000, 7_600]), _FREQUENCIES_HZ
)
_REGION_MEANS = normalize_columns(_REGIONS)
_LOG_PITCHES = np.log(np.geomspace(75, 1_500, 160), dtype=np.float32)
_REGISTERS = normalize_columns(
    make_triangular_filters(
        np.linspace(_LOG_PITCHES[0] - 0.2, _LOG_PITCHES[-1] + 0.2, 12), _LOG_PITCHES
    )
)


def compute_pitch_features(
    segment: Segment, mel: MelSpectrogram, cepstra: FloatArray, channel: int
) -> FloatArray:
    """(features,) of `channel`, an index into `mel.channel_indices`."""
    row = int(mel.channel_indices[channel])
    quantiles = (np.arange(FRAME_PAIR_COUNT, dtype=np.float32) + 0.5) / FRAME_PAIR_COUNT
    frames = np.searchsorted(mel.weights[channel].cumsum()[:-1], quantiles)
    # Frames start on a half-frame grid, so a short event needs few distinct FFTs.
    half_frame_indices, inverse = np.unique((frames // 2)[:, None] + (-1, 0), return_inverse=True)
    power, inverse = _compute_fine_spectra(segment, row, half_frame_indices), inverse.ravel()
    noise = segment.noise_psd[row, :BIN_COUNT] @ _INTERPOLATION_MATRIX[: segment.stft.bin_count]
    scale = 1 / (power.max() + noise.max())
    power, noise = np.maximum(power - noise, 0) * scale, noise * scale
    envelope, floor = _smooth_spectra(power), 2 * noise + 1e-4
    wiener_gain = envelope / (envelope + floor)

    ripple = np.log((power + floor + 0.05 * envelope) / (envelope + floor))
    ripple -= _smooth_spectra(ripple)
    reliability = np.sqrt(np.sqrt(envelope)) * wiener_gain
    peaks = np.power(power + 1e-12, 1 / 3)
    peaks = (peaks - _smooth_spectra(peaks)) * wiener_gain
    peaks /= np.linalg.norm(peaks, axis=1, keepdims=True) + 1e-12
    salience = peaks @ _HARMONIC_COMBS
    ripple, reliability = ripple[inverse], reliability[inverse]
    peaks, salience = peaks[inverse], salience[inverse]
    harmonicity, pitch = salience.max(axis=1), _LOG_PITCHES[salience.argmax(axis=1)]

    voiced = np.clip(harmonicity[::2] / 0.3 - 1, 0, 1)
    pitch_stability = np.exp(-np.square((pitch[::2] - pitch[1::2]) / 0.08)) * voiced
    current, previous = cepstra[channel, frames], cepstra[channel, np.maximum(frames - 2, 0)]
    frame_features = np.column_stack(  # approximately standardized, then weighted
        (
            (current[:, :8] - (-35, 5, 0, 0, 0, 0, 0, 0)) / (6, 5, 4, 3, 3, 3, 2, 2),
            (current - previous)[:, :3] / 3,
            17 * (harmonicity[::2] - 0.4),
            3 * pitch_stability,
            3 * voiced * (pitch[::2] - 5.5),
            5 * (np.einsum("fb,fb->f", peaks[::2], peaks[1::2]) - 0.3),
            3 * (quantiles - 0.5),
            1.5 * np.log(np.square(ripple[::2]) @ _REGION_MEANS + 0.1) + 1,
            np.ones(FRAME_PAIR_COUNT),
        )
    )
    return np.concatenate(
        (
            _compute_tonality(ripple, reliability),
            _compute_voicing(harmonicity, pitch),
            np.sqrt(np.square(np.square(np.maximum(salience, 0))).mean(axis=0) @ _REGISTERS),
            np.sqrt(np.maximum(frame_features @ _RANDOM_PROJECTIONS, 0).mean(axis=0) + 0.01),
        ),
        dtype=np.float32,
    )


def _compute_fine_spectra(
    segment: Segment, channel: int, half_frame_indices: IntArray
) -> FloatArray:
    """Power spectra (frames, fine bins) of the frames at `half_frame_indices`."""
    audio, window = segment.audio[channel], _make_window(segment.stft)
    if len(audio) < len(window):
        audio = np.pad(audio, (0, len(window) - len(audio)), "mean")
    starts = (half_frame_indices * (len(window) // 2)).clip(0, len(audio) - len(window))
    frames_audio = np.array([audio[start : start + len(window)] for start in starts.tolist()])
    frames_audio *= window
    spectra = np.fft.rfft(frames_audio, norm="ortho")[:, : len(_FREQUENCIES_HZ)]
    power = np.zeros((len(starts), len(_FREQUENCIES_HZ)), np.float32)
    power[:, 2 : spectra.shape[1]] = compute_power(spectra[:, 2:])  # DC leaks into bins 0 and 1
    return power


def _smooth_spectra(spectra: FloatArray) -> FloatArray:
    return np.asarray(spectra @ _TO_KNOTS @ _FROM_KNOTS)


def _compute_tonality(ripple: FloatArray, reliability: FloatArray) -> FloatArray:
    """Per frequency region: spectral peakiness, and its autocorrelation over time."""
    weighted = ripple * reliability
    lags = (0, 2, FRAME_PAIR_COUNT // 2, FRAME_PAIR_COUNT)
    sums = [np.einsum("fb,fb->b", weighted[lag:], ripple[: len(ripple) - lag]) for lag in lags]
    peakiness, *persistence = np.array(sums) @ _REGIONS
    mean_peakiness = peakiness / (reliability.sum(axis=0) @ _REGIONS + 1)
    return np.concatenate((mean_peakiness, *(persistence / (peakiness + 2))))


def _compute_voicing(harmonicity: FloatArray, pitch: FloatArray) -> FloatArray:
    """Quantiles and trend of the harmonicity, and statistics of the pitch."""
    weights = harmonicity**4 + 1e-9
    weights /= weights.sum()
    mean, third = weights @ pitch, len(pitch) // 3
    return np.array(
        (
            *np.sort(harmonicity)[[4, FRAME_PAIR_COUNT, -5, -1]],
            harmonicity[:third].mean(),
            harmonicity[-third:].mean(),
            mean,
            np.sqrt(weights @ np.square(pitch - mean)),
            np.mean(np.abs(pitch[2:] - pitch[:-2]) < 0.06),
        )
    )


@cache
def _make_window(stft: Stft) -> FloatArray:
    hann = np.hanning(WINDOW_HOPS * stft.hop_samples + 1)[:-1]
    return np.asarray(hann * np.sqrt(WINDOW_HOPS / np.sum(hann**2)), np.float32)


def _make_harmonic_combs() -> FloatArray:
    """(fine bins, pitches): harmonic templates that decay with the harmonic number."""
    harmonics = _FREQUENCIES_HZ[:, None] / np.exp(_LOG_PITCHES)
    combs = np.cos(2 * np.pi * harmonics) * np.exp(-harmonics / 8) * (harmonics > 0.3)
    return np.asarray(combs / np.linalg.norm(combs, axis=0), np.float32)


def _make_random_projections() -> FloatArray:
    """(frame features, PROJECTION_COUNT). The last row holds the biases."""
    rng = np.random.RandomState(2)  # a stream that numpy guarantees across releases
    return np.vstack(
        (rng.normal(0, 0.21, (21, PROJECTION_COUNT)), rng.uniform(-1, 0.5, PROJECTION_COUNT))
    )


_HARMONIC_COMBS, _RANDOM_PROJECTIONS = _make_harmonic_combs(), _make_random_projections()
