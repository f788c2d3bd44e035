"""The geometry of an array: its ambiguities, its search grid, and each direction's delays."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from aed_daemon.array_types import BoolArray, FloatArray
from aed_daemon.config.schema import ArraySettings
from aed_daemon.spatial.steering import SPEED_OF_SOUND, compute_delay_steering

# An array has no aperture along an axis where its extent is under this fraction of its length.
FLATNESS_RATIO = 0.04
# An axis counts as level, vertical or forward within this angle. The mirror images of a source
# 30 degrees off such a plane are still within 10 degrees of their mean azimuth.
MAX_TILT_DEG = 15.0
# Elevation has no such margin: the tilt of an upright array goes fully into its error.
MAX_ELEVATION_TILT_DEG = 5.0
# The greatest azimuth error that an unresolved mirror ambiguity may cause.
MAX_MIRROR_ERROR_DEG = 10.0
# Directions about 4 degrees apart, well within the main lobe of a head-sized array.
SPHERE_GRID_SIZE, HALF_CIRCLE_GRID_SIZE = 2000, 90
# Cross-correlations are sampled at this many lags across the array's aperture.
LAG_COUNT = 385

FORWARD, _, UP = np.eye(3)


class Angles(NamedTuple):
    """A direction in the robot's frame. An angle that the array cannot resolve is None."""

    azimuth_deg: float | None
    elevation_deg: float | None
    cone_deg: float | None


class ArrayGeometry:
    """Microphone positions (microphones, 3) in metres: x forward, y left, z up.

    A planar array cannot tell a direction from its mirror image, and a linear one cannot tell
    the directions on a cone apart. One of each such set is admissible: that in the hemisphere or
    half-plane toward `facing`. `front` is the unit vector of the side that all sources are
    known to be on, if there is one.
    """

    def __init__(self, positions: FloatArray, front: FloatArray | None = None) -> None:
        self.positions = positions
        self.pairs = np.triu_indices(len(positions), 1)
        self._baselines_s = (positions[self.pairs[0]] - positions[self.pairs[1]]) / SPEED_OF_SOUND
        self.max_delay_s = max(np.linalg.norm(self._baselines_s, axis=1).max(initial=0), 1e-9)
        _, extents, axes = np.linalg.svd(positions - positions.mean(axis=0))
        self.dimensions = int(np.count_nonzero(extents > max(FLATNESS_RATIO * extents[0], 1e-4)))
        self.axis: FloatArray = np.copysign(1, axes[0] @ (positions[-1] - positions[0])) * axes[0]
        self.observable_axes: FloatArray = axes[: self.dimensions]
        self.facing = self._choose_facing(axes[2], FORWARD if front is None else front)

        unobservable = np.linalg.norm(axes[self.dimensions :], axis=0)
        is_level = self.dimensions == 2 and self.facing[2] > _cos_deg(MAX_TILT_DEG)
        self.assumes_front = bool(
            front is not None
            and self.dimensions in (1, 2)
            and not is_level
            and self.facing @ front > _cos_deg(MAX_TILT_DEG) * np.hypot(*self.facing[:2])
            and (self.dimensions == 2 or abs(self.axis[2]) < _sin_deg(MAX_TILT_DEG))
        )
        self.resolves_azimuth = bool(self.dimensions == 3 or is_level or self.assumes_front)
        self.resolves_elevation = bool(
            unobservable[2] < _sin_deg(MAX_ELEVATION_TILT_DEG)
            or (self.dimensions == 2 and self.assumes_front)
        )
        # Keeps the whole horizon admissible for a slightly tilted plane.
        self._tilt_margin = 1e-6 + (np.hypot(*self.facing[:2]) if is_level else 0)
        self.grid_directions = self._make_grid()
        self.grid_azimuths_deg = compute_azimuths_deg(self.grid_directions)
        self.grid_angles_deg = self.compute_main_angles_deg(self.grid_directions)
        self.grid_lags = np.rint(self.compute_lags(self.grid_directions)).astype(np.intp)

    def is_admissible(self, directions: FloatArray) -> BoolArray:
        """(...,) for unit vectors (..., 3)."""
        if self.dimensions == 3:
            return np.ones(directions.shape[:-1], bool)
        admissible: BoolArray = directions @ self.facing >= -self._tilt_margin
        if self.dimensions == 1:
            off_plane = np.abs(directions @ np.cross(self.axis, self.facing))
            is_level = abs(self.axis[2]) < _sin_deg(MAX_TILT_DEG)
            admissible &= off_plane <= 1e-6 + is_level * abs(self.axis[2])
        return admissible

    def fold_direction(self, direction: FloatArray) -> FloatArray:
        """The admissible unit vector that has the same delays as `direction`."""
        observable = self.observable_axes @ direction @ self.observable_axes
        folded: FloatArray = observable + np.linalg.norm(direction - observable) * self.facing
        return folded

    def compute_angles(self, direction: FloatArray) -> Angles:
        """The angles of a unit vector, rounded to 0.1 degrees.

        Where a mirror image remains possible, the angle is the mean of the two.
        """
        direction = mirrored = self.fold_direction(direction)
        if self.dimensions in (1, 2) and not self.assumes_front:
            mirrored = direction - 2 * (direction @ self.facing) * self.facing
        images = direction.tolist(), mirrored.tolist()
        azimuths_deg = [math.degrees(math.atan2(y, x)) for x, y, _ in images]
        half_difference_deg = wrap_degrees(azimuths_deg[1] - azimuths_deg[0]) / 2
        has_azimuth = self.resolves_azimuth and abs(half_difference_deg) <= MAX_MIRROR_ERROR_DEG
        azimuth_deg = round(wrap_degrees(round(azimuths_deg[0] + half_difference_deg, 1)), 1)
        elevation_deg = sum(_asin_deg(z) for _, _, z in images) / 2
        return Angles(
            azimuth_deg if has_azimuth else None,
            round(elevation_deg, 1) if self.resolves_elevation else None,
            round(90 - _asin_deg(direction @ self.axis), 1) if self.dimensions == 1 else None,
        )

    def compute_main_angles_deg(self, directions: FloatArray) -> FloatArray:
        """The angle that confidence refers to: the azimuth, else the cone, else the elevation."""
        if self.resolves_azimuth:
            return compute_azimuths_deg(directions)
        pole = self.axis if self.dimensions == 1 else UP
        return np.asarray(np.degrees(np.arccos(np.clip(directions @ pole, -1, 1))))

    def compute_relative_delays(self, directions: FloatArray) -> FloatArray:
        """(pairs, directions): each plane wave's time difference, over `max_delay_s`."""
        return np.asarray(self._baselines_s @ directions.T / self.max_delay_s)

    def compute_lags(self, directions: FloatArray) -> FloatArray:
        """(pairs, directions): each plane wave's index in the pairs' concatenated correlations."""
        delays = self.compute_relative_delays(directions)
        offsets = LAG_COUNT * np.arange(len(delays))[:, None]
        lags: FloatArray = (LAG_COUNT - 3) / 2 * (delays + 1) + offsets + 0.5
        return lags

    @lru_cache(maxsize=4)  # noqa: B019 (there are as few geometries)
    def make_correlation_matrix(self, bin_count: int, bin_hz: float) -> FloatArray:
        """(2 * bins, lags): the inverse DFT of a cross-spectrum's real and imaginary parts."""
        delays_s = ((np.arange(LAG_COUNT) - 0.5) / ((LAG_COUNT - 3) / 2) - 1) * self.max_delay_s
        steering = compute_delay_steering(delays_s, bin_hz * np.arange(bin_count, dtype=float))
        basis = np.stack((steering.real, steering.imag), axis=1)
        return 2 * basis.reshape(-1, LAG_COUNT)

    def _choose_facing(self, normal: FloatArray, front: FloatArray) -> FloatArray:
        """Up for a level plane; otherwise the plane's or line's normal that is nearest `front`."""
        if self.dimensions == 1:
            is_vertical = abs(self.axis[2]) > _cos_deg(MAX_TILT_DEG)
            normal = np.cross(self.axis, np.cross(UP, front) if is_vertical else UP)
            normal /= np.linalg.norm(normal)
        is_level = abs(normal[2]) > _cos_deg(MAX_TILT_DEG)
        side = UP if is_level else front + 1e-3 * np.cross(UP, front)  # a tie goes to the left
        facing: FloatArray = np.copysign(1, normal @ side) * normal
        return facing

    def _make_grid(self) -> FloatArray:
        """(directions, 3): evenly spread admissible unit vectors."""
        if self.dimensions == 1:
            cones = np.linspace(0, np.pi, HALF_CIRCLE_GRID_SIZE)[:, None]
            return np.asarray(np.cos(cones) * self.axis + np.sin(cones) * self.facing)
        indices = np.arange(SPHERE_GRID_SIZE)
        heights = np.linspace(-1, 1, SPHERE_GRID_SIZE + 2)[1:-1]
        fibonacci_sphere = make_unit_vectors(
            180 * (3 - np.sqrt(5)) * indices, np.degrees(np.arcsin(heights))
        )
        return fibonacci_sphere[self.is_admissible(fibonacci_sphere)]


