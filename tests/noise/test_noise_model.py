import numpy as np
import pytest
import soxr

from tests.support.signals import (
    SAMPLE_RATE,
    add_source,
    detect_events,
    generate_coloured_noise,
    generate_noise_burst,
    render_plane_wave,
    render_room_noise,
    scale_to_level,
)


def detect_onsets(audio):
    return [round(event.onset, 1) for event in detect_events(audio)]


def generate_faint_sound(rng, level_db=-48):
    return scale_to_level(generate_coloured_noise(0.4, rng), level_db)


def render_rotating_fan(seconds, azimuth_at, rng):
    """A fan whose direction changes, crossfaded every 10 ms."""
    waveform, hop = (
        scale_to_level(generate_coloured_noise(seconds + 0.1, rng), -46),
        SAMPLE_RATE // 100,
    )
    audio = np.zeros((len(waveform), 6), np.float32)
    fade = np.hanning(2 * hop + 1)[:-1, None]
    for at in range(0, round((seconds + 0.03) * SAMPLE_RATE), hop):
        heard = render_plane_wave(waveform[at : at + 3 * hop], azimuth_at(at / SAMPLE_RATE), -30)
        audio[at : at + 2 * hop] += fade * heard[hop:]
    return audio[hop:][: seconds * SAMPLE_RATE]


@pytest.mark.parametrize("turn_s", [0.3, 1, 6])
@pytest.mark.parametrize("echo_db", [None, -55])
def test_a_fan_whose_direction_sweeps_90_degrees_is_no_event(rng, turn_s, echo_db):
    audio = render_room_noise(20, rng, echo_db)
    audio += render_rotating_fan(20, lambda at_s: np.interp(at_s, (8, 8 + turn_s), (180, 90)), rng)
    assert detect_onsets(add_source(audio, 18.5, generate_faint_sound(rng), -60)) == [18.5]


def test_a_turn_toward_a_sound_does_not_prolong_its_event(rng):
    audio = render_room_noise(12, rng, -55) + render_rotating_fan(
        12, lambda s: np.interp(s, (6.2, 7), (180, 90)), rng
    )
    [event] = detect_events(add_source(audio, 6, generate_noise_burst(1, rng)))
    assert event.offset == pytest.approx(7, abs=0.15)


@pytest.mark.parametrize("stop_frame", range(0, 256, 40))
def test_a_fan_that_stops_is_no_event_and_fainter_sounds_are_heard_again(rng, stop_frame):
    audio = render_room_noise(9, rng, None)
    audio[: 4 * SAMPLE_RATE + stop_frame] = render_room_noise(5, rng)[
        : 4 * SAMPLE_RATE + stop_frame
    ]
    assert detect_onsets(add_source(audio, 8, generate_faint_sound(rng, -66))) == [8.0]


def test_slow_drift_and_hum_are_no_event(rng):
    time = np.arange(40 * SAMPLE_RATE)[:, None] / SAMPLE_RATE
    hum = 0.01 * np.sin(2 * np.pi * 50 * time) + 0.004 * np.sin(2 * np.pi * (150 + time / 4) * time)
    audio = ((render_room_noise(40, rng) + hum) * 10 ** (0.15 * time / 20)).astype(np.float32)
    assert detect_onsets(add_source(audio, 38, generate_faint_sound(rng, -40))) == [38.0]


@pytest.mark.parametrize("gain_db", [-20, -6, 3, 6, 20])
def test_a_step_in_gain_is_at_most_one_event(rng, gain_db):
    audio = add_source(render_room_noise(20, rng), 18, generate_faint_sound(rng))
    audio[6 * SAMPLE_RATE :] *= 10 ** (gain_db / 20)
    assert detect_onsets(audio) in ([18.0], [6.0, 18.0])


def test_a_fans_own_rare_rattle_is_no_event_but_as_loud_a_sound_from_elsewhere_is(rng):
    audio = render_room_noise(14, rng)
    for at_s, place in ((5, (160, -40)), (8, (160, -40)), (11, (0, 0))):
        add_source(audio, at_s, scale_to_level(generate_coloured_noise(0.03, rng), -37), *place)
    assert detect_onsets(audio) == [11.0]


def test_an_empty_upper_band_neither_fires_nor_deafens(rng):
    narrow = soxr.resample(
        add_source(render_room_noise(12, rng), 10, generate_faint_sound(rng)), SAMPLE_RATE, 16_000
    )
    assert detect_onsets(soxr.resample(narrow, 16_000, SAMPLE_RATE)) == [10.0]
