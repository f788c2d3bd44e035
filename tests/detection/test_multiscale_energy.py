import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter
from scipy.stats import chi2

from aed_daemon.config.schema import DetectorSettings
from aed_daemon.detection.cfar_thresholds import CfarThresholds
from aed_daemon.detection.multiscale_energy import MultiscaleEnergy
from aed_daemon.dsp.chi_squared import compute_chi_squared_threshold, compute_degrees_of_freedom
from aed_daemon.dsp.noise_model import NoiseModel
from aed_daemon.dsp.stft import Stft, compute_power
from aed_daemon.noise.prewhitening import BandLayout, Prewhitener

STFT = Stft(48_000)
BANDS = BandLayout(STFT.bin_count)


def generate_noise_spectrum(rng, seconds, pole):
    noise = lfilter([1], [1, -pole], rng.standard_normal(seconds * 48_000))
    return STFT.compute_spectrum(noise[None].astype(np.float32))


def compute_whitened_windows(rng, seconds, pole, gain=1.0):
    """(steps, levels, plain columns), whitened by what was learnt from other noise."""
    whitener = Prewhitener(BANDS, NoiseModel.from_noise(generate_noise_spectrum(rng, 60, pole)))
    energies = whitener.compute_channel_energies(
        gain * generate_noise_spectrum(rng, seconds, pole)
    )[0]
    pyramid = MultiscaleEnergy(4, energies.shape[1], len(energies))
    pyramid.append_energies(energies)
    return pyramid.get_window_energies(8, len(energies))


@pytest.mark.kernels
@given(st.lists(st.integers(1, 40), min_size=1, max_size=60), st.integers(0, 2**40))
def test_the_incremental_pyramid_equals_a_brute_force_one(sizes, first):
    energies = np.random.default_rng(len(sizes)).exponential(size=(sum(sizes), 2))
    padded = np.r_[np.zeros((512, 2)), energies]
    pyramid, at = MultiscaleEnergy(10, 2, 40, first), 0
    for size in sizes:
        pyramid.append_energies(energies[at : at + size])
        at += size
        expected = [padded[512 + at - 2**level : 512 + at].mean(axis=0) for level in range(10)]
        np.testing.assert_allclose(
            pyramid.get_window_energies(first + at - size, first + at)[-1], expected
        )


def test_the_pyramid_stays_precise_after_huge_energies():
    pyramid = MultiscaleEnergy(10, 1, 100)
    for energy in [1e15] * 20 + [1.001] * 30:
        pyramid.append_energies(np.full((100, 1), energy))
    np.testing.assert_allclose(pyramid.get_window_energies(4999, 5000), 1.001)


def test_the_threshold_is_the_exact_one_and_not_the_gaussian_382_99():
    assert 256 * compute_chi_squared_threshold(256, 1e-8) == pytest.approx(403.93, abs=0.01)


@pytest.mark.parametrize("pole", [0.0, 0.9])
def test_false_alarms_on_gaussian_noise_come_at_the_set_rate(rng, pole):
    windows = compute_whitened_windows(rng, 400, pole)[:, :, BANDS.broadband_column]
    limits = [
        compute_chi_squared_threshold(compute_degrees_of_freedom(2**level, 256), 1e-3)
        for level in range(4)
    ]
    rates = (windows > limits).mean(axis=0)
    assert np.all((rates > 0.6e-3) & (rates < 1.7e-3)), rates


@pytest.mark.parametrize("snr", [0.15, 0.25, 0.4])
def test_detection_probability_follows_equation_5(rng, snr):
    windows = compute_whitened_windows(rng, 40, 0.9, np.float32(np.sqrt(1 + snr)))[
        :, :, BANDS.broadband_column
    ]
    for level in range(3):
        freedom = compute_degrees_of_freedom(2**level, 256)
        limit = compute_chi_squared_threshold(freedom, 1e-3)
        expected = chi2.sf(freedom * limit / (1 + snr), freedom)
        assert (windows[:, level] > limit).mean() == pytest.approx(expected, abs=0.04)


def test_degrees_of_freedom_match_the_measured_spread_of_a_narrow_band(rng):
    band = compute_power(generate_noise_spectrum(rng, 100, 0.0))[0, :, 20:23].sum(axis=1)
    windows = np.convolve(band, np.ones(4), "valid")
    assert 2 * windows.mean() ** 2 / windows.var() == pytest.approx(
        compute_degrees_of_freedom(4, 3), 0.05
    )


@pytest.mark.parametrize("sensitivity", [0.0, 0.5, 1.0])
def test_thresholds_follow_the_spread_but_never_go_below_the_theory(rng, sensitivity):
    shape = 200, 10, len(BANDS.column_bins)
    steady, restless = (
        CfarThresholds(DetectorSettings(sensitivity=sensitivity), BANDS, 1) for _ in range(2)
    )
    for _ in range(60):
        steady.update_statistics(np.ones(shape), np.ones(shape, bool))
        restless.update_statistics(rng.lognormal(0, 0.5, shape), np.ones(shape, bool))
    assert np.all(steady.onset >= steady.single_channel)
    assert np.all(
        restless.onset[:, BANDS.broadband_column] > 1.2 * steady.onset[:, BANDS.broadband_column]
    )
