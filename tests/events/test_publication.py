import dataclasses

from aed_daemon.config.schema import IgnoreSettings
from aed_daemon.events.mutes import Mute, MuteSchedule
from aed_daemon.events.publication import PublicationFilter
from aed_daemon.protocol.messages import Onset, Update
from tests.support.message_factories import make_event, make_track

NO_RULES, IGNORE_SPEECH = IgnoreSettings(), IgnoreSettings(classes=("speech",))


def create_filter(*unmuted_labels):
    mutes = MuteSchedule()
    if unmuted_labels:
        mutes.add_mute(Mute(range(187, 1125), 1.0, 5.0, unmuted_labels))
    return PublicationFilter(mutes)


def test_a_released_onset_gets_its_event_if_the_label_changes():
    rules, event = create_filter("knock"), make_event(label="speech", onset=2.0)
    fields = {field.name: getattr(event, field.name) for field in dataclasses.fields(Update)}
    update = Update(**fields | {"label": "knock"})
    assert rules.filter_message(Onset(id=event.id, onset=2.0, stream_time=2.01), NO_RULES) == []
    assert [message.type for message in rules.filter_message(update, NO_RULES)] == [
        "onset",
        "update",
    ]
    assert [message.end_reason for message in rules.filter_message(event, NO_RULES)] == ["muted"]


def test_a_listed_label_is_reported_from_under_the_robots_voice():
    rules, event = create_filter("dog"), make_event(label="speech", onset=2.0)
    rules.filter_message(Onset(id=event.id, onset=2.0, stream_time=2.01), NO_RULES)
    _, event = rules.filter_message(dataclasses.replace(event, other_labels={"dog": 0.7}), NO_RULES)
    assert (event.label, event.confidence, event.other_labels) == ("dog", 0.7, {})


def test_an_ignored_class_hides_no_sound_that_overlaps_it():
    event = make_event(label="speech", other_labels={"dog": 0.6, "water": 0.8})
    [event] = create_filter().filter_message(event, IGNORE_SPEECH)
    assert (event.label, event.other_labels, event.end_reason) == ("water", {"dog": 0.6}, "ended")
    assert event.ignored_labels == ["speech"]


def test_a_track_takes_the_labels_of_its_newest_event_and_ends_when_they_are_ignored():
    rules, track = create_filter(), dataclasses.replace(make_track(5), label="unknown")
    rules.filter_message(make_event(label="dog", track_id=5, other_labels={"cat": 0.6}), NO_RULES)
    [labelled] = rules.filter_message(track, IGNORE_SPEECH)
    assert (labelled.label, labelled.other_labels, labelled.active) == ("dog", {"cat": 0.6}, True)
    rules.filter_message(make_event(label="speech", track_id=5), IGNORE_SPEECH)
    assert [report.active for report in rules.filter_message(track, IGNORE_SPEECH)] == [False]
    assert rules.filter_message(track, IGNORE_SPEECH) == []
