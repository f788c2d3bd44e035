import json
import re

import pytest
import soundfile

from aed_daemon.datasets.pose_files import RECORDED_HEADER, format_inputs
from aed_daemon.robot_inputs import Hint
from tests.support.knock_scenes import RING_POSITIONS, SAMPLE_RATE, render_knock_scene
from tests.support.overlap_scenes import EXPORT_RATE, measure_sdr_db, render_overlap
from tests.support.simulated_datasets import run_aed

GEOMETRY = f"array.positions = {RING_POSITIONS}"


@pytest.fixture
def replay(tmp_path, knock_model_path):
    """Replays into tmp_path/out, and returns the events, or the error if `status` is not 0."""

    def run_replay(*arguments, config=GEOMETRY, status=0):
        (config_path := tmp_path / "aed.toml").write_text(config)
        options = "--config", config_path, "--model", knock_model_path, "--json"
        result = run_aed(
            "replay", *arguments, *options, "--export-audio", tmp_path / "out", status=status
        )
        messages = map(json.loads, result.stdout.splitlines())
        return (
            result.stderr
            if status
            else [message for message in messages if message["type"] == "event"]
        )

    return run_replay


def write_recording(path, audio):
    path.parent.mkdir(exist_ok=True)
    soundfile.write(path, audio, SAMPLE_RATE, "FLOAT")
    return path


def write_knocks(path, count):
    knocks = [(1.5 + index, "knock") for index in range(count)]
    return write_recording(path, render_knock_scene(1.5 + count, *knocks))


def write_mute(directory, start_s, duration_s, labels=()):
    path = directory / "hints.csv"
    path.write_text(RECORDED_HEADER + format_inputs([Hint(start_s, "mute", duration_s, labels)]))
    return path


def read_export(directory, event):
    """The samples, and the stream time of the first."""
    with soundfile.SoundFile(directory / f"{event['id']}.wav") as wav:
        assert (wav.samplerate, wav.channels) == (EXPORT_RATE, 1)
        pre_roll_s = int(re.search(r"onset at sample (\d+)", wav.comment)[1]) / EXPORT_RATE
        assert pre_roll_s == pytest.approx(1, abs=0.02)
        return wav.read(), event["onset"] - pre_roll_s


def list_files(directory):
    return sorted(str(path.relative_to(directory)) for path in directory.rglob("*.*"))


@pytest.mark.parametrize("options", [(), ("--speed", "1000")])
def test_each_overlapping_event_is_exported_without_the_other(tmp_path, replay, options):
    audio, talker, burst = render_overlap()
    burst_event, talker_event = replay(write_recording(tmp_path / "a.wav", audio), *options)
    for event, reference in ((talker_event, talker), (burst_event, burst)):
        signal, start_s = read_export(tmp_path / "out", event)
        mixture = (talker + burst)[round(start_s * EXPORT_RATE) :][: len(signal)]
        baseline_db = measure_sdr_db(mixture, reference, start_s)
        assert measure_sdr_db(signal, reference, start_s) > baseline_db + 6


@pytest.mark.parametrize(("channel_count", "config"), [(6, GEOMETRY), (6, ""), (1, "")])
def test_a_single_source_is_exported_undistorted(tmp_path, replay, channel_count, config):
    audio, talker, _ = render_overlap(talker_s=1, has_burst=False)
    (event,) = replay(write_recording(tmp_path / "a.wav", audio[:, :channel_count]), config=config)
    signal, start_s = read_export(tmp_path / "out", event)
    assert start_s + len(signal) / EXPORT_RATE == pytest.approx(event["offset"], abs=0.01)
    assert measure_sdr_db(signal, talker, start_s) > 20


def test_recordings_with_one_name_get_separate_directories(tmp_path, replay):
    replay(write_knocks(tmp_path / "a/take.wav", 1), write_knocks(tmp_path / "b/Take.wav", 2))
    assert list_files(tmp_path / "out") == ["Take-2/1.wav", "Take-2/2.wav", "take/1.wav"]


def test_only_earlier_exports_are_replaced_or_deleted(tmp_path, replay):
    replay(recording := write_knocks(tmp_path / "a.wav", 2))
    write_knocks(tmp_path / "out/notes.wav", 0)
    replay(recording, "--pose", write_mute(tmp_path, 2.2, 1))
    assert list_files(tmp_path / "out") == ["1.wav", "notes.wav"]
    assert "is an input" in replay(tmp_path / "out/1.wav", config="", status=2)
    content = write_knocks(tmp_path / "out/1.wav", 0).read_bytes()
    assert "is not an unedited export" in " ".join(replay(recording, status=2).split())
    assert (tmp_path / "out/1.wav").read_bytes() == content


def test_an_ignored_event_is_not_exported(tmp_path, replay):
    config = f"{GEOMETRY}\nignore.sectors_deg = [[-130, -70]]"
    events = replay(write_recording(tmp_path / "a.wav", render_overlap()[0]), config=config)
    assert [(event["id"], event["end_reason"]) for event in events] == [
        (2, "ignored"),
        (1, "ended"),
    ]
    assert list_files(tmp_path / "out") == ["1.wav"]


def test_exports_of_another_recording_and_edited_ones_are_kept(tmp_path, replay):
    replay(recording := write_knocks(tmp_path / "a.wav", 2))
    recording_content = recording.read_bytes()
    contents = {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    assert "of this recording" in replay(write_knocks(recording, 1), status=2)
    assert {path: path.read_bytes() for path in (tmp_path / "out").iterdir()} == contents
    edited = tmp_path / "out/2.wav"
    edited.write_bytes(contents[edited][:-200] + bytes(200))  # with its length and its metadata
    recording.write_bytes(recording_content)
    assert "2.wav exists" in replay(recording, status=2)


@pytest.mark.parametrize("options", [(), ("--speed", "1000")], ids=["inline", "daemon"])
@pytest.mark.parametrize(("channel_count", "geometry"), [(1, ""), (6, GEOMETRY)])
@pytest.mark.parametrize("is_muted", [False, True], ids=["ignored", "muted"])
def test_a_hidden_sound_is_not_in_the_next_pre_roll(
    tmp_path, replay, options, channel_count, geometry, is_muted
):
    audio = render_knock_scene(3.6, (1.5, "hiss", 0.6), (2.8, "knock"))[:, :channel_count]
    config = f"{geometry}\nclassifier.unknown = false\n"
    if is_muted:  # the hiss outlasts the mute
        options += "--pose", write_mute(tmp_path, 1.3, 0.4, ("knock",))
    else:
        config += "ignore.classes = ['hiss']"
    *_, knock = replay(write_recording(tmp_path / "a.wav", audio), *options, config=config)
    assert list_files(tmp_path / "out") == [f"{knock['id']}.wav"]
    signal, start_s = read_export(tmp_path / "out", knock)
    assert start_s < 1.9
    assert not signal[: round((2.4 - start_s) * EXPORT_RATE)].any()
    assert abs(signal[EXPORT_RATE:]).max() > 0.05
