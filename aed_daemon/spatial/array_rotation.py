"""The array's rotation during an event, and directions in the world frame."""

import math
from dataclasses import dataclass

import numpy as np

from aed_daemon.array_types import FloatArray
from aed_daemon.frontend.stft_buffer import StftBuffer
from aed_daemon.spatial.array_geometry import make_unit_vectors, wrap_degrees

# An event's orientations are sampled this many STFT frames apart: 43 ms.
SAMPLING_FRAMES = 8
# Without an elevation, this tilt of the array changes the azimuth by up to about as much.
MAX_TILT_DEG = 10.0


@dataclass(frozen=True)
class ArrayRotation:
    """Directions are row vectors, so `direction @ orientation.T` is in the world frame."""

    orientations: FloatArray  # (steps, 3, 3), from the event's onset

    def get_rotation(self, frame: float) -> FloatArray:
        """A direction at the onset, times this matrix, is that direction `frame` frames later."""
        index = min(max(round(frame / SAMPLING_FRAMES), 0), len(self.orientations) - 1)
        return np.asarray(self.orientations[0].T @ self.orientations[index])

    def find_step_frames(self, max_angle_deg: float) -> list[int]:
        """The frames that divide the event into parts that each turn by about `max_angle_deg`."""
        frames, reference = [], self.orientations[0]
        min_trace = 1 + 2 * math.cos(math.radians(max_angle_deg))
        for index, orientation in enumerate(self.orientations):
            if np.vdot(reference, orientation) < min_trace:
                frames.append(index * SAMPLING_FRAMES)
                reference = orientation
        return frames


def measure_rotation(buffer: StftBuffer, frames: range, now: int) -> ArrayRotation | None:
    """The rotation during `frames`, up to the first unknown orientation."""
    orientations = []
    for frame in frames[::SAMPLING_FRAMES]:
        if (orientation := buffer.get_orientation(frame, now)) is None:
            break
        orientations.append(orientation)
    return ArrayRotation(np.array(orientations)) if orientations else None


def make_yaw_rotation(yaw_deg: float) -> FloatArray:
    """The orientation of an array that has turned counter-clockwise about the vertical."""
    cos, sin = math.cos(math.radians(yaw_deg)), math.sin(math.radians(yaw_deg))
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


def compute_world_fields(
    azimuth_deg: float | None, elevation_deg: float | None, orientation: FloatArray | None
) -> dict[str, float | None]:
    """A message's world direction. An angle that the arguments do not determine is None."""
    world_azimuth_deg = world_elevation_deg = None
    if azimuth_deg is not None and orientation is not None:
        x, y, z = (orientation @ make_unit_vectors(azimuth_deg, elevation_deg or 0.0)).tolist()
        is_level = abs(orientation[2, 2]) >= math.cos(math.radians(MAX_TILT_DEG))
        if elevation_deg is not None or is_level:
            world_azimuth_deg = round(wrap_degrees(round(math.degrees(math.atan2(y, x)), 1)), 1)
        if elevation_deg is not None:
            world_elevation_deg = round(math.degrees(math.atan2(z, math.hypot(x, y))), 1)
    return {"world_azimuth_deg": world_azimuth_deg, "world_elevation_deg": world_elevation_deg}
