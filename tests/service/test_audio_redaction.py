"""Which spans of an event's audio are silenced, given the messages around it."""

import math
from types import SimpleNamespace

import pytest

from aed_daemon.config.schema import IgnoreSettings
from aed_daemon.protocol.messages import Onset
from aed_daemon.robot_inputs import Hint
from aed_daemon.service.audio_redaction import AudioRedactor, may_stream
from tests.support.message_factories import make_event

NO_RULES, SPEECH_RULE = IgnoreSettings(), IgnoreSettings(classes=("speech",))
MODEL, MODEL_WITH_IGNORE = (SimpleNamespace(example_counts={name: 3}) for name in ("a", "ignore"))


def make_sound(event_id, onset, offset, label, **fields):
    fields = {"scores": {label: 1.0}, "end_reason": "ended", "stream_time": offset} | fields
    return make_event(id=event_id, onset=onset, offset=offset, label=label, **fields)


KNOCK = make_sound(9, 10, 12, "knock")


def find_spans(items, ignore=SPEECH_RULE, model=MODEL, event=KNOCK, is_separated=False):
    redactor = AudioRedactor()
    for item in (*items, event):
        (redactor.apply_input if isinstance(item, Hint) else redactor.add_message)(item)
    mixture = SimpleNamespace(is_overlapped=is_separated)
    audio = redactor.redact_audio(event, mixture, ignore, model)
    return audio and [(start_s, round(stop_s, 1)) for start_s, stop_s in audio.silenced_spans]


@pytest.mark.parametrize(
    "fields",
    [
        {"label": "cup", "end_reason": "ignored"},
        {"label": "cup", "end_reason": "muted"},
        {"label": "unknown", "scores": {}},
        {"label": "cup", "other_labels": {"speech": 0.8}},
    ],
)
def test_a_hidden_event_has_no_audio_and_silences_the_next_pre_roll(fields):
    hidden = make_sound(1, 8, 9.2, **fields)
    assert find_spans([], event=hidden) is None
    assert find_spans([hidden], is_separated=True) == [(-math.inf, 9.6)]


def test_a_published_event_stays_in_the_pre_roll():
    assert find_spans([make_sound(1, 8, 9.5, "cup")]) == []


def test_an_open_event_is_silenced_only_if_a_rule_could_hide_it():
    onset = Onset(id=1, onset=9, stream_time=9)
    assert find_spans([onset], NO_RULES) == []
    assert find_spans([onset]) == [(-math.inf, 10)]
    assert find_spans([onset], NO_RULES, MODEL_WITH_IGNORE) == [(-math.inf, 10)]


def test_only_ignored_speech_that_is_not_separated_is_silenced_during_an_event():
    speech, cup = (make_sound(1, 11, 11.5, x, end_reason="ignored") for x in ("speech", "cup"))
    assert find_spans([speech]) == [(11, 11.5)]
    assert find_spans([speech], is_separated=True) == find_spans([cup]) == []


def test_a_mute_silences_the_pre_roll_until_its_sounds_have_ended():
    assert find_spans([Hint(2, "mute", 60), Hint(9.5, "mute", 0)]) == [(-math.inf, 9.5)]
    assert find_spans([Hint(2, "mute", 1.5, ("knock",))]) == [(-math.inf, 9.5)]
    assert find_spans([Hint(13, "mute", 1), Hint(9, "moving", 5)]) == []


def test_a_trained_ignore_class_holds_streams_back():
    assert may_stream(KNOCK, NO_RULES, MODEL)
    assert not may_stream(KNOCK, NO_RULES, MODEL_WITH_IGNORE)
