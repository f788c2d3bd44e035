"""The spatial stage's output."""

from collections.abc import Mapping
from typing import NamedTuple

from aed_daemon.array_types import FloatArray
from aed_daemon.dsp.stft import seconds_to_frames
from aed_daemon.spatial.array_geometry import ArrayGeometry, make_unit_vectors

# A source is forgotten, and its track ends, after a pause of this duration.
MAX_PAUSE_FRAMES = seconds_to_frames(1.3)
# Two or more sources that have lasted for the first duration, such as talkers, mask each other or
# take turns. Each may pause for the second.
LASTING_FRAMES, MAX_TURN_FRAMES = seconds_to_frames(3.5), seconds_to_frames(4.0)
# From this age on, weak evidence gives a sound its direction.
FORCED_DIRECTION_FRAMES = seconds_to_frames(0.14)


class Bearing(NamedTuple):
    """A source's direction, relative to the array."""

    azimuth_deg: float
    elevation_deg: float
    azimuth_variance: float
    max_pause_frames: int = MAX_PAUSE_FRAMES  # after which the source is forgotten

    @property
    def direction(self) -> FloatArray:
        """Rounded, so that rounding errors that depend on the block size do not reach the audio."""
        return make_unit_vectors(round(2 * self.azimuth_deg) / 2, round(self.elevation_deg))


class Observation(NamedTuple):
    """The sources after the frames before `decided_frame`. Each has a key that is never reused."""

    decided_frame: int
    geometry: ArrayGeometry | None  # None while directions cannot be measured
    bearings: Mapping[int, Bearing]
    evidence: Mapping[int, float]  # in nats, of those that sound
    onset_frames: Mapping[int, int]  # of those that have just begun to
