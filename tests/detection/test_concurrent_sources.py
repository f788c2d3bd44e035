"""Overlapping, moving and steady sources, through the whole pipeline."""

from itertools import pairwise

import numpy as np
import pytest

from aed_daemon.classification.model import load_model
from aed_daemon.config.schema import ArraySettings, IgnoreSettings, Settings
from aed_daemon.enrollment.example_capture import capture_example
from aed_daemon.pipeline import Pipeline, process_recording
from aed_daemon.simulation.scene import HEAD_POSITIONS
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


def select_messages(messages, message_type):
    return [message for message in messages if message.type == message_type]


def generate_faded_noise(seconds, rng, level_db, pole=0.5):
    """Fades, and a tail of zeros, keep the rendering from adding a click from another direction."""
    noise = scale_to_level(generate_coloured_noise(seconds, rng, pole), level_db)
    ramp = np.minimum(np.arange(len(noise)) / 240, 1)
    return np.pad(noise * ramp * ramp[::-1], (0, 200))


def render_mixer_and_knock(rng):
    audio = add_source(render_room_noise(14, rng), 2, generate_faded_noise(9, rng, -32), 100)
    return add_source(audio, 4, generate_faded_noise(0.2, rng, -20, pole=0.9), -40)


@pytest.mark.parametrize("seed", range(4))
def test_four_sources_each_get_their_own_event(seed):
    rng = np.random.default_rng(seed)
    azimuths_deg = (rng.uniform(0, 360) + np.arange(4) * 85 + 180) % 360 - 180
    audio = render_room_noise(6, rng, fan_db=None)
    for index, azimuth_deg in enumerate(azimuths_deg):
        noise = generate_faded_noise(2.5, rng, -30)
        gate = np.repeat(rng.uniform(0, 1, 100) ** 2, SAMPLE_RATE // 25)[: len(noise)]
        gate[: SAMPLE_RATE // 20] = 1
        add_source(audio, 2 + 0.3 * index, noise * gate, azimuth_deg)
    all_events = sorted(detect_events(audio), key=lambda event: -event.onset)
    assert len(all_events) <= 5  # three other sources can mask a pause into a split
    events = sorted({e.track_id: e for e in all_events}.values(), key=lambda event: event.onset)
    assert [event.onset for event in events] == pytest.approx([2, 2.3, 2.6, 2.9], abs=0.1)
    errors_deg = (azimuths_deg - [event.azimuth_deg for event in events] + 180) % 360 - 180
    assert np.abs(errors_deg).max() < 5


def test_two_talkers_who_take_turns_keep_their_tracks(rng):
    audio = render_room_noise(8, rng)
    for turn in range(6):
        add_source(audio, 2 + 0.8 * turn, generate_babble(0.75, rng), (40, -80)[turn % 2])
    events = sorted(detect_events(audio), key=lambda event: event.onset)
    assert [event.azimuth_deg for event in events] == pytest.approx([40, -80] * 3, abs=4)
    assert [event.track_id for event in events] == [1, 2] * 3


def test_a_track_follows_a_walking_talker_at_10_hz(rng):
    audio = render_room_noise(9, rng)
    for step in range(40):  # 30 degrees a second
        add_source(audio, 2 + 0.1 * step, generate_faded_noise(0.07, rng, -30), 3 * step - 60)
    tracks = detect_messages(audio, message_type="track")
    assert {track.track_id for track in tracks} == {1}
    walking = [track for track in tracks if 2.5 < track.stream_time < 6]
    assert len(walking) >= 30
    for track in walking:
        assert track.azimuth_deg == pytest.approx(30 * (track.stream_time - 2) - 60, abs=8)
    assert [track.active for track in tracks] == [True] * (len(tracks) - 1) + [False]
    assert tracks[-1].stream_time == pytest.approx(7.3, abs=0.2)


@pytest.mark.parametrize("array", [GEOMETRY_SETTINGS.array, ArraySettings(), ArraySettings((0,))])
def test_a_steady_source_hides_no_sound_and_reports_its_stop(rng, array):
    messages = detect_messages(render_mixer_and_knock(rng), Settings(array=array))
    knock, mixer = select_messages(messages, "event")
    assert (knock.onset, mixer.onset) == pytest.approx((4, 2), abs=0.03)
    assert (knock.end_reason, mixer.end_reason) == ("ended", "background")
    tracks = [
        message
        for message in select_messages(messages, "track")
        if message.track_id == mixer.track_id
    ]
    assert max(b.stream_time - a.stream_time for a, b in pairwise(tracks)) <= 1
    assert [track.active for track in tracks] == [True] * (len(tracks) - 1) + [False]
    assert 11 < tracks[-1].stream_time < 13


def test_without_a_geometry_a_steady_source_is_classified_before_another_sound(rng):
    outputs = Pipeline(Settings(), SAMPLE_RATE, 6).process_block(render_mixer_and_knock(rng))
    mixer = next(
        output for output in outputs if getattr(output, "end_reason", None) == "background"
    )
    assert mixer.offset_s == pytest.approx(8, abs=0.03)
    assert mixer.mixture.target_segment.duration_s == pytest.approx(2, abs=0.03)


def test_sensitivity_returns_at_once_after_a_steady_source(rng):
    audio = add_source(render_room_noise(20, rng), 15, generate_faded_noise(2, rng, -32), 100)
    add_source(audio, 18, generate_faded_noise(0.4, rng, -54), -40)
    assert [event.onset for event in detect_events(audio)] == pytest.approx([15, 18], abs=0.2)


def test_a_steady_source_keeps_its_track_through_a_mute(rng):
    audio, pipeline = render_mixer_and_knock(rng), Pipeline(GEOMETRY_SETTINGS, SAMPLE_RATE, 6)
    outputs = pipeline.process_block(audio[: 6 * SAMPLE_RATE])
    pipeline.set_muted(2.5)
    outputs += pipeline.process_block(audio[6 * SAMPLE_RATE :])
    tracks = [output for output in outputs if getattr(output, "type", None) == "track"]
    tracks = [track for track in tracks if track.track_id == 1]
    assert max(b.stream_time - a.stream_time for a, b in pairwise(tracks)) <= 1
    assert not tracks[-1].active
    assert tracks[-1].stream_time > 11


def test_one_microphone_reports_a_slam_over_much_quieter_speech(rng):
    audio = add_source(render_room_noise(6, rng), 2, generate_babble(3, rng))
    add_source(audio, 3.5, generate_noise_burst(0.2, rng, -8))
    events = detect_events(audio, Settings(array=ArraySettings((0,))))
    assert [event.onset for event in events][:2] == pytest.approx([2, 3.5], abs=0.03)


def test_an_ignored_sector_gives_no_track(rng):
    ignore = IgnoreSettings(sectors_deg=((80, 120),))
    settings = Settings(array=ArraySettings(positions=HEAD_POSITIONS), ignore=ignore)
    tracks = detect_messages(render_mixer_and_knock(rng), settings, message_type="track")
    assert {round(track.azimuth_deg, -1) for track in tracks} == {-40}


def test_an_overlapped_event_has_its_own_level(rng):
    audio = add_source(render_room_noise(6, rng), 2, generate_babble(3, rng, -22), 30)
    add_source(audio, 3, generate_faded_noise(0.6, rng, -34, pole=0), -100)
    messages = process_recording([audio], SAMPLE_RATE, 6, GEOMETRY_SETTINGS, load_model(None))
    burst, speech = select_messages(messages, "event")
    assert speech.level_db == pytest.approx(-22, abs=1)
    assert burst.level_db == pytest.approx(-38, abs=4)  # the separated signal ends at 8 kHz


def test_a_source_that_is_alone_for_a_second_needs_no_separation(rng):
    noise = generate_faded_noise(1.8, rng, -30)
    noise[SAMPLE_RATE // 20 :] *= np.repeat(rng.uniform(0.1, 1, 50) ** 2, SAMPLE_RATE // 25)[
        : len(noise) - SAMPLE_RATE // 20
    ]
    audio = add_source(render_room_noise(5, rng), 2, noise, 100)
    add_source(audio, 3.1, generate_faded_noise(0.3, rng, -20), -40)
    results = []

    def observe_decision(message, decision):
        if message.type == "event":
            results.append((message, decision.mixture))

    list(
        process_recording(
            [audio],
            SAMPLE_RATE,
            6,
            GEOMETRY_SETTINGS,
            load_model(None),
            observe_decision=observe_decision,
        )
    )
    (_, short_mixture), (event, mixture) = results
    assert (short_mixture.is_separated, mixture.is_separated) == (True, False)
    assert not event.impulsive
    example = capture_example(event, mixture).example
    assert example.audio.shape == (6, pytest.approx(1.1 * SAMPLE_RATE, rel=0.05))
