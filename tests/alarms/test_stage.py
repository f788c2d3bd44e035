"""The messages that the pipeline gives for simulated alarms."""

from collections import defaultdict
from itertools import pairwise

import numpy as np
import pytest

from aed_daemon.analysis.stage import analyze_segment
from aed_daemon.config.schema import (
    ArraySettings,
    ClassifierSettings,
    DetectorSettings,
    IgnoreSettings,
    Settings,
)
from aed_daemon.frontend.pose_buffer import Pose
from aed_daemon.pipeline import Pipeline, process_recording
from aed_daemon.protocol.messages import Message
from aed_daemon.simulation.alarms import CADENCES_S, synthesize_keyed_tone, synthesize_sweep
from tests.support.signals import (
    GEOMETRY_SETTINGS,
    add_source,
    detect_messages,
    generate_noise_burst,
    render_room_noise,
)

SAMPLE_RATE = 16_000
MONO_SETTINGS = Settings(array=ArraySettings(channels=(0,)))


def render_alarm(name, onset_s=2, duration_s=14.6, total_s=21, level_db=-30):
    tone = synthesize_keyed_tone(CADENCES_S[name], duration_s, 3150, SAMPLE_RATE)
    return render_sound(tone, onset_s, total_s, level_db)


def render_sound(tone, onset_s, total_s, level_db=-30):
    audio = render_room_noise(total_s, np.random.default_rng(0), sample_rate=SAMPLE_RATE)
    return add_source(audio, onset_s, tone * 10 ** (level_db / 20), 70, 30, sample_rate=SAMPLE_RATE)


def select_messages(messages, message_type, label="smoke_alarm"):
    return [
        message for message in messages if message.type == message_type and message.label == label
    ]


def assert_protocol_holds(messages):
    """Each id has one onset first and one event last, and each track ends exactly once."""
    types_by_id, states_by_track = defaultdict(list), defaultdict(list)
    for message in messages:
        if message.type == "track":
            states_by_track[message.track_id].append(message.active)
        elif message.type != "health":
            types_by_id[message.id].append(message.type)
    assert list(types_by_id) == list(range(1, len(types_by_id) + 1))
    for types in types_by_id.values():
        assert types == ["onset", *["update"] * (len(types) - 2), "event"]
    for states in states_by_track.values():
        assert states == [*[True] * (len(states) - 1), False]
    assert all(message.offset > message.onset for message in messages if message.type == "event")


def run_with_command(audio, time_s, apply_command):
    pipeline = Pipeline(MONO_SETTINGS, SAMPLE_RATE, audio.shape[1])
    before, after = np.split(audio, [round(time_s * SAMPLE_RATE)])
    outputs = pipeline.process_block(before) + (apply_command(pipeline) or [])
    outputs += pipeline.process_block(after) + pipeline.end_stream()
    messages = [
        message
        for output in outputs
        for message in pipeline.filter_message(
            output if isinstance(output, Message) else analyze_segment(output, None, MONO_SETTINGS)
        )
    ]
    assert_protocol_holds(messages)
    return messages


@pytest.mark.parametrize("settings", [GEOMETRY_SETTINGS, MONO_SETTINGS], ids=["array", "mono"])
@pytest.mark.parametrize(
    ("name", "label", "offset_s", "max_end_delay_s"),
    [
        ("three_pulse", "smoke_alarm", 16.5, 3.2),
        ("four_pulse", "co_alarm", 14.3, 7.2),
        ("rapid", "smoke_alarm", 16.6, 2.1),
        ("steady", "smoke_alarm", 16.6, 2.1),
    ],
)
def test_alarm_is_one_track_with_consecutive_events(
    settings, name, label, offset_s, max_end_delay_s
):
    messages = detect_messages(render_alarm(name, total_s=23), settings, SAMPLE_RATE)
    assert_protocol_holds(messages)
    events, tracks = (select_messages(messages, kind, label) for kind in ("event", "track"))
    assert events[0].stream_time <= 2 + 8
    assert (events[0].onset, events[-1].offset) == pytest.approx((2, offset_s), abs=0.1)
    assert [event.end_reason for event in events] == [*["continued"] * (len(events) - 1), "ended"]
    assert all(first.offset == second.onset for first, second in pairwise(events))
    assert len({message.track_id for message in events + tracks}) == 1
    assert max(np.diff([track.stream_time for track in tracks])) < 1.01
    assert 0 < tracks[-1].stream_time - offset_s < max_end_delay_s
    expected_azimuth = pytest.approx(70, abs=5) if settings is GEOMETRY_SETTINGS else None
    assert all(message.azimuth_deg == expected_azimuth for message in events + tracks)
    # Once it is recognized, nothing else reports the same sound.
    for message in messages[messages.index(events[0]) :]:
        is_other = message.type in ("event", "update", "track") and message.label != label
        if is_other and message.azimuth_deg in (None, pytest.approx(70, abs=45)):
            assert message.end_reason == "ignored"


