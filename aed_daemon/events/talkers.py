"""Gives each utterance a `talker_id`, from its voice and its direction. Nothing here is stored.

One utterance seldom proves that two similar voices have changed places, so several assignments of
the recent utterances are kept, as in multiple hypothesis tracking. The most probable one is
published.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from aed_daemon.array_types import FloatArray
from aed_daemon.features.voice import Voice, load_voice_projection
from aed_daemon.protocol.messages import ClassifiedMessage, Event, Track
from aed_daemon.spatial.array_geometry import wrap_degrees


@dataclass(frozen=True)
class TalkerParameters:
    hypothesis_count: int = 16
    # Beyond either limit, the talker who was heard longest ago is forgotten.
    max_talker_count: int = 12
    memory_s: float = 600.0
    # The prior odds of a new talker against one known talker.
    new_talker_odds: float = 0.2
    # A talker who stays is heard within the first angle, or, after a step, within the second.
    direction_std_deg: float = 5.0
    step_std_deg: float = 25.0
    step_probability: float = 0.1
    # The probability of being anywhere grows with the pause, from the first value to the second.
    min_move_probability: float = 0.01
    max_move_probability: float = 0.5
    move_time_s: float = 120.0
    # One talker seldom has two tracks that sound together for longer than this.
    max_overlap_s: float = 0.5
    overlap_odds: float = 1e-6
    # An utterance's variance is any of these multiples, since manner and noise make outliers.
    voice_variance_scales: tuple[float, ...] = (1.3, 2.5, 5.0)
    # Below 1, since the dimensions are not independent in a room that the projection does not know.
    voice_weight: float = 0.8
    voice_drift_variance: float = 0.02
    # An `update` names a talker only with this posterior probability.
    min_update_probability: float = 0.8


TALKERS = TalkerParameters()


class _Talker(NamedTuple):
    key: int  # the id of its first event
    voice_mean: FloatArray
    voice_variances: FloatArray  # of that mean
    last_message: ClassifiedMessage | Track  # has the direction at the end of its last utterance
    stop_s: float


class _Hypothesis(NamedTuple):
    log_probability: float
    talkers: tuple[_Talker, ...]  # in the order in which they last spoke


class TalkerRegistry:
    def __init__(self) -> None:
        self._hypotheses = [_Hypothesis(0.0, ())]
        self._ids_by_key: dict[int, int] = {}
        self._ids = count(1)

    def identify_talker(
        self, message: ClassifiedMessage, voice: Voice, track: Track | None
    ) -> int | None:
        """`track` is the newest state of the message's source. Only an event is remembered."""
        candidates = list(_extend_hypotheses(self._hypotheses, message, voice, track))
        candidates.sort(key=attrgetter("log_probability"), reverse=True)
        peak, key = candidates[0].log_probability, candidates[0].talkers[-1].key
        if isinstance(message, Event):
            self._hypotheses = [
                _Hypothesis(log_probability - peak, talkers)
                for log_probability, talkers in candidates[: TALKERS.hypothesis_count]
            ]
            keys = {talker.key for kept in self._hypotheses for talker in kept.talkers}
            self._ids_by_key = {
                old_key: talker_id
                for old_key, talker_id in self._ids_by_key.items()
                if old_key in keys or old_key > message.id - TALKERS.max_talker_count
            }  # the second condition keeps the ids of events that are still open
        else:
            weights = np.exp([candidate.log_probability - peak for candidate in candidates])
            agrees = [candidate.talkers[-1].key == key for candidate in candidates]
            if np.average(agrees, weights=weights) < TALKERS.min_update_probability:
                return None
        if key not in self._ids_by_key:
            self._ids_by_key[key] = next(self._ids)
        return self._ids_by_key[key]


