"""EfficientAT's log-mel front end, computed from 16 kHz audio.

The original takes 32 kHz. Halving its window, FFT and hop gives the same bins up to 8 kHz, and
its pre-emphasis becomes a gain per bin. Bands above 8 kHz hold the floor value.
"""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from aed_daemon.array_types import FloatArray
from aed_daemon.dsp.stft import compute_power

SAMPLE_RATE, WINDOW_SAMPLES, FFT_SIZE, HOP_SAMPLES = 16_000, 400, 512, 160
ORIGINAL_SAMPLE_RATE, PRE_EMPHASIS = 32_000, 0.97
POWER_FLOOR = 1e-5

_WINDOW = np.hanning(WINDOW_SAMPLES).astype(np.float32)


@cache
def make_mel_matrix(band_count: int, max_frequency_hz: float) -> FloatArray:
    """(bins, bands): Kaldi's triangles, which are linear in mel, times the pre-emphasis."""
    frequencies_hz = np.fft.rfftfreq(FFT_SIZE, 1 / SAMPLE_RATE)
    positions = np.log1p(frequencies_hz / 700) / np.log1p(max_frequency_hz / 700) * (band_count + 1)
    triangles = np.maximum(1 - np.abs(positions[:, None] - np.arange(1, band_count + 1)), 0)
    delay = np.exp(-2j * np.pi * frequencies_hz / ORIGINAL_SAMPLE_RATE)
    gains = np.abs(1 - PRE_EMPHASIS * delay) * ORIGINAL_SAMPLE_RATE / SAMPLE_RATE
    return np.asarray(FFT_SIZE * gains[:, None] ** 2 * triangles, np.float32)


def compute_log_mel(
    waveform: FloatArray, band_count: int = 128, max_frequency_hz: float = 15_000
) -> FloatArray:
    """(samples,) to (frames, bands), with a frame centred on every HOP_SAMPLES-th sample."""
    padded = np.pad(waveform.astype(np.float32), WINDOW_SAMPLES // 2, "reflect")
    windows = sliding_window_view(padded, WINDOW_SAMPLES)[:-1:HOP_SAMPLES]
    # numpy transforms several frames at once only if it need not pad them.
    frames = np.zeros((len(windows), FFT_SIZE), np.float32)
    np.multiply(windows, _WINDOW, out=frames[:, :WINDOW_SAMPLES])
    power = compute_power(np.fft.rfft(frames, norm="ortho"))
    mel_power = power @ make_mel_matrix(band_count, max_frequency_hz)
    return np.asarray((np.log(mel_power + POWER_FLOOR) + 4.5) / 5)
