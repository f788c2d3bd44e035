"""The teach states of 0.1.0 (steps.json format 1) and 0.2.0 (format 2) open whole, with undo."""

import json
import shutil
from pathlib import Path

import pytest

from aed_daemon.classification.model import load_model
from tests.support.enrollment_harness import list_wav_files, run_enrollment_harness
from tests.support.networks import needs_yamnet

STATE_DIRECTORY = Path(__file__).parent / "0.1.0/state"
BASE_MODEL = load_model(STATE_DIRECTORY / "taught/base.aed")


@pytest.fixture
def state_directory(tmp_path):
    return shutil.copytree(STATE_DIRECTORY, tmp_path / "state")


def count_files(groups):
    return {group["name"]: len(group["files"]) for group in groups}


def read_audio_contents(directory):
    return sorted(path.read_bytes() for path in directory.rglob("*.wav"))


async def test_model_examples_and_set_aside_files_open_and_undo_works(state_directory):
    async with run_enrollment_harness(state_directory, model=BASE_MODEL) as harness:
        status = await harness.send_command("status")
        assert status["model"] == str(state_directory / "taught/1.aed")
        assert status["classes"] == [*BASE_MODEL.classes, "Türklingel"]
        assert (status["working"], status["untrained"]) == (None, False)
        assert count_files(status["examples"]) == {"Türklingel": 4}
        assert count_files(status["set_aside"]) == {"whistle": 3}
        assert status["set_aside_mb"] == 1.3

        await harness.run_job("forget", name="Türklingel")
        assert harness.daemon.model.classes == BASE_MODEL.classes
        assert (await harness.run_job("undo"))["restored"] == 4
        assert list_wav_files(state_directory) == list_wav_files(STATE_DIRECTORY)
        assert (await harness.send_command("status"))["model"] == status["model"]

    async with run_enrollment_harness(state_directory, model=BASE_MODEL) as harness:
        assert (await harness.run_job("undo"))["set_aside"] == 4
        status = await harness.send_command("status")
    assert status["classes"] == list(BASE_MODEL.classes)
    assert not status["can_undo"]
    assert count_files(status["set_aside"]) == {"Türklingel": 4, "whistle": 3}
    assert read_audio_contents(state_directory) == read_audio_contents(STATE_DIRECTORY)


async def test_undo_of_a_format_1_correction_moves_the_example_back(state_directory):
    index_path, examples = state_directory / "taught/steps.json", state_directory / "examples"
    (step,) = json.loads(index_path.read_text())["steps"]
    original, *others = step["files"]
    corrected = f"knock/{Path(original).name}"
    (examples / "knock").mkdir()
    (examples / original).rename(examples / corrected)
    second_step = step | {"number": 2, "files": [*others, corrected], "has_model": False}
    index_path.write_text(json.dumps({"format": 1, "steps": [step, second_step]}))
    async with run_enrollment_harness(state_directory, model=BASE_MODEL) as harness:
        await harness.run_job("undo")
        assert harness.daemon.model.example_counts["Türklingel"] == 4
    assert list_wav_files(state_directory) == list_wav_files(STATE_DIRECTORY)


@needs_yamnet
async def test_each_undo_of_format_2_gives_the_state_that_its_release_gave(tmp_path):
    release_directory = Path(__file__).parent / "0.2.0"
    state_directory = shutil.copytree(release_directory / "state", tmp_path / "state")
    expected_states = json.loads((release_directory / "undo_states.json").read_text())
    base_model = load_model(release_directory / "fused.aed")
    async with run_enrollment_harness(state_directory, model=base_model) as harness:
        status = await harness.send_command("status")
        assert (status["model"], status["working"]) == (str(state_directory / "taught/5.aed"), None)
        for index, expected in enumerate(expected_states):
            if index:
                assert (await harness.run_job("undo"))["kind"] == "undone"
            status = await harness.send_command("status")
            assert status["classes"] == expected["classes"]
            for key in "examples", "set_aside":
                assert expected[key] == {
                    group["name"]: sorted(entry["file"] for entry in group["files"])
                    for group in status[key]
                }
    assert (len(expected_states), status["can_undo"]) == (7, False)
    assert read_audio_contents(state_directory) == read_audio_contents(release_directory / "state")


@needs_yamnet
async def test_format_2_tells_forgotten_examples_from_dropped_ones(tmp_path):
    release_directory = Path(__file__).parent / "0.2.0"
    state_directory = shutil.copytree(release_directory / "state", tmp_path / "state")
    base_model = load_model(release_directory / "fused.aed")
    async with run_enrollment_harness(state_directory, model=base_model) as harness:
        status = await harness.send_command("status")
    assert {
        group["name"]: [entry["restorable"] for entry in group["files"]]
        for group in status["set_aside"]
    } == {"Tür": 3 * [True], "whistle": [False], "spoon": [False]}
    assert all(entry["learnt"] for group in status["examples"] for entry in group["files"])
