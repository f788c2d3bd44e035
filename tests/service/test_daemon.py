import asyncio
import gc
import socket
import threading
import time
import weakref
from dataclasses import replace

import numpy as np
import pytest

from aed_daemon.analysis import stage as analysis
from aed_daemon.audio.source import PlaybackSource
from aed_daemon.classification.model import Model
from aed_daemon.client import Event, Health, Onset, Track, Update, UserError
from aed_daemon.config.schema import LimitSettings, Settings
from aed_daemon.pipeline import process_recording
from aed_daemon.protocol.messages import SoundMessage
from aed_daemon.service import analysis_queue
from aed_daemon.service import daemon as daemon_module
from aed_daemon.service.daemon import Daemon
from aed_daemon.service.systemd_notify import report_to_systemd
from aed_daemon.simulation.alarms import CADENCES_S, synthesize_keyed_tone
from aed_daemon.storage.event_journal import EventJournal
from tests.support.knock_scenes import SAMPLE_RATE, render_knock_scene
from tests.support.limits import ALL_LIMITS
from tests.support.message_factories import make_track
from tests.support.polling import wait_until_async

THREE_SOUNDS = render_knock_scene(6, (1.5, "knock"), (2.5, "hiss"), (4, "knock"))
LIMITS = LimitSettings()
OVERLOAD_LAG_S = LIMITS.update_age_s + 0.1


@pytest.fixture
def classifier_gate(monkeypatch):
    """The classifier blocks until this is set."""
    classifier_gate, classify = threading.Event(), Model.classify_segment
    monkeypatch.setattr(
        Model,
        "classify_segment",
        lambda *arguments: classifier_gate.wait() and classify(*arguments),
    )
    yield classifier_gate
    classifier_gate.set()


def assert_each_onset_has_its_event_in_order(harness, count):
    assert len(harness.get_published(Onset)) == count
    for onset in harness.get_published(Onset):
        types = [
            message.type
            for message in harness.get_published(SoundMessage)
            if message.id == onset.id
        ]
        assert types == ["onset", *["update"] * (len(types) - 2), "event"]


async def test_recording_through_the_daemon_gives_the_messages_of_plain_replay(knock_model):
    daemon, sent, blocks = (
        Daemon(Settings(), knock_model, PlaybackSource([THREE_SOUNDS], SAMPLE_RATE, 6, 50)),
        [],
        [],
    )
    daemon.message_observers.append(lambda message, decision: sent.append(message))
    daemon.block_observers.append(lambda block, first: blocks.append((first, len(block))))
    await daemon.run()
    stamps = {"source": "", "run": "", "seq": 0, "time": 0.0}
    service_fields = {"load": 0.0, "last_event_seq": 0, "model_name": None, "model_hash": None}
    assert [
        replace(m, **stamps, **service_fields if m.type == "health" else {}) for m in sent
    ] == list(process_recording([THREE_SOUNDS], SAMPLE_RATE, 6, Settings(), knock_model))
    assert blocks == [(second * SAMPLE_RATE, SAMPLE_RATE) for second in range(6)]


async def test_onset_never_waits_for_the_classifier(harness, classifier_gate):
    await harness.feed_audio(THREE_SOUNDS, wait=False)
    assert (
        len(harness.get_published(Onset)),
        harness.get_published(Event),
        harness.get_published(Health)[-1].stream_time,
    ) == (3, [], 6)
    classifier_gate.set()
    await harness.daemon.wait_until_drained()
    assert_each_onset_has_its_event_in_order(harness, 3)


async def test_classifier_that_raises_costs_only_the_label(harness, monkeypatch):
    monkeypatch.setattr(Model, "classify_segment", lambda *_: 1 / 0)
    await harness.feed_audio(THREE_SOUNDS)
    assert_each_onset_has_its_event_in_order(harness, 3)
    assert {(e.label, e.unknown_reason) for e in harness.get_published()} == {
        ("unknown", "the classifier failed")
    }
    assert "classification failed: ZeroDivisionError" in harness.join_health_reasons()


async def test_classifier_exception_leaves_no_reference_cycle(harness, monkeypatch, request):
    segments = []
    monkeypatch.setattr(
        Model, "classify_segment", lambda _, seen, *__: segments.append(weakref.ref(seen)) + 1
    )
    gc.disable()
    request.addfinalizer(gc.enable)
    await harness.feed_audio(THREE_SOUNDS)
    assert len(segments) > 3
    assert not any(segment() for segment in segments[:-1])


async def test_hung_classifier_gives_unknown_and_stops_the_watchdog_pings(
    make_harness, classifier_gate
):
    async with make_harness(limits={"classifier_hang_s": 0.1}) as harness:
        await harness.feed_audio(THREE_SOUNDS)
        await wait_until_async(lambda: not harness.daemon.is_responsive)
    assert_each_onset_has_its_event_in_order(harness, 3)
    assert {event.unknown_reason for event in harness.get_published()} == {"the classifier hangs"}


