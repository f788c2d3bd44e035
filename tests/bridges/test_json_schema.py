"""`aed schema` and `aed --version`."""

import json
from functools import cache

import jsonschema
import pytest
from click.testing import CliRunner

from aed_daemon import __version__
from aed_daemon.cli.main import app
from aed_daemon.client import Event, Health
from tests.support.message_factories import make_event
from tests.support.processes import RecordingSubscriber


@cache
def get_validator():
    schema = json.loads(CliRunner().invoke(app, ["schema"]).output)
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def test_a_live_daemons_messages_are_valid(daemon):
    with RecordingSubscriber(daemon.endpoint) as subscriber:
        subscriber.wait_for_message(Health)
        daemon.send_track()
        daemon.play_sound("hiss")
        subscriber.wait_for_message(Event)
    assert {"health", "track", "onset", "event"} <= {item.type for item in subscriber.received}
    for message in subscriber.received:
        get_validator().validate(message.to_wire())


@pytest.mark.parametrize(
    "change",
    [
        *({"v": 2}, {"type": "track"}, {"label": None}, {"end_reason": "x"}, {"id": 1.5}),
        {"other_labels": {"music": "loud"}},
    ],
)
def test_wrong_values_are_invalid_and_new_fields_are_valid(change):
    wire = make_event(other_labels={"music": 0.7}).to_wire() | {"newer_field": 1}
    assert get_validator().is_valid(wire)
    assert not get_validator().is_valid(wire | change)


def test_version_option_prints_the_version():
    assert CliRunner().invoke(app, ["--version"]).output == f"aed-daemon {__version__}\n"
