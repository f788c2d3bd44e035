import numpy as np
import pytest

from aed_daemon.spatial.direction_votes import AZIMUTH_COUNT
from aed_daemon.spatial.kalman_state import KalmanState

pytestmark = pytest.mark.kernels


def test_covariance_stays_positive_definite_without_measurements():
    track = KalmanState()
    track.initialize_direction(10 * np.eye(AZIMUTH_COUNT, dtype=np.float32)[0], 0)
    for _ in range(200):
        track.predict_azimuth(0.1)
        assert track.cross_covariance**2 < track.azimuth_variance * track.velocity_variance
