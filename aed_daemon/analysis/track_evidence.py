"""The classes that each source has shown recently, as a prior for its next sound."""

import math
from dataclasses import dataclass

import numpy as np

from aed_daemon.array_types import FloatArray
from aed_daemon.classification.model import Model, Prediction
from aed_daemon.config.schema import ClassifierSettings
from aed_daemon.dsp.segment import Segment
from aed_daemon.events.decision import Decision

# A class that has just sounded for certain adds this to its log-odds. It settles a doubtful sound,
# and cannot overrule a clear one.
PRIOR_LOGIT = 2.5
# The time constant of the evidence, and the age at which it is dropped.
DECAY_S, MAX_AGE_S = 2.0, 10.0


@dataclass(frozen=True)
class _Evidence:
    model: Model
    presence: FloatArray  # (classes,)
    end_s: float


class TrackEvidence:
    """Takes the decisions in order, from one thread. Without a geometry, all are of one track."""

    def __init__(self) -> None:
        self._by_track: dict[int | None, _Evidence] = {}

    def classify_segment(
        self, decision: Decision, segment: Segment, model: Model, settings: ClassifierSettings
    ) -> Prediction:
        has_directions = bool(decision.mixture and decision.mixture.geometry)
        key, now_s = decision.track_id if has_directions else None, decision.decided_s
        earlier = self._by_track.get(key)
        recent: FloatArray = np.zeros(1)
        if earlier and earlier.model is model:
            pause_s = max(segment.onset_s - earlier.end_s, 0)
            recent = earlier.presence * math.exp(-pause_s / DECAY_S)
            prediction = model.classify_segment(
                segment, settings, decision.label, PRIOR_LOGIT * recent
            )
        else:
            prediction = model.classify_segment(segment, settings, decision.label)
        is_anonymous = has_directions and key is None
        if prediction.presence is not None and segment.is_complete and not is_anonymous:
            # The segment's own probabilities, so that a prior cannot sustain itself.
            decayed = recent * math.exp(-segment.duration_s / DECAY_S)
            presence, end_s = (
                np.maximum(decayed, prediction.presence),
                segment.onset_s + segment.duration_s,
            )
            self._by_track = {
                track_id: evidence
                for track_id, evidence in self._by_track.items()
                if now_s - evidence.end_s < MAX_AGE_S
            } | {key: _Evidence(model, presence, end_s)}
        return prediction
