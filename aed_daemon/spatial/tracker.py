"""Source tracking from direction votes, with CUSUM tests for the start and the end of sounds.

Each track claims the bins that its direction explains. Only the remaining bins can start a new
track, so sidelobes and aliases of a known source cannot. A reflection arrives with its source, so
each direction's evidence is reduced by a fraction of the strongest other track's. That fraction is
learnt for each track, since walls and the array's own housing put its energy in fixed directions.
"""

import math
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
    DirectionVotes,
)
from aed_daemon.spatial.kalman_state import (
    GATE_STEPS,
    MOTION,
    KalmanState,
    estimate_peak_variance,
)

STEP_S = STEP_FRAMES * HOP_S


@dataclass(frozen=True)
class TrackerParameters:
    """Evidence is a log-likelihood ratio in nats; drifts are in nats for each step.

    The values were fitted together on simulated rooms, measured responses and real recordings.
    """

    max_track_count: int = 8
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
    # The frame in which a click starts is cut off, and can favour a mirror direction. A track
    # this young moves to a direction with this many times its evidence.
    max_correction_age_s: float = 0.09
    correction_ratio: float = 4.0
    min_correction_evidence: float = 10.5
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


@dataclass(slots=True)
class TrackEvidence:
    """The state of one track's sequential tests."""

    age_s: float = 0.0
    hold_score: float = TRACKER.hold_threshold
    onset_score: float = 0.0
    onset_steps: int = 0  # for how long `onset_score` has been above zero
    # Leaky sums of the unclaimed evidence for each azimuth, and of the track's own evidence.
    leakage: FloatArray | float = 0.0
    total: float = 1.0

    def test_hold(self, evidence: float) -> bool:
        score = math.exp(-STEP_S / TRACKER.hold_memory_s) * self.hold_score
        score += evidence - TRACKER.hold_drift
        self.hold_score = min(max(score, 0), TRACKER.hold_threshold)
        return score > TRACKER.hold_threshold

    def test_onset(self, evidence: float) -> int:
        """How many steps ago a sound began, or 0."""
        self.onset_steps = self.onset_steps + 1 if self.onset_score else 1
        self.onset_score = max(self.onset_score + evidence - TRACKER.onset_drift, 0)
        if self.onset_score <= TRACKER.resume_threshold:
            return 0
        self.onset_score = 0
        return self.onset_steps

    def predict_leakage(self, evidence: float, unclaimed: FloatArray) -> FloatArray:
        """Learn from one step, and return the part of `unclaimed` that the track may cause."""
        decay = math.exp(-STEP_S / TRACKER.leakage_memory_s)
        self.leakage = decay * self.leakage + np.maximum(unclaimed, 0)
        self.total = decay * self.total + evidence
        expected = TRACKER.leakage_margin * evidence / self.total * self.leakage
        return np.maximum(expected, TRACKER.reflection_ratio * evidence)


@dataclass(frozen=True)
class StepEvidence:
    """What one step showed, by key."""

    evidence: dict[int, float] = field(default_factory=dict)  # of the tracks that sound
    onsets: dict[int, int] = field(default_factory=dict)  # how many STFT frames ago a sound began


