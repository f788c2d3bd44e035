"""Acoustic echo cancellation (AEC): delay alignment and control of the adaptive filter."""

from dataclasses import dataclass

import numpy as np

from aed_daemon.array_types import BoolArray, ComplexArray, FloatArray, IntArray
from aed_daemon.dsp.ring_buffer import RingBuffer
from aed_daemon.dsp.stft import HOP_S, db_to_power
from aed_daemon.frontend.channel_monitor import CHANNELS
from aed_daemon.frontend.echo_delay import (
    MAX_MICROPHONE_DELAY_S,
    EchoPeak,
    find_echo_peak,
    find_microphone_lead,
)
from aed_daemon.frontend.echo_filter import FILTER, EchoFilter
from aed_daemon.frontend.echo_nonlinearity import LoudspeakerCurve


@dataclass(frozen=True)
class EchoCancellerParameters:
    # A reference that stays below this amplitude, -60 dBFS, is silent.
    silence_amplitude: float = 1e-3
    # So is hiss: a signal up to this amplitude with no echo, whose blocks' peaks are this close.
    max_hiss_amplitude: float = 0.02
    max_hiss_ratio: float = 2.0
    # The delay is estimated once in each window of 341 ms, and up to the window's length.
    delay_window_blocks: int = 8
    # If the filter cancels less than this in more than this many consecutive windows, an echo or a
    # lead is sought over this many windows.
    min_enhancement_db: float = 3.0
    max_failure_windows: int = 3
    max_delay_windows: int = 3
    # After this many windows of playback with no correlation peak, the filter starts without one.
    max_search_windows: int = 3
    # The search starts again if the reference's amplitude exceeds the searched one by this factor.
    search_amplitude_ratio: float = 4.0
    # One window does not excite every frequency, so this much of the first variance remains.
    trained_variance_db: float = -6.0
    # The variance after a peak in the error, relative to the energy of that peak.
    peak_variance_ratio: float = 4.0
    # The loudspeaker's curve is fitted up to this frequency.
    max_curve_frequency_hz: float = 8000


CANCELLER = EchoCancellerParameters()
# Of the even harmonics that an asymmetric loudspeaker adds, relative to the cube.
SQUARE_WEIGHT = 0.05
# Sound does not repeat a sample's exact value at all of these lags.
CONSTANT_LAGS = (1, 3, 6, 10, 15)


