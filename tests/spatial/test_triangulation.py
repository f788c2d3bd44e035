import math

import numpy as np
import pytest

from aed_daemon.frontend.pose_buffer import Pose
from aed_daemon.spatial.triangulation import Triangulator
from tests.support.signals import SAMPLE_RATE, render_room_noise
from tests.support.turning_head import (
    add_world_source,
    make_yaw_quaternion,
    process_with_inputs,
    select_messages,
)

TIMES_S = np.arange(0, 12, 0.1)


def list_locations(origins, sources, noise_deg=0.0, seed=0):
    """The location after each bearing."""
    triangulator, rng, locations = Triangulator(), np.random.default_rng(seed), []
    sources = np.broadcast_to(sources, origins.shape)
    for time_s, origin, source in zip(TIMES_S, origins, sources, strict=True):
        x, y, z = source - origin
        azimuth_deg = math.degrees(math.atan2(y, x)) + rng.normal(0, noise_deg)
        triangulator.add_bearing(
            time_s, origin, azimuth_deg, math.degrees(math.atan2(z, math.hypot(x, y)))
        )
        locations.append(triangulator.location)
    return locations


def make_path(start, velocity):
    return np.array(start) + TIMES_S[:, None] * velocity


@pytest.mark.parametrize("seed", range(10))
def test_a_fixed_source_is_within_the_uncertainty_on_any_heading(seed):
    rng = np.random.default_rng(seed)
    heading, start = rng.uniform(-np.pi, np.pi), np.array([5e5, 4e6, 1.5])  # as in UTM
    forward = np.array([np.cos(heading), np.sin(heading), 0])
    source = start + rng.uniform(0.5, 2) * forward + np.cross(forward, (0, 0, 1.5)) - (0, 0, 0.5)
    locations = list_locations(make_path(start, 0.2 * forward), source, 2, seed)
    assert not any(locations[:40])  # 0.8 m
    assert math.dist(locations[-1].position_m, source) < locations[-1].std_m < 0.3


@pytest.mark.parametrize(
    ("velocity", "sources"),
    [
        ((0, 0, 0), (1, 1, 0)),
        ((0.2, 0, 0), (4, 0, 0)),
        ((0.2, 0, 0), (1, 20, 0)),
        ((0.2, 0, 0), make_path((-3, 1.5, 0), (0.7, 0, 0))),
        ((0.2, 0, 0), np.c_[1 + 1.5 * np.sin(TIMES_S), 1.5 + 0 * TIMES_S, 0 * TIMES_S]),
    ],
    ids=["standing", "straight ahead", "far", "overtaking", "pacing"],
)
def test_there_is_no_position_without_parallax_or_of_a_moving_source(velocity, sources):
    assert not any(list_locations(make_path((0, 0, 0), velocity), sources, 1))


def test_a_position_lasts_while_the_robot_stands_and_ends_when_the_source_leaves():
    origins = make_path((0, 0, 0), (0.4, 0, 0)).clip(max=2)
    sources = np.array([1, 1.5, 0]) + np.maximum(TIMES_S - 9, 0)[:, None] * (0.8, 0, 0)
    locations = list_locations(origins, sources)
    assert all(locations[71:90]) and not any(locations[96:])


def test_a_track_has_a_position_while_the_robot_drives_and_turns():
    source, rng = (1.0, 1.5), np.random.default_rng(0)

    def get_yaw_deg(time_s):
        return 4 * time_s

    def get_relative_yaw_deg(time_s):
        return get_yaw_deg(time_s) - math.degrees(math.atan2(source[1], source[0] - 0.3 * time_s))

    bursts = 0.05 * rng.standard_normal(8 * SAMPLE_RATE)
    bursts *= np.arange(len(bursts)) % (SAMPLE_RATE // 4) < SAMPLE_RATE // 8
    audio = add_world_source(render_room_noise(10, rng), 1.5, bursts, 0, get_relative_yaw_deg)
    poses = [
        Pose(time_s, make_yaw_quaternion(get_yaw_deg(time_s)), time_s, (0.3 * time_s, 0, 1.2))
        for time_s in np.arange(0, 10, 0.02).tolist()
    ]
    tracks = select_messages(process_with_inputs(audio, poses), "track")
    assert tracks[0].position_m is None and tracks[0].position_std_m is None
    assert math.dist(tracks[-1].position_m, (*source, 1.2)) < tracks[-1].position_std_m < 0.4
    in_blocks = select_messages(process_with_inputs(audio, poses, 4_321), "track")
    assert [track.position_m for track in in_blocks] == [track.position_m for track in tracks]
