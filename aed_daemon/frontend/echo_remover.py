"""Removes the robot's own playback from the audio on its way into the STFT buffer."""

import numpy as np

from aed_daemon.array_types import FloatArray
from aed_daemon.dsp.noise_model import NoiseModel
from aed_daemon.dsp.ring_buffer import RingBuffer
from aed_daemon.frontend.echo_canceller import CANCELLER, EchoCanceller
from aed_daemon.frontend.residual_echo import NoiseField, ResidualEchoSuppressor
from aed_daemon.frontend.stft_buffer import UPDATE_INTERVAL_FRAMES, StftBuffer

# Longer than one block of the canceller and one frame.
ESTIMATE_HOPS = 16
# A reference that starts this soon after a gap may have been playing during it.
GAP_GUARD_HOPS = 8


class EchoRemover:
    """The audio has the linear echo removed. The spectra have the residual suppressed as well."""

    def __init__(self, buffer: StftBuffer, reference_count: int) -> None:
        self._buffer, self._hop = buffer, buffer.stft.hop_samples
        row_count = buffer.channel_count
        self.canceller = EchoCanceller(buffer.stft.sample_rate, row_count, reference_count)
        self._suppressor = ResidualEchoSuppressor(buffer.stft.bin_count)
        input_samples = (UPDATE_INTERVAL_FRAMES + 2) * self._hop
        self._input = RingBuffer((row_count, input_samples), np.float32, 1)
        self._estimates = RingBuffer((row_count + 2, ESTIMATE_HOPS * self._hop), np.float32, 1)
        self._noise: NoiseField | None = None
        self._gap_guard_stop = 0

    def set_noise_model(self, noise_model: NoiseModel) -> None:
        if self._noise is None or noise_model is not self._noise.model:
            self._noise = NoiseField(noise_model, seed=self._buffer.frame_count)
            channels = range(self._buffer.channel_count)
            self.canceller.is_usable = np.isin(channels, noise_model.channels)

    def append_audio(self, audio: FloatArray, references: FloatArray) -> None:
        """Add (microphones, samples) and the (references, samples) that were played meanwhile."""
        buffer, canceller = self._buffer, self.canceller
        self._input.write(buffer.written_samples, audio)
        if not (peak := float(np.abs(references).max())) <= 1:
            references, peak = np.clip(np.nan_to_num(references), -1, 1), 1
        while count := audio.shape[1]:
            if canceller.is_active:
                count = min(count, canceller.samples_until_update)
                self._cancel_echo(audio[:, :count], references[:, :count])
            elif peak <= CANCELLER.silence_amplitude:
                buffer.append_audio(audio)
            else:
                is_playing = (np.abs(references) > CANCELLER.silence_amplitude).any(axis=0)
                count = int(np.r_[is_playing, True].argmax())
                buffer.append_audio(audio[:, :count])
                if is_playing.any():
                    self._estimates.clear()
                    canceller.activate(buffer.written_samples < self._gap_guard_stop)
            audio, references = audio[:, count:], references[:, count:]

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
        error, estimates, aligned = canceller.cancel_echo(audio, references)
        # A loudspeaker's distortion has about the spectrum of its input's cube.
        distortion = (aligned * aligned * aligned).sum(axis=0)
        self._estimates.write(buffer.written_samples, np.vstack((estimates, distortion)))
        buffer.append_audio(error)
        if self._noise is None:
            buffer.first_clean_frame = buffer.frame_count
        elif (stop := buffer.frame_count) > start:
            spectrum = buffer.get_spectrum(start, stop)
            spectra = buffer.stft.compute_spectrum(
                self._estimates.read(start * self._hop, (stop + 1) * self._hop)
            )
            self._suppressor.suppress_residual(
                start, spectrum, spectra, self._noise, canceller.is_echo_unknown
            )
            buffer.replace_spectrum(start, spectrum)
        if is_block_complete:
            canceller.update_filter(self._suppressor.finish_block())
