"""A released state directory under another base model, as after an upgrade."""

import asyncio
import shutil
from pathlib import Path

import pytest

from aed_daemon.classification.model import Model, load_model
from aed_daemon.enrollment import retraining_manager
from aed_daemon.protocol.messages import Health
from tests.support.enrollment_harness import CLOSED_SET_SETTINGS, run_enrollment_harness

RELEASE_DIRECTORY = Path(__file__).parents[1] / "released/0.2.0"


@pytest.fixture
def state_directory(tmp_path):
    """Its last taught model is replaced by one that loads with no download."""
    directory = shutil.copytree(RELEASE_DIRECTORY / "state", tmp_path / "state")
    bundled = load_model(None)
    names = ("whistle", *list(bundled.example_counts)[1:])
    counts = dict(zip(names, bundled.example_counts.values(), strict=True))
    Model(bundled.classifier_name, counts, bundled.parameters).save(directory / "taught/5.aed")
    return directory


@pytest.fixture
def training_allowed(monkeypatch):
    """The real training process starts when this event is set."""
    event, train_in_subprocess = asyncio.Event(), retraining_manager.train_in_subprocess

    async def train_after_event(*arguments):
        await event.wait()
        return await train_in_subprocess(*arguments)

    monkeypatch.setattr(retraining_manager, "train_in_subprocess", train_after_event)
    return event


async def read_health(harness) -> Health:
    await harness.feed_whistles(0, lead_s=1.2)
    return harness.daemon.last_health


async def list_learnt_classes(harness):
    groups = (await harness.send_command("status"))["examples"]
    return [group["name"] for group in groups if any(entry["learnt"] for entry in group["files"])]


async def test_the_last_taught_model_runs_until_it_is_rebuilt(state_directory, training_allowed):
    base_model = load_model(None)
    async with run_enrollment_harness(state_directory, model=base_model) as harness:
        configuration = harness.daemon.configuration
        await configuration.reload_configuration(lambda: (CLOSED_SET_SETTINGS, base_model))
        assert configuration.model_path == str(state_directory / "taught/5.aed")
        assert "whistle" in harness.daemon.model.classes
        assert (await read_health(harness)).state == "ok"
        training_allowed.set()
        await harness.wait_until_idle()
        assert harness.daemon.model.classes == (*base_model.classes, "whistle")
        assert (await read_health(harness)).state == "ok"


async def test_health_reports_a_taught_model_that_needs_a_download_until_it_is_rebuilt(
    state_directory, training_allowed, monkeypatch, tmp_path
):
    shutil.copy(RELEASE_DIRECTORY / "pretrained.aed", state_directory / "taught/5.aed")
    monkeypatch.delenv("AED_YAMNET", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    async with run_enrollment_harness(state_directory) as harness:
        health = await read_health(harness)
        assert health.state == "degraded"
        assert "taught classes are missing until retraining ends" in health.reason
        assert "aed download yamnet" in health.reason
        assert not await list_learnt_classes(harness)
        training_allowed.set()
        await harness.wait_until_idle()
        assert "whistle" in await list_learnt_classes(harness)
        assert (await read_health(harness)).state == "ok"


async def test_missing_examples_keep_the_last_taught_model_and_degrade_health(state_directory):
    shutil.rmtree(state_directory / "examples")
    async with run_enrollment_harness(state_directory) as harness:
        await harness.wait_until_idle()
        assert "whistle" in harness.daemon.model.classes
        assert "no examples of cup, whistle" in (await read_health(harness)).reason
        await harness.run_job("retrain")
        assert "whistle" not in harness.daemon.model.classes
        assert (await read_health(harness)).state == "ok"
