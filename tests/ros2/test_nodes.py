"""The nodes in ros2/ under real rclpy, against a real daemon."""

import ast
import json
import math
import re
import signal
import subprocess
import time
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from aed_daemon.protocol.messages import DEFAULT_ENDPOINT
from tests.support.client_environments import RosNetwork
from tests.support.doc_samples import read_doc_samples
from tests.support.polling import wait_until
from tests.support.processes import AED_COMMAND
from tests.support.scripted_daemon import REPOSITORY_ROOT, ScriptedDaemon, kill_process

OK, STALE = [0], [3]  # DiagnosticStatus levels, which are bytes


@pytest.fixture
def daemon(socket_directory):
    with ScriptedDaemon(socket_directory) as daemon:
        yield daemon


@pytest.fixture
def ros(daemon):
    return RosNetwork(daemon)


def convert_to_seconds(stamp):
    return stamp["sec"] + stamp["nanosec"] / 1e9


def wait_for_status(probe, level):
    message = probe.wait_for_message("/diagnostics", lambda m: m["status"][0]["level"] == level)
    return message["status"][0]


def send_tracks_until(daemon, predicate, **fields):
    """Discovery of a volatile topic can be later than that of /diagnostics."""
    return wait_until(lambda: daemon.send_track(**fields) or predicate())


def test_topics_mute_and_the_example_node(daemon, ros):
    bridge, probe = ros.start_bridge(frame_id="head"), ros.start_probe()
    ros.start_node("turn_to_speaker")
    options = "-r", "cmd_vel:=unstamped", "-p", "max_speed:=1", "-p", "label:=music"
    ros.start_node("turn_to_speaker", *options, distribution="humble")
    daemon.start()
    status = wait_for_status(probe, OK)
    assert status["hardware_id"] == "robot"
    assert {"key": "channel 5 state", "value": "ok"} in status["values"]

    topics = "/aed/tracks", "/aed/direction", "/aed/markers", "/cmd_vel", "/unstamped"
    direction = {"track_id": 90, "azimuth_deg": 90.0, "elevation_deg": None}
    direction["other_labels"] = {"music": 0.75}
    send_tracks_until(daemon, lambda: all(map(probe.get_messages, topics)), **direction)
    track, pose, markers, command, unstamped = (probe.get_messages(topic)[0] for topic in topics)
    assert (track["header"]["frame_id"], track["label"]) == ("head", "speech")
    assert (track["other_labels"], track["other_confidences"]) == (["music"], [0.75])
    assert track["direction"]["azimuth"] == pytest.approx(math.pi / 2)
    assert math.isnan(track["direction"]["elevation"])
    age_s = convert_to_seconds(track["header"]["stamp"]) - convert_to_seconds(track["onset"])
    assert age_s == pytest.approx(0.25, abs=1e-3)
    quarter_turn = {"x": 0, "y": 0, "z": math.sqrt(0.5), "w": math.sqrt(0.5)}
    assert pose["pose"]["orientation"] == pytest.approx(quarter_turn)
    arrow, text = markers["markers"]
    assert arrow["pose"] == pose["pose"] and arrow["header"]["frame_id"] == "head"
    assert (text["text"], text["pose"]["position"]["y"]) == ("speech + music", 1)
    assert command["twist"]["angular"]["z"] == 0.8  # to the left, at its limit
    assert convert_to_seconds(command["header"]["stamp"]) == pytest.approx(time.time(), abs=60)
    assert unstamped["angular"]["z"] == 1
    daemon.send_track(active=False, **direction)
    probe.wait_for_message("/aed/markers", lambda m: m["markers"][0]["action"] == 2)  # DELETE
    wait_until(lambda: probe.get_messages("/cmd_vel")[-1]["twist"]["angular"]["z"] == 0)

    daemon.play_sound("hiss", azimuth_deg=-60)
    message, (event,) = probe.wait_for_message("/aed/events"), daemon.read_journal()
    assert convert_to_seconds(message["header"]["stamp"]) == pytest.approx(event.time, abs=1e-5)
    assert convert_to_seconds(message["duration"]) == pytest.approx(event.offset - event.onset)
    assert math.degrees(message["direction"]["azimuth"]) == pytest.approx(-60, abs=10)
    assert dict(zip(message["score_labels"], message["scores"], strict=True)) == event.scores

    for arguments, cause in [((-1.0,), "seconds"), ((1.0, "speech", "spech"), "no class 'spech'")]:
        probe.send_command("mute", *arguments)
        reply = probe.wait_for_message("mute", lambda reply, cause=cause: cause in reply["message"])
        assert not reply["success"]
    probe.send_command("mute", 600.0)
    probe.wait_for_message("mute", lambda reply: reply["success"])
    assert daemon.control.status()["muted_s"] > 500
    bridge.send_signal(signal.SIGINT)
    assert bridge.wait() == 0


