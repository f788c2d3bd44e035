"""The recent audio, its STFT and the array's poses, addressed by frame index."""

import math

import numpy as np

from aed_daemon.array_types import ComplexArray, FloatArray, IntArray
from aed_daemon.dsp.endpointer import HANGOVER_S
from aed_daemon.dsp.noise_model import NoiseModel
from aed_daemon.dsp.ring_buffer import RingBuffer
from aed_daemon.dsp.segment import MAX_EVENT_S, Segment
from aed_daemon.dsp.stft import Stft, hz_to_bin, seconds_to_frames
from aed_daemon.dsp.stream_clock import StreamClock
from aed_daemon.frontend.pose_buffer import PoseBuffer

# The period of noise, threshold, channel and alarm updates, and the duration of the warm-up.
UPDATE_INTERVAL_S = 1.024
UPDATE_INTERVAL_FRAMES = seconds_to_frames(UPDATE_INTERVAL_S)
# Separation and exported audio need this much audio before an onset.
PRE_ROLL_S = 1.0
MAX_EVENT_FRAMES = seconds_to_frames(MAX_EVENT_S)
# From the start of an event's pre-roll to the latest decision that it has ended.
_EVENT_SPAN_S = PRE_ROLL_S + MAX_EVENT_S + 3 * HANGOVER_S
# Input is buffered up to one interval ahead. With whole intervals, one seldom wraps around.
BUFFER_FRAMES = UPDATE_INTERVAL_FRAMES * (math.ceil(_EVENT_SPAN_S / UPDATE_INTERVAL_S) + 1)
# To save memory, older frames keep only the bins of alarms. The others are computed again.
RECENT_FRAMES, LOW_BIN_COUNT = 4 * UPDATE_INTERVAL_FRAMES, hz_to_bin(4800)


