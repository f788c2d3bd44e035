"""A disk fault degrades the health, and never stops detection."""

import asyncio
import threading
import time

import psutil
import pytest

from aed_daemon.client import AsyncSubscriber, Event, Health, Position, Query, Robot
from aed_daemon.service import journal_writer
from aed_daemon.storage.event_journal import EventJournal, read_page
from tests.support.knock_scenes import render_knock_scene
from tests.support.message_factories import make_event
from tests.support.polling import wait_until_async

KNOCK = render_knock_scene(3, (1.5, "knock"))


@pytest.fixture(autouse=True)
def shorten_retry_interval(monkeypatch):
    monkeypatch.setattr(journal_writer, "RETRY_INTERVAL_S", 0.02)


async def test_event_is_in_the_journal_before_it_is_published(harness, monkeypatch):
    append, published = EventJournal.append_events, []

    def append_and_count(journal, events):
        append(journal, events)
        published.append(len(harness.get_published()))

    monkeypatch.setattr(EventJournal, "append_events", append_and_count)
    await harness.feed_audio(KNOCK)
    assert (published, len(harness.get_published())) == ([0], 1)


def test_disk_that_fills_and_is_freed_loses_nothing(microphone, processes):
    microphone.loop_audio(render_knock_scene(1, (0.5, "knock")), intro=render_knock_scene(2))
    subscriber, daemon = processes.open_subscriber(), psutil.Process(processes.start_daemon().pid)
    subscriber.wait_for_message(Event)
    daemon.rlimit(psutil.RLIMIT_FSIZE, (0, psutil.RLIM_INFINITY))  # every write now fails
    subscriber.wait_for_message(Health, lambda h: "cannot write" in h.reason, state="degraded")
    subscriber.wait_for_message(Event)
    daemon.rlimit(psutil.RLIMIT_FSIZE, (psutil.RLIM_INFINITY,) * 2)
    subscriber.wait_until_healthy()
    assert (
        list(Robot(processes.endpoint).history())[: len(subscriber.get_received())]
        == subscriber.get_received()
    )


async def test_unwritable_state_directory_degrades_until_it_recovers(
    make_harness, socket_directory
):
    (socket_directory / "disk").touch()  # a file in a directory's place stops even root
    paths = {
        "state_dir": socket_directory / "disk/state",
        "control_socket": socket_directory / "disk/control",
    }
    async with make_harness(**paths) as harness:
        await harness.feed_audio(KNOCK)
        assert (len(harness.get_published()), harness.daemon.last_health.state) == (1, "degraded")
        assert "cannot write" in harness.daemon.last_health.reason
        assert "no control socket" in harness.daemon.last_health.reason
        (socket_directory / "disk").unlink()
        await wait_until_async(lambda: "cannot write" not in harness.daemon.last_health.reason)
        assert await harness.query_history() == harness.get_published()


@pytest.fixture
async def default_limit_harness(make_harness):
    async with make_harness(real_limits=["journal_write_s"]) as harness:
        yield harness


async def test_hung_disk_does_not_block_publishing(default_limit_harness, monkeypatch):
    harness = default_limit_harness
    disk_recovered, append = threading.Event(), EventJournal.append_events
    monkeypatch.setattr(
        EventJournal,
        "append_events",
        lambda *arguments: disk_recovered.wait() and append(*arguments),
    )
    await harness.feed_audio(KNOCK)
    await harness.feed_audio(KNOCK)
    assert len(harness.get_published()) == 2
    assert "too slow" in harness.daemon.last_health.reason
    disk_recovered.set()
    await wait_until_async(lambda: harness.daemon.last_health.state == "ok")
    assert await harness.query_history() == harness.get_published()


async def test_damaged_journal_is_renamed_and_replaced(make_harness):
    harness = make_harness()
    harness.state_directory.mkdir()
    (harness.state_directory / "journal.sqlite").write_bytes(damage := b"not a database" * 500)
    async with harness:
        await harness.feed_audio(KNOCK)
        assert await harness.query_history() == harness.get_published()
    assert [path.read_bytes() for path in harness.state_directory.glob("damaged-*.sqlite")] == [
        damage
    ]


async def test_backlog_is_served_to_clients_and_flushed_at_exit(make_harness, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(journal_writer, "RETRY_INTERVAL_S", 3600)
    async with make_harness() as harness:
        await harness.daemon.send_message(make_event())
        with monkeypatch.context() as patch:
            patch.setattr(EventJournal, "append_events", raise_disk_full)
            for _ in range(2):
                await harness.daemon.send_message(make_event())
        for seq in (0, 1, 2):
            position = Position(harness.daemon.stamper.run_id, seq, 0)
            with AsyncSubscriber(harness.endpoint, after=position, silence_s=60) as subscriber:
                receiving = asyncio.create_task(subscriber.receive(30))
                while not receiving.done():
                    harness.daemon.health_monitor.set_problem("test", str(time.monotonic()))
                    await asyncio.sleep(0.02)
                assert receiving.result() == harness.get_published()[seq]
        assert len(read_page(harness.daemon.journal.path, Query())) == 1
    assert len(read_page(harness.daemon.journal.path, Query())) == 3
