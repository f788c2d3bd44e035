"""The spectrum kernels, against einsum and LAPACK in double precision."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aed_daemon.dsp import covariance
from tests.support.signals import generate_complex_noise

pytestmark = pytest.mark.kernels

SHAPES = st.tuples(st.integers(1, 17), st.integers(0, 9), st.integers(1, 40))


def make_inputs(shape):
    """A slice of a larger spectrum, as a ring buffer gives, and Hermitian matrices."""
    rng, (channel_count, frame_count, bin_count) = np.random.default_rng(shape), shape
    buffer = generate_complex_noise(rng, (channel_count, frame_count + 2, bin_count + 3))
    factors = generate_complex_noise(rng, (bin_count, channel_count, 2))
    return buffer[:, 1:-1], factors @ factors.conj().mT


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max(initial=0))


@given(SHAPES)
def test_products_and_covariances_equal_einsum(shape):
    spectrum, matrices = make_inputs(shape)
    low = spectrum[:, :, : shape[2]].astype(complex)
    weights = np.abs(low[0])
    assert_close(
        covariance.apply_matrices(matrices[:, :2], spectrum),
        np.einsum("krc,ctk->rtk", matrices[:, :2], low),
    )
    assert_close(
        covariance.compute_quadratic_forms(matrices, spectrum),
        np.einsum("rtk,krc,ctk->tk", low.conj(), matrices, low),
    )
    assert_close(
        covariance.compute_weighted_covariance(spectrum, weights),
        np.einsum("tk,rtk,ctk->krc", weights, low, low.conj()),
    )
    assert_close(covariance.sum_channel_powers(low), np.linalg.norm(low, axis=0) ** 2)


@given(SHAPES, st.sampled_from([1e-3, 0.03, 1.0]), st.sampled_from([1e-20, 1.0, 1e12]))
def test_the_loaded_inverse_of_singular_matrices_equals_lapack(shape, loading, scale):
    matrices = scale * make_inputs(shape)[1]
    powers = np.trace(matrices, axis1=1, axis2=2).real[:, None, None] / shape[0]
    expected = np.linalg.inv(matrices + loading * powers * np.eye(shape[0])) * powers
    actual = covariance.compute_loaded_inverse(matrices, loading) * powers
    np.testing.assert_allclose(actual, expected, atol=2e-3 * np.abs(expected).max())


def test_matrices_for_other_channels_are_refused():
    spectrum, matrices = make_inputs((3, 2, 5))
    with pytest.raises(AssertionError):
        covariance.apply_matrices(matrices, spectrum[:2])