async def test_default_limits_stop_within_2_s_although_the_classifier_and_the_disk_hang(
    make_harness, classifier_gate, monkeypatch
):
    async with make_harness(real_limits=ALL_LIMITS) as harness:
        monkeypatch.setattr(EventJournal, "append_events", lambda *_: classifier_gate.wait())
        await harness.feed_audio(THREE_SOUNDS[: round(4.1 * SAMPLE_RATE)], wait=False)
        # The event loop's own timeouts are summed, so that a loaded host has no effect.
        selector, timeouts_s = asyncio.get_running_loop()._selector, []
        select = selector.select

        def select_and_record(timeout_s):
            if not (ready := select(timeout_s)):
                timeouts_s.append(timeout_s)
            return ready

        monkeypatch.setattr(selector, "select", select_and_record)
    assert 0 < sum(timeouts_s) < 2
    assert_each_onset_has_its_event_in_order(harness, 3)
    assert [event.end_reason for event in harness.get_published()] == ["ended", "ended", "shutdown"]


async def test_overload_sheds_updates_first_and_is_reported(make_harness):
    async with make_harness(real_limits=["update_age_s"]) as harness:
        await harness.feed_audio(THREE_SOUNDS, late_s=OVERLOAD_LAG_S)
        assert not harness.get_published(Update)
        assert [event.label for event in harness.get_published()] == ["knock", "hiss", "knock"]
        assert "shedding updates" in harness.join_health_reasons()
        await harness.feed_audio(THREE_SOUNDS, late_s=-60)
        assert harness.get_published(Update)


async def test_backlog_sheds_labels_but_no_alarm_track_or_direction(
    make_harness, classifier_gate, monkeypatch
):
    threads, estimate_direction = set(), analysis.estimate_direction
    monkeypatch.setattr(
        analysis,
        "estimate_direction",
        lambda *arguments: (
            threads.add(threading.current_thread()) or estimate_direction(*arguments)
        ),
    )
    tone = 0.05 * synthesize_keyed_tone(CADENCES_S["rapid"], 7, 3150, SAMPLE_RATE)
    async with make_harness(real_limits=["label_wait_s"]) as harness:
        await harness.feed_audio(THREE_SOUNDS, wait=False)
        await harness.feed_audio(render_knock_scene(7) + tone[:, None], wait=False)
        await asyncio.sleep(LIMITS.label_wait_s + 0.1)
        classifier_gate.set()
        await harness.daemon.wait_until_drained()
    _, hiss, knock, *others = harness.get_published()
    assert (hiss.unknown_reason, knock.unknown_reason) == ("overloaded", "overloaded")
    assert None not in (knock.track_id, knock.azimuth_deg)
    assert {event.unknown_reason for event in others if event.label == "smoke_alarm"} == {None}
    assert threading.current_thread() not in threads
    assert "publishing events without labels" in harness.join_health_reasons()


async def test_watchdog_is_pinged_only_on_progress_or_a_reported_outage(
    harness, socket_directory, monkeypatch
):
    monkeypatch.setattr(daemon_module, "STALL_TIMEOUT_S", 0.2)
    monkeypatch.setenv("NOTIFY_SOCKET", f"@{socket_directory}")
    monkeypatch.setenv("WATCHDOG_USEC", "80000")
    loop = asyncio.get_running_loop()

    async def receives_watchdog_ping(activity, attempt_count=1000):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as systemd:
            systemd.bind(f"\0{socket_directory}")
            for _ in range(attempt_count):
                activity()
                try:
                    if await asyncio.wait_for(loop.sock_recv(systemd, 99), 0.03) == b"WATCHDOG=1":
                        return True
                except TimeoutError:
                    continue
        return False

    reporting = asyncio.create_task(report_to_systemd(harness.daemon))
    assert await receives_watchdog_ping(
        lambda: harness.daemon.on_block(THREE_SOUNDS[:512], time.monotonic())
    )
    await wait_until_async(lambda: not harness.daemon.is_responsive)
    assert not await receives_watchdog_ping(lambda: None, attempt_count=10)
    assert await receives_watchdog_ping(lambda: harness.daemon.on_outage("unplugged"))
    reporting.cancel()


async def test_gap_is_counted_keeps_the_timeline_and_makes_no_event(harness):
    await harness.feed_audio(render_knock_scene(2))
    harness.daemon.on_gap(12_345)
    await harness.feed_audio(render_knock_scene(3, (2, "knock"), seed=1))
    (event,) = harness.get_published()
    assert event.onset == pytest.approx(4 + 12_345 / SAMPLE_RATE, abs=0.011)
    assert (harness.daemon.last_health.gaps, harness.daemon.last_health.lost_frames) == (1, 12_345)
    assert "audio was lost" in harness.join_health_reasons()


async def test_sample_counter_may_pass_2_to_the_32(make_harness):
    first_sample = 2**32 - 2 * SAMPLE_RATE
    async with make_harness(first_sample=first_sample) as harness:
        await harness.feed_audio(THREE_SOUNDS)
        assert await harness.query_history() == harness.get_published()
    onsets = [event.onset - first_sample / SAMPLE_RATE for event in harness.get_published()]
    assert onsets == pytest.approx([1.5, 2.5, 4], abs=0.011)


