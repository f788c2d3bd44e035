"""A multichannel Wiener filter with a spectral post-filter, for single-channel networks."""

import numpy as np

from aed_daemon.array_types import ComplexArray, FloatArray
from aed_daemon.dsp.covariance import compute_spatial_covariance
from aed_daemon.dsp.segment import Segment
from aed_daemon.dsp.stft import compute_power

# The STFT's hop in output samples: within about 1% of 16 kHz at any input rate.
OUTPUT_HOP_SAMPLES = 85
# Deeper spectral subtraction leaves musical noise, which the network classifies as a sound.
OVERSUBTRACTION, MIN_GAIN = 1.2, 0.15
SMOOTHING_S = 0.027


def beamform_segment(segment: Segment) -> FloatArray:
    """(samples,) at 16 kHz, steered at the source and with the noise suppressed."""
    active = np.flatnonzero(segment.active_channels)
    noise_covariance = segment.noise_covariance[: OUTPUT_HOP_SAMPLES + 1, active[:, None], active]
    spectrum, noise_power = _apply_multichannel_wiener(
        segment.spectrum[active, :, : len(noise_covariance)], noise_covariance
    )
    # scipy.ndimage would do this too, but importing it enlarges the daemon's memory.
    radius = segment.stft.count_frames(SMOOTHING_S) // 2
    padded = np.pad(compute_power(spectrum), ((radius, radius), (0, 0)), "edge")
    power = np.lib.stride_tricks.sliding_window_view(padded, 2 * radius + 1, axis=0).mean(axis=2)
    gains = np.maximum(1 - OVERSUBTRACTION * noise_power / (power + 1e-30), MIN_GAIN)
    # Overlap-add: Hann windows at 50% overlap sum to one.
    heads, tails = np.split(np.fft.irfft(spectrum * gains, 2 * OUTPUT_HOP_SAMPLES), 2, axis=1)
    heads[1:] += tails[:-1]
    return np.concatenate((heads.ravel(), tails[-1]), dtype=np.float32)


def _apply_multichannel_wiener(
    spectrum: ComplexArray, noise_covariance: ComplexArray
) -> tuple[ComplexArray, FloatArray]:
    """Estimate the source at the microphone with the best SNR. It needs no geometry.

    Returns the STFT (frames, bins) and the residual noise power (bins,).
    """
    covariance = compute_spatial_covariance(spectrum).astype(complex)
    snr = np.einsum("bcc->bc", covariance).real / np.einsum("bcc->bc", noise_covariance).real
    reference = snr.mean(axis=0).argmax()
    noise_column = noise_covariance[:, :, reference, None]
    weights = -np.linalg.solve(covariance + noise_covariance, noise_column)[:, :, 0]
    weights[:, reference] += 1
    residual_power = np.einsum("bc,bcd,bd->b", weights.conj(), noise_covariance, weights).real
    return np.einsum("bc,csb->sb", weights.conj(), spectrum), residual_power
