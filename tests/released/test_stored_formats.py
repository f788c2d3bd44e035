"""Files that each release wrote open whole. Never regenerate them with a later release.

The audio is simulated. history.jsonl and predictions.json hold that release's own output.
"""

import csv
import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import msgspec
import numpy as np
import pytest

from aed_daemon.client import Control, Health, Subscriber
from aed_daemon.config.loader import load_settings
from aed_daemon.datasets.pose_files import read_pose_file
from aed_daemon.service.ego_noise_store import FILE_NAME as EGO_NOISE_FILE_NAME
from tests.support.network import find_free_endpoint
from tests.support.polling import wait_until
from tests.support.signals import (
    SAMPLE_RATE,
    add_source,
    generate_coloured_noise,
    generate_noise_burst,
    render_room_noise,
    scale_to_level,
)
from tests.support.virtual_microphone import VirtualMicrophone

RELEASES = {version: Path(__file__).parent / version for version in ("0.1.0", "0.2.0")}
MODELS = [
    pytest.param(directory, model, expected, id=f"{version}/{model}")
    for version, directory in RELEASES.items()
    for model, expected in json.loads((directory / "predictions.json").read_text()).items()
]
AED = (sys.executable, "-m", "aed_daemon")


@pytest.fixture(params=RELEASES)
def release_copy(request, tmp_path):
    return shutil.copytree(RELEASES[request.param], tmp_path / request.param)


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def run_aed(*arguments, **options):
    return parse_json_lines(subprocess.check_output([*AED, *arguments, "--json"], **options))


def assert_has_released_events(directory, events):
    expected = parse_json_lines((directory / "history.jsonl").read_text())
    assert len(events) == len(expected) >= 8
    for event, expected_event in zip(events, expected, strict=True):
        assert {key: event[key] for key in expected_event} == expected_event


def read_examples(directory):
    return {path: path.read_bytes() for path in directory.glob("state/examples/**/*.wav")}


@pytest.mark.parametrize(("directory", "model", "expected"), MODELS)
def test_model_gives_released_predictions(directory, model, expected):
    needs_yamnet = model == "pretrained.aed" or (directory.name, model) == ("0.2.0", "fused.aed")
    if needs_yamnet and not os.environ.get("AED_YAMNET"):
        pytest.skip("AED_YAMNET is not set")
    predictions = run_aed("classify", "--model", model, *expected, cwd=directory)
    for prediction, expected_prediction in zip(predictions, expected.values(), strict=True):
        for key, value in expected_prediction.items():
            assert prediction[key] == pytest.approx(value, abs=0.01)


def test_journal_yields_every_event(release_copy):
    events = run_aed("history", "--journal", release_copy / "state/journal.sqlite")
    assert_has_released_events(release_copy, events)


@pytest.mark.parametrize("directory", RELEASES.values(), ids=RELEASES)
def test_settings_keep_every_value(directory):
    expected = tomllib.loads((directory / "settings.toml").read_text())
    for section, key in ("service", "state_dir"), ("classifier", "model"):
        if key in expected[section]:
            expected[section][key] = str(directory / expected[section][key])
    loaded = msgspec.json.decode(msgspec.json.encode(load_settings(directory / "settings.toml")))
    for section, values in expected.items():
        assert {key: loaded[section][key] for key in values} == values


def test_daemon_resumes_from_state_directory(release_copy):
    if release_copy.name == "0.2.0" and not os.environ.get("AED_YAMNET"):
        pytest.skip("AED_YAMNET is not set")
    endpoint, examples = find_free_endpoint(), read_examples(release_copy)
    taught_class = {"0.1.0": "Türklingel", "0.2.0": "whistle"}[release_copy.name]
    options = ("--config", release_copy / "settings.toml", "--endpoint", endpoint)
    with (
        VirtualMicrophone() as microphone,
        Subscriber(endpoint) as subscriber,
        subprocess.Popen([*AED, "run", *options], env=microphone.env) as daemon,
    ):
        try:
            wait_until(lambda: isinstance(subscriber.receive(30), Health))
            control = Control(path=next(microphone.home.glob("aed-daemon/*.sock")))
            wait_until(lambda: taught_class in control.request("teach.status")["classes"], 120)
            events = run_aed("history", *options, env=microphone.env)
            assert_has_released_events(release_copy, events)
        finally:
            daemon.terminate()
    assert len(examples) >= 7
    assert read_examples(release_copy) == examples


def test_pose_file_yields_every_row():
    path = RELEASES["0.2.0"] / "turn.pose.csv"
    rows = list(csv.DictReader(path.read_text().splitlines()))
    assert len(rows) == 42
    for row, robot_input in zip(rows, read_pose_file(path), strict=True):
        assert robot_input.received_s == float(row["received"])
        if row["command"]:
            assert robot_input.kind == row["command"]
            assert robot_input.duration_s == float(row["seconds"])
            assert list(robot_input.labels) == json.loads(row["labels"] or "[]")
        else:
            assert robot_input.time_s == float(row["time"])
            assert list(robot_input.quaternion) == [float(row[f"q{axis}"]) for axis in "xyzw"]


@pytest.mark.usefixtures("zero_lag")
async def test_ego_noise_model_detects_a_sound_in_the_first_movement(make_harness, rng, caplog):
    """The fixture's model is of these gears. Without it, the gears give an event too."""
    audio = render_room_noise(4.5, rng, fan_db=None)
    envelope = np.repeat(rng.lognormal(0, 0.4, 20), SAMPLE_RATE // 10)
    gears = scale_to_level(generate_coloured_noise(2, rng, 0.3) * envelope, -30)
    add_source(audio, 2, gears, -100, -45)
    add_source(audio, 2.3, generate_noise_burst(0.4, rng, -30), 30)
    array = tomllib.loads((RELEASES["0.2.0"] / "settings.toml").read_text())["array"]
    harness = make_harness()
    lines = [line for line in harness.config_path.read_text().splitlines() if "array." not in line]
    lines += [f"array.{key} = {json.dumps(value)}" for key, value in array.items()]
    harness.config_path.write_text("\n".join(lines))
    harness.state_directory.mkdir()
    shutil.copy(RELEASES["0.2.0"] / "state" / EGO_NOISE_FILE_NAME, harness.state_directory)
    async with harness:
        await harness.feed_audio(audio[: 2 * SAMPLE_RATE])
        await harness.control.moving(60)
        await harness.feed_audio(audio[2 * SAMPLE_RATE :])
    assert EGO_NOISE_FILE_NAME not in caplog.text
    assert [event.onset for event in harness.get_published()] == [pytest.approx(2.3, abs=0.1)]
