import os
import stat
import threading
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

from aed_daemon.client import (
    AsyncAudioSubscriber,
    ConfigurationError,
    DaemonUnavailableError,
    Onset,
    RequestError,
    Robot,
    Update,
    fetch_audio_async,
)
from aed_daemon.config.schema import LimitSettings
from aed_daemon.service import (
    audio_redaction,
    audio_server,
    event_audio,
    socket_factory,
)
from aed_daemon.service.key_generation import generate_keys
from aed_daemon.simulation.alarms import CADENCES_S, synthesize_keyed_tone
from aed_daemon.spatial import separation
from tests.support.knock_scenes import SAMPLE_RATE, render_knock_scene
from tests.support.overlap_scenes import (
    BURST_ONSET_S,
    EXPORT_RATE,
    measure_sdr_db,
    render_overlap,
)
from tests.support.polling import TIMEOUT_S, wait_until_async
from tests.support.service_harness import BLOCK_SAMPLES, wait_for_refusal

ENABLED = "event_audio.enabled = true"


@pytest.fixture(autouse=True)
def isolate_daemon(socket_directory, monkeypatch):
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(socket_directory))


class AudioHarness:
    def __init__(self, harness, subscriber):
        self.harness, self._subscriber = harness, subscriber
        self.service = harness.daemon.block_observers[0].__self__
        server = self.service.server
        server.publish_chunk = self._publish_chunk = Mock(wraps=server.publish_chunk)

    async def feed_audio(self, audio):
        """Returns the resulting chunks."""
        for start in range(0, len(audio), BLOCK_SAMPLES):
            await self.harness.feed_audio(audio[start : start + BLOCK_SAMPLES])
            await self.service.jobs.join()
        return await self.receive_chunks()

    async def receive_chunks(self):
        """Those that were published since the last call."""
        chunk_count = self._publish_chunk.call_count
        self._publish_chunk.reset_mock()
        return [await self._subscriber.receive(TIMEOUT_S) for _ in range(chunk_count)]

    async def fetch_audio(self, event_id, **options):
        return await fetch_audio_async(event_id, self.harness.robot, **options)


@pytest.fixture
def open_audio(make_harness):
    @asynccontextmanager
    async def open_harness(*lines, **options):
        async with (
            make_harness(ENABLED, *lines, **options) as harness,
            AsyncAudioSubscriber(harness.robot) as subscriber,
        ):
            audio = AudioHarness(harness, subscriber)
            await wait_until_async(lambda: audio.service.server.has_subscribers)
            yield audio

    return open_harness


def join_stream(chunks):
    """Asserts that the chunks are one whole, contiguous stream."""
    assert [chunk.is_last for chunk in chunks] == [False] * (len(chunks) - 1) + [True]
    indices = np.cumsum([0, *(len(chunk.samples) for chunk in chunks[:-1])])
    assert [chunk.sample_index for chunk in chunks] == indices.tolist()
    start_s = chunks[0].stream_time
    assert [chunk.stream_time for chunk in chunks] == pytest.approx(start_s + indices / EXPORT_RATE)
    return np.concatenate([chunk.samples for chunk in chunks])


async def test_overlapping_events_are_streamed_and_fetched_separately(open_audio):
    mixture, *references = render_overlap()
    split = round(BURST_ONSET_S * SAMPLE_RATE)
    async with open_audio() as audio:
        early_chunks = await audio.feed_audio(mixture[:split])
        assert len(early_chunks) >= 2
        assert not audio.harness.get_published()
        chunks = early_chunks + await audio.feed_audio(mixture[split:])
        events = sorted(audio.harness.get_published(), key=lambda event: event.id)
        for event, reference in zip(events, references, strict=True):
            whole = await audio.fetch_audio(event.id, run=event.run)
            assert event.time - whole.time == pytest.approx(1, abs=0.02)
            assert (whole.track_id, whole.end_reason) == (event.track_id, "ended")
            for parts in ([whole], [chunk for chunk in chunks if chunk.id == event.id]):
                assert measure_sdr_db(join_stream(parts), reference, parts[0].stream_time) > 8
        with pytest.raises(RequestError, match="from run 0123"):
            await audio.fetch_audio(1, run="0123")


async def test_a_stream_continues_across_continued_events_without_clicks(open_audio):
    mixture, talker, _ = render_overlap(talker_s=7, has_burst=False)
    async with open_audio() as audio:
        chunks = await audio.feed_audio(mixture)
    assert [event.end_reason for event in audio.harness.get_published()] == ["continued", "ended"]
    assert {(chunk.stream_id, chunk.id) for chunk in chunks} == {(1, 1), (1, 2)}
    signal = join_stream(chunks)
    assert measure_sdr_db(signal, talker, chunks[0].stream_time) > 20
    error = signal - talker[round(chunks[0].stream_time * EXPORT_RATE) :][: len(signal)]
    steps = np.abs(np.diff(error))
    borders = [chunk.sample_index - 1 for chunk in chunks[1:] if chunk.data]
    assert steps[borders].max() < np.quantile(steps, 0.999)


