"""How the classifier's evidence and taught classes combine with an alarm's pattern."""

import numpy as np
import pytest

from aed_daemon.analysis.stage import analyze_segment
from aed_daemon.classification.model import Prediction, load_model
from aed_daemon.datasets.example import Recording, extract_clip_examples
from aed_daemon.events.decision import Decision
from aed_daemon.pipeline import Pipeline, process_recording
from aed_daemon.simulation.alarms import CADENCES_S, synthesize_keyed_tone
from aed_daemon.training.trainer import train_model
from tests.alarms.test_patterns import SAMPLE_RATE, add_fan
from tests.alarms.test_stage import MONO_SETTINGS, assert_protocol_holds
from tests.support.signals import generate_babble

TIMER_CADENCE_S = 0.12, 0.08


def render_scene(waveform):
    return add_fan(0.05 * np.pad(waveform, 2 * SAMPLE_RATE)).T


def synthesize_faint_notes():
    """An alarm's rhythm at 520 Hz, 5 dB over the fan: probable, but not clear."""
    return 0.18 * synthesize_keyed_tone(CADENCES_S["three_pulse"], 14, 520, SAMPLE_RATE)


class MusicModel:
    """Its network scores every sound as music."""

    taught_classes = frozenset()

    def classify_segment(self, *_):
        scores = np.where(np.arange(527) == 137, 0.8, 0.001)
        return Prediction("music", 0.9, {"music": 1.0}, audioset_scores=scores)


def replay_scene(audio, model):
    messages = list(process_recording([audio], SAMPLE_RATE, 1, MONO_SETTINGS, model))
    assert_protocol_holds(messages)
    return [message for message in messages if message.type in ("update", "event", "track")]


def list_alarm_decisions(audio):
    outputs = Pipeline(MONO_SETTINGS, SAMPLE_RATE, 1).process_block(audio)
    known = [output for output in outputs if isinstance(output, Decision) and output.known_sound]
    return [decision for decision in known if decision.known_sound.alarm_evidence]


def test_network_vetoes_a_tune_in_every_message():
    audio = render_scene(synthesize_faint_notes())
    assert list_alarm_decisions(audio)[0].known_sound.alarm_evidence[0].log_odds > 0
    assert {message.label for message in replay_scene(audio, MusicModel())} <= {"music", "unknown"}


def test_overloaded_analysis_reports_only_a_clear_alarm():
    horn = synthesize_keyed_tone(CADENCES_S["three_pulse"], 9, 3150, SAMPLE_RATE)
    for waveform, expected in (horn, "smoke_alarm"), (synthesize_faint_notes(), "unknown"):
        labels = {
            analyze_segment(decision, load_model(None), MONO_SETTINGS, None, "overloaded").label
            for decision in list_alarm_decisions(render_scene(waveform))
        }
        assert labels == {expected}


@pytest.fixture(scope="module")
def taught_model():
    rng, examples = np.random.default_rng(0), []
    for index in range(4):
        timer = synthesize_keyed_tone(TIMER_CADENCE_S, rng.uniform(2, 5), 3000, SAMPLE_RATE)
        for label, waveform in ("timer", timer), ("babble", generate_babble(1.5, rng, 0)[::3]):
            clip = Recording(render_scene(waveform).T, SAMPLE_RATE)
            examples += extract_clip_examples(label, clip, f"{label}-{index}")
    return train_model(examples, base_model=load_model(None)).model


def test_taught_class_overrules_the_pattern(taught_model):
    audio = render_scene(synthesize_keyed_tone(TIMER_CADENCE_S, 12, 3000, SAMPLE_RATE))
    assert "smoke_alarm" in {message.label for message in replay_scene(audio, load_model(None))}
    messages = replay_scene(audio, taught_model)
    assert "smoke_alarm" not in {message.label for message in messages}
    events = [message for message in messages if message.type == "event"]
    assert {event.label for event in events} == {"timer"}
    assert {event.end_reason for event in events} == {"continued", "ended"}


def test_taught_class_of_another_sound_does_not_hide_an_alarm(taught_model):
    alarm = synthesize_keyed_tone(CADENCES_S["three_pulse"], 12, 3400, SAMPLE_RATE)
    babble = generate_babble(12, np.random.default_rng(9), 6)[::3]
    messages = replay_scene(render_scene(alarm + babble), taught_model)
    assert "smoke_alarm" in {message.label for message in messages}
