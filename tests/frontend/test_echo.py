"""Echo cancellation in the pipeline, on simulated playback."""

from functools import partial

import numpy as np
import pytest
import soxr
from msgspec.structs import replace

from aed_daemon.frontend.echo_canceller import EchoCanceller
from aed_daemon.frontend.echo_delay import find_echo_peak
from aed_daemon.pipeline import Pipeline, process_recording
from tests.support.playback_scenes import PLAYBACK_SETTINGS, generate_speech, render_playback
from tests.support.signals import (
    SAMPLE_RATE,
    add_source,
    detect_messages,
    generate_noise_burst,
    render_room_noise,
)

CHANGE = round(5.5 * SAMPLE_RATE)


def add_burst(audio, onset_s, rng):
    """From 100 degrees, about 12 dB below the echo."""
    add_source(audio[:, :6], onset_s, generate_noise_burst(0.3, rng, -36), 100)
    return audio


def assert_only_burst(messages, onset_s):
    events = [message for message in messages if message.type == "event"]
    assert [event.onset for event in events] == pytest.approx([onset_s], abs=0.03)
    [event] = events
    assert event.azimuth_deg == pytest.approx(100, abs=5)
    assert {message.track_id for message in messages if message.type == "track"} == {event.track_id}


@pytest.mark.parametrize("delay_s", [0, 0.06, 0.2])
def test_playback_gives_no_event_or_track_and_hides_no_sound(rng, delay_s):
    audio = add_burst(render_playback(7, rng, delay_s=delay_s), 5.5, rng)
    assert_only_burst(detect_messages(audio, PLAYBACK_SETTINGS), 5.5)


def test_the_same_playback_gives_events_without_its_reference(rng):
    assert detect_messages(render_playback(4, rng)[:, :6], PLAYBACK_SETTINGS, message_type="event")


def change_volume(sound, before, after):
    return np.r_[before * sound[:CHANGE], after * sound[CHANGE:]]


def change_delay(sound, sample_count):
    return np.r_[sound[:CHANGE], sound[CHANGE - sample_count :]]


@pytest.mark.parametrize(
    "modify_sound",
    [
        partial(change_volume, before=0.3, after=1),
        partial(change_volume, before=1, after=0.3),
        partial(change_volume, before=0, after=0),
        partial(change_delay, sample_count=8),
        partial(soxr.resample, in_rate=1e6, out_rate=1e6 + 50),
    ],
    ids=["louder", "quieter", "loudspeaker_off", "moved", "clock_drift"],
)
def test_a_changing_echo_path_gives_no_event(rng, modify_sound):
    audio = add_burst(render_playback(9, rng, modify_sound=modify_sound), 8, rng)
    assert_only_burst(detect_messages(audio, PLAYBACK_SETTINGS), 8)


@pytest.mark.parametrize(
    "modify_sound",
    [partial(change_delay, sample_count=4000), partial(change_volume, before=0, after=1)],
    ids=["new_delay", "loudspeaker_on"],
)
def test_a_new_echo_path_is_learnt_within_two_seconds(rng, modify_sound):
    audio = add_burst(render_playback(10, rng, modify_sound=modify_sound), 9, rng)
    *others, burst = detect_messages(audio, PLAYBACK_SETTINGS, message_type="event")
    assert (burst.onset, burst.azimuth_deg) == (
        pytest.approx(9, abs=0.08),
        pytest.approx(100, abs=5),
    )
    assert [event for event in others if not 5.4 < event.onset <= event.offset < 7.5] == []


def test_playback_from_the_first_sample_gives_no_event_after_the_warm_up(rng):
    audio = add_burst(render_playback(8, rng, start_s=0), 7, rng)
    assert_only_burst(detect_messages(audio, PLAYBACK_SETTINGS), 7)


def test_two_loudspeakers_at_16_khz_are_cancelled(rng):
    left, right = (render_playback(9, rng, delay_s=delay_s) for delay_s in (0.012, 0.013))
    audio = add_burst(np.c_[left[:, :6] + right[:, :6], left[:, 6], right[:, 6]] / 1.5, 8, rng)
    array = replace(PLAYBACK_SETTINGS.array, reference_channels=(6, 7))
    audio = soxr.resample(audio, SAMPLE_RATE, 16_000)
    assert_only_burst(detect_messages(audio, replace(PLAYBACK_SETTINGS, array=array), 16_000), 8)


