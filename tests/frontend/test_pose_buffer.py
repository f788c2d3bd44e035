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
    buffer = create_buffer(generate_poses(lambda t: 90 * (t > 1), 2, delay_s=0.2))
    assert buffer.get_orientation(1.1, 1.1) == pytest.approx(np.eye(3))
    assert buffer.get_orientation(1.1, 1.5)[1, 0] == pytest.approx(1)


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


def test_sensor_jitter_is_no_turn_but_a_slow_rotation_is():
    rng = np.random.default_rng(0)
    buffer = create_buffer(generate_poses(lambda t: rng.normal(0, 0.05) + 10 * max(t - 2, 0), 3))
    assert not any(buffer.is_turning(t) for t in np.arange(0.1, 2, 0.01))
    assert buffer.is_turning(2.15)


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
