"""Saved clips, from the daemon that writes them to the commands that play and correct them."""

import asyncio
import os
import threading
import time
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from click.testing import CliRunner

from aed_daemon.cli.main import app
from aed_daemon.cli.saved_clips import export_corrections
from aed_daemon.client import Event, Health
from aed_daemon.config.schema import ClipSettings
from aed_daemon.datasets.loader import read_dataset
from aed_daemon.errors import RequestError
from aed_daemon.storage import clip_archive
from aed_daemon.storage.clip_archive import Clip, ClipArchive, list_clip_keys, read_clip
from tests.support import polling
from tests.support.enrollment_harness import run_enrollment_harness
from tests.support.knock_scenes import render_knock_scene
from tests.support.message_factories import make_event

RUN = "0123456789abcdef"
KNOCK_CLIPS = 'clips.labels = ["knock"]'
SCENE = render_knock_scene(5, (1.5, "knock"), (2.5, "hiss"), (4, "knock"))


def make_clip(event_id):
    samples = np.random.default_rng(event_id).normal(0, 0.001, 16_000).astype(np.float32)
    samples[8000:] *= 50
    return Clip(make_event(event_id, RUN), samples, 16_000, 8000)


async def wait_until(predicate):
    async with asyncio.timeout(30):
        while not predicate():
            await asyncio.sleep(0.02)


async def wait_for_clip(harness, event):
    """Returns the ids of all clips. Clips are written in the order of their events."""
    await wait_until(lambda: f"{event.run}-{event.id}" in harness.daemon.clips)
    return sorted(int(key[17:]) for key in list_clip_keys(harness.daemon.clips.directory))


async def run_aed(*arguments):
    return await asyncio.to_thread(CliRunner().invoke, app, list(map(str, arguments)))


async def test_no_clip_is_saved_by_default(harness):
    await harness.feed_audio(SCENE)
    assert len(harness.get_published()) == 3
    assert not (harness.state_directory / "clips").exists()


async def test_chosen_labels_are_saved_privately_and_export_after_the_daemon_stops(
    make_harness, tmp_path
):
    async with make_harness(KNOCK_CLIPS) as harness:
        await harness.feed_audio(SCENE)
        first, _, last = harness.get_published()
        assert await wait_for_clip(harness, last) == [first.id, last.id]
    directory = harness.state_directory / "clips"
    assert not any(path.stat().st_mode & 0o007 for path in (directory, *directory.iterdir()))
    clip = read_clip(directory, f"{first.run}-{first.id}")
    pre_roll, sound = np.split(clip.samples, [clip.onset_sample])
    assert clip.event.to_wire() == first.to_wire()
    assert len(pre_roll) > 0.2 * clip.sample_rate and sound.std() > 5 * pre_roll.std()

    history = ("history", "--config", harness.config_path)
    listing = (await run_aed(*history, "--saved")).output
    assert [line.split()[-2:] for line in listing.splitlines()] == [
        [f"{event.run}-{event.id}", "knock"] for event in (first, last)
    ]
    result = await run_aed(*history, "--clip", first.id, "--export", tmp_path / "knock.wav")
    assert result.exit_code == 0, result.output
    np.testing.assert_allclose(soundfile.read(tmp_path / "knock.wav")[0], clip.samples, atol=1e-6)
    assert (await run_aed(*history, "--clip", "../journal")).exit_code != 0


async def test_ignored_and_muted_sounds_are_not_saved(make_harness, zero_lag):
    lines = 'clips.labels = ["knock", "hiss", "unknown"]', 'ignore.classes = ["hiss"]'
    async with make_harness(*lines) as harness:
        harness.daemon.set_hint("mute", 2)
        await harness.feed_audio(SCENE)
        last = harness.get_published()[-1]
        assert await wait_for_clip(harness, last) == [last.id]


@pytest.mark.parametrize(
    "fields", [{"other_labels": {"speech": 0.6}}, {"scores": {"knock": 0.6, "speech": 0.4}}]
)
@pytest.mark.parametrize("is_named", [False, True])
async def test_speech_is_saved_only_if_it_is_named(make_harness, monkeypatch, fields, is_named):
    async with make_harness(f"clips.labels = {['knock', 'speech'][: 1 + is_named]}") as harness:
        pipeline = harness.daemon.pipeline
        filter_message = pipeline.filter_message

        def add_speech_to_first_event(message, voice=None):
            is_first = message.type == "event" and message.id == 1
            return filter_message(replace(message, **fields) if is_first else message, voice)

        monkeypatch.setattr(pipeline, "filter_message", add_speech_to_first_event)
        await harness.feed_audio(SCENE)
        assert await wait_for_clip(harness, harness.get_published()[-1]) == [1, 3][not is_named :]


