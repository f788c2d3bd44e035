import numpy as np
import pytest

from aed_daemon.dsp.noise_model import compute_cutoff_floor
from aed_daemon.dsp.stft import Stft, power_to_db
from aed_daemon.noise.stationary_estimator import StationaryEstimator

FRAME_COUNT = 192
ALL_FRAMES = np.ones(FRAME_COUNT, bool)


def generate_spectrum(rng, level_db):
    audio = 10 ** (level_db / 20) * rng.standard_normal((3, (FRAME_COUNT + 1) * 256), np.float32)
    return Stft(48_000).compute_spectrum(audio)


def get_level_db(estimator):
    model = estimator.model
    return power_to_db(model.psd[model.channels].sum(axis=1).mean())


@pytest.fixture
def estimator(rng):
    return StationaryEstimator(generate_spectrum(rng, -50), np.arange(3))


def test_initial_model_excludes_a_sound_that_fills_most_frames(rng):
    spectrum = generate_spectrum(rng, -50)
    spectrum[:, 20:150] *= 30
    assert get_level_db(StationaryEstimator(spectrum, np.arange(3))) == pytest.approx(-50, abs=0.3)


def test_update_uses_only_nonzero_noise_frames(estimator, rng):
    spectrum = generate_spectrum(rng, -50)
    spectrum[:, :60] *= 100
    spectrum[:, 120:] = 0
    estimator.update_model(spectrum, np.arange(FRAME_COUNT) >= 60)
    assert estimator.model.frame_count > FRAME_COUNT
    assert get_level_db(estimator) == pytest.approx(-50, abs=0.1)


@pytest.mark.parametrize(("level_db", "expected_db"), [(-47, -48.8), (-60, -60)])
def test_a_rise_is_averaged_and_a_fall_replaces_the_model(estimator, rng, level_db, expected_db):
    estimator.update_model(generate_spectrum(rng, level_db), ALL_FRAMES)
    assert get_level_db(estimator) == pytest.approx(expected_db, abs=0.2)


def test_restoring_a_model_undoes_a_reinitialization_but_not_a_channel_failure(estimator, rng):
    original = estimator.model
    estimator.reinitialize_model(generate_spectrum(rng, -20))
    estimator.remove_failed_channels(np.array([0, 2]))
    assert get_level_db(estimator) == pytest.approx(-20, abs=0.2)
    estimator.restore_model(original)
    assert get_level_db(estimator) == pytest.approx(-50, abs=0.2)
    assert estimator.model.channels.tolist() == [0, 2]


@pytest.mark.parametrize(("noise_frames", "expected"), [(40, [0]), (120, [0, 1, 2])])
def test_a_recovered_channel_needs_half_a_second_of_noise(estimator, rng, noise_frames, expected):
    estimator.remove_failed_channels(np.array([0]))
    is_noise = np.arange(FRAME_COUNT) < noise_frames
    estimator.add_recovered_channels(np.arange(3), generate_spectrum(rng, -50), is_noise)
    assert estimator.model.channels.tolist() == expected


def test_noise_runs_restart_after_each_excluded_range(estimator):
    for start, stop in ((0, 2), (5, 6), (4, 7), (9, 10)):
        estimator.exclude_frames(start, stop)
    assert estimator.count_noise_runs(0, 12).tolist() == [0, 0, 1, 2, 0, 0, 0, 1, 2, 0, 1, 2]


def test_cutoff_floor_covers_a_codec_shelf_but_not_a_slope_or_a_tone():
    shelf = np.r_[np.ones(170), np.full(15, 0.1), np.full(72, 1e-6)]
    assert np.flatnonzero(compute_cutoff_floor(shelf)).tolist() == list(range(170, 257))
    slope = np.arange(1.0, 258) ** -4
    slope[60:63] = 1
    assert not compute_cutoff_floor(slope).any()
