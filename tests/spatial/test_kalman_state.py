import numpy as np

from aed_daemon.spatial.direction_votes import AZIMUTH_COUNT
from aed_daemon.spatial.kalman_state import KALMAN_FIELDS, initialize_direction, predict_azimuths


def test_covariance_stays_positive_definite_without_measurements():
    [track] = tracks = np.zeros(1, KALMAN_FIELDS)
    initialize_direction(track, 10 * np.eye(AZIMUTH_COUNT)[0], 0)
    for _ in range(200):
        predict_azimuths(tracks, 0.1)
        variances = track["azimuth_variance"], track["velocity_variance"]
        assert track["cross_covariance"] ** 2 < np.prod(variances)
