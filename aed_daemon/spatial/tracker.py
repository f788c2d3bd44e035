"""Source tracking from direction votes, with CUSUM tests for the start and the end of sounds.

Each track claims the cells that its direction or its signature explains. Only the remaining cells
can start a new track, so sidelobes, aliases and early reflections of a known source cannot. Late
reflections fit no signature, so each direction's evidence is also reduced by a fraction of the
strongest track's.
"""

import math
from collections import deque
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from aed_daemon.array_types import FloatArray, IntArray
from aed_daemon.dsp.stft import HOP_S
from aed_daemon.frontend.frames import STEP_FRAMES
from aed_daemon.spatial.array_geometry import wrap_degrees
from aed_daemon.spatial.direction_votes import (
    AZIMUTH_COUNT,
    AZIMUTH_STEP_DEG,
    MAX_BIN_COUNT,
    DirectionVotes,
)
from aed_daemon.spatial.kalman_state import (
    GATE_STEPS,
    KALMAN_FIELDS,
    TrackRow,
    TrackTable,
    correct_azimuth,
    correct_elevation,
    find_peaks,
    initialize_direction,
    predict_azimuths,
    rotate_direction,
)
from aed_daemon.spatial.signatures import SIGNATURES, find_explained_cells, update_signature

AZIMUTHS_DEG = np.arange(0.0, 360, AZIMUTH_STEP_DEG)
STEP_S = STEP_FRAMES * HOP_S


@dataclass(frozen=True)
class TrackerParameters:
    """Evidence is a log-likelihood ratio in nats; drifts are in nats for each step.

    The values were fitted together on simulated rooms, measured responses and real recordings.
    """

    # The caller keeps one row free, so that a new source always gets a track.
    max_track_count: int = 9
    claim_threshold: float = 0.38
    # A bin that fits two directions equally, as aliases do, goes to the stronger of them.
    claim_bonus: float = 1.25
    reflection_ratio: float = 0.2
    leakage_memory_s: float = 0.8
    leakage_margin: float = 2.5
    # The CUSUM test for a new track, and for the next sound of a silent one.
    onset_drift: float = 1.9
    new_track_threshold: float = 25.0
    resume_threshold: float = 29.0
    max_onset_delay_s: float = 0.15
    min_separation_deg: float = 11.0
    # A sound that has no direction yet needs less evidence to get one.
    forced_track_threshold: float = 8.0
    # A tone, or the cut-off frame in which a click starts, can favour an alias. A track this young
    # moves to a new direction that gets this fraction of its own evidence from its cells.
    max_correction_age_s: float = 0.5
    min_alias_ratio: float = 0.6
    # The leaky CUSUM test that a track still sounds.
    hold_drift: float = 0.17
    hold_memory_s: float = 0.13
    hold_threshold: float = 3.5
    # A source that a louder one masks shows only over seconds, in the louder one's pauses.
    masked_drift: float = 0.18
    masked_memory_s: float = 3.5
    masked_reflection_ratio: float = 2.2
    masked_threshold: float = 22.5
    masked_over_mean: float = 1.2


TRACKER = TrackerParameters()
MAX_ONSET_STEPS = int(TRACKER.max_onset_delay_s / STEP_S + 1)

TRACK_DTYPE = np.dtype(
    [
        ("key", int),
        ("hold_score", float),
        ("onset_score", float),
        ("profile", np.float32, AZIMUTH_COUNT),  # the evidence of all of its cells so far
        ("onset_steps", int),  # for how long `onset_score` has been above zero
        # Leaky sums of the unclaimed evidence for each azimuth, and of the track's own evidence.
        ("leakage", np.float32, AZIMUTH_COUNT),
        ("total_evidence", float),
        *KALMAN_FIELDS,
    ],
    align=True,
)


@dataclass(frozen=True)
class StepEvidence:
    """What one step showed, by key."""

    evidence: dict[int, float] = field(default_factory=dict)  # of the tracks that sound
    onsets: dict[int, int] = field(default_factory=dict)  # how many STFT frames ago a sound began


