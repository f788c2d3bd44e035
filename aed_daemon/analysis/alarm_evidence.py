"""Combines the odds of an alarm's pattern with the classifier's evidence."""

from dataclasses import replace

import numpy as np

from aed_daemon.alarms.observation import AlarmObservation, compute_confidence
from aed_daemon.array_types import FloatArray
from aed_daemon.classification.class_names import IGNORE_CLASS
from aed_daemon.classification.model import Model, Prediction
from aed_daemon.config.schema import ClassifierSettings
from aed_daemon.dsp.endpointer import find_event_spans
from aed_daemon.dsp.segment import Segment
from aed_daemon.features.enhancement import enhance_segment
from aed_daemon.features.networks import load_student_network

# AudioSet's smoke detector and fire alarm.
SUPPORT_CLASSES = [399, 400]
# A network that does not know a sound gives logits up to this, which count for nothing.
NEUTRAL_LOGIT = -2.0
# The log-odds against an alarm for each unit of a rival class's logit.
RIVAL_WEIGHT = 2.0
# The rival classes, and their weights if the tone is like a horn's. Bird, music, car alarm and
# siren then often describe a second sound, or a sweep. Whistling, cricket, telephone, alarm clock,
# whistle and steam whistle describe the tone itself.
HORN_RIVAL_WEIGHTS = dict.fromkeys((111, 137, 310, 396), 0.4)
HORN_RIVAL_WEIGHTS |= dict.fromkeys((40, 127, 389, 395, 402, 403), 1.0)
# Every tone is a beep, so that class is no evidence. A taught class needs this share of the rest.
TONE_CLASS, MIN_TAUGHT_SHARE = "beep", 2 / 3


def classify_alarm(
    alarm: AlarmObservation, segment: Segment, model: Model, settings: ClassifierSettings
) -> Prediction:
    """The alarm's label if that is probable, else the classifier's. A taught class comes first."""
    prediction = model.classify_segment(segment, settings)
    if model.taught_classes:
        pulse = _extract_pulse(alarm, segment)
        for part in (segment,) if pulse is segment else (segment, pulse):
            own = prediction if part is segment else model.classify_segment(part, settings)
            # Otherwise the label is that of another sound, such as a talker's.
            is_of_alarm = alarm.dominates_spectrum(
                (part.power.mean(axis=1) - part.noise_psd).mean(axis=0)
            )
            if is_of_alarm and (taught := _find_taught_prediction(own, model)):
                return taught
    heights = np.maximum(_get_audioset_logits(prediction, segment) - NEUTRAL_LOGIT, 0)
    rival = max(
        heights[index] * (weight if alarm.is_horn else RIVAL_WEIGHT)
        for index, weight in HORN_RIVAL_WEIGHTS.items()
    )
    confidence = compute_confidence(alarm.log_odds + heights[SUPPORT_CLASSES].max() - rival)
    if confidence < max(0.5, settings.thresholds.get(alarm.label, 0)):
        return prediction
    return Prediction(alarm.label, confidence, {}, tags=prediction.tags)


def _find_taught_prediction(prediction: Prediction, model: Model) -> Prediction | None:
    """A classifier that cannot reject a sound gives one of its labels to every alarm."""
    if prediction.open_set_score is None or prediction.open_set_score >= 0.5:
        return None
    if (IGNORE_CLASS if prediction.ignored else prediction.label) in model.taught_classes:
        return prediction
    scores = {name: score for name, score in prediction.scores.items() if name != TONE_CLASS}
    for name in model.taught_classes & scores.keys():
        if (share := scores[name] / (sum(scores.values()) + 1e-9)) >= MIN_TAUGHT_SHARE:
            confidence = share * (1 - prediction.open_set_score)
            return replace(prediction, label=name, confidence=confidence, unknown_reason=None)
    return None


def _extract_pulse(alarm: AlarmObservation, segment: Segment) -> Segment:
    """The longest part that would be an event of its own, as the taught examples were."""
    power = segment.power[:, :, alarm.partials].sum(axis=2).mean(axis=0)
    spans = find_event_spans(power * (power > 3 * alarm.background_psd[alarm.partials].sum()))
    if len(spans) == 1:
        return segment
    span, hop_samples = max(spans, key=len), segment.stft.hop_samples
    return replace(
        segment,
        audio=segment.audio[:, span.start * hop_samples : (span.stop + 1) * hop_samples],
        spectrum=segment.spectrum[:, span.start : span.stop],
    )


def _get_audioset_logits(prediction: Prediction, segment: Segment) -> FloatArray:
    """The packaged network stands in for a model that has none."""
    if prediction.audioset_scores is None:
        waveform = enhance_segment(segment).waveform
        return load_student_network().embed_waveform(waveform).audioset_logits
    scores = np.clip(prediction.audioset_scores, 1e-6, 1 - 1e-6)
    return np.asarray(np.log(scores / (1 - scores)))
