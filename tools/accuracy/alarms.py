"""Simulated alarms, tunes and kettles in simulated rooms, with real fans and speech."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import soxr

from aed_daemon.alarms.stage import find_clip_alarms
from aed_daemon.analysis.alarm_evidence import classify_alarm
from aed_daemon.array_types import FloatArray
from aed_daemon.classification.model import Model, load_model
from aed_daemon.config.schema import ClassifierSettings
from aed_daemon.simulation.alarms import (
    ALARM_KINDS,
    synthesize_alarm,
    synthesize_kettle,
    synthesize_tune,
)
from aed_daemon.simulation.rooms import SourcePosition
from aed_daemon.simulation.scene import HEAD_POSITIONS
from aed_daemon.simulation.shoebox_room import build_image_source_room
from aed_daemon.simulation.sources import apply_responses
from tools.accuracy.experiments import Experiments

SAMPLE_RATE, SCENE_S, TRIAL_COUNT, FAN_RMS = 16_000, 12, 12, 0.005
ROOM_SIZE, ARRAY_CENTRE = np.array([7.0, 6.0, 2.7]), np.array([3.4, 2.9, 1.2])
REVERBERATION_TIMES_S = 0.3, 0.5, 0.8
# The amplitudes of the sound and of continuous speech, relative to the fan's.
CONDITIONS = {"20 dB": (10, 0), "0 dB": (1, 0), "0 dB under speech": (1, 10**0.5)}
SYNTHESIZERS = {kind: partial(synthesize_alarm, kind) for kind in ALARM_KINDS} | {
    "no alarm: tune": partial(synthesize_tune),
    "no alarm: kettle": partial(synthesize_kettle),
}


def measure_alarms(experiments: Experiments) -> Iterator[list[Sequence[str | int]]]:
    """With one microphone and the packaged model. A cell counts the trials with an alarm label."""
    model = load_model(None, ClassifierSettings(model="bundled"))
    fans, sentences = (
        [
            soxr.resample(clip, 48_000, SAMPLE_RATE)
            for clip in experiments.builder.read_waveforms(name)
        ]
        for name in ("fans", "speech")
    )
    counts = np.zeros((len(SYNTHESIZERS), len(CONDITIONS)), int)
    for trial in range(TRIAL_COUNT):
        rng = np.random.default_rng(1000 + trial)
        rt60_s, microphone = REVERBERATION_TIMES_S[trial % 3], np.array(HEAD_POSITIONS[:1])
        room = build_image_source_room(microphone, SAMPLE_RATE, rt60_s, ROOM_SIZE, ARRAY_CENTRE)
        responses = room.compute_responses(SourcePosition.from_offset(*rng.uniform(-2, 2, 2), 1.4))
        speech = np.concatenate(
            [sentences[index] for index in rng.integers(len(sentences), size=9)]
        )
        fan, speech = (
            np.resize(waveform / waveform.std(), SCENE_S * SAMPLE_RATE)
            for waveform in (fans[trial % len(fans)], speech)
        )
        for row, (name, synthesize_sound) in enumerate(SYNTHESIZERS.items()):
            dry = np.pad(synthesize_sound(SCENE_S, SAMPLE_RATE, rng), (trial % 2 * SAMPLE_RATE, 0))
            sound = apply_responses(dry, responses)[: len(fan), 0]
            sound *= dry.std() / sound.std()
            for column, (gain, speech_gain) in enumerate(CONDITIONS.values()):
                label = _find_label(FAN_RMS * (fan + gain * sound + speech_gain * speech), model)
                counts[row, column] += bool(label) and label == ALARM_KINDS.get(name, label)
    rows = [(name, *row) for name, row in zip(SYNTHESIZERS, counts.tolist(), strict=True)]
    yield [("sound, and its level over the fans", *CONDITIONS), *rows]


def _find_label(waveform: FloatArray, model: Model) -> str | None:
    for alarm, segment in find_clip_alarms(waveform[None].astype(np.float32), SAMPLE_RATE):
        if classify_alarm(alarm, segment, model, ClassifierSettings()).label == alarm.label:
            return alarm.label
    return None
