"""Random sequences of teach operations, with failures and crashes, on real files.

The trainer is a stub that stores in its model which files it was given.
"""

import asyncio
import json
import os
import random
import shutil
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from aed_daemon.classification.model import Model, load_model
from aed_daemon.datasets.captured_wav import encode_captured_wav
from aed_daemon.datasets.example import Example
from aed_daemon.enrollment import checkpoint_store, retraining_manager
from aed_daemon.enrollment.example_capture import CapturedExample
from aed_daemon.enrollment.example_store import ExampleStore, make_file_name
from aed_daemon.enrollment.training_process import TrainingSuccess
from aed_daemon.errors import RequestError, UserError
from aed_daemon.training.report import ClassResult
from tests.support.enrollment_harness import CLOSED_SET_SETTINGS, EnrollmentHarness
from tests.support.message_factories import make_event

BASE_MODEL = load_model(Path(__file__).parents[1] / "released/0.1.0/tmed-gmm.aed")
CLASS_NAMES = ("cup", "Cup", "door", "linked")
OPERATIONS = ("train", "correct", "correct", "drop", "forget", "restore", "retrain", "undo", "undo")


def make_example(event_id):
    audio = np.random.default_rng(event_id).uniform(-1, 1, (1, 64)).astype(np.float32)
    event = make_event(event_id, time=1e9)
    return CapturedExample(event, Example("", audio, 16_000))


class StubTrainer:
    should_fail = False

    async def __call__(self, request, _on_progress):
        if self.should_fail:
            raise UserError("the stub trainer failed")
        store = ExampleStore(Path(request.examples_directory), 0)
        files = json.dumps(store.list_active_files(request.excluded_files)).encode()
        arrays = {**BASE_MODEL.parameters.arrays, "files": np.array(list(files), np.uint64)}
        parameters = replace(BASE_MODEL.parameters, arrays=arrays)
        model = Model(BASE_MODEL.classifier_name, BASE_MODEL.example_counts, parameters)
        model.save(Path(request.output_path))
        return TrainingSuccess([ClassResult("cup", 1, 1)], [])


