"""A simulated talker with a sound from another direction, and each source's own signal."""

import numpy as np
import soxr
from scipy.signal import butter, sosfilt

from tests.support.knock_scenes import RING_POSITIONS
from tests.support.signals import (
    SAMPLE_RATE,
    add_source,
    render_room_noise,
    scale_to_level,
)

EXPORT_RATE = 16_000
TALKER_DEG, BURST_DEG = 40, -100
TALKER_ONSET_S, BURST_ONSET_S, BURST_S = 1.5, 2.7, 0.4


def synthesize_voice(seconds):
    """Syllables with a gliding pitch and no pause, so that they are one event."""
    time = np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    phase = 2 * np.pi * np.cumsum(150 + 40 * np.sin(5 * time)) / SAMPLE_RATE
    voice = sum(np.sin(k * phase + k * k) / k**0.7 for k in range(1, 36))
    return scale_to_level(voice * (0.1 + np.abs(np.sin(11 * time + 1)) ** 3), -30)


def synthesize_burst(rng):
    """Noise above 3 kHz, which leaves the voice's lower harmonics unmasked."""
    sections = butter(8, (3000, 7500), "bandpass", fs=SAMPLE_RATE, output="sos")
    return scale_to_level(sosfilt(sections, rng.standard_normal(round(BURST_S * SAMPLE_RATE))), -30)


def render_overlap(talker_s=2.5, has_burst=True, positions=RING_POSITIONS):
    """The mixture, and the talker and the burst at the first microphone at EXPORT_RATE."""
    rng = np.random.default_rng(1)
    noise = render_room_noise(TALKER_ONSET_S + talker_s + 1, rng, None, positions)
    talker, burst = np.zeros_like(noise), np.zeros_like(noise)
    add_source(talker, TALKER_ONSET_S, synthesize_voice(talker_s), TALKER_DEG, 0, positions)
    if has_burst:
        add_source(burst, BURST_ONSET_S, synthesize_burst(rng), BURST_DEG, 0, positions)
    references = [
        soxr.resample(signal[:, 0], SAMPLE_RATE, EXPORT_RATE) for signal in (talker, burst)
    ]
    return noise + talker + burst, *references


def measure_sdr_db(signal, reference, start_s):
    """The ratio of `reference` to the error of `signal`, which starts `start_s` into it."""
    reference = reference[round(start_s * EXPORT_RATE) :][: len(signal)]
    return 10 * np.log10(np.square(reference).sum() / np.square(signal - reference).sum())
