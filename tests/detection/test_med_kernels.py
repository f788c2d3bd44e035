"""The MED's loops, against array expressions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aed_daemon.detection import med_kernels

pytestmark = pytest.mark.kernels

SHAPES = st.tuples(st.integers(1, 20), st.integers(1, 6), st.integers(2, 9))


@given(SHAPES)
def test_only_valid_windows_above_the_threshold_have_excess_power(shape):
    rng = np.random.default_rng(shape)
    windows, is_valid = rng.exponential(size=shape), rng.random(shape) < 0.8
    hold, unit_powers = rng.uniform(2, 5, shape[1:]), rng.random(shape[2])
    excess, snrs, is_raised = np.empty(shape[:2]), np.empty(shape[0]), np.empty(shape[0], bool)
    med_kernels.measure_excess(windows, is_valid, hold, unit_powers, 2, excess, snrs, is_raised)
    is_held = (windows > hold) & is_valid
    np.testing.assert_allclose(excess, ((windows - 1) * unit_powers * is_held).max(axis=2))
    np.testing.assert_array_equal(snrs, windows[:, :3][:, -1, :2].max(axis=1))
    np.testing.assert_array_equal(is_raised, is_held[:, :3, :2].any(axis=(1, 2)))
    assert med_kernels.has_crossing(windows, hold) == (windows > hold).any()
    med_kernels.find_peak_powers(windows[:, 0], unit_powers[:2], snrs)
    np.testing.assert_allclose(snrs, ((windows[:, 0] - 1) * unit_powers)[:, :2].max(axis=1))


def test_a_window_is_valid_once_it_starts_after_the_recovery_from_a_rotation():
    noise_energies, is_valid = np.ones(12), np.empty((12, 3, 2), bool)
    noise_energies[[0, 4]] = 0.5  # Frame 0 precedes `first_frame`.
    assert med_kernels.mask_rotations(np.ones(12), -noise_energies, 0.8, 1, -99, 2, is_valid) == 4
    for level, first_valid_frame in enumerate((8, 9, 11)):
        assert np.flatnonzero(~is_valid[:, level, 1]).tolist() == list(range(4, first_valid_frame))
