"""Selects the frames of the first noise model."""

from aed_daemon.dsp.stft import seconds_to_frames
from aed_daemon.frontend.frames import Frames
from aed_daemon.frontend.stft_buffer import MAX_EVENT_FRAMES, StftBuffer
from aed_daemon.noise.parameters import NOISE

MIN_WARM_UP_FRAMES = seconds_to_frames(NOISE.min_warm_up_s)


class WarmUp:
    """Devices start with zeros, and the room noise that follows them is no event."""

    def __init__(self) -> None:
        self.frames = range(0)  # from the first that is not digital silence
        self._follows_silence = False

    def add_frames(self, frames: Frames) -> bool:
        """Returns whether the signal starts in them."""
        if self.frames:
            self.frames = range(self.frames.start, frames.stop)
            return False
        is_nonzero = frames.buffer.get_spectrum(frames.start, frames.stop).any(axis=(0, 2))
        self._follows_silence |= not is_nonzero[0]
        if is_nonzero.any():
            self.frames = range(frames.start + int(is_nonzero.argmax()), frames.stop)
        return bool(self.frames)

    def pop_gated_sound(self, buffer: StftBuffer) -> range | None:
        """All frames since the leading silence, once, if the silence has returned in time."""
        span = range(self.frames.start, buffer.frame_count)
        self._follows_silence &= len(span) <= MAX_EVENT_FRAMES
        tail = span[-MIN_WARM_UP_FRAMES:]
        if not self._follows_silence or buffer.get_spectrum(tail.start, tail.stop).any():
            return None
        self._follows_silence = False
        return span
