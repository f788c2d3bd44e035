"""Removes the robot's own playback from the audio on its way into the STFT buffer."""

import numpy as np

from aed_daemon.array_types import FloatArray
from aed_daemon.dsp.noise_model import NoiseModel
from aed_daemon.dsp.ring_buffer import RingBuffer
from aed_daemon.frontend.channel_monitor import MAX_SAMPLE_VALUE
from aed_daemon.frontend.echo_canceller import CANCELLER, EchoCanceller
from aed_daemon.frontend.residual_echo import NoiseField, ResidualEchoSuppressor
from aed_daemon.frontend.stft_buffer import UPDATE_INTERVAL_FRAMES, StftBuffer

# Longer than one block of the canceller and one frame.
ESTIMATE_HOPS = 16
# A reference that starts this soon after a gap may have been playing during it.
GAP_GUARD_HOPS = 8
# The loudspeakers' spatial signatures follow the filter at this interval.
SIGNATURE_BLOCKS = 4


class EchoRemover:
    """The audio has the linear echo removed. The spectra have the residual suppressed as well."""

    def __init__(self, buffer: StftBuffer, reference_count: int) -> None:
        self._buffer, self._hop = buffer, buffer.stft.hop_samples
        row_count, self._reference_count = buffer.channel_count, reference_count
        self.reset_canceller()
        self._suppressor = ResidualEchoSuppressor(buffer.stft.bin_count)
        input_samples = (UPDATE_INTERVAL_FRAMES + 2) * self._hop
        self._input = RingBuffer((row_count, input_samples), np.float32, 1)
        self._estimates = RingBuffer((row_count + 3, ESTIMATE_HOPS * self._hop), np.float32, 1)
        self._noise: NoiseField | None = None
        self._block_count = self._zero_count = 0  # the latter counts the idle reference's samples
        self._gap_guard_stop, self._last_loud_frame = 0, -UPDATE_INTERVAL_FRAMES

    @property
    def is_masking(self) -> bool:
        """Whether playback whose echo is not known yet hides other sounds."""
        canceller = self.canceller
        is_loud = self._buffer.frame_count < self._last_loud_frame + UPDATE_INTERVAL_FRAMES
        return canceller.is_active and canceller.is_echo_unknown and is_loud and not canceller.fault

    def set_noise_model(self, noise_model: NoiseModel) -> None:
        if self._noise is None or noise_model is not self._noise.model:
            self._noise = NoiseField(noise_model, seed=self._buffer.frame_count)
            channels = range(self._buffer.channel_count)
            self.canceller.is_usable = np.isin(channels, noise_model.channels)
            self._update_signatures()

    def append_audio(self, audio: FloatArray, references: FloatArray) -> None:
        """Add (microphones, samples) and the (references, samples) that were played meanwhile."""
        buffer, canceller = self._buffer, self.canceller
        self._input.write(buffer.written_samples, audio)
        if not (peak := float(np.abs(references).max())) <= 1:
            references, peak = np.where(np.abs(references) < MAX_SAMPLE_VALUE, references, 0), 1
            references = references.clip(-1, 1)
        while count := audio.shape[1]:
            was_active = canceller.is_active
            if canceller.is_active:
                count = min(count, canceller.samples_until_update)
                self._cancel_echo(audio[:, :count], references[:, :count])
            elif peak <= canceller.silence_amplitude:
                buffer.append_audio(audio)
            else:
                is_playing = (np.abs(references) > canceller.silence_amplitude).any(axis=0)
                count = int(np.r_[is_playing, True].argmax())
                buffer.append_audio(audio[:, :count])
                if is_playing.any():
                    self._estimates.clear()
                    canceller.activate(buffer.written_samples < self._gap_guard_stop)
            if not (was_active or canceller.is_reference_digital):
                self._zero_count += int((references[0, :count] == 0).sum())
                is_mostly_zero = 2 * self._zero_count > buffer.written_samples
                canceller.is_reference_digital = is_mostly_zero and canceller.is_active
            audio, references = audio[:, count:], references[:, count:]

    def reset_canceller(self) -> None:
        sample_rate, row_count = self._buffer.stft.sample_rate, self._buffer.channel_count
        self.canceller = EchoCanceller(sample_rate, row_count, self._reference_count)

    def restart(self) -> None:
        """Call after a gap, whose references are lost too."""
        self._gap_guard_stop = self._buffer.written_samples + GAP_GUARD_HOPS * self._hop
        if self.canceller.is_active:
            self.canceller.activate(has_lost_references=True)

    def get_input_audio(self, start: int, stop: int) -> FloatArray:
        """(channels, samples) of frames in the last update interval, with their echo."""
        return self._input.read(start * self._hop, (stop + 1) * self._hop)

    def _cancel_echo(self, audio: FloatArray, references: FloatArray) -> None:
        buffer, canceller, start = self._buffer, self.canceller, self._buffer.frame_count
        is_block_complete = audio.shape[1] == canceller.samples_until_update
        block_stop = buffer.written_samples + canceller.samples_until_update
        error, estimates = canceller.cancel_echo(audio, references)
        self._estimates.write(buffer.written_samples, estimates)
        buffer.append_audio(error)
        if np.abs(references).max() > CANCELLER.max_hiss_amplitude:
            self._last_loud_frame = block_stop // self._hop
        if canceller.fault:
            buffer.first_clean_frame = 0
        elif self._noise:
            self._suppress_residual(start, self._noise)
        elif self._last_loud_frame >= 0:
            buffer.first_clean_frame = buffer.frame_count
        if is_block_complete:
            was_unknown = canceller.is_echo_unknown
            canceller.update_filter(self._suppressor.finish_block())
            self._block_count += 1
            if was_unknown or self._block_count % SIGNATURE_BLOCKS == 0:
                self._update_signatures()

    def _suppress_residual(self, start: int, noise: NoiseField) -> None:
        buffer, canceller = self._buffer, self.canceller
        if (stop := buffer.frame_count) == start:
            return
        spectrum = buffer.get_spectrum(start, stop)
        estimates = buffer.stft.compute_spectrum(
            self._estimates.read(start * self._hop, (stop + 1) * self._hop)
        )
        if canceller.is_echo_unknown:
            has_lost_references = canceller.delay_samples is not None
            self._suppressor.mask_echo(start, spectrum, estimates[-1], noise, has_lost_references)
        else:
            variance = canceller.compute_direct_variance(buffer.stft.bin_count)
            self._suppressor.suppress_residual(start, spectrum, estimates, variance, noise)
        buffer.replace_spectrum(start, spectrum)

    def _update_signatures(self) -> None:
        if self._noise:
            paths = self.canceller.compute_direct_paths(2 * self._hop)
            self._suppressor.set_direct_paths(
                paths[..., : self._buffer.stft.bin_count], self._noise
            )
