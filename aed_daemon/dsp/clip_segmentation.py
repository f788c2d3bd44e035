"""Segments from clips, whose boundaries are already known."""

from dataclasses import replace

import numpy as np

from aed_daemon.array_types import FloatArray
from aed_daemon.dsp.endpointer import find_event_spans
from aed_daemon.dsp.noise_model import NoiseModel
from aed_daemon.dsp.segment import MAX_EVENT_S, Segment
from aed_daemon.dsp.stft import Stft, compute_power

# Noise estimated from the clip itself stays 23 dB below it, or a steady sound would cancel itself.
MAX_CLIP_NOISE_RATIO = 0.005


def build_clip_segment(
    audio: FloatArray,
    sample_rate: int,
    background: FloatArray | None = None,
    is_complete: bool = True,
) -> Segment:
    """All of (channels, samples) as one event. `background` is a recording of its noise."""
    stft = Stft(sample_rate)
    hop = stft.hop_samples
    frame_count = min(max(audio.shape[1] // hop, 1), stft.count_frames(MAX_EVENT_S))
    audio = audio[:, : frame_count * hop].astype(np.float32)
    # Padding with the mean adds no click to a clip that has a DC offset.
    audio = np.pad(audio, ((0, 0), (hop, frame_count * hop - audio.shape[1])), "mean")
    spectrum = stft.compute_spectrum(audio)
    if background is None or background.shape[1] < 8 * hop:
        noise = NoiseModel.estimate_from_mixture(spectrum, by_bin=True)
        noise_ratio = float(noise.psd.mean() / (compute_power(spectrum).mean() + 1e-30))
        gain = MAX_CLIP_NOISE_RATIO / max(noise_ratio, MAX_CLIP_NOISE_RATIO)
        noise = replace(noise, psd=gain * noise.psd, covariance=gain * noise.covariance)
    else:
        noise = NoiseModel.estimate_from_mixture(stft.compute_spectrum(background), by_bin=True)
    microphones = tuple(range(len(audio)))
    return Segment(stft, audio, spectrum, *noise.get_regularized(), microphones, is_complete)


def find_loudest_span(audio: FloatArray, sample_rate: int) -> slice:
    """The samples of the event with the most energy in (channels, samples)."""
    stft = Stft(sample_rate)
    if audio.shape[1] < 4 * stft.hop_samples:
        return slice(0, audio.shape[1])
    power = compute_power(stft.compute_spectrum(audio)).sum(axis=(0, 2))
    frames = max(find_event_spans(power), key=lambda span: power[span.start : span.stop].sum())
    return slice(frames.start * stft.hop_samples, (frames.stop + 1) * stft.hop_samples)
