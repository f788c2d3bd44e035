import math

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from aed_daemon.frontend.pose_buffer import Pose, PoseBuffer
from aed_daemon.spatial.array_rotation import compute_world_fields
from tests.support.turning_head import generate_poses


def create_buffer(poses):
    buffer = PoseBuffer()
    for pose in poses:
        buffer.add_pose(pose)
    return buffer


@pytest.mark.parametrize("seed", range(8))
def test_a_steady_rotation_is_interpolated_and_extrapolated_as_scipy_composes_it(seed):
    rng = np.random.default_rng(seed)
    initial, velocity = Rotation.random(rng=rng), rng.normal(0, 2, 3)

    def get_rotation(time_s):
        return Rotation.from_rotvec(velocity * time_s) * initial

    buffer = create_buffer(
        Pose(t, tuple(rng.choice([-1, 1.01]) * get_rotation(t).as_quat()), t + 0.2)
        for t in np.arange(0, 2, 0.05)
    )
    for time_s in rng.uniform(0.1, 1.5, 10):
        expected = get_rotation(time_s).as_matrix()
        assert buffer.get_orientation(time_s, 1.5) == pytest.approx(expected, abs=1e-6)


def test_a_query_does_not_see_poses_that_arrive_later():
    buffer = create_buffer(
        generate_poses(lambda t: 90 * np.clip(5 * (t - 1), 0, 1), 2, delay_s=0.2)
    )
    assert buffer.get_orientation(1.1, 1.1) == pytest.approx(np.eye(3))
    assert buffer.get_orientation(1.25, 1.5)[1, 0] == pytest.approx(1)


@pytest.mark.parametrize(
    ("pose", "reason"),
    [
        (Pose(1, (0, 0, math.nan, 1), 1), "not finite"),
        (Pose(1, (0, 0, math.inf, 1), 1), "not finite"),
        (Pose(1, (0, 0, 0, 0), 1), "unit length"),
        (Pose(1, (0, 0, 0.5, 1), 1), "unit length"),
        (Pose(math.nan, (0, 0, 0, 1), 1), "Unix time"),
        (Pose(-1e9, (0, 0, 0, 1), 1), "Unix time"),
        (Pose(1e9, (0, 0, 0, 1), 1), "Unix time"),
    ],
)
def test_an_invalid_pose_gives_no_orientation_until_valid_ones_return(pose, reason):
    poses = generate_poses(lambda _: 0, 4)
    buffer = create_buffer([*poses[:50], pose, *poses[55:]])
    assert buffer.get_orientation(1.05, 1.05) is None
    assert reason in buffer.get_problem(1.05)
    assert buffer.get_orientation(1.3, 1.3) is not None
    assert buffer.get_problem(3) is None


def test_a_stale_pose_gives_no_orientation_and_no_pose_gives_no_problem():
    buffer = create_buffer(generate_poses(lambda _: 0, 1))
    assert PoseBuffer().get_problem(5) is buffer.get_problem(1.3) is None
    buffer.discard_history(100)
    assert buffer.get_orientation(100, 100) is buffer.is_turning(100) is None
    assert "stale" in buffer.get_problem(100)


@pytest.mark.parametrize("rate_hz", [10, 50, 200])
@pytest.mark.parametrize(("noise_deg", "speed_deg_s"), [(0.05, 10), (0.5, 30), (2, 90)])
def test_sensor_noise_is_no_turn_but_a_rotation_is(rng, rate_hz, noise_deg, speed_deg_s):
    def get_yaw_deg(time_s):
        return rng.normal(0, noise_deg) + speed_deg_s * max(time_s - 8, 0)

    buffer = create_buffer(generate_poses(get_yaw_deg, 9, rate_hz=rate_hz))
    assert np.mean([buffer.is_turning(t) for t in np.arange(2, 8, 0.02)]) < 0.01
    assert buffer.is_turning(8.35)
    assert buffer.get_frame_change(9) == (0, 0, 0, 1)


@pytest.mark.parametrize("seed", range(6))
def test_a_jump_changes_the_world_frame_and_is_no_rotation(seed):
    rng = np.random.default_rng(seed)
    initial, velocity = Rotation.random(rng=rng), rng.normal(0, 1, 3) * (seed % 2)
    jump = Rotation.from_rotvec(Rotation.random(rng=rng).apply([0, 0, rng.uniform(0.3, 3)]))

    def get_rotation(time_s, has_jumped):
        return jump ** int(has_jumped) * Rotation.from_rotvec(velocity * time_s) * initial

    times_s = np.arange(0, 2, 0.02)
    buffer = create_buffer(Pose(t, tuple(get_rotation(t, t > 1).as_quat()), t) for t in times_s)
    for time_s, now_s in ((0.5, 0.9), (0.5, 1.5), (1.01, 1.1), (1.4, 1.5)):
        for is_continuous in (False, True):
            expected = get_rotation(time_s, now_s > 1 and not is_continuous).as_matrix()
            actual = buffer.get_orientation(time_s, now_s, is_continuous)
            assert actual == pytest.approx(expected, abs=1e-6)
    assert buffer.is_turning(1.1) == bool(seed % 2)


@pytest.mark.parametrize(
    ("angles", "yaw_pitch_deg", "expected"),
    [
        ((170, 10), (30, 0), (-160, 10)),
        ((0, 0), (90, -30), (90, 30)),
        ((20, None), (30, 0), (50, None)),
        ((20, None), (30, 40), (None, None)),
        ((None, 10), (30, 0), (None, None)),
    ],
)
def test_world_angles_are_given_only_where_they_are_determined(angles, yaw_pitch_deg, expected):
    orientation = Rotation.from_euler("ZY", yaw_pitch_deg, degrees=True).as_matrix()
    assert tuple(compute_world_fields(*angles, orientation).values()) == expected
