import numpy as np
import pytest

from aed_daemon.baselines.sliding_window_detector import find_majority_class
from aed_daemon.config.schema import DetectorSettings, Settings
from aed_daemon.datasets.example import Recording
from aed_daemon.dsp.segment import MAX_EVENT_S
from aed_daemon.errors import UserError
from aed_daemon.events.decision import Decision
from aed_daemon.pipeline import Pipeline, process_recording
from aed_daemon.simulation.scene import render_fan_noise
from aed_daemon.simulation.synthesizers import SAMPLE_RATE
from aed_daemon.training.trainer import train_model
from tests.support.simulated_datasets import (
    get_trained_model,
    make_examples,
    make_test_examples,
    render_quiet_scene,
)

SLIDING_SETTINGS = Settings(detector=DetectorSettings(segmenter="sliding"))


def detect_sound_messages(blocks, model=None):
    measured = process_recording(
        blocks, SAMPLE_RATE, 2, SLIDING_SETTINGS, model or get_trained_model("bosf")
    )
    return [message for message in measured if message.type != "health"]


def test_sliding_window_detects_and_classifies_events():
    made = render_quiet_scene(3, 2)
    measured = detect_sound_messages([made.audio[:, :2]])
    assert [message.type for message in measured] == ["onset", "update", "event"] * len(made.events)
    for event, true in zip(measured[2::3], made.events, strict=True):
        assert event.label == true.label.name
        assert event.onset == pytest.approx(true.label.onset_s, abs=0.2)
        assert event.offset == pytest.approx(true.label.offset_s, abs=0.5)


def test_messages_are_independent_of_block_boundaries(rng):
    audio = render_quiet_scene(3, 2).audio[: 8 * SAMPLE_RATE, :2]
    cut = np.split(audio, np.sort(rng.integers(len(audio), size=400)))
    assert detect_sound_messages(cut) == detect_sound_messages([audio])


def test_majority_filter_requires_minimum_vote_count():
    assert find_majority_class([0] * 16 + [2] * 5) == 0
    assert find_majority_class([0] * 15 + [2] * 6) == 2
    assert find_majority_class([1] * 8 + [2] * 9 + [0] * 4) == 2


def test_a_long_sound_gives_consecutive_events():
    mixer = make_test_examples()[2].audio.T[SAMPLE_RATE // 2 : SAMPLE_RATE]
    events = [
        message
        for message in detect_sound_messages([np.tile(mixer, (28, 1))])
        if message.type == "event"
    ]
    assert [event.end_reason for event in events] == ["continued", "continued", "ended"]
    assert all(
        event.label == "mixer" and event.offset - event.onset <= MAX_EVENT_S for event in events
    )
    assert events[1].onset == events[0].offset


def test_a_fan_that_was_given_as_noise_is_background(rng):
    fan = render_fan_noise(10 * SAMPLE_RATE, rng)[:, :2]
    noise = [Recording(fan[: 4 * SAMPLE_RATE].T, SAMPLE_RATE)]
    assert (
        detect_sound_messages(
            [fan[4 * SAMPLE_RATE :]], train_model(make_examples(), "bosf", noise=noise).model
        )
        == []
    )


@pytest.mark.parametrize("reason", ["gap", "muted"])
def test_interruption_closes_event_and_detection_resumes(reason):
    made = render_quiet_scene(3, 2)
    within_mixer = round((made.events[2].label.onset_s + 1.1) * SAMPLE_RATE)
    pipeline = Pipeline(SLIDING_SETTINGS, SAMPLE_RATE, 2, get_trained_model("bosf"))
    outputs = pipeline.process_block(made.audio[:within_mixer, :2])
    outputs += (
        pipeline.process_gap(SAMPLE_RATE) if reason == "gap" else pipeline.set_muted(0.9) or []
    )
    for start in range(within_mixer, within_mixer + 5 * SAMPLE_RATE, 4_096):
        outputs += pipeline.process_block(made.audio[start : start + 4_096, :2])
    outputs += pipeline.end_stream()
    events = [
        decision
        for decision in outputs
        if isinstance(decision, Decision) and decision.kind == "event"
    ]
    assert (events[2].label, events[2].end_reason) == ("mixer", reason)
    assert {"cup", "door_opening"} <= {event.label for event in events[3:]}


def test_another_classifier_is_refused_with_the_fix():
    with pytest.raises(UserError, match="--classifier bosf"):
        Pipeline(SLIDING_SETTINGS, SAMPLE_RATE, 2, get_trained_model("tmed-gmm"))
