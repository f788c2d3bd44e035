"""The delays of the robot's own fan noise, which reveal a rotation of a symmetric array."""

from collections.abc import Sequence

import numpy as np

from aed_daemon.array_types import ComplexArray, FloatArray
from aed_daemon.dsp.covariance import get_channel_powers
from aed_daemon.dsp.segment import Segment
from aed_daemon.spatial.steering import compute_delay_steering

BAND_HZ = (300.0, 6000.0)
CANDIDATE_DELAYS_US = np.arange(-2000, 2001, 5)
# By how much one rotation's steered coherence must exceed every other's. Diffuse noise gives 0.
MIN_COHERENCE_MARGIN = 0.15


def measure_noise_signature(segment: Segment) -> list[int] | None:
    """The noise's delay in microseconds at each channel, after the first channel.

    None if the noise is not directional enough to tell the rotations apart with a reserve.
    """
    coherence, frequencies_hz = _compute_noise_coherence(segment)
    steering = compute_delay_steering(1e-6 * CANDIDATE_DELAYS_US, frequencies_hz).T
    signature_us: list[int] = CANDIDATE_DELAYS_US[
        (steering @ coherence[:, :, 0]).real.argmax(axis=0)
    ].tolist()
    shift = find_channel_rotation(segment, signature_us, 2 * MIN_COHERENCE_MARGIN)
    return signature_us if shift == 0 else None


def find_channel_rotation(
    segment: Segment, signature_us: Sequence[float], min_margin: float = MIN_COHERENCE_MARGIN
) -> int | None:
    """By how many slots the microphones are rotated, or None if the noise does not tell."""
    coherence, frequencies_hz = _compute_noise_coherence(segment)
    rotations = [np.roll(signature_us, shift) for shift in range(len(signature_us))]
    delays_us = np.array(rotations)[:, segment.microphones]
    steering = compute_delay_steering(-1e-6 * delays_us, frequencies_hz)
    power = np.einsum("bri,bij,brj->r", steering.conj(), coherence, steering).real
    channel_count = len(segment.microphones)
    scores = power / (len(frequencies_hz) * channel_count * (channel_count - 1))
    return int(scores.argmax()) if np.diff(np.sort(scores))[-1] >= min_margin else None


def _compute_noise_coherence(segment: Segment) -> tuple[ComplexArray, FloatArray]:
    """The complex coherence (bins, channels, channels) within BAND_HZ, and its frequencies."""
    band = slice(*np.searchsorted(segment.stft.frequencies_hz, BAND_HZ))
    covariance = segment.noise_covariance[band]
    amplitudes = np.sqrt(get_channel_powers(covariance))
    coherence = covariance / (amplitudes[:, :, None] * amplitudes[:, None, :])
    return coherence, segment.stft.frequencies_hz[band]
