"""Put a day of simulated audio through the whole service at full speed, with faults injected:

    python -m tools.soak [--hours 24]

Each minute has single and concurrent sources, a turn with poses, and playback that is cancelled.
It prints JSON, and fails unless memory stays flat after the first hour, the timeline does not
drift, every onset gets its event, and a subscriber that stalls gets each event once and in order.
"""

import aed_daemon.cli  # noqa: F401  (first, for its one BLAS thread)

# isort: split
import argparse
import asyncio
import contextlib
import itertools
import json
import logging
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
import psutil

from aed_daemon.classification.model import BUNDLED_MODEL_PATH, Model
from aed_daemon.client import Event, Onset, UserError
from aed_daemon.frontend.pose_buffer import Pose
from aed_daemon.service.allocator import configure_allocator
from aed_daemon.service.application import tune_process
from aed_daemon.simulation.scene import render_fan_noise
from tests.support.knock_scenes import SAMPLE_RATE, render_knock_scene, synthesize_sound
from tests.support.service_harness import ManualSource, ServiceHarness
from tests.support.turning_head import make_yaw_quaternion

# Each minute has these sounds, then room for a fault. The first knock shows any drift.
SOUNDS = [(10, "knock"), (14, "hiss"), (19, "babble", 3), (26, "knock"), (34, "babble", 8)]
CONCURRENT_SOUND, CONCURRENT_AZIMUTH_DEG = (20.5, "hiss"), 120
# (start, stop) within the minute. The seventh channel is the loudspeaker's signal.
TURN_S, PLAYBACK_S = (3, 4), (29, 32)
TURN_DEG, POSE_INTERVAL_SAMPLES = 30, SAMPLE_RATE // 25
REFERENCE_SETTING = "array.reference_channels = [6]"
FAULT_START_SAMPLE = 36 * SAMPLE_RATE
MAX_MEMORY_SPREAD_MB, MAX_DRIFT_S = 5, 0.011
# Counts a daemon's events until told how many there were. It sleeps through most of them.
SUBSCRIBER = """
import sys
from aed_daemon.client import Event, Subscriber
with Subscriber(sys.argv[1], hidden=()) as subscriber:
    subscriber.receive(60)
    print(flush=True)
    seen = 0
    for line in sys.stdin:
        while seen < int(line):
            if isinstance(event := subscriber.receive(60), Event):
                assert event.seq == (seen := seen + 1), (event.seq, seen)
print(seen)
"""


def render_minute(rng):
    """(samples, 7). The echo reaches each microphone with another delay."""
    audio = render_knock_scene(60, *SOUNDS) + render_fan_noise(60 * SAMPLE_RATE, rng)
    audio += render_knock_scene(60, CONCURRENT_SOUND, seed=1, azimuth_deg=CONCURRENT_AZIMUTH_DEG)
    start, stop = np.multiply(PLAYBACK_S, SAMPLE_RATE)
    reference = np.zeros(len(audio), np.float32)
    reference[start:stop] = synthesize_sound("babble", rng, (stop - start) / SAMPLE_RATE)
    for channel in range(6):
        audio[:, channel] += np.roll(reference, 600 + 3 * channel) / 2
    return np.c_[audio, reference]


class SoakRun:
    def __init__(self, harness):
        self.harness, self.daemon = harness, harness.daemon
        self.rng = np.random.default_rng(1)
        self.minute, self.minute_start_s = render_minute(self.rng), 0.0
        self.sample_count = self.lost_sample_count = 0
        self.counts, self.onset_errors_s, self.open_ids = Counter(), [], set()
        self.daemon.message_observers[-1] = self.on_message  # the harness's keeps every message

    def on_message(self, message, _decision):
        self.counts[message.type] += 1
        if isinstance(message, Onset):
            onset_s = message.onset - self.minute_start_s
            self.counts["concurrent_onset"] += bool(self.open_ids)
            self.counts["playback_onset"] += PLAYBACK_S[0] - 0.1 < onset_s < PLAYBACK_S[1]
            self.open_ids.add(message.id)
            if abs(onset_s - SOUNDS[0][0]) < 1:
                self.onset_errors_s.append(onset_s - SOUNDS[0][0])
        elif isinstance(message, Event):
            self.counts["world_direction"] += message.world_azimuth_deg is not None
            self.open_ids.remove(message.id)

    def add_poses(self, sample_count):
        """Those of the next block. The head turns further in each minute."""
        first = self.sample_count + -self.sample_count % POSE_INTERVAL_SAMPLES
        for sample in range(first, self.sample_count + sample_count, POSE_INTERVAL_SAMPLES):
            time_s = sample / SAMPLE_RATE
            turn_count = self.counts["minute"] + np.interp(
                time_s - self.minute_start_s, TURN_S, (0, 1)
            )
            quaternion = make_yaw_quaternion(TURN_DEG * turn_count)
            self.daemon.apply_input(Pose(time_s, quaternion, time_s))

    async def feed_audio(self, audio, modify_block=lambda block: block):
        start = 0
        while len(block := audio[start : start + self.rng.integers(512, 32_768)]):
            self.add_poses(len(block))
            self.daemon.on_block(modify_block(block), time.monotonic())
            await self.daemon.wait_until_drained()
            await asyncio.sleep(0)
            start += len(block)
            self.sample_count += len(block)

    async def feed_minute(self, fault):
        self.minute_start_s = self.sample_count / SAMPLE_RATE
        self.counts["minute"] += 1
        await self.feed_audio(self.minute[:FAULT_START_SAMPLE])
        await fault(self, self.minute[FAULT_START_SAMPLE:])

    async def inject_overflow(self, rest):
        self.daemon.on_gap(lost := int(self.rng.integers(1, 10 * SAMPLE_RATE)))
        self.sample_count, self.lost_sample_count = (
            self.sample_count + lost,
            self.lost_sample_count + lost,
        )
        await self.feed_audio(rest)

    async def inject_outage(self, rest):
        self.daemon.on_outage("unplugged")
        await self.inject_overflow(rest)

    async def inject_channel_fault(self, rest):
        channel, value = self.rng.integers(6), self.rng.choice([0, 0.5, np.nan, np.inf])
        await self.feed_audio(
            rest, lambda block: np.where(np.arange(7) == channel, np.float32(value), block)
        )

    async def inject_silence(self, rest):
        await self.feed_audio(rest, np.zeros_like)

    async def inject_hint(self, rest):
        await self.harness.control.request(str(self.rng.choice(["mute", "moving"])), seconds=10)
        await self.feed_audio(rest)

    async def inject_reload(self, rest):
        self.harness.write_config(
            REFERENCE_SETTING, self.rng.choice(["[[", "journal.max_mb = 4", "detector.levels = 9"])
        )
        with contextlib.suppress(UserError):
            await self.harness.control.reload()
        await self.feed_audio(rest)

    async def inject_classifier_failure(self, rest):
        with mock.patch.object(Model, "classify_segment", lambda *_: 1 / 0):
            await self.feed_audio(rest)

    async def inject_disk_failure(self, rest):
        with mock.patch(
            "aed_daemon.storage.event_journal.EventJournal.append_events",
            side_effect=OSError(28, "full"),
        ):
            await self.feed_audio(rest)

    FAULTS = (
        inject_overflow,
        inject_channel_fault,
        inject_silence,
        inject_hint,
        inject_outage,
        inject_reload,
        inject_classifier_failure,
        inject_disk_failure,
    )


