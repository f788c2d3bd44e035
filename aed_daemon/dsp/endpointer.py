"""Endpointing: where an event ends. Live detection, clips and augmentation share it."""

import numpy as np

from aed_daemon.array_types import FloatArray
from aed_daemon.compilation import require_compiled
from aed_daemon.dsp.stft import db_to_power, seconds_to_frames

require_compiled(__file__)

# A pause of this duration ends an event: just over the 0.3 s that must not split one.
HANGOVER_S = 0.305
HANGOVER_FRAMES = seconds_to_frames(HANGOVER_S)
# Power more than 30 dB below an event's peak is reverberation.
END_POWER_RATIO = db_to_power(-30)
# A sound this far below its peak has stopped, although it may still reverberate.
DECAYED_POWER_RATIO = db_to_power(-15)
# The duration of one jump of an event's peak.
JUMP_FRAMES = seconds_to_frames(0.032)


class Endpointer:
    """The extent of one event, in STFT frames."""

    def __init__(
        self, start_frame: int, stop_frame: int, peak_power: float = 0, latest_power: float = 0
    ) -> None:
        self.start_frame = start_frame
        self.stop_frame = stop_frame  # one past the last active frame so far
        self.peak_power, self.latest_power = peak_power, latest_power
        self.has_unknown_noise = False  # so that only power near the peak extends the event
        self.jump_frame = 0  # the start of the newest jump, in which the peak at least doubled
        self.peak_before_jump = 0.0

    def add_frames(self, first_frame: int, excess_powers: FloatArray) -> None:
        """Extend the event by each frame that ends a window close enough to the peak.

        `excess_powers[index, level]` is the mean power above the noise in the `2**level` frames
        that end with `first_frame + index`, or 0 where that is not significant.
        """
        end_ratio = DECAYED_POWER_RATIO if self.has_unknown_noise else END_POWER_RATIO
        level_count, jump_frames = excess_powers.shape[1], JUMP_FRAMES
        for index in range(excess_powers.shape[0]):
            frame = first_frame + index
            # The peak is measured over two frames, so that it does not depend on frame alignment.
            self.latest_power = float(excess_powers[index, min(1, level_count - 1)])
            if self.latest_power > 2 * self.peak_power and frame >= self.jump_frame + jump_frames:
                self.jump_frame, self.peak_before_jump = frame, self.peak_power
            if self.latest_power > self.peak_power:
                self.peak_power = self.latest_power
            threshold = end_ratio * self.peak_power
            for level in range(level_count):
                if excess_powers[index, level] > threshold:
                    # A window only proves that the event lasted into the window's first frame.
                    self.extend_to(frame + 1 - (1 << level))
                    break

    def extend_to(self, frame: int) -> None:
        """Mark `frame` as active."""
        if frame >= self.stop_frame:
            self.stop_frame = frame + 1

    @property
    def has_decayed(self) -> bool:
        return self.latest_power < DECAYED_POWER_RATIO * self.peak_power

    def has_ended(self, frame_count: int) -> bool:
        """Whether the hangover has expired after the frames before `frame_count`."""
        return frame_count - self.stop_frame >= HANGOVER_FRAMES


def find_event_spans(power: FloatArray) -> list[range]:
    """The frames of each event in a whole clip, in order: at least one span.

    `power` is (frames,), with 0 where a frame is not above the noise. The end threshold is
    relative to the peak of the clip.
    """
    first, *others = np.flatnonzero(power >= END_POWER_RATIO * power.max()).tolist()
    spans, event = [], Endpointer(first, first + 1)
    for frame in others:
        if event.has_ended(frame):
            spans.append(range(event.start_frame, event.stop_frame))
            event = Endpointer(frame, frame)
        event.extend_to(frame)
    return [*spans, range(event.start_frame, event.stop_frame)]
