"""Direction of arrival by steered response power (SRP) over the direct-path bins."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from aed_daemon.array_types import BoolArray, ComplexArray, FloatArray, IntArray
from aed_daemon.config.schema import ArraySettings
from aed_daemon.dsp.direct_path import DirectPath, select_direct_path
from aed_daemon.dsp.segment import Segment
from aed_daemon.spatial.array_geometry import (
    ArrayGeometry,
    compute_azimuths_deg,
    get_array_geometry,
    make_unit_vectors,
    wrap_degrees,
)
from aed_daemon.spatial.array_rotation import ArrayRotation, make_yaw_rotation
from aed_daemon.spatial.confidence import compute_confidence_features, predict_confidence

# A direction with a lower confidence is nearly always wrong, and is withheld.
MIN_CONFIDENCE = 0.05
# The half-width of the azimuth sector that is searched around a prior.
PRIOR_TOLERANCE_DEG, EDGE_DEG, NARROW_TOLERANCE_DEG = 15.0, 11.0, 2.5
# Tangent-plane offsets in radians around the grid's peak: 0.7 degrees apart, out to 4.
REFINEMENT_OFFSETS = np.mgrid[-6:7, -6:7].reshape(2, -1).T * 0.012
# Keeps the grid search out of the narrow null on a noise source, where lag rounding dominates.
NULL_REGULARIZATION = 0.02
# The fraction of a source's power that free-field steering misses on a solid head or housing.
STEERING_ERROR = 0.2
# During a turn, the frames within each such interval are steered together.
GROUP_S = 0.085
# A smaller measured turn is ignored.
MIN_TURN_DEG = 3.0
# An unmeasured turn is searched at these rates, on a ring of azimuths with this spacing, if the
# sound's first GROUP_S points this far from the whole. It must explain this much more power.
TURN_RATES_DEG_S = np.arange(-150, 151, 10)
RING_STEP_DEG, MIN_DRIFT_DEG, MIN_TURN_GAIN = 3, 5.0, 1.06
RING_DEG = np.arange(0.0, 360, RING_STEP_DEG)
# Two onsets fit a turn whatever their directions, as do a click and its echo.
MIN_TURN_GROUP_COUNT = 3


@dataclass(frozen=True)
class Direction:
    """A direction in the robot's frame. What the array cannot resolve is None."""

    azimuth_deg: float | None = None
    elevation_deg: float | None = None
    cone_deg: float | None = None
    confidence: float | None = None  # the probability of being within 10 degrees


def estimate_direction(
    segment: Segment,
    array: ArraySettings,
    prior_azimuth_deg: float | None = None,
    rotation: ArrayRotation | None = None,
) -> Direction:
    """Localize the segment's dominant source, or the strongest one near `prior_azimuth_deg`.

    The direction is relative to the array at the onset. Without a measured `rotation`, a steady
    turn of the array or the source is estimated from the sound.
    """
    geometry = get_array_geometry(array, segment.microphones)
    if (
        geometry is None
        or (peak := find_srp_peak(segment, geometry, prior_azimuth_deg, rotation)) is None
    ):
        return Direction()
    direction, features = peak
    angles = geometry.compute_angles(direction)
    confidence = predict_confidence(features, prior_azimuth_deg is not None)
    if angles == (None, None, None) or confidence < MIN_CONFIDENCE:
        return Direction()
    return Direction(*angles, confidence)