async def run_soak(directory, minutes):
    model_path = shutil.copy(BUNDLED_MODEL_PATH, directory)
    async with ServiceHarness(directory, model_path, REFERENCE_SETTING) as harness:
        pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
        subscriber = await asyncio.create_subprocess_exec(
            sys.executable, "-c", SUBSCRIBER, harness.endpoint, **pipes
        )
        await subscriber.stdout.readline()
        run, memory_mb = SoakRun(harness), []
        for minute, fault in zip(
            range(1, minutes + 1), itertools.cycle(SoakRun.FAULTS), strict=False
        ):
            await run.feed_minute(fault)
            # Without the libraries' mapped files, which the kernel drops and reloads as it likes.
            memory = psutil.Process().memory_info()
            memory_mb.append((memory.rss - memory.shared) / 1e6)
            if minute % 60 == 0:
                print(
                    f"hour {minute // 60}: at most {max(memory_mb[-60:]):.1f} MB", file=sys.stderr
                )
            if minute % 180 == 0:
                subscriber.stdin.write(b"%d\n" % run.counts["event"])
        await run.feed_audio(run.minute[: 10 * SAMPLE_RATE])
        received, _ = await subscriber.communicate(b"%d\n" % run.counts["event"])
        # The allocator gives and takes from minute to minute; a leak shows in each hour's peak.
        peaks_mb = [max(memory_mb[start : start + 60]) for start in range(60, minutes, 60)]
        return {
            "hours": round(run.sample_count / SAMPLE_RATE / 3600, 2),
            "faults": minutes,
            "memory_mb": round(max(memory_mb), 1),
            "memory_spread_mb": round(np.ptp(peaks_mb), 1) if len(peaks_mb) > 1 else None,
            "timeline_error_s": harness.daemon.pipeline.stream_time
            - run.sample_count / SAMPLE_RATE,
            "lost_frames_error": harness.daemon.last_health.lost_frames - run.lost_sample_count,
            "knocks_detected": len(run.onset_errors_s),
            "worst_onset_error_s": round(max(map(abs, run.onset_errors_s)), 4),
            "onsets": run.counts["onset"],
            "concurrent_onsets": run.counts["concurrent_onset"],
            "playback_onsets": run.counts["playback_onset"],
            "tracks": run.counts["track"],
            "events_with_world_direction": run.counts["world_direction"],
            "events": run.counts["event"],
            "received": int(received),
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__.split(":")[0])
    parser.add_argument("--hours", type=float, default=24)
    minutes = round(parser.parse_args().hours * 60)
    configure_allocator()
    tune_process()
    logging.disable()  # the faults are meant
    with (
        tempfile.TemporaryDirectory(prefix="aed-") as directory,
        mock.patch.object(ManualSource, "channel_count", 7),
    ):
        figures = asyncio.run(run_soak(Path(directory), minutes))
    print(json.dumps(figures | {"cpu_s": round(time.process_time())}, indent=2))
    checks = {
        "memory was not flat": (figures["memory_spread_mb"] or 0) <= MAX_MEMORY_SPREAD_MB,
        "the timeline drifted": figures["timeline_error_s"] == figures["lost_frames_error"] == 0,
        "onsets drifted": figures["worst_onset_error_s"] <= MAX_DRIFT_S,
        "it did not recover from a fault": figures["knocks_detected"] == minutes,
        "concurrent sources were missed": figures["concurrent_onsets"] >= 0.9 * minutes,
        "playback was not cancelled": figures["playback_onsets"] <= 1 + 0.1 * minutes,
        "poses were not used": figures["events_with_world_direction"] >= len(SOUNDS) * minutes,
        "events are missing": figures["onsets"] == figures["events"] == figures["received"],
    }
    sys.exit("; ".join(failure for failure, passed in checks.items() if not passed) or None)


if __name__ == "__main__":
    main()
