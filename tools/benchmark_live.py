"""Measure the live daemon on the virtual microphone. Run it on a quiet machine:

    python -m tools.benchmark_live [MEASURE...]

It prints a line of JSON for each measure, and for each scene of `cost`. The audio is simulated
unless `--audio` gives six-channel, 48 kHz files.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import psutil

from aed_daemon.classification.model import BUNDLED_MODEL_PATH
from aed_daemon.client import Event, Health, Onset, Update
from aed_daemon.simulation.scene import render_fan_noise
from tests.support.knock_scenes import RING_POSITIONS, SAMPLE_RATE, render_knock_scene
from tests.support.processes import ProcessHarness
from tests.support.virtual_microphone import VirtualMicrophone

PROBES = (sys.executable, "-m", "tools.live_probes")
# An odd period, so that clicks fall everywhere within the capture blocks.
CLICK_PERIOD_S = 0.7013
# Of each scene of `cost`, before the measurement starts.
WARM_UP_S = 6


def render_fan_scene(seconds, *sounds):
    """The demo's fan under `render_knock_scene`'s sounds."""
    return render_knock_scene(seconds, *sounds) + render_fan_noise(
        round(seconds * SAMPLE_RATE), np.random.default_rng(1)
    )


def render_cost_scenes(seconds):
    """Yields (name, audio). The speech is modulated noise, in utterances of 3 s."""
    onsets_s = np.arange(WARM_UP_S, seconds, 3.007)
    sounds = [(onset_s, ("hiss", "knock")[index % 2]) for index, onset_s in enumerate(onsets_s)]
    yield "fan", render_fan_scene(seconds)
    yield "sounds", (audio := render_fan_scene(seconds, *sounds))
    utterances = [(onset_s, "babble", 3) for onset_s in np.arange(4, seconds, 3.6)]
    yield "speech", audio + render_knock_scene(seconds, *utterances, seed=1, azimuth_deg=120)


def read_thread_counters(process):
    """CPU seconds and wake-ups by thread name. The first thread is `main`."""
    cpu_s, wake_ups = Counter(), Counter()
    for path in Path(f"/proc/{process.pid}/task").iterdir():
        status = dict(line.split(":\t", 1) for line in (path / "status").read_text().splitlines())
        name = "main" if int(path.name) == process.pid else status["Name"]
        # The scheduler counts nanoseconds; the usual counters tick only 100 times a second.
        cpu_s[name] += int((path / "schedstat").read_text().split()[0]) / 1e9
        wake_ups[name] += int(status["voluntary_ctxt_switches"])
    return cpu_s, wake_ups


def summarize_threads(before, after, elapsed_s):
    cpu_s, wake_ups = after[0] - before[0], after[1] - before[1]
    return {
        "cpu_percent": round(100 * cpu_s.total() / elapsed_s, 3),
        "thread_cpu_percent": {name: round(100 * cpu_s[name] / elapsed_s, 3) for name in cpu_s},
        "wake_ups_per_s": {name: round(wake_ups[name] / elapsed_s, 1) for name in wake_ups},
    }


def summarize_delays(delays_s):
    if not len(delays_s):
        return None
    median, p90, p99 = np.percentile(delays_s, [50, 90, 99]).round(4) * 1000
    summary = {"median_ms": median, "p90_ms": p90, "p99_ms": p99, "count": len(delays_s)}
    return {key: round(value, 1) for key, value in summary.items()}


class InstrumentedDaemon:
    """A daemon that logs its capture callbacks, and a subscriber that times its messages."""

    def __init__(self, processes, probe="daemon"):
        self._log_path = processes.home / "callbacks.json"
        self.subscriber = processes.open_subscriber()
        self.process = processes.start_process(
            *PROBES, probe, self._log_path, *processes.make_run_arguments()
        )
        self.subscriber.wait_for_message(Health, lambda health: health.stream_time > 0)
        self.receipts = []  # (time.monotonic(), seconds since the message's `time`, message)

    def receive_messages(self, duration_s):
        deadline = time.monotonic() + duration_s
        while time.monotonic() < deadline:
            if isinstance(message := self.subscriber.receive(), Onset | Update | Event):
                self.receipts.append((time.monotonic(), time.time() - message.time, message))

    def get_first_delays(self, message_type):
        """For each sound, the seconds from its start to its first message of this type."""
        receipts = [receipt for receipt in self.receipts if isinstance(receipt[2], message_type)]
        return list({message.id: delay_s for _, delay_s, message in reversed(receipts)}.values())

    def stop_daemon(self):
        """When each `onset` was received, and how long after the block with its deciding sample."""
        if self.subscriber.wait_for_message(Health).gaps:
            raise SystemExit("audio was lost, which spoils the measure; is the machine quiet?")
        self.process.terminate()
        self.process.wait()
        onsets = [
            (at, message.stream_time) for at, _, message in self.receipts if message.type == "onset"
        ]
        received_at, decided_s = np.reshape(onsets, (-1, 2)).T
        write_counts, called_at_ns, _ = np.array(json.loads(self._log_path.read_text())).T
        blocks = np.searchsorted(write_counts, np.round(decided_s * SAMPLE_RATE))
        return received_at, received_at - called_at_ns[blocks] / 1e9


def measure_cost(microphone, processes, options, audio):
    """The daemon, with one subscriber, beside an empty callback on the same microphone."""
    empty = processes.start_process(*PROBES, "empty")
    daemon = InstrumentedDaemon(processes)
    player = microphone.play_audio(audio)
    daemon.receive_messages(WARM_UP_S)
    main = psutil.Process(daemon.process.pid)
    (capture,) = main.children()
    measured = {"daemon": main, "capture": capture, "empty_callback": empty}
    before = {name: read_thread_counters(process) for name, process in measured.items()}
    start_time = time.monotonic()
    daemon.receive_messages(options.seconds)
    after = {name: read_thread_counters(process) for name, process in measured.items()}
    elapsed_s = time.monotonic() - start_time
    figures = {name: summarize_threads(before[name], after[name], elapsed_s) for name in measured}
    if player.poll() is not None:
        raise SystemExit(f"the audio must be longer than --seconds + {WARM_UP_S + 3} s")
    empty.kill()
    empty.wait()  # it would take a share of the capture process's libraries
    for name in ("daemon", "capture"):
        figures[name]["pss_mb"] = round(measured[name].memory_full_info().pss / 1e6, 1)
    cpu_percent, pss_mb = (
        figures["daemon"][key] + figures["capture"][key] for key in ("cpu_percent", "pss_mb")
    )
    return {
        "cpu_ratio": round(cpu_percent / figures["empty_callback"]["cpu_percent"], 2),
        "pss_mb": round(pss_mb, 1),
        "block_to_onset": summarize_delays(daemon.stop_daemon()[1]),
        "sound_to_onset": summarize_delays(daemon.get_first_delays(Onset)),
        "sound_to_label": summarize_delays(daemon.get_first_delays(Update | Event)),
        **figures,
    }


def measure_latency(microphone, processes, options, probe="daemon"):
    """To a subscriber's receipt of a click's `onset`: from the callback, and from the click."""
    clicks = [(6 + CLICK_PERIOD_S * count, "knock") for count in range(options.clicks)]
    audio = render_fan_scene(clicks[-1][0] + 3, (3, "babble", 2), *clicks)
    for onset_s, _ in clicks:
        audio[round(onset_s * SAMPLE_RATE)] = 0.9  # for the bare stream to find
    bare = processes.start_process(*PROBES, "clicks", stdout=subprocess.PIPE)
    daemon = InstrumentedDaemon(processes, probe)
    microphone.play_audio(audio)
    daemon.receive_messages(len(audio) / SAMPLE_RATE)
    received, delays_s = daemon.stop_daemon()
    bare.kill()
    clicked = np.array([float(line) for line in bare.stdout])
    answer = np.minimum(np.searchsorted(received, clicked - 0.1), len(received) - 1)
    heard = np.abs(received[answer] - clicked) < CLICK_PERIOD_S / 2
    return {
        "block_to_onset": summarize_delays(delays_s[answer[heard]]),
        "click_to_onset": summarize_delays((received[answer] - clicked)[heard]),
        "clicks_missed": options.clicks - int(heard.sum()),
    }


def measure_latency_while_classifying(microphone, processes, options):
    """The same while the classifier's thread works without a pause."""
    return measure_latency(microphone, processes, options, "classifying_daemon")


