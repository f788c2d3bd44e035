"""Checks the array's positions, yaw, channel order and polarity with claps from known sides.

A direction alone proves little: with two channels swapped it can still be correct. So each
microphone's time difference of arrival is compared with what its position predicts.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import pdist

from aed_daemon.array_types import BoolArray, FloatArray, IntArray
from aed_daemon.config.schema import ArraySettings
from aed_daemon.diagnostics.check_result import CheckResult
from aed_daemon.dsp.segment import Segment
from aed_daemon.errors import UserError
from aed_daemon.spatial.array_geometry import (
    get_array_geometry,
    make_unit_vectors,
    wrap_degrees,
)
from aed_daemon.spatial.noise_signature import find_channel_rotation, measure_noise_signature
from aed_daemon.spatial.steering import SPEED_OF_SOUND

SIDE_AZIMUTHS_DEG = {"front": 0.0, "left": 90.0, "back": 180.0, "right": -90.0}
# The window around the first arrival spans a large array, and excludes most reflections.
BEFORE_S, AFTER_S, FIRST_ARRIVAL_RATIO = 0.003, 0.005, 0.3
BAND_HZ, UPSAMPLING = (300, 7000), 16
# A clap's position is approximate, and the path around a head is longer than in the free field.
AZIMUTH_OFFSETS_DEG, ELEVATIONS_DEG = np.arange(-20, 21, 4), np.arange(-40, 41, 5)
PATH_LENGTH_SCALES = np.linspace(0.9, 1.4, 6)
# The greatest residual of a path difference, as a fraction of the aperture.
TOLERANCE = 0.12
# Path differences that are off by this factor mean a wrong unit.
MAX_SCALE_ERROR = 3.0
POSITIONS_ADVICE = "[array] positions (x forward, y to the robot's own left, z up)"


@dataclass(frozen=True)
class ClapMeasurement:
    side: str
    azimuth_deg: float
    path_differences_m: FloatArray  # (microphones,): how much nearer each is than their mean
    is_inverted: BoolArray  # (microphones,): its polarity is opposite to most others'


def parse_azimuth(side: str) -> float:
    text = side.strip().lower().rstrip("°").replace(",", ".")
    with suppress(ValueError):
        if abs(azimuth_deg := float(SIDE_AZIMUTHS_DEG.get(text, text))) <= 360:
            return azimuth_deg
    raise UserError(
        f"{side!r} is not a side; give one of {', '.join(SIDE_AZIMUTHS_DEG)},"
        " or degrees counter-clockwise from the front"
    )


def measure_clap(side: str, audio: FloatArray, sample_rate: int) -> ClapMeasurement:
    """Generalized cross-correlation of the first arrival in (microphones, samples)."""
    emphasized = np.diff(audio, prepend=audio[:, :1])  # removes low-frequency fan noise
    envelope = np.abs(emphasized).max(axis=0)
    arrival = int(np.argmax(envelope >= FIRST_ARRIVAL_RATIO * envelope.max()))
    start = max(arrival - round(BEFORE_S * sample_rate), 0)
    direct = emphasized[:, start : arrival + round(AFTER_S * sample_rate)]
    fft_size = 2 * direct.shape[1]
    spectra, hz = np.fft.rfft(direct, fft_size), np.fft.rfftfreq(fft_size, 1 / sample_rate)
    spectra *= ((hz > BAND_HZ[0]) & (hz < BAND_HZ[1])) / np.sqrt(np.abs(spectra) + 1e-20)
    lag_count = fft_size * UPSAMPLING
    correlations = np.fft.irfft(spectra[None] * spectra[:, None].conj(), lag_count)
    is_inverted = (-correlations.min(axis=2) > correlations.max(axis=2)).mean(axis=1) >= 0.5
    # leads[i, j] is how far i is ahead of j. The median over j rejects one pair's false peak.
    leads = (correlations.argmax(axis=2) + lag_count // 2) % lag_count - lag_count // 2
    lead_s = np.median(leads + leads.mean(axis=1), axis=1) / UPSAMPLING / sample_rate
    path_differences_m = (lead_s - lead_s.mean()) * SPEED_OF_SOUND
    return ClapMeasurement(side, parse_azimuth(side), path_differences_m, is_inverted)


def check_resolvable_angles(array: ArraySettings) -> CheckResult:
    """Which angles the positions give, and how their mirror ambiguity is resolved."""
    geometry = get_array_geometry(array, tuple(range(len(array.positions or ()))))
    if geometry is None:
        return CheckResult("directions", "skip", "they need two different [array] positions")
    if geometry.dimensions == 3:
        return CheckResult("directions", "ok", "azimuth and elevation")
    if geometry.assumes_front:
        detail = "azimuth, assuming that sources are in front of the array ([array] front_only)"
        return CheckResult("directions", "ok", detail)
    if geometry.resolves_azimuth:
        detail = "azimuth only: the array is planar"
        if tilt_deg := round(math.degrees(math.acos(min(geometry.facing[2], 1)))):
            detail += (
                f" and tilted by {tilt_deg}°, so the azimuth is the mean of a source above it and"
                " its mirror image below"
            )
        return CheckResult("directions", "ok", detail)
    detail = "no azimuth: a source and its mirror image behind the array give the same delays"
    fix = (
        "mount it facing along its x axis and set [array] front_only = true, or mount a plane level"
    )
    return CheckResult("directions", "warn", detail, fix)


def check_geometry(
    claps: Sequence[ClapMeasurement], array: ArraySettings, channels: Sequence[int]
) -> CheckResult:
    """`channels` holds each microphone's input channel."""
    fit = _GeometryFit(claps, np.array(array.robot_positions))
    configured = np.arange(len(channels))
    detail = f"the clap from {' and '.join(clap.side for clap in claps)}"
    if fit.is_within_tolerance(configured):
        return _check_ambiguous_swap(fit, channels, f"{detail} fits the positions")
    detail += " does not fit the positions"
    if inverted := np.compress(np.all([c.is_inverted for c in claps], axis=0), channels).tolist():
        detail = f"channels {inverted} have the opposite polarity to the others"
        return CheckResult("geometry", "fail", detail, "reverse their wiring or their phase switch")
    measured_m = max(float(np.ptp(clap.path_differences_m)) for clap in claps)
    expected_m = max(float(np.ptp(paths, axis=1).mean()) for paths in fit.predictions)
    if measured_m > MAX_SCALE_ERROR * fit.aperture_m or measured_m < expected_m / MAX_SCALE_ERROR:
        detail = f"the clap's paths differ by {measured_m:.3f} m, expected {expected_m:.3f} m"
        fix = "give [array] positions in metres, and clap level with the microphones"
        return CheckResult("geometry", "fail", detail, fix)
    fixes = []
    if rotation_deg := fit.find_rotation_deg():
        apparent_deg = wrap_degrees(claps[0].azimuth_deg + rotation_deg)
        detail = f"the clap from {claps[0].side} seems to come from {apparent_deg:.0f}°"
        fixes.append(f"set [array] yaw_deg = {wrap_degrees(array.yaw_deg - rotation_deg):.0f}")
    if fit.is_within_tolerance(order := fit.find_best_order()):
        fixes.append(f"set [array] channels = {[channels[index] for index in order]}")
    if not fixes:
        fix = f"check {POSITIONS_ADVICE}, and clap again away from walls"
        return CheckResult("geometry", "fail", detail, fix)
    fix = ", or ".join([*fixes, f"correct {POSITIONS_ADVICE}"])
    if len(claps) == 1:
        fix = f"confirm with `--clap front --clap left`; probably: {fix}"
    return CheckResult("geometry", "fail", detail, fix)


