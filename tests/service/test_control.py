import asyncio
import json
import random

import numpy as np
import pytest

from aed_daemon.classification.model import load_model
from aed_daemon.client import (
    AsyncSubscriber,
    ConfigurationError,
    Control,
    DaemonUnavailableError,
    Health,
    ModelError,
    RequestError,
    UserError,
)
from aed_daemon.service.command_registry import Request
from aed_daemon.service.configuration_manager import TaughtModel
from tests.support.knock_scenes import SAMPLE_RATE, render_knock_scene
from tests.support.signals import (
    add_source,
    generate_babble,
    generate_coloured_noise,
    render_room_noise,
    scale_to_level,
)

KNOCK = render_knock_scene(3, (1.5, "knock"))


async def test_status_reports_health_and_classes(harness):
    await harness.feed_audio(KNOCK)
    status = await harness.control.status()
    assert (status["health"]["state"], status["health"]["last_event_seq"]) == ("ok", 1)
    assert (status["classes"], status["endpoint"]) == (["hiss", "knock"], harness.endpoint)


async def test_reload_in_the_middle_of_a_sound_leaves_no_gap(harness, other_model_path):
    before, after = np.split(
        render_knock_scene(4, (1.5, "knock"), (2.5, "hiss")), [round(2.7 * SAMPLE_RATE)]
    )
    await harness.feed_audio(before)
    harness.model_path = other_model_path
    harness.write_config("audio.rate = 16000")
    assert await harness.control.reload() == {
        "classes": ["steam", "bang"],
        "needs_restart": ["audio"],
    }
    await harness.feed_audio(after)
    assert [event.label for event in harness.get_published()] == ["knock", "steam"]
    assert harness.get_published()[1].onset == pytest.approx(2.5, abs=0.011)
    assert (harness.daemon.last_health.gaps, harness.daemon.settings.audio.rate) == (0, SAMPLE_RATE)


@pytest.mark.parametrize(
    ("line", "model", "cause"),
    [
        ("detector.sensitivty = 1", None, "unknown setting"),
        ("[[", None, "not valid TOML"),
        ('detector.segmenter = "sliding"', None, "bosf"),
        ("", b"cos\nsystem\n(S'true'\ntR.", "model"),
    ],
)
async def test_failed_reload_keeps_settings_and_model(
    harness, socket_directory, line, model, cause
):
    if model:
        harness.model_path = socket_directory / "invalid.aed"
        harness.model_path.write_bytes(model)
    harness.write_config(line)
    with pytest.raises(UserError, match=f"{cause}.*the old settings, model and keys stay active"):
        await harness.control.reload()
    await harness.feed_audio(KNOCK)
    assert [event.label for event in harness.get_published()] == ["knock"]


async def test_reload_with_another_number_of_microphones_waits_for_a_restart(harness):
    text = harness.config_path.read_text()
    harness.config_path.write_text(
        text.replace("array.positions", "array.positions = [[0, 0, 0], [0.1, 0, 0]] #")
    )
    assert (await harness.control.reload())["needs_restart"] == ["array"]
    await harness.feed_audio(KNOCK)
    assert harness.get_published()[0].azimuth_deg == pytest.approx(0, abs=10)


@pytest.mark.usefixtures("zero_lag")
async def test_mute_suppresses_events_and_preserves_the_noise_model(harness):
    audio = render_knock_scene(11, (2.1, "babble", 4), (9.5, "knock"))
    await harness.feed_audio(audio[: 2 * SAMPLE_RATE])
    await harness.control.mute(4.2)
    assert 0 < (await harness.control.status())["muted_s"] <= 4.2
    await harness.feed_audio(audio[2 * SAMPLE_RATE :])
    assert {health.muted for health in harness.get_published(Health)} == {False, True}
    (knock,) = harness.get_published()
    await harness.feed_audio(KNOCK)
    assert knock.onset == pytest.approx(9.5, abs=0.011)
    assert knock.snr_db == pytest.approx(harness.get_published()[1].snr_db, abs=3)


async def test_mute_during_an_outage_counts_from_now(harness):
    await harness.feed_audio(render_knock_scene(2), late_s=60)
    harness.daemon.on_outage("unplugged")
    await harness.control.mute(2)
    harness.daemon.on_gap(60 * SAMPLE_RATE)
    await harness.feed_audio(render_knock_scene(8, (1, "knock"), (7, "knock")))
    assert [round(event.onset) for event in harness.get_published()] == [69]


@pytest.mark.usefixtures("zero_lag")
async def test_while_moving_only_a_sound_above_the_ego_noise_is_an_event(harness, rng):
    envelope = np.repeat(rng.lognormal(0, 0.6, 100), 4800)
    ego_noise = scale_to_level(generate_coloured_noise(10, rng, 0.3) * envelope, -30)
    audio = add_source(render_room_noise(14, rng), 3, ego_noise, 180, -60)
    audio = add_source(audio, 10, generate_babble(0.8, rng, -15))
    await harness.feed_audio(audio[: round(2.9 * SAMPLE_RATE)])
    await harness.control.moving(10.3)
    await harness.feed_audio(audio[round(2.9 * SAMPLE_RATE) :])
    first_movement, sound = harness.get_published()
    assert first_movement.end_reason in ("ignored", "background")
    assert sound.onset == pytest.approx(10, abs=0.3) and sound.end_reason == "ended"


