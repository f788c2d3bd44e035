"""The energy gate and the daemon's deadlines together, in stream time."""

import math
import time

import numpy as np
import pytest

from aed_daemon.audio.energy_gate import EnergyGate
from aed_daemon.config.schema import ArraySettings, Settings
from aed_daemon.events.decision import Decision
from aed_daemon.pipeline import Pipeline
from aed_daemon.service.delivery_schedule import DeliverySchedule
from tests.support.knock_scenes import RING_POSITIONS, SAMPLE_RATE, render_knock_scene

GEOMETRY_SETTINGS = Settings(array=ArraySettings(positions=tuple(map(tuple, RING_POSITIONS))))
BLOCK_SAMPLES, BATCH_BLOCKS = 512, 16
BLOCK_S = BLOCK_SAMPLES / SAMPLE_RATE


def deliver_in_batches(audio):
    """The number of deliveries, and for each decision (decision, its wait in seconds)."""
    pipeline = Pipeline(GEOMETRY_SETTINGS, SAMPLE_RATE, 6)
    gate, schedule = EnergyGate(SAMPLE_RATE, 6, BLOCK_SAMPLES), DeliverySchedule()
    batch, waits, delivery_count, deadline_s = [], [], 0, math.inf
    for index in range(len(audio) // BLOCK_SAMPLES):
        batch.append(audio[index * BLOCK_SAMPLES :][:BLOCK_SAMPLES])
        now_s = (index + 1) * BLOCK_S
        is_triggered = gate.is_triggered(batch[-1].ravel(), 0)
        if is_triggered or now_s >= deadline_s or len(batch) == BATCH_BLOCKS:
            schedule.add_outputs(outputs := pipeline.process_block(np.concatenate(batch)))
            decisions = [output for output in outputs if isinstance(output, Decision)]
            waits += [(decision, now_s - decision.decided_s) for decision in decisions]
            batch, deadline_s = [], schedule.get_deadline_s(now_s)
            delivery_count += 1
    return delivery_count, waits


@pytest.mark.parametrize("start_s", [1.5, 1.503, 1.506, 1.509])
def test_onsets_and_first_updates_wait_for_no_batch(start_s):
    sounds = [(start_s, "knock"), (start_s + 1, "hiss"), (start_s + 2.5, "babble", 1.5)]
    delivery_count, waits = deliver_in_batches(render_knock_scene(6.5, *sounds))
    for kind, max_wait_s in [("onset", BLOCK_S), ("update", BLOCK_S), ("event", 10 * BLOCK_S)]:
        first_waits_s = {
            decision.id: wait_s for decision, wait_s in reversed(waits) if decision.kind == kind
        }
        assert len(first_waits_s) == len(sounds)
        assert max(first_waits_s.values()) < max_wait_s - 1e-4, kind
    assert delivery_count < 6.5 / BLOCK_S / 5


def test_noise_alone_is_delivered_in_whole_batches():
    delivery_count, waits = deliver_in_batches(render_knock_scene(10))
    assert [decision.kind for decision, _ in waits] == ["source"]
    assert delivery_count < 1.3 * 10 / (BATCH_BLOCKS * BLOCK_S)


async def test_a_mute_does_not_apply_to_the_batch_that_precedes_it(harness):
    audio = render_knock_scene(4, (1.5, "knock"), (3, "knock"))
    delivered, batch, muted = np.split(audio, [round(1.4 * SAMPLE_RATE), round(2.5 * SAMPLE_RATE)])
    await harness.feed_audio(delivered)
    harness.daemon.source.flush_audio = lambda: harness.daemon.on_block(batch, time.monotonic())
    await harness.control.request("mute", seconds=60)
    await harness.feed_audio(muted)
    assert [event.onset for event in harness.get_published()] == [pytest.approx(1.5, abs=0.02)]
