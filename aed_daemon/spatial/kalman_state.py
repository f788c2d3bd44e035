"""One source's direction: a Kalman filter of azimuth and angular velocity, and an elevation.

Evidence is a list over the azimuth grid, since numpy's call overhead would dominate here.
"""

import math
from dataclasses import dataclass, field

from aed_daemon.array_types import FloatArray
from aed_daemon.spatial.array_geometry import make_unit_vectors, wrap_degrees
from aed_daemon.spatial.direction_votes import AZIMUTH_COUNT, AZIMUTH_STEP_DEG

# A measurement is searched within this many grid steps of the prediction.
GATE_STEPS = 6


@dataclass(frozen=True)
class MotionParameters:
    acceleration_density: float = 450.0  # deg^2 / s^3
    velocity_memory_s: float = 1.0
    initial_velocity_std_deg_s: float = 14.0
    max_std_deg: float = 10.0
    gate_std_deg: float = 1.0
    # Neighbouring bins and frames are not independent, so a peak is less sure than it is sharp.
    variance_inflation: float = 3.0
    min_std_deg: float = 2.9


MOTION = MotionParameters()


@dataclass(slots=True)
class KalmanState:
    azimuth_deg: float
    azimuth_variance: float
    velocity_deg_s: float = 0.0
    cross_covariance: float = 0.0
    velocity_variance: float = MOTION.initial_velocity_std_deg_s**2
    elevation_deg: float = 0.0
    elevation_scores: list[float] = field(default_factory=list)

    @property
    def direction(self) -> FloatArray:
        return make_unit_vectors(self.azimuth_deg, self.elevation_deg)

    def predict_azimuth(self, elapsed_s: float) -> None:
        decay = math.exp(-elapsed_s / MOTION.velocity_memory_s)
        self.azimuth_deg = wrap_degrees(self.azimuth_deg + self.velocity_deg_s * elapsed_s)
        self.velocity_deg_s *= decay
        growth = elapsed_s * (2 * self.cross_covariance + elapsed_s * self.velocity_variance)
        variance = self.azimuth_variance + growth
        # The limit scales the cross term as well, or the covariance would become indefinite.
        scale = min(MOTION.max_std_deg / math.sqrt(variance), 1)
        self.azimuth_variance = scale**2 * variance
        self.cross_covariance += elapsed_s * self.velocity_variance
        self.cross_covariance *= scale * decay
        self.velocity_variance *= decay**2
        self.velocity_variance += MOTION.acceleration_density * elapsed_s

    def find_peak(self, evidence: list[float]) -> tuple[float, int]:
        """The greatest evidence near the track, less the cost of its distance, and its index."""
        position = self.azimuth_deg / AZIMUTH_STEP_DEG
        weight = 0.5 * AZIMUTH_STEP_DEG**2 / (self.azimuth_variance + MOTION.gate_std_deg**2)
        first = best = round(position) - GATE_STEPS
        peak = -math.inf
        for index in range(first, first + 2 * GATE_STEPS + 1):  # a negative index wraps around
            if (score := evidence[index] - weight * (index - position) * (index - position)) > peak:
                peak, best = score, index
        # A maximum at the edge of the gate is the slope of another source's peak.
        is_inside = 0 < best - first < 2 * GATE_STEPS
        return peak if is_inside else min(peak, 0), best % AZIMUTH_COUNT

    def correct_azimuth(self, evidence: list[float], index: int) -> None:
        """Take the peak of `evidence` at grid `index` as a measurement."""
        noise = estimate_peak_variance(evidence, index)
        variance = self.azimuth_variance + noise
        innovation = wrap_degrees(AZIMUTH_STEP_DEG * index - self.azimuth_deg) / variance
        self.azimuth_deg = wrap_degrees(self.azimuth_deg + self.azimuth_variance * innovation)
        self.velocity_deg_s += self.cross_covariance * innovation
        self.velocity_variance -= self.cross_covariance**2 / variance
        self.cross_covariance *= noise / variance
        self.azimuth_variance *= noise / variance

    def correct_elevation(self, similarities: FloatArray, elevations_deg: list[float]) -> None:
        """From (bins, elevations) similarities at the track's azimuth: their peak's centroid."""
        if len(self.elevation_scores) != len(elevations_deg):  # a new track or another geometry
            self.elevation_scores = [0.0] * len(elevations_deg)
        squares = similarities * similarities
        pairs = zip(self.elevation_scores, (squares * squares).sum(axis=0).tolist(), strict=True)
        self.elevation_scores = scores = [0.95 * old + new for old, new in pairs]
        peak = max(scores) + 1e-9
        weights = [(score / peak) ** 8 + 1e-9 for score in scores]
        self.elevation_deg = math.sumprod(weights, elevations_deg) / sum(weights)

    def rotate_direction(self, rotation: FloatArray) -> None:
        x, y, z = (rotation @ self.direction).tolist()
        elevation_deg = math.degrees(math.atan2(z, math.hypot(x, y)))
        # The scores are in the array's frame, so a tilt makes them obsolete.
        decay = math.exp(-abs(elevation_deg - self.elevation_deg) / 5)
        self.elevation_scores = [decay * score for score in self.elevation_scores]
        self.azimuth_deg, self.elevation_deg = math.degrees(math.atan2(y, x)), elevation_deg


def estimate_peak_variance(evidence: list[float], index: int) -> float:
    """In square degrees, from the curvature: low frequencies and small arrays give broad peaks."""
    left, peak, right = evidence[index - 2], evidence[index], evidence[(index + 2) % AZIMUTH_COUNT]
    curvature = (2 * peak - left - right) / (2 * AZIMUTH_STEP_DEG) ** 2
    return max(MOTION.variance_inflation / max(curvature, 1e-3), MOTION.min_std_deg**2)
