"""Batched synthesizers for the household sounds that the public corpus lacks.

Each returns (clip_count, CLIP_SAMPLES). Their parameter ranges are wide on purpose: the teacher
decides what each clip sounds like.
"""

import math

import torch
from torch.fft import irfft, rfft
from torch.nn.functional import interpolate

from tools.bundled.torch_network import SAMPLE_RATE

CLIP_SAMPLES, WAVETABLE_SIZE = 61_440, 4096


def draw_uniform(low, high, *shape):
    """Like every draw here, it has a last axis of size 1 that broadcasts over time."""
    return low + (high - low) * torch.rand(*shape, 1)


def draw_log_uniform(low, high, *shape):
    return draw_uniform(math.log(low), math.log(high), *shape).exp()


def draw_mask(probability, *shape):
    return torch.rand(*shape, 1) < probability


def draw_curves(clip_count, knot_count, length=CLIP_SAMPLES):
    """Piecewise linear curves through standard normal knots."""
    knots = torch.randn(clip_count, 1, knot_count)
    return interpolate(knots, length, mode="linear", align_corners=True)[:, 0]


def convert_decibels(decibels):
    return 10 ** (decibels / 20)


def make_times(sample_count=CLIP_SAMPLES):
    return torch.arange(sample_count) / SAMPLE_RATE


def normalize_level(waveforms):
    """To an RMS of 1 over the loud frames."""
    energies = waveforms.unflatten(-1, (-1, 320)).square().mean(-1) + 1e-12
    return waveforms * (energies.sum(-1) / energies.square().sum(-1)).sqrt()[..., None]


def equalize_randomly(waveforms, ripple_db, tilt_db=0.0):
    """Smooth and resonant ripple, plus `tilt_db` per octave above 150 Hz."""
    clip_count, bin_count = len(waveforms), waveforms.shape[-1] // 2 + 1
    octaves = (1 + torch.linspace(0, SAMPLE_RATE / 2, bin_count) / 150).log2()
    ripple = draw_curves(clip_count, 7, 1024) + 0.5 * draw_curves(clip_count, 40, 1024)
    gains_db = ripple_db * ripple[:, (octaves / octaves[-1] * 1023).long()] + tilt_db * octaves
    return normalize_level(irfft(rfft(waveforms) * convert_decibels(gains_db)))


def play_wavetable(amplitudes, frequency_hz):
    """Harmonics with `amplitudes` (clips, harmonics) along the track `frequency_hz`."""
    numbers = torch.arange(1, amplitudes.shape[1] + 1)
    amplitudes = amplitudes * (numbers * frequency_hz.amax(1, True) < SAMPLE_RATE / 2)
    spectrum = torch.polar(amplitudes, 2 * torch.pi * torch.rand_like(amplitudes))
    table = irfft(torch.nn.functional.pad(spectrum, (1, 0)), WAVETABLE_SIZE)
    positions = (frequency_hz.double().cumsum(1) / SAMPLE_RATE % 1 * WAVETABLE_SIZE).float()
    lower, upper = (table.gather(1, (positions.long() + step) % WAVETABLE_SIZE) for step in (0, 1))
    return normalize_level(lower.lerp(upper, positions % 1))


