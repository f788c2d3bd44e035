import numpy as np
import pytest

from aed_daemon.analysis.stage import analyze_segment
from aed_daemon.config.schema import ArraySettings, Settings
from aed_daemon.events.decision import Decision
from aed_daemon.pipeline import Pipeline
from aed_daemon.robot_inputs import Hint, interleave_inputs
from aed_daemon.service.ego_noise_store import FILE_NAME, EgoNoiseStore
from tests.support.signals import (
    GEOMETRY_SETTINGS,
    SAMPLE_RATE,
    add_source,
    generate_babble,
    generate_coloured_noise,
    generate_noise_burst,
    render_room_noise,
    scale_to_level,
)
from tests.support.turning_head import generate_poses

GEAR_DB = -30


def add_gears(audio, onset_s, seconds, rng, level_db=GEAR_DB, azimuth_deg=-100):
    envelope = np.repeat(rng.lognormal(0, 0.3, round(10 * seconds)), SAMPLE_RATE // 10)
    gears = scale_to_level(generate_coloured_noise(seconds, rng, 0.3) * envelope, level_db)
    return add_source(audio, onset_s, gears, azimuth_deg, -45)


def create_pipeline(directory=None, settings=GEOMETRY_SETTINGS, channel_count=6):
    pipeline = Pipeline(settings, SAMPLE_RATE, channel_count)
    if directory:
        EgoNoiseStore(directory, pipeline).restore_memory()
    return pipeline


def detect_events(pipeline, audio, inputs):
    blocks = interleave_inputs([audio], SAMPLE_RATE, inputs, pipeline.apply_input)
    outputs = [output for block in blocks for output in pipeline.process_block(block)]
    return [
        analyze_segment(output, None, pipeline.settings)
        for output in outputs + pipeline.end_stream()
        if isinstance(output, Decision) and output.kind == "event"
    ]


@pytest.fixture(scope="module")
def state_directory(tmp_path_factory):
    """It holds the model of one movement of 9 s."""
    rng, directory, pipeline = (
        np.random.default_rng(1),
        tmp_path_factory.mktemp("state"),
        create_pipeline(),
    )
    store = EgoNoiseStore(directory, pipeline)
    audio = add_gears(render_room_noise(11, rng), 2, 9, rng)
    [event] = detect_events(pipeline, audio, [Hint(2, "moving", 9)])
    assert (event.offset, event.end_reason) == (pytest.approx(2.55, abs=0.1), "ignored")
    store.write_memory(store.encode_memory())
    return directory


def test_with_a_stored_model_the_first_movement_hears_a_sound_below_the_gears(rng, state_directory):
    audio = add_gears(render_room_noise(4, rng), 2, 2, rng)
    add_source(audio, 2.3, generate_noise_burst(0.4, rng, GEAR_DB - 2), 30)
    hints = [Hint(2, "moving", 2)]
    [event] = detect_events(create_pipeline(state_directory), audio, hints)
    assert event.onset == pytest.approx(2.3, abs=0.1)
    assert event.azimuth_deg == pytest.approx(30, abs=5)


def test_louder_gears_are_no_event(rng, state_directory):
    audio = add_gears(render_room_noise(5, rng), 2, 3, rng, GEAR_DB + 15)
    assert detect_events(create_pipeline(state_directory), audio, [Hint(2, "moving", 3)]) == []


def test_concurrent_sounds_are_separate_events_while_moving(rng, state_directory):
    audio = add_gears(render_room_noise(5, rng), 2, 3, rng)
    pulses = np.arange(2 * SAMPLE_RATE) % 7200 < 4000
    add_source(audio, 2.3, generate_noise_burst(2, rng, GEAR_DB + 8) * pulses, 30)
    add_source(audio, 3.2, generate_noise_burst(0.4, rng, GEAR_DB + 8), 120)
    events = detect_events(create_pipeline(state_directory), audio, [Hint(2, "moving", 3)])
    assert sorted(event.azimuth_deg for event in events) == pytest.approx([30, 120], abs=5)


def test_gears_that_start_before_their_late_poses_are_ignored(rng, state_directory):
    audio = add_gears(render_room_noise(5, rng), 2, 2, rng)
    poses = generate_poses(lambda t: 60 * np.clip(t - 2, 0, 2), 5, delay_s=0.2)
    events = detect_events(create_pipeline(state_directory), audio, poses)
    assert [event.end_reason for event in events] == ["ignored"]


@pytest.mark.parametrize("channel_count", [1, 6])
def test_a_hint_with_silent_motors_hides_nothing(rng, channel_count):
    audio = add_source(render_room_noise(5, rng), 3, generate_babble(1.5, rng, -38))
    pipeline = create_pipeline(None, Settings(), channel_count)
    [event] = detect_events(pipeline, audio[:, :channel_count], [Hint(2, "moving", 3)])
    assert (event.onset, event.end_reason) == (pytest.approx(3, abs=0.05), "ended")


def test_gears_that_start_long_after_their_hint_are_adopted(rng):
    audio = add_gears(add_gears(render_room_noise(10, rng), 3, 3, rng), 7.5, 2, rng)
    hints = [Hint(2, "moving", 4.2), Hint(7, "moving", 3)]
    [event] = detect_events(create_pipeline(), audio, hints)
    assert (event.offset, event.end_reason) == (pytest.approx(3.6, abs=0.15), "ignored")


@pytest.mark.parametrize(("channel_count", "seconds"), [(1, 1.0), (6, 0.3)])
def test_gears_of_unknown_position_are_learnt_when_they_recur(rng, channel_count, seconds):
    audio, onsets_s = render_room_noise(12, rng), range(2, 12, 2)
    for onset_s in onsets_s:
        add_source(audio, onset_s, generate_noise_burst(seconds, rng, GEAR_DB), -100, -45)
    hints = [Hint(onset_s - 0.05, "moving", seconds + 0.1) for onset_s in onsets_s]
    pipeline = create_pipeline(None, Settings(), channel_count)
    events = detect_events(pipeline, audio[:, :channel_count], hints)
    assert [event.end_reason for event in events] == ["ended", "background"]


@pytest.mark.parametrize("seed", range(4))
def test_sounds_that_start_with_short_hints_are_neither_lost_nor_learnt(seed):
    rng, onsets_s, channel_count = np.random.default_rng(seed), [2, 4, 6, 8], (1, 6)[seed % 2]
    audio, hints = render_room_noise(10, rng), []
    for onset_s in onsets_s:
        generate_sound = rng.choice([generate_babble, generate_noise_burst])
        add_source(audio, onset_s, generate_sound(1.2, rng, rng.uniform(-38, -20)))
        hints.append(Hint(onset_s - rng.uniform(0, 0.2), "moving", rng.choice([0.3, 0.5])))
    pipeline = create_pipeline(None, Settings(), channel_count)
    events = detect_events(pipeline, audio[:, :channel_count], hints)
    assert [event.onset for event in events] == pytest.approx(onsets_s, abs=0.05)
    assert {event.end_reason for event in events} == {"ended"}
    assert pipeline.noise.ego_noise.memory.model is None


@pytest.mark.parametrize("has_gears", [False, True])
def test_the_first_turn_does_not_cut_a_sentence(rng, has_gears):
    audio = add_source(render_room_noise(6, rng), 1.5, generate_babble(3, rng, GEAR_DB + 3), 30)
    if has_gears:
        add_gears(audio, 2.5, 3, rng)
    poses = generate_poses(lambda t: 8 * np.clip(t - 2.5, 0, 3), 6)
    event = min(detect_events(create_pipeline(), audio, poses), key=lambda event: event.onset)
    assert event.onset == pytest.approx(1.5, abs=0.05)
    assert event.offset > 4.3


@pytest.mark.parametrize("seed", range(3))
def test_a_young_model_hears_a_sound_at_the_level_of_the_gears(seed):
    rng = np.random.default_rng(seed)
    audio, onset_s = add_gears(render_room_noise(5, rng), 2, 3, rng), rng.uniform(2.8, 4)
    add_source(audio, onset_s, generate_babble(0.8, rng, GEAR_DB), 30)
    *_, event = detect_events(create_pipeline(), audio, [Hint(2, "moving", 3)])
    assert (event.onset, event.end_reason) == (pytest.approx(onset_s, abs=0.1), "ended")
    assert event.azimuth_deg == pytest.approx(30, abs=5)


def test_a_young_model_is_dropped_after_longer_silent_movements(rng):
    audio, pipeline = add_gears(render_room_noise(7, rng), 2, 0.8, rng), create_pipeline()
    detect_events(pipeline, audio[: 3 * SAMPLE_RATE], [Hint(2, "moving", 0.8)])
    assert pipeline.noise.ego_noise.memory.model
    detect_events(pipeline, audio[3 * SAMPLE_RATE :], [Hint(0.5, "moving", 3)])
    assert pipeline.noise.ego_noise.memory.model is None


def test_another_motor_is_adopted_into_a_stored_model(rng, state_directory):
    audio = render_room_noise(10, rng)
    for onset_s in (2, 4.5, 7):
        add_gears(audio, onset_s, 1.5, rng, azimuth_deg=60)
    hints = [Hint(onset_s, "moving", 1.6) for onset_s in (2, 4.5, 7)]
    events = detect_events(create_pipeline(state_directory), audio, hints)
    assert [event.end_reason for event in events] == ["ended", "ignored"]


def test_an_alarm_that_starts_with_a_movement_is_not_adopted(rng, state_directory):
    alarm = scale_to_level(np.sin(2 * np.pi * 3100 * np.arange(2 * SAMPLE_RATE) / SAMPLE_RATE), -25)
    audio = add_source(add_gears(render_room_noise(5, rng), 2, 3, rng), 2.2, alarm)
    [event] = detect_events(create_pipeline(state_directory), audio, [Hint(2, "moving", 3)])
    assert (event.offset, event.end_reason) == (pytest.approx(4.2, abs=0.1), "ended")
    assert event.azimuth_deg == pytest.approx(30, abs=5)


def test_a_damaged_file_or_one_of_another_array_is_ignored(rng, state_directory, tmp_path, caplog):
    other = Settings(array=ArraySettings(channels=(5, 4, 3, 2, 1, 0)))
    assert create_pipeline(state_directory, other).noise.ego_noise.memory.model is None
    assert "another array" in caplog.text
    content = (state_directory / FILE_NAME).read_bytes()
    for index in rng.integers(1000, len(content) - 1000, 10).tolist():
        flipped = content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :]
        for damaged in (content[:index], flipped):
            (tmp_path / FILE_NAME).write_bytes(damaged)
            assert create_pipeline(tmp_path).noise.ego_noise.memory.model is None
