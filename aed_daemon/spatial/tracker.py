"""Source tracking from direction votes, with CUSUM tests for the start and the end of sounds.

Each track claims the cells that its direction or its signature explains. Only the remaining cells
can start a new track, so sidelobes, aliases and early reflections of a known source cannot. Late
reflections fit no signature, so each direction's evidence is also reduced by a fraction of the
strongest track's.
"""

import math
from collections import deque
from dataclasses import dataclass, field

import numpy as np

from aed_daemon.array_types import FloatArray, IntArray
from aed_daemon.compilation import require_compiled
from aed_daemon.dsp.stft import HOP_S
from aed_daemon.frontend.frames import STEP_FRAMES
from aed_daemon.spatial.direction_votes import AZIMUTH_COUNT, AZIMUTH_STEP_DEG, DirectionVotes
from aed_daemon.spatial.kalman_state import GATE_STEPS, KalmanState
from aed_daemon.spatial.signatures import SIGNATURES, Signature

require_compiled(__file__)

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
    # A tone, or the cut-off frame in which a click starts, can favour an alias. A track this new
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


class DirectionTrack(KalmanState):
    """With the state of its sequential tests. Its `key` is not the public track id."""

    def __init__(self, key: int) -> None:
        super().__init__()
        self.key, self.hold_score, self.onset_score = key, TRACKER.hold_threshold, 0.0
        self.onset_steps = 0  # for how long `onset_score` has been above zero
        self.profile: FloatArray = np.zeros(AZIMUTH_COUNT, np.float32)  # of all its cells so far
        # Leaky sums of the unclaimed evidence for each azimuth, and of the track's own evidence.
        self.leakage: FloatArray = np.zeros(AZIMUTH_COUNT, np.float32)
        self.total_evidence = 1.0
        self.signature = Signature(0)
        self.peak, self.peak_index = 0.0, 0  # in the current step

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

    def predict_leakage(self, unclaimed: FloatArray, out: FloatArray) -> None:
        """Learn from one step, and give the part of `unclaimed` that the track may cause."""
        decay, min_ratio = math.exp(-STEP_S / TRACKER.leakage_memory_s), TRACKER.reflection_ratio
        self.total_evidence = decay * self.total_evidence + self.peak
        scale = TRACKER.leakage_margin / self.total_evidence
        for azimuth in range(out.shape[0]):
            self.leakage[azimuth] = decay * self.leakage[azimuth] + max(unclaimed[azimuth], 0)
            out[azimuth] = self.peak * max(scale * self.leakage[azimuth], min_ratio)

    def has_alias(self, index: int) -> bool:
        """Whether the track is new, and its own cells also fit the direction at grid `index`."""
        fits = self.profile[index] > TRACKER.min_alias_ratio * np.max(self.profile)
        return bool(fits and self.age_s < TRACKER.max_correction_age_s)


@dataclass(frozen=True)
class StepEvidence:
    """What one step showed, by key."""

    evidence: dict[int, float] = field(default_factory=dict)  # of the tracks that sound
    onsets: dict[int, int] = field(default_factory=dict)  # how many STFT frames ago a sound began


