"""A rectangular room by the image source method. It needs the `simulate` extra."""

import math

import numpy as np
import pyroomacoustics
from numpy.random import Generator

from aed_daemon.array_types import FloatArray
from aed_daemon.errors import ConfigurationError
from aed_daemon.simulation.rooms import Room, SourcePosition
from aed_daemon.spatial.array_geometry import make_unit_vectors
from aed_daemon.spatial.steering import SPEED_OF_SOUND

# Length, width and height. Sources within 2.25 m of the array, and 1.35 m above it, are inside.
SIZE_RANGE_M = (5.5, 5.0, 2.6), (7.5, 6.5, 3.2)
ARRAY_HEIGHT_M, MAX_CENTRE_OFFSET_M = 1.2, 0.2
MAX_ARRAY_RADIUS_M = 0.5
# Under the first, the walls would have to absorb more than all. Time grows with the cube.
MIN_REVERBERATION_S, MAX_REVERBERATION_S = 0.15, 1.0
# Image sources whose reflections alone attenuate them by more than this are omitted.
MAX_REFLECTION_LOSS_DB = 40.0


def build_shoebox_room(
    microphones: FloatArray, sample_rate: int, reverberation_s: float, rng: Generator
) -> Room:
    """A room of random size, with the array near its centre. The size depends on `rng` alone."""
    if reverberation_s and not MIN_REVERBERATION_S <= reverberation_s <= MAX_REVERBERATION_S:
        raise ConfigurationError(
            f"the reverberation time must be 0, or from {MIN_REVERBERATION_S} to"
            f" {MAX_REVERBERATION_S} s, got {reverberation_s}"
        )
    microphones = microphones - microphones.mean(axis=0)
    if (radius_m := _measure_radius_m(microphones)) > MAX_ARRAY_RADIUS_M:
        raise ConfigurationError(
            f"a microphone is {radius_m:.2f} m from the array's centre, and at most"
            f" {MAX_ARRAY_RADIUS_M} m can be simulated; give [array] positions in metres"
        )
    size = rng.uniform(*SIZE_RANGE_M)
    centre = np.r_[size[:2] / 2 + MAX_CENTRE_OFFSET_M * rng.uniform(-1, 1, 2), ARRAY_HEIGHT_M]
    return build_image_source_room(microphones, sample_rate, reverberation_s, size, centre)


def build_image_source_room(
    microphones: FloatArray,
    sample_rate: int,
    reverberation_s: float,
    size: FloatArray,
    centre: FloatArray,
    order_limit: float = math.inf,
) -> Room:
    """`microphones` and sources are relative to `centre`, which is relative to a corner."""
    absorption, max_order, radius_m = 1.0, 0, _measure_radius_m(microphones)
    if reverberation_s:
        absorption, _ = pyroomacoustics.inverse_sabine(reverberation_s, size)
        wall_loss_db = -10 * math.log10(1 - absorption)
        max_order = math.ceil(min(MAX_REFLECTION_LOSS_DB / wall_loss_db, order_limit))

    def compute_responses(position: SourcePosition) -> FloatArray:
        material = pyroomacoustics.Material(absorption)
        room = pyroomacoustics.ShoeBox(size, sample_rate, materials=material, max_order=max_order)
        room.add_microphone_array((centre + microphones).T)
        direction = make_unit_vectors(position.azimuth_deg, position.elevation_deg)
        room.add_source(centre + position.distance_m * direction)
        room.compute_rir()
        first_tap = int(max(position.distance_m - radius_m, 0) / SPEED_OF_SOUND * sample_rate)
        rows = [response[first_tap:] for [response] in room.rir]
        tap_count = max(map(len, rows))
        return np.array([np.pad(row, (0, tap_count - len(row))) for row in rows], np.float32)

    return Room(sample_rate, len(microphones), compute_responses)


def _measure_radius_m(microphones: FloatArray) -> float:
    return float(np.linalg.norm(microphones, axis=1).max())
