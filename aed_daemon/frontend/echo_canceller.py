"""Linear acoustic echo cancellation (AEC): delay alignment and control of the adaptive filter."""

from dataclasses import dataclass

import numpy as np

from aed_daemon.array_types import BoolArray, FloatArray
from aed_daemon.dsp.ring_buffer import RingBuffer
from aed_daemon.dsp.stft import HOP_S
from aed_daemon.frontend.echo_delay import find_echo_peak
from aed_daemon.frontend.echo_filter import FILTER, EchoFilter


@dataclass(frozen=True)
class EchoCancellerParameters:
    # A reference that stays below this amplitude, -60 dBFS, is silent.
    silence_amplitude: float = 1e-3
    # The delay is estimated once in each window, and up to the window's length: 341 ms.
    delay_window_blocks: int = 8
    # After this many windows of playback with no correlation peak, the filter starts without one.
    max_search_windows: int = 3
    # The variance after a peak in the error, relative to the energy of that peak.
    peak_variance_ratio: float = 4.0


CANCELLER = EchoCancellerParameters()


class EchoCanceller:
    """Subtracts the echo with no delay. `is_active` is False while there is no echo to expect."""

    def __init__(self, sample_rate: int, microphone_count: int, reference_count: int) -> None:
        self._sample_rate = sample_rate
        # Whole STFT hops, which are fast transform sizes at the usual rates.
        self._block_samples = size = round(FILTER.block_s / HOP_S) * round(sample_rate * HOP_S)
        self._window_samples = window = CANCELLER.delay_window_blocks * size
        self._filter_samples = FILTER.partition_count * size
        self._lead_samples = round(FILTER.lead_s * sample_rate)
        self._filter = EchoFilter(microphone_count, reference_count, size)
        self._references = RingBuffer(
            (reference_count, 2 * window + self._filter_samples), np.float32, 1
        )
        self._microphones = RingBuffer((microphone_count, window), np.float32, 1)
        self._errors = RingBuffer((microphone_count, window), np.float32, 1)
        self.is_active = False
        self.delay_samples: int | None = None  # of the strongest path, once it has been found
        self.is_usable: BoolArray = np.ones(microphone_count, bool)  # set by the owner
        # These count samples from the activation.
        self._position = self._last_playback_position = 0
        self._lost_echo_stop = self._convergence_stop = 0
        self._alignment_samples = self._search_count = 0

    @property
    def is_echo_unknown(self) -> bool:
        """True until the filter has first converged, and while the echo of lost audio lasts."""
        is_searching = self._search_count < CANCELLER.max_search_windows
        return is_searching or self._position <= max(self._lost_echo_stop, self._convergence_stop)

    @property
    def samples_until_update(self) -> int:
        return self._block_samples - self._position % self._block_samples

    def activate(self, has_lost_references: bool) -> None:
        """Start from silent references, with the echo path that has been learnt."""
        self.is_active, self._position, self._last_playback_position = True, 0, 0
        self._convergence_stop = 0
        self._lost_echo_stop = has_lost_references * self._count_echo_samples()
        self._references.clear()
        self._align_filter()

    def cancel_echo(self, audio: FloatArray, references: FloatArray) -> tuple[FloatArray, ...]:
        """Process (channels, samples) up to `samples_until_update`.

        Returns the error, the filter's estimates, and the references in line with their echo.
        """
        start, count = self._position, audio.shape[1]
        self._position = stop = start + count
        self._references.write(start, references)
        if np.abs(references).max() > CANCELLER.silence_amplitude:
            self._last_playback_position = start - start % self._block_samples
        previous_block = start - start % self._block_samples - self._block_samples
        aligned = self._read_aligned(previous_block, stop)
        self._estimates = self._filter.estimate_echo(aligned)
        self._microphones.write(start, audio)
        error = audio - self._estimates[:-1, -count:]
        if len(audio) > 1:
            error *= audio.any(axis=0)  # a muted input has no echo
        return error, self._estimates[:, -count:], aligned[:, : -self._lead_samples][:, -count:]

    def update_filter(self, path_change: float) -> None:
        """End a complete block. `path_change` is the relative energy of a detected change."""
        stop = self._position
        audio = self._microphones.read(stop - self._block_samples, stop)
        error = audio - self._estimates[:-1]
        self._errors.write(stop - self._block_samples, error)
        # A constant channel has failed or is muted, and its echo path must not be forgotten.
        is_valid = self.is_usable & (audio[:, -16:] != audio[:, -1:]).any(axis=1)
        if is_valid.any() and stop > self._lost_echo_stop:
            self._filter.adapt_weights(error, self._estimates, is_valid, path_change)
        self._filter.advance_block()
        since_playback = stop - self._last_playback_position
        is_playing = since_playback <= self._window_samples
        if stop % self._window_samples == 0 and is_valid.any() and is_playing:
            self._check_delay(is_valid)
        self.is_active = since_playback < self._count_echo_samples() + self._window_samples

    def _count_echo_samples(self) -> int:
        return self._alignment_samples + self._filter_samples

    def _check_delay(self, is_valid: BoolArray) -> None:
        """An error that correlates with the reference shows a new delay or a new echo path."""
        start, stop = self._position - self._window_samples, self._position
        references = self._references.read(start - self._window_samples, stop)
        reference = references[np.vecdot(references, references).argmax()]
        audio = self._microphones.read(start, stop)
        energies = np.vecdot(audio, audio)
        channels = np.flatnonzero(is_valid)
        channel = channels[energies[channels].argsort()[len(channels) // 2]]
        error = self._errors.read(start, stop)[channel]
        error_peak = find_echo_peak(reference, error, self._sample_rate)
        peak = error_peak and find_echo_peak(reference, audio[channel], self._sample_rate)
        is_new_delay = peak and (
            self.delay_samples is None
            or abs(peak.delay_samples - self.delay_samples) > self._lead_samples // 2
        )
        self._search_count += 1
        if peak and is_new_delay:
            self.delay_samples = peak.delay_samples
            self._alignment_samples = max(peak.delay_samples - self._lead_samples, 0)
            self._search_count = max(self._search_count, CANCELLER.max_search_windows)
        if is_new_delay or self._search_count == CANCELLER.max_search_windows:
            self._convergence_stop = stop + self._window_samples
            played = self._read_aligned(start, stop)
            self._filter.raise_variance(float(energies[channel] / (np.vdot(played, played) + 1e-4)))
        elif error_peak and start > self._lost_echo_stop:
            self._filter.raise_variance(CANCELLER.peak_variance_ratio * error_peak.path_energy)
        else:
            return
        self._align_filter()

    def _align_filter(self) -> None:
        stop = self._position
        self._filter.set_history(self._read_aligned(stop - self._filter_samples, stop))

    def _read_aligned(self, start: int, stop: int) -> FloatArray:
        return self._references.read(
            start - self._alignment_samples, stop - self._alignment_samples
        )