def measure_under_load(microphone, processes, options):
    """A sound every 3 s, with a spinning process for each core."""
    audio = render_fan_scene(30, *((second, "hiss") for second in range(2, 30, 3)))
    player = microphone.play_audio(audio)
    subscriber, _ = processes.open_subscriber(), processes.start_daemon()
    first = health = subscriber.wait_until_healthy()
    for _ in os.sched_getaffinity(0):
        processes.start_process(sys.executable, "-c", "while True: pass")
    while health.time - first.time < options.busy_s:
        health = subscriber.wait_for_message(Health)
        if player.poll() is not None:
            player = microphone.play_audio(Path(player.args[-1]))
    # A health message waits for its batch, so only the least of several offsets is exact.
    healths = [health for health in subscriber.get_received(Health) if health.seq >= first.seq]
    offsets_s = [health.time - health.stream_time for health in healths]
    return {
        "seconds": round(health.time - first.time),
        "lost_frames": health.lost_frames,
        "drift_s": round(min(offsets_s[-20:]) - min(offsets_s[:20]), 3),
        "events": health.last_event_seq,
    }


def measure_recovery(microphone, processes, _options):
    """The worst of several faults: to `no_audio`, from the device's return to audio, to exit."""
    subscriber, daemon = processes.open_subscriber(), processes.start_daemon()
    audio, noticed, back = render_fan_scene(20), [], []

    def time_health_change(times, **fields):
        began = time.monotonic()
        subscriber.wait_for_message(
            Health, lambda health: health.age_s < time.monotonic() - began, **fields
        )
        times.append(time.monotonic() - began)

    player = microphone.play_audio(audio)
    subscriber.wait_until_healthy()
    for frozen, away_s in [(False, 0.1), (False, 2.7), (False, 6), (True, 0.1), (True, 6)]:
        microphone.server.send_signal(signal.SIGSTOP if frozen else signal.SIGKILL)
        time_health_change(noticed, state="no_audio")
        time.sleep(away_s)
        if frozen:
            microphone.server.send_signal(signal.SIGCONT)
        else:
            microphone.kill_server()
            microphone.start_server()
        player.kill()
        player = microphone.play_audio(audio)
        time_health_change(back, state="ok")
    microphone.kill_server()
    subscriber.wait_for_message(Health, state="no_audio")
    before, began = sum(psutil.Process(daemon.pid).cpu_times()[:4]), time.monotonic()
    time.sleep(20)
    waiting = (sum(psutil.Process(daemon.pid).cpu_times()[:4]) - before) / (
        time.monotonic() - began
    )
    began = time.monotonic()
    daemon.terminate()
    daemon.wait()
    return {
        "to_no_audio_s": round(max(noticed), 2),
        "to_hearing_s": round(max(back), 2),
        "cpu_percent_without_device": round(100 * waiting, 1),
        "sigterm_to_exit_s": round(time.monotonic() - began, 2),
    }