def test_alarm_in_the_first_noise_model_is_reported_from_the_start():
    audio = render_alarm("steady", 0, 11, 11)[SAMPLE_RATE:]
    messages = detect_messages(audio, GEOMETRY_SETTINGS, SAMPLE_RATE)
    assert_protocol_holds(messages)
    events = [message for message in messages if message.type == "event"]
    assert {event.label for event in events} == {"smoke_alarm"}
    assert (events[0].onset, events[-1].offset) == pytest.approx((0, 10), abs=0.05)
    assert events[0].azimuth_deg == pytest.approx(70, abs=5)
    assert (events[0].level_db, events[0].snr_db) == pytest.approx((-30, 16), abs=2.5)


@pytest.mark.parametrize("settings", [GEOMETRY_SETTINGS, MONO_SETTINGS], ids=["array", "mono"])
def test_other_sounds_are_reported_during_an_alarm(settings):
    burst = generate_noise_burst(0.2, np.random.default_rng(1), -20, SAMPLE_RATE)
    audio = add_source(render_alarm("three_pulse"), 13.3, burst, -100, sample_rate=SAMPLE_RATE)
    messages = detect_messages(audio, settings, SAMPLE_RATE)
    assert_protocol_holds(messages)
    [event] = [
        message for message in select_messages(messages, "event", "unknown") if message.onset > 9
    ]
    assert (event.onset, event.end_reason) == (pytest.approx(13.3, abs=0.05), "ended")
    assert event.track_id != select_messages(messages, "track")[0].track_id


def test_sweep_is_one_track_with_a_direction():
    audio = render_sound(synthesize_sweep((2400, 3200), 0.5, 10, SAMPLE_RATE), 2, 15)
    messages = detect_messages(audio, GEOMETRY_SETTINGS, SAMPLE_RATE)
    assert_protocol_holds(messages)
    events = select_messages(messages, "event")
    assert {event.track_id for event in events} == {1}
    assert not [
        message for message in select_messages(messages, "event", "unknown") if message.onset > 8
    ]
    assert (events[0].onset, events[-1].offset) == pytest.approx((2, 12), abs=0.1)
    assert all(event.azimuth_deg == pytest.approx(70, abs=5) for event in events)


@pytest.mark.parametrize("name", ["three_pulse", "four_pulse"])
def test_harmonics_count_towards_the_level_and_give_no_events(name):
    partials = [
        gain * synthesize_keyed_tone(CADENCES_S[name], 19, order * 540, SAMPLE_RATE)
        for order, gain in {3: 0.3, 4: 0.5, 5: 0.6, 6: 0.5, 7: 0.2}.items()
    ]
    messages = detect_messages(render_sound(sum(partials), 2, 21, -20), MONO_SETTINGS, SAMPLE_RATE)
    events = [
        message for message in messages if message.type == "event" and message.stream_time > 10
    ]
    assert len({event.label for event in events} - {"unknown"}) == 1
    assert "unknown" not in {event.label for event in events}
    assert all(event.snr_db > 8 and event.level_db > -36 for event in events)


@pytest.mark.parametrize(
    ("cadence_s", "label", "onsets_s"),
    [
        ((0.1,) * 7 + (49.3,), "co_alarm", [52, 102]),
        ((0.1, 19.9), "low_battery_chirp", [42, 62, 82, 102]),
    ],
)
def test_bursts_far_apart_are_one_track_with_an_event_each(cadence_s, label, onsets_s):
    rng = np.random.default_rng(0)
    audio = 0.002 * rng.standard_normal((106 * SAMPLE_RATE, 1), np.float32)
    audio[2 * SAMPLE_RATE :, 0] += 0.05 * synthesize_keyed_tone(cadence_s, 104, 3150, SAMPLE_RATE)
    audio[70 * SAMPLE_RATE :, 0][:3200] += generate_noise_burst(0.2, rng, -20, SAMPLE_RATE)
    messages = detect_messages(audio, MONO_SETTINGS, SAMPLE_RATE)
    assert_protocol_holds(messages)
    events, tracks = (select_messages(messages, kind, label) for kind in ("event", "track"))
    assert [event.onset for event in events] == pytest.approx(onsets_s, abs=0.1)
    assert len({message.track_id for message in events + tracks}) == 1
    assert max(np.diff([track.stream_time for track in tracks])) < 1.01
    # The other sound's onset does not wait, and later bursts give no second event.
    [onset] = [
        message for message in messages if message.type == "onset" and 69 < message.onset < 71
    ]
    assert onset.stream_time < 70.1
    assert [
        message for message in messages if message.type == "event" and message.onset > 100
    ] == events[-1:]


