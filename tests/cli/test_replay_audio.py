"""A replay's streams, its fetched audio and the page's Play all give the exported signal."""

import asyncio
import io

import numpy as np
import pytest
import soundfile
import soxr

from aed_daemon.cli import replay_publishing
from aed_daemon.cli.audio_export import prepare_export_directories
from aed_daemon.cli.replay_job import ReplayJob
from aed_daemon.client import AsyncAudioSubscriber, AsyncSubscriber, fetch_audio_async
from aed_daemon.config.schema import (
    ArraySettings,
    ClassifierSettings,
    EventAudioSettings,
    IgnoreSettings,
    Settings,
)
from aed_daemon.errors import ConfigurationError, RequestError
from aed_daemon.web.daemon_view import DaemonView
from aed_daemon.web.replay_view import ReplayState, ReplayView
from tests.support.knock_scenes import RING_POSITIONS, SAMPLE_RATE, render_knock_scene
from tests.support.network import find_free_endpoint
from tests.support.overlap_scenes import EXPORT_RATE, measure_sdr_db, render_overlap
from tests.support.polling import TIMEOUT_S

ARRAY = ArraySettings(positions=tuple(map(tuple, RING_POSITIONS)))


@pytest.fixture
def make_job(tmp_path, knock_model, socket_directory, monkeypatch):
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(socket_directory))

    def create_job(*recordings, **sections):
        """Returns the job, and a list that gets its events."""
        paths, events = [tmp_path / f"take{index}.wav" for index in range(len(recordings))], []
        for path, audio in zip(paths, recordings, strict=True):
            soundfile.write(path, audio, SAMPLE_RATE, "FLOAT")
        observers = (lambda message: message.type == "event" and events.append(message),)
        directories = prepare_export_directories(paths, tmp_path / "out")
        settings = Settings(array=ARRAY, classifier=ClassifierSettings(unknown=False), **sections)
        return ReplayJob(paths, settings, knock_model, True, {}, observers, (), directories), events

    return create_job


def read_export(job, event_id, file_index=0):
    directory = job.export_directories[job.files[file_index]].path
    return soundfile.read(directory / f"{event_id}.wav")[0]


def start_replay(job, endpoint=None, hooks=()):
    return asyncio.create_task(
        replay_publishing.publish_replay(
            job, endpoint=endpoint, wait=bool(endpoint), speed=None, hooks=hooks
        )
    )


async def test_each_recording_is_streamed_and_can_be_fetched_after_the_end(make_job):
    mixture, talker, _ = render_overlap()
    job, events = make_job(
        mixture, render_knock_scene(2.5, (1.5, "knock")), event_audio=EventAudioSettings(True)
    )
    replay, chunks = start_replay(job, endpoint := find_free_endpoint()), []
    try:
        async with AsyncAudioSubscriber(endpoint) as subscriber:
            while sum(chunk.is_last for chunk in chunks) < 3:
                chunks.append(await subscriber.receive(TIMEOUT_S))
        for event, file_index in zip(events, (0, 0, 1), strict=True):
            fetched = await fetch_audio_async(event.id, endpoint, run=event.run)
            expected = read_export(job, event.id, file_index)
            assert np.array(fetched.samples) == pytest.approx(expected, abs=1e-4)
    finally:
        replay.cancel()
        await asyncio.wait([replay])
    stream = [chunk for chunk in chunks if (chunk.run, chunk.id) == (events[1].run, events[1].id)]
    assert len(stream) > 1
    signal = np.concatenate([chunk.samples for chunk in stream])
    assert measure_sdr_db(signal, talker, stream[0].stream_time) > 8


@pytest.mark.parametrize("is_enabled", [False, True])
async def test_the_audio_socket_needs_its_setting_and_the_replay_ends(
    make_job, socket_directory, monkeypatch, is_enabled
):
    monkeypatch.setattr(replay_publishing, "FETCH_IDLE_TIMEOUT_S", 0.01)
    job, _ = make_job(render_knock_scene(1), event_audio=EventAudioSettings(is_enabled))
    socket_modes, endpoint = [], find_free_endpoint()

    def record_modes(*_):
        socket_modes.extend(path.stat().st_mode & 0o7 for path in socket_directory.rglob("*.audio"))

    async with AsyncSubscriber(endpoint):
        await start_replay(job, endpoint, [record_modes])
    assert socket_modes == [0] * is_enabled


async def test_an_audio_endpoint_without_access_control_is_refused(make_job):
    settings = EventAudioSettings(True, find_free_endpoint())
    job, _ = make_job(render_knock_scene(1), event_audio=settings)
    with pytest.raises(ConfigurationError, match="no access control"):
        await start_replay(job, find_free_endpoint())


@pytest.mark.parametrize("is_replay_page", [False, True], ids=["live", "replay"])
async def test_play_gives_the_export_and_no_ignored_event(make_job, is_replay_page):
    audio = render_knock_scene(3.6, (1.5, "hiss", 0.6), (2.8, "knock"))
    audio[:, 3] = np.random.default_rng(0).normal(0, 0.1, len(audio))  # a faulty microphone
    job, events = make_job(audio, ignore=IgnoreSettings(classes=("hiss",)))
    views = []

    def attach_view(daemon, file):
        views.append(
            ReplayView(daemon, ReplayState(1), file.path, 3.6)
            if is_replay_page
            else DaemonView(daemon, None, None)
        )

    await start_replay(job, hooks=[attach_view])
    hiss, knock = events
    reply = await views[0].queries.execute_command("clip", run=knock.run, id=knock.id)
    played = soxr.resample(*soundfile.read(io.BytesIO(reply["wav"])), EXPORT_RATE)
    assert np.corrcoef(played, read_export(job, knock.id))[0, 1] > 0.99
    for run, event_id in (hiss.run, hiss.id), ("other", knock.id):
        with pytest.raises(RequestError, match="has no audio"):
            await views[0].queries.execute_command("clip", run=run, id=event_id)
