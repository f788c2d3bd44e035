from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aed_daemon.analysis.stage import analyze_segment
from aed_daemon.classification.model import load_model
from aed_daemon.config.schema import ArraySettings, DetectorSettings, IgnoreSettings, Settings
from aed_daemon.errors import UserError
from aed_daemon.events.decision import Decision
from aed_daemon.pipeline import Pipeline, process_recording
from aed_daemon.simulation.scene import HEAD_POSITIONS
from aed_daemon.web.spectrogram import compute_latest_columns
from tests.support.signals import (
    GEOMETRY_SETTINGS,
    SAMPLE_RATE,
    add_source,
    detect_events,
    detect_messages,
    generate_babble,
    generate_coloured_noise,
    generate_noise_burst,
    render_room_noise,
    scale_to_level,
)


@cache
def replay_busy_scene():
    """Silence, a sound in the warm-up, a faint one, a long one, a crash and a failing channel."""
    rng = np.random.default_rng(3)
    audio = add_source(render_room_noise(15, rng), 0.9, generate_noise_burst(0.2, rng))
    add_source(audio, 4, scale_to_level(generate_coloured_noise(0.5, rng), -52), 100)
    add_source(
        add_source(audio, 5.5, generate_babble(8, rng)),
        12.5,
        generate_noise_burst(0.1, rng, -10),
        -120,
    )
    audio[: SAMPLE_RATE // 2] = 0
    audio[10 * SAMPLE_RATE : 10 * SAMPLE_RATE + 5, 3] = np.nan
    return audio, list(
        process_recording([audio], SAMPLE_RATE, 6, GEOMETRY_SETTINGS, load_model(None))
    )


def finish_and_analyze(pipeline, outputs, settings=GEOMETRY_SETTINGS):
    decisions = [
        decision
        for decision in outputs + pipeline.end_stream()
        if isinstance(decision, Decision) and decision.kind == "event"
    ]
    return [analyze_segment(decision, None, settings) for decision in decisions]


def slice_seconds(audio, start_s, stop_s=None):
    return audio[round(start_s * SAMPLE_RATE) : stop_s and round(stop_s * SAMPLE_RATE)]


@settings(max_examples=8)
@given(st.lists(st.sampled_from([1, 255, 256, 512, 700, 5000, 70_000]), min_size=1, max_size=5))
def test_any_cutting_into_blocks_gives_the_same_messages(sizes):
    audio, expected = replay_busy_scene()
    cuts = np.cumsum(np.resize([*sizes, 480], 10_000))
    blocks = np.split(audio, cuts[cuts < len(audio)])
    assert (
        list(process_recording(blocks, SAMPLE_RATE, 6, GEOMETRY_SETTINGS, load_model(None)))
        == expected
    )


def test_every_onset_gets_one_event_in_order():
    messages = replay_busy_scene()[1]
    for kind in ("onset", "event"):
        assert sorted(message.id for message in messages if message.type == kind) == [1, 2, 3, 4, 5]
    for event_id in range(1, 6):
        first, *updates, last = (m.type for m in messages if getattr(m, "id", None) == event_id)
        assert (first, set(updates) - {"update"}, last) == ("onset", set(), "event")
    assert sorted(m.stream_time for m in replay_busy_scene()[1]) == [
        m.stream_time for m in replay_busy_scene()[1]
    ]


def test_a_file_cut_at_an_onsets_stream_time_still_gives_that_onset():
    audio, heard = replay_busy_scene()
    for onset in (message for message in heard if message.type == "onset"):
        assert onset in detect_messages(
            audio[: int(onset.stream_time * SAMPLE_RATE)], message_type="onset"
        )


def test_the_channel_map_picks_the_microphones(rng):
    audio = np.zeros((3 * SAMPLE_RATE, 8), np.float32)
    order = [7, 1, 2, 3, 5, 4]
    audio[:, order] = add_source(render_room_noise(3, rng), 2, generate_noise_burst(0.3, rng), 75)
    audio[:, 0] = np.nan
    [event] = detect_events(audio, Settings(array=ArraySettings(tuple(order), HEAD_POSITIONS)))
    assert event.channels == order
    assert event.azimuth_deg == pytest.approx(75, abs=2)


def test_too_few_channels_is_an_error_that_gives_both_counts():
    with pytest.raises(UserError, match=r"ask for 6 channels but the audio has 2.*\[array\]"):
        Pipeline(GEOMETRY_SETTINGS, SAMPLE_RATE, 2)


@pytest.mark.parametrize("at_s", [0.001, 0.05, 0.5, 3.01])
def test_a_gap_keeps_the_timeline_and_makes_no_event(rng, at_s):
    audio, pipeline = (
        add_source(render_room_noise(8, rng), 6, generate_noise_burst(0.2, rng)),
        Pipeline(Settings(), SAMPLE_RATE, 6),
    )
    outputs = (
        pipeline.process_block(slice_seconds(audio, 0, at_s))
        + pipeline.process_gap(0)
        + pipeline.process_gap(SAMPLE_RATE)
    )
    [event] = finish_and_analyze(
        pipeline, outputs + pipeline.process_block(slice_seconds(audio, at_s + 1))
    )
    assert event.onset == pytest.approx(6, abs=0.01)
    assert (pipeline.get_health().gaps, pipeline.get_health().lost_frames) == (1, SAMPLE_RATE)
    assert pipeline.stream_time == 8


def test_a_gap_ends_the_open_event(rng):
    pipeline = Pipeline(Settings(), SAMPLE_RATE, 6, first_sample=2**33)
    [event] = finish_and_analyze(
        pipeline,
        pipeline.process_block(
            add_source(render_room_noise(3, rng), 2.5, generate_noise_burst(1, rng))
        )
        + pipeline.process_gap(9),
    )
    assert event.end_reason == "gap"
    assert event.onset - 2**33 / SAMPLE_RATE == pytest.approx(2.5, abs=0.01)


@pytest.mark.parametrize("block", [512, 10 * SAMPLE_RATE])
def test_muting_hides_the_robots_voice_and_spoils_nothing(rng, block):
    audio, pipeline = render_room_noise(15, rng), Pipeline(Settings(), SAMPLE_RATE, 6)
    add_source(
        add_source(audio, 2.8, generate_noise_burst(9.2, rng, -15)),
        12.5,
        scale_to_level(generate_coloured_noise(0.4, rng), -48),
    )
    outputs = pipeline.process_block(slice_seconds(audio, 0, 3))
    pipeline.set_muted(9.1)
    for at in range(3 * SAMPLE_RATE, len(audio), block):
        outputs += pipeline.process_block(audio[at : at + block])
    voice, faint = finish_and_analyze(pipeline, outputs)
    assert (voice.end_reason, voice.stream_time) == ("muted", pytest.approx(3, abs=0.02))
    assert faint.onset == pytest.approx(12.5, abs=0.05)


def test_a_mute_can_be_cancelled(rng):
    audio, pipeline = (
        add_source(render_room_noise(4, rng), 3, generate_noise_burst(0.2, rng)),
        Pipeline(Settings(), SAMPLE_RATE, 6),
    )
    pipeline.set_muted(60)
    outputs = pipeline.process_block(
        add_source(slice_seconds(audio, 0, 2), 0.5, generate_noise_burst(0.2, rng))
    )
    pipeline.set_muted(0)
    assert [
        round(e.onset, 1)
        for e in finish_and_analyze(
            pipeline, outputs + pipeline.process_block(slice_seconds(audio, 2))
        )
    ] == [3]


@pytest.mark.parametrize("hinted", [True, False])
def test_while_moving_gear_noise_is_learnt_and_a_sound_10_db_above_it_is_an_event(rng, hinted):
    gears = scale_to_level(
        generate_coloured_noise(10, rng, 0.3) * np.repeat(rng.lognormal(0, 0.6, 100), 4800), -30
    )
    audio = add_source(
        add_source(render_room_noise(17, rng), 3, gears, 180, -60),
        10,
        generate_babble(0.8, rng, -20),
    )
    pipeline = Pipeline(Settings(), SAMPLE_RATE, 6)
    outputs = pipeline.process_block(
        slice_seconds(add_source(audio, 15.5, generate_noise_burst(0.2, rng, -44)), 0, 2.9)
    )
    pipeline.set_moving(10.3 * hinted)
    gear_event, babble, burst = finish_and_analyze(
        pipeline, outputs + pipeline.process_block(slice_seconds(audio, 2.9))
    )
    assert [gear_event.onset, burst.onset] == pytest.approx([3, 15.5], abs=0.1)
    if hinted:  # the first movement is learnt
        assert gear_event.end_reason == "background" and gear_event.offset < 6
        assert babble.onset == pytest.approx(10, abs=0.3)
    else:  # the gears are too unsteady to become background
        assert gear_event.end_reason == "continued" and babble.onset < 10 < babble.offset


@pytest.mark.parametrize(
    ("ignore", "reason"),
    [
        (IgnoreSettings(sectors_deg=((150, -150),)), "ignored"),
        (IgnoreSettings(sectors_deg=((-150, 150),)), "ended"),
        (IgnoreSettings(classes=("unknown",)), "ignored"),
    ],
)
def test_sectors_and_classes_can_be_ignored(rng, ignore, reason):
    audio = add_source(render_room_noise(3, rng), 2, generate_noise_burst(0.2, rng), -170)
    [event] = detect_events(audio, Settings(array=GEOMETRY_SETTINGS.array, ignore=ignore))
    assert event.end_reason == reason


def test_new_detector_settings_leave_no_gap_in_hearing(rng):
    audio, pipeline = (
        add_source(render_room_noise(6, rng), 2.5, generate_noise_burst(1, rng)),
        Pipeline(Settings(), SAMPLE_RATE, 6),
    )
    outputs = pipeline.process_block(slice_seconds(audio, 0, 3))
    pipeline.apply_settings(Settings(detector=DetectorSettings(sensitivity=0.7, levels=8)), None)
    first, second = finish_and_analyze(
        pipeline, outputs + pipeline.process_block(slice_seconds(audio, 3))
    )
    assert (first.end_reason, first.offset) == ("continued", pytest.approx(second.onset, abs=0.02))


def test_spectrogram_columns_show_a_sound_above_its_threshold(rng):
    pipeline = Pipeline(Settings(), SAMPLE_RATE, 6)
    assert len(compute_latest_columns(pipeline, 0, 1, 100).power_db) == 0
    pipeline.process_block(
        add_source(render_room_noise(3, rng), 2.9, generate_noise_burst(0.1, rng))
    )
    columns = compute_latest_columns(pipeline, 0, 1, 100)
    assert columns.multiscale_energy[:70].max() < 1 < columns.multiscale_energy[-10:, 0].min()
    assert columns.power_db[-10:].mean() > columns.power_db[:70].mean() + 6