def scatter_grains(grains, rate_hz):
    """Sum Poisson trains of (clips, kinds, samples) grains. `rate_hz` may vary over time."""
    clip_count, kind_count, _ = grains.shape
    is_onset = torch.rand(clip_count, kind_count, CLIP_SAMPLES) * SAMPLE_RATE * kind_count
    is_onset = is_onset < rate_hz[:, None]
    is_onset[:, 0, CLIP_SAMPLES // 2] = True
    amplitudes = (torch.randn(is_onset.shape) * draw_uniform(0.4, 1.3, clip_count, 1)).exp()
    return normalize_level(irfft((rfft(is_onset * amplitudes) * rfft(grains, CLIP_SAMPLES)).sum(1)))


def synthesize_fans(clip_count):
    """Stationary coloured noise, often with a blade tone and its harmonics."""
    noise = torch.randn(clip_count, CLIP_SAMPLES)
    frequency_hz = draw_log_uniform(45, 600, clip_count) * (1 + 0.002 * draw_curves(clip_count, 8))
    tones = play_wavetable(torch.randn(clip_count, 12).exp() / torch.arange(1, 13), frequency_hz)
    audio = noise + convert_decibels(draw_uniform(-40, -8, clip_count)) * tones
    return equalize_randomly(audio, 3, draw_uniform(-8, -1, clip_count))


def synthesize_crackles(clip_count):
    """Frying, rain and spray: short noise bursts over a hiss."""
    decays = (-make_times(800) / draw_log_uniform(1e-4, 3e-3, clip_count, 6)).exp()
    grains = equalize_randomly(torch.randn(clip_count * 6, 960), 6)[:, :800].view_as(decays)
    activity = (draw_curves(clip_count, 12) * draw_uniform(0, 0.5, clip_count)).exp()
    audio = scatter_grains(grains * decays, draw_log_uniform(20, 4000, clip_count) * activity)
    hiss = torch.randn_like(audio) * activity * convert_decibels(draw_uniform(-25, 3, clip_count))
    return equalize_randomly(audio + hiss, 3, draw_uniform(-2, 5, clip_count))


def synthesize_water(clip_count):
    """Bubbles, which are rising damped sinusoids, over spray."""
    times = make_times(1600)
    spread = draw_log_uniform(0.3, 2.5, clip_count, 24)
    frequencies_hz = draw_log_uniform(600, 2800, clip_count, 1) * spread
    damping = 0.043 * frequencies_hz + 0.0014 * frequencies_hz**1.5
    cycles = frequencies_hz * times * (1 + draw_uniform(0, 0.06, clip_count, 24) * damping * times)
    grains = (2 * torch.pi * cycles).sin() * (-damping * times).exp()
    activity = (draw_curves(clip_count, 30) * draw_uniform(0, 0.9, clip_count)).exp()
    audio = scatter_grains(grains, draw_log_uniform(15, 1500, clip_count) * activity)
    spray = synthesize_crackles(clip_count) * convert_decibels(draw_uniform(-20, 10, clip_count))
    return equalize_randomly(audio + spray, 3)


def synthesize_motors(clip_count):
    """Blenders, shavers and dryers: a buzz, a whine, modulated air noise and grinding."""
    drift = draw_curves(clip_count, 6) + 0.3 * draw_curves(clip_count, 60)
    running_s = (make_times() - draw_uniform(-8, 1.5, clip_count)).relu()
    spin_up = 1 - (-running_s / draw_log_uniform(0.03, 0.6, clip_count)).exp()
    speed = spin_up * (drift * draw_log_uniform(3e-4, 0.06, clip_count)).exp()
    frequency_hz = draw_log_uniform(45, 550, clip_count) * speed
    numbers = torch.arange(1, 161)
    amplitudes = (torch.randn(clip_count, 160) * draw_uniform(0.3, 1.3, clip_count)).exp()
    buzz = play_wavetable(amplitudes / numbers ** draw_uniform(0, 1, clip_count), frequency_hz)
    whine_hz = frequency_hz * draw_uniform(4, 14, clip_count).round()
    whine = play_wavetable((1.5 * torch.randn(clip_count, 4)).exp(), whine_hz)
    rotation = play_wavetable(torch.rand(clip_count, 4), frequency_hz)
    air = torch.randn_like(buzz) * (rotation * draw_uniform(0, 0.8, clip_count)).exp()
    parts = (
        (buzz, -8, 8),
        (whine, -30, 0),
        (air, -18, 10),
        (synthesize_crackles(clip_count), -40, 3),
    )
    audio = sum(
        normalize_level(part) * convert_decibels(draw_uniform(low_db, high_db, clip_count))
        for part, low_db, high_db in parts
    )
    return equalize_randomly(audio * spin_up, 5, draw_uniform(-3, 3, clip_count))


def synthesize_impacts(clip_count):
    """Dishes, cutlery and thuds: clusters of strikes on objects with random modes."""
    times, shape = make_times(12_800), (clip_count, 4, 14)
    lowest_hz = draw_log_uniform(400, 3000, clip_count, 1, 1)
    lowest_hz = lowest_hz / (1 + 11 * draw_mask(0.2, clip_count, 1, 1))
    frequencies_hz = lowest_hz * draw_log_uniform(0.7, 9, *shape)
    decay_s = draw_log_uniform(0.006, 0.15, clip_count, 1, 1) * draw_log_uniform(0.3, 2, *shape)
    amplitudes = torch.randn(*shape, 1) * (frequencies_hz < SAMPLE_RATE / 2)
    modes = amplitudes * (2 * torch.pi * frequencies_hz * times).sin() * (-times / decay_s).exp()
    contact = (-times / draw_log_uniform(0.001, 0.02, clip_count, 4)).exp()
    contact = contact * torch.randn_like(contact) * (lowest_hz[:, 0] / 1000).clamp(max=1)
    activity = (draw_curves(clip_count, 40) * 1.6).exp()
    rate_hz = draw_log_uniform(0.15, 6, clip_count) * activity
    return equalize_randomly(scatter_grains(modes.sum(2) + 2 * contact, rate_hz), 4)


def synthesize_beeps(clip_count):
    """Beeps, trills, chimes and bells: gated notes in groups."""
    times = make_times() + draw_uniform(0, 1, clip_count)
    period_s = draw_log_uniform(0.04, 1.2, clip_count)
    note_indices, progress = (times / period_s).long(), times / period_s % 1
    steps = torch.randn(clip_count, 8) * 0.3 * draw_mask(0.45, clip_count)
    pitches = steps.gather(1, note_indices % draw_log_uniform(2, 8, clip_count).long())
    sweep = progress * draw_uniform(-0.4, 0.4, clip_count) * draw_mask(0.15, clip_count)
    frequency_hz = (draw_log_uniform(400, 4200, clip_count) * 2 ** (pitches + sweep)).clamp(
        max=7000
    )
    rolloff = torch.arange(1, 11) ** draw_uniform(0.3, 4, clip_count)
    audio = play_wavetable(torch.randn(clip_count, 10).exp() / rolloff, frequency_hz)
    is_bell = draw_mask(0.3, clip_count)
    for _ in range(3):
        partial_hz = frequency_hz * draw_uniform(1.1, 4, clip_count)
        audio += is_bell * play_wavetable(torch.ones(clip_count, 1), partial_hz)
    edge = torch.minimum(progress, draw_uniform(0.2, 1.1, clip_count) - progress) * period_s
    decay = (
        -progress * draw_uniform(0, 6, clip_count) * (is_bell | draw_mask(0.2, clip_count))
    ).exp()
    is_in_group = note_indices % (draw_uniform(1.1, 2.5, clip_count) * 8).long() < 8
    return normalize_level(audio * (edge / 0.003).clamp(0, 1) * decay * is_in_group)


SYNTHESIZERS = (
    synthesize_fans,
    synthesize_crackles,
    synthesize_water,
    synthesize_motors,
    synthesize_motors,
    synthesize_impacts,
    synthesize_beeps,
)