def _extend_hypotheses(
    hypotheses: list[_Hypothesis], message: ClassifiedMessage, voice: Voice, track: Track | None
) -> Iterator[_Hypothesis]:
    """Each one's successor for each talker who may have spoken `message`, a new one included."""
    prior_variances = load_voice_projection().between_variances
    new_talker = _Talker(message.id, np.zeros_like(prior_variances), prior_variances, message, 0)
    # The hypotheses share most of their talkers, so all are scored once, in one batch.
    unique = {id(talker): talker for hypothesis in hypotheses for talker in hypothesis.talkers}
    unique[id(new_talker)] = new_talker
    updates = dict(zip(unique, _add_voice([*unique.values()], message, voice, track), strict=True))
    for log_probability, known in hypotheses:
        recent = known[-TALKERS.max_talker_count :]
        talkers = [talker for talker in recent if message.onset - talker.stop_s < TALKERS.memory_s]
        odds = [_compute_direction_odds(talkers[index:], message) for index in range(len(talkers))]
        odds.append(TALKERS.new_talker_odds)
        for talker, prior in zip([*talkers, new_talker], odds, strict=True):
            score, updated = updates[id(talker)]
            others = (other for other in talkers if other is not talker)
            yield _Hypothesis(log_probability + math.log(prior) + score, (*others, updated))


def _add_voice(
    talkers: list[_Talker], message: ClassifiedMessage, voice: Voice, track: Track | None
) -> Iterator[tuple[float, _Talker]]:
    """For each talker, the weighted log-likelihood of `voice`, and the state after it."""
    stop_s = message.offset if isinstance(message, Event) else message.stream_time
    last_message = track if track and track.stream_time > message.onset else message
    means: FloatArray = np.array([talker.voice_mean for talker in talkers])
    mean_variances: FloatArray = np.array([talker.voice_variances for talker in talkers])
    errors = voice.embedding - means
    # (scales, talkers, dimensions)
    variances = np.stack(
        [mean_variances + voice.variance * scale for scale in TALKERS.voice_variance_scales]
    )
    scores = -0.5 * (errors**2 / variances + np.log(variances)).sum(axis=2)
    gains = mean_variances / variances[scores.argmax(axis=0), np.arange(len(talkers))]
    new_means = means + gains * errors
    new_variances = (1 - gains) * mean_variances + TALKERS.voice_drift_variance
    for index, score in enumerate(np.logaddexp.reduce(scores).tolist()):
        state = new_means[index], new_variances[index], last_message, stop_s
        yield TALKERS.voice_weight * score, _Talker(talkers[index].key, *state)


def _compute_direction_odds(talkers: list[_Talker], message: ClassifiedMessage) -> float:
    """The likelihood of the message's direction for `talkers[0]`, over that for a new talker.

    The other `talkers` have spoken since.
    """
    talker, *later_talkers = talkers
    if (angle_deg := _measure_angle_deg(talker.last_message, message)) is None:
        return 1.0
    pause_s = message.onset - talker.stop_s
    if message.track_id is not None and message.track_id == talker.last_message.track_id:
        angle_deg = min(angle_deg, TALKERS.direction_std_deg)  # the track has followed a walk
    elif pause_s < -TALKERS.max_overlap_s:
        return TALKERS.overlap_odds
    distances_deg = (
        _measure_angle_deg(talker.last_message, other.last_message) for other in later_talkers
    )
    is_displaced = any(
        distance_deg is not None and distance_deg < 2 * TALKERS.direction_std_deg
        for distance_deg in distances_deg
    )
    fraction = 1.0 if is_displaced else 1 - math.exp(-max(pause_s, 0) / TALKERS.move_time_s)
    move_probability = max(fraction * TALKERS.max_move_probability, TALKERS.min_move_probability)
    density = sum(
        weight * math.exp(-0.5 * (angle_deg / std_deg) ** 2) / (std_deg * math.sqrt(2 * math.pi))
        for weight, std_deg in (
            (1 - TALKERS.step_probability, TALKERS.direction_std_deg),
            (TALKERS.step_probability, TALKERS.step_std_deg),
        )
    )
    return move_probability + (1 - move_probability) * 360 * density


def _measure_angle_deg(
    first: ClassifiedMessage | Track, second: ClassifiedMessage | Track
) -> float | None:
    """In the world if both have a direction there, and else relative to the array."""
    for name in ("world_azimuth_deg", "azimuth_deg", "cone_deg"):
        angles_deg = getattr(first, name), getattr(second, name)
        if None not in angles_deg:
            return abs(float(wrap_degrees(angles_deg[0] - angles_deg[1])))
    return None
