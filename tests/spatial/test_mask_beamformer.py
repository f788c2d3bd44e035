"""Masks and MVDR weights, on cells that each hold one of two plane waves."""

import numpy as np
import pytest

from aed_daemon.dsp.stft import compute_power
from aed_daemon.spatial.array_geometry import get_array_geometry, make_unit_vectors
from aed_daemon.spatial.mask_beamformer import compute_mvdr_weights, estimate_target_mask
from tests.support.signals import GEOMETRY_SETTINGS

pytestmark = pytest.mark.kernels

GEOMETRY = get_array_geometry(GEOMETRY_SETTINGS.array, tuple(range(6)))
DIRECTIONS = make_unit_vectors(np.array([20.0, -110.0]))
BIN_COUNT, FRAME_COUNT = 129, 80
LEADS_S = GEOMETRY.positions @ DIRECTIONS.T / 343
STEERING = np.exp(2j * np.pi * np.linspace(0, 8000, BIN_COUNT)[:, None, None] * LEADS_S)


@pytest.fixture
def scene(rng):
    """The (channels, frames, bins) spectrum, and which (frames, bins) hold the target."""
    is_target = np.repeat(rng.random((17, FRAME_COUNT)) < 0.5, 8, axis=0)[:BIN_COUNT]
    amplitudes = np.exp(2j * np.pi * rng.random(is_target.shape))
    spectrum = STEERING @ np.stack((amplitudes * is_target, amplitudes * ~is_target), axis=1)
    spectrum += 0.01 * rng.standard_normal(spectrum.shape)
    return spectrum.transpose(1, 2, 0).astype(np.complex64), is_target.T


def test_the_mask_marks_the_targets_cells_while_both_sources_are_active(scene):
    spectrum, is_target = scene
    activity = np.ones((2, FRAME_COUNT), bool)
    activity[1, :10] = False
    mask = estimate_target_mask(spectrum, np.ones(is_target.shape), activity, DIRECTIONS, GEOMETRY)
    assert np.mean((mask > 0.5)[10:, 8:] == is_target[10:, 8:]) > 0.99
    assert mask[:10] == pytest.approx(1, abs=1e-3)


def test_the_weights_keep_the_target_as_channel_0_has_it_and_cancel_the_other_source(scene):
    spectrum, is_target = scene
    weights = compute_mvdr_weights(
        spectrum, compute_power(spectrum).sum(axis=0), 1.0 * is_target, 1
    )
    gains = (weights.conj().T[:, None] @ STEERING)[8:, 0]
    np.testing.assert_allclose(gains[:, 0], STEERING[8:, 0, 0], atol=0.03)
    assert np.abs(gains[:, 1]).max() < 0.03
