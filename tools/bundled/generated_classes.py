"""Synthesizers for the classes of the bundled models that no permitted data set has.

Each function returns one simulated clip at `SAMPLE_RATE`. Names that start with `_` are negatives.
"""

import numpy as np
from scipy import signal

from aed_daemon.training.synthetic_audio import generate_equalizer_gains, generate_machine_noise

SAMPLE_RATE = 16_000
CLIP_S = 5.0
TIMES = np.arange(int(CLIP_S * SAMPLE_RATE)) / SAMPLE_RATE
# Frequency ratios of the modes of a free bar and of a string.
BAR_MODES = (1, 2.756, 5.404, 8.933)
HARMONICS = tuple(range(1, 9))


def draw_log_uniform(rng, low, high):
    return low * (high / low) ** rng.random()


def synthesize_partials(frequency_hz, ratios, amplitudes, decay_s=np.inf):
    """Sinusoids at `ratios` of `frequency_hz`, a scalar or a track. Higher ones decay faster."""
    phase = 2 * np.pi * np.cumsum(np.broadcast_to(frequency_hz, TIMES.shape)) / SAMPLE_RATE
    return sum(
        amplitude * np.sin(ratio * phase) * np.exp(-TIMES * ratio**0.7 / decay_s)
        for ratio, amplitude in zip(ratios, amplitudes, strict=True)
        if ratio * np.max(frequency_hz) < 0.48 * SAMPLE_RATE
    )


def draw_timbre(rng, ratios):
    return ratios, np.r_[1, rng.lognormal(-1, 0.9, len(ratios) - 1) / np.array(ratios[1:]) ** 0.5]


def sequence_notes(frequencies_hz, onsets_s, timbre, decay_s, is_monophonic=False):
    audio = np.zeros(len(TIMES))
    for frequency_hz, onset_s in zip(frequencies_hz, onsets_s, strict=True):
        tail = audio[int(onset_s * SAMPLE_RATE) :]
        tail *= not is_monophonic
        tail += synthesize_partials(frequency_hz, *timbre, decay_s)[: len(tail)]
    return audio


def compute_gate(period_s, duty, pulse_count=np.inf, cycle_s=np.inf):
    """A pulse train with 3 ms ramps: `pulse_count` pulses in each cycle."""
    pulses = TIMES % cycle_s / period_s
    is_on = (pulses % 1 < duty) & (pulses < pulse_count)
    return signal.lfilter([0.02], [1, -0.98], is_on)


def synthesize_doorbell(rng):
    """A two-note chime, struck or electronic, or the Westminster quarters."""
    semitones = [0, -rng.uniform(2.8, 4.3)]
    interval_s = rng.uniform(0.3, 0.9)
    if (kind := rng.random()) < 0.15:
        semitones, interval_s = [0, -4, -2, -9, -9, -2, 0, -4], rng.uniform(0.35, 0.6)
    elif kind < 0.25:
        semitones = [0, -3, -7]
    onsets_s = interval_s * np.arange(len(semitones))
    frequencies_hz = draw_log_uniform(rng, 520, 1_250) * 2 ** (np.array(semitones) / 12)
    if len(semitones) == 2 and rng.random() < 0.4:
        onsets_s = np.r_[onsets_s, onsets_s + interval_s * rng.uniform(2, 3.5)]
        frequencies_hz = np.tile(frequencies_hz, 2)
    modes = (BAR_MODES, BAR_MODES, HARMONICS, (1, 3, 5, 7, 9))[rng.integers(4)]
    is_monophonic = modes is not BAR_MODES and rng.random() < 0.5
    decay_s = rng.uniform(0.25, 1.1)
    return sequence_notes(frequencies_hz, onsets_s, draw_timbre(rng, modes), decay_s, is_monophonic)


def synthesize_smoke_alarm(rng):
    """A piezo horn near 3.2 kHz, in the ISO 8201 three-pulse pattern or pulsing evenly."""
    if rng.random() < 0.5:
        period_s = rng.uniform(0.9, 1.1)
        gate = compute_gate(period_s, rng.uniform(0.45, 0.62), 3, 4 * period_s)
    else:
        period_s = draw_log_uniform(rng, 0.12, 0.7)
        gate = compute_gate(period_s, rng.uniform(0.45, 0.85))
    chirp = draw_log_uniform(rng, 0.001, 0.04) * rng.choice([-1, 1])
    frequency_hz = rng.uniform(2_850, 3_500) * (1 + chirp * np.exp(-(TIMES % period_s) / 0.05))
    return gate * synthesize_partials(frequency_hz, (1, 2), (1, draw_log_uniform(rng, 0.01, 0.4)))


def synthesize_beep(rng):
    """An appliance's beeps: fewer than an alarm's, and mostly lower."""
    period_s = draw_log_uniform(rng, 0.3, 1.5)
    gate = compute_gate(period_s, rng.uniform(0.1, 0.6), rng.integers(1, 5))
    return gate * synthesize_partials(
        draw_log_uniform(rng, 500, 2_500), *draw_timbre(rng, (1, 2, 3))
    )


def synthesize_hum(rng):
    """Mains hum or a motor's buzz."""
    ratios = np.arange(1, rng.integers(3, 40))
    amplitudes = rng.lognormal(0, 0.8, len(ratios)) / ratios ** rng.uniform(0, 2)
    frequency_hz = rng.choice([50, 60, 100, 120, rng.uniform(70, 250)])
    return synthesize_partials(frequency_hz, ratios, amplitudes)


def synthesize_fan(rng):
    """A fan's steady broadband noise, sometimes with a motor's hum."""
    noise, hum = generate_machine_noise(len(TIMES), rng), synthesize_hum(rng)
    return noise / noise.std() + rng.choice([0, rng.uniform(0, 0.5)]) * hum / hum.std()


def synthesize_motor(rng):
    """A large fan or a pump: rumble through a housing's resonances, with a rotor's harmonics."""
    hz = np.fft.rfftfreq(len(TIMES), 1 / SAMPLE_RATE)
    gains = generate_equalizer_gains(hz, rng.uniform(2, 6), rng.integers(40, 200), rng)
    gains /= 1 + (hz / draw_log_uniform(rng, 800, 6_000)) ** 2
    noise = np.fft.irfft(np.fft.rfft(generate_machine_noise(len(TIMES), rng)) * gains)
    rotation_hz, ratios = rng.uniform(12, 60), rng.choice(np.arange(2, 40), 8, replace=False)
    tones = synthesize_partials(rotation_hz, ratios, rng.lognormal(0, 1, 8) / ratios)
    modulation = 1 + rng.uniform(0, 0.3) * np.sin(2 * np.pi * rotation_hz * TIMES)
    return modulation * (noise / noise.std() + rng.uniform(0, 0.8) * tones / tones.std())


SYNTHESIZERS = {
    "doorbell": (synthesize_doorbell, 40),
    "smoke_alarm": (synthesize_smoke_alarm, 30),
    "beep": (synthesize_beep, 20),
    "_fan": (synthesize_fan, 30),
    "_hum": (synthesize_hum, 15),
    "_motor": (synthesize_motor, 30),
}


def generate_clips(seed=0):
    """Yield (label, index, float32 audio) for every class."""
    rng = np.random.default_rng(seed)
    for label, (synthesize, clip_count) in SYNTHESIZERS.items():
        for index in range(clip_count):
            audio = synthesize(rng)
            yield label, index, np.asarray(0.5 * audio / np.abs(audio).max(), np.float32)
