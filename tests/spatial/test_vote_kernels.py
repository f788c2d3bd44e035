"""The votes and the signatures, against their definitions in double precision."""

import numpy as np
import pytest
from scipy.ndimage import maximum_filter1d

from aed_daemon.dsp.stft import Stft
from aed_daemon.spatial import direction_votes, vote_kernels
from aed_daemon.spatial.array_geometry import ArrayGeometry
from aed_daemon.spatial.direction_votes import VOTES, DirectionScorer
from aed_daemon.spatial.signatures import Signature
from tests.support.signals import generate_complex_noise

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize(("channel_count", "sample_rate"), [(2, 8000), (5, 16_000), (16, 48_000)])
def test_log_ratios_are_those_of_the_angular_gaussian(rng, channel_count, sample_rate):
    geometry, stft = ArrayGeometry(rng.uniform(-0.1, 0.1, (channel_count, 3))), Stft(sample_rate)
    factors = generate_complex_noise(rng, (stft.bin_count, channel_count, channel_count))
    noise = factors @ factors.conj().mT
    spectrum = np.zeros((channel_count, 8, stft.bin_count), np.complex64)
    bins = np.array([5, 20, 33])
    cells = 100 * generate_complex_noise(rng, (3, channel_count))
    spectrum[:, 6, bins] = cells.T
    [votes] = DirectionScorer(geometry, stft, noise).compute_votes(spectrum)

    band = direction_votes._select_bins(stft)
    assert (votes.bins + band.start).tolist() == bins.tolist()
    parts, prior, _ = direction_votes._make_grid(geometry, stft)
    steering = parts[votes.bins, :channel_count] + 1j * parts[votes.bins, channel_count:]
    loading = VOTES.diagonal_loading * np.einsum("kcc->k", noise[bins]).real / channel_count
    loaded = noise[bins] + loading[:, None, None] * np.eye(channel_count)
    columns = np.linalg.solve(np.linalg.cholesky(loaded), np.dstack((cells, steering)))
    columns /= np.linalg.norm(columns, axis=1, keepdims=True)
    cosines = np.abs(columns[:, :, :1].conj().mT @ columns[:, :, 1:])
    similarities = (prior * cosines**2).reshape(votes.similarities.shape)
    np.testing.assert_allclose(votes.similarities, similarities, atol=1e-4)
    concentrations = np.linspace(*VOTES.concentrations, band.stop - band.start)[votes.bins, None]
    densities = (1 - concentrations) / (1 - concentrations * similarities.max(1)) ** channel_count
    ratios = densities / (0.5 + 0.75 * densities.mean(axis=1, keepdims=True))
    expected = np.log1p(VOTES.source_prior * (ratios - 1))
    np.testing.assert_allclose(votes.log_ratios, expected, atol=1e-3)


def test_selected_cells_exceed_their_past_and_their_neighbours_leakage(rng):
    powers, is_selected = rng.lognormal(0, 3, (30, 21)).astype(np.float32), np.ones((27, 21), bool)
    vote_kernels.keep_rising_cells(powers, np.array([1, 3]), 2, is_selected)
    vote_kernels.drop_leakage_cells(powers[3:], np.float32([0.5, 0.1]), 0.01, is_selected)
    limits = [2 * powers[2:-1], 2 * powers[:-3]]
    for width, ratio in (3, 0.5), (5, 0.1), (99, 0.01):
        limits.append(ratio * maximum_filter1d(powers[3:], width))
    np.testing.assert_array_equal(is_selected, powers[3:] > np.max(limits, axis=0))


def test_a_signature_explains_its_own_vector_at_any_phase_until_it_has_decayed(rng):
    own, other = np.linalg.qr(generate_complex_noise(rng, (4, 2))).Q.T
    vectors, signature = np.array([own, -own, 1j * own, other]), Signature(4)
    for cell in range(2):
        signature.add_cell(vectors, cell, 7)
    assert [signature.explains_cell(vectors, cell, 7, 1) for cell in (2, 3)] == [True, False]
    assert not signature.explains_cell(vectors, 2, 8, 1)
    signature.decay_rows(10)
    assert not signature.explains_cell(vectors, 2, 7, 1)
