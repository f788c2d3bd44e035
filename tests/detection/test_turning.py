import numpy as np
import pytest
import soxr

from aed_daemon.events.decision import Decision
from aed_daemon.pipeline import Pipeline
from aed_daemon.robot_inputs import Hint
from aed_daemon.spatial.array_geometry import wrap_degrees
from tests.support.signals import (
    GEOMETRY_SETTINGS,
    SAMPLE_RATE,
    generate_babble,
    generate_noise_burst,
    render_room_noise,
)
from tests.support.turning_head import (
    add_world_source,
    generate_poses,
    process_with_inputs,
    select_messages,
)


def get_yaw_deg(time_s):
    return 90 * max(time_s - 1.5, 0)


def generate_syllables(seconds, rng):
    """Broadband, and louder toward the end, which pulls an average away from the onset."""
    times_s = np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    return generate_noise_burst(seconds, rng, -28) * (times_s % 0.19 < 0.1) * (1 + times_s / 2)


@pytest.fixture(scope="module")
def turning_scene():
    rng = np.random.default_rng(1)
    return add_world_source(
        render_room_noise(6, rng), 3, generate_syllables(2, rng), 40, get_yaw_deg
    )


@pytest.mark.parametrize("delay_s", [0, 0.2])
def test_a_track_keeps_its_id_and_world_direction_during_a_turn(turning_scene, delay_s):
    messages = process_with_inputs(turning_scene, generate_poses(get_yaw_deg, 6, delay_s))
    tracks, [event] = select_messages(messages, "track"), select_messages(messages, "event")
    assert {track.track_id for track in tracks} == {event.track_id}
    assert [track.world_azimuth_deg for track in tracks] == pytest.approx([40] * len(tracks), abs=8)
    assert (event.azimuth_deg, event.world_azimuth_deg) == pytest.approx((-95, 40), abs=3)


@pytest.mark.parametrize("jump_deg", [25, -170])
def test_a_jump_in_the_pose_moves_no_direction_relative_to_the_robot(turning_scene, jump_deg):
    poses = generate_poses(lambda t: get_yaw_deg(t) + jump_deg * (t > 3.3), 6)
    messages = process_with_inputs(turning_scene, poses)
    tracks, [event] = select_messages(messages, "track"), select_messages(messages, "event")
    assert {track.track_id for track in tracks} == {event.track_id}
    assert event.azimuth_deg == pytest.approx(-95, abs=3)
    assert tracks[-1].world_azimuth_deg == pytest.approx(40 + jump_deg, abs=8)


def test_without_a_pose_the_direction_is_that_at_the_onset(turning_scene):
    event, *_ = select_messages(process_with_inputs(turning_scene, []), "event")
    assert event.azimuth_deg == pytest.approx(wrap_degrees(40 - get_yaw_deg(event.onset)), abs=6)
    assert event.world_azimuth_deg is None


def test_stale_poses_give_no_world_direction_and_a_reason(turning_scene):
    messages = process_with_inputs(turning_scene, generate_poses(get_yaw_deg, 2))
    located = [message for message in messages if message.type in ("track", "update", "event")]
    assert {message.world_azimuth_deg for message in located} == {None}
    assert select_messages(messages, "health")[-1].summary.startswith("degraded: pose: stale")


def test_the_output_does_not_depend_on_block_boundaries(turning_scene):
    inputs = [
        *generate_poses(get_yaw_deg, 6, 0.13),
        Hint(4.41, "mute", 0.2),
        Hint(2.2, "moving", 1),
    ]
    inputs.sort(key=lambda robot_input: robot_input.received_s)
    whole, divided = (process_with_inputs(turning_scene, inputs, size) for size in (None, 1777))
    assert len(select_messages(whole, "event")) == 2
    assert whole == divided


def test_separation_follows_the_turn(rng):
    silence = np.zeros((6 * SAMPLE_RATE, 6), np.float32)
    target = add_world_source(silence.copy(), 3, generate_syllables(1.5, rng), 40, get_yaw_deg)
    talker = add_world_source(silence.copy(), 2.5, generate_babble(2.5, rng, -24), 130, get_yaw_deg)
    pipeline = Pipeline(GEOMETRY_SETTINGS, SAMPLE_RATE, 6)
    for pose in generate_poses(get_yaw_deg, 6):
        pipeline.apply_input(pose)
    [decision] = [
        output
        for output in pipeline.process_block(render_room_noise(6, rng) + target + talker)
        if isinstance(output, Decision) and output.kind == "event"
        if abs(output.onset_s - 3) < 0.1
    ]
    separated = decision.mixture.separated.audio
    start = round(decision.onset_s * SAMPLE_RATE) - pipeline.frontend.buffer.stft.hop_samples
    expected = soxr.resample(target[start:, 0], SAMPLE_RATE, 16_000)[: len(separated)]
    sdr_db = 20 * np.log10(expected.std() / (separated - expected).std())
    assert sdr_db > 2.5  # -5 dB with one beamformer for the whole event
