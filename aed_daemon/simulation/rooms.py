"""A room as the impulse responses from any position to an array, and a statistical model of one."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator

from aed_daemon.array_types import FloatArray
from aed_daemon.spatial.array_geometry import make_unit_vectors
from aed_daemon.spatial.steering import SPEED_OF_SOUND

DIFFUSE_REVERBERATION_S = 0.25
REFLECTION_COUNT = 300


class SourcePosition(NamedTuple):
    """From the array's centre, in the robot's frame."""

    azimuth_deg: float
    elevation_deg: float = 0.0
    distance_m: float = 1.5

    @classmethod
    def from_offset(cls, x_m: float, y_m: float, z_m: float) -> Self:
        azimuth, elevation = math.atan2(y_m, x_m), math.atan2(z_m, math.hypot(x_m, y_m))
        return cls(math.degrees(azimuth), math.degrees(elevation), math.hypot(x_m, y_m, z_m))


@dataclass(frozen=True)
class Room:
    sample_rate: int
    microphone_count: int
    # Gives (microphones, taps) float32. The direct sound arrives within the first few
    # milliseconds at any distance, so that a source's onset is also its time of arrival.
    compute_responses: Callable[[SourcePosition], FloatArray]


def build_diffuse_room(microphones: FloatArray, sample_rate: int, rng: Generator) -> Room:
    """Plane waves: the direct path, and decaying reflections from random directions.

    `microphones` is (microphones, 3), within 0.2 m of the origin. The reflections do not depend on
    the source's position, so give each source a room of its own.
    """
    directions = rng.standard_normal((1 + REFLECTION_COUNT, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    delays_s = np.r_[0, rng.uniform(0.004, DIFFUSE_REVERBERATION_S, REFLECTION_COUNT)]
    decay = 1000 ** (-delays_s / DIFFUSE_REVERBERATION_S)
    gains = np.r_[1, 0.12 * rng.standard_normal(REFLECTION_COUNT)] * decay

    def compute_responses(position: SourcePosition) -> FloatArray:
        direct = make_unit_vectors(position.azimuth_deg, position.elevation_deg)
        advances_s = microphones @ np.vstack((direct, directions[1:])).T / SPEED_OF_SOUND
        arrivals = sample_rate * (0.001 + delays_s - advances_s)  # (microphones, paths)
        taps = arrivals.astype(int)[..., None] + np.arange(-15, 17)
        pulses = np.sinc(taps - arrivals[..., None]) * np.hanning(32) * gains[:, None]
        responses = np.zeros((len(microphones), taps.max() + 1), np.float32)
        np.add.at(responses, (np.arange(len(microphones))[:, None, None], taps), pulses)
        return responses

    return Room(sample_rate, len(microphones), compute_responses)
