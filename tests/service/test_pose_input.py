import asyncio
import math
import socket
import time

import pytest

from aed_daemon.cli.record_session import serve_robot_commands
from aed_daemon.cli.replay_job import ReplayJob
from aed_daemon.cli.replay_publishing import publish_replay
from aed_daemon.client import AsyncControl, Control, DaemonUnavailableError, RequestError
from aed_daemon.config.schema import ArraySettings, ServiceSettings, Settings
from aed_daemon.datasets.pose_files import read_pose_file
from aed_daemon.enrollment.recorder import RecordingWriter, record_stream
from aed_daemon.service.daemon import Daemon
from aed_daemon.service.ego_noise_store import FILE_NAME
from tests.support.knock_scenes import RING_POSITIONS, SAMPLE_RATE, render_knock_scene
from tests.support.service_harness import ManualSource
from tests.support.turning_head import make_yaw_quaternion

BLOCK_SAMPLES = SAMPLE_RATE // 20


async def feed_with_poses(daemon, control, audio, get_quaternion):
    """Faster than real time: each block is captured now, and its pose is 100 ms late."""
    applied_inputs = asyncio.Queue()
    daemon.input_observers.append(applied_inputs.put_nowait)
    for start in range(0, len(audio), BLOCK_SAMPLES):
        captured_at, unix_time = time.monotonic(), time.time()
        daemon.on_block(audio[start : start + BLOCK_SAMPLES], captured_at)
        await control.send_pose(get_quaternion(daemon.pipeline.stream_time - 0.1), unix_time - 0.1)
        await applied_inputs.get()
        await daemon.wait_until_drained()


async def test_poses_give_events_a_world_direction(harness):
    audio = render_knock_scene(3, (1.5, "knock"))
    await feed_with_poses(harness.daemon, harness.control, audio, lambda _: make_yaw_quaternion(70))
    [event] = harness.get_published()
    assert (event.world_azimuth_deg - event.azimuth_deg) % 360 == pytest.approx(70, abs=0.2)
    assert "pose" not in harness.join_health_reasons()


async def test_a_world_sector_stays_on_its_source_when_the_robot_turns(harness):
    reply = await harness.control.ignore(world_sectors_deg=[(90, 110)])
    assert reply["ignore"]["world_sectors_deg"] == [[90, 110]]
    for azimuth_deg, yaw_deg in (30, 70), (-40, 140), (100, 140):
        audio = render_knock_scene(2.5, (1.5, "knock"), azimuth_deg=azimuth_deg)
        quaternion = make_yaw_quaternion(yaw_deg)
        await feed_with_poses(harness.daemon, harness.control, audio, lambda _, q=quaternion: q)
    assert [event.end_reason for event in harness.get_published()] == [
        "ignored",
        "ignored",
        "ended",
    ]


async def test_a_position_reaches_the_pipeline_and_an_invalid_one_gives_a_reason(harness):
    await harness.feed_audio(render_knock_scene(1.5))
    poses = asyncio.Queue()
    harness.daemon.input_observers.append(poses.put_nowait)
    await harness.control.send_pose((0, 0, 0, 1), position=(1, 2, 0.5))
    assert (await poses.get()).position == (1, 2, 0.5)
    await harness.feed_audio(render_knock_scene(0.5))
    await harness.control.send_pose((0, 0, 0, 1), position=(1, math.nan, 0))
    await poses.get()
    await harness.feed_audio(render_knock_scene(1.1))
    assert "pose: the position is not finite" in harness.join_health_reasons()
    with pytest.raises(RequestError, match=r"position must be \(x, y, z\), got 2"):
        await harness.control.send_pose((0, 0, 0, 1), position=(1, 2))


async def test_a_non_finite_pose_gives_no_world_direction_and_a_reason(harness):
    audio = render_knock_scene(3, (1.5, "knock"))
    await feed_with_poses(harness.daemon, harness.control, audio, lambda _: (0, 0, math.nan, 1))
    [event] = harness.get_published()
    assert (event.azimuth_deg is None, event.world_azimuth_deg) == (False, None)
    assert "pose: the quaternion is not finite" in harness.join_health_reasons()


def test_send_pose_uses_one_connection_and_does_not_block_on_a_stalled_daemon(socket_directory):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(socket_directory / "control"))
        listener.listen()
        control = Control(path=socket_directory / "control")
        with pytest.raises(RequestError, match="got 3 values"):
            control.send_pose((0, 0, 1))
        with pytest.raises(DaemonUnavailableError, match="did not take the pose"):
            for _ in range(100_000):
                control.send_pose((0, 0, 0, 1))
        with listener.accept()[0] as connection, connection.makefile("rb") as lines:
            assert len(lines.readlines()) > 20


async def test_silent_motors_are_remembered_across_a_restart(make_harness, zero_lag):
    async with make_harness() as harness:
        await harness.feed_audio(render_knock_scene(2))
        await harness.control.moving(1)
        await harness.feed_audio(render_knock_scene(2.5, seed=1))
    assert (harness.state_directory / FILE_NAME).exists()
    async with make_harness() as harness:
        assert harness.daemon.pipeline.noise.ego_noise.memory.is_silent


@pytest.mark.usefixtures("zero_lag")
@pytest.mark.parametrize("is_published", [False, True])
async def test_a_replay_with_the_recorded_inputs_reproduces_the_live_run(
    socket_directory, knock_model, is_published
):
    audio = render_knock_scene(5, (1.5, "knock"), (2.6, "knock"), (4, "hiss"))
    settings = Settings(
        array=ArraySettings(positions=tuple(map(tuple, RING_POSITIONS))),
        service=ServiceSettings(control_socket=str(socket_directory / "control")),
    )
    model, control = knock_model, AsyncControl(path=socket_directory / "control")
    daemon, live, replayed = Daemon(settings, model, ManualSource()), [], []
    daemon.message_observers.append(lambda message, _: live.append(message))

    async def feed_until(stop_s):
        part = audio[round(daemon.pipeline.stream_time * SAMPLE_RATE) : round(stop_s * SAMPLE_RATE)]
        await feed_with_poses(daemon, control, part, lambda t: make_yaw_quaternion(20 + 2 * t))

    with RecordingWriter(socket_directory / "run.wav", SAMPLE_RATE, 6) as writer:
        async with serve_robot_commands(daemon):
            recording = asyncio.create_task(record_stream(daemon, writer, 10 * len(audio)))
            await asyncio.sleep(0.01)
            await feed_until(2.4)
            await control.mute(0.8)
            await feed_until(5)
            daemon.stop()
            await recording
    inputs = read_pose_file(writer.poses_path)
    job = ReplayJob(
        [writer.path], settings, model, True, {}, (replayed.append,), robot_inputs=inputs
    )
    if is_published:
        await publish_replay(job, endpoint=None, wait=False, speed=None)
    else:
        job.run()

    def summarize_events(messages):
        events = [message for message in messages if message.type == "event"]
        return [
            (event.onset, event.offset, event.label, event.world_azimuth_deg) for event in events
        ]

    assert [label for _, _, label, world in summarize_events(live) if world] == ["knock", "hiss"]
    assert summarize_events(replayed) == summarize_events(live)
