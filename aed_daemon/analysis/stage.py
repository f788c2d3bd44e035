"""Per-event analysis: classification, localization and level measurement of one segment."""

import math
from collections.abc import Callable
from typing import Any, Literal

from aed_daemon.analysis.alarm_evidence import classify_alarm
from aed_daemon.analysis.levels import NO_SOUND_SNR_DB, estimate_signal_power
from aed_daemon.analysis.track_evidence import TrackEvidence
from aed_daemon.classification.model import Model, Prediction
from aed_daemon.config.schema import Settings
from aed_daemon.dsp.segment import Segment
from aed_daemon.dsp.stft import HOP_S, db_to_power, power_to_db
from aed_daemon.events.decision import INITIAL_SOURCE_ID, Decision, KnownSound, SourceUpdate
from aed_daemon.protocol.messages import UNKNOWN_LABEL, Event, Onset, Update
from aed_daemon.spatial.array_geometry import compute_azimuths_deg
from aed_daemon.spatial.array_rotation import compute_world_fields
from aed_daemon.spatial.separation import Mixture
from aed_daemon.spatial.srp import Direction, estimate_direction

type AnalysisStage = Literal["separation", "classification", "localization", "level measurement"]
type FailureHandler = Callable[[AnalysisStage, Exception], None]
type MessageFields = dict[str, Any]

# What runs at the start is nearly always the robot's own fans, so a label needs more evidence.
# Other classes do not last, or can resemble a fan: a vacuum cleaner, or a taught hiss.
MIN_INITIAL_SOURCE_CONFIDENCE = 0.7
INITIAL_SOURCE_LABELS = ("blender", "frying", "shaver", "water")

NO_PREDICTION = Prediction(UNKNOWN_LABEL, 0.0, {})
FAILED_PREDICTION = Prediction(UNKNOWN_LABEL, 0.0, {}, unknown_reason="the classifier failed")
NO_DIRECTION: MessageFields = dict.fromkeys(
    ("azimuth_deg", "elevation_deg", "cone_deg", "direction_confidence")
)
NO_LEVELS: MessageFields = {"level_db": power_to_db(0), "snr_db": 0.0}
NO_ACTIVITY: MessageFields = {"impulsive": False, "channels": []}


def analyze_segment(
    decision: Decision,
    model: Model | None,
    settings: Settings,
    on_failure: FailureHandler | None = None,
    skip_reason: str | None = None,
    evidence: TrackEvidence | None = None,
) -> Onset | Update | Event:
    """Build the message for `decision`. Without a model, the label is `unknown`.

    A stage that raises is reported to `on_failure` and leaves only its own fields empty.
    Without `on_failure`, the exception propagates. With a `skip_reason`, such as overload, nothing
    is separated, classified or localized: the direction is then the tracker's. `evidence` carries
    the context from one decision of a stream to the next.
    """

    def run_stage[T](stage: AnalysisStage, compute_result: Callable[[], T], fallback: T) -> T:
        try:
            return compute_result()
        except Exception as error:
            if on_failure is None:
                raise
            on_failure(stage, error)
            return fallback

    fields: MessageFields = {
        "id": decision.id,
        "track_id": decision.track_id,
        "onset": round(decision.onset_s, 6),
        "stream_time": math.ceil(decision.decided_s * 1e6) / 1e6,
    }
    if (mixture := decision.mixture) is None:
        return Onset(**fields)
    prediction, segment, known = NO_PREDICTION, mixture.segment, decision.known_sound
    if skip_reason and not known:
        known = KnownSound(UNKNOWN_LABEL, 0.0, _get_tracked_direction(mixture), skip_reason)
    if known:
        prediction = Prediction(known.label, known.confidence, {}, known.unknown_reason)
        if model and not skip_reason and (alarm := known.alarm_evidence):
            prediction = run_stage(
                "classification",
                lambda: classify_alarm(*alarm, model, settings.classifier),
                prediction,
            )
    elif model:
        segment = run_stage("separation", lambda: mixture.target_segment, segment)
        prediction = run_stage(
            "classification",
            lambda: (evidence or TrackEvidence()).classify_segment(
                decision, segment, model, settings.classifier
            ),
            FAILED_PREDICTION,
        )
    label = prediction.label
    fields |= {"label": label, "confidence": round(prediction.confidence, 4)}
    fields["other_labels"] = prediction.other_labels
    if prediction.open_set_score is not None:
        fields["open_set_score"] = round(prediction.open_set_score, 4)
    fields |= NO_DIRECTION
    if known:
        fields |= _get_direction_fields(known.direction, mixture)
    elif mixture.geometry and decision.kind != "source":
        fields |= run_stage(
            "localization", lambda: _localize_target(mixture, settings), NO_DIRECTION
        )
    fields |= run_stage("level measurement", lambda: _measure_levels(segment), NO_LEVELS)
    if decision.kind == "update":
        return Update(**fields)
    if decision.kind == "source" and not _is_named_initial_source(decision, prediction):
        return SourceUpdate(**fields)
    fields |= run_stage(
        "level measurement",
        lambda: _measure_activity(segment, mixture.segment, settings),
        NO_ACTIVITY,
    )
    end_reason = decision.end_reason
    # The sliding window detects by class, so its sounds can be part of the noise model.
    needs_power = not known and settings.detector.segmenter != "sliding"
    is_ignored = prediction.ignored or (needs_power and fields["snr_db"] <= NO_SOUND_SNR_DB)
    return Event(
        **fields,
        offset=round(decision.offset_s, 6),
        scores=prediction.scores,
        end_reason="ignored" if is_ignored and end_reason != "muted" else end_reason,
        unknown_reason=prediction.unknown_reason if label == UNKNOWN_LABEL else None,
        tags=prediction.tags,
    )


