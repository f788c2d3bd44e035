import numpy as np
import pytest
from scipy.signal import lfilter

from aed_daemon.audio.capture_process import BLOCK_S
from aed_daemon.audio.energy_gate import EnergyGate

pytestmark = pytest.mark.kernels


def run_gate(blocks, sample_rate=48_000):
    """`blocks` is the last of three channels; the others are invalid."""
    gate = EnergyGate(sample_rate, 3, blocks.shape[1])
    interleaved = np.full((*blocks.shape, 3), np.nan, np.float32)
    interleaved[:, :, 2] = blocks
    return np.array([gate.is_triggered(block.ravel(), 2) for block in interleaved])


def generate_rumble(block_count, sample_rate=48_000):
    noise = np.random.default_rng(0).standard_normal((block_count, int(sample_rate * BLOCK_S)))
    return lfilter([1], [1, -0.9], noise.ravel()).reshape(noise.shape)


def generate_tone(frequency_hz, sample_rate=48_000):
    return np.sin(2 * np.pi * frequency_hz * np.arange(int(sample_rate * BLOCK_S)) / sample_rate)


@pytest.mark.parametrize(("gain", "offset"), [(1e-5, 0), (0.01, 0.3), (0, 0)])
def test_stationary_noise_rarely_triggers(gain, offset):
    assert run_gate(gain * generate_rumble(1000) + offset).mean() < 0.05


@pytest.mark.parametrize("sample_rate", [8000, 16_000, 44_100, 48_000, 192_000])
@pytest.mark.parametrize("frequency_hz", [500, 1000, 3000])
def test_frequent_tone_bursts_trigger_their_block_and_the_next(frequency_hz, sample_rate):
    blocks = generate_rumble(300, sample_rate)
    blocks[30::28] += 3 * blocks.std() * generate_tone(frequency_hz, sample_rate)
    is_triggered = run_gate(blocks, sample_rate)
    assert is_triggered[30::28].all()
    assert is_triggered[31::28].all()
    assert is_triggered[33::28].mean() < 0.2


def test_a_sound_that_continues_stops_triggering_and_a_second_sound_triggers():
    blocks = generate_rumble(200)
    blocks[50:] += 30 * generate_tone(750)
    blocks[150:] += 10 * generate_tone(10_000)  # 10 dB fainter
    is_triggered = run_gate(blocks)
    assert list(np.flatnonzero(is_triggered[50:]) + 50) == [50, 51, 150, 151]


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_gate_recovers_from_invalid_samples(value):
    blocks = generate_rumble(60)
    blocks[10:20], blocks[50] = value, 10 * blocks[50]
    assert run_gate(blocks)[50]
