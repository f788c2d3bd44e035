"""A fixed source's position, from its bearings at the positions that the array passes."""

import math
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from aed_daemon.array_types import FloatArray
from aed_daemon.spatial.array_geometry import wrap_degrees


@dataclass(frozen=True)
class TriangulationParameters:
    # Bearings within this distance are averaged. Old views are dropped, since odometry drifts.
    view_spacing_m: float = 0.1
    max_view_count: int = 60
    # Reflections bias a bearing by this much, and the bias changes over the second angle.
    bearing_std_deg: float = 4.0
    correlation_deg: float = 20.0
    # A position needs all five. A straight walk fits some fixed position, but seldom lasts long.
    min_duration_s: float = 7.0
    min_baseline_m: float = 0.8
    min_parallax_deg: float = 25.0
    min_range_m: float = 0.5
    max_std_m: float = 0.6
    # The source has moved if the views fit this badly, or if successive bearings are outliers.
    max_residual_deg: float = 3.5
    outlier_deg: float = 10.0
    max_outlier_count: int = 3
    # A source that has moved needs this baseline.
    moved_baseline_m: float = 2.0


TRIANGULATION = TriangulationParameters()


class SourceLocation(NamedTuple):
    position_m: tuple[float, float, float]
    std_m: float  # horizontal


@dataclass(slots=True)
class _View:
    """The mean of the bearings at one position of the array."""

    origin: FloatArray
    azimuth_deg: float
    elevation_deg: float
    bearing_count: int = 1


class Triangulator:
    def __init__(self) -> None:
        self._views = deque[_View](maxlen=TRIANGULATION.max_view_count)
        self._location: SourceLocation | None = None
        self._outlier_count = 0
        self._first_time_s = self._last_time_s = 0.0  # of the bearings in the views
        self._min_baseline_m = TRIANGULATION.min_baseline_m

    @property
    def location(self) -> SourceLocation | None:
        is_lasting = self._last_time_s - self._first_time_s >= TRIANGULATION.min_duration_s
        return self._location if is_lasting and not self._outlier_count else None

    def add_bearing(
        self, time_s: float, origin: FloatArray, azimuth_deg: float, elevation_deg: float
    ) -> None:
        """`origin` is the array's position. It and the angles are in the world frame."""
        self._first_time_s, self._last_time_s = (
            self._first_time_s if self._views else time_s,
            time_s,
        )
        view = self._views[-1] if self._views else None
        if view and math.dist(view.origin, origin) >= TRIANGULATION.view_spacing_m:
            view = None
        expected_deg = view.azimuth_deg if view else azimuth_deg
        if self._location:
            x, y, _ = self._location.position_m - origin
            expected_deg = math.degrees(math.atan2(y, x))
        if abs(wrap_degrees(azimuth_deg - expected_deg)) > TRIANGULATION.outlier_deg:
            self._outlier_count += 1
            if self._outlier_count == TRIANGULATION.max_outlier_count:
                self._restart_after_motion()
            return
        self._outlier_count = 0
        if view:
            view.bearing_count += 1
            view.azimuth_deg += wrap_degrees(azimuth_deg - view.azimuth_deg) / view.bearing_count
        else:
            self._views.append(_View(origin, azimuth_deg, elevation_deg))
            self._location = self._fit_location()

    def _restart_after_motion(self) -> None:
        self._views.clear()
        self._location, self._outlier_count = None, 0
        self._min_baseline_m = TRIANGULATION.moved_baseline_m

    def _fit_location(self) -> SourceLocation | None:
        origins = np.array([view.origin for view in self._views])
        azimuths = np.unwrap(np.radians([view.azimuth_deg for view in self._views]))
        if (parallax_deg := math.degrees(np.ptp(azimuths))) < TRIANGULATION.min_parallax_deg:
            return None
        normals = np.column_stack((-np.sin(azimuths), np.cos(azimuths)))
        ranges_m = np.ones(len(origins))
        for _ in range(3):  # A distance from a ray, divided by the range, is the angular error.
            jacobian = normals / ranges_m[:, None]
            offsets = np.vecdot(jacobian, origins[:, :2] - origins[-1, :2])
            point = origins[-1, :2] + np.linalg.lstsq(jacobian, offsets)[0]
            rays = (point - origins[:, :2]) @ (1, 1j)
            ranges_m = np.abs(rays) + 1e-3
        residual_deg = np.sqrt(np.mean(np.angle(rays * np.exp(-1j * azimuths), deg=True) ** 2))
        if residual_deg > TRIANGULATION.max_residual_deg:
            self._restart_after_motion()
            return None
        independent_count = min(len(origins), 1 + parallax_deg / TRIANGULATION.correlation_deg)
        information = jacobian.T @ jacobian * independent_count / len(origins)
        # The second term is a bias that all bearings share, as from the array's mounting.
        variance = np.trace(np.linalg.pinv(information)) + ranges_m.min() ** 2 / 4
        std_m = math.radians(TRIANGULATION.bearing_std_deg) * math.sqrt(variance)
        if (
            math.hypot(*np.ptp(origins[:, :2], axis=0)) < self._min_baseline_m
            or ranges_m.min() < TRIANGULATION.min_range_m
            or std_m > TRIANGULATION.max_std_m
        ):
            return None
        slopes = np.tan(np.radians([view.elevation_deg for view in self._views]))
        x, y = point.tolist()
        return SourceLocation((x, y, float(np.median(origins[:, 2] + ranges_m * slopes))), std_m)
