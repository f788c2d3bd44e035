"""The `teach.*` commands, on a real pipeline and the real training process."""

import asyncio
import io
import os
import shutil

import numpy as np
import psutil
import pytest
import soundfile
from msgspec.structs import replace

from aed_daemon.classification.model import Model, load_model
from aed_daemon.config.schema import ArraySettings, TeachSettings
from aed_daemon.datasets.loader import read_dataset
from aed_daemon.enrollment.example_capture import MAX_RECENT_EVENTS
from aed_daemon.errors import RequestError, UserError
from tests.support.enrollment_harness import (
    CLOSED_SET_SETTINGS,
    list_wav_files,
    run_enrollment_harness,
)

BUNDLED_MODEL = load_model(None)


@pytest.fixture(scope="module")
def enrolled_state_template(tmp_path_factory):
    directory = tmp_path_factory.mktemp("taught")

    async def enroll_whistle():
        async with run_enrollment_harness(directory) as harness:
            await harness.capture_examples("whistle", 4)
            assert (await harness.run_job("train"))["kind"] == "trained"

    asyncio.run(enroll_whistle())
    return directory


@pytest.fixture
def enrolled_state(enrolled_state_template, tmp_path):
    """The state of a daemon that was taught four whistles."""
    return shutil.copytree(enrolled_state_template, tmp_path / "state")


async def find_training_process():
    while True:
        for child in psutil.Process().children():
            if child.is_running() and "aed_daemon.enrollment.training_process" in child.cmdline():
                return child
        await asyncio.sleep(0.01)


async def test_a_taught_sound_is_known_at_once_after_a_restart(enrolled_state):
    async with run_enrollment_harness(enrolled_state) as harness:
        status = await harness.send_command("status")
        (event,) = await harness.feed_whistles(1)
    assert harness.daemon.configuration.model_path == status["model"]
    assert status["model"] == str(enrolled_state / "taught/1.aed")
    assert not status["working"]
    assert not status["untrained"]
    assert status["classes"] == [*BUNDLED_MODEL.classes, "whistle"]
    assert event.label == "whistle"


async def test_more_examples_count_once_and_each_training_can_be_undone(enrolled_state):
    async with run_enrollment_harness(enrolled_state) as harness:
        first, *_ = await harness.capture_examples("WHISTLE", 3)
        await harness.send_command("drop", id=first.id)
        outcome = await harness.run_job("train")
        # The stored examples' features are not extracted again.
        assert [(result["name"], result["examples"]) for result in outcome["classes"]] == [
            ("whistle", 2)
        ]
        assert harness.daemon.model.example_counts == BUNDLED_MODEL.example_counts | {"whistle": 6}

        assert (await harness.run_job("undo"))["set_aside"] == 2
        assert harness.daemon.model.example_counts["whistle"] == 4
        assert len(read_dataset([enrolled_state / "examples"]).examples) == 4
        await harness.run_job("undo")
        assert harness.daemon.model.classes == BUNDLED_MODEL.classes
        with pytest.raises(UserError, match="no teach operation to undo"):
            await harness.send_command("undo")
    assert len(list_wav_files(enrolled_state / "examples/.set-aside")) == 6
    async with run_enrollment_harness(enrolled_state) as harness:
        assert harness.daemon.model.classes == BUNDLED_MODEL.classes


async def test_a_reload_keeps_what_was_taught_and_adds_it_to_another_model(enrolled_state):
    renamed = {name.upper(): count for name, count in BUNDLED_MODEL.example_counts.items()}
    other = Model(BUNDLED_MODEL.classifier_name, renamed, BUNDLED_MODEL.parameters)
    async with run_enrollment_harness(enrolled_state) as harness:
        for base in (load_model(None), other):
            await harness.daemon.configuration.reload_configuration(
                lambda base=base: (CLOSED_SET_SETTINGS, base)
            )
            assert ("whistle" in harness.daemon.model.classes) == (base is not other)
            assert ("teach" in harness.daemon.health_monitor.problems) == (base is other)
            await harness.wait_until_idle()
            assert harness.daemon.model.example_counts == base.example_counts | {"whistle": 4}


async def test_a_model_that_already_holds_the_examples_does_not_get_them_again(enrolled_state):
    async with run_enrollment_harness(
        enrolled_state, model=load_model(enrolled_state / "taught/1.aed")
    ) as harness:
        assert (await harness.wait_until_idle())["outcome"]["classes"] == []
        assert harness.daemon.model.example_counts["whistle"] == 4


