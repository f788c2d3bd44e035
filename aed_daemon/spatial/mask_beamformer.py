"""Time-frequency masks from directions, and the MVDR beamformer that a mask defines.

The masks are the posteriors of a complex angular central Gaussian mixture (Ito, Araki and
Nakatani, 2016), whose components are confined to their sources' activity (Boeddeker et al., 2018).
The covariances come from the steering vectors alone: fitting them by EM doubles the cost, and
measured no better than pooling the evidence of neighbouring bins.

Spectra are (bins, channels, frames), up to the Nyquist frequency of SAMPLE_RATE.
"""

from functools import lru_cache

import numpy as np

from aed_daemon.array_types import BoolArray, ComplexArray, FloatArray
from aed_daemon.dsp.covariance import compute_inner_products, sum_outer_products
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
    """The first source's (bins, frames) posterior.

    `presence` is the probability that a cell holds any source, and `activity` is (sources, frames).
    """
    bin_count, channel_count, _ = spectrum.shape
    whitener, frequencies_hz = _make_diffuse_whitener(geometry, bin_count)
    steering = compute_free_steering(geometry.positions, directions, frequencies_hz)
    steering = _multiply_real(whitener, steering)
    whitened = _multiply_real(whitener, spectrum)
    # For the covariance I + a a^H, the inverse and the determinant have closed forms.
    determinants = 1 + np.vecdot(steering, steering, axis=1).real.T[:, :, None]
    explained = np.ascontiguousarray(compute_power(steering.mT.conj() @ whitened).swapaxes(0, 1))
    explained /= determinants * (compute_inner_products(whitened, whitened) + 1e-30)
    scores = -channel_count * np.log(np.maximum(1 - explained, 1e-6))
    starts = np.arange(0, bin_count, POOLED_BIN_COUNT)
    pooled = np.add.reduceat(scores * presence, starts, axis=1)
    pooled *= POOLED_WEIGHT / POOLED_BIN_COUNT
    scores += np.repeat(pooled, POOLED_BIN_COUNT, axis=1)[:, :bin_count]
    scores -= np.log(determinants)
    likelihoods = np.exp(scores - scores.max(axis=0)) + 1e-20
    masks = likelihoods * activity[:, None]
    masks /= masks.sum(axis=0) + 1e-30
    # Each source's share of a frame is its prior there.
    likelihoods *= (((masks * presence).mean(axis=1) + 0.01) * activity)[:, None]
    return np.asarray(likelihoods[0] / (likelihoods.sum(axis=0) + 1e-30))


def compute_mvdr_weights(
    spectrum: ComplexArray, power: FloatArray, mask: FloatArray, active_fraction: float
) -> ComplexArray:
    """(bins, channels), distortionless at channel 0. The target sounds in `active_fraction`.

    `power` and `mask` are (bins, frames). Loud cells count for less than their power, so that a few
    errors of the mask do not dominate.
    """
    channel_count = spectrum.shape[1]
    compression = 1 / np.cbrt(power / (power.mean(axis=1, keepdims=True) + 1e-30) + 1e-12)
    interference = sum_outer_products(spectrum, (1 - mask) * active_fraction * compression)
    # The first column of the target's covariance is its relative transfer function, scaled.
    steering = spectrum @ (spectrum[:, 0].conj() * (mask * compression**2))[:, :, None]
    target_power = steering[:, 0].real
    loading = INTERFERENCE_LOADING / channel_count * np.einsum("kcc->k", interference).real[:, None]
    loading += TARGET_LOADING * channel_count * target_power + 1e-30
    interference += loading[:, None] * np.eye(channel_count, dtype=np.float32)
    weights = np.linalg.solve(interference, steering)
    gains = np.vecdot(steering, weights, axis=1).real
    return np.asarray(weights[:, :, 0] * (target_power / (gains + 1e-30)))


def _multiply_real(matrices: FloatArray, vectors: ComplexArray) -> ComplexArray:
    """A real matrix product on both parts is several times faster than a complex one."""
    return np.asarray(matrices @ vectors.view(np.float32)).view(np.complex64)


@lru_cache(maxsize=4)
def _make_diffuse_whitener(
    geometry: ArrayGeometry, bin_count: int
) -> tuple[FloatArray, FloatArray]:
    """The (bins, channels, channels) whitener of the diffuse field and the sensor noise, and the
    (bins,) frequencies."""
    points = geometry.positions
    frequencies_hz = np.linspace(0, SAMPLE_RATE / 2, bin_count)
    delays_s = np.linalg.norm(points[:, None] - points, axis=2) / SPEED_OF_SOUND
    coherence = np.sinc(2 * frequencies_hz[:, None, None] * delays_s)
    factor = np.linalg.cholesky(DIFFUSE_POWER * coherence + SENSOR_POWER * np.eye(len(points)))
    return np.linalg.inv(factor).astype(np.float32), frequencies_hz
