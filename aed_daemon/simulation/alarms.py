"""Simulated alarms, and the tones and tunes that resemble them."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from aed_daemon.array_types import FloatArray
from aed_daemon.protocol.messages import CO_ALARM_LABEL, SMOKE_ALARM_LABEL

# One period of each pattern: the durations in seconds of a pulse, a gap, a pulse and so on.
CADENCES_S = {
    "three_pulse": (0.5, 0.5, 0.5, 0.5, 0.5, 1.5),
    "four_pulse": (0.1, 0.1, 0.1, 0.1, 0.1, 0.1, 0.1, 5.1),
    "rapid": (0.25, 0.08),
    "steady": (1.0, 0.0),
}
# Each kind that `synthesize_alarm` makes, and its label.
ALARM_KINDS = dict.fromkeys(
    (
        "three pulses",
        "three pulses, 520 Hz",
        "two linked alarms",
        "rapid pulses",
        "sweep",
        "steady",
    ),
    SMOKE_ALARM_LABEL,
) | {"four pulses": CO_ALARM_LABEL}
RISE_S = 0.003


def synthesize_keyed_tone(
    cadence_s: Sequence[float],
    duration_s: float,
    frequency_hz: float,
    sample_rate: int,
    drift_hz: float = 0.0,
) -> FloatArray:
    """A tone with an RMS of 1 in its pulses. Its frequency wanders by `drift_hz` to either side."""
    times_s = np.arange(round(duration_s * sample_rate)) / sample_rate
    is_on = np.searchsorted(np.cumsum(cadence_s), times_s % sum(cadence_s), "right") % 2 == 0
    rise = np.hanning(round(RISE_S * sample_rate))
    gate = np.convolve(is_on, rise / rise.sum())[: len(times_s)]
    phases = 2 * np.pi * frequency_hz * times_s + drift_hz / 0.7 * np.sin(2 * np.pi * 0.7 * times_s)
    # A low sounder is a square wave. A piezo horn is a resonator with weak harmonics.
    gains = {1: 1, 3: 1 / 3, 5: 1 / 5, 7: 1 / 7} if frequency_hz < 1000 else {1: 1, 2: 0.05}
    tone = np.sum([gain * np.sin(order * phases) for order, gain in gains.items()], axis=0)
    return np.asarray(gate * tone / tone.std(), np.float32)


def synthesize_sweep(
    frequencies_hz: Sequence[float], period_s: float, duration_s: float, sample_rate: int
) -> FloatArray:
    """A tone with an RMS of 1 that moves linearly through `frequencies_hz` in each period."""
    positions = np.arange(round(duration_s * sample_rate)) / (period_s * sample_rate) % 1
    contour_hz = np.interp(positions, np.linspace(0, 1, len(frequencies_hz)), frequencies_hz)
    phases = 2 * np.pi * np.cumsum(contour_hz) / sample_rate
    return np.asarray(np.sqrt(2) * np.sin(phases), np.float32)


def synthesize_alarm(kind: str, duration_s: float, sample_rate: int, rng: Generator) -> FloatArray:
    """One of ALARM_KINDS at a random pitch and tempo, with an RMS of 1 in its pulses."""
    frequency_hz, tempo = rng.uniform(2800, 3500), rng.uniform(0.85, 1.15)
    cadence_s = tempo * np.array(CADENCES_S["three_pulse"])

    def synthesize_tone(cadence_s: FloatArray, frequency_hz: float = frequency_hz) -> FloatArray:
        drift_hz = 0.0015 * frequency_hz
        return synthesize_keyed_tone(
            cadence_s.tolist(), duration_s, frequency_hz, sample_rate, drift_hz
        )

    match kind:
        case "three pulses" | "three pulses, 520 Hz":
            duty, pause = rng.uniform(0.47, 0.65), rng.uniform(1.8, 2.3)
            cadence = np.array([duty, 1 - duty, duty, 1 - duty, duty, pause - duty])
            pitch_hz = rng.uniform(470, 570) if "520" in kind else rng.uniform(2500, 3800)
            return synthesize_tone(cadence * rng.uniform(0.75, 1.25), pitch_hz)
        case "two linked alarms":
            other = synthesize_tone(cadence_s, frequency_hz + rng.uniform(-100, 100))
            delay = round(rng.uniform(0.2, 3.8) * tempo * sample_rate)
            other = rng.uniform(0.5, 1) * np.pad(other, (delay, 0))[: len(other)]
            return synthesize_tone(cadence_s) + other
        case "rapid pulses":
            duty = rng.uniform(0.5, 0.8)
            return synthesize_tone(np.array([duty, 1 - duty]) * rng.uniform(0.1, 0.55))
        case "sweep":
            low, high = frequency_hz - rng.uniform(150, 450), frequency_hz + 200
            contours = (low, high), (high, low), (low, high, low), (low,) * 20 + (high,) * 20
            period_s = np.exp(rng.uniform(np.log(0.14), np.log(2)))
            return synthesize_sweep(contours[rng.integers(4)], period_s, duration_s, sample_rate)
        case "steady":
            return synthesize_tone(np.array(CADENCES_S["steady"]))
        case "four pulses":
            return synthesize_tone(tempo * np.array(CADENCES_S["four_pulse"]))
    raise ValueError(f"kind must be one of {list(ALARM_KINDS)}, not {kind!r}")


def synthesize_kettle(duration_s: float, sample_rate: int, rng: Generator) -> FloatArray:
    """A whistle with an RMS of about 1 that swells, glides up to its pitch and wavers."""
    times_s = np.arange(round(duration_s * sample_rate)) / sample_rate
    knots_s = np.arange(0, duration_s + 1, 0.1)
    glide = rng.uniform(0.02, 0.1) * np.exp(-times_s / rng.uniform(0.5, 2))
    jitter = np.interp(times_s, knots_s, rng.normal(0, rng.uniform(0.001, 0.004), len(knots_s)))
    phases = 2 * np.pi * np.cumsum(rng.uniform(2500, 3600) * (1 - glide + jitter)) / sample_rate
    swell = np.minimum(times_s / rng.uniform(0.5, 3), 1)
    return np.asarray(np.sqrt(2) * swell * np.sin(phases), np.float32)


def synthesize_tune(duration_s: float, sample_rate: int, rng: Generator) -> FloatArray:
    """A looped melody over a bass, with an RMS of 1. One in three repeats a note three times."""
    beat_s, root = rng.uniform(0.25, 1.1), rng.integers(57, 88)
    notes = root + rng.choice([0, 2, 4, 5, 7, 9, 12], 8).astype(float)
    notes[rng.random(8) < 0.2] = np.nan
    if rng.random() < 1 / 3:
        notes, beat_s = np.array([root, root, root, np.nan]), rng.uniform(0.7, 1.2)
    bass_notes = root % 12 + 36 + rng.choice([0, 5, 7, 9], 4).astype(float)
    times_s = np.arange(round(duration_s * sample_rate)) / sample_rate
    tune = np.zeros_like(times_s)
    voices = (notes, beat_s, 1.0), (bass_notes, 2 * beat_s, rng.uniform(0.3, 1.5))
    for (pitches, step_s, gain), duty in zip(voices, (rng.uniform(0.45, 1), 1), strict=True):
        steps, ages_s = np.divmod(times_s, step_s)
        hz = np.nan_to_num(440 * 2 ** ((pitches[steps.astype(int) % len(pitches)] - 69) / 12))
        gate = np.clip(np.minimum(ages_s, duty * step_s - ages_s) / 0.01, 0, 1) * (hz > 0)
        gate *= np.exp(-ages_s * rng.choice([0, 0, 2, 5]))
        phases, rolloff = (2 * np.pi * hz * ages_s).astype(np.float32), rng.uniform(0.7, 2.5)
        for order in range(1, 7):
            is_audible = order * hz < sample_rate / 2
            tune += gain * order**-rolloff * gate * is_audible * np.sin(order * phases)
    return np.asarray(tune / tune.std(), np.float32)