@pytest.mark.parametrize("rule", ["classes = ['knock', 'hiss']", "sectors_deg = [[10, 70]]"])
async def test_an_ignored_event_gives_no_audio(open_audio, rule):
    async with open_audio(f"ignore.{rule}") as audio:
        assert not await audio.feed_audio(render_overlap(1, has_burst=False)[0])
        assert [event.end_reason for event in audio.harness.get_published()] == ["ignored"]
        with pytest.raises(RequestError, match="event 1 has no audio"):
            await audio.fetch_audio(1)


async def test_a_class_rule_delays_the_stream_until_the_label_is_final(open_audio):
    async with open_audio("ignore.classes = ['speech']") as audio:
        (chunk,) = await audio.feed_audio(render_overlap(1, has_burst=False)[0])
        assert chunk == await audio.fetch_audio(1)


async def test_a_mute_ends_the_stream_and_gives_no_further_audio(open_audio):
    mixture, split = render_overlap(has_burst=False)[0], round(2.45 * SAMPLE_RATE)
    async with open_audio() as audio:
        chunks = await audio.feed_audio(mixture[:split])
        await audio.harness.control.mute(30)
        (last_chunk,) = await audio.feed_audio(mixture[split:])
        assert (last_chunk.end_reason, last_chunk.data) == ("muted", b"")
        assert len(join_stream([*chunks, last_chunk])) > EXPORT_RATE
        with pytest.raises(RequestError, match="muted"):
            await audio.fetch_audio(1)


async def test_old_audio_is_discarded_by_size_and_by_age(open_audio, monkeypatch):
    monkeypatch.setattr(audio_server, "MAX_CACHE_BYTES", 100_000)
    async with open_audio() as audio:
        await audio.feed_audio(render_knock_scene(3.2, (1.5, "knock"), (2.5, "knock")))
        assert (await audio.fetch_audio(2)).id == 2
        monkeypatch.setattr(audio_server, "RETENTION_S", 0)
        assert await audio.feed_audio(render_knock_scene(1, (0.3, "knock")))
        for event_id in (1, 3):
            with pytest.raises(RequestError):
                await audio.fetch_audio(event_id)


async def test_a_failed_separation_is_reported_and_later_events_have_audio(open_audio):
    async with open_audio() as audio:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(audio_redaction, "compute_export_signal", lambda _: 1 / 0)
            assert not await audio.feed_audio(render_knock_scene(2.2, (1.5, "knock")))
        assert "event audio failed" in audio.harness.join_health_reasons()
        assert await audio.feed_audio(render_knock_scene(1, (0.3, "knock")))


async def test_by_default_there_is_no_socket_and_no_observer(harness, socket_directory):
    assert not harness.daemon.block_observers
    assert not list(socket_directory.rglob("*.audio"))
    with pytest.raises(DaemonUnavailableError, match=r"\[event_audio\] enabled"):
        await fetch_audio_async(1, harness.robot, timeout_s=0.1)


async def test_the_socket_is_closed_to_other_users_under_any_umask(make_harness):
    umask = os.umask(0)
    try:
        async with make_harness(ENABLED) as harness:
            path = Path((await harness.control.status())["audio_endpoint"].removeprefix("ipc://"))
            assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0o060
    finally:
        os.umask(umask)


@pytest.mark.parametrize("endpoint", ["tcp://127.0.0.1:0", "ipc://@aed-test-audio"])
async def test_an_endpoint_without_access_control_is_refused(make_harness, endpoint):
    with pytest.raises(ConfigurationError, match="no access control"):
        await make_harness(ENABLED, f"event_audio.endpoint = '{endpoint}'").__aenter__()


async def test_over_tcp_only_a_listed_curve_client_gets_audio(
    make_harness, socket_directory, monkeypatch
):
    monkeypatch.setattr(socket_factory, "HANDSHAKE_TIMEOUT_MS", 500)
    generate_keys(keys := socket_directory / "keys", ["listed", "unlisted"])
    (keys / "clients/unlisted.key").unlink()
    async with make_harness(
        ENABLED, secret_key=keys / "robot.key_secret", client_keys=keys / "clients"
    ) as harness:
        await harness.feed_audio(render_knock_scene(2.2, (1.5, "knock")))
        listed = Robot(harness.endpoint, key=keys / "listed.key_secret")
        assert len((await fetch_audio_async(1, listed)).samples) > EXPORT_RATE
        address = (await harness.control.status())["audio_endpoint"]
        assert address.startswith("tcp://127.0.0.1:")
        for key in (keys / "unlisted.key_secret", None):
            robot = replace(listed, key=key, audio_endpoint=address)
            await wait_for_refusal(partial(fetch_audio_async, 1, robot))


async def test_streaming_is_shed_first_and_the_stream_stays_whole(open_audio):
    mixture, talker, _ = render_overlap(has_burst=False)
    async with open_audio(real_limits=["streaming_lag_s"]) as audio:
        await audio.harness.feed_audio(mixture, late_s=0.3)
        await audio.service.jobs.join()
        (chunk,) = await audio.receive_chunks()
    assert measure_sdr_db(join_stream([chunk]), talker, chunk.stream_time) > 20
    assert audio.harness.get_published(Update)
    assert "delaying streamed audio" in audio.harness.join_health_reasons()


