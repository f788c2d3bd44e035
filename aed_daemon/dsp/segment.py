"""One sound's audio, STFT and noise statistics: the input of per-event analysis."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from aed_daemon.array_types import BoolArray, ComplexArray, FloatArray, make_rows_contiguous
from aed_daemon.dsp.chi_squared import compute_chi_squared_threshold, compute_degrees_of_freedom
from aed_daemon.dsp.spectrum_kernels import sum_bin_powers
from aed_daemon.dsp.stft import Stft, compute_power

# The maximum duration bounds an event's memory and analysis time.
MAX_EVENT_S = 6.0
# The paper's rule: under a second of base-level detections within 512 windows.
MAX_IMPULSIVE_S = 1.0
IMPULSIVE_SPAN_FRAMES = 512
# A head shadows a microphone by less than this. A channel with less did not receive the sound.
INACTIVE_CHANNEL_RATIO = 0.03
# Noise alone stays below this mean excess energy.
MAX_NOISE_EXCESS = 0.3


@dataclass(frozen=True)
class Segment:
    """One event from its onset, on the healthy microphones, with the interference at that time."""

    stft: Stft
    audio: FloatArray  # (channels, (frames + 1) * hop): one hop of lead-in, then the sound
    spectrum: ComplexArray  # (channels, frames, bins)
    noise_psd: FloatArray  # (channels, bins): the interference's PSD, positive
    noise_covariance: ComplexArray  # (lowest bins, up to 8 kHz, channels, channels), invertible
    microphones: tuple[int, ...]  # each channel's index in the array, from 0
    is_complete: bool  # False while the event is open
    onset_s: float = 0.0  # the stream time of the first frame's centre

    @cached_property
    def power(self) -> FloatArray:
        """(channels, frames, bins)"""
        return compute_power(self.spectrum)

    @cached_property
    def whitened_energies(self) -> FloatArray:
        """(channels, frames): equation 3's whitened energy, which is 1 for noise alone."""
        weights = make_rows_contiguous(1 / (self.noise_psd * self.stft.bin_count), np.float32)
        energies = np.empty(self.spectrum.shape[:2], np.float32)
        sum_bin_powers(make_rows_contiguous(self.spectrum, np.complex64), weights, energies)
        return energies

    @cached_property
    def active_channels(self) -> BoolArray:
        """(channels,): which channels received the sound. At least one did."""
        excess = np.maximum(self.whitened_energies.mean(axis=1) - 1, 0)
        median, strongest = np.sort(excess)[len(excess) // 2], excess.max()
        # If most channels are unconnected, the median one holds only noise.
        reference = strongest if median < MAX_NOISE_EXCESS else median
        # A difference within the noise level is no evidence that a channel missed the sound.
        is_active: BoolArray = excess + 1 >= INACTIVE_CHANNEL_RATIO * reference
        return is_active

    @cached_property
    def detections(self) -> BoolArray:
        """(frames,): the base level's decisions."""
        threshold = compute_chi_squared_threshold(
            compute_degrees_of_freedom(1, self.stft.bin_count), 1e-8
        )
        detections: BoolArray = (
            self.whitened_energies[self.active_channels].mean(axis=0) > threshold
        )
        return detections

    @property
    def duration_s(self) -> float:
        return float(self.spectrum.shape[1] * self.stft.hop_s)

    @property
    def is_impulsive(self) -> bool:
        """Swerdlow et al., section 4.1, counting only this event's detections."""
        detected = np.count_nonzero(self.detections[:IMPULSIVE_SPAN_FRAMES])
        return bool(detected * self.stft.hop_s < MAX_IMPULSIVE_S)
