"""One source's direction: a Kalman filter of azimuth and angular velocity, and an elevation."""

import math
from dataclasses import dataclass

import numpy as np

from aed_daemon.array_types import FloatArray, IntArray
from aed_daemon.compilation import require_compiled
from aed_daemon.spatial.array_geometry import make_unit_vectors, wrap_degrees
from aed_daemon.spatial.direction_votes import AZIMUTH_STEP_DEG, MAX_RING_COUNT

require_compiled(__file__)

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
    # Tracks this close get each other's measurements. If their mean velocities differ by this
    # much, they are crossing, and each keeps its own until they are apart.
    crossing_deg: float = 14.0
    min_crossing_speed_deg_s: float = 5.0
    travel_memory_s: float = 1.5
    travel_prior_s: float = 0.1  # at rest, so that a new track's corrections are no motion


MOTION = MotionParameters()


class KalmanState:
    """`evidence` is (azimuths,), on the grid of the votes."""

    def __init__(self) -> None:
        self.age_s = self.elevation_deg = 0.0
        self.elevation_scores = np.zeros(MAX_RING_COUNT)

    def initialize_direction(self, evidence: FloatArray, index: int) -> None:
        """Put the track at rest on the peak of `evidence` at grid `index`."""
        self.azimuth_deg = wrap_degrees(float(AZIMUTH_STEP_DEG * index))
        self.azimuth_variance = min(_estimate_variance(evidence, index), MOTION.max_std_deg**2)
        self.velocity_variance = MOTION.initial_velocity_std_deg_s**2
        self.velocity_deg_s = self.cross_covariance = 0.0
        # From the leaky mean of its past positions to now. Their ratio is the mean velocity.
        self.travel_deg = self.travel_s = 0.0
        self.is_crossing = False
        self.elevation_scores[:] = 0

    def get_mean_velocity(self) -> float:
        return self.travel_deg / (self.travel_s + MOTION.travel_prior_s)

    def is_passing(self, other: KalmanState) -> bool:
        speed_deg_s = abs(self.get_mean_velocity() - other.get_mean_velocity())
        distance_deg = abs(wrap_degrees(self.azimuth_deg - other.azimuth_deg))
        return speed_deg_s > MOTION.min_crossing_speed_deg_s and distance_deg < MOTION.crossing_deg

    def predict_azimuth(self, elapsed_s: float) -> None:
        decay = math.exp(-elapsed_s / MOTION.velocity_memory_s)
        velocity_deg_s = self.get_mean_velocity() if self.is_crossing else self.velocity_deg_s
        self.azimuth_deg = wrap_degrees(self.azimuth_deg + velocity_deg_s * elapsed_s)
        self.velocity_deg_s = velocity_deg_s * decay
        memory_s = min(self.age_s, MOTION.travel_memory_s)
        retention = memory_s / (memory_s + elapsed_s)
        self.travel_deg = retention * (self.travel_deg + velocity_deg_s * elapsed_s)
        self.travel_s = retention * (self.travel_s + elapsed_s)
        self.age_s += elapsed_s
        cross_covariance = self.cross_covariance + elapsed_s * self.velocity_variance
        variance = self.azimuth_variance + elapsed_s * (self.cross_covariance + cross_covariance)
        # The limit scales the cross term as well, or the covariance would become indefinite.
        scale = min(MOTION.max_std_deg / math.sqrt(variance), 1)
        self.azimuth_variance = scale**2 * variance
        self.cross_covariance = scale * decay * cross_covariance
        self.velocity_variance *= decay**2
        self.velocity_variance += MOTION.acceleration_density * elapsed_s

    def find_peak(self, evidence: FloatArray) -> tuple[float, int]:
        """The greatest evidence near the track, less the cost of its distance, and its index."""
        count, position = evidence.shape[0], self.azimuth_deg / AZIMUTH_STEP_DEG
        weight = 0.5 * AZIMUTH_STEP_DEG**2 / (self.azimuth_variance + MOTION.gate_std_deg**2)
        first, last = round(position) - GATE_STEPS, round(position) + GATE_STEPS
        peak, best = -math.inf, first
        for index in range(first, last + 1):
            score = evidence[(index % count + count) % count] - weight * (index - position) ** 2
            if score > peak:
                peak, best = score, index
        # A maximum at the edge of the gate is the slope of another source's peak.
        return peak if first < best < last else min(peak, 0), (best % count + count) % count

    def correct_azimuth(self, evidence: FloatArray, index: int) -> None:
        """Take the peak of `evidence` at grid `index` as a measurement."""
        if self.is_crossing:
            return
        noise = _estimate_variance(evidence, index)
        variance = self.azimuth_variance + noise
        innovation = wrap_degrees(AZIMUTH_STEP_DEG * index - self.azimuth_deg) / variance
        change_deg = self.azimuth_variance * innovation
        self.azimuth_deg = wrap_degrees(self.azimuth_deg + change_deg)
        self.travel_deg += change_deg
        self.velocity_deg_s += self.cross_covariance * innovation
        self.velocity_variance -= self.cross_covariance**2 / variance
        self.cross_covariance *= noise / variance
        self.azimuth_variance *= noise / variance

    def correct_elevation(
        self, similarities: FloatArray, owners: IntArray, owner: int, elevations_deg: FloatArray
    ) -> None:
        """The centroid of the peak of (cells, elevations) `similarities`, in `owner`'s cells."""
        scores, peak = self.elevation_scores, 0.0
        for ring in range(elevations_deg.shape[0]):
            scores[ring] *= 0.95
            for cell in range(owners.shape[0]):
                if owners[cell] == owner:
                    square = similarities[cell, ring] * similarities[cell, ring]
                    scores[ring] += square * square
            peak = max(peak, scores[ring])
        total = moment = 0.0
        for ring in range(elevations_deg.shape[0]):
            weight = (scores[ring] / (peak + 1e-9)) ** 8 + 1e-9
            total, moment = total + weight, moment + weight * elevations_deg[ring]
        self.elevation_deg = moment / total

    def rotate_direction(self, rotation: FloatArray) -> None:
        x, y, z = (rotation @ make_unit_vectors(self.azimuth_deg, self.elevation_deg)).tolist()
        elevation_deg = math.degrees(math.atan2(z, math.hypot(x, y)))
        # The scores are in the array's frame, so a tilt makes them obsolete.
        decay = math.exp(-abs(elevation_deg - self.elevation_deg) / 5)
        for ring in range(self.elevation_scores.shape[0]):
            self.elevation_scores[ring] *= decay
        self.azimuth_deg, self.elevation_deg = math.degrees(math.atan2(y, x)), elevation_deg


def _estimate_variance(evidence: FloatArray, index: int) -> float:
    """In square degrees, from the curvature: low frequencies and small arrays give broad peaks."""
    count = evidence.shape[0]
    sides = evidence[(index + count - 2) % count] + evidence[(index + 2) % count]
    curvature = float(2 * evidence[index] - sides) / (2 * AZIMUTH_STEP_DEG) ** 2
    return max(MOTION.variance_inflation / max(curvature, 1e-3), MOTION.min_std_deg**2)