def find_srp_peak(
    segment: Segment,
    geometry: ArrayGeometry,
    prior_azimuth_deg: float | None,
    rotation: ArrayRotation | None = None,
) -> tuple[FloatArray, FloatArray] | None:
    """The peak's unit vector and confidence features, or None without direct-path cells."""
    direct = select_direct_path(segment)
    if not (cell_count := float(direct.weights.sum())):
        return None
    bin_hz, hop_s = float(segment.stft.frequencies_hz[1]), segment.stft.hop_s
    groups: list[IntArray] = []
    group_frames: FloatArray = np.zeros(1)
    if rotation or prior_azimuth_deg is None:
        groups, group_frames = _group_frames(direct, segment.stft.count_frames(GROUP_S))
    covariances = direct.compute_covariances(STEERING_ERROR, [slice(None), *groups])
    parts = (
        _SteeredResponsePower(covariance, geometry, bin_hz) for covariance in covariances
    )  # on demand
    srp: _SteeredResponsePower | _TurningSrp = next(parts)
    searched = _select_sector(geometry, prior_azimuth_deg)
    power = srp.evaluate_grid()
    if rotation:
        if min(rotation.find_step_frames(MIN_TURN_DEG), default=math.inf) < group_frames[-1]:
            srp = _TurningSrp(
                list(parts), [rotation.get_rotation(frame) for frame in group_frames], geometry
            )
    elif prior_azimuth_deg is None and geometry.resolves_azimuth:
        peak = geometry.grid_directions[power.argmax()]
        srp = _estimate_turn(parts, hop_s * group_frames, peak, geometry) or srp
    if isinstance(srp, _TurningSrp):
        power = srp.evaluate_grid()
    coarse = geometry.grid_directions[index := np.where(searched, power, -np.inf).argmax()]
    if (
        prior_azimuth_deg is not None
        and not _select_sector(geometry, prior_azimuth_deg, EDGE_DEG)[index]
    ):
        # A maximum at the sector's edge is the slope of another source's peak, so the prior is
        # the better estimate. The confidence stays that of the edge.
        narrow = _select_sector(geometry, prior_azimuth_deg, NARROW_TOLERANCE_DEG) & searched
        direction = geometry.grid_directions[np.where(narrow, power, -np.inf).argmax()]
        return direction, compute_confidence_features(geometry, power, searched, coarse, cell_count)
    tangents = np.linalg.svd(coarse[None])[2][1:]
    nearby = coarse + REFINEMENT_OFFSETS @ tangents
    nearby /= np.linalg.norm(nearby, axis=1, keepdims=True)
    direction = nearby[srp.evaluate_directions(nearby).argmax()]
    return direction, compute_confidence_features(geometry, power, searched, direction, cell_count)


def _group_frames(direct: DirectPath, group_length: int) -> tuple[list[IntArray], FloatArray]:
    """In order of time: each group's indices into the selected frames, and its mean frame."""
    weights = direct.weights.sum(axis=1)
    is_used = weights > 0
    labels = (direct.frames - direct.frames[is_used].min()) // group_length
    is_member = (np.unique(labels[is_used])[:, None] == labels) & is_used
    mean_frames = is_member @ (weights * direct.frames) / (is_member @ weights)
    return [np.flatnonzero(row) for row in is_member], mean_frames


def _estimate_turn(
    parts: Iterator[_SteeredResponsePower],
    times_s: FloatArray,
    peak: FloatArray,
    geometry: ArrayGeometry,
) -> _TurningSrp | None:
    """The turn about the vertical at a constant rate that fits best. None if there is none.

    `parts` has the response at each of `times_s`, and `peak` is the maximum of their sum.
    """
    if len(times_s) < MIN_TURN_GROUP_COUNT:
        return None
    ring = make_unit_vectors(compute_azimuths_deg(peak) + RING_DEG, np.degrees(np.arcsin(peak[2])))
    first = next(parts)
    if abs(wrap_degrees(float(RING_DEG[first.evaluate_directions(ring).argmax()]))) < MIN_DRIFT_DEG:
        return None
    responses = [first, *parts]
    sums = np.array([response.sum_correlations(ring) for response in responses])  # (groups, ring)
    shifts = np.rint(TURN_RATES_DEG_S[:, None] * times_s / RING_STEP_DEG).astype(int)
    indices = (shifts[:, :, None] + np.arange(len(ring))) % len(ring)
    paths = sums[np.arange(len(sums))[:, None], indices].sum(axis=1)  # (rates, ring)
    scores = _compute_power_ratio(paths, sum(response.auto_power for response in responses)).max(
        axis=1
    )
    if scores.max() < MIN_TURN_GAIN * scores[TURN_RATES_DEG_S == 0].item():
        return None
    angles_deg = TURN_RATES_DEG_S[scores.argmax()] * times_s
    return _TurningSrp(
        responses, [make_yaw_rotation(angle_deg).T for angle_deg in angles_deg], geometry
    )