def _is_named_initial_source(decision: Decision, prediction: Prediction) -> bool:
    return (
        decision.id == INITIAL_SOURCE_ID
        and prediction.audioset_scores is not None  # Only these models have fans as negatives.
        and prediction.label in INITIAL_SOURCE_LABELS
        and prediction.confidence >= MIN_INITIAL_SOURCE_CONFIDENCE
    )


def _get_tracked_direction(mixture: Mixture) -> Direction:
    if not (mixture.geometry and mixture.sources):
        return Direction()
    return Direction(*mixture.geometry.compute_angles(mixture.sources[0].direction))


def _localize_target(mixture: Mixture, settings: Settings) -> MessageFields:
    prior_azimuth_deg = None
    if mixture.is_overlapped:
        prior_azimuth_deg = float(compute_azimuths_deg(mixture.sources[0].direction))
    direction = estimate_direction(
        mixture.segment, settings.array, prior_azimuth_deg, mixture.rotation
    )
    return _get_direction_fields(direction, mixture)


def _get_direction_fields(direction: Direction, mixture: Mixture) -> MessageFields:
    orientation = mixture.rotation.orientations[0] if mixture.rotation else None
    return {
        **compute_world_fields(direction.azimuth_deg, direction.elevation_deg, orientation),
        "azimuth_deg": direction.azimuth_deg,
        "elevation_deg": direction.elevation_deg,
        "cone_deg": direction.cone_deg,
        "direction_confidence": direction.confidence,
    }


def _measure_levels(segment: Segment) -> MessageFields:
    noise_power = float(segment.noise_psd.sum(axis=1).mean())
    signal_power = max(estimate_signal_power(segment), db_to_power(NO_SOUND_SNR_DB) * noise_power)
    return {
        "level_db": round(power_to_db(signal_power), 1),
        "snr_db": round(power_to_db(signal_power / noise_power), 1),
    }


def _measure_activity(target: Segment, segment: Segment, settings: Settings) -> MessageFields:
    input_channels = settings.array.channels
    is_partial = target.duration_s < segment.duration_s - HOP_S
    return {
        "impulsive": (segment if is_partial else target).is_impulsive,
        "channels": [
            input_channels[index] if input_channels else index
            for index, is_active in zip(segment.microphones, segment.active_channels, strict=True)
            if is_active
        ],
    }
