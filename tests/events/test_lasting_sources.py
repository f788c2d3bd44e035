"""Labels of sources that outlast their event or run from the start, on simulated audio."""

from types import SimpleNamespace

import numpy as np
import pytest

from aed_daemon.classification.fused import make_class_scores
from aed_daemon.classification.model import Prediction, load_model
from aed_daemon.config.schema import Settings
from aed_daemon.dsp.segment import Segment
from aed_daemon.pipeline import process_recording
from aed_daemon.training.synthetic_audio import generate_machine_noise
from tests.support.signals import generate_noise_burst

SAMPLE_RATE = 16_000


def make_model(get_label, confidence=0.9):
    def classify_segment(segment: Segment, *_):
        return Prediction(get_label(segment), confidence, {}, audioset_scores=np.zeros(527))

    return SimpleNamespace(classify_segment=classify_segment)


def render_hiss(duration_s, start_s, stop_s, rng):
    audio = generate_noise_burst(duration_s, rng, -60, SAMPLE_RATE)
    hiss = generate_noise_burst(stop_s - start_s, rng, -30, SAMPLE_RATE)
    audio[start_s * SAMPLE_RATE : stop_s * SAMPLE_RATE] += hiss
    return audio[:, None]


def replay_audio(audio, model, block_count=1):
    blocks = np.array_split(audio, block_count)
    messages = process_recording(blocks, SAMPLE_RATE, 1, Settings(), model)
    return [message for message in messages if message.type != "health"]


def test_track_is_relabelled_from_audio_whose_noise_model_lacks_the_source(rng):
    def get_label(segment):
        assert segment.whitened_energies.mean() > 100
        return "water" if segment.onset_s < 8 else "frying"

    audio, model = render_hiss(18, 2, 16, rng), make_model(get_label)
    messages = replay_audio(audio, model)
    (event,) = (message for message in messages if message.type == "event")
    assert (event.label, event.end_reason) == ("water", "background")
    later = messages[messages.index(event) + 1 :]
    assert {message.type for message in later} == {"track"}
    assert (later[0].label, later[-1].label, later[-1].active) == ("water", "frying", False)
    assert replay_audio(audio, model, block_count=377) == messages


def test_another_sound_does_not_relabel_a_steady_source(rng):
    def get_label(segment):
        is_late_burst = segment.onset_s > 8 and np.abs(segment.audio).max() > 0.5
        return "knock" if is_late_burst else "water"

    audio = render_hiss(18, 2, 17, rng)
    for onset_s in (10, 13.5):
        audio[round(onset_s * SAMPLE_RATE) :][:1_600] *= 20
    messages = replay_audio(audio, make_model(get_label))
    assert [message.label for message in messages if message.type == "event"] == [
        "water",
        "knock",
        "knock",
    ]
    assert {x.label for x in messages if x.type == "track" and x.track_id == 1} <= {
        "water",
        "unknown",
    }


def test_named_source_at_the_start_is_reported_until_it_stops(rng):
    audio, model = render_hiss(20, 0, 9, rng), make_model(lambda _: "water")
    onset, event, *tracks = messages = replay_audio(audio, model)
    assert (onset.type, event.label, event.end_reason) == ("onset", "water", "background")
    assert event.stream_time < 5
    assert {(track.type, track.track_id, track.label) for track in tracks} == {
        ("track", 0, "water")
    }
    assert [track.active for track in tracks] == [True] * (len(tracks) - 1) + [False]
    assert 9 < tracks[-1].stream_time < 13
    assert replay_audio(audio, model, block_count=377) == messages


@pytest.mark.parametrize(
    "model",
    [
        make_model(lambda _: "unknown"),
        make_model(lambda _: "washing_machine"),
        make_model(lambda _: "water", confidence=0.6),
    ],
)
def test_background_without_a_sure_label_stays_silent(model, rng):
    assert replay_audio(render_hiss(6, 0, 6, rng), model) == []


def test_bundled_model_leaves_a_fan_at_the_start_silent(rng):
    fan = generate_machine_noise(6 * SAMPLE_RATE, rng)[:, None]
    assert replay_audio(0.01 * fan / fan.std(), load_model(None)) == []


@pytest.mark.parametrize(("pause_s", "expected"), [(0.6, "dog"), (9, "unknown")])
def test_clear_sound_settles_a_doubtful_one_that_follows_it_closely(pause_s, expected, rng):
    def predict_scores(segment):
        presence = np.where(
            np.equal(model.classes, "dog"), 0.99 if segment.onset_s < 2.1 else 0.3, 0
        )
        return make_class_scores(presence, None)

    model, audio = load_model(None), generate_noise_burst(13, rng, -60, SAMPLE_RATE)
    model.classifier = SimpleNamespace(predict_scores=predict_scores)
    for onset_s in (2, 2.2 + pause_s):
        audio[round(onset_s * SAMPLE_RATE) :][:3_200] *= 30
    events = [message for message in replay_audio(audio[:, None], model) if message.type == "event"]
    assert [event.label for event in events] == ["dog", expected]


def test_overlapping_classes_reach_the_event_and_its_track(rng):
    model = load_model(None)
    presence = np.array(
        [{"water": 0.9, "speech": 0.7, "cat": 0.1}.get(x, 0) for x in model.classes]
    )
    model.classifier = SimpleNamespace(predict_scores=lambda _: make_class_scores(presence, None))
    *_, track = messages = replay_audio(render_hiss(4, 2, 3, rng), model)
    (event,) = (message for message in messages if message.type == "event")
    assert (event.label, event.confidence, event.other_labels) == ("water", 0.9, {"speech": 0.7})
    assert track.other_labels == event.other_labels