async def test_separation_is_shed_before_labels(open_audio):
    async with open_audio(limits={"separation_wait_s": 1e-9}) as audio:
        chunks = await audio.feed_audio(render_overlap()[0])
        await audio.harness.feed_audio(render_knock_scene(1, (0.3, "knock")) / 5)
        with pytest.raises(RequestError, match="shed under load"):
            await audio.fetch_audio(1)
    burst, talker, knock = audio.harness.get_published()
    assert (burst.unknown_reason, talker.unknown_reason) == ("overloaded", None)  # it was alone
    assert (round(burst.azimuth_deg, -1), round(talker.azimuth_deg, -1)) == (-100, 40)
    assert knock.label == "knock"
    assert chunks[-1].end_reason == "overloaded"
    assert "not separating" in audio.harness.join_health_reasons()


def test_thresholds_shed_in_the_documented_order():
    limits = LimitSettings()
    assert limits.streaming_lag_s < limits.update_age_s < limits.separation_wait_s
    assert limits.separation_wait_s < limits.label_wait_s


async def test_audio_streams_after_an_alarm(open_audio):
    tone = 0.05 * synthesize_keyed_tone(CADENCES_S["rapid"], 7, 3150, SAMPLE_RATE)
    alarm = render_knock_scene(12)
    alarm[2 * SAMPLE_RATE :][: len(tone)] += tone[:, None]
    async with open_audio() as audio:
        await audio.feed_audio(alarm)
        assert audio.harness.get_published()[-1].label == "smoke_alarm"
        chunks = await audio.feed_audio(render_overlap(has_burst=False)[0])
    talker = audio.harness.get_published()[-1]
    assert len([chunk for chunk in chunks if chunk.id == talker.id and not chunk.is_last]) >= 2


async def test_onsets_do_not_wait_for_a_blocked_separation(open_audio, monkeypatch):
    release, threads, estimate_filter = threading.Event(), set(), separation._estimate_filter

    def estimate_after_release(*arguments):
        threads.add(threading.current_thread().name)
        release.wait(30)
        return estimate_filter(*arguments)

    monkeypatch.setattr(separation, "_estimate_filter", estimate_after_release)
    async with open_audio() as audio:
        harness, mixture = audio.harness, render_overlap()[0]
        await harness.feed_audio(mixture[: 2 * SAMPLE_RATE])
        await harness.feed_audio(mixture[2 * SAMPLE_RATE :], wait=False)
        await wait_until_async(lambda: len(threads) == 2)
        await harness.feed_audio(render_knock_scene(1, (0.3, "knock")) / 5, wait=False)
        onset_ids, events = (
            [message.id for message in harness.get_published(Onset)],
            harness.get_published(),
        )
        release.set()
        await harness.daemon.wait_until_drained()
    assert (onset_ids, events) == ([1, 2, 3], [])
    assert threads == {"analysis", "event-audio"}


async def test_a_steady_sound_is_streamed_without_a_pause(open_audio):
    """It joins the noise model after a second, while its event stays open."""
    async with open_audio() as audio:
        chunks = await audio.feed_audio(render_knock_scene(7, (1.5, "hiss", 4)))
    signal = join_stream(chunks)
    assert max(len(chunk.samples) for chunk in chunks[1:]) < 1.0 * EXPORT_RATE
    start = round((1.5 - chunks[0].stream_time) * EXPORT_RATE)
    levels = signal[start:][: round(3.5 * EXPORT_RATE)].reshape(7, -1).std(axis=1)
    assert levels.min() > 0.5 * levels.max()


@pytest.mark.parametrize(("max_pause_s", "stream_count"), [(0.8, 2), (0, 3)])
async def test_an_utterance_is_one_stream_and_no_word_is_repeated(
    open_audio, monkeypatch, max_pause_s, stream_count
):
    for module in (audio_redaction, event_audio):  # the test's model knows no speech
        monkeypatch.setattr(module, "SPEECH_LABEL", "hiss")
    words = [(onset_s, "hiss", 0.5) for onset_s in (1.5, 2.6, 4.1)]
    async with open_audio(f"event_audio.max_pause_s = {max_pause_s}") as audio:
        chunks = await audio.feed_audio(render_knock_scene(6, *words))
        events = [await audio.fetch_audio(event.id) for event in audio.harness.get_published()]
    stream_ids = {chunk.stream_id for chunk in chunks}
    streams = [
        join_stream([chunk for chunk in chunks if chunk.stream_id == key]) for key in stream_ids
    ]
    assert (len(events), len(streams)) == (3, stream_count)
    for signals in streams, [event.samples for event in events]:
        powers = np.convolve(np.square(np.concatenate(signals)), np.ones(160))
        loud_s = np.count_nonzero(powers > 0.1 * np.percentile(powers, 90)) / EXPORT_RATE
        assert loud_s == pytest.approx(1.5, abs=0.15)