def check_noise_signature(segment: Segment, array: ArraySettings) -> CheckResult:
    """Offer the signature of a verified channel order.

    Only the user knows whether the noise moves with the robot, so it is never saved unasked.
    """
    if array.noise_signature_us and find_channel_rotation(segment, array.noise_signature_us) == 0:
        return CheckResult("signature", "ok", "the noise matches [array] noise_signature_us")
    if (signature_us := measure_noise_signature(segment)) is None:
        detail = "the noise is too diffuse to reveal rotated channels"
        return CheckResult("signature", "warn" if array.noise_signature_us else "skip", detail)
    return CheckResult(
        "signature",
        "warn" if array.noise_signature_us else "ok",
        "the noise is directional, so its current delays can reveal rotated channels",
        f"if it is the robot's own fan, set [array] noise_signature_us = {signature_us}",
    )


def _check_ambiguous_swap(fit: _GeometryFit, channels: Sequence[int], detail: str) -> CheckResult:
    """Warn if two channels could be swapped without effect, and another clap would show it."""
    for first, second in combinations(range(len(channels)), 2):
        order = np.arange(len(channels))
        order[[first, second]] = second, first
        if not fit.is_within_tolerance(order):
            continue
        detail += f", also with channels {channels[first]} and {channels[second]} swapped"
        x, y, z = fit.positions[first] - fit.positions[second]
        if math.hypot(x, y) < abs(z):
            return CheckResult("geometry", "ok", f"{detail}, as one is above the other")
        if math.hypot(x, y, z) < 2.5 * fit.tolerance_m:
            return CheckResult("geometry", "ok", f"{detail}, as they are close together")
        fix = f"add `--clap {round(math.degrees(math.atan2(y, x)))}`"
        return CheckResult("geometry", "warn", detail, fix)
    return CheckResult("geometry", "ok", detail)


