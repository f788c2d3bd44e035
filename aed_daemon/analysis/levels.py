"""The power of a sound, apart from that of the noise under it."""

import numpy as np

from aed_daemon.dsp.covariance import compute_spatial_covariance, sum_channel_powers
from aed_daemon.dsp.noise_model import smooth_half_octaves
from aed_daemon.dsp.segment import Segment
from aed_daemon.dsp.stft import db_to_power, seconds_to_frames

BLOCK_FRAMES = seconds_to_frames(0.043)
# Noise stays this close to its model in a half octave: over one block, and over a whole event.
MAX_BLOCK_RATIO, MAX_EVENT_RATIO = db_to_power(4), db_to_power(1)
# A mean excess below this fraction of the noise is estimation error.
MIN_SNR = db_to_power(-30)
# The SNR of an event that holds no sound. Even a sound in the weakest band is above it.
NO_SOUND_SNR_DB = -60.0


def estimate_signal_power(segment: Segment) -> float:
    """The mean on one channel, or 0 if `segment` holds only noise.

    Where the model is above the real noise, as under automatic gain control, the plain difference
    of the powers is too low. So the bands and blocks that exceed the model give lower bounds.
    """
    noise = smooth_half_octaves(segment.noise_psd.mean(axis=0))
    power = sum_channel_powers(segment.spectrum) / len(segment.spectrum)
    starts = np.arange(0, len(power), BLOCK_FRAMES)
    lengths = np.diff(starts, append=len(power))
    blocks = smooth_half_octaves(np.add.reduceat(power, starts) / lengths[:, None])
    mean = lengths @ blocks / len(power)
    block_excess = np.sum(blocks - noise, axis=1, where=blocks > MAX_BLOCK_RATIO * noise)
    total_excess = np.sum(mean - noise)
    lower_bounds = (
        total_excess if total_excess > MIN_SNR * noise.sum() else 0,
        np.sum(mean - noise, where=mean > MAX_EVENT_RATIO * noise),
        lengths @ block_excess / len(power),
    )
    return float(max(lower_bounds)) or _estimate_power_in_null(segment)


def _estimate_power_in_null(segment: Segment) -> float:
    """The power of a sound that shows only when the noise's direction is nulled."""
    covariance = compute_spatial_covariance(segment.spectrum)
    energies = np.linalg.solve(segment.noise_covariance, covariance).trace(axis1=1, axis2=2).real
    ratios = smooth_half_octaves(energies / len(segment.spectrum))
    null_psd = np.linalg.eigvalsh(segment.noise_covariance)[:, 0]
    return float(np.sum((ratios - 1) * null_psd, where=ratios > MAX_EVENT_RATIO))
