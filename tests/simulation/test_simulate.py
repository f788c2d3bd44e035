"""`aed simulate`, and the scene code under it."""

import contextlib
import json
import sys
import tracemalloc
from itertools import combinations

import numpy as np
import pytest
import soundfile
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from aed_daemon.cli.main import app
from aed_daemon.config.schema import ArraySettings, Settings
from aed_daemon.datasets.label_files import Label, LabelDirection, read_labels, write_label_table
from aed_daemon.errors import UserError
from aed_daemon.simulation.clips import Clip, read_clips, select_subset
from aed_daemon.simulation.planner import ScenePlanner, SceneRecipe
from aed_daemon.simulation.rooms import Room, SourcePosition
from aed_daemon.simulation.shoebox_room import build_shoebox_room
from aed_daemon.simulation.sources import FAN_DB, SoundSource, render_noise_loop
from aed_daemon.simulation.synthesizers import SAMPLE_RATE, synthesize_fan, synthesize_speech
from tests.support.simulated_datasets import render_quiet_scene, write_clips, write_recording

RATE = 8_000
IDENTITY_ROOM = Room(RATE, 1, lambda _: np.ones((1, 1), np.float32))
SQUARE = [[0.05, 0.05, 0], [-0.05, 0.05, 0], [-0.05, -0.05, 0], [0.05, -0.05, 0]]


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    directory, rng = tmp_path_factory.mktemp("inputs"), np.random.default_rng(0)
    write_clips(directory / "clips", ("cup", "door_opening"), 2)
    soundfile.write(directory / "fan.wav", 0.1 * synthesize_fan(3 * SAMPLE_RATE, rng), SAMPLE_RATE)
    soundfile.write(directory / "sentence.wav", 0.1 * synthesize_speech(rng), SAMPLE_RATE)
    soundfile.write(directory / "silence.wav", np.zeros(SAMPLE_RATE), SAMPLE_RATE)
    (directory / "square.toml").write_text(
        f"[audio]\nrate = 16000\n[array]\nyaw_deg = 70\npositions = {SQUARE}"
    )
    (directory / "millimetres.toml").write_text("[array]\npositions = [[0, 0, 0], [4, 0, 0]]")
    return directory


@pytest.fixture
def simulate(input_directory, tmp_path):
    def run_simulate(arguments, name="scene.wav"):
        defaults = {"--config": "square.toml", "--reverberation": 0.15, "-o": tmp_path / name}
        options = [
            word for pair in defaults.items() if pair[0] not in arguments.split() for word in pair
        ]
        with contextlib.chdir(input_directory):
            run_command("simulate", *options, *arguments.split())
        return tmp_path / name

    return run_simulate


def run_command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def plan_scene(seed, array=None, **fields):
    return ScenePlanner(
        SceneRecipe(**fields), IDENTITY_ROOM, array or ArraySettings(), seed
    ).plan_scene()


def generate_waveform(duration_s):
    return np.random.default_rng(0).standard_normal(round(duration_s * RATE), np.float32)


def measure_angle_deg(first_deg, second_deg):
    return abs((first_deg - second_deg + 180) % 360 - 180)


def test_evaluate_finds_each_sound_at_its_labelled_time_and_direction(simulate, input_directory):
    path = simulate("clips --noise fan.wav --level 15")
    output = run_command("evaluate", path, "--config", input_directory / "square.toml", "--json")
    result = json.loads(output)
    detection = result["detection"]["overall"]
    assert (detection["references"], detection["recall"], detection["within_10_deg"]) == (4, 1, 1)
    assert 0 < detection["onset_delay_ms"] < detection["update_delay_ms"] < 300
    assert (result["false_alarms"], result["misdirected_events"]) == (0, 0)


def test_walking_talker_is_covered_by_a_track(simulate, input_directory):
    path = simulate("--talker sentence.wav --walk 30 --duration 10 --reverberation 0")
    azimuths_deg = [
        direction.azimuth_deg
        for label in read_labels(path.with_suffix(".csv"))
        for direction in label.directions
    ]
    assert measure_angle_deg(azimuths_deg[0], azimuths_deg[-1]) > 45
    output = run_command("evaluate", path, "--config", input_directory / "square.toml", "--json")
    assert json.loads(output)["tracks"]["coverage"] > 0.8


def test_seed_decides_the_scene_and_the_array_does_not(simulate):
    arguments = "clips --pairs --noise fan.wav --appliance fan.wav --seed"
    first, second = (simulate(f"{arguments} 1", name) for name in ("a.wav", "b.wav"))
    other_array = simulate(f"{arguments} 1 --config respeaker-usb", "c.wav")
    other_seed = simulate(f"{arguments} 2", "d.wav")
    assert first.read_bytes() == second.read_bytes()
    labels = [read_labels(path.with_suffix(".csv")) for path in (first, other_array, other_seed)]
    assert labels[0] == labels[1] != labels[2]
    assert soundfile.read(other_array)[0].any(axis=0).tolist() == [False, True, True, True, True]


