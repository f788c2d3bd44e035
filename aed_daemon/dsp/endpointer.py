"""Endpointing: where an event ends. Live detection, clips and augmentation share it."""

from dataclasses import dataclass

import numpy as np

from aed_daemon.array_types import FloatArray
from aed_daemon.dsp.stft import db_to_power, seconds_to_frames

# A pause of this duration ends an event: just over the 0.3 s that must not split one.
HANGOVER_S = 0.305
HANGOVER_FRAMES = seconds_to_frames(HANGOVER_S)
# Power more than 30 dB below an event's peak is reverberation.
END_POWER_RATIO = db_to_power(-30)
# A sound this far below its peak has stopped, although it may still reverberate.
DECAYED_POWER_RATIO = db_to_power(-15)
# The duration of one jump of an event's peak.
JUMP_FRAMES = seconds_to_frames(0.032)


@dataclass(slots=True)
class Endpointer:
    """The extent of one event, in STFT frames."""

    start_frame: int
    stop_frame: int  # one past the last active frame so far
    peak_power: float = 0.0
    latest_power: float = 0.0
    has_unknown_noise: bool = False  # so that only power near the peak extends the event
    jump_frame: int = 0  # the start of the newest jump, in which the peak at least doubled
    peak_before_jump: float = 0.0

    def add_frames(self, first_frame: int, excess_powers: FloatArray) -> None:
        """Extend the event by each frame that ends a window close enough to the peak.

        `excess_powers[index, level]` is the mean power above the noise in the `2**level` frames
        that end with `first_frame + index`, or 0 where that is not significant.
        """
        end_ratio = DECAYED_POWER_RATIO if self.has_unknown_noise else END_POWER_RATIO
        for frame, powers in enumerate(excess_powers.tolist(), first_frame):
            # The peak is measured over two frames, so that it does not depend on frame alignment.
            self.latest_power = powers[:2][-1]
            if self.latest_power > 2 * self.peak_power and frame >= self.jump_frame + JUMP_FRAMES:
                self.jump_frame, self.peak_before_jump = frame, self.peak_power
            if self.latest_power > self.peak_power:
                self.peak_power = self.latest_power
            threshold = end_ratio * self.peak_power
            for level, power in enumerate(powers):
                if power > threshold:
                    # A window only proves that the event lasted into the window's first frame.
                    self.extend_to(frame + 1 - 2**level)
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
    events: list[Endpointer] = []
    for frame in np.flatnonzero(power >= END_POWER_RATIO * power.max()).tolist():
        if not events or events[-1].has_ended(frame):
            events.append(Endpointer(frame, frame))
        events[-1].extend_to(frame)
    return [range(event.start_frame, event.stop_frame) for event in events]
