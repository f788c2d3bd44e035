"""A real daemon process on real-time simulated noise, which also publishes scripted messages."""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
import time
from collections import deque
from pathlib import Path

from aed_daemon.client import Control, Health, Robot, Track
from tests.support.knock_scenes import RING_POSITIONS, SAMPLE_RATE, render_knock_scene
from tests.support.message_factories import make_event
from tests.support.polling import wait_until_async
from tests.support.processes import AED_COMMAND, RecordingSubscriber

REPOSITORY_ROOT = Path(__file__).parents[2]
BLOCK_S = 0.1
SOURCE_NAME = "robot"


class ScriptedDaemon(contextlib.ExitStack):
    """The test's handle on that process. It kills every process that it started."""

    def __init__(self, directory, extra_settings=""):
        super().__init__()
        self.directory, self.config_path = directory, directory / "aed.toml"
        # An ipc socket is also reachable from another network namespace.
        self.endpoint = f"ipc://{directory}/events"
        self.environment = os.environ | {
            "XDG_STATE_HOME": str(directory),
            "XDG_RUNTIME_DIR": str(directory),
        }
        self.config_path.write_text(
            f'service.endpoint = "{self.endpoint}"\nservice.source = "{SOURCE_NAME}"\n'
            f"array.positions = {RING_POSITIONS}\n{extra_settings}"
        )

    def start_process(self, *command, env=None, **options):
        process = subprocess.Popen(
            command, env=self.environment | (env or {}), text=True, bufsize=1, **options
        )
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def start_bridge(self, *arguments, **options):
        command = *AED_COMMAND, "bridge", *arguments, "--endpoint", self.endpoint
        return self.start_process(*command, **options)

    def start(self):
        command = sys.executable, "-m", __name__, self.config_path
        self.process = self.start_process(
            *command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=REPOSITORY_ROOT
        )
        with RecordingSubscriber(self.endpoint) as subscriber:
            subscriber.wait_for_message(Health, state="ok")
        return self

    def send_events(self, count=1, **fields):
        """Returns the `time.monotonic()` at which the last one was published."""
        return [self._send_command("event", fields) for _ in range(count)][-1]

    def send_track(self, **fields):
        self._send_command("track", fields)

    def play_sound(self, name="knock", azimuth_deg=0, duration_s=1):
        """Real audio, which goes through the pipeline. Returns after `duration_s` of audio."""
        fields = {"name": name, "azimuth_deg": azimuth_deg, "duration_s": duration_s}
        self._send_command("sound", fields)

    def get_position(self):
        """That of the newest pose, or None."""
        print(json.dumps(["position", {}]), file=self.process.stdin)
        return json.loads(self.process.stdout.readline())

    def read_journal(self):
        return list(Robot(self.endpoint).history())

    @property
    def control(self):
        return Control(path=next(self.directory.glob("aed-daemon/*.sock")))

    def _send_command(self, name, fields):
        print(json.dumps([name, fields]), file=self.process.stdin)
        return float(self.process.stdout.readline())


def kill_process(process):
    process.kill()
    process.wait()


class NoiseSource:
    sample_rate, channel_count, is_live = SAMPLE_RATE, 6, True

    def __init__(self):
        self.stream_time, self.queued_blocks = 0.0, []

    async def play_sound(self, name, azimuth_deg, duration_s):
        audio = render_knock_scene(duration_s, (0.1, name), azimuth_deg=azimuth_deg)
        self.queued_blocks += list(audio.reshape(-1, round(BLOCK_S * SAMPLE_RATE), 6))
        await wait_until_async(lambda: not self.queued_blocks)

    def flush_audio(self):
        pass

    async def stream_to(self, sink):
        started_at = time.monotonic() - 2  # the first blocks come at once, to shorten the warm-up
        for seed in range(sys.maxsize):
            await asyncio.sleep(started_at + self.stream_time + BLOCK_S - time.monotonic())
            self.stream_time += BLOCK_S
            noise = render_knock_scene(BLOCK_S, seed=seed)
            block = self.queued_blocks.pop(0) if self.queued_blocks else noise
            sink.on_block(block, started_at + self.stream_time)


def make_scripted_message(message_type, now_s, age_s=0.25, **fields):
    times = {"stream_time": now_s, "onset": now_s - age_s}
    if message_type == "event":
        return make_event(**times | {"offset": now_s - 0.05} | fields)
    defaults = {"track_id": 1, "active": True, "label": "speech", "confidence": 0.9}
    defaults |= {"azimuth_deg": 90.0, "elevation_deg": 0.0, "level_db": -30.0}
    return Track(**times | defaults | fields)


async def run_scripted_daemon(config_path):
    from aed_daemon.service.application import run_service_process
    from aed_daemon.service.daemon import Daemon
    from aed_daemon.service.launch_options import LaunchOptions

    async def execute_commands(daemon):
        while line := await asyncio.to_thread(sys.stdin.readline):
            name, fields = json.loads(line)
            if name == "position":
                print(json.dumps(poses[-1].position if poses else None), flush=True)
                continue
            if name == "sound":
                await source.play_sound(**fields)
            else:
                await daemon.send_message(make_scripted_message(name, source.stream_time, **fields))
            print(time.monotonic(), flush=True)
        daemon.stop()

    source, load_configuration = NoiseSource(), LaunchOptions(config_path).load_configuration
    daemon = Daemon(*load_configuration(), source)
    poses = deque(maxlen=1)
    daemon.input_observers.append(poses.append)
    await run_service_process(daemon, load_configuration, execute_commands)


if __name__ == "__main__":
    asyncio.run(run_scripted_daemon(sys.argv[1]))
