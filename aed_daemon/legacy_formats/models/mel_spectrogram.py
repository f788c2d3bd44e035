"""A segment's mel spectrogram, with spectral subtraction and level normalization."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from aed_daemon.array_types import FloatArray, IntArray
from aed_daemon.dsp.filterbanks import normalize_columns
from aed_daemon.dsp.segment import Segment
from aed_daemon.dsp.stft import HOP_S
from aed_daemon.features.mel_filters import compute_mel_edges, make_mel_filters
from aed_daemon.legacy_formats.models.noise_nulling import null_noise_directions

# Below the Nyquist frequency at 16 kHz, so that bandwidth cannot identify a class.
MAX_FREQUENCY_HZ = 7_600
BIN_HZ = 1 / (2 * HOP_S)
BIN_COUNT = int(MAX_FREQUENCY_HZ / BIN_HZ) + 1
BAND_COUNT = 32
FEATURE_FRAME_S = 2 * HOP_S
# Spectral subtraction removes this multiple of the noise power.
OVERSUBTRACTION = 1.5
# 60 dB below the normalized level.
POWER_FLOOR = 1e-6
# An update after this duration uses two channels, to save CPU time.
ALL_CHANNELS_S = 0.3


def make_band_pooling(group_count: int) -> FloatArray:
    """(BAND_COUNT, group_count): averages groups of adjacent bands."""
    return normalize_columns(np.repeat(np.eye(group_count), BAND_COUNT // group_count, axis=0))


def average_frame_pairs(frames: FloatArray) -> FloatArray:
    """Average pairs along axis 1. An unpaired last frame is kept."""
    pairs = frames[:, ::2].copy()
    paired = pairs[:, : frames.shape[1] // 2]
    paired += frames[:, 1::2]
    paired *= 0.5
    return pairs


def normalize_rows(weights: FloatArray) -> FloatArray:
    """Scale `weights` to sum to one along axis 1."""
    scaled: FloatArray = weights / (weights.sum(axis=1, keepdims=True) + 1e-20)
    return scaled


def compute_weighted_mean(values: FloatArray, weights: FloatArray) -> FloatArray:
    """(channels, frames, n) and (channels, frames) to (channels, n)."""
    return np.asarray(weights[:, None] @ values)[:, 0]


_BINS_HZ = np.arange(BIN_COUNT, dtype=float) * BIN_HZ
_MEL_EDGES_HZ = compute_mel_edges(0, MAX_FREQUENCY_HZ, BAND_COUNT)
_MEL_FILTERS = make_mel_filters(_BINS_HZ, np.maximum(_MEL_EDGES_HZ, _BINS_HZ[: BAND_COUNT + 2]))


@dataclass(frozen=True)
class MelSpectrogram:
    """Powers are relative to each channel's amplitude-weighted mean frame energy."""

    # (channels,): indices of the segment's active channels
    channel_indices: IntArray
    mixture_power: FloatArray  # (channels, STFT frames, bands): signal and noise
    signal_power: FloatArray  # (channels, frames, bands): two STFT frames each, denoised
    loudness: FloatArray  # the fourth root of `signal_power`
    noise_power: FloatArray  # (channels, 1, bands)
    energy: FloatArray  # (channels, frames)
    weights: FloatArray  # (channels, frames): proportional to amplitude, summing to one

    @classmethod
    def from_segment(cls, segment: Segment) -> Self:
        channels = np.flatnonzero(segment.active_channels)
        if not segment.is_complete and segment.duration_s > ALL_CHANNELS_S:
            channels = np.unique(channels[[0, len(channels) // 2]])
        mixture, noise_power = null_noise_directions(
            segment, channels, _MEL_FILTERS[: segment.stft.bin_count]
        )
        noise = noise_power.astype(np.float32)[:, None]
        noise += POWER_FLOOR * noise.max() + 1e-30
        signal = np.maximum(average_frame_pairs(mixture) - OVERSUBTRACTION * noise, 0)
        signal *= signal / (signal + noise)  # a Wiener gain on the residual noise
        energy = signal.sum(axis=2) + 1e-4 * noise.sum(axis=2)
        weights = normalize_rows(np.sqrt(energy))
        gain = 1 / (weights * energy).sum(axis=1)[:, None, None]
        mixture, signal, noise = mixture * gain, signal * gain, noise * gain
        loudness = np.sqrt(np.sqrt(signal + POWER_FLOOR))
        return cls(channels, mixture, signal, loudness, noise, energy * gain[:, 0], weights)

    @property
    def snr_db(self) -> FloatArray:
        """(channels,): the SNR of the weighted mean frame."""
        return np.asarray(-10 * np.log10(self.noise_power.sum(axis=(1, 2)) + POWER_FLOOR))

    @property
    def median_snr_db(self) -> float:
        return float(np.sort(self.snr_db)[len(self.channel_indices) // 2])

    def average_over_time(self, values: FloatArray) -> FloatArray:
        """(channels, frames, n) to (channels, n)."""
        return compute_weighted_mean(values, self.weights)