def test_messages_do_not_depend_on_block_boundaries(rng):
    audio = add_burst(render_playback(6, rng), 5, rng)
    blocks = np.split(audio, np.sort(rng.integers(len(audio), size=300)))
    whole, split = (
        list(process_recording(parts, SAMPLE_RATE, 7, PLAYBACK_SETTINGS, None))
        for parts in ([audio], blocks)
    )
    assert_only_burst(whole, 5)
    assert split == whole


def test_a_silent_reference_changes_nothing_and_runs_no_filter(rng, monkeypatch):
    monkeypatch.delattr(EchoCanceller, "cancel_echo")
    audio = add_burst(render_room_noise(3, rng), 2, rng)
    with_reference = np.c_[audio, rng.normal(0, 1e-4, len(audio)).astype(np.float32)]
    assert detect_messages(with_reference, PLAYBACK_SETTINGS) == detect_messages(audio)


def test_the_filter_stops_after_playback_and_keeps_its_echo_path(rng):
    audio = render_playback(10, rng)
    audio = np.r_[audio[:CHANGE], np.pad(render_room_noise(2, rng), ((0, 0), (0, 1)))]
    pipeline = Pipeline(PLAYBACK_SETTINGS, SAMPLE_RATE, 7)
    pipeline.process_block(audio)
    canceller = pipeline.frontend.echo_remover.canceller
    assert not canceller.is_active
    pipeline.process_block(np.full((1, 7), 0.01, np.float32))
    assert canceller.is_active and not canceller.is_echo_unknown
    assert canceller.delay_samples / SAMPLE_RATE == pytest.approx(0.013, abs=5e-4)


def test_a_gap_during_playback_gives_no_event(rng):
    audio = add_burst(render_playback(7, rng), 6, rng)
    pipeline, start, stop = Pipeline(PLAYBACK_SETTINGS, SAMPLE_RATE, 7), 200_000, 215_000
    outputs = pipeline.process_block(audio[:start]) + pipeline.process_gap(stop - start)
    outputs += pipeline.process_block(audio[stop:])
    onsets_s = [output.onset_s for output in outputs if getattr(output, "kind", None) == "onset"]
    assert onsets_s == [pytest.approx(6, abs=0.03)]


@pytest.mark.parametrize(("value", "state"), [(0, "dead"), (np.nan, "nan"), (0.2, "stuck")])
def test_a_microphone_that_fails_during_playback_is_reported(rng, value, state):
    audio = add_burst(render_playback(8, rng), 7, rng)
    audio[200_000:, 1] = value
    messages = detect_messages(audio, PLAYBACK_SETTINGS)
    assert_only_burst(messages, 7)
    assert [message for message in messages if message.type == "health"][-1].channel_states[
        1
    ] == state


def test_invalid_reference_samples_do_no_lasting_harm(rng):
    audio = add_burst(render_playback(8, rng), 7, rng)
    audio[200_000:200_003, 6] = np.nan, np.inf, -1e30
    assert_only_burst(detect_messages(audio, PLAYBACK_SETTINGS), 7)


def test_the_delay_is_exact_and_unrelated_speech_has_none(rng):
    for delay_samples in rng.integers(16_384, size=10):
        reference, other = (generate_speech(1, rng)[:32_768] for _ in range(2))
        echo = 0.5 * reference[16_384 - delay_samples :][:16_384]
        peak = find_echo_peak(reference, echo, SAMPLE_RATE)
        assert peak[:2] == (delay_samples, pytest.approx(0.25, rel=0.01))
        assert find_echo_peak(reference, other[:16_384], SAMPLE_RATE) is None


def test_the_classifier_gets_the_spectrum_without_suppression(rng):
    audio = add_burst(render_playback(7, rng), 5.5, rng)
    outputs = Pipeline(PLAYBACK_SETTINGS, SAMPLE_RATE, 7).process_block(audio)
    [mixture] = [output.mixture for output in outputs if getattr(output, "kind", None) == "event"]
    segment = mixture.segment
    plain = segment.stft.compute_spectrum(segment.audio)
    assert np.array_equal(mixture.target_segment.spectrum, plain)
    assert not np.allclose(segment.spectrum, plain)