class DirectionTracker:
    """Its tracks have keys, which are not the public track ids."""

    def __init__(self) -> None:
        self._next_key = 0
        self._table: TrackTable = np.zeros(TRACKER.max_track_count, TRACK_DTYPE)
        self.tracks: TrackTable = self._table[:0]  # the rows in use, the newest last
        # For each azimuth: the two tests for a new track, the steps for which the first has been
        # above zero, and the leaky sum of all cells' evidence.
        self._candidates = np.zeros((4, AZIMUTH_COUNT), np.float32)
        self._recent_log_ratios = deque[FloatArray](maxlen=MAX_ONSET_STEPS)
        self._unapplied_yaw_deg = 0.0  # the part of a turn that is less than a grid step
        self.set_channel_count(0)

    def set_channel_count(self, channel_count: int) -> None:
        """Forget what was learnt with another geometry."""
        self._signatures = np.zeros((len(self._table), MAX_BIN_COUNT, channel_count), np.complex64)
        self._table["elevation_scores"] = 0

    def reset_candidates(self) -> None:
        """Forget the evidence for onsets."""
        self._table["onset_score"] = self._candidates[:] = 0

    def remove_track(self, key: int) -> None:
        kept = np.flatnonzero(self.tracks["key"] != key)
        for array in self._table, self._signatures:
            array[: len(kept)] = array[kept]
        self.tracks = self._table[: len(kept)]

    def predict_tracks(self, elapsed_s: float) -> None:
        predict_azimuths(self.tracks, elapsed_s)

    def rotate_tracks(self, rotation: FloatArray) -> None:
        """Follow the array's own turn, so that the Kalman filters see only the sources' motion."""
        for track in self.tracks:
            rotate_direction(track, rotation)
        self._unapplied_yaw_deg += math.degrees(math.atan2(rotation[1, 0], rotation[0, 0]))
        if step_count := round(self._unapplied_yaw_deg / AZIMUTH_STEP_DEG):
            self._unapplied_yaw_deg -= step_count * AZIMUTH_STEP_DEG
            self._candidates = np.roll(self._candidates, step_count, axis=1)

    def update_tracks(self, votes: DirectionVotes, force: bool) -> StepEvidence:
        """Take one step's votes. `force` lowers the threshold for a new track."""
        self._recent_log_ratios.append(votes.log_ratios)
        tracks, total = self.tracks, votes.log_ratios.sum(axis=0)
        total_peaks, total_indices = find_peaks(tracks, total[None])
        owners = _assign_cells(votes.log_ratios, total, total_peaks, total_indices)
        weights = _make_owner_matrix(len(tracks)).take(owners, axis=1)
        signatures = self._signatures[: len(tracks)]
        is_explained = find_explained_cells(
            signatures, votes.bins, votes.vectors, votes.best_similarities
        )
        weights[-1, is_explained.any(axis=0)] = 0
        sums = weights.dot(votes.log_ratios)
        unclaimed, (peaks, indices) = sums[-1], find_peaks(tracks, sums)
        strongest, leakage = float(peaks.max(initial=0)), np.zeros(AZIMUTH_COUNT, np.float32)
        evidence = peaks - TRACKER.reflection_ratio * strongest
        if strongest:
            row = int(peaks.argmax())
            evidence[row] = strongest - TRACKER.reflection_ratio * np.sort(np.r_[0, 0, peaks])[-2]
            leakage = _predict_leakage(tracks[row], strongest, unclaimed)
            if strongest > SIGNATURES.min_evidence:
                is_own = (owners == row) | (owners >= len(tracks))
                signatures[row] *= math.exp(-STEP_S / SIGNATURES.memory_s)
                update_signature(signatures[row], votes.bins[is_own], votes.vectors[is_own])
        tracks["profile"] += sums[:-1]
        step = StepEvidence()
        for row, track in enumerate(tracks):
            if _test_hold(track, evidence[row]):
                step.evidence[int(track["key"])] = float(evidence[row])
                correct_azimuth(track, sums[row], indices[row])
                correct_elevation(track, *votes.get_elevation_profile(owners == row, indices[row]))
            if step_count := _test_onset(track, evidence[row]):
                step.onsets[int(track["key"])] = _count_onset_frames(step_count)

        _accumulate_candidates(self._candidates, tracks, unclaimed, total, strongest, leakage)
        if (index := _find_candidate(self._candidates, force)) >= 0:
            score, _, step_count, _ = self._candidates[:, index].tolist()
            if not (len(tracks) and _is_alias(tracks[-1], index)):
                step.onsets[self._add_track()] = _count_onset_frames(step_count)
            step.evidence[int(self.tracks[-1]["key"])] = score
            self._place_newest_track(index, votes)
        return step

    def relocate_track(self, key: int, steps: list[DirectionVotes]) -> None:
        """Correct one track from votes that the other tracks do not see."""
        total = np.concatenate([votes.log_ratios for votes in steps]).sum(axis=0)
        row = self.tracks["key"].tolist().index(key)
        track, (peaks, indices) = self.tracks[row], find_peaks(self.tracks, total[None])
        if peaks[row] > TRACKER.hold_threshold:
            correct_azimuth(track, total, indices[row])
        track["velocity_deg_s"] = track["travel_deg"] = 0

    def _add_track(self) -> int:
        key, self._next_key = self._next_key, self._next_key + 1
        self.tracks = self._table[: len(self.tracks) + 1]
        track = self.tracks[-1]
        track["key"], track["age_s"] = key, 0
        track["hold_score"], track["total_evidence"] = TRACKER.hold_threshold, 1
        return key

    def _place_newest_track(self, index: int, votes: DirectionVotes) -> None:
        track = self.tracks[-1]
        track["leakage"] = self._signatures[len(self.tracks) - 1] = 0
        initialize_direction(track, self._candidates[3], index)
        recent = np.concatenate(self._recent_log_ratios)
        track["profile"] = recent[recent[:, index] > TRACKER.claim_threshold].sum(axis=0)
        is_claimed = votes.log_ratios[:, index] > TRACKER.claim_threshold
        correct_elevation(track, *votes.get_elevation_profile(is_claimed, index))
        self.reset_candidates()


