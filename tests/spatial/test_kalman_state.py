from aed_daemon.spatial.kalman_state import KalmanState


def test_covariance_stays_positive_definite_without_measurements():
    track = KalmanState(0.0, 16.0)
    for _ in range(200):
        track.predict_azimuth(0.1)
        assert track.cross_covariance**2 < track.azimuth_variance * track.velocity_variance