async def test_ignored_classes_and_sectors_outlast_a_reload_until_cleared(harness):
    async def collect_end_reasons():
        harness.published.clear()
        for name, azimuth_deg in (("hiss", 0), ("knock", 175), ("knock", 90)):
            await harness.feed_audio(render_knock_scene(2.5, (1.2, name), azimuth_deg=azimuth_deg))
        return [event.end_reason for event in harness.get_published()]

    await harness.control.ignore("hiss")
    await harness.control.ignore(sectors_deg=[(150, -150)])
    await harness.control.reload()
    async with AsyncSubscriber(harness.endpoint) as subscriber:
        assert isinstance(await subscriber.receive(30), Health)
        assert await collect_end_reasons() == ["ignored", "ignored", "ended"]
        assert await anext(subscriber.events()) == harness.get_published()[2]
    await harness.control.ignore(clear=True)
    assert await collect_end_reasons() == ["ended"] * 3


async def test_other_commands_can_be_registered(harness):
    class Greet(Request, frozen=True):
        name: str

    harness.daemon.commands.register_command(
        "greet", Greet, lambda request: {"hello": request.name}
    )
    assert await harness.control.request("greet", name="Ada") == {"hello": "Ada"}


async def send_raw_request(socket_directory, request):
    reader, writer = await asyncio.open_unix_connection(socket_directory / "control")
    writer.write(request + b"\n")
    reply = json.loads(await reader.readline())
    writer.close()
    return reply


async def test_bad_requests_get_a_refusal_that_names_the_cause(harness, socket_directory):
    for request, cause in [
        (b"status", "one JSON object a line"),
        (b"\xff\xfe", "one JSON object a line"),
        (b'{"a":' * 3000, "one JSON object a line"),
        (b"x" * 20_000, "at most 16384 bytes"),
        (b'{"command": "dance"}', "must be one of status, reload, mute"),
        (b'{"command": "mute"}', "missing required field `seconds`"),
        (b'{"command": "mute", "seconds": 1e9}', "<= 3600"),
        (b'{"command": "moving", "seconds": -1}', ">= 0"),
        (b'{"command": "status", "self": 1, "name": 2}', "unknown field `self`"),
        (b'{"command": "ignore", "classes": ["knok"]}', "no class 'knok'; it has hiss, knock"),
    ]:
        reply = await send_raw_request(socket_directory, request)
        assert not reply["ok"]
        assert cause in reply["error"]


async def test_fuzzed_requests_get_an_answer_and_no_traceback(harness, caplog):
    rng = random.Random(1)
    values = [
        "0",
        "-0.0",
        "1e308",
        "1e999",
        "NaN",
        "9" * 400,
        "null",
        "true",
        '"\\ud800"',
        '"knock"',
    ]
    values += ["[]", "{}", '["knock"]', "[[1, 2]]", "[[1e9, 2]]", "[[1]]", "[[[]]]", "1e-320"]
    accepted = 0
    for _ in range(3000):
        keys = rng.sample(["seconds", "classes", "sectors_deg", "clear", ""], rng.randrange(3))
        command = rng.choice(['"mute"', '"moving"', '"ignore"', '"status"', rng.choice(values)])
        fields = [f'"command": {command}', *(f'"{key}": {rng.choice(values)}' for key in keys)]
        line = bytearray(f"{{{', '.join(fields)}}}".encode())
        if rng.random() < 0.3:
            line[rng.randrange(len(line))] = rng.randrange(256)
        accepted += json.loads(await harness.daemon.commands.handle_line(bytes(line)))["ok"]
    assert accepted > 100
    assert not [record for record in caplog.records if record.exc_info]


def test_missing_and_remote_daemons_raise_distinct_errors(socket_directory):
    with pytest.raises(
        DaemonUnavailableError, match=r"no daemon answers .* start it with `aed run`"
    ):
        Control(path=socket_directory / "none").status()
    with pytest.raises(ConfigurationError, match="only on its own host"):
        Control("tcp://robot.invalid:5556")


async def test_client_raises_the_daemons_error_class(harness, socket_directory):
    with pytest.raises(RequestError):
        await harness.control.mute(-1)
    harness.model_path = socket_directory / "missing.aed"
    harness.write_config()
    with pytest.raises(ModelError):
        await harness.control.reload()


async def test_status_and_health_name_the_taught_model(harness, other_model_path):
    base_status = await harness.control.status()
    taught_model = TaughtModel(load_model(other_model_path), other_model_path)
    harness.daemon.configuration.find_taught_model = lambda *_: taught_model
    await harness.control.reload()
    await harness.feed_audio(KNOCK)
    status, health = await harness.control.status(), harness.daemon.last_health
    assert (base_status["model_name"], status["model"]) == ("knock.aed", str(other_model_path))
    assert status["model_name"] == health.model_name == "knock.aed+taught"
    assert status["model_hash"] == health.model_hash != base_status["model_hash"]
