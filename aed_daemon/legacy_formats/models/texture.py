"""Spectro-temporal texture: multiscale modulation and random convolution kernels."""

import numpy as np

from aed_daemon.array_types import FloatArray
from aed_daemon.dsp.filterbanks import make_triangular_filters, normalize_columns
from aed_daemon.legacy_formats.models.mel_spectrogram import (
    OVERSUBTRACTION,
    MelSpectrogram,
    average_frame_pairs,
    compute_weighted_mean,
    make_band_pooling,
    normalize_rows,
)

POOL_TO_4_BANDS, POOL_TO_8_BANDS, POOL_TO_16_BANDS = map(make_band_pooling, (4, 8, 16))
CEPSTRUM_LENGTH = 20
_CEPSTRAL_GROUPS = normalize_columns(
    make_triangular_filters(np.array([-1.0, 0, 1, 3, 6, 11, 19, 20]), np.arange(CEPSTRUM_LENGTH))
)
# Frames of 11 to 170 ms.
SCALE_COUNT = 5
KERNEL_COUNT, KERNEL_FEATURE_FRAMES = 128, 5
_ABOVE_DIAGONAL = np.triu_indices(8, 1)


def compute_modulation(mel: MelSpectrogram, cepstra: FloatArray) -> FloatArray:
    """Per time scale: modulation depth, cross-band coherence and cepstral flux."""
    loudness, weights, ratios = mel.loudness, mel.weights, []
    for _ in range(SCALE_COUNT):
        change = loudness[:, 1:] - loudness[:, :-1]
        band_variation = np.einsum("cfb,cfb->cb", change, change)
        joint_variation = np.square(change @ POOL_TO_4_BANDS).sum(axis=1)
        pair_weights = normalize_rows(np.sqrt(weights[:, 1:] * weights[:, :-1]))
        cepstral_flux = compute_weighted_mean(np.square(np.diff(cepstra, axis=1)), pair_weights)
        band_energy = np.einsum("cfb,cfb->cb", loudness, loudness) @ POOL_TO_8_BANDS
        ratios += [
            band_variation @ POOL_TO_8_BANDS / band_energy + 1e-3,
            (joint_variation + 1e-6) / (band_variation @ POOL_TO_4_BANDS + 1e-6),
            cepstral_flux @ _CEPSTRAL_GROUPS + 0.02,
        ]
        loudness, cepstra, weights = map(average_frame_pairs, (loudness, cepstra, weights))
    return np.log(np.hstack(ratios))


def compute_comodulation(mel: MelSpectrogram) -> FloatArray:
    """The standard deviation, skewness and correlation of the loudness in eight bands."""
    loudness = mel.loudness @ POOL_TO_8_BANDS
    mean = mel.average_over_time(loudness)
    centred = loudness - mean[:, None]
    covariance = (centred * mel.weights[..., None]).transpose(0, 2, 1) @ centred
    std = np.sqrt(covariance.diagonal(axis1=1, axis2=2) + 1e-5)
    skew = mel.average_over_time(centred * centred * centred) / std**3
    correlation = covariance / (std[:, None] * std[:, :, None])
    return np.hstack((np.log(std / mean), np.arcsinh(skew), correlation[:, *_ABOVE_DIAGONAL]))


def compute_roughness(mel: MelSpectrogram) -> FloatArray:
    """Mean curvature, rise and fall of the log power in eight bands."""
    power, noise = mel.mixture_power @ POOL_TO_8_BANDS, mel.noise_power @ POOL_TO_8_BANDS
    weights = normalize_rows(np.sqrt(np.maximum(power - OVERSUBTRACTION * noise, 0)) + 1e-6)
    level = np.log(power + noise + 1e-5)
    slope = level[:, 1:] - level[:, :-1]
    curvature = np.abs(slope[:, 1:] - slope[:, :-1])
    dynamics = curvature, np.maximum(slope - 0.7, 0), np.maximum(-0.7 - slope, 0)  # 0.7 is 3 dB
    means = [np.einsum("csb,csb->cb", weights[:, : values.shape[1]], values) for values in dynamics]
    return np.asarray(np.log(np.hstack(means) + 0.01))


def compute_kernel_responses(mel: MelSpectrogram) -> FloatArray:
    """Mean rectified responses of the spectrogram to fixed kernels 107 ms long."""
    image = average_frame_pairs(mel.loudness @ POOL_TO_16_BANDS)
    channels, frames, width = image.shape
    padded = np.zeros((channels, frames + KERNEL_FEATURE_FRAMES - 1, width), np.float32)
    padded[:, KERNEL_FEATURE_FRAMES // 2 :][:, :frames] = image
    padded[:, KERNEL_FEATURE_FRAMES // 2 + frames :] = image[:, -1:]
    patches = np.concatenate(
        [padded[:, offset : offset + frames] for offset in range(KERNEL_FEATURE_FRAMES)], axis=2
    )
    responses = patches @ _RANDOM_KERNELS
    np.maximum(responses, 0, out=responses)
    loudness = image.sum(axis=(1, 2))[:, None] / width
    return np.asarray(np.sqrt(np.ones(frames, np.float32) @ responses / loudness + 0.003))


def _make_random_kernels() -> FloatArray:
    """(frames * 16, KERNEL_COUNT): zero-mean kernels, localized in frequency."""
    rng = np.random.RandomState(1)  # a stream that numpy guarantees across releases
    kernels = rng.standard_normal((KERNEL_COUNT, KERNEL_FEATURE_FRAMES, 16))
    kernels[::3] = kernels[::3].cumsum(axis=2)
    kernels[::3] -= kernels[::3].mean(axis=(1, 2), keepdims=True)
    centres, widths = rng.uniform((0, 1), (15, 5), (KERNEL_COUNT, 1, 1, 2)).transpose(3, 0, 1, 2)
    kernels *= np.exp(-0.5 * ((np.arange(16) - centres) / widths) ** 2)
    kernels[1::2] = kernels[1::2].cumsum(axis=1)
    kernels[: KERNEL_COUNT // 2] -= kernels[: KERNEL_COUNT // 2].mean(axis=1, keepdims=True)
    flat = kernels.reshape(KERNEL_COUNT, -1).T
    flat = flat - flat.mean(axis=0)
    return np.ascontiguousarray(flat / np.linalg.norm(flat, axis=0), np.float32)


_RANDOM_KERNELS = _make_random_kernels()