async def test_a_hung_disk_delays_no_event(make_harness, monkeypatch):
    is_released = threading.Event()
    monkeypatch.setattr(clip_archive, "write_atomically", lambda *_: is_released.wait())
    knocks = [(1.5 + 0.6 * index, "knock") for index in range(8)]
    try:
        async with make_harness(KNOCK_CLIPS) as harness:
            await harness.feed_audio(render_knock_scene(7, *knocks))
            assert len(harness.get_published()) == 8
            await wait_until(lambda: "too slow for clips" in harness.join_health_reasons())
    finally:
        is_released.set()


async def test_a_full_disk_and_a_misspelt_label_are_named_in_health(make_harness, monkeypatch):
    monkeypatch.setattr(clip_archive, "MIN_FREE_BYTES", 1e18)
    async with make_harness('clips.labels = ["knock", "his"]') as harness:
        await harness.feed_audio(SCENE)
        await wait_until(lambda: "cannot save clips: the disk has" in harness.join_health_reasons())
        assert "[clips] labels: the model has no class 'his'" in harness.join_health_reasons()
        assert len(harness.get_published()) == 3


def test_pruning_deletes_only_the_oldest_unedited_clips(tmp_path):
    archive = ClipArchive(tmp_path)
    paths = [tmp_path / f"{RUN}-{event_id}.flac" for event_id in range(1, 6)]
    for event_id, path in enumerate(paths, 1):
        archive.write_clip(make_clip(event_id))
        if event_id == 1:
            soundfile.write(path, np.zeros(100), 16_000)
        os.utime(path, (time.time() - (6 - event_id) * 86_400,) * 2)
    (notes := tmp_path / "notes.flac").touch()
    archive.load_index()
    archive.prune_clips(ClipSettings(max_days=3.5))
    assert set(tmp_path.iterdir()) == {notes, paths[0], *paths[2:]}
    archive.prune_clips(ClipSettings(max_mb=1.5 * paths[-1].stat().st_size / 1e6))
    assert set(tmp_path.iterdir()) == {notes, paths[0], paths[-1]}


async def test_a_clip_of_an_earlier_run_is_corrected_and_exported(tmp_path):
    archive = ClipArchive(tmp_path / "clips")
    archive.write_clip(make_clip(7))
    async with run_enrollment_harness(tmp_path, keep_recent=False) as harness:
        harness.daemon.clips = archive
        with pytest.raises(RequestError, match="no longer kept"):
            await harness.send_command("correct", id=7, name="kettle")
        await harness.send_command("correct", id=7, run=RUN, name="kettle")
        export_corrections(await harness.send_command("corrections"), tmp_path / "corrections")
    (example,) = read_dataset([tmp_path / "corrections"]).examples
    assert example.label == "kettle" and example.audio.std() == pytest.approx(0.05, rel=0.2)


def test_commands_play_correct_and_export_a_clip_after_a_restart(microphone, processes):
    processes.write_config(KNOCK_CLIPS)
    subscriber, daemon = processes.open_subscriber(), processes.start_daemon()
    subscriber.wait_for_message(Health, lambda health: health.stream_time > 0)
    microphone.loop_audio(render_knock_scene(2, (1.5, "knock")))
    knock = subscriber.wait_for_message(Event, label="knock")
    key, endpoint = f"{knock.run}-{knock.id}", ("--endpoint", processes.endpoint)
    polling.wait_until(lambda: key in processes.run_aed("history", "--saved", *endpoint))
    daemon.terminate()
    daemon.wait()
    processes.start_daemon()
    subscriber.wait_for_message(Health, lambda health: health.run != knock.run)
    assert "knock" in processes.run_aed("history", "--clip", key, *endpoint)
    processes.run_aed("history", "--clip", key, "--correct", "door", *endpoint)
    dataset = processes.home / "corrections"
    assert "exported 1 " in processes.run_aed("teach", "--export", dataset, *endpoint)
    assert "door" in processes.run_aed("evaluate", dataset, "--model", processes.model_path)