MEASURES = {
    "cost": measure_cost,
    "latency": measure_latency,
    "latency_while_classifying": measure_latency_while_classifying,
    "busy": measure_under_load,
    "recovery": measure_recovery,
}


def run_measure(measure, options, *arguments):
    with VirtualMicrophone() as microphone, ProcessHarness(microphone, options.model) as processes:
        processes.config_path.write_text(f"array.positions = {RING_POSITIONS}\n")
        processes.config_path = options.config or processes.config_path
        return measure(microphone, processes, options, *arguments)


def main():
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("measures", nargs="*", help=f"of {', '.join(MEASURES)}; default: all")
    parser.add_argument("--model", type=Path, default=BUNDLED_MODEL_PATH)
    parser.add_argument("--audio", type=Path, nargs="+", help="the recordings for `cost`")
    parser.add_argument("--config", type=Path, help="the settings; default: a ring of 10 cm")
    parser.add_argument("--seconds", type=float, default=60, help="measured of each scene")
    parser.add_argument("--clicks", type=int, default=200)
    parser.add_argument("--busy-s", type=float, default=600)
    options = parser.parse_args()
    for name in options.measures or MEASURES:
        if name != "cost":
            print(json.dumps({name: run_measure(MEASURES[name], options)}), flush=True)
            continue
        files = [(path.stem, path) for path in options.audio or ()]
        for scene, audio in files or render_cost_scenes(WARM_UP_S + options.seconds + 3):
            figures = run_measure(measure_cost, options, audio)
            print(json.dumps({name: {"scene": scene, **figures}}), flush=True)


if __name__ == "__main__":
    main()