def test_no_event_is_lost_or_repeated_when_subscriber_daemon_and_node_are_killed(daemon, ros):
    def wait_for_events(count):
        wait_until(lambda: len(probe.get_messages("/aed/events")) >= count)

    bridge, probe = ros.start_bridge(), ros.start_probe()
    daemon.start()
    wait_for_status(probe, OK)
    daemon.send_events(10)
    wait_for_events(10)
    kill_process(probe.process)
    daemon.send_events(10)
    probe = ros.start_probe()
    wait_for_events(20)

    kill_process(daemon.process)
    assert daemon.endpoint in wait_for_status(probe, STALE)["message"]
    kill_process(bridge)
    daemon.start().send_events(10)
    ros.start_bridge()
    daemon.send_events(10)
    wait_for_events(40)
    received = [(message["run"], message["seq"]) for message in probe.get_messages("/aed/events")]
    assert received == [(event.run, event.seq) for event in daemon.read_journal()]


@pytest.mark.parametrize(
    "parameter",
    [
        {"imu_topic": "/imu", "mount_rpy_deg": "[150,20,40]", "event_depth": 50.0},
        {"odometry_topic": "/odom", "mount_rpy_deg": "'[150.0, 20.0, 40]'"},  # as launch passes it
    ],
    ids=["imu", "odometry"],
)
def test_orientation_and_mount_give_the_world_direction(daemon, ros, parameter):
    def get_world_directions():
        """Sounds repeat, because discovery of the orientation topic takes an unknown time."""
        daemon.play_sound("hiss", azimuth_deg=30)
        directions = (message["direction"] for message in probe.get_messages("/aed/events"))
        return [direction for direction in directions if not math.isnan(direction["world_azimuth"])]

    # The sensor is tilted and the array is level, so the order of the rotations matters.
    mount = Rotation.from_euler("xyz", [150, 20, 40], degrees=True)
    sensor = Rotation.from_euler("z", 100, degrees=True) * mount.inv()
    ros.start_bridge(**parameter)
    probe = ros.start_probe("/aed/events")
    probe.send_command("orient", dict(zip("xyzw", sensor.as_quat().tolist(), strict=True)))
    daemon.start()
    direction = wait_until(get_world_directions)[0]
    assert math.degrees(direction["azimuth"]) == pytest.approx(30, abs=10)
    rotation_deg = math.degrees(direction["world_azimuth"] - direction["azimuth"])
    assert rotation_deg == pytest.approx(100, abs=2)


def test_odometry_gives_the_position_of_the_array_and_the_frame_of_points(daemon, ros):
    ros.start_bridge(odometry_topic="/odom", mount_xyz="[0.5,0.0,1.2]")
    probe = ros.start_probe("/aed/position", "/aed/tracks")
    probe.send_command("orient", {"z": math.sqrt(0.5), "w": math.sqrt(0.5)})
    daemon.start()
    assert wait_until(daemon.get_position) == pytest.approx([5, 0.5, 1.2])
    fields = {"talker_id": 3, "position_m": [1.0, 2.0, 0.5], "position_std_m": 0.25}
    topics = "/aed/position", "/aed/tracks"
    send_tracks_until(daemon, lambda: all(map(probe.get_messages, topics)), **fields)
    point, track = (probe.get_messages(topic)[0] for topic in topics)
    assert point["point"] == track["position"] == {"x": 1, "y": 2, "z": 0.5}
    assert (point["header"]["frame_id"], track["position_std"], track["talker_id"]) == (
        "map",
        0.25,
        3,
    )


def test_the_example_node_prefers_a_new_talker_to_a_television(daemon, ros):
    def has_speed(speed, *tracks):
        for fields in tracks:
            daemon.send_track(**fields)
        commands = probe.get_messages("/cmd_vel")
        return commands and commands[-1]["twist"]["angular"]["z"] == speed

    ros.start_bridge()
    ros.start_node("turn_to_speaker")
    probe = ros.start_probe("/cmd_vel")
    daemon.start()
    television = {"track_id": 1, "talker_id": 1, "azimuth_deg": 90.0, "age_s": 10.0}
    caller = {"track_id": 2, "talker_id": 2, "azimuth_deg": -90.0}
    wait_until(lambda: has_speed(0.8, television))
    wait_until(lambda: has_speed(-0.8, caller, television))
    wait_until(lambda: has_speed(0, caller | {"active": False}, television))
    wait_until(lambda: has_speed(-0.8, caller | {"track_id": 3}))
    # After a pause, a source that has talked for too long has a newer track than the caller.
    daemon.send_track(**television | {"age_s": 40.0})
    resumed = television | {"track_id": 4, "age_s": 0.0}
    wait_until(lambda: has_speed(0, caller | {"track_id": 3, "active": False}, resumed))