def _assign_cells(
    log_ratios: FloatArray, total: FloatArray, peaks: FloatArray, indices: IntArray
) -> IntArray:
    """Each cell's owner: a track's row, then the best other direction, then none.

    `peaks` and `indices` are the tracks' in `total`, the sum of all cells.
    """
    best = total.argmax()
    is_tracked = (((indices - best + 2) % AZIMUTH_COUNT <= 4) & (peaks > 0)).any()
    claims = log_ratios.T.take([*indices, best, best], axis=0)
    claims[-1] = TRACKER.claim_threshold
    if is_tracked:
        claims[-2] = -np.inf
    strongest = claims[np.append(peaks, -np.inf if is_tracked else total[best]).argmax()]
    np.add(strongest, TRACKER.claim_bonus, out=strongest, where=strongest > claims[-1])
    return np.asarray(claims.argmax(axis=0))


def _test_hold(track: TrackRow, evidence: float) -> bool:
    score = math.exp(-STEP_S / TRACKER.hold_memory_s) * track["hold_score"]
    score += evidence - TRACKER.hold_drift
    track["hold_score"] = min(max(score, 0), TRACKER.hold_threshold)
    return bool(score > TRACKER.hold_threshold)


def _test_onset(track: TrackRow, evidence: float) -> int:
    """How many steps ago a sound began, or 0."""
    track["onset_steps"] = track["onset_steps"] + 1 if track["onset_score"] else 1
    track["onset_score"] = max(track["onset_score"] + evidence - TRACKER.onset_drift, 0)
    if track["onset_score"] <= TRACKER.resume_threshold:
        return 0
    track["onset_score"] = 0
    return int(track["onset_steps"])


