"""MCAP logs, read back with the reference reader."""

import json
import os
import random
import signal
import subprocess
from contextlib import closing

import jsonschema
import pytest
import soundfile
from mcap.reader import make_reader
from mcap_protobuf.decoder import DecoderFactory
from scipy.spatial.transform import Rotation

from aed_daemon.bridges.mcap.encoding import encode_message
from aed_daemon.bridges.mcap.log_file import TRAILER, LogFile, index_file
from aed_daemon.bridges.mcap.replay_log import ReplayLog
from aed_daemon.bridges.mcap.rotating_log import RotatingLog
from aed_daemon.client import Onset, Position
from aed_daemon.errors import StorageError
from tests.support.knock_scenes import render_knock_scene
from tests.support.message_factories import make_event, make_health, make_track
from tests.support.polling import wait_until
from tests.support.processes import AED_COMMAND
from tests.support.scripted_daemon import kill_process, make_scripted_message


def read_json_messages(paths, topic=None):
    """Each is validated against the schema that its file holds."""
    messages, validators = [], {}
    for path in sorted(paths):
        with path.open("rb") as file:
            reader = make_reader(file, validate_crcs=True)
            for schema, channel, record in reader.iter_messages(topic, log_time_order=False):
                if channel.message_encoding == "json":
                    if schema.data not in validators:
                        schema_json = json.loads(schema.data)
                        validators[schema.data] = jsonschema.Draft202012Validator(schema_json)
                    messages.append(json.loads(record.data))
                    validators[schema.data].validate(messages[-1])
    return messages


def read_summary(path):
    with path.open("rb") as file:
        return make_reader(file).get_summary()


def write_replay_log(path, *messages):
    with closing(ReplayLog(path)) as log:
        for message in messages:
            log.write_message(message)


def test_each_event_is_logged_once_when_writer_and_daemon_are_killed(daemon):
    directory = daemon.directory / "logs"

    def read_logged(topic):
        return read_json_messages(directory.glob("*.mcap"), topic)

    def wait_for_events(count):  # without parsing, which could overlap a write
        wait_until(
            lambda: max(directory.glob("*.mcap")).read_bytes().count(b'"offset": 1.5') >= count
        )

    bridge = daemon.start_bridge("mcap", directory)
    wait_until(lambda: any(b"last_event_seq" in p.read_bytes() for p in directory.glob("*.mcap")))
    second = daemon.start_bridge("mcap", directory, stderr=subprocess.PIPE)
    assert "another bridge writes" in second.communicate(timeout=60)[1]
    daemon.send_events(20, offset=1.5)
    wait_for_events(20)
    daemon.send_events(20, offset=1.5)
    bridge.send_signal(signal.SIGSTOP)  # SIGKILL alone can cut a write call at a page boundary
    os.waitpid(bridge.pid, os.WUNTRACED)
    kill_process(bridge)
    assert len(read_logged("/aed/event")) >= 20  # with no recovery step

    daemon.send_events(20, offset=1.5)
    kill_process(daemon.process)
    bridge = daemon.start_bridge("mcap", directory)
    daemon.start().send_events(20, offset=1.5)
    daemon.send_events(label="last")
    wait_until(lambda: b'"label": "last"' in max(directory.glob("*.mcap")).read_bytes())
    bridge.terminate()
    assert bridge.wait() == 0
    expected = [
        {name: value for name, value in event.to_wire().items() if value is not None}
        for event in daemon.read_journal()
    ]
    assert read_logged("/aed/event") == expected and len(expected) == 81
    assert all(read_summary(path).chunk_indexes for path in directory.glob("*.mcap"))


def test_files_rotate_within_the_quota_and_other_files_stay(tmp_path):
    quota_bytes, generator = 100_000, random.Random(1)
    (tmp_path / "aed-notes.mcap").write_text("a user's file")
    with closing(RotatingLog(tmp_path, quota_bytes, "head")) as log:
        for seq in range(1, 301):
            log.write_message(make_event(seq, time=seq, label=generator.randbytes(200).hex()))
            assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= quota_bytes
        assert log.read_position() == Position("a", 300, 300)
    sequence = [event["seq"] for event in read_json_messages(tmp_path.glob("aed-0*.mcap"))]
    assert sequence[0] > 1 and sequence == list(range(sequence[0], 301)) and len(sequence) > 15
    assert (tmp_path / "aed-notes.mcap").read_text() == "a user's file"


@pytest.mark.parametrize("filler", [b"", b"\0" * 4096, TRAILER], ids=["cut", "zeros", "torn"])
def test_recovery_keeps_every_complete_chunk_of_a_damaged_file(tmp_path, filler):
    log, chunk_ends = LogFile(path := tmp_path / "log.mcap", 0o600), []
    for seq in (1, 2, 3):
        for record in encode_message(make_event(seq, azimuth_deg=None), "head"):
            log.write_record(record)
        log.flush()
        chunk_ends.append(log.size_bytes)
    content = path.read_bytes()
    log.close()
    for length in [0, 5, 20, *range(chunk_ends[1] - 3, chunk_ends[1] + 60, 2), chunk_ends[2] - 9]:
        path.write_bytes(content[:length] + filler)
        index_file(path, 0o600)
        expected = [seq for seq, end in enumerate(chunk_ends, 1) if end <= length]
        assert [event["seq"] for event in read_json_messages([path])] == expected


