"""The suppressor's loops, against SciPy and array expressions."""

import numpy as np
import pytest
from scipy.signal import lfilter

from aed_daemon.frontend import echo_kernels
from tests.support.signals import generate_complex_noise

pytestmark = pytest.mark.kernels


def test_reverberation_is_a_one_pole_filter_across_calls(rng):
    powers, state = rng.random((9, 21), np.float32), np.zeros(21, np.float32)
    expected = powers + lfilter([0.1 * 0.5], [1, -0.9], powers, axis=0)
    for part in np.split(powers, [2]):
        echo_kernels.add_reverberation(part, state, 0.1, 0.5)
    np.testing.assert_allclose(powers, expected, 1e-5)


@pytest.mark.parametrize("channel_count", [1, 6])
def test_projections_and_phase_agreement(rng, channel_count):
    spectrum, signature = np.split(generate_complex_noise(rng, (channel_count, 5, 21)), [4], 1)
    echo_kernels.add_projections(signature, spectrum, projections := np.zeros_like(spectrum))
    expected = np.einsum("rok,cok,ctk->rtk", signature, signature.conj(), spectrum)
    np.testing.assert_allclose(projections, expected, atol=1e-4)
    mask, phases = rng.random((4, 21)) < 0.7, np.angle(spectrum)
    echo_kernels.sum_phase_agreement(spectrum, mask, 3, agreement := np.empty(4))
    cosines = np.cos(phases[..., 3:] - phases[..., :-3]) * (mask[:, 3:] & mask[:, :-3])
    np.testing.assert_allclose(agreement, cosines.sum(axis=(0, 2)), atol=1e-4)