def test_noise_alone_has_the_noise_level_and_no_labels(simulate):
    path = simulate("--noise fan.wav --noise fan.wav --duration 6", "new/idle.wav")
    audio, sample_rate = soundfile.read(path)
    assert (audio.shape, sample_rate) == ((96_000, 4), 16_000)
    assert 20 * np.log10(audio.std()) == pytest.approx(FAN_DB, abs=2)
    assert read_labels(path.with_suffix(".csv")) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "give a directory of clips"),
        ("clips --level 9:3", "--level must have its lower end first"),
        ("clips --level 1,5", "--level must be a range"),
        ("clips --subset 0:101", "--subset must be from 0 to 100"),
        ("clips --subset 0:5", "holds no clip"),
        ("clips --walk 10", "give --talker"),
        ("clips --duration nan", "--duration must be from"),
        ("clips --reverberation nan", "reverberation time must be"),
        ("clips --config default", "positions"),
        ("clips --config millimetres.toml", "in metres"),
        ("clips --pairs --talker sentence.wav --separation 170:180", "lower the separation"),
        ("--noise silence.wav", "silence.wav is silent"),
        ("--noise missing.wav", "missing.wav"),
        ("--noise fan.wav --duration 36000", "a WAV file holds 4 GB"),
        ("--noise fan.wav " * 9, "limit of 8"),
        ("clips -o scene.flac", "must be a .wav file"),
    ],
)
def test_invalid_input_is_refused_and_writes_nothing(simulate, tmp_path, arguments, message):
    with pytest.raises(UserError, match=message):
        simulate(arguments)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["scene.wav", "scene.csv", "scene.txt"])
def test_existing_file_is_kept(simulate, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(UserError, match=f"{name} exists"):
        simulate("clips")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_missing_extra_is_named(simulate, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyroomacoustics", None)
    monkeypatch.delitem(sys.modules, "aed_daemon.simulation.shoebox_room")
    with pytest.raises(UserError, match=r"\[simulate\]"):
        simulate("clips")


def test_labelled_recording_gives_a_clip_for_each_label(tmp_path):
    scene = render_quiet_scene(1, 5)
    clips = read_clips([write_recording(tmp_path / "x.wav", scene)], Settings())
    assert [clip.name for clip in clips] == [event.name for event in scene.events]


@given(st.lists(st.sampled_from("abc"), min_size=12), st.floats(30, 70))
def test_adjacent_subsets_partition_the_clips(names, percent):
    clips = [Clip(name, index) for index, name in enumerate(names)]
    selected = select_subset(clips, (0, percent)) + select_subset(clips, (percent, 100))
    assert sorted(clip.waveform for clip in selected) == list(range(len(names)))


@settings(max_examples=15)
@given(st.integers(0, 1000), st.booleans())
def test_concurrent_sources_keep_their_separation(seed, front_only):
    clips = [Clip(str(index), generate_waveform(0.3 + index / 2)) for index in range(6)]
    plan = plan_scene(
        seed,
        ArraySettings(front_only=front_only, yaw_deg=150),
        clips=clips,
        sentences=[generate_waveform(1.5)],
        has_pairs=True,
        separation_range_deg=(30, 180),
    )
    assert sum(source.name != "speech" for source in plan.sources) == 6
    pairs = [(a, b) for a, b in combinations(plan.sources, 2) if b.onset_s < a.offset_s]
    assert sum("speech" not in (a.name, b.name) for a, b in pairs) == 3
    assert all(measure_angle_deg(a.path[0][0], b.path[0][0]) > 29.9 for a, b in pairs)
    assert max(source.offset_s for source in plan.sources) < plan.sample_count / RATE
    if front_only:
        assert all(measure_angle_deg(source.path[0][0], 150) < 80.1 for source in plan.sources)


def test_memory_does_not_grow_with_the_duration():
    waveforms = [generate_waveform(2)]
    tracemalloc.start()
    plan = plan_scene(0, noises=waveforms, appliances=waveforms, min_duration_s=600)
    byte_count = sum(block.nbytes for block in plan.render_blocks())
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert byte_count == 4 * 600 * RATE
    assert peak_bytes < byte_count / 2


@given(st.integers(2, 40))
def test_interpolation_between_equal_responses_changes_nothing(part_count):
    waveform, path = generate_waveform(0.1), (SourcePosition(0),) * part_count
    source = SoundSource(
        name="", waveform=waveform, onset_s=0, path=path, room=IDENTITY_ROOM, level_db=0
    )
    np.testing.assert_allclose(source.render_image()[:-1, 0], waveform / waveform.std(), atol=1e-4)


def test_noise_loop_has_no_step_where_it_repeats():
    tone = np.sin(0.0517 * np.arange(RATE))
    room = Room(RATE, 1, lambda _: np.hanning(30)[None].astype(np.float32))
    loop = render_noise_loop(tone, room, SourcePosition(0), 0)[:, 0]
    assert np.abs(np.diff(np.tile(loop, 2))).max() < 0.12


@pytest.mark.parametrize("reverberation_s", [0.25, 0.5])
def test_room_decays_at_its_reverberation_time(rng, reverberation_s):
    room = build_shoebox_room(np.zeros((1, 3)), RATE, reverberation_s, rng)
    [response] = room.compute_responses(SourcePosition(30, 0, 2))
    assert np.flatnonzero(response > response.max() / 3)[0] < 0.006 * RATE
    decay_db = 10 * np.log10(np.cumsum(np.square(response[::-1], dtype=float))[::-1] + 1e-30)
    start, stop = np.searchsorted(decay_db[0] - decay_db, (5, 25))
    assert 3 * (stop - start) / RATE == pytest.approx(reverberation_s, rel=0.3)


def test_label_table_keeps_paths_and_writes_no_formula(tmp_path):
    path = tuple(LabelDirection(-10.0 * step, 5.0) for step in range(1, 4))
    labels = [Label(1, 2, "=sum", directions=path), Label(3, 4, "knock")]
    write_label_table(tmp_path / "x.csv", labels)
    assert read_labels(tmp_path / "x.csv") == labels
    assert ",\t=sum,\t-10.0>-20.0>-30.0,5.0" in (tmp_path / "x.csv").read_text()