def test_event_audio_is_published_only_on_request(daemon, ros):
    def get_complete_stream():
        """Sounds repeat until one starts after the discovery of the topic."""
        daemon.play_sound("hiss", duration_s=2.5)  # the next pre-roll must not hold this sound
        chunks = probe.get_messages("/aed/audio")
        started = {chunk["stream_id"] for chunk in chunks if chunk["sample_index"] == 0}
        complete = started & {chunk["stream_id"] for chunk in chunks if chunk["is_last"]}
        return complete and [chunk for chunk in chunks if chunk["stream_id"] == min(complete)]

    with daemon.config_path.open("a") as file:
        file.write("event_audio.enabled = true\n")
    bridge, probe = ros.start_bridge(), ros.start_probe("/aed/audio", "/aed/events", "/diagnostics")
    daemon.start()
    wait_for_status(probe, OK)
    daemon.play_sound("hiss", duration_s=2.5)
    probe.wait_for_message("/aed/events")
    kill_process(bridge)
    assert not probe.get_messages("/aed/audio")

    ros.start_bridge(publish_audio=True)
    chunks = wait_until(get_complete_stream)
    samples = np.concatenate([chunk["samples"] for chunk in chunks])
    assert chunks[-1]["sample_index"] + len(chunks[-1]["samples"]) == len(samples)
    event = probe.wait_for_message("/aed/events", lambda event: event["id"] == chunks[0]["id"])
    start_s, onset_s = (
        convert_to_seconds(stamped["header"]["stamp"]) for stamped in (chunks[0], event)
    )
    first_loud_index = np.argmax(np.abs(samples) > 0.3 * np.abs(samples).max())
    assert start_s + first_loud_index / chunks[0]["sample_rate"] == pytest.approx(onset_s, abs=0.2)


@pytest.mark.parametrize(
    ("executable", "parameter", "cause"),
    [
        ("bridge", "endpoint:=robot", "'robot' is not an endpoint"),
        ("bridge", "mount_rpy_deg:=[0,90]", "mount_rpy_deg must be three numbers"),
        ("bridge", "mount_rpy_deg:=90", "mount_rpy_deg must be three numbers"),
        ("bridge", "event_depth:=1.5", "event_depth must be an integer"),
        ("bridge", "publish_audio:=0", "publish_audio must be true or false"),
        ("turn_to_speaker", "max_speed:=-1", "max_speed must be a positive number"),
    ],
)
def test_an_invalid_parameter_ends_the_node_with_its_cause(ros, executable, parameter, cause):
    node = ros.start_node(executable, "-p", parameter, stderr=subprocess.PIPE)
    error_output = node.communicate(timeout=60)[1]
    assert node.returncode == 1
    assert cause in error_output and "Traceback" not in error_output


def test_aed_runs_in_a_shell_that_has_sourced_the_workspace(ros):
    assert ros.start_program(*AED_COMMAND, "--version", cwd="/").wait() == 0


def test_the_readme_has_the_commands_of_the_ros_page():
    """tools/build_client_environments runs that page's build command."""
    readme = (REPOSITORY_ROOT / "README.md").read_text()
    assert all(
        f"`{line}`" in readme for line in read_doc_samples("bridges.md", "sh")[1].splitlines()
    )


def test_the_launch_file_passes_declared_parameters_with_their_defaults():
    """The tests' wheels have no `ros2 launch`, so the file is only parsed."""
    package = REPOSITORY_ROOT / "ros2/aed_ros"
    table = re.search(
        r"^PARAMETERS = (.*?^})", (package / "aed_ros/bridge.py").read_text(), re.M | re.S
    )[1]
    parameters = ast.literal_eval(table.replace("DEFAULT_ENDPOINT", repr(DEFAULT_ENDPOINT)))
    launch = ElementTree.parse(package / "launch/bridge.launch.xml")
    defaults = {f"$(var {arg.get('name')})": arg.get("default") for arg in launch.iter("arg")}
    passed = {
        param.get("name"): (str if param.get("type") else json.loads)(defaults[param.get("value")])
        for param in launch.iter("param")
    }
    # As text, since launch refuses a list that mixes integers and floats.
    passed |= {name: json.loads(passed[name]) for name in ("mount_rpy_deg", "mount_xyz")}
    assert passed == {name: parameters[name][0] for name in passed}