class DirectionTracker:
    """Its tracks have keys, which are not the public track ids."""

    def __init__(self) -> None:
        self._next_key = 0
        self.tracks: dict[int, KalmanState] = {}
        self._tests: dict[int, TrackEvidence] = {}
        self._unapplied_yaw_deg = 0.0  # the part of a turn that is less than a grid step
        self.reset_candidates()

    def reset_candidates(self) -> None:
        """Forget the evidence for onsets."""
        for test in self._tests.values():
            test.onset_score = 0
        # For each azimuth: the two tests for a new track, the steps for which the first has been
        # above zero, and the leaky sum of all bins' evidence.
        self._candidates = np.zeros((4, AZIMUTH_COUNT), np.float32)

    def remove_track(self, key: int) -> None:
        self.tracks.pop(key, None)
        self._tests.pop(key, None)

    def predict_tracks(self, elapsed_s: float) -> None:
        for key, track in self.tracks.items():
            track.predict_azimuth(elapsed_s)
            self._tests[key].age_s += elapsed_s

    def rotate_tracks(self, rotation: FloatArray) -> None:
        """Follow the array's own turn, so that the Kalman filters see only the sources' motion."""
        for track in self.tracks.values():
            track.rotate_direction(rotation)
        self._unapplied_yaw_deg += math.degrees(math.atan2(rotation[1, 0], rotation[0, 0]))
        if step_count := round(self._unapplied_yaw_deg / AZIMUTH_STEP_DEG):
            self._unapplied_yaw_deg -= step_count * AZIMUTH_STEP_DEG
            self._candidates = np.roll(self._candidates, step_count, axis=1)

    def update_tracks(self, votes: DirectionVotes, force: bool) -> StepEvidence:
        """Take one step's votes. `force` lowers the threshold for a new track."""
        log_ratios = votes.log_ratios
        observations, total = StepEvidence(), log_ratios.sum(axis=0)
        owners = self._assign_bins(log_ratios, total.tolist())
        sums = _make_owner_matrix(len(self.tracks)).take(owners, axis=1).dot(log_ratios)
        unclaimed, track_sums = sums[-1], sums[:-1].tolist()
        leakage: FloatArray | float = 0.0
        peaks = list(map(KalmanState.find_peak, self.tracks.values(), track_sums, strict=True))
        strongest, second, *_ = sorted([0.0, 0.0, *(peak[0] for peak in peaks)], reverse=True)
        for row, (key, track) in enumerate(self.tracks.items()):
            (evidence, index), test = peaks[row], self._tests[key]
            if is_strongest := evidence == strongest > 0:
                leakage = test.predict_leakage(evidence, unclaimed)
            evidence -= TRACKER.reflection_ratio * (second if is_strongest else strongest)
            if test.test_hold(evidence):
                observations.evidence[key] = evidence
                track.correct_azimuth(track_sums[row], index)
                track.correct_elevation(*votes.get_elevation_profile(owners == row, index))
            if onset_steps := test.test_onset(evidence):
                observations.onsets[key] = _count_onset_frames(onset_steps)

        self._accumulate_candidates(unclaimed, total, strongest, leakage)
        candidate = self._find_candidate(force)
        tentative_keys = [
            key for key, test in self._tests.items() if test.age_s < TRACKER.max_correction_age_s
        ]
        threshold = max(TRACKER.correction_ratio * strongest, TRACKER.min_correction_evidence)
        if tentative_keys:  # Against all bins, since an alias may have claimed the track's own.
            threshold = max(
                threshold, 2 * self.tracks[tentative_keys[-1]].find_peak(total.tolist())[0]
            )
        if tentative_keys and unclaimed.max() > threshold:
            observations.evidence[tentative_keys[-1]] = float(unclaimed.max())
            self._start_track(tentative_keys[-1], int(unclaimed.argmax()), votes)
        elif candidate is not None and len(self.tracks) < TRACKER.max_track_count:
            key, self._next_key = self._next_key, self._next_key + 1
            score, _, step_count, _ = self._candidates[:, candidate].tolist()
            observations.evidence[key] = score
            observations.onsets[key] = _count_onset_frames(step_count)
            self._start_track(key, candidate, votes)
        return observations

    def relocate_track(self, track: KalmanState, steps: list[DirectionVotes]) -> None:
        """Correct one track from votes that the other tracks do not see."""
        total = np.concatenate([votes.log_ratios for votes in steps]).sum(axis=0).tolist()
        evidence, index = track.find_peak(total)
        if evidence > TRACKER.hold_threshold:
            track.correct_azimuth(total, index)
        track.velocity_deg_s = 0

    def _assign_bins(self, log_ratios: FloatArray, total: list[float]) -> IntArray:
        """Each bin's owner: a track's row, then the best other direction, then none."""
        peaks = [track.find_peak(total) for track in self.tracks.values()]
        best = total.index(max(total))
        is_tracked = any((index - best + 2) % AZIMUTH_COUNT <= 4 for _, index in peaks)
        peaks.append((-math.inf if is_tracked else total[best], best))
        claims = log_ratios.T.take([*(index for _, index in peaks), best], axis=0)
        claims[-1] = TRACKER.claim_threshold
        if is_tracked:
            claims[-2] = -np.inf
        strongest = claims[peaks.index(max(peaks))]
        np.add(strongest, TRACKER.claim_bonus, out=strongest, where=strongest > claims[-1])
        return np.asarray(claims.argmax(axis=0))

    def _accumulate_candidates(
        self,
        unclaimed: FloatArray,
        total: FloatArray,
        strongest: float,
        leakage: FloatArray | float,
    ) -> None:
        candidates = self._candidates
        onset, masked, onset_steps, recent = (candidates[row] for row in range(4))
        onset_steps[:] = np.where(onset, onset_steps + 1, 1)
        np.maximum(onset + unclaimed - leakage - TRACKER.onset_drift, 0, out=onset)
        floor = np.maximum(leakage, TRACKER.masked_reflection_ratio * strongest)
        masked *= math.exp(-STEP_S / TRACKER.masked_memory_s)
        masked += np.maximum(unclaimed - floor - TRACKER.masked_drift, 0)
        recent *= math.exp(-STEP_S / TRACKER.max_onset_delay_s)
        recent += total
        for track in self.tracks.values():
            radius_deg = TRACKER.min_separation_deg + 1.5 * math.sqrt(track.azimuth_variance)
            radius_deg = min(radius_deg, AZIMUTH_STEP_DEG * (GATE_STEPS - 1.5))
            first = math.ceil((track.azimuth_deg - radius_deg) / AZIMUTH_STEP_DEG)
            last = math.floor((track.azimuth_deg + radius_deg) / AZIMUTH_STEP_DEG)
            start = first % AZIMUTH_COUNT
            stop = start + last + 1 - first
            candidates[:2, start:stop] = candidates[:2, : max(stop - AZIMUTH_COUNT, 0)] = 0

    def _find_candidate(self, force: bool) -> int | None:
        """The grid index of a new source, if there is one."""
        candidates = self._candidates
        onset_peak, masked_peak = candidates[:2].max(axis=1).tolist()
        if onset_peak > (TRACKER.forced_track_threshold if force else TRACKER.new_track_threshold):
            return _resolve_alias(candidates[0], candidates[3])
        excess = masked_peak - TRACKER.masked_threshold
        if excess > 0 and excess > TRACKER.masked_over_mean * candidates[1].mean():
            return _resolve_alias(candidates[1], candidates[3])
        return None

    def _start_track(self, key: int, index: int, votes: DirectionVotes) -> None:
        """Create the track at grid `index`, or move it there."""
        azimuth_deg = wrap_degrees(float(AZIMUTH_STEP_DEG * index))
        variance = min(
            estimate_peak_variance(self._candidates[3].tolist(), index), MOTION.max_std_deg**2
        )
        track = self.tracks.setdefault(key, KalmanState(azimuth_deg, variance))
        track.azimuth_deg, track.azimuth_variance = azimuth_deg, variance
        track.velocity_deg_s, track.elevation_scores = 0, []
        self._tests.setdefault(key, TrackEvidence()).leakage = 0
        is_claimed = votes.log_ratios[:, index] > TRACKER.claim_threshold
        track.correct_elevation(*votes.get_elevation_profile(is_claimed, index))
        self.reset_candidates()


@cache
def _make_owner_matrix(track_count: int) -> FloatArray:
    """(tracks + 1, owners): each track's bins, then unclaimed ones. Ownerless bins are in all."""
    matrix = np.eye(track_count + 1, track_count + 2, dtype=np.float32)
    matrix[:, -1] = 1
    return matrix


def _resolve_alias(scores: FloatArray, total: FloatArray) -> int:
    """Of the directions with a high score, the one that all bins together support best.

    Other tracks may have claimed the low bins, which alone tell an alias from its source.
    """
    is_peak = (total >= np.roll(total, 1)) & (total >= np.roll(total, -1))
    is_candidate = (scores > 0.7 * scores.max()) | (is_peak & (scores > 0.2 * scores.max()))
    return int(np.where(is_candidate, total, -np.inf).argmax())


def _count_onset_frames(step_count: float) -> int:
    return STEP_FRAMES * int(min(step_count, TRACKER.max_onset_delay_s / STEP_S + 1))
