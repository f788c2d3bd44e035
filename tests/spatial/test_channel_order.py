"""Rotated, swapped and inverted channels, through the whole pipeline."""

import numpy as np
import pytest
from msgspec.structs import replace

from aed_daemon.config.loader import load_settings
from aed_daemon.config.schema import ArraySettings, Settings
from aed_daemon.diagnostics.geometry_check import check_noise_signature
from aed_daemon.frontend.loopback_rotation import LoopbackRotationCorrector
from aed_daemon.pipeline import Pipeline
from aed_daemon.spatial.array_geometry import wrap_degrees
from aed_daemon.spatial.channel_order import ChannelOrderMonitor
from aed_daemon.spatial.noise_signature import measure_noise_signature
from tests.support.enrollment_harness import render_whistles
from tests.support.signals import (
    add_source,
    detect_messages,
    generate_noise_burst,
    render_room_noise,
)

SAMPLE_RATE = 16_000
AZIMUTHS_DEG = (60, -20, 110)
SQUARE, HEXAGON = (load_settings(name).array for name in ("respeaker-4mic", "respeaker-6mic"))


def render_bursts(rng, positions, fan_db=-46):
    audio = render_room_noise(7, rng, fan_db, positions, SAMPLE_RATE)
    for index, azimuth_deg in enumerate(AZIMUTHS_DEG):
        burst = generate_noise_burst(0.3, rng, -25, SAMPLE_RATE)
        add_source(audio, 2 + 1.5 * index, burst, azimuth_deg, 10, positions, SAMPLE_RATE)
    return audio


def append_loopback(audio, rng):
    return np.hstack((audio, 1e-5 * rng.standard_normal((len(audio), 2), np.float32)))


def detect_segments(audio, array):
    outputs = Pipeline(Settings(array=array), SAMPLE_RATE, audio.shape[1]).process_block(audio)
    return [output.segment for output in outputs if getattr(output, "kind", None) == "event"]


def run_pipeline(audio, array):
    """Each event's azimuth, and the last health message."""
    messages = detect_messages(audio, Settings(array=array), SAMPLE_RATE)
    azimuths_deg = [message.azimuth_deg for message in messages if message.type == "event"]
    return azimuths_deg, [message for message in messages if message.type == "health"][-1]


@pytest.mark.parametrize("shift", [0, 2, 4, 6])
def test_silent_loopback_channels_correct_a_rotation(rng, shift):
    audio = append_loopback(render_bursts(rng, HEXAGON.positions), rng)
    azimuths_deg, health = run_pipeline(np.roll(audio, shift, axis=1), HEXAGON)
    assert azimuths_deg == pytest.approx(AZIMUTHS_DEG, abs=3)
    assert health.state == "ok"


def test_rotation_correction_is_independent_of_block_boundaries(rng):
    audio = append_loopback(render_room_noise(3, rng, -46, HEXAGON.positions, SAMPLE_RATE), rng)
    audio[:500] = 0
    rotated = np.vstack((np.roll(audio[:9000], 2, axis=1), np.roll(audio[9000:], 4, axis=1)))
    expected = LoopbackRotationCorrector(HEXAGON, SAMPLE_RATE, 8).correct_block(rotated)
    corrector = LoopbackRotationCorrector(HEXAGON, SAMPLE_RATE, 8)
    blocks = np.split(rotated, np.sort(rng.integers(len(audio), size=300)))
    assert np.array_equal(np.vstack([corrector.correct_block(b) for b in blocks]), expected)
    assert np.array_equal(expected[1000:9000], audio[1000:9000])
    assert np.array_equal(expected[-SAMPLE_RATE:], audio[-SAMPLE_RATE:])


@pytest.mark.parametrize("playback_gain", [0, 10])
def test_two_dead_microphones_are_no_rotation(rng, playback_gain):
    audio = append_loopback(render_room_noise(2, rng, -46, HEXAGON.positions, SAMPLE_RATE), rng)
    audio[:, 6:] += playback_gain * audio[:, :1]
    audio[:, :2] = 0
    corrected = LoopbackRotationCorrector(HEXAGON, SAMPLE_RATE, 8).correct_block(audio)
    assert np.array_equal(corrected, audio)


@pytest.mark.parametrize(
    ("array", "order", "gains", "expected"),
    [
        (SQUARE, [1, 0, 2, 3], 1, "swapped"),
        (SQUARE, [0, 1, 2, 3], (1, 1, -1, 1), "channel 2 inverted"),
        (HEXAGON, [0, 1, 4, 5, 2, 3], 1, "sound server"),
    ],
)
def test_miswired_channels_give_no_direction_and_degraded_health(
    rng, array, order, gains, expected
):
    audio = render_bursts(rng, array.positions)[:, order] * np.float32(gains)
    azimuths_deg, health = run_pipeline(audio, array)
    assert azimuths_deg[-2:] == [None, None]
    assert health.state == "degraded"
    assert expected in health.reason