async def test_damaged_state_is_rebuilt_and_a_failure_of_that_shows_in_the_health(enrolled_state):
    (enrolled_state / "taught/steps.json").write_text("{")
    (enrolled_state / "examples/whistle/junk.wav").write_text("not audio")
    async with run_enrollment_harness(enrolled_state) as harness:
        await harness.wait_until_idle()
        assert "junk.wav" in harness.daemon.health_monitor.problems["teach"]
        await harness.send_command("drop", file="whistle/junk.wav")
        await harness.run_job("retrain")
        assert harness.daemon.model.example_counts["whistle"] == 4
        assert not harness.daemon.health_monitor.problems


async def test_forget_leaves_user_files_in_place_and_training_skips_them(enrolled_state, tmp_path):
    examples = enrolled_state / "examples"
    user_directory = shutil.copytree(examples / "whistle", tmp_path / "user")
    (user_directory / "junk.wav").write_text("not audio")
    (examples / "Whistle").symlink_to(user_directory)
    user_files = list_wav_files(user_directory)
    async with run_enrollment_harness(enrolled_state) as harness:
        with pytest.raises(RequestError, match="ambiguous; give one of Whistle, whistle"):
            await harness.send_command("forget", name="WHISTLE")
        with pytest.raises(RequestError, match="no taught examples"):
            await harness.send_command("forget", name="knock")
        assert (await harness.run_job("forget", name="Whistle"))["kind"] == "trained"
        assert harness.daemon.model.example_counts["whistle"] == 4
        await harness.run_job("forget", name="WHISTLE")
        assert harness.daemon.model.classes == BUNDLED_MODEL.classes
        status = await harness.send_command("status")
        assert {
            group["name"]: [entry["purgeable"] for entry in group["files"]]
            for group in status["set_aside"]
        } == {"whistle": 4 * [True], "Whistle": 5 * [False]}
        assert status["set_aside_mb"] == status["used_mb"] > 1

        assert (await harness.run_job("undo"))["restored"] == 4
        assert harness.daemon.model.example_counts["whistle"] == 4
        await harness.run_job("forget", name="whistle")
        reply = await harness.send_command("purge")
        assert (reply["deleted"], reply["freed_mb"]) == (4, status["used_mb"])
        assert not (await harness.send_command("status"))["can_undo"]
    assert not list_wav_files(enrolled_state)
    assert list_wav_files(user_directory) == user_files


async def test_a_corrected_event_leaves_the_lesson_until_the_correction_is_undone(tmp_path):
    async with run_enrollment_harness(tmp_path, keep_recent=False) as harness:
        first, *others = await harness.capture_examples("whistle", 3)
        await harness.send_command("correct", id=first.id, name="زنگ\u200cزن")
        status = await harness.send_command("status")
        assert [take["id"] for take in status["lesson"]["takes"]] == [e.id for e in others]
        assert [group["name"] for group in status["examples"]] == ["زنگ\u200cزن"]
        assert (await harness.run_job("undo"))["operation"] == "correct"
        assert len((await harness.send_command("status"))["lesson"]["takes"]) == 3


async def test_a_suspended_lesson_skips_the_playback_and_resumes_by_itself(tmp_path):
    async with run_enrollment_harness(tmp_path) as harness:
        await harness.send_command("listen", name="whistle", count=5)
        await harness.send_command("suspend", seconds=0.8)
        playback, *others = await harness.feed_whistles(3)
        lesson = (await harness.send_command("status"))["lesson"]
    assert lesson["listening"]
    assert playback.id not in [take["id"] for take in lesson["takes"]]
    assert lesson["takes"][-1]["id"] == others[-1].id


async def test_a_training_that_dies_loses_neither_the_lesson_nor_the_model(tmp_path):
    async with run_enrollment_harness(tmp_path) as harness:
        await harness.capture_examples("whistle", 3)
        await harness.send_command("train")
        trainer = await find_training_process()
        while trainer.nice() <= os.nice(0):
            await asyncio.sleep(0.01)
        with pytest.raises(UserError, match="in progress"):
            await harness.send_command("cancel")
        trainer.kill()
        status = await harness.wait_until_idle()
        assert "died" in status["outcome"]["cause"]
        assert len(status["lesson"]["takes"]) == 3
        assert harness.daemon.model.classes == BUNDLED_MODEL.classes
    assert not list_wav_files(tmp_path)