@pytest.mark.parametrize("step_s", [-86_400, 3600])
async def test_times_follow_a_step_of_the_system_clock(harness, monkeypatch, step_s):
    await harness.feed_audio(THREE_SOUNDS[: 2 * SAMPLE_RATE + SAMPLE_RATE // 4])
    read_clock = time.time
    monkeypatch.setattr(time, "time", lambda: read_clock() + step_s)
    await harness.feed_audio(THREE_SOUNDS[2 * SAMPLE_RATE + SAMPLE_RATE // 4 :])
    assert [e.time - read_clock() for e in harness.get_published()] == pytest.approx(
        [0, step_s, step_s], abs=30
    )
    assert [event.onset for event in harness.get_published()] == pytest.approx(
        [1.5, 2.5, 4], abs=0.011
    )
    assert harness.daemon.last_health.gaps == 0
    assert await harness.query_history() == harness.get_published()


async def test_events_time_is_when_its_onset_was_captured(harness):
    start_time = time.monotonic() - 6
    unix_start = time.time() - 6
    for start in range(0, len(THREE_SOUNDS), 4800):
        harness.daemon.on_block(
            THREE_SOUNDS[start : start + 4800], start_time + (start + 4800) / SAMPLE_RATE
        )
    await harness.daemon.wait_until_drained()
    assert [e.time - unix_start for e in harness.get_published()] == pytest.approx(
        [1.5, 2.5, 4], abs=0.05
    )


@pytest.mark.parametrize("fault", ["dead", "stuck", "clipping", "noise", "copy", "nan"])
async def test_faulty_channel_is_reported_excluded_and_restored(harness, fault):
    # The first knock shows that the other channels are connected.
    audio = render_knock_scene(13, (0.4, "knock"), (6, "knock"), (12, "knock"))
    span = slice(2 * SAMPLE_RATE, 7 * SAMPLE_RATE)
    noise = np.random.default_rng(1).standard_normal(5 * SAMPLE_RATE)
    audio[span, 4] = {
        "dead": 0,
        "stuck": 0.25,
        "clipping": np.sign(noise),
        "noise": 0.05 * noise,
        "copy": audio[span, 2],
        "nan": np.nan,
    }[fault]
    await harness.feed_audio(audio)
    assert f"channel 4: {fault}" in harness.join_health_reasons()
    assert [(event.label, 4 in event.channels) for event in harness.get_published()] == [
        ("knock", True),
        ("knock", False),
        ("knock", True),
    ]
    assert harness.daemon.last_health.state == "ok"


async def test_digital_silence_is_no_audio(harness):
    await harness.feed_audio(
        np.concatenate([render_knock_scene(2), np.zeros((3 * SAMPLE_RATE, 6), np.float32)])
    )
    assert harness.daemon.last_health.state == "no_audio"
    assert "digital silence" in harness.daemon.last_health.reason


async def test_gate_channel_is_a_healthy_microphone(harness):
    audio = render_knock_scene(3)
    audio[:, 0] = 0
    await harness.feed_audio(audio)
    assert harness.daemon.gate_channel == 1


async def test_observer_exception_does_not_affect_other_observers(harness):
    harness.daemon.message_observers.insert(0, lambda *_: 1 / 0)
    await harness.feed_audio(THREE_SOUNDS)
    assert len(harness.get_published()) == 3


async def test_background_task_exception_stops_the_daemon(knock_model):
    async def raise_error(_):
        raise UserError("no port")

    with pytest.raises(UserError, match="no port"):
        await Daemon(
            Settings(), knock_model, PlaybackSource([THREE_SOUNDS], SAMPLE_RATE, 6, 0.1)
        ).run(raise_error)


async def test_localization_failure_costs_only_the_direction(harness, monkeypatch):
    monkeypatch.setattr(analysis, "estimate_direction", lambda *_: 1 / 0)
    await harness.feed_audio(THREE_SOUNDS)
    assert [(event.label, event.azimuth_deg) for event in harness.get_published()] == [
        (label, None) for label in ("knock", "hiss", "knock")
    ]
    assert "localization failed: ZeroDivisionError" in harness.join_health_reasons()


async def test_any_analysis_failure_still_closes_each_onset(harness, monkeypatch):
    monkeypatch.setattr(analysis_queue, "analyze_segment", lambda *_: 1 / 0)
    await harness.feed_audio(THREE_SOUNDS)
    assert_each_onset_has_its_event_in_order(harness, 3)
    assert await harness.query_history() == harness.get_published()
    assert all(event.track_id for event in harness.get_published())
    assert "analysis failed: ZeroDivisionError" in harness.join_health_reasons()


async def test_track_from_the_pipeline_bypasses_the_analysis_queue(harness, monkeypatch):
    monkeypatch.setattr(harness.daemon.pipeline, "process_block", lambda _: [make_track(5)])
    harness.daemon.on_block(THREE_SOUNDS[:512], time.monotonic())
    assert [(track.track_id, track.seq) for track in harness.get_published(Track)] == [(5, 1)]
