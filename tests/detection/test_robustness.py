"""Commands, channel faults and codecs must cause neither missed events nor false ones."""

import numpy as np
import pytest
import soundfile

from aed_daemon.analysis.stage import analyze_segment
from aed_daemon.config.schema import Settings
from aed_daemon.events.decision import Decision
from aed_daemon.pipeline import Pipeline
from tests.support.signals import (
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


def run_commands(audio, *commands):
    """Each command is (time_s, a method of Pipeline, its duration_s). Returns the events."""
    pipeline, outputs, start = Pipeline(Settings(), SAMPLE_RATE, audio.shape[1]), [], 0
    for time_s, method, duration_s in commands:
        outputs += pipeline.process_block(audio[start : (start := round(time_s * SAMPLE_RATE))])
        method(pipeline, duration_s)
    outputs += pipeline.process_block(audio[start:]) + pipeline.end_stream()
    return [
        analyze_segment(output, None, Settings())
        for output in outputs
        if isinstance(output, Decision) and output.kind == "event"
    ]


def get_onsets(events):
    return [round(event.onset, 1) for event in events]


def generate_gear_noise(seconds, rng, level_db):
    envelope = np.repeat(rng.lognormal(0, 0.3, round(10 * seconds)), SAMPLE_RATE // 10)
    return scale_to_level(generate_coloured_noise(seconds, rng, 0.3) * envelope, level_db)


@pytest.mark.parametrize("fan_db", [-46, None])
@pytest.mark.parametrize("converter_db", [-95, -76])
@pytest.mark.parametrize(("channel_count", "working"), [(2, [1]), (6, [3]), (6, [0, 1])])
def test_working_microphones_detect_among_unconnected_inputs(
    rng, fan_db, converter_db, channel_count, working
):
    room = render_room_noise(6, rng, fan_db)
    for onset_s in (2.2, 4.2):
        add_source(room, onset_s, generate_noise_burst(0.4, rng))
    audio = scale_to_level(rng.standard_normal((len(room), channel_count)), converter_db)
    audio[:, working] = room[:, working]
    messages = detect_messages(audio, Settings())
    events = [message for message in messages if message.type == "event"]
    assert get_onsets(events) == [2.2, 4.2]
    assert [event.channels for event in events] == [working, working]
    reports = [message for message in messages if message.type == "health"][1:]
    for health in reports:
        assert {health.channel_states[channel] for channel in working} == {"ok"}
        assert "dead" in health.reason or "cannot tell yet" in health.reason
    assert reports[-1].channel_states.count("dead") == channel_count - len(working)


def test_health_cannot_tell_in_a_silent_room_until_a_sound_arrives(rng):
    audio = add_source(render_room_noise(4, rng, None), 2.3, generate_noise_burst(0.4, rng))
    health = {h.stream_time: h for h in detect_messages(audio, message_type="health")}
    assert (health[2].state, health[4].state, health[4].reason) == ("ok", "ok", None)
    assert health[2].reason.startswith("cannot tell yet")


@pytest.mark.parametrize("gain", [0, 1e4])
def test_a_channel_that_sticks_or_clips_in_a_silent_room_is_no_event(rng, gain):
    audio = render_room_noise(6, rng, None)
    audio[100_003:, 4] = np.clip(0.25 + gain * audio[100_003:, 4], -1, 1)
    assert detect_events(audio) == []


def test_thresholds_follow_the_channel_count(rng):
    audio = render_room_noise(5, rng)
    audio[2 * SAMPLE_RATE :, 1:] = 0
    pipeline = Pipeline(Settings(), SAMPLE_RATE, 6)
    pipeline.process_block(audio)
    thresholds = pipeline.detection.med.thresholds
    for _ in range(30):
        windows = np.ones((192, *thresholds.onset.shape))
        thresholds.update_statistics(windows, windows > 0)
    assert np.all(thresholds.onset >= thresholds.single_channel)


def test_a_channel_that_recovers_during_a_sound_does_not_end_the_event(rng):
    audio = add_source(render_room_noise(11, rng), 2.5, generate_noise_burst(4.5, rng))
    add_source(audio, 7.6, generate_noise_burst(0.2, rng, -42))
    add_source(audio, 10.4, generate_noise_burst(0.2, rng))
    audio[: 3 * SAMPLE_RATE, 2] = 0
    long, faint, last = detect_events(audio)
    assert (long.offset, faint.onset) == pytest.approx((7, 7.6), abs=0.05)
    assert last.channels == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("mute_s", [0, 0.2, 0.7])
def test_a_voice_during_a_mute_over_the_warm_up_is_not_learnt(rng, mute_s):
    audio = add_source(render_room_noise(4.5, rng), mute_s, generate_noise_burst(2, rng, -15))
    add_source(audio, 2.6 + mute_s, generate_noise_burst(0.2, rng, -38))
    events = run_commands(audio, (mute_s, Pipeline.set_muted, 2.05))
    assert get_onsets(events) == pytest.approx([2.6 + mute_s])


@pytest.mark.parametrize(("mute_s", "expected"), [(2.25, "muted"), (2.35, "ended")])
def test_only_a_sound_that_reaches_the_mute_is_hidden(rng, mute_s, expected):
    audio = add_source(render_room_noise(3, rng), 2, generate_noise_burst(0.3, rng))
    [event] = run_commands(audio, (mute_s, Pipeline.set_muted, 1))
    assert event.end_reason == expected


def test_speech_at_the_start_of_a_movement_does_not_mask_later_movements(rng):
    audio = add_source(render_room_noise(16, rng), 2, generate_babble(1, rng, -18))
    add_source(audio, 2, generate_gear_noise(7, rng, -38), 180, -60)
    add_source(audio, 10, generate_gear_noise(5, rng, -38), 180, -60)
    for onset_s in (11, 12.5, 14):
        add_source(audio, onset_s, generate_babble(0.4, rng, -26))
    events = run_commands(audio, (2, Pipeline.set_moving, 7.1), (10, Pipeline.set_moving, 5.1))
    assert get_onsets(events) == pytest.approx([2, 11, 12.5, 14], abs=0.3)


def test_the_first_moving_hint_neither_ends_nor_prolongs_an_open_event(rng):
    audio = add_source(render_room_noise(7, rng), 2, generate_noise_burst(2, rng, -18))
    add_source(audio, 2.5, generate_gear_noise(4, rng, -42), 180, -60)
    [event] = run_commands(audio, (2.5, Pipeline.set_moving, 4.1))
    assert event.offset == pytest.approx(4, abs=0.05)


@pytest.mark.parametrize(
    ("duration_s", "expected"),
    [(5.72, ["ended"]), (5.95, ["ended"]), (6.03, ["ended"]), (6.4, ["continued", "ended"])],
)
def test_a_sound_near_the_maximum_duration_leaves_no_empty_event(rng, duration_s, expected):
    sound = generate_noise_burst(duration_s, rng)
    sound *= 10 ** (0.5 * np.sin(np.arange(len(sound)) * 10 / SAMPLE_RATE))  # not stationary
    audio = add_source(render_room_noise(9, rng), 2, sound)
    assert [event.end_reason for event in detect_events(audio)] == expected


@pytest.mark.parametrize("bitrate_mode", ["CONSTANT", "VARIABLE"])
@pytest.mark.parametrize("compression_level", [0.2, 0.5, 0.85])
def test_nearly_empty_mp3_bands_cause_no_event(rng, tmp_path, bitrate_mode, compression_level):
    audio = add_source(render_room_noise(8, rng), 6, generate_noise_burst(0.3, rng, -36))[:, :1]
    options = {"bitrate_mode": bitrate_mode, "compression_level": compression_level}
    soundfile.write(tmp_path / "fan.mp3", audio, SAMPLE_RATE, **options)
    decoded, _ = soundfile.read(tmp_path / "fan.mp3", dtype="float32", always_2d=True)
    assert get_onsets(detect_events(decoded, Settings())) == [6.0]


def test_health_counts_rejections_by_rule(rng):
    audio = render_room_noise(4, rng)
    audio[round(2.5 * SAMPLE_RATE), 1] += 0.9
    reports = detect_messages(audio, message_type="health")
    assert "channel_disagreement" not in reports[-3].rejection_counts
    assert reports[-1].rejection_counts["channel_disagreement"] >= 1
