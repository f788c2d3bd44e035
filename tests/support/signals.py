"""Simulated sounds for the detector's tests, as (frames, channels) float32."""

import numpy as np
from scipy.signal import lfilter, oaconvolve

from aed_daemon.config.schema import ArraySettings, Settings
from aed_daemon.pipeline import process_recording
from aed_daemon.simulation.scene import HEAD_POSITIONS

SAMPLE_RATE = 48_000
GEOMETRY_SETTINGS = Settings(array=ArraySettings(positions=HEAD_POSITIONS))


def scale_to_level(waveform, level_db):
    return (waveform * 10 ** (level_db / 20) / np.std(waveform)).astype(np.float32)


def generate_coloured_noise(seconds, rng, pole=0.9, sample_rate=SAMPLE_RATE):
    return lfilter([1], [1, -pole], rng.standard_normal(round(seconds * sample_rate)))


def make_unit_vector(azimuth_deg, elevation_deg=0.0):
    azimuth, elevation = np.radians(azimuth_deg), np.radians(elevation_deg)
    level = np.cos(elevation)
    return np.array([level * np.cos(azimuth), level * np.sin(azimuth), np.sin(elevation)])


def render_plane_wave(
    waveform, azimuth_deg, elevation_deg=0.0, positions=HEAD_POSITIONS, sample_rate=SAMPLE_RATE
):
    """A plane wave, 1 ms late at the array's origin."""
    delays = sample_rate * (
        0.001 - np.array(positions) @ make_unit_vector(azimuth_deg, elevation_deg) / 343
    )
    taps = np.arange(round(0.002 * sample_rate)) - delays[:, None]
    pulses = np.sinc(taps) * np.exp(-((taps / (0.0004 * sample_rate)) ** 2))
    heard = oaconvolve(waveform[None].astype(np.float32), pulses.astype(np.float32), axes=1)
    return heard[:, : len(waveform)].T


def render_room_noise(seconds, rng, fan_db=-46, positions=HEAD_POSITIONS, sample_rate=SAMPLE_RATE):
    """A fan behind the robot, its echoes, and the microphones' hiss."""
    shape = round(seconds * sample_rate), len(positions)
    audio = scale_to_level(rng.standard_normal(shape, np.float32), -76)
    if fan_db is not None:
        for place, drop_db in (((160, -40), 0), ((-70, 30), 9), ((50, -10), 12)):
            fan = scale_to_level(
                generate_coloured_noise(seconds, rng, sample_rate=sample_rate), fan_db - drop_db
            )
            audio += render_plane_wave(fan, *place, positions, sample_rate)
    return audio


def generate_noise_burst(seconds, rng, level_db=-30, sample_rate=SAMPLE_RATE):
    return scale_to_level(generate_coloured_noise(seconds, rng, 0.5, sample_rate), level_db)


def generate_babble(seconds, rng, level_db=-30):
    """Unsteady like speech: syllables of varied pitch and strength, with short pauses."""
    syllables = []
    while sum(map(len, syllables)) < seconds * SAMPLE_RATE:
        time = np.arange(round(rng.uniform(0.12, 0.3) * SAMPLE_RATE)) / SAMPLE_RATE
        pitch = rng.uniform(110, 220)
        voice = sum(np.sin(2 * np.pi * pitch * k * time + k * k) / k for k in range(1, 30))
        syllables += [voice * np.hanning(len(time)) ** 0.5 * rng.uniform(0.4, 1)]
        syllables += [np.zeros(round(rng.uniform(0.02, 0.2) * SAMPLE_RATE))]
    return scale_to_level(np.concatenate(syllables)[: round(seconds * SAMPLE_RATE)], level_db)


def add_source(
    audio,
    onset_s,
    waveform,
    azimuth_deg=30,
    elevation_deg=0,
    positions=HEAD_POSITIONS,
    sample_rate=SAMPLE_RATE,
):
    part = audio[round(onset_s * sample_rate) :][: len(waveform)]
    part += render_plane_wave(waveform, azimuth_deg, elevation_deg, positions, sample_rate)[
        : len(part)
    ]
    return audio


def detect_messages(audio, settings=GEOMETRY_SETTINGS, sample_rate=SAMPLE_RATE, message_type=None):
    heard = process_recording([audio], sample_rate, audio.shape[1], settings, None)
    return [message for message in heard if message_type in (None, message.type)]


def detect_events(audio, settings=GEOMETRY_SETTINGS, sample_rate=SAMPLE_RATE):
    return detect_messages(audio, settings, sample_rate, "event")


def generate_complex_noise(rng, shape):
    return (rng.standard_normal(shape) + 1j * rng.standard_normal(shape)).astype(np.complex64)
