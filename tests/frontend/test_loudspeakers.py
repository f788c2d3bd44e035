"""Distorting loudspeakers and faulty references, in simulated rooms at 16 kHz."""

from itertools import product

import numpy as np
import pytest
import soxr
from msgspec.structs import replace
from scipy.signal import lfilter

from aed_daemon.simulation.scene import spatialize_source
from tests.support.playback_scenes import PLAYBACK_SETTINGS, generate_speech, render_playback
from tests.support.signals import (
    SAMPLE_RATE,
    add_source,
    detect_messages,
    generate_noise_burst,
    render_plane_wave,
    render_room_noise,
)
from tests.support.turning_head import select_messages

SECONDS, DELAY_SAMPLES = 7, 600


def detect_with_references(audio, *references):
    array = replace(PLAYBACK_SETTINGS.array, reference_channels=(6, 7)[: len(references)])
    audio = soxr.resample(np.c_[audio, *references].astype(np.float32), SAMPLE_RATE, 16_000)
    return detect_messages(audio, replace(PLAYBACK_SETTINGS, array=array), 16_000)


def get_onsets(messages):
    events = select_messages(messages, "event")
    return [event.onset for event in events if event.end_reason != "ignored"]


def generate_notes(rng, pause_s, noise_amplitude):
    """From 1.5 s on: beeps, or with noise at each attack, drums."""
    time_s = np.arange(SAMPLE_RATE // 4) / SAMPLE_RATE
    envelope = np.minimum(np.minimum(time_s, time_s[::-1]) / 0.005, 1)
    parts = [np.zeros(round(1.5 * SAMPLE_RATE))]
    while sum(map(len, parts)) < SECONDS * SAMPLE_RATE:
        tone = 0.3 * np.sin(2 * np.pi * rng.uniform(200, 1500) * time_s)
        noise = noise_amplitude * np.exp(-30 * time_s) * rng.standard_normal(len(time_s))
        parts += [envelope * (tone + noise), np.zeros(round(pause_s * SAMPLE_RATE))]
    return np.concatenate(parts)[: SECONDS * SAMPLE_RATE]


def generate_sentences(rng):
    return generate_speech(SECONDS, rng, -20) * (np.arange(SECONDS * SAMPLE_RATE) > 72_000)


SIGNALS = {
    "speech": generate_sentences,
    "beeps": lambda rng: generate_notes(rng, 0.15, 0),
    "drums": lambda rng: generate_notes(rng, 0, 0.2),
}
DISTORTIONS = {
    "soft": lambda signal: np.tanh(4 * signal) / 4,
    "hard": lambda signal: signal.clip(-0.15, 0.15),
    # No memoryless odd curve fits this one, so only the null removes it.
    "filtered": lambda signal: lfilter([0.1], [1, -0.9], signal).clip(-0.1, 0.2),
}


def render_loudspeaker(sound, azimuth_deg, rng):
    """On the body: the floor's reflection and the reverberation are about 14 dB down."""
    direct, reflected = (np.pad(sound, (DELAY_SAMPLES + lag, 0)) for lag in (0, 300))
    image = render_plane_wave(direct, azimuth_deg, -60)[: len(sound)]
    return 0.6 * (image + 0.15 * spatialize_source(reflected, 180, -80, rng)[: len(sound)])


def render_burst(rng, onset_s=6.0):
    burst = generate_noise_burst(0.3, rng, -30)
    return add_source(render_room_noise(SECONDS, rng), onset_s, burst, 100)


# The even harmonics of a pure tone are at frequencies where the null is not known yet.
CASES = [case for case in product(SIGNALS, DISTORTIONS) if case != ("beeps", "filtered")]


@pytest.mark.parametrize(("signal", "distortion"), CASES)
def test_a_distorting_loudspeaker_gives_no_event_and_hides_no_sound(rng, signal, distortion):
    reference = SIGNALS[signal](rng)
    echo = render_loudspeaker(DISTORTIONS[distortion](reference), rng.uniform(-90, 0), rng)
    messages = detect_with_references(render_burst(rng) + echo, reference)
    assert get_onsets(messages) == pytest.approx([6], abs=0.1)
    assert select_messages(messages, "health")[-1].state == "ok"


@pytest.mark.parametrize("seed", range(2))
def test_correlated_stereo_music_gives_no_event(seed):
    rng = np.random.default_rng(seed)
    voices = np.array([generate_notes(rng, pause_s, 0.1) for pause_s in (0, 0.1, 0.3)])
    pans = rng.uniform(0, 0.6, 3)
    references, audio = (pans @ voices, (0.6 - pans) @ voices), render_burst(rng)
    for reference, azimuth_deg in zip(references, (-60, 20), strict=True):
        audio += render_loudspeaker(DISTORTIONS["soft"](reference), azimuth_deg, rng)
    assert get_onsets(detect_with_references(audio, *references)) == pytest.approx([6], abs=0.1)


@pytest.mark.parametrize(("level_db", "start_s"), [(-66, 0), (-50, 0), (-60, 2.9)])
def test_hiss_on_an_idle_reference_hides_nothing(rng, level_db, start_s):
    audio = add_source(render_burst(rng, 3.0), 0.3, generate_noise_burst(0.3, rng), 100)
    hiss = rng.normal(0, 10 ** (level_db / 20), len(audio))
    hiss[: round(start_s * SAMPLE_RATE)] = 0
    messages = detect_with_references(audio, hiss)
    assert get_onsets(messages) == pytest.approx([0.3, 3], abs=0.05)
    assert {health.state for health in select_messages(messages, "health")[1:]} == {"ok"}


@pytest.mark.parametrize(("channels", "delay_samples"), [([2], 0), ([0, 1, 4], 0), ([0, 3], 700)])
def test_a_reference_that_is_a_microphone_cancels_nothing(rng, channels, delay_samples):
    audio = render_burst(rng, 3.0)
    reference = np.roll(audio[:, channels].mean(axis=1), delay_samples)
    messages = detect_with_references(audio, reference)
    assert get_onsets(messages) == pytest.approx([3], abs=0.05)
    assert select_messages(messages, "health")[-1].summary.startswith("degraded: reference")


@pytest.mark.parametrize("lag_s", [0.005, 0.1, 0.7])
def test_a_late_reference_degrades_health(rng, lag_s):
    audio = render_playback(6, rng, delay_s=0)
    reference = np.pad(audio[:, 6], (round(lag_s * SAMPLE_RATE), 0))[: len(audio)]
    health = select_messages(detect_with_references(audio[:, :6], reference), "health")[-1]
    assert health.state == "degraded"
    assert float(health.reason.split()[3]) == pytest.approx(1000 * lag_s, abs=2)


def test_a_reference_that_is_far_ahead_of_its_echo_is_aligned(rng):
    audio = render_playback(SECONDS, rng, delay_s=0.6)
    add_source(audio[:, :6], 6, generate_noise_burst(0.3, rng), 100)
    messages = detect_with_references(audio[:, :6], audio[:, 6])
    assert get_onsets(messages) == pytest.approx([6], abs=0.1)
