"""Direction votes and the tracker, on plane waves in white noise."""

import numpy as np
import pytest

from aed_daemon.dsp.covariance import COVARIANCE_BINS
from aed_daemon.dsp.stft import Stft
from aed_daemon.spatial.array_geometry import get_array_geometry, wrap_degrees
from aed_daemon.spatial.array_rotation import make_yaw_rotation
from aed_daemon.spatial.direction_votes import AZIMUTH_STEP_DEG, DirectionScorer
from aed_daemon.spatial.tracker import STEP_S, DirectionTracker
from tests.support.signals import GEOMETRY_SETTINGS, SAMPLE_RATE, add_source, generate_noise_burst

pytestmark = pytest.mark.kernels

STFT, NOISE_STD = Stft(SAMPLE_RATE), 1e-3


def compute_votes(rng, *sources):
    """One second with a burst of 60 ms at each (onset in seconds, azimuth in degrees)."""
    audio = NOISE_STD * rng.standard_normal((SAMPLE_RATE, 6), np.float32)
    for onset_s, azimuth_deg in sources:
        add_source(audio, onset_s, generate_noise_burst(0.06, rng), azimuth_deg)
    covariance = np.tile(np.eye(6, dtype=np.complex64), (COVARIANCE_BINS, 1, 1))
    geometry = get_array_geometry(GEOMETRY_SETTINGS.array, tuple(range(6)))
    scorer = DirectionScorer(geometry, STFT, covariance * NOISE_STD**2 / STFT.bin_count)
    return scorer.compute_votes(STFT.compute_spectrum(audio.T)[:, :184])


def run_tracker(votes):
    """The tracker, and each onset's key."""
    tracker, keys = DirectionTracker(), []
    tracker.set_channel_count(6)
    for step in votes:
        tracker.predict_tracks(STEP_S)
        keys += tracker.update_tracks(step, force=False).onsets
    return tracker, keys


@pytest.mark.parametrize("azimuth_deg", [-170, -45, 0, 85])
def test_votes_peak_at_the_source_and_at_its_attack(rng, azimuth_deg):
    evidence = np.array([step.log_ratios.sum(0) for step in compute_votes(rng, (0.3, azimuth_deg))])
    step_index, azimuth_index = np.unravel_index(evidence.argmax(), evidence.shape)
    assert wrap_degrees(float(AZIMUTH_STEP_DEG * azimuth_index)) == azimuth_deg
    assert (step_index + 1) * STEP_S == pytest.approx(0.3, abs=1.5 * STEP_S)


def test_noise_gives_hardly_any_vote_and_no_track(rng):
    votes = compute_votes(rng)
    assert sum(len(step.log_ratios) for step in votes) < 0.005 * 180 * COVARIANCE_BINS
    assert run_tracker(votes)[1] == []


def test_each_direction_has_one_track_which_its_next_sound_resumes(rng):
    tracker, keys = run_tracker(compute_votes(rng, (0.1, 30), (0.4, -100), (0.7, 30)))
    assert list(dict.fromkeys(keys)) == [0, 1]
    assert keys[-1] == 0
    assert [track.azimuth_deg for track in tracker.tracks] == pytest.approx([30, -100], abs=2)


def test_a_track_follows_a_source_that_moves(rng):
    tracker, _ = run_tracker(
        compute_votes(rng, *((0.1 * index, 4 * index) for index in range(1, 9)))
    )
    [state] = tracker.tracks
    assert state.azimuth_deg == pytest.approx(35, abs=5)
    assert state.velocity_deg_s > 15


def test_a_turn_of_the_array_moves_its_tracks(rng):
    tracker, _ = run_tracker(compute_votes(rng, (0.1, 30)))
    tracker.rotate_tracks(make_yaw_rotation(50).T)
    assert tracker.tracks[0].azimuth_deg == pytest.approx(-20, abs=2)
