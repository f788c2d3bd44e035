"""The sources' directions: Kalman filters of azimuth and angular velocity, and elevations.

The functions work in place on a record array with one row for each track, or on one such row.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from aed_daemon.array_types import FloatArray, IntArray
from aed_daemon.spatial.array_geometry import make_unit_vectors, wrap_degrees
from aed_daemon.spatial.direction_votes import AZIMUTH_COUNT, AZIMUTH_STEP_DEG, MAX_RING_COUNT

type TrackTable = np.ndarray[tuple[int], np.dtype[np.void]]
type TrackRow = np.void

# A measurement is searched within this many grid steps of the prediction.
GATE_STEPS = 6
GATE_OFFSETS = np.arange(-GATE_STEPS, GATE_STEPS + 1)

KALMAN_FIELDS: list[Any] = [
    ("azimuth_deg", float),
    ("azimuth_variance", float),
    ("velocity_deg_s", float),
    ("velocity_variance", float),
    ("cross_covariance", float),
    ("age_s", float),
    # From the leaky mean of its past positions to now. Their ratio is the mean velocity.
    ("travel_deg", float),
    ("travel_s", float),
    ("is_crossing", bool),
    ("elevation_deg", float),
    ("elevation_scores", float, MAX_RING_COUNT),
]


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
    travel_prior_s: float = 0.1  # at rest, so that a young track's corrections are no motion


MOTION = MotionParameters()


def initialize_direction(track: TrackRow, evidence: FloatArray, index: int) -> None:
    """Put the track at rest on the peak of `evidence` at grid `index`."""
    track["azimuth_deg"] = wrap_degrees(AZIMUTH_STEP_DEG * index)
    track["azimuth_variance"] = min(_estimate_variance(evidence, index), MOTION.max_std_deg**2)
    track["velocity_variance"] = MOTION.initial_velocity_std_deg_s**2
    track["velocity_deg_s"] = track["cross_covariance"] = track["elevation_scores"] = 0
    track["travel_deg"] = track["travel_s"] = track["is_crossing"] = 0


def predict_azimuths(tracks: TrackTable, elapsed_s: float) -> None:
    azimuths_deg = tracks["azimuth_deg"]
    distances_deg = np.abs(wrap_degrees(azimuths_deg[:, None] - azimuths_deg))
    means_deg_s = tracks["travel_deg"] / (tracks["travel_s"] + MOTION.travel_prior_s)
    is_passing = np.abs(means_deg_s[:, None] - means_deg_s) > MOTION.min_crossing_speed_deg_s
    tracks["is_crossing"] = (is_passing & (distances_deg < MOTION.crossing_deg)).any(axis=1)
    decay = math.exp(-elapsed_s / MOTION.velocity_memory_s)
    for track, mean_deg_s in zip(tracks, means_deg_s, strict=True):
        velocity_deg_s = mean_deg_s if track["is_crossing"] else track["velocity_deg_s"]
        track["azimuth_deg"] = wrap_degrees(track["azimuth_deg"] + velocity_deg_s * elapsed_s)
        track["velocity_deg_s"] = velocity_deg_s * decay
        memory_s = min(track["age_s"], MOTION.travel_memory_s)
        retention = memory_s / (memory_s + elapsed_s)
        track["travel_deg"] = retention * (track["travel_deg"] + velocity_deg_s * elapsed_s)
        track["travel_s"] = retention * (track["travel_s"] + elapsed_s)
        track["age_s"] += elapsed_s
        cross_covariance = track["cross_covariance"] + elapsed_s * track["velocity_variance"]
        growth = elapsed_s * (track["cross_covariance"] + cross_covariance)
        variance = track["azimuth_variance"] + growth
        # The limit scales the cross term as well, or the covariance would become indefinite.
        scale = min(MOTION.max_std_deg / math.sqrt(variance), 1)
        track["azimuth_variance"] = scale**2 * variance
        track["cross_covariance"] = scale * decay * cross_covariance
        track["velocity_variance"] *= decay**2
        track["velocity_variance"] += MOTION.acceleration_density * elapsed_s


def find_peaks(tracks: TrackTable, evidence: FloatArray) -> tuple[FloatArray, IntArray]:
    """The greatest evidence near each track, less the cost of its distance, and its grid index.

    `evidence` is (tracks, azimuths), or (1, azimuths) for all tracks.
    """
    rows, positions = np.arange(len(tracks)), tracks["azimuth_deg"][:, None] / AZIMUTH_STEP_DEG
    weights = 0.5 * AZIMUTH_STEP_DEG**2 / (tracks["azimuth_variance"] + MOTION.gate_std_deg**2)
    indices = np.rint(positions).astype(int) + GATE_OFFSETS  # a negative index wraps around
    scores = evidence[rows[:, None] % len(evidence), indices]
    scores = scores - weights[:, None] * (indices - positions) ** 2
    best = scores.argmax(axis=1)
    # A maximum at the edge of the gate is the slope of another source's peak.
    limits = np.where(best % (2 * GATE_STEPS), np.inf, 0)
    return np.minimum(scores[rows, best], limits), indices[rows, best] % AZIMUTH_COUNT


def correct_azimuth(track: TrackRow, evidence: FloatArray, index: int) -> None:
    """Take the peak of `evidence` at grid `index` as a measurement."""
    if track["is_crossing"]:
        return
    noise = _estimate_variance(evidence, index)
    variance = track["azimuth_variance"] + noise
    innovation = wrap_degrees(AZIMUTH_STEP_DEG * index - track["azimuth_deg"]) / variance
    change_deg = track["azimuth_variance"] * innovation
    track["azimuth_deg"] = wrap_degrees(track["azimuth_deg"] + change_deg)
    track["travel_deg"] += change_deg
    track["velocity_deg_s"] += track["cross_covariance"] * innovation
    track["velocity_variance"] -= track["cross_covariance"] ** 2 / variance
    track["cross_covariance"] *= noise / variance
    track["azimuth_variance"] *= noise / variance


def correct_elevation(
    track: TrackRow, similarities: FloatArray, elevations_deg: FloatArray
) -> None:
    """From (cells, elevations) similarities at the track's azimuth: their peak's centroid."""
    scores, squares = track["elevation_scores"][: len(elevations_deg)], similarities * similarities
    scores[:] = 0.95 * scores + (squares * squares).sum(axis=0)
    weights = (scores / (scores.max() + 1e-9)) ** 8 + 1e-9
    track["elevation_deg"] = weights @ elevations_deg / weights.sum()


def rotate_direction(track: TrackRow, rotation: FloatArray) -> None:
    x, y, z = (rotation @ make_unit_vectors(track["azimuth_deg"], track["elevation_deg"])).tolist()
    elevation_deg = math.degrees(math.atan2(z, math.hypot(x, y)))
    # The scores are in the array's frame, so a tilt makes them obsolete.
    track["elevation_scores"] *= math.exp(-abs(elevation_deg - track["elevation_deg"]) / 5)
    track["azimuth_deg"], track["elevation_deg"] = math.degrees(math.atan2(y, x)), elevation_deg


def _estimate_variance(evidence: FloatArray, index: int) -> float:
    """In square degrees, from the curvature: low frequencies and small arrays give broad peaks."""
    left, peak, right = evidence[index - 2], evidence[index], evidence[(index + 2) % AZIMUTH_COUNT]
    curvature = float(2 * peak - left - right) / (2 * AZIMUTH_STEP_DEG) ** 2
    return max(MOTION.variance_inflation / max(curvature, 1e-3), MOTION.min_std_deg**2)