def _compute_power_ratio(sums: ComplexArray, auto_power: complex = 0) -> FloatArray:
    """From packed sums of correlations. With `auto_power`, the ratio is regularized."""
    return np.asarray(sums.real / (sums.imag + NULL_REGULARIZATION * auto_power.imag))


def _select_sector(
    geometry: ArrayGeometry,
    prior_azimuth_deg: float | None,
    tolerance_deg: float = PRIOR_TOLERANCE_DEG,
) -> BoolArray:
    """Which grid directions to search. An array that senses no azimuth searches all of them."""
    if prior_azimuth_deg is not None:
        prior = make_unit_vectors(prior_azimuth_deg)
        if not geometry.is_admissible(prior):
            prior = geometry.fold_direction(prior)
        errors_deg = wrap_degrees(geometry.grid_azimuths_deg - compute_azimuths_deg(prior))
        if np.count_nonzero(sector := np.abs(errors_deg) <= tolerance_deg) > 1:
            return np.asarray(sector)
    return np.ones(len(geometry.grid_directions), bool)


class _SteeredResponsePower:
    """The direct-path power of a plane wave, relative to that of the noise alone."""

    def __init__(
        self, matrices: tuple[ComplexArray, ComplexArray], geometry: ArrayGeometry, bin_hz: float
    ) -> None:
        covariances = np.stack(matrices, dtype=np.complex64)
        cross = np.ascontiguousarray(covariances[:, :, *geometry.pairs].transpose(0, 2, 1))
        inverse_dft = geometry.make_correlation_matrix(cross.shape[2], bin_hz)
        observed, noise_only = (cross.view(np.float32) @ inverse_dft).reshape(2, -1)
        self._correlations = observed + 1j * noise_only  # packed, so that one lookup serves both
        self.auto_power = complex(*covariances.trace(0, 2, 3).real.sum(axis=1))
        self._geometry = geometry

    def evaluate_grid(self) -> FloatArray:
        """At the geometry's grid directions, by nearest-lag lookup."""
        sums = self._correlations.take(self._geometry.grid_lags).sum(axis=0) + self.auto_power
        return _compute_power_ratio(sums, self.auto_power)

    def evaluate_directions(self, directions: FloatArray) -> FloatArray:
        return _compute_power_ratio(self.sum_correlations(directions))

    def sum_correlations(self, directions: FloatArray) -> ComplexArray:
        """At unit vectors (directions, 3), by linear interpolation between lags."""
        fractions, lags = np.modf(self._geometry.compute_lags(directions))
        below, above = (self._correlations.take(lags.astype(np.intp) + step) for step in (0, 1))
        return np.asarray((below + fractions * (above - below)).sum(axis=0) + self.auto_power)


@dataclass(frozen=True)
class _TurningSrp:
    """The response of a turning array, for directions that are relative to it at the onset."""

    parts: list[_SteeredResponsePower]
    rotations: list[FloatArray]  # for each part, as `ArrayRotation.get_rotation` gives them
    geometry: ArrayGeometry

    def evaluate_grid(self) -> FloatArray:
        sums = self._sum_correlations(self.geometry.grid_directions)
        return _compute_power_ratio(sums, sum(part.auto_power for part in self.parts))

    def evaluate_directions(self, directions: FloatArray) -> FloatArray:
        return _compute_power_ratio(self._sum_correlations(directions))

    def _sum_correlations(self, directions: FloatArray) -> ComplexArray:
        pairs = zip(self.parts, self.rotations, strict=True)
        return np.asarray(
            sum(part.sum_correlations(directions @ rotation) for part, rotation in pairs)
        )