@pytest.mark.parametrize("seed", range(8))
def test_a_correct_array_with_a_housing_and_tolerances_is_not_degraded(seed):
    rng = np.random.default_rng(seed)
    positions = rng.uniform(-0.07, 0.07, (rng.integers(2, 9), 3)) * (1, 1, seed % 2)
    actual = rng.uniform(1, 1.5) * positions + rng.normal(0, 0.002, positions.shape)
    array = ArraySettings(positions=tuple(map(tuple, positions.tolist())))
    monitor = ChannelOrderMonitor(array, range(len(positions)))
    segments = detect_segments(render_bursts(rng, actual), array)
    for segment in segments:
        monitor.check_segment(segment)
        assert monitor.fault is None


@pytest.mark.parametrize("name", ["armar-iii", "respeaker-4mic", "matrix-creator", "ps-eye"])
@pytest.mark.parametrize("harmonic_count", [1, 3])
def test_tones_and_sweeps_do_not_degrade_a_correct_array(rng, name, harmonic_count):
    array, times_s = load_settings(name).array, np.arange(5000) / SAMPLE_RATE
    audio = render_room_noise(14, rng, None, array.positions, SAMPLE_RATE)
    for onset_s in range(2, 14):
        start_hz, slope = rng.uniform(400, 2000), rng.choice([0, 2000])
        phases = 2 * np.pi * (start_hz + slope * times_s / 2) * times_s
        tone = sum(np.sin(k * phases) / k for k in range(1, harmonic_count + 1))
        waveform = (
            rng.choice([0.005, 0.1]) * tone * np.hanning(len(times_s) + 2000)[:-2000] ** 0.3
        )  # ends abruptly
        add_source(
            audio, onset_s, waveform, rng.uniform(-180, 180), 0, array.positions, SAMPLE_RATE
        )
    ordered = replace(array, channels=None, reference_channels=())
    azimuths_deg, health = run_pipeline(audio, ordered)
    # A small array withholds the direction of some pure tones.
    assert sum(azimuth_deg is not None for azimuth_deg in azimuths_deg) >= 8
    assert health.state == "ok"


def test_the_spectral_leakage_of_truncated_whistles_is_no_evidence():
    audio = np.vstack([render_whistles(4, seed, lead_s=1.5, padding=0) for seed in range(5)])
    messages = detect_messages(audio)
    assert {message.state for message in messages if message.type == "health"} <= {"starting", "ok"}
    assert sum(m.type == "event" and m.azimuth_deg is not None for m in messages) >= 20


def test_a_fault_ends_when_the_device_reopens_in_the_right_order(rng):
    audio, monitor = render_bursts(rng, SQUARE.positions), ChannelOrderMonitor(SQUARE, range(4))
    for segment in detect_segments(audio[:, [1, 0, 2, 3]], SQUARE):
        monitor.check_segment(segment)
    monitor.restart()
    assert monitor.fault
    for segment in detect_segments(audio, SQUARE):
        monitor.check_segment(segment)
    assert monitor.fault is None


def test_the_noise_signature_reveals_a_rotation_that_fits_a_plane_wave(rng):
    audio = render_bursts(rng, SQUARE.positions)
    segment = detect_segments(audio, SQUARE)[0]
    signature_us = measure_noise_signature(segment)
    assert str(signature_us) in check_noise_signature(segment, SQUARE).fix
    array, rotated = replace(SQUARE, noise_signature_us=tuple(signature_us)), np.roll(audio, 2, 1)
    assert check_noise_signature(segment, array).fix is None

    assert abs(wrap_degrees(run_pipeline(rotated, SQUARE)[0][0] - AZIMUTHS_DEG[0])) > 170
    azimuths_deg, health = run_pipeline(rotated, array)
    assert azimuths_deg == [None] * 3
    assert (health.state, "rotated by 2" in health.reason) == ("degraded", True)
    azimuths_deg, health = run_pipeline(audio, array)
    assert azimuths_deg == pytest.approx(AZIMUTHS_DEG, abs=3)
    assert health.state == "ok"


def test_without_the_fan_a_signature_is_neither_offered_nor_contradicted(rng):
    audio = render_bursts(rng, SQUARE.positions, fan_db=None)
    assert measure_noise_signature(detect_segments(audio, SQUARE)[0]) is None
    azimuths_deg, _ = run_pipeline(audio, replace(SQUARE, noise_signature_us=(0, 100, 180, 70)))
    assert azimuths_deg == pytest.approx(AZIMUTHS_DEG, abs=3)