def test_messages_do_not_depend_on_the_block_size():
    audio = render_alarm("three_pulse", 1.5, 8, 12)
    blocks = np.split(audio, np.sort(np.random.default_rng(0).integers(len(audio), size=200)))
    expected = detect_messages(audio, GEOMETRY_SETTINGS, SAMPLE_RATE)
    assert list(process_recording(blocks, SAMPLE_RATE, 6, GEOMETRY_SETTINGS, None)) == expected


def test_smoke_takes_over_from_carbon_monoxide():
    audio = render_alarm("four_pulse", 1, 7, 17)
    audio[9 * SAMPLE_RATE :] = render_alarm("three_pulse", 0, 8, 8)
    messages = detect_messages(audio, MONO_SETTINGS, SAMPLE_RATE)
    assert_protocol_holds(messages)
    co_end = select_messages(messages, "track", "co_alarm")[-1]
    smoke_start = select_messages(messages, "track")[0]
    assert co_end.stream_time == smoke_start.stream_time < 17
    assert 7.5 < smoke_start.onset < 9.1  # after the last group of four


def test_ignored_label_has_hidden_events_and_no_track():
    settings = Settings(array=MONO_SETTINGS.array, ignore=IgnoreSettings(classes=("smoke_alarm",)))
    messages = detect_messages(render_alarm("rapid"), settings, SAMPLE_RATE)
    assert {event.end_reason for event in select_messages(messages, "event")} == {"ignored"}
    assert not any(track.active for track in select_messages(messages, "track"))


def test_threshold_above_the_confidence_turns_recognition_off():
    classifier = ClassifierSettings(thresholds={"smoke_alarm": 1})
    settings = Settings(array=MONO_SETTINGS.array, classifier=classifier)
    messages = detect_messages(render_alarm("three_pulse"), settings, SAMPLE_RATE)
    assert {message.label for message in messages if message.type in ("event", "track")} == {
        "unknown"
    }


def test_gap_ends_the_event_and_keeps_the_track():
    messages = run_with_command(
        render_alarm("rapid"), 9.5, lambda pipeline: pipeline.process_gap(4000)
    )
    reasons = [event.end_reason for event in select_messages(messages, "event")]
    assert reasons[:3] == ["continued", "gap", "continued"]
    assert len({track.track_id for track in select_messages(messages, "track")}) == 1


def test_reload_does_not_interrupt_an_alarm():
    settings = Settings(array=MONO_SETTINGS.array, detector=DetectorSettings(sensitivity=0.3))
    audio = render_alarm("three_pulse")
    messages = run_with_command(
        audio, 10.2, lambda pipeline: pipeline.apply_settings(settings, None)
    )
    expected = run_with_command(audio, 10.2, lambda _: None)
    assert select_messages(messages, "track") == select_messages(expected, "track")


def test_mute_suspends_the_events_and_keeps_the_track():
    messages = run_with_command(render_alarm("rapid"), 9.5, lambda pipeline: pipeline.set_muted(3))
    first, muted, resumed, *_ = select_messages(messages, "event")
    assert (first.end_reason, muted.end_reason) == ("continued", "muted")
    assert resumed.onset == pytest.approx(12.5, abs=0.05)
    assert len({track.track_id for track in select_messages(messages, "track")}) == 1


def test_alarm_sound_within_a_mute_is_not_reported():
    messages = run_with_command(
        render_alarm("rapid"), 1.5, lambda pipeline: pipeline.set_muted(15.5)
    )
    assert not select_messages(messages, "event") + select_messages(messages, "track")


def test_poses_give_a_world_direction():
    yaw = (0, 0, np.sin(np.radians(10)), np.cos(np.radians(10)))
    poses = [Pose(time_s, yaw, time_s) for time_s in np.arange(0, 12, 0.05)]
    audio = render_alarm("three_pulse", 1.5, 8, 12)
    messages = list(process_recording([audio], SAMPLE_RATE, 6, GEOMETRY_SETTINGS, None, poses))
    for message_type in ("event", "track"):
        first = select_messages(messages, message_type)[0]
        assert first.world_azimuth_deg == pytest.approx(90, abs=5)


def test_mute_that_lists_the_label_does_not_interrupt_an_alarm():
    audio = render_alarm("rapid")
    messages = run_with_command(
        audio, 1.5, lambda pipeline: pipeline.set_muted(30, ("smoke_alarm",))
    )
    events = select_messages(messages, "event")
    # The last pulse is cut to 80 ms, which may be too short to count.
    assert (events[0].onset, events[-1].offset) == pytest.approx((2, 16.6), abs=0.2)
    assert {event.end_reason for event in events} == {"continued", "ended"}
