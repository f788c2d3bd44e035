"""Time-frequency masks from directions, and the MVDR beamformer that a mask defines.

The masks are the posteriors of a complex angular central Gaussian mixture (Ito, Araki and
Nakatani, 2016), whose components are confined to their sources' activity (Boeddeker et al., 2018).
The covariances come from the steering vectors alone: fitting them by EM doubles the cost, and
measured no better than pooling the evidence of neighbouring bins.

Spectra are (channels, frames, bins), up to the Nyquist frequency of SAMPLE_RATE.
"""

from functools import lru_cache

import numpy as np

from aed_daemon.array_types import BoolArray, ComplexArray, FloatArray
from aed_daemon.dsp.covariance import (
    apply_matrices,
    compute_loaded_inverse,
    compute_quadratic_forms,
    compute_weighted_covariance,
)
from aed_daemon.dsp.stft import compute_power
from aed_daemon.spatial.array_geometry import ArrayGeometry
from aed_daemon.spatial.steering import SPEED_OF_SOUND, compute_free_steering

SAMPLE_RATE = 16_000
# The model of a source: a plane wave, a diffuse field and uncorrelated sensor noise.
DIFFUSE_POWER, SENSOR_POWER = 0.45, 0.015
# Each cell also gets this multiple of the mean evidence in its band of this many bins.
POOLED_WEIGHT, POOLED_BIN_COUNT = 3, 8
# Diagonal loading of the MVDR, relative to the interference's and to the target's power.
INTERFERENCE_LOADING, TARGET_LOADING = 1e-3, 5e-5


def estimate_target_mask(
    spectrum: ComplexArray,
    presence: FloatArray,
    activity: BoolArray,
    directions: FloatArray,
    geometry: ArrayGeometry,
) -> FloatArray:
    """The first source's (frames, bins) posterior.

    `presence` is the probability that a cell holds any source, and `activity` is (sources, frames).
    """
    channel_count, _, bin_count = spectrum.shape
    inverse, frequencies_hz = _invert_diffuse_coherence(geometry, bin_count)
    steering = compute_free_steering(geometry.positions, directions, frequencies_hz)
    steering = steering.transpose(1, 2, 0)
    # For the covariance R + a a^H, the inverse and the determinant have closed forms.
    determinants = 1 + compute_quadratic_forms(inverse, steering)[:, None]
    filters = apply_matrices(inverse, steering).conj().transpose(2, 1, 0)
    explained = compute_power(apply_matrices(filters, spectrum))
    explained /= determinants * (compute_quadratic_forms(inverse, spectrum) + 1e-30)
    scores = -channel_count * np.log(np.maximum(1 - explained, 1e-6))
    starts = np.arange(0, bin_count, POOLED_BIN_COUNT)
    pooled = np.add.reduceat(scores * presence, starts, axis=2)
    pooled *= POOLED_WEIGHT / POOLED_BIN_COUNT
    scores += np.repeat(pooled, POOLED_BIN_COUNT, axis=2)[:, :, :bin_count]
    scores -= np.log(determinants)
    likelihoods = np.exp(scores - scores.max(axis=0)) + 1e-20
    masks = likelihoods * activity[:, :, None]
    masks /= masks.sum(axis=0) + 1e-30
    # Each source's share of a frame is its prior there.
    likelihoods *= (((masks * presence).mean(axis=2) + 0.01) * activity)[:, :, None]
    return np.asarray(likelihoods[0] / (likelihoods.sum(axis=0) + 1e-30))


def compute_mvdr_weights(
    spectrum: ComplexArray, power: FloatArray, mask: FloatArray, active_fraction: float
) -> ComplexArray:
    """(channels, bins), distortionless at channel 0. The target sounds in `active_fraction`.

    `power` and `mask` are (frames, bins). Loud cells count for less than their power, so that a few
    errors of the mask do not dominate.
    """
    channel_count = len(spectrum)
    # The inverse cube root. numpy vectorizes these two functions, but not `cbrt`.
    compression = np.exp(np.log(power / (power.mean(axis=0) + 1e-30) + 1e-12) / -3)
    interference = compute_weighted_covariance(spectrum, (1 - mask) * active_fraction * compression)
    # The first column of the target's covariance is its relative transfer function, scaled.
    steering = (spectrum * (spectrum[0].conj() * (mask * compression**2))).sum(axis=1)
    target_power = steering[0].real
    diagonal = np.einsum("kcc->ck", interference)  # a view
    diagonal += TARGET_LOADING * channel_count * target_power
    inverse = compute_loaded_inverse(interference, INTERFERENCE_LOADING)
    weights = apply_matrices(inverse, steering[:, None])[:, 0]
    gains = (steering.conj() * weights).real.sum(axis=0)
    return np.asarray(weights * (target_power / (gains + 1e-30)))


@lru_cache(maxsize=4)
def _invert_diffuse_coherence(
    geometry: ArrayGeometry, bin_count: int
) -> tuple[ComplexArray, FloatArray]:
    """The (bins, channels, channels) inverse covariance of the diffuse field and the sensor noise,
    and the (bins,) frequencies."""
    points = geometry.positions
    frequencies_hz = np.linspace(0, SAMPLE_RATE / 2, bin_count)
    delays_s = np.linalg.norm(points[:, None] - points, axis=2) / SPEED_OF_SOUND
    coherence = np.sinc(2 * frequencies_hz[:, None, None] * delays_s)
    inverse = compute_loaded_inverse(DIFFUSE_POWER * coherence, SENSOR_POWER / DIFFUSE_POWER)
    return inverse, frequencies_hz