def _predict_leakage(track: TrackRow, evidence: float, unclaimed: FloatArray) -> FloatArray:
    """Learn from one step, and return the part of `unclaimed` that the track may cause."""
    decay = math.exp(-STEP_S / TRACKER.leakage_memory_s)
    track["leakage"] = decay * track["leakage"] + np.maximum(unclaimed, 0)
    track["total_evidence"] = decay * track["total_evidence"] + evidence
    ratios = TRACKER.leakage_margin / float(track["total_evidence"]) * track["leakage"]
    return np.asarray(evidence * np.maximum(ratios, TRACKER.reflection_ratio))


def _is_alias(track: TrackRow, index: int) -> bool:
    """Whether the track is young, and its own cells also fit the direction at grid `index`."""
    fits = track["profile"][index] > TRACKER.min_alias_ratio * track["profile"].max()
    return bool(fits and track["age_s"] < TRACKER.max_correction_age_s)


def _accumulate_candidates(
    candidates: FloatArray,
    tracks: TrackTable,
    unclaimed: FloatArray,
    total: FloatArray,
    strongest: float,
    leakage: FloatArray,
) -> None:
    onset, masked, onset_steps, recent = (candidates[row] for row in range(4))
    onset_steps[:] = np.where(onset, onset_steps + 1, 1)
    np.maximum(onset + unclaimed - leakage - TRACKER.onset_drift, 0, out=onset)
    floor = np.maximum(leakage, TRACKER.masked_reflection_ratio * strongest)
    masked *= math.exp(-STEP_S / TRACKER.masked_memory_s)
    masked += np.maximum(unclaimed - floor - TRACKER.masked_drift, 0)
    recent *= math.exp(-STEP_S / TRACKER.max_onset_delay_s)
    recent += total
    radii_deg = TRACKER.min_separation_deg + 1.5 * np.sqrt(tracks["azimuth_variance"])
    radii_deg = np.minimum(radii_deg, AZIMUTH_STEP_DEG * (GATE_STEPS - 1.5))
    distances_deg = np.abs(wrap_degrees(AZIMUTHS_DEG[:, None] - tracks["azimuth_deg"]))
    candidates[:2] *= (distances_deg > radii_deg).all(axis=1)


def _find_candidate(candidates: FloatArray, force: bool) -> int:
    """The grid index of a new source, or -1."""
    onset_peak, masked_peak = candidates[:2].max(axis=1).tolist()
    if onset_peak > (TRACKER.forced_track_threshold if force else TRACKER.new_track_threshold):
        return _resolve_alias(candidates[0], candidates[3])
    excess = masked_peak - TRACKER.masked_threshold
    if excess > 0 and excess > TRACKER.masked_over_mean * candidates[1].mean():
        return _resolve_alias(candidates[1], candidates[3])
    return -1


@cache
def _make_owner_matrix(track_count: int) -> FloatArray:
    """(tracks + 1, owners): each track's cells, then unclaimed ones. Ownerless cells are in all."""
    matrix = np.eye(track_count + 1, track_count + 2, dtype=np.float32)
    matrix[:, -1] = 1
    return matrix


def _resolve_alias(scores: FloatArray, total: FloatArray) -> int:
    """Of the directions with a high score, the one that all cells together support best.

    Other tracks may have claimed the low bins, which alone tell an alias from its source.
    """
    is_peak = (total >= np.roll(total, 1)) & (total >= np.roll(total, -1))
    is_candidate = (scores > 0.7 * scores.max()) | (is_peak & (scores > 0.2 * scores.max()))
    return int(np.where(is_candidate, total, -np.inf).argmax())


def _count_onset_frames(step_count: float) -> int:
    return STEP_FRAMES * int(min(step_count, MAX_ONSET_STEPS))