class EchoCanceller:
    """Subtracts the echo with no delay. `is_active` is False while there is no echo to expect."""

    def __init__(self, sample_rate: int, microphone_count: int, reference_count: int) -> None:
        self._sample_rate = sample_rate
        # Whole STFT hops, which are fast transform sizes at the usual rates.
        self._block_samples = size = round(FILTER.block_s / HOP_S) * round(sample_rate * HOP_S)
        self._window_samples = window = CANCELLER.delay_window_blocks * size
        self._history_samples = history = (CANCELLER.max_delay_windows + 1) * window
        self._filter_samples = FILTER.partition_count * size
        self._lead_samples = round(FILTER.lead_s * sample_rate)
        self._curve_bins = slice(round(2 * size * CANCELLER.max_curve_frequency_hz / sample_rate))
        self._channel_counts = microphone_count, reference_count
        self._references, self._emitted = (
            RingBuffer((reference_count, history + self._filter_samples + size), np.float32, 1)
            for _ in range(2)
        )
        self._microphones = RingBuffer((microphone_count, history), np.float32, 1)
        self._errors = RingBuffer((microphone_count, window), np.float32, 1)
        self.is_active = False
        self.is_usable: BoolArray = np.ones(microphone_count, bool)  # set by the owner
        self.is_reference_digital = False  # set by the owner: it has been zero, as no microphone is
        self.silence_amplitude = CANCELLER.silence_amplitude
        self.fault: str | None = None  # why the reference is unusable, and nothing is cancelled
        # These count samples from the activation.
        self._position = self._last_playback_position = self._lost_echo_stop = 0
        self._search_count = self._failure_count = 0
        self._searched_amplitude = 0.0
        self._far_peak: EchoPeak | None = None
        self._leads_s: list[
            float
        ] = []  # the newest by which the microphones preceded the reference
        self._forget_echo_path()

    @property
    def is_echo_unknown(self) -> bool:
        """True until the echo has first been sought, and while the echo of lost audio lasts."""
        is_searching = self._search_count < CANCELLER.max_search_windows
        return is_searching or self._position <= self._lost_echo_stop

    @property
    def samples_until_update(self) -> int:
        return self._block_samples - self._position % self._block_samples

    def activate(self, has_lost_references: bool) -> None:
        """Start from silent references, with the echo path that has been learnt."""
        self.is_active, self._position, self._last_playback_position = True, 0, 0
        self._lost_echo_stop = has_lost_references * self._count_echo_samples()
        for ring in (self._references, self._emitted, self._microphones):
            ring.clear()
        self._align_filter(0)

    def cancel_echo(self, audio: FloatArray, references: FloatArray) -> tuple[FloatArray, ...]:
        """Process (channels, samples) up to `samples_until_update`.

        Returns the error, and the rows of `EchoFilter.estimate_echo` followed by the loudspeakers'
        distortion and their output, both just before their echo.
        """
        start, count = self._position, audio.shape[1]
        self._position = stop = start + count
        block_start = start - start % self._block_samples
        self._references.write(start, references)
        self._emitted.write(start, self._curve.distort_references(references))
        self._microphones.write(start, audio)
        if np.abs(references).max() > self.silence_amplitude:
            self._last_playback_position = block_start
        emitted = self._read_aligned(self._emitted, block_start - self._block_samples, stop)
        self._estimates = self._filter.estimate_echo(emitted)
        # A muted or failed microphone is constant, and has no echo.
        recent = self._microphones.read(start - max(CONSTANT_LAGS), stop)
        is_live = np.abs(audio) > CHANNELS.clipping_amplitude
        for lag in CONSTANT_LAGS:
            is_live |= audio != recent[:, -count - lag : -lag]
        error = audio - self._estimates[:-1, -count:] * is_live
        aligned = self._read_aligned(self._references, start, stop)
        # A loudspeaker's distortion has about the spectrum of its input's cube and square.
        inputs = (
            (aligned * aligned * (aligned + SQUARE_WEIGHT)).sum(axis=0),
            emitted[:, -count:].sum(axis=0),
        )
        return error, np.vstack((self._estimates[:, -count:], *inputs))

    def update_filter(self, path_change: float) -> None:
        """End a complete block. `path_change` is the relative energy of a detected change."""
        stop, size = self._position, self._block_samples
        audio = self._microphones.read(stop - size, stop)
        error = audio - self._estimates[:-1]
        self._errors.write(stop - size, error)
        # A constant channel has failed or is muted, and its echo path must not be forgotten.
        is_valid = self.is_usable & (audio[:, -16:] != audio[:, -1:]).any(axis=1)
        if is_valid.any() and not (self.is_echo_unknown or self.fault):
            spectra, psd = self._filter.adapt_weights(error, self._estimates, is_valid, path_change)
            channel, bins = int(is_valid.argmax()), self._curve_bins
            self._curve.adapt_curve(
                self._read_aligned(self._references, stop - 2 * size, stop),
                self._filter.early_paths[channel, :, bins],
                spectra[channel, bins],
                psd[bins],
            )
        self._filter.advance_block()
        if self.delay_samples is None:
            amplitude = float(np.abs(self._references.read(stop - size, stop)).max())
            if amplitude > CANCELLER.search_amplitude_ratio * self._searched_amplitude:
                self._search_count, self._searched_amplitude = 0, amplitude
        since_playback = stop - self._last_playback_position
        is_playing = since_playback <= self._window_samples
        if stop % self._window_samples == 0 and is_valid.any() and is_playing:
            self._check_delay(is_valid)
        self.is_active = since_playback < self._count_echo_samples() + self._window_samples

    def compute_direct_paths(self, tap_count: int) -> ComplexArray:
        """(references, microphones, bins): the transform of the filter's first `tap_count` taps."""
        responses = np.fft.irfft(self._filter.early_paths.swapaxes(0, 1), norm="ortho")
        # The first transform has multiplied the impulse responses by the root of its size.
        scale = (tap_count / responses.shape[-1]) ** 0.5
        return np.asarray(scale * np.fft.rfft(responses[..., :tap_count], norm="ortho"))

    def compute_direct_variance(self, bin_count: int) -> FloatArray:
        """(bins,): the variance of the filter's first partition, near each bin of the STFT."""
        variances, width = self._filter.early_variances, round(FILTER.block_s / HOP_S)
        starts = np.maximum(width * np.arange(bin_count) - width // 2, 0)
        return np.asarray(np.maximum.reduceat(variances, starts))

    def _forget_echo_path(self) -> None:
        self._filter = EchoFilter(*self._channel_counts, self._block_samples)
        self._curve = LoudspeakerCurve(self._channel_counts[1])
        self.delay_samples: int | None = None  # of the strongest path, once it has been found
        self._alignment_samples = 0

    def _count_echo_samples(self) -> int:
        return self._alignment_samples + self._filter_samples

    def _check_delay(self, is_valid: BoolArray) -> None:
        """An error that correlates with the reference shows a new delay or a new echo path."""
        window, stop, sample_rate = self._window_samples, self._position, self._sample_rate
        references = self._references.read(stop - self._history_samples, stop)
        recent = references[:, -2 * window :]
        reference = references[np.vecdot(recent, recent).argmax()]
        audio = self._microphones.read(stop - window, stop)
        energies = np.vecdot(audio, audio)
        channels = np.flatnonzero(is_valid)
        channel = channels[energies[channels].argsort()[len(channels) // 2]]
        error = self._errors.read(stop - window, stop)[channel]
        min_energy = db_to_power(CANCELLER.min_enhancement_db) * (error @ error)
        is_cancelling = bool(energies[channel] > min_energy)
        self._failure_count = 0 if is_cancelling else self._failure_count + 1
        is_lost = self.delay_samples is None or self._failure_count > CANCELLER.max_failure_windows
        is_far = self._alignment_samples > window - 2 * self._lead_samples
        searched = reference if is_far else reference[-2 * window :]
        error_peak = find_echo_peak(searched, error, sample_rate)
        peak = (
            find_echo_peak(searched, audio[channel], sample_rate) if error_peak or is_lost else None
        )
        if is_lost and not (peak or is_far):
            # A long delay must recur, since sparse sounds can correlate by chance.
            last, self._far_peak = (
                self._far_peak,
                find_echo_peak(reference, audio[channel], sample_rate),
            )
            if last and self._far_peak:
                is_same = (
                    abs(last.delay_samples - self._far_peak.delay_samples) < self._lead_samples
                )
                peak = self._far_peak if is_same else None
        is_new_delay = peak and (
            self.delay_samples is None
            or abs(peak.delay_samples - self.delay_samples) > self._lead_samples // 2
        )
        if (is_new_delay or is_lost) and self._check_reference(
            reference[-window:], np.r_[channel, channels[channels != channel]], peak
        ):
            return
        self._search_count += 1
        if is_cancelling:
            self._leads_s = []
        if peak and is_new_delay:
            self.delay_samples = peak.delay_samples
            self._alignment_samples = max(peak.delay_samples - self._lead_samples, 0)
            self._search_count = max(self._search_count, CANCELLER.max_search_windows)
        elif self.delay_samples is None and self._check_hiss(references[:, -window:]):
            return
        if is_new_delay or self._search_count == CANCELLER.max_search_windows:
            played = self._read_aligned(self._references, stop - window, stop)
            path_energy = float(energies[channel] / (np.vdot(played, played) + 1e-4))
            self._filter.raise_variance(path_energy)
            self._train_on_window(is_valid, path_energy)
        elif error_peak and stop - window > self._lost_echo_stop:
            self._filter.raise_variance(CANCELLER.peak_variance_ratio * error_peak.path_energy)
            self._align_filter(stop)

    def _check_reference(
        self, reference: FloatArray, channels: IntArray, peak: EchoPeak | None
    ) -> bool:
        """Whether the reference is suspect. A fault lasts until an echo follows the reference."""
        audio = self._microphones.read(self._position - self._history_samples, self._position)
        lead_s = find_microphone_lead(reference, audio[channels], peak, self._sample_rate)
        if lead_s is None or (lead_s == 0 and self.is_reference_digital):
            is_distant = peak and peak.delay_samples > MAX_MICROPHONE_DELAY_S * self._sample_rate
            if peak and (is_distant or self.is_reference_digital):
                self.fault, self._leads_s = None, []
            return self.fault is not None
        # A longer lead must recur, since sparse sounds can correlate by chance.
        self._leads_s = [*self._leads_s[-CANCELLER.max_search_windows :], lead_s]
        count = sum(abs(lead_s - other_s) < MAX_MICROPHONE_DELAY_S for other_s in self._leads_s)
        if not (self.fault or self.is_reference_digital) and lead_s < MAX_MICROPHONE_DELAY_S:
            self.fault = "it does not precede the microphones, so it is probably one of them"
        elif not self.fault and count >= CANCELLER.max_search_windows:
            self.fault = f"it comes {1000 * lead_s:.0f} ms after the microphones"
        if self.fault:
            self._forget_echo_path()
        return True

    def _check_hiss(self, references: FloatArray) -> bool:
        """Take a window of hiss as silence from now on. It is no part of the search."""
        blocks = np.abs(references).max(axis=0).reshape(-1, self._block_samples).max(axis=1)
        limit = min(CANCELLER.max_hiss_ratio * float(blocks.min()), CANCELLER.max_hiss_amplitude)
        if is_hiss := bool(blocks.max() < limit):
            self.silence_amplitude = max(self.silence_amplitude, 1.5 * float(blocks.max()))
            self._search_count = 0
        return is_hiss

    def _train_on_window(self, is_valid: BoolArray, path_energy: float) -> None:
        """Converge on the audio in which the delay was found, instead of on the next window."""
        size, stop = self._block_samples, self._position
        first = min(max(stop - self._window_samples, self._lost_echo_stop), stop)
        self._align_filter(first)
        for start in range(first, stop - size + 1, size):
            emitted = self._read_aligned(self._emitted, start - size, start + size)
            estimates = self._filter.estimate_echo(emitted)
            error = self._microphones.read(start, start + size) - estimates[:-1]
            self._filter.adapt_weights(error, estimates, is_valid, path_change=0)
            self._filter.advance_block()
        self._filter.raise_variance(db_to_power(CANCELLER.trained_variance_db) * path_energy)
        self._align_filter(stop)
        # The next frames of the STFT still hold audio from before the training.
        self._lost_echo_stop = max(self._lost_echo_stop, stop + size)

    def _align_filter(self, stop: int) -> None:
        history = self._read_aligned(self._emitted, stop - self._filter_samples, stop)
        self._filter.set_history(history)

    def _read_aligned(self, ring: RingBuffer, start: int, stop: int) -> FloatArray:
        return ring.read(start - self._alignment_samples, stop - self._alignment_samples)