async def test_a_correction_is_stored_once_with_its_audio_and_pre_roll(tmp_path):
    settings = replace(CLOSED_SET_SETTINGS, array=ArraySettings(channels=(4, 1, 2)))
    known = BUNDLED_MODEL.classes[0]
    async with run_enrollment_harness(tmp_path, settings) as harness:
        first, second = await harness.feed_whistles(2)
        await harness.send_command("correct", id=first.id, name="slip")
        await harness.send_command("correct", id=first.id, name=known)
        (example,) = read_dataset([tmp_path / "examples"], settings).examples
        captured = harness.enrollment.recent_cache.examples[first.id].example
        assert example.label == known
        assert example.audio.shape == (3, round((first.offset - first.onset) * example.sample_rate))
        assert example.audio == pytest.approx(captured.audio, abs=2**-22)
        assert example.background.shape == (3, 0.75 * example.sample_rate)
        assert example.background.std() < example.audio.std() / 10

        await harness.send_command("correct", id=second.id, name="rare")
        soundfile.write(tmp_path / "examples" / known / "silent.wav", np.zeros(16_000), 16_000)
        assert (await harness.send_command("status"))["untrained"]
        outcome = await harness.run_job("retrain")
        assert "rare is not learnt yet" in outcome["advice"][0]
        status = await harness.send_command("status")
        assert {
            group["name"]: [entry["learnt"] for entry in group["files"]]
            for group in status["examples"]
        } == {known: [True, False], "rare": [False]}
        assert not status["untrained"]
        assert harness.daemon.model.example_counts == BUNDLED_MODEL.example_counts | {
            known: BUNDLED_MODEL.example_counts[known] + 1
        }


async def test_an_example_that_was_edited_is_read_as_an_ordinary_clip(enrolled_state):
    path = enrolled_state / list_wav_files(enrolled_state)[0]
    with soundfile.SoundFile(path) as file:
        audio, comment = file.read(), file.comment
    with soundfile.SoundFile(path, "w", 48_000, 6, "PCM_24") as file:
        file.comment = comment  # editors keep it
        file.write(audio[4800:])
    example = read_dataset([enrolled_state / "examples"]).examples[0]
    assert example.audio.shape[1] / example.sample_rate == pytest.approx(0.33, abs=0.04)


async def test_no_audio_is_written_before_training_nor_held_outside_a_lesson(tmp_path):
    async with run_enrollment_harness(tmp_path, keep_recent=False) as harness:
        (before,) = await harness.feed_whistles(1)
        await harness.send_command("listen", name="whistle", count=2)
        kept, _, late = await harness.feed_whistles(3)
        assert len((await harness.send_command("status"))["lesson"]["takes"]) == 2
        assert not harness.enrollment.recent_cache.examples
        for event in (before, late):
            with pytest.raises(UserError, match="no longer kept"):
                await harness.send_command("audio", id=event.id)
        waveform, sample_rate = soundfile.read(
            io.BytesIO((await harness.send_command("audio", id=kept.id))["wav"])
        )
        assert 1400 < np.abs(np.fft.rfft(waveform)).argmax() * sample_rate / len(waveform) < 2800
        with pytest.raises(UserError, match="needs 3"):
            await harness.send_command("train")
        with pytest.raises(UserError, match="'whistle' is open"):
            await harness.send_command("listen", name="other")
    assert not list(tmp_path.iterdir())


async def test_only_the_last_events_keep_their_audio(tmp_path):
    async with run_enrollment_harness(tmp_path) as harness:
        events = await harness.feed_whistles(MAX_RECENT_EVENTS + 2)
        kept = list(harness.enrollment.recent_cache.examples)
    assert 10 < len(kept) <= MAX_RECENT_EVENTS
    assert kept == [event.id for event in events[-len(kept) :]]


async def test_the_quota_refuses_a_whole_lesson_and_keeps_it_open(tmp_path):
    async with run_enrollment_harness(
        tmp_path, replace(CLOSED_SET_SETTINGS, teach=TeachSettings(quota_mb=2))
    ) as harness:
        await harness.capture_examples("whistle", 3)
        assert "quota of 2 MB" in (await harness.run_job("train"))["cause"]
        assert len((await harness.send_command("status"))["lesson"]["takes"]) == 3
    assert not list_wav_files(tmp_path)


async def test_names_and_files_cannot_leave_the_examples_directory(enrolled_state):
    outside = shutil.copy(
        enrolled_state / list_wav_files(enrolled_state)[0], enrolled_state / "outside.wav"
    )
    before = list_wav_files(enrolled_state)
    async with run_enrollment_harness(enrolled_state) as harness:
        (event,) = await harness.feed_whistles(1)
        for name in ("..", "../x", "/tmp/x", "a\\b", "a\0", " ", "unknown", "~$x", "x" * 81):
            with pytest.raises(UserError, match="rename it"):
                await harness.send_command("correct", id=event.id, name=name)
        for file in ("../outside.wav", str(outside), "whistle/../../outside.wav", "whistle"):
            for command in ("audio", "drop"):
                with pytest.raises(UserError, match="no example"):
                    await harness.send_command(command, file=file)
        assert (await harness.send_command("audio", file=str(before[0]).partition("/")[2]))["wav"][
            :4
        ] == b"RIFF"
    assert list_wav_files(enrolled_state) == before
    assert (enrolled_state / before[0]).stat().st_mode & 0o007 == 0
