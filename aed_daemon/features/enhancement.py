"""Reduces a segment to one denoised waveform, for the networks. It needs no array geometry."""

from dataclasses import dataclass

import numpy as np

from aed_daemon.array_types import ComplexArray, FloatArray
from aed_daemon.dsp.covariance import apply_matrices, compute_spatial_covariance
from aed_daemon.dsp.segment import Segment
from aed_daemon.dsp.stft import compute_power

# The STFT's hop in output samples: within about 1% of 16 kHz at any input rate.
OUTPUT_HOP_SAMPLES = 85
# Relative to the noise power. With less, the beamformer amplifies its own estimation errors.
NOISE_LOADING, SIGNAL_LOADING = 0.1, 1.0
# Of the spectral subtraction. The networks tolerate its musical noise better than steady noise.
OVERSUBTRACTION, MIN_GAIN = 1.6, 0.06
SMOOTHING_FRAMES = 5


@dataclass(frozen=True)
class EnhancedSignal:
    waveform: FloatArray  # (samples,) at 16 kHz, with an arbitrary gain
    snr_db: float  # after beamforming, of the amplitude-weighted mean frame


def enhance_segment(segment: Segment) -> EnhancedSignal:
    spectrum, noise_psd = beamform_spectrum(segment)
    snr = compute_power(spectrum) / noise_psd
    padded = snr[np.arange(len(snr) + SMOOTHING_FRAMES - 1).clip(2, len(snr) + 1) - 2]
    smoothed = sum(padded[lag:][: len(snr)] for lag in range(SMOOTHING_FRAMES)) / SMOOTHING_FRAMES
    frame_snr = np.maximum(smoothed - 1.5, 0) @ (noise_psd / noise_psd.sum()) + 1e-4
    amplitudes = np.sqrt(frame_snr)
    gains = np.maximum(1 - OVERSUBTRACTION / (smoothed + 1e-9), MIN_GAIN)
    # The Wiener gain of the mean spectrum attenuates the bins that hold only noise.
    mean_snr = snr.mean(axis=0)
    gains *= (mean_snr + 1e-3) / (mean_snr + 1)
    # Overlap-add: Hann windows at 50% overlap sum to one.
    frames = np.fft.irfft(spectrum * gains, 2 * OUTPUT_HOP_SAMPLES)
    hops = np.zeros((len(frames) + 1, OUTPUT_HOP_SAMPLES), np.float32)
    hops[:-1] = frames[:, :OUTPUT_HOP_SAMPLES]
    hops[1:] += frames[:, OUTPUT_HOP_SAMPLES:]
    snr_db = 10 * np.log10(amplitudes @ frame_snr / amplitudes.sum())
    return EnhancedSignal(hops.ravel(), float(snr_db))


def beamform_spectrum(segment: Segment) -> tuple[ComplexArray, FloatArray]:
    """The (frames, bins) STFT up to 8 kHz and its (bins,) noise PSD.

    The weights are Souden's MVDR, scaled in each bin to restore the source's mean spectrum. In a
    bin without signal they only null the noise.
    """
    active, bins = np.flatnonzero(segment.active_channels), slice(OUTPUT_HOP_SAMPLES + 1)
    noise_psd = segment.noise_psd[active, bins].mean(axis=0)
    if len(active) == 1:
        return segment.spectrum[active[0], :, bins], noise_psd
    spectrum = segment.spectrum[slice(None) if segment.active_channels.all() else active, :, bins]
    scale = 1 / noise_psd[:, None, None]
    noise = segment.noise_covariance[bins, active[:, None], active] * scale
    signal = compute_spatial_covariance(spectrum, len(noise)) * scale - noise
    signal_powers = signal.diagonal(axis1=1, axis2=2).real
    audible_powers = np.maximum(signal_powers, 0)
    reference = (audible_powers / (1 + audible_powers)).sum(axis=0).argmax()
    identity = np.eye(len(active), dtype=np.float32)
    steering = signal[:, :, reference] + SIGNAL_LOADING * identity[reference]
    steering /= np.linalg.norm(steering, axis=1, keepdims=True) + 1e-20
    weights = np.linalg.solve(noise + NOISE_LOADING * identity, steering[..., None])[..., 0]
    output_noise = np.vecdot(weights, np.matvec(noise, weights)).real + 1e-20
    output_signal = np.vecdot(weights, np.matvec(signal, weights)).real
    gains = np.maximum(signal_powers.mean(axis=1), 0) + 0.1
    gains /= np.maximum(output_signal, 0) + 0.1 * output_noise
    [beam] = apply_matrices((weights.conj() * np.sqrt(gains)[:, None])[:, None], spectrum)
    return beam, output_noise * gains * noise_psd + 1e-30
