"""The housing model against the exact pressure on a rigid sphere (Rayleigh's series)."""

import numpy as np
import pytest
from scipy import special

from aed_daemon.spatial.array_geometry import make_unit_vectors
from aed_daemon.spatial.steering import (
    SPEED_OF_SOUND,
    compute_free_steering,
    compute_housing_steering,
)

DIRECTIONS = make_unit_vectors(np.arange(0.0, 360, 15), 15.0)


def compute_sphere_response(cosines, size):
    """`size` is the wavenumber times the radius."""
    orders = np.arange(40)[:, None, None]
    slopes = special.spherical_jn(orders, size, True) - 1j * special.spherical_yn(
        orders, size, True
    )
    return (1j**orders * (2 * orders + 1) * special.eval_legendre(orders, cosines) / slopes).sum(0)


def compute_similarity(first, second):
    norms = np.linalg.norm(first, axis=0) * np.linalg.norm(second, axis=0)
    return np.mean(np.abs(np.vecdot(first, second, axis=0) / norms) ** 2)


@pytest.mark.parametrize("radius_m", [0.04, 0.09])
@pytest.mark.parametrize("frequency_hz", [1000.0, 3000.0])
def test_housing_steering_fits_a_rigid_sphere(radius_m, frequency_hz):
    normals = make_unit_vectors(np.arange(0.0, 360, 45))
    size = 2 * np.pi * frequency_hz * radius_m / SPEED_OF_SOUND
    exact = compute_sphere_response(normals @ DIRECTIONS.T, size)
    housing, free_field = (
        compute_similarity(
            exact, compute_steering(radius_m * normals + 0.3, DIRECTIONS, np.r_[frequency_hz])[0]
        )
        for compute_steering in (compute_housing_steering, compute_free_steering)
    )
    assert housing > max(free_field, 0.9)