class StftBuffer:
    """Frame `i` spans hops `i` and `i + 1`. Frame indices are contiguous across gaps."""

    def __init__(
        self,
        sample_rate: int,
        channel_count: int,
        first_sample: int = 0,
        stored_frame_count: int = RECENT_FRAMES,
    ) -> None:
        """All bins are stored for the newest `stored_frame_count` frames."""
        self.stft = stft = Stft(sample_rate)
        self.channel_count = channel_count
        self.frame_count = 0
        self.first_clean_frame = 0  # earlier frames may hold echo that was not suppressed
        self.suppressed_stop_frame = 0  # later frames are the plain STFT of the audio
        self.poses = PoseBuffer()
        self._clock = StreamClock(sample_rate, first_sample)
        self._audio = RingBuffer((channel_count, BUFFER_FRAMES * stft.hop_samples), np.float32, 1)
        self._spectra, self._low_spectra = (
            RingBuffer((channel_count, *shape), np.complex64, 1)
            for shape in (
                (stored_frame_count, stft.bin_count),
                (BUFFER_FRAMES, min(LOW_BIN_COUNT, stft.bin_count)),
            )
        )
        self.written_samples = 0

    @property
    def sample_count(self) -> int:
        """The length of the stream so far, gaps included."""
        return self._clock.get_position(self.written_samples)

    @property
    def first_frame(self) -> int:
        """The oldest frame whose audio is still buffered."""
        return max(self.frame_count + 2 - BUFFER_FRAMES, 0)

    def count_samples_until(self, frame_count: int) -> int:
        return (frame_count + 1) * self.stft.hop_samples - self.written_samples

    def append_audio(self, audio: FloatArray) -> None:
        """Add (channels, samples) of at most one update interval."""
        self._audio.write(self.written_samples, audio)
        self.written_samples += audio.shape[1]
        frame_count = self.written_samples // self.stft.hop_samples - 1
        while (start := self.frame_count) < frame_count:
            self.frame_count = stop = min(
                frame_count, start + self._spectra.count_contiguous(start)
            )
            spectrum = self._spectra.reserve(start, stop)
            self.stft.compute_spectrum(self.get_audio(start, stop), spectrum)
            self._low_spectra.write(start, spectrum[:, :, :LOW_BIN_COUNT])

    def replace_spectrum(self, start: int, spectrum: ComplexArray) -> None:
        """Replace the newest frames by (channels, frames, bins) with their echo suppressed."""
        self._spectra.write(start, spectrum)
        self._low_spectra.write(start, spectrum[:, :, :LOW_BIN_COUNT])
        self.suppressed_stop_frame = self.frame_count

    def insert_gap(self, lost_sample_count: int) -> None:
        """Discard the incomplete frame as well, so that no frame spans the gap."""
        restart = self.frame_count * self.stft.hop_samples
        self._clock.insert_gap(restart, self.written_samples - restart + lost_sample_count)
        self.written_samples = restart

    def get_audio(self, start: int, stop: int) -> FloatArray:
        """(channels, samples) that those frames span."""
        return self._audio.read(start * self.stft.hop_samples, (stop + 1) * self.stft.hop_samples)

    def get_samples(self, start: int, stop: int) -> FloatArray:
        """(channels, samples), up to `written_samples`."""
        return self._audio.read(start, stop)

    def copy_audio(self, start: int, stop: int, channels: IntArray) -> FloatArray:
        hop = self.stft.hop_samples
        return self._audio.copy_rows(start * hop, (stop + 1) * hop, channels)

    def get_spectrum(self, start: int, stop: int) -> ComplexArray:
        """(channels, frames, bins)"""
        if not self._is_stored(start):
            return self.stft.compute_spectrum(self.get_audio(start, stop))
        return self._spectra.read(start, stop)

    def copy_low_bins(self, frames: range, channels: IntArray, bins: slice) -> ComplexArray:
        """(channels, frames, bins) below LOW_BIN_COUNT. `frames` may have a step."""
        head_count = math.ceil(self._low_spectra.count_contiguous(frames.start) / frames.step)
        parts = [
            self._low_spectra.read(part[0], part[-1] + 1)[channels, :: part.step, bins]
            for part in (frames[:head_count], frames[head_count:])
            if part
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)

    def get_frame_time(self, frame: int) -> float:
        """The stream time of the frame's centre, which is the end of the previous frame."""
        return self._clock.get_time((frame + 1) * self.stft.hop_samples)

    def rotate_direction(
        self, direction: FloatArray, from_frame: int, to_frame: int, now: int
    ) -> FloatArray:
        """A source that is fixed in the world, relative to the array at another frame."""
        source, target = (self.get_orientation(frame, now) for frame in (from_frame, to_frame))
        return direction if source is None or target is None else target.T @ source @ direction

    def get_orientation(
        self, frame: int, now: int, is_continuous: bool = False
    ) -> FloatArray | None:
        """The array's orientation at `frame`, from the poses received before frame `now`."""
        if not self.poses:
            return None
        time_s, now_s = self.get_frame_time(frame), self.get_frame_time(now)
        return self.poses.get_orientation(time_s, now_s, is_continuous)

    def extract_segment(self, frames: range, noise_model: NoiseModel, is_complete: bool) -> Segment:
        """Copy `frames` of the channels of `noise_model`."""
        channels = noise_model.channels
        audio = self.copy_audio(frames.start, frames.stop, channels)
        return Segment(
            self.stft,
            audio,
            self._spectra.copy_rows(frames.start, frames.stop, channels)
            if self._is_stored(frames.start)
            else self.stft.compute_spectrum(audio),
            *noise_model.get_regularized(),
            microphones=tuple(channels.tolist()),
            is_complete=is_complete,
            onset_s=self.get_frame_time(frames.start),
        )

    def _is_stored(self, frame: int) -> bool:
        """Whether the buffer still holds all bins of `frame`."""
        return frame >= self.frame_count - self._spectra.capacity
