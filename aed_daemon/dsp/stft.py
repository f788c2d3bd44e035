"""The short-time Fourier transform (STFT) that detection, features and localization share."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from aed_daemon.array_types import ComplexArray, FloatArray, make_rows_contiguous
from aed_daemon.dsp.spectrum_kernels import remove_offset, window_frames

# The paper's base window: 256 samples at 48 kHz. Other rates keep its duration.
HOP_S = 256 / 48_000
# Bins above this are discarded, so that higher rates cost no more and give the same bins.
MAX_FREQUENCY_HZ = 24_000
BIN_WIDTH_HZ = 1 / (2 * HOP_S)
# This many windowed samples of each channel at a time stay in the cache.
CHUNK_SAMPLES = 8192


@dataclass(frozen=True)
class Stft:
    """Hann frames of two hops, one for each hop. Bins are about 94 Hz apart at every rate."""

    sample_rate: int

    @cached_property
    def hop_samples(self) -> int:
        return round(self.sample_rate * HOP_S)

    @cached_property
    def hop_s(self) -> float:
        return self.hop_samples / self.sample_rate

    @cached_property
    def frequencies_hz(self) -> FloatArray:
        return np.fft.rfftfreq(2 * self.hop_samples, 1 / self.sample_rate)[
            : round(2 * HOP_S * MAX_FREQUENCY_HZ) + 1
        ]

    @cached_property
    def bin_count(self) -> int:
        return len(self.frequencies_hz)

    @cached_property
    def window(self) -> FloatArray:
        """Scaled so that a frame's power, summed over the bins, is the audio's mean square."""
        hann = np.hanning(2 * self.hop_samples + 1)[:-1]
        return np.asarray(hann * np.sqrt(2 / np.sum(hann**2)), np.float32)

    def count_frames(self, seconds: float) -> int:
        return round(seconds / self.hop_s)

    def compute_spectrum(self, audio: FloatArray, out: ComplexArray | None = None) -> ComplexArray:
        """(channels, samples) to (channels, frames, bins). Frame `i` spans hops `i`, `i + 1`."""
        out = transform_frames(audio, self.window, self.bin_count, out)
        remove_offset(out)
        return out


def transform_frames(
    audio: FloatArray, window: FloatArray, bin_count: int, out: ComplexArray | None = None
) -> ComplexArray:
    """The orthonormal (channels, frames, bins) STFT of (channels, samples), with 50% overlap."""
    audio, window = make_rows_contiguous(audio, np.float32), np.asarray(window, np.float32)
    hop, (channel_count, sample_count) = len(window) // 2, audio.shape
    frame_count = max(sample_count // hop - 1, 0)
    if out is None:
        out = np.empty((channel_count, frame_count, bin_count), np.complex64)
    chunk_frames = max(CHUNK_SAMPLES // len(window), 1)
    for start in range(0, frame_count, chunk_frames):
        chunk = out[:, start : start + chunk_frames]
        frames = np.empty((channel_count, chunk.shape[1], len(window)), np.float32)
        window_frames(audio[:, start * hop :], window, frames)
        # Unscaled, numpy would work in float64, several times more slowly.
        if bin_count == hop + 1 and chunk.shape[1] == chunk_frames:
            np.fft.rfft(frames, norm="ortho", out=chunk)
        else:  # With a contiguous output, numpy transforms several channels at once.
            chunk[:] = np.fft.rfft(frames, norm="ortho")[..., :bin_count]
    return out


def invert_frames(spectrum: ComplexArray, hop: int, window: FloatArray | float = 1) -> FloatArray:
    """The overlap-add of one channel's orthonormal (frames, bins): (frames + 1) * hop samples."""
    heads, tails = np.split(np.fft.irfft(spectrum, 2 * hop, norm="ortho") * window, 2, axis=1)
    heads[1:] += tails[:-1]
    return np.concatenate((heads.ravel(), tails[-1]), dtype=np.float32)


def compute_past_peaks(power: FloatArray, lags: Iterable[int], floor: float = 0) -> FloatArray:
    """The greatest value at `lags` before each frame of (..., frames). Direct sound exceeds it."""
    peaks = np.full_like(power, floor)
    for lag in lags:
        np.maximum(peaks[..., lag:], power[..., :-lag], out=peaks[..., lag:])
    return peaks


def compute_power(spectrum: ComplexArray) -> FloatArray:
    power: FloatArray = np.abs(spectrum)
    power *= power
    return power


def power_to_db(power: float) -> float:
    """Relative to full scale, with a floor of -200 dB."""
    return float(10 * np.log10(max(power, 1e-20)))


def db_to_power(level_db: float) -> float:
    return float(10 ** (level_db / 10))


def seconds_to_frames(seconds: float) -> int:
    """For parameters: at the nominal hop, which is within 1% of the hop at any sample rate."""
    return round(seconds / HOP_S)


def hz_to_bin(frequency_hz: float) -> int:
    return round(frequency_hz / BIN_WIDTH_HZ)
