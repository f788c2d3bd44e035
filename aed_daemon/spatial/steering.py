"""Steering vectors: (frequencies, microphones, directions) responses to plane waves.

`positions` is (microphones, 3) in metres, and `directions` is (directions, 3) unit vectors.
"""

import numpy as np

from aed_daemon.array_types import ComplexArray, FloatArray

SPEED_OF_SOUND = 343.0


def compute_delay_steering(leads_s: FloatArray, frequencies_hz: FloatArray) -> ComplexArray:
    """(frequencies, *leads_s.shape): the response of a signal that arrives `leads_s` early."""
    phases = np.multiply.outer(2 * np.pi * frequencies_hz, leads_s).astype(np.float32)
    return np.asarray(np.cos(phases) + 1j * np.sin(phases))


def compute_free_steering(
    positions: FloatArray, directions: FloatArray, frequencies_hz: FloatArray
) -> ComplexArray:
    return compute_delay_steering(positions @ directions.T / SPEED_OF_SOUND, frequencies_hz)


def compute_housing_steering(
    positions: FloatArray, directions: FloatArray, frequencies_hz: FloatArray
) -> ComplexArray:
    """Each microphone lies on a rigid sphere around the array's centre.

    The path around the sphere and its shadow filter are those of Brown and Duda (1998).
    """
    offsets = positions - positions.mean(axis=0)
    radii = np.linalg.norm(offsets, axis=1, keepdims=True) + 1e-9
    angles = np.arccos(np.clip(offsets / radii @ directions.T, -1, 1))
    phases = 2j * np.pi / SPEED_OF_SOUND * frequencies_hz[:, None, None] * radii
    shadows = (2 + (1.05 + 0.95 * np.cos(1.2 * angles)) * phases) / (2 + phases)
    leads = np.where(angles < np.pi / 2, np.cos(angles), np.pi / 2 - angles)
    return np.asarray(
        shadows * compute_delay_steering(radii * leads / SPEED_OF_SOUND, frequencies_hz),
        np.complex64,
    )