class DirectionTracker:
    def __init__(self) -> None:
        self._next_key = self._channel_count = 0
        self.tracks: list[DirectionTrack] = []  # the newest last
        # For each azimuth: the two tests for a new track, the steps for which the first has been
        # above zero, and the leaky sum of all cells' evidence.
        self._candidates: FloatArray = np.zeros((4, AZIMUTH_COUNT), np.float32)
        self._recent_log_ratios: deque[FloatArray] = deque(maxlen=MAX_ONSET_STEPS)
        self._unapplied_yaw_deg = 0.0  # the part of a turn that is less than a grid step
        # Of the current step, for each azimuth: the evidence of all cells, that of each track's
        # cells and then of the unclaimed ones, and the strongest track's leakage.
        self._total: FloatArray = np.zeros(AZIMUTH_COUNT, np.float32)
        self._sums: FloatArray = np.zeros((TRACKER.max_track_count + 1, AZIMUTH_COUNT), np.float32)
        self._leakage: FloatArray = np.zeros(AZIMUTH_COUNT, np.float32)

    def set_channel_count(self, channel_count: int) -> None:
        """Forget what was learnt with another geometry."""
        self._channel_count = channel_count
        for track in self.tracks:
            track.signature, track.elevation_scores[:] = Signature(channel_count), 0

    def reset_candidates(self) -> None:
        """Forget the evidence for onsets."""
        self._candidates[:, :] = 0
        for track in self.tracks:
            track.onset_score = 0

    def remove_track(self, key: int) -> None:
        self.tracks = [track for track in self.tracks if track.key != key]

    def predict_tracks(self, elapsed_s: float) -> None:
        for track in self.tracks:
            track.is_crossing = any([track.is_passing(other) for other in self.tracks])  # noqa: C419
        for track in self.tracks:
            track.predict_azimuth(elapsed_s)

    def rotate_tracks(self, rotation: FloatArray) -> None:
        """Follow the array's own turn, so that the Kalman filters see only the sources' motion."""
        for track in self.tracks:
            track.rotate_direction(rotation)
        self._unapplied_yaw_deg += math.degrees(math.atan2(rotation[1, 0], rotation[0, 0]))
        if step_count := round(self._unapplied_yaw_deg / AZIMUTH_STEP_DEG):
            self._unapplied_yaw_deg -= step_count * AZIMUTH_STEP_DEG
            self._candidates = np.roll(self._candidates, step_count, axis=1)

    def update_tracks(self, votes: DirectionVotes, force: bool) -> StepEvidence:
        """Take one step's votes. `force` lowers the threshold for a new track."""
        assert votes.vectors.shape[1] == self._channel_count
        assert len(self.tracks) < self._sums.shape[0]
        self._recent_log_ratios.append(votes.log_ratios)
        owners, step = self._assign_cells(votes.log_ratios), StepEvidence()
        unclaimed = self._sum_cells(votes, owners)
        strongest, second, strongest_row = 0.0, 0.0, -1
        for row, track in enumerate(self.tracks):
            track.peak, track.peak_index = track.find_peak(self._sums[row])
            if track.peak > strongest:
                strongest, second, strongest_row = track.peak, strongest, row
            else:
                second = max(second, track.peak)
        self._leakage[:] = 0
        for row, track in enumerate(self.tracks):
            if row == strongest_row:
                track.predict_leakage(unclaimed, self._leakage)
                self._learn_signature(track, row, votes, owners)
            rival = second if row == strongest_row else strongest
            evidence = track.peak - TRACKER.reflection_ratio * rival
            if track.test_hold(evidence):
                step.evidence[track.key] = evidence
                track.correct_azimuth(self._sums[row], track.peak_index)
                similarities = votes.similarities[:, :, track.peak_index]
                track.correct_elevation(similarities, owners, row, votes.elevations_deg)
            if step_count := track.test_onset(evidence):
                step.onsets[track.key] = _count_onset_frames(step_count)
        self._accumulate_candidates(unclaimed, strongest)
        if (index := self._find_candidate(force)) >= 0:
            self._start_track(index, votes, step)
        return step

    def relocate_track(self, key: int, steps: list[DirectionVotes]) -> None:
        """Correct one track from votes that the other tracks do not see."""
        total = np.concatenate([votes.log_ratios for votes in steps]).sum(axis=0)
        [track] = [track for track in self.tracks if track.key == key]
        peak, index = track.find_peak(total)
        if peak > TRACKER.hold_threshold:
            track.correct_azimuth(total, index)
        track.velocity_deg_s = track.travel_deg = 0

    def _assign_cells(self, log_ratios: FloatArray) -> IntArray:
        """Each cell's owner: a track's row, then the best other direction, then none."""
        total, count, track_count = self._total, log_ratios.shape[1], len(self.tracks)
        total[:] = 0
        for cell in range(log_ratios.shape[0]):
            for azimuth in range(count):
                total[azimuth] += log_ratios[cell, azimuth]
        best = _find_maximum(total)
        indices: IntArray = np.full(track_count + 1, best)
        strongest, strongest_row, is_tracked = -math.inf, -1, False
        for row, track in enumerate(self.tracks):
            peak, indices[row] = track.find_peak(total)
            is_tracked |= peak > 0 and (indices[row] - best + 2 + count) % count <= 4
            if peak > strongest:
                strongest, strongest_row = peak, row
        if not is_tracked and total[best] > strongest:
            strongest_row = track_count
        threshold, bonus = TRACKER.claim_threshold, TRACKER.claim_bonus
        owners: IntArray = np.full(log_ratios.shape[0], track_count + 1)
        for cell in range(log_ratios.shape[0]):
            best_claim = threshold
            for row in range(track_count if is_tracked else track_count + 1):
                claim = log_ratios[cell, indices[row]]
                if row == strongest_row and claim > threshold:
                    claim += bonus
                if claim > best_claim:
                    best_claim, owners[cell] = claim, row
        return owners

    def _sum_cells(self, votes: DirectionVotes, owners: IntArray) -> FloatArray:
        """Fill `_sums`, and return the row of the cells that no track or signature claims.

        A cell with no owner counts in each row.
        """
        log_ratios, vectors, bins = votes.log_ratios, votes.vectors, votes.bins
        sums, track_count, similarities = self._sums, len(self.tracks), votes.best_similarities
        sums[: track_count + 1, :] = 0
        for cell in range(owners.shape[0]):
            row_count = track_count + 1
            for track in self.tracks:
                if track.signature.explains_cell(vectors, cell, bins[cell], similarities[cell]):
                    row_count = track_count
            for row in range(row_count):
                if owners[cell] == row or owners[cell] > track_count:
                    for azimuth in range(sums.shape[1]):
                        sums[row, azimuth] += log_ratios[cell, azimuth]
        for row, track in enumerate(self.tracks):
            for azimuth in range(sums.shape[1]):
                track.profile[azimuth] += sums[row, azimuth]
        return sums[track_count, :]

    def _learn_signature(
        self, track: DirectionTrack, row: int, votes: DirectionVotes, owners: IntArray
    ) -> None:
        if track.peak > SIGNATURES.min_evidence:
            vectors, bins = votes.vectors, votes.bins
            track.signature.decay_rows(STEP_S)
            for cell in range(owners.shape[0]):
                if owners[cell] == row or owners[cell] >= len(self.tracks):
                    track.signature.add_cell(vectors, cell, bins[cell])

    def _accumulate_candidates(self, unclaimed: FloatArray, strongest: float) -> None:
        onset, masked = self._candidates[0], self._candidates[1]
        onset_steps, recent = self._candidates[2], self._candidates[3]
        count = onset.shape[0]
        onset_drift, masked_drift = TRACKER.onset_drift, TRACKER.masked_drift
        masked_decay = math.exp(-STEP_S / TRACKER.masked_memory_s)
        recent_decay = math.exp(-STEP_S / TRACKER.max_onset_delay_s)
        floor = TRACKER.masked_reflection_ratio * strongest
        for azimuth in range(count):
            evidence, leakage = unclaimed[azimuth], self._leakage[azimuth]
            onset_steps[azimuth] = onset_steps[azimuth] + 1 if onset[azimuth] else 1
            onset[azimuth] = max(onset[azimuth] + evidence - leakage - onset_drift, 0)
            masked[azimuth] *= masked_decay
            masked[azimuth] += max(evidence - max(leakage, floor) - masked_drift, 0)
            recent[azimuth] = recent_decay * recent[azimuth] + self._total[azimuth]
        for track in self.tracks:
            radius_deg = TRACKER.min_separation_deg + 1.5 * math.sqrt(track.azimuth_variance)
            radius_deg = min(radius_deg, AZIMUTH_STEP_DEG * (GATE_STEPS - 1.5))
            first = math.ceil((track.azimuth_deg - radius_deg) / AZIMUTH_STEP_DEG)
            last = math.floor((track.azimuth_deg + radius_deg) / AZIMUTH_STEP_DEG)
            for azimuth in range(first + count, last + count + 1):
                onset[azimuth % count] = masked[azimuth % count] = 0

    def _find_candidate(self, force: bool) -> int:
        """The grid index of a new source, or -1."""
        onset, masked = self._candidates[0], self._candidates[1]
        threshold = TRACKER.forced_track_threshold if force else TRACKER.new_track_threshold
        if onset[_find_maximum(onset)] > threshold:
            return _resolve_alias(np.asarray(onset), np.asarray(self._candidates[3]))
        excess = masked[_find_maximum(masked)] - TRACKER.masked_threshold
        if excess > 0 and excess > TRACKER.masked_over_mean * np.mean(masked):
            return _resolve_alias(np.asarray(masked), np.asarray(self._candidates[3]))
        return -1

    def _start_track(self, index: int, votes: DirectionVotes, step: StepEvidence) -> None:
        """Add a track at grid `index`, or move the newest one there from its alias."""
        track = self.tracks[len(self.tracks) - 1] if self.tracks else None
        if track is None or not track.has_alias(index):
            track, self._next_key = DirectionTrack(self._next_key), self._next_key + 1
            self.tracks.append(track)
            step.onsets[track.key] = _count_onset_frames(self._candidates[2, index])
        step.evidence[track.key] = self._candidates[0, index]
        track.signature, track.leakage[:] = Signature(self._channel_count), 0
        track.initialize_direction(self._candidates[3], index)
        recent = np.concatenate(self._recent_log_ratios)
        track.profile = recent[recent[:, index] > TRACKER.claim_threshold].sum(axis=0)
        owners = np.where(votes.log_ratios[:, index] > TRACKER.claim_threshold, 0, 1)
        track.correct_elevation(votes.similarities[:, :, index], owners, 0, votes.elevations_deg)
        self.reset_candidates()


def _find_maximum(values: FloatArray) -> int:
    """The index of the first maximum."""
    best = 0
    for index in range(values.shape[0]):
        if values[index] > values[best]:
            best = index
    return best


def _resolve_alias(scores: FloatArray, total: FloatArray) -> int:
    """Of the directions with a high score, the one that all cells together support best.

    Other tracks may have claimed the low bins, which alone tell an alias from its source.
    """
    is_peak = (total >= np.roll(total, 1)) & (total >= np.roll(total, -1))
    is_candidate = (scores > 0.7 * scores.max()) | (is_peak & (scores > 0.2 * scores.max()))
    return int(np.where(is_candidate, total, -np.inf).argmax())


def _count_onset_frames(step_count: float) -> int:
    return STEP_FRAMES * int(min(step_count, MAX_ONSET_STEPS))