@lru_cache(maxsize=4)
def get_array_geometry(array: ArraySettings, microphones: tuple[int, ...]) -> ArrayGeometry | None:
    """The geometry of those indices into `array.positions`, in the robot's frame.

    None without positions, or if the microphones have no aperture.
    """
    if array.robot_positions is None:
        return None
    front = make_unit_vectors(array.yaw_deg) if array.front_only else None
    geometry = ArrayGeometry(np.array(array.robot_positions)[list(microphones)], front)
    return geometry if geometry.dimensions else None


def make_unit_vectors(
    azimuth_deg: FloatArray | float, elevation_deg: FloatArray | float = 0.0
) -> FloatArray:
    """(..., 3) for angles that broadcast to (...)."""
    azimuth, elevation = np.radians(azimuth_deg), np.radians(elevation_deg)
    radius = np.cos(elevation)
    x = radius * np.cos(azimuth)
    vectors = np.empty((*x.shape, 3), x.dtype)
    vectors[..., 0], vectors[..., 1] = x, radius * np.sin(azimuth)
    vectors[..., 2] = np.sin(elevation)
    return vectors


def compute_azimuths_deg(directions: FloatArray) -> FloatArray:
    """(...,) for vectors (..., 3)."""
    # One call for each statement, since mypy takes 40 s to resolve these overloads when nested.
    x, y = directions[..., 0], directions[..., 1]
    radians: FloatArray = np.arctan2(y, x)
    degrees: FloatArray = np.degrees(radians)
    return np.asarray(degrees)


def wrap_degrees[Angle: (float, FloatArray)](angle_deg: Angle) -> Angle:
    """The same angle in (-180, 180]."""
    return 180 - (180 - angle_deg) % 360


def _asin_deg(sine: float) -> float:
    return math.degrees(math.asin(max(min(sine, 1), -1)))


def _cos_deg(angle_deg: float) -> float:
    return float(np.cos(np.radians(angle_deg)))


def _sin_deg(angle_deg: float) -> float:
    return _cos_deg(90 - angle_deg)
