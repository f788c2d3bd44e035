"""Signal transforms for data augmentation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
import soxr
from scipy import fft

from aed_daemon.array_types import ComplexArray, FloatArray
from aed_daemon.datasets.example import Recording
from aed_daemon.dsp.endpointer import find_event_spans
from aed_daemon.dsp.segment import MAX_EVENT_S, Segment
from aed_daemon.dsp.stft import Stft, compute_power
from aed_daemon.training.synthetic_audio import (
    TRAINING_SAMPLE_RATE,
    RandomGenerator,
    generate_appliance_noise,
    generate_equalizer_gains,
    generate_machine_noise,
    generate_room_response,
    generate_speech_like,
    sample_log_uniform,
)

TRAINING_STFT = Stft(TRAINING_SAMPLE_RATE)
HOP_SAMPLES = TRAINING_STFT.hop_samples
MAX_EVENT_FRAMES = TRAINING_STFT.count_frames(MAX_EVENT_S)
NOISE_SAMPLES = 1 << 17  # longer than any event
SYNTHETIC_NOISE_COUNT, RECORDED_NOISE_COUNT, SYNTHETIC_TALKER_COUNT = 32, 32, 12
LOWPASS_PROBABILITY, CODEC_PROBABILITY = 0.25, 0.35
# The spread of the speed perturbation and of the random equalizer.
LOG_SPEED_STD, EQUALIZER_STD_DB = 0.12, 3.0
# The endpointer ends an event when the SNR over 43 ms falls below this.
MIN_DETECTABLE_SNR = 0.2


@dataclass(frozen=True)
class MonoSignal:
    """One channel at TRAINING_SAMPLE_RATE with its STFT, so that mixing needs no transform."""

    audio: FloatArray  # ((frames + 1) * HOP_SAMPLES,)
    spectrum: ComplexArray  # (frames, bins)
    noise_psd: FloatArray  # (bins,): of the stationary noise in it

    @classmethod
    def from_loop(cls, audio: FloatArray, sample_rate: int = TRAINING_SAMPLE_RATE) -> Self:
        """`audio` repeated to NOISE_SAMPLES at unit power, as a stationary noise."""
        audio = soxr.resample(audio - audio.mean(), sample_rate, TRAINING_SAMPLE_RATE)
        audio = np.resize(audio, NOISE_SAMPLES).astype(np.float32)
        audio /= audio.std() + 1e-30
        spectrum = TRAINING_STFT.compute_spectrum(audio[None])[0]
        return cls(audio, spectrum, compute_power(spectrum).mean(axis=0) + 1e-9)

    @classmethod
    def from_spectrum(cls, spectrum: ComplexArray, noise_psd: FloatArray) -> Self:
        """The inverse STFT: Hann frames with half overlap sum to the signal."""
        frames = fft.irfft(spectrum, norm="ortho") / TRAINING_STFT.window.max()
        hops = np.pad(frames[:, :HOP_SAMPLES], ((0, 1), (0, 0)))
        hops[1:] += frames[:, HOP_SAMPLES:]
        return cls(hops.ravel(), spectrum, noise_psd)

    def draw_excerpt(self, frame_count: int, rng: RandomGenerator) -> MonoSignal:
        start = int(rng.integers(len(self.spectrum) - frame_count))
        return self.slice_frames(start, start + frame_count)

    def slice_frames(self, start: int, stop: int) -> MonoSignal:
        return MonoSignal(
            self.audio[start * HOP_SAMPLES : (stop + 1) * HOP_SAMPLES],
            self.spectrum[start:stop],
            self.noise_psd,
        )

    def to_segment(self, is_complete: bool = True) -> Segment:
        covariance = self.noise_psd[:, None, None].astype(np.complex64)
        arrays = self.audio[None], self.spectrum[None], self.noise_psd[None], covariance
        return Segment(TRAINING_STFT, *arrays, microphones=(0,), is_complete=is_complete)


@cache
def generate_synthetic_noises() -> tuple[MonoSignal, ...]:
    rng = np.random.default_rng(0)
    generators = (generate_machine_noise, generate_appliance_noise) * (SYNTHETIC_NOISE_COUNT // 2)
    noises = (generate(NOISE_SAMPLES, rng) for generate in generators)
    return tuple(map(MonoSignal.from_loop, noises))


@cache
def generate_synthetic_talkers() -> tuple[MonoSignal, ...]:
    rng = np.random.default_rng(0)
    talkers = (generate_speech_like(NOISE_SAMPLES, rng) for _ in range(SYNTHETIC_TALKER_COUNT))
    return tuple(map(MonoSignal.from_loop, talkers))


def build_noise_bank(recordings: Sequence[Recording], rng: RandomGenerator) -> list[MonoSignal]:
    """Synthetic noise, and as many excerpts of `recordings`, if there are any."""
    noise_bank = list(generate_synthetic_noises())
    channels = [(row, recording.sample_rate) for recording in recordings for row in recording.audio]
    for index in rng.permutation(max(RECORDED_NOISE_COUNT, len(channels)))[:RECORDED_NOISE_COUNT]:
        if channels:
            row, sample_rate = channels[index % len(channels)]
            length = NOISE_SAMPLES * sample_rate // TRAINING_SAMPLE_RATE
            excerpt = row[rng.integers(max(len(row) - length, 1)) :][:length]
            if len(excerpt) > sample_rate // 10 and np.ptp(excerpt):
                noise_bank.append(MonoSignal.from_loop(excerpt, sample_rate))
    return noise_bank


def perturb_audio(
    audio: FloatArray, sample_rate: int, noise: FloatArray, add_reverb: bool, rng: RandomGenerator
) -> MonoSignal:
    """Change the speed, equalization and room of `audio` and its `noise` PSD; unit power."""
    speed = np.exp(rng.normal(0, LOG_SPEED_STD))
    sound = soxr.resample(audio - audio.mean(), sample_rate * speed, TRAINING_SAMPLE_RATE, "MQ")
    response = generate_room_response(rng) if add_reverb else np.ones(1, np.float32)
    frame_count = min((len(sound) + len(response)) // HOP_SAMPLES + 1, MAX_EVENT_FRAMES)
    size = fft.next_fast_len(len(sound) + len(response) + 3 * HOP_SAMPLES, real=True)
    hz = fft.rfftfreq(size, 1 / TRAINING_SAMPLE_RATE)
    gains = generate_equalizer_gains(hz, EQUALIZER_STD_DB, 7, rng)
    equalized = fft.rfft(np.concatenate((np.zeros(HOP_SAMPLES, np.float32), sound)), size) * gains
    output = fft.irfft(equalized * fft.rfft(response, size) if add_reverb else equalized, size)
    gain = 1 / np.sqrt(np.square(output).sum() / max(len(sound), 1) + 1e-30)
    output = output[: (frame_count + 1) * HOP_SAMPLES] * gain
    bins = np.arange(TRAINING_STFT.bin_count)
    noise_psd = np.interp(bins / speed, np.arange(len(noise)), noise, right=0)
    bin_gains = gain * gains[bins * (len(gains) - 1) // bins[-1]]
    noise_psd *= bin_gains**2 * TRAINING_SAMPLE_RATE / sample_rate
    spectrum = TRAINING_STFT.compute_spectrum(output[None])[0]
    return MonoSignal(output, spectrum, noise_psd.astype(np.float32))


def degrade_channel(signal: MonoSignal, rng: RandomGenerator) -> MonoSignal:
    """Simulate another device: an uneven response, band limits and a lossy codec."""
    hz = TRAINING_STFT.frequencies_hz
    gains = generate_equalizer_gains(hz, 5, 14, rng)
    gains /= np.sqrt(1 + (sample_log_uniform(rng, 40, 500) / (hz + 1)) ** 4)
    if rng.random() < LOWPASS_PROBABILITY:
        gains /= 1 + (hz / rng.uniform(3_400, 7_500)) ** 24
    power = compute_power(signal.spectrum)
    gains *= np.sqrt(power.sum() / (power.sum(axis=0) @ gains**2 + 1e-30))
    spectrum = signal.spectrum * gains
    if rng.random() < CODEC_PROBABILITY:  # A codec drops the bins far below a frame's peak.
        power *= gains**2
        spectrum *= power > power.max(axis=1, keepdims=True) * 10 ** -rng.uniform(3, 5.5)
    return MonoSignal.from_spectrum(spectrum, signal.noise_psd * gains**2)


def add_interference(
    signal: MonoSignal, competitor: MonoSignal, sir_db: float, is_masked: bool, rng: RandomGenerator
) -> MonoSignal:
    """Add what a beamformer leaves of `competitor`, at `sir_db` below `signal`.

    If `is_masked`, a ratio mask with estimation errors also distorts both sources.
    """
    target = signal.spectrum
    residual = competitor.draw_excerpt(len(target), rng).spectrum
    residual = residual * generate_equalizer_gains(TRAINING_STFT.frequencies_hz, 5, 12, rng)
    if is_masked:
        errors = np.exp(rng.standard_normal(target.shape, np.float32))
        power = compute_power(target) + 1e-12
        mask = np.maximum(power / (power + 0.5 * errors * compute_power(residual)), 0.2)
        target, residual = target * mask, residual * mask
    gain = 10 ** (-sir_db / 20) * np.linalg.norm(target) / (np.linalg.norm(residual) + 1e-9)
    return MonoSignal.from_spectrum(target + np.float32(gain) * residual, signal.noise_psd)


def truncate_randomly(signal: MonoSignal, min_fraction: float, rng: RandomGenerator) -> MonoSignal:
    """Keep at least `min_fraction` of the frames: a prefix, or a span that starts later."""
    frame_count = len(signal.spectrum)
    length = max(round(frame_count * rng.uniform(min_fraction, 1)), 1)
    start = int(rng.integers(frame_count - length + 1) * rng.integers(2))
    return signal.slice_frames(start, start + length)


def mix_with_noise(
    sound: MonoSignal, snr_db: float, noise_bank: Sequence[MonoSignal], rng: RandomGenerator
) -> list[MonoSignal]:
    """The endpointed mixture: its whole active span, then one random burst of it."""
    gain, noise = np.float32(10 ** (snr_db / 20)), noise_bank[int(rng.integers(len(noise_bank)))]
    excerpt = noise.draw_excerpt(len(sound.spectrum), rng)
    mix = MonoSignal(
        gain * sound.audio + excerpt.audio,
        gain * sound.spectrum + excerpt.spectrum,
        gain**2 * sound.noise_psd + noise.noise_psd,
    )
    power = compute_power(sound.spectrum)
    energy, snr = power.sum(axis=1), power @ (gain**2 / noise.noise_psd / TRAINING_STFT.bin_count)
    smoothed_snr = np.convolve(snr, np.full(8, 1 / 8))[3 : 3 + len(energy)]
    is_detectable = smoothed_snr >= min(MIN_DETECTABLE_SNR, 0.4 * smoothed_snr.max())
    is_detectable[energy.argmax()] = True
    spans = find_event_spans(energy * is_detectable)
    energies = np.array([energy[span.start : span.stop].sum() + 1e-20 for span in spans], float)
    burst = spans[rng.choice(len(spans), p=energies / energies.sum())]
    return [
        mix.slice_frames(spans[0].start, spans[-1].stop),
        mix.slice_frames(burst.start, burst.stop),
    ]