@pytest.fixture
def trainer(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    monkeypatch.setattr(retraining_manager, "train_in_subprocess", trainer := StubTrainer())
    return trainer


@asynccontextmanager
async def start_controller(root):
    harness = EnrollmentHarness(CLOSED_SET_SETTINGS, BASE_MODEL, keep_recent=True)
    task = asyncio.create_task(harness.enrollment.run(root / "state"))
    await asyncio.sleep(0)
    for event_id in range(1, 5):
        harness.enrollment.recent_cache.add_example(make_example(event_id))
    try:
        yield harness
    finally:
        task.cancel()
        await asyncio.wait([task])


async def run_operation(harness, operation, **arguments):
    """A refusal is one more way to change nothing."""
    with suppress(RequestError):
        await harness.send_command(operation, **arguments)
    return await harness.wait_until_idle(poll_interval_s=0.001)


async def open_lesson(harness, name, event_ids):
    await harness.send_command("cancel")
    await harness.send_command("listen", name=name, count=len(event_ids))
    for event_id in event_ids:
        harness.enrollment.session.advance_capture(0, make_example(event_id))


async def read_state(harness):
    """The active examples with their contents, and the files that the active model was given."""
    status = await harness.wait_until_idle(poll_interval_s=0.001)
    files = [entry["file"] for group in status["examples"] for entry in group["files"]]
    trained_files = harness.daemon.model.parameters.arrays.get("files")
    return (
        {file: Path(status["folder"], file).read_bytes() for file in files},
        [] if trained_files is None else json.loads(bytes(trained_files.tolist())),
    )


def read_audio_contents(root):
    return {path.read_bytes() for path in root.rglob("*.wav")}


def write_user_files(root):
    """Among them are copies of captured examples, under the daemon's name and under another."""
    captured = make_example(1000)
    contents = {
        root / "user" / make_file_name(captured.event): encode_captured_wav(captured.example),
        root / "state/examples/cup/copy.wav": encode_captured_wav(make_example(1001).example),
        root / "state/examples/Cup" / make_file_name(make_example(1002).event): b"edited",
    }
    for path, content in contents.items():
        path.parent.mkdir(parents=True)
        path.write_bytes(content)
    (root / "state/examples/linked").symlink_to("../../user")
    return contents


@pytest.mark.parametrize("seed", range(4))
async def test_no_audio_is_lost_and_undo_restores_exactly(tmp_path, monkeypatch, trainer, seed):
    monkeypatch.setattr(checkpoint_store, "MAX_MODEL_FILES", 100)
    rng, root, crash_root = random.Random(seed), tmp_path / "root", tmp_path / "crash"
    user_files, crash_countdown = write_user_files(root), 0

    def copy_state_at_crash_point(_descriptor):
        nonlocal crash_countdown
        if (crash_countdown := crash_countdown - 1) == 0:
            shutil.copytree(root, crash_root, symlinks=True)

    monkeypatch.setattr(os, "fsync", copy_state_at_crash_point)
    history = []  # (operation, the state before it) for each undoable operation
    async with start_controller(root) as harness:
        for step in range(50):
            operation = "purge" if rng.random() < 0.03 else rng.choice(OPERATIONS)
            name, trainer.should_fail = rng.choice(CLASS_NAMES), rng.random() < 0.2
            before, audio_before = await read_state(harness), read_audio_contents(root)
            if operation == "train":
                await open_lesson(harness, name, [rng.randint(1, 4), 100 + step, 200 + step])
            arguments = {
                "correct": {"id": rng.randint(1, 4), "name": name},
                "drop": {"file": rng.choice([*before[0], "cup/missing.wav"])},
                "forget": {"name": name},
                "restore": {"name": name},
            }.get(operation, {})
            # New files in a linked directory stay there after a crash.
            crash_countdown = 0 if name == "linked" else rng.randint(1, 20)
            status = await run_operation(harness, operation, **arguments)
            crash_countdown, after = 0, await read_state(harness)
            depth = len(harness.enrollment._manager.checkpoint_store.index.checkpoints) - 1

            assert {path: path.read_bytes() for path in user_files} == user_files
            if operation == "purge":
                assert after == before
                assert status["set_aside_mb"] == 0
                del history[: len(history) - depth]
            else:
                assert read_audio_contents(root) >= audio_before
            if operation == "undo":
                assert after == (history.pop()[1] if history else before)
            elif operation in ("correct", "drop"):
                assert after[1] == before[1]
                if after != before:
                    history.append((operation, before))
            elif operation != "purge" and after != before:
                assert after[1] == list(after[0])
                assert not (trainer.should_fail and after[0])
                if operation != "retrain":
                    history.append((operation, before))
            if operation == "retrain" and not (trainer.should_fail and after[0]):
                initial = before
                while history and history[-1][0] in ("correct", "drop"):
                    initial = history.pop()[1]
                if depth > len(history):
                    history.append((operation, initial))
            assert depth == len(history)

            if crash_root.exists():
                async with start_controller(crash_root) as restarted:
                    assert await read_state(restarted) in (before, after)
                assert operation == "purge" or read_audio_contents(crash_root) >= audio_before
                shutil.rmtree(crash_root)

    async with start_controller(root) as harness:
        for _, expected in reversed(history):
            await run_operation(harness, "undo")
            assert await read_state(harness) == expected


async def test_a_lesson_keeps_a_correction_made_during_it(tmp_path, trainer):
    async with start_controller(tmp_path) as harness:
        await open_lesson(harness, "cup", [1, 2, 3, 4])
        await harness.send_command("correct", id=1, name="door")
        status = await run_operation(harness, "train")
    assert {group["name"]: len(group["files"]) for group in status["examples"]} == {
        "cup": 3,
        "door": 1,
    }


@pytest.mark.parametrize("missing_pattern", ["taught/1.aed", "examples/.set-aside/cup/*-1.wav"])
async def test_undo_retrains_if_a_model_or_an_example_is_gone(tmp_path, trainer, missing_pattern):
    async with start_controller(tmp_path) as harness:
        await open_lesson(harness, "cup", [1, 2, 3])
        await run_operation(harness, "train")
        await run_operation(harness, "forget", name="cup")
        (path,) = (tmp_path / "state").glob(missing_pattern)
        path.unlink()
        await run_operation(harness, "undo")
        examples, trained_files = await read_state(harness)
    assert len(examples) == 3 - (path.suffix == ".wav")
    assert trained_files == list(examples)


async def teach_class(harness, name, event_ids):
    await open_lesson(harness, name, event_ids)
    return await run_operation(harness, "train")


def list_files(groups):
    return [entry["file"] for group in groups for entry in group["files"]]


@pytest.mark.parametrize("has_history", [True, False])
async def test_restore_activates_only_what_forget_removed(
    tmp_path, monkeypatch, trainer, has_history
):
    async with start_controller(tmp_path) as harness:
        await teach_class(harness, "cup", [1, 11, 12, 13, 14])
        await harness.send_command("correct", id=2, name="cup")
        await run_operation(harness, "undo")
        await teach_class(harness, "cup", [21, 22, 23])
        await run_operation(harness, "undo")
        await harness.send_command("correct", id=1, name="door")
        status = await run_operation(harness, "forget", name="door")
        status = await run_operation(harness, "drop", file=list_files(status["examples"])[0])
        expected_files = list_files(status["examples"])
        await run_operation(harness, "forget", name="cup")
        await run_operation(harness, "restore", name="cup")
        await run_operation(harness, "undo")
        if not has_history:
            monkeypatch.setattr(checkpoint_store, "MAX_CHECKPOINTS", 1)
            await run_operation(harness, "retrain")
    async with start_controller(tmp_path) as harness:
        cup_group, _ = (await harness.send_command("status"))["set_aside"]
        assert sum(entry["restorable"] for entry in cup_group["files"]) == len(expected_files) == 3
        await run_operation(harness, "restore", name="cup")
        assert (await read_state(harness))[1] == expected_files


async def test_restore_covers_an_undone_lesson_and_needs_all_for_dropped_files(tmp_path, trainer):
    async with start_controller(tmp_path) as harness:
        files = list_files((await teach_class(harness, "cup", [11, 12, 13]))["examples"])
        await run_operation(harness, "undo")
        assert (
            list_files((await run_operation(harness, "restore", name="cup"))["examples"]) == files
        )
        await harness.send_command("drop", file=files[0])
        await harness.send_command("correct", id=1, name="cup")
        await run_operation(harness, "undo")
        status = await run_operation(harness, "restore", name="cup")
        assert "--restore --all" in status["outcome"]["cause"]
        status = await run_operation(harness, "restore", name="cup", all=True)
        assert len(list_files(status["examples"])) == 4


@pytest.mark.parametrize(
    ("command", "arguments"),
    [("purge", {}), ("undo", {}), ("forget", {"name": "cup"}), ("restore", {"name": "door"})],
)
async def test_a_confirmation_holds_only_for_its_revision(tmp_path, trainer, command, arguments):
    async def assert_refused(revision):
        with pytest.raises(RequestError, match="the stored examples changed after"):
            await harness.send_command(command, revision=revision, **arguments)

    async with start_controller(tmp_path) as harness:
        await teach_class(harness, "cup", [11, 12, 13])
        confirmed = await teach_class(harness, "door", [21, 22, 23])
        confirmed_later = await run_operation(harness, "forget", name="door")
        await assert_refused(confirmed["revision"])
        assert await harness.send_command("status") == confirmed_later
        correction = asyncio.create_task(harness.send_command("correct", id=1, name="cup"))
        await asyncio.sleep(0)  # the transaction is open
        await assert_refused(confirmed_later["revision"])
        await correction
        confirmed = await harness.send_command("status")
    async with start_controller(tmp_path) as harness:
        await assert_refused(confirmed["revision"])
        confirmed = await harness.send_command("status")
        await open_lesson(harness, "cup", [31])  # it changes the revision, but no stored example
        await harness.send_command(command, revision=confirmed["revision"], **arguments)
        assert (await harness.wait_until_idle())["set_aside"] != confirmed["set_aside"]


async def test_discarding_a_lesson_spares_one_that_was_opened_after_the_confirmation(
    tmp_path, trainer
):
    async with start_controller(tmp_path) as harness:
        await open_lesson(harness, "cup", [11])
        revision = (await harness.send_command("status"))["revision"]
        await open_lesson(harness, "door", [21, 22])
        with pytest.raises(RequestError, match="the lesson changed after"):
            await harness.send_command("cancel", revision=revision)
        assert len((await harness.send_command("status"))["lesson"]["takes"]) == 2


async def test_status_predicts_how_many_operations_a_purge_takes_from_undo(tmp_path, trainer):
    async with start_controller(tmp_path) as harness:
        await teach_class(harness, "cup", [11, 12, 13])
        await run_operation(harness, "forget", name="cup")
        status = await teach_class(harness, "door", [21, 22, 23])
        assert (status["purge_undo_count"], status["undo_count"]) == (2, 3)
        assert (await harness.send_command("purge"))["purge_undo_count"] == 2
        status = await harness.send_command("status")
        assert (status["undo_count"], status["undo_classes"]) == (1, ["door"])
