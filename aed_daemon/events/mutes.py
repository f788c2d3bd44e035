"""The only holder of mute state."""

from collections import deque
from dataclasses import dataclass, replace

# A mute is forgotten after this many later ones, long after its sounds were published.
MAX_MUTE_COUNT = 64


@dataclass(frozen=True)
class Mute:
    frames: range = range(0)
    start_s: float = 0.0
    duration_s: float = 0.0
    labels: tuple[str, ...] = ()  # those that are still reported; with none, nothing is detected


class MuteSchedule:
    def __init__(self) -> None:
        self._mutes = deque([Mute()], maxlen=MAX_MUTE_COUNT)

    @property
    def newest(self) -> Mute:
        return self._mutes[-1]

    def add_mute(self, mute: Mute) -> None:
        """It replaces the mute in force. One with no frames only cancels that."""
        newest = self.newest
        if mute.frames:
            self._mutes.append(mute)
        elif mute.frames.start in newest.frames:
            frames = range(newest.frames.start, mute.frames.start)
            self._mutes[-1] = replace(
                newest, frames=frames, duration_s=mute.start_s - newest.start_s
            )

    def is_interrupted_by(self, mute: Mute) -> bool:
        """Whether `mute` ends the open events. The renewal of a mute with labels does not."""
        is_renewal = mute.labels and self.newest.labels and mute.frames.start in self.newest.frames
        return bool(mute.frames) and not is_renewal

    def blocks_detection(self, frame: int) -> bool:
        return frame in self.newest.frames and not self.newest.labels

    def find_labels(self, time_s: float) -> tuple[str, ...]:
        """The labels of the mute in force at `time_s`, if any."""
        for mute in reversed(self._mutes):
            if mute.start_s <= time_s:
                return mute.labels if time_s < mute.start_s + mute.duration_s else ()
        return ()
