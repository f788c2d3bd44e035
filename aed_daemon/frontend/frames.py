"""The front end's output, and the grids of frames on which later stages make decisions.

Decisions fall on fixed grids, so that they do not depend on how the audio is divided into blocks.
"""

from typing import NamedTuple

from aed_daemon.array_types import BoolArray, IntArray
from aed_daemon.frontend.stft_buffer import StftBuffer

# Directions are tracked, and events end, at each step: 21 ms.
STEP_FRAMES = 4
# Poses, motors and steady sources are examined, and tracks reported, at each tick: 85 ms.
TICK_FRAMES = 16


class Frames(NamedTuple):
    """A run of STFT frames with one state of motion. Stages only read `buffer`."""

    start: int
    stop: int
    buffer: StftBuffer  # these frames and the ones before them
    usable_channels: IntArray
    is_verified: BoolArray  # (channels,): known to receive sound
    is_hinted: bool = False  # a `moving` hint is in force
    is_turning: bool = False  # by the poses

    @property
    def is_moving(self) -> bool:
        return self.is_hinted or self.is_turning

    def list_grid_frames(self, interval: int) -> range:
        """The multiples of `interval` that this run reaches, up to and including `stop`."""
        return range(find_next_grid_frame(self.start, interval), self.stop + 1, interval)


def find_next_grid_frame(frame: int, interval: int) -> int:
    return frame - frame % interval + interval