class _GeometryFit:
    """An order lists, for each position, the index of the microphone that is there."""

    def __init__(self, claps: Sequence[ClapMeasurement], positions: FloatArray) -> None:
        self._claps, self.positions = claps, positions - positions.mean(axis=0)
        self.aperture_m = float(pdist(positions).max())
        self.tolerance_m = TOLERANCE * self.aperture_m
        self.predictions = self._predict_path_differences(AZIMUTH_OFFSETS_DEG)

    def is_within_tolerance(self, order: IntArray) -> bool:
        return self._compute_residual_m(order, self.predictions) <= self.tolerance_m

    def find_rotation_deg(self) -> int | None:
        """The common azimuth offset that makes all claps fit, if there is one."""
        order = np.arange(len(self.positions))
        residual_m, rotation_deg = min(
            (self._compute_residual_m(order, self._predict_path_differences(np.array([deg]))), deg)
            for deg in range(0, 360, 5)
        )
        return rotation_deg if residual_m <= self.tolerance_m else None

    def find_best_order(self) -> IntArray:
        """Among equally good orders, that with the fewest changes."""
        costs = self.tolerance_m**2 * (1 - np.eye(len(self.positions)))
        for clap, predicted in zip(self._claps, self.predictions, strict=True):
            # The sorted path differences select the direction, whatever the order is.
            errors = np.abs(np.sort(predicted) - np.sort(clap.path_differences_m)).max(axis=1)
            expected = predicted[errors <= max(errors.min(), self.tolerance_m)].mean(axis=0)
            costs += np.square(expected[:, None] - clap.path_differences_m)
        return np.asarray(linear_sum_assignment(costs)[1])

    def _compute_residual_m(self, order: IntArray, predictions: Sequence[FloatArray]) -> float:
        return max(
            float(np.abs(predicted - clap.path_differences_m[order]).max(axis=1).min())
            for clap, predicted in zip(self._claps, predictions, strict=True)
        )

    def _predict_path_differences(self, offsets_deg: IntArray) -> list[FloatArray]:
        """For each clap, (hypotheses, positions) over azimuth offsets, elevations and scales."""
        directions = (
            make_unit_vectors(clap.azimuth_deg + offsets_deg[:, None], ELEVATIONS_DEG * 1.0)
            for clap in self._claps
        )
        return [
            np.kron(PATH_LENGTH_SCALES[:, None], vectors.reshape(-1, 3) @ self.positions.T)
            for vectors in directions
        ]
