from itertools import combinations_with_replacement

import numpy as np
import pytest

from aed_daemon.config.schema import Settings
from aed_daemon.dsp.stft import Stft
from aed_daemon.frontend.channel_monitor import ChannelMonitor
from tests.support.signals import (
    SAMPLE_RATE,
    add_source,
    detect_messages,
    generate_noise_burst,
    render_room_noise,
)

FAULTS = {
    "dead": lambda audio, rng: 0,
    "dead ": lambda audio, rng: 1e-5 * rng.standard_normal(len(audio)),
    "stuck": lambda audio, rng: 0.25,
    "clipping": lambda audio, rng: np.clip(400 * audio[:, 2], -1, 1),
    "noise": lambda audio, rng: 0.2 * rng.standard_normal(len(audio)),
    "noise ": lambda audio, rng: 0.005 * rng.standard_normal(len(audio)),
    "copy": lambda audio, rng: audio[:, 0],
    "nan": lambda audio, rng: np.nan,
    "nan ": lambda audio, rng: rng.choice([np.inf, 1e30], len(audio)),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("from_s", [0, 4.3])
def test_a_faulty_channel_is_reported_left_out_and_taken_back(rng, fault, from_s):
    audio = add_source(
        add_source(render_room_noise(18, rng), 8.5, generate_noise_burst(0.3, rng, -38), 70),
        16.5,
        generate_noise_burst(0.3, rng, -38),
        -20,
    )
    broken = slice(round(from_s * SAMPLE_RATE), round(10.6 * SAMPLE_RATE))
    audio[broken, 2] = FAULTS[fault](audio[broken], rng)
    heard = detect_messages(audio)
    health = {message.stream_time: message for message in heard if message.type == "health"}
    assert health[8].channel_states == ["ok", "ok", fault.strip(), "ok", "ok", "ok"]
    assert (health[8].state, health[8].reason) == ("degraded", f"channel 2: {fault.strip()}")
    assert health[16].state == "ok"
    during, after = (message for message in heard if message.type == "event")
    assert (during.channels, after.channels) == ([0, 1, 3, 4, 5], [0, 1, 2, 3, 4, 5])
    assert (during.azimuth_deg, after.azimuth_deg) == pytest.approx((70, -20), abs=3)


@pytest.mark.parametrize("offset", [0, 0.1])
def test_no_signal_on_any_channel_is_reported(rng, offset):
    audio = render_room_noise(8, rng)
    audio[2 * SAMPLE_RATE : 5 * SAMPLE_RATE] = offset
    health = {
        message.stream_time: message for message in detect_messages(audio, message_type="health")
    }
    assert health[5].state == "no_audio"
    assert "digital silence" in health[5].reason
    assert health[8].state == "ok"


def test_most_channels_dead_leaves_the_rest_hearing(rng):
    audio = add_source(render_room_noise(4, rng), 2.5, generate_noise_burst(0.3, rng))
    audio[:, 1:] = 0
    [event] = detect_messages(audio, message_type="event")
    assert (event.channels, event.azimuth_deg) == ([0], None)


def test_a_sound_that_clips_every_channel_is_still_heard(rng):
    audio = np.clip(
        add_source(render_room_noise(9, rng), 2, generate_noise_burst(4, rng, 3)), -1, 1
    )
    [event] = detect_messages(audio, message_type="event")
    assert (event.onset, event.offset) == pytest.approx((2, 6), abs=0.03)


def find_channel_faults(audio):
    monitor, second = ChannelMonitor(6), np.ascontiguousarray(audio.T)
    monitor.update_states(second, Stft(SAMPLE_RATE).compute_spectrum(second), skip_debounce=True)
    return set(monitor.states) - {"ok"}


@pytest.mark.parametrize("hiss_alone", [False, True])
def test_a_drop_out_of_any_length_makes_no_channel_faulty(rng, hiss_alone):
    audio = (
        1e-3 * rng.standard_normal((SAMPLE_RATE, 6), np.float32)
        if hiss_alone
        else render_room_noise(1, rng)
    )
    for frames in range(0, SAMPLE_RATE - 100, 97):
        audio[:frames] = 0
        assert not find_channel_faults(audio), frames


def test_a_room_as_quiet_as_the_last_bit_makes_no_channel_faulty(rng):
    audio = render_room_noise(1, rng)
    audio *= np.linspace(0.85, 1.15, 6) / audio.std(axis=0)
    for bits in np.arange(0.4, 2, 0.05):
        assert not find_channel_faults(np.round(bits * audio) / 2**15), bits


def test_the_last_connected_microphone_is_not_blamed_when_the_others_are_unplugged(rng):
    audio = render_room_noise(9, rng)
    unplugged = audio[4 * SAMPLE_RATE :, 1:]
    unplugged[:] = 1e-4 * rng.standard_normal(unplugged.shape)
    *_, health = detect_messages(audio, message_type="health")
    assert health.channel_states == ["ok", *["dead"] * 5]


@pytest.mark.parametrize("faults", list(combinations_with_replacement(["dead", "stuck", "nan"], 3)))
def test_channels_with_a_hard_fault_are_no_reference_for_the_last_working_one(rng, faults):
    audio = add_source(render_room_noise(6, rng), 3.2, generate_noise_burst(0.3, rng))[:, :4]
    for channel, fault in enumerate(faults, 1):
        audio[round(1.5 * SAMPLE_RATE) :, channel] = FAULTS[fault](audio, rng)
    *_, health = detect_messages(audio, Settings(), message_type="health")
    assert health.channel_states == ["ok", *faults]
