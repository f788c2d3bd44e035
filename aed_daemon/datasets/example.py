"""A labelled training example, and the conversion of a clip to examples."""

from dataclasses import dataclass, replace

import numpy as np

from aed_daemon.alarms.stage import find_clip_alarms
from aed_daemon.analysis.alarm_evidence import classify_alarm
from aed_daemon.array_types import FloatArray
from aed_daemon.classification.model import Model, Prediction
from aed_daemon.config.schema import ClassifierSettings
from aed_daemon.dsp.clip_segmentation import build_clip_segment
from aed_daemon.dsp.endpointer import find_event_spans
from aed_daemon.dsp.segment import MAX_EVENT_S, Segment
from aed_daemon.dsp.stft import Stft
from aed_daemon.protocol.messages import UNKNOWN_LABEL
from aed_daemon.spatial import mask_beamformer
from aed_daemon.spatial.separation import Mixture

# Enough background to estimate a noise PSD, and little enough to store with every example.
PRE_ROLL_S = 0.75
# A clip's frame is active at twice the noise floor, or within 15 dB of the peak.
FLOOR_MARGIN, PEAK_RATIO = 2.0, 10 ** (-15 / 10)
NOISE_FLOOR_QUANTILE = 0.2


@dataclass(frozen=True)
class Recording:
    audio: FloatArray  # (channels, samples), float32
    sample_rate: int


@dataclass(frozen=True)
class Example:
    label: str
    audio: FloatArray  # (channels, samples), float32, from onset to offset
    sample_rate: int
    background: FloatArray | None = None  # (channels, samples) of noise before the onset
    origin: str = ""  # the file and time, for reports
    group: str = ""  # equal for the parts of one long event

    def to_segment(self) -> Segment:
        """The segment that the pipeline would pass to a classifier."""
        return build_clip_segment(self.audio, self.sample_rate, self.background)


def extract_clip_examples(label: str, clip: Recording, origin: str = "") -> list[Example]:
    """The clip's active span as one example, or as several if it exceeds MAX_EVENT_S."""
    span = find_active_span(clip)
    pre_roll_start = max(span.start - round(PRE_ROLL_S * clip.sample_rate), 0)
    event = Recording(clip.audio[:, span], clip.sample_rate)
    return split_into_examples(label, event, clip.audio[:, pre_roll_start : span.start], origin)


def extract_target_example(label: str, mixture: Mixture, origin: str = "") -> Example:
    """A detected event's own sound: separated, if another source overlaps it."""
    stft = mixture.segment.stft
    pre_roll, audio, sample_rate = mixture.pre_roll, mixture.segment.audio, stft.sample_rate
    if mixture.is_overlapped:
        pre_roll, audio = mixture.separated.pre_roll[None], mixture.separated.audio[None]
        sample_rate = mask_beamformer.SAMPLE_RATE
    background = pre_roll[:, -round(PRE_ROLL_S * sample_rate) :].copy() if pre_roll.size else None
    sound = audio[:, round(stft.hop_s * sample_rate) :]  # without the segment's lead-in
    return Example(label, sound, sample_rate, background, origin, group=origin)


def extract_main_segment(clip: Recording) -> Segment:
    """The segment of the clip's most powerful example."""
    examples = extract_clip_examples("", clip)
    return max(examples, key=lambda example: float(example.audio.var(axis=1).sum())).to_segment()


def classify_clip(clip: Recording, model: Model, settings: ClassifierSettings) -> Prediction:
    if not np.ptp(clip.audio, axis=1).any():
        uniform_scores = dict.fromkeys(model.classes, 1 / len(model.classes))
        return Prediction(UNKNOWN_LABEL, 1.0, uniform_scores, "digital silence", open_set_score=1.0)
    for alarm, segment in find_clip_alarms(clip.audio, clip.sample_rate):
        prediction = classify_alarm(alarm, segment, model, settings)
        if prediction.label == alarm.label:
            return replace(prediction, scores={alarm.label: prediction.confidence})
    return model.classify_segment(extract_main_segment(clip), settings)


def split_into_examples(
    label: str, event: Recording, pre_roll: FloatArray, origin: str
) -> list[Example]:
    """Equal parts of at most MAX_EVENT_S."""
    part_count = -(-event.audio.shape[1] // round(MAX_EVENT_S * event.sample_rate))
    background = pre_roll if pre_roll.shape[1] else None
    return [
        Example(label, part, event.sample_rate, background, origin, group=origin)
        for part in np.array_split(event.audio, max(part_count, 1), axis=1)
    ]


def find_active_span(clip: Recording) -> slice:
    """The samples from the first event's onset to the last one's offset: all of a steady clip."""
    hop_samples = Stft(clip.sample_rate).hop_samples
    frame_count = clip.audio.shape[1] // hop_samples
    if frame_count < 4:
        return slice(0, clip.audio.shape[1])
    frames = clip.audio[:, : frame_count * hop_samples].reshape(-1, frame_count, hop_samples)
    power = np.square(frames - frames.mean(axis=(1, 2), keepdims=True)).mean(axis=(0, 2))
    noise_floor = np.quantile(power, NOISE_FLOOR_QUANTILE)
    threshold = min(FLOOR_MARGIN * noise_floor, PEAK_RATIO * power.max())
    spans = find_event_spans(power * (power >= threshold))
    return slice(max(spans[0].start - 1, 0) * hop_samples, (spans[-1].stop + 1) * hop_samples)