def test_directions_are_foxglove_arrows_that_point_at_the_source(tmp_path):
    write_replay_log(
        path := tmp_path / "log.mcap",
        make_event(time=100.0, azimuth_deg=90.0, elevation_deg=30.0, other_labels={"dog": 0.7}),
        make_event(2, time=101.0, azimuth_deg=None),
        make_event(3, time=102.0, end_reason="ignored"),
        make_scripted_message("track", 1010, track_id=4, azimuth_deg=180.0),
        make_scripted_message("track", 1011, track_id=4, active=False),
    )
    with path.open("rb") as file:
        reader = make_reader(file, decoder_factories=[DecoderFactory()])
        records = list(reader.iter_decoded_messages("/aed/scene"))
    assert {record.schema.name for record in records} == {"foxglove.SceneUpdate"}
    event, track, deletion = (record.decoded_message for record in records)
    for scene, label, expected in [
        (event, "knock + dog", [0, 0.866, 0.5]),
        (track, "speech", [-1, 0, 0]),
    ]:
        (entity,) = scene.entities
        rotation, (text,) = entity.arrows[0].pose.orientation, entity.texts
        pointing = Rotation.from_quat([rotation.x, rotation.y, rotation.z, rotation.w])
        tip = text.pose.position
        assert pointing.apply([1, 0, 0]) == pytest.approx(expected, abs=1e-3)
        assert [tip.x, tip.y, tip.z] == pytest.approx(expected, abs=1e-3)
        assert (text.text, entity.frame_id) == (label, "microphone_array")
    assert event.entities[0].timestamp.ToNanoseconds() == records[0].message.log_time == 100.5e9
    assert deletion.deletions[0].id == track.entities[0].id


def test_a_position_is_a_sphere_in_the_world_frame(tmp_path):
    located = make_track(position_m=[1.0, 2.0, 0.5], position_std_m=0.2)
    write_replay_log(path := tmp_path / "log.mcap", make_track(), located)
    with path.open("rb") as file:
        reader = make_reader(file, decoder_factories=[DecoderFactory()])
        (record,) = reader.iter_decoded_messages("/aed/positions")
    (entity,) = record.decoded_message.entities
    (sphere,) = entity.spheres
    assert (entity.frame_id, sphere.pose.position.y, sphere.size.x) == ("world", 2, 0.4)


def test_schemas_use_only_the_plain_types_that_viewers_parse(tmp_path):
    def check_plain_types(schema):
        if schema["type"] == "object":
            for part in schema["properties"].values():
                check_plain_types(part)
        elif schema["type"] == "array":
            check_plain_types(schema["items"])
        else:
            assert schema["type"] in ("string", "number", "integer", "boolean")

    messages = [make_event(), make_health(levels_db=[None]), make_scripted_message("track", 0)]
    write_replay_log(path := tmp_path / "log.mcap", *messages, Onset(id=1, onset=0, stream_time=0))
    assert len(read_json_messages([path])) == 4
    for schema in read_summary(path).schemas.values():
        if schema.encoding == "jsonschema":
            check_plain_types(json.loads(schema.data))


def test_schemas_list_every_key_of_their_maps(tmp_path):
    write_replay_log(
        path := tmp_path / "log.mcap",
        make_event(),
        make_event(2, scores={"kettle": 1.0}, tags={"Dog": 0.5}, other_labels={"music": 0.7}),
        make_health(rejection_counts={"click": 2}),
    )
    for _ in range(2):  # a bridge indexes its newest file again at start
        schemas = [
            schema for schema in read_summary(path).schemas.values() if "aed." in schema.name
        ]
        assert {
            name: {key: value["type"] for key, value in field["properties"].items()}
            for schema in schemas
            for name, field in json.loads(schema.data)["properties"].items()
            if field["type"] == "object"
        } == {
            "scores": dict.fromkeys(["hiss", "kettle", "knock"], "number"),
            "tags": {"Dog": "number"},
            "other_labels": {"music": "number"},
            "rejection_counts": {"click": "integer"},
        }
        assert len(schemas) == 2 and len(read_json_messages([path])) == 3
        index_file(path, 0o600)


def test_replay_log_replaces_only_its_own_files(tmp_path):
    for label in ("first", "second"):
        write_replay_log(path := tmp_path / "log.mcap", make_event(label=label))
    assert [event["label"] for event in read_json_messages([path])] == ["second"]
    path.write_bytes(b"\x89MCAP0\r\n a ROS bag")
    with pytest.raises(StorageError, match="choose another name"):
        ReplayLog(path)


@pytest.mark.parametrize("options", [(), ("--speed", "1000")], ids=["inline", "daemon"])
def test_replay_logs_what_it_prints_with_recordings_in_sequence(tmp_path, options):
    soundfile.write(wav_path := tmp_path / "a.wav", render_knock_scene(3, (1.5, "knock")), 48_000)
    command = "replay", wav_path, wav_path, "--json", "--mcap", tmp_path / "log.mcap", *options
    lines = subprocess.check_output([*AED_COMMAND, *command], text=True).splitlines()
    printed, logged = list(map(json.loads, lines)), read_json_messages([tmp_path / "log.mcap"])
    assert [(message["run"], message["type"], message["seq"]) for message in logged] == [
        (message["run"], message["type"], message["seq"]) for message in printed
    ]
    first, second = (message for message in logged if message["type"] == "event")
    assert second["time"] - first["time"] >= 2.99
    assert read_summary(tmp_path / "log.mcap").chunk_indexes
