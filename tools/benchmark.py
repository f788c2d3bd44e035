"""Time each interface on small and large simulated inputs, and print Markdown tables.

    python -m tools.benchmark [TABLE...]

Each row is also a ratio to a floor from the same run. Run it on a quiet machine. The `pretrained`
rows need EfficientAT. `tools.benchmark_live` covers capture, and `tools.benchmark_bridges` bridges.
"""

import argparse
import asyncio
import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, closing
from functools import cache, partial
from pathlib import Path

import aed_daemon.cli  # noqa: F401  (first, for its one BLAS thread)

# isort: split
import aiohttp
import msgpack
import numpy as np
import soundfile
import soxr
import zmq
from numpy.lib.stride_tricks import sliding_window_view
from scipy.signal import oaconvolve

from aed_daemon import StreamingDetector, detect_events, load_model
from aed_daemon.api.arguments import resolve_settings
from aed_daemon.audio.source import PlaybackSource
from aed_daemon.client import Subscriber
from aed_daemon.config.schema import WebSettings
from aed_daemon.dsp.stft import HOP_S
from aed_daemon.features.downloads import EFFICIENTAT
from aed_daemon.service.daemon import Daemon
from aed_daemon.simulation.scene import render_scene
from aed_daemon.simulation.synthesizers import (
    SAMPLE_RATE,
    SYNTHESIZERS,
    synthesize_fan,
    synthesize_speech,
)
from aed_daemon.storage.event_journal import EventJournal
from aed_daemon.web.daemon_view import DaemonView
from aed_daemon.web.server import WebServer
from tests.support.enrollment_harness import run_enrollment_harness
from tests.support.message_factories import make_event, make_track
from tests.support.signals import scale_to_level
from tests.support.simulated_datasets import write_recording

SCENE_S, SILENT_LEAD_S = 20, 2
FAN_DB, TALKER_DB, ECHO_DB, SENSOR_NOISE_DB = -46, -32, -24, -76
REFLECTION_COUNT, REVERBERATION_S = 100, 0.25
PAGE_REFRESH_S = 0.12
# A child inherits its parent's peak memory, so a small process starts it and measures it.
MEASURING_WRAPPER = """import os, subprocess, sys, time
start = time.monotonic()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(time.monotonic() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
sys.exit(bool(status))"""


def print_header(title, *columns):
    print(f"\n| {title} | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")


def print_row(name, *values):
    cells = (f"{value:.0f}" if value >= 9.95 else f"{value:#.2g}" for value in values)
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def measure_cpu_s(function):
    start = time.process_time()
    function()
    return time.process_time() - start


def make_positions(channel_count):
    """A ring of 8 cm radius. With more than four microphones, every second one is 4 cm higher."""
    indices = np.arange(channel_count)
    angles = 2 * np.pi * indices / channel_count
    return 0.08 * np.c_[np.cos(angles), np.sin(angles), (channel_count > 4) * (indices % 2) / 2]


def make_config(channel_count, **array):
    return {"array": {"positions": make_positions(channel_count), **array}}


def render_image(waveform, level_db, azimuth_deg, channel_count, rng):
    """(samples, channels): a plane wave, and decaying reflections from random azimuths."""
    azimuths = np.radians(np.r_[azimuth_deg, rng.uniform(0, 360, REFLECTION_COUNT)])
    delays_s = np.r_[0, rng.uniform(0.004, REVERBERATION_S, REFLECTION_COUNT)]
    gains = np.r_[1, rng.normal(0, 0.2, REFLECTION_COUNT)] * 1000 ** (-delays_s / REVERBERATION_S)
    leads_s = make_positions(channel_count)[:, :2] @ [np.cos(azimuths), np.sin(azimuths)] / 343
    arrivals = SAMPLE_RATE * (0.001 + delays_s - leads_s)
    taps = arrivals.astype(int)[..., None] + np.arange(-15, 17)
    pulses = np.sinc(taps - arrivals[..., None]) * np.hanning(32) * gains[:, None]
    responses = np.zeros((channel_count, taps.max() + 1), np.float32)
    np.add.at(responses, (np.arange(channel_count)[:, None, None], taps), pulses)
    image = oaconvolve(waveform[None].astype(np.float32), responses, axes=1)
    return scale_to_level(image[:, : len(waveform)].T, level_db)


@cache
def synthesize_talker(index):
    rng, parts = np.random.default_rng(index), [np.zeros(SILENT_LEAD_S * SAMPLE_RATE)]
    while sum(map(len, parts)) < SCENE_S * SAMPLE_RATE:
        parts += [np.zeros(round(rng.uniform(0.3, 0.8) * SAMPLE_RATE))]
        parts += [synthesize_speech(rng, 110 + 30 * index)]
    return np.concatenate(parts)[: SCENE_S * SAMPLE_RATE]


@cache
def render_talkers(channel_count, talker_count):
    """A fan, and talkers 90 degrees apart who speak at once, with short pauses."""
    rng = np.random.default_rng(1)
    fan = synthesize_fan(SCENE_S * SAMPLE_RATE, rng)
    audio = render_image(fan, FAN_DB, 165, channel_count, rng)
    audio += scale_to_level(rng.standard_normal(audio.shape, np.float32), SENSOR_NOISE_DB)
    for index in range(talker_count):
        waveform = synthesize_talker(index)
        audio += render_image(waveform, TALKER_DB, 30 + 90 * index, channel_count, rng)
    return np.ascontiguousarray(audio, np.float32)


@cache
def write_clips(class_count, clip_count):
    """Classes after the sixth are the same sounds at other speeds."""
    directory, rng = Path(f"clips-{class_count}-{clip_count}"), np.random.default_rng(2)
    for index, synthesize in enumerate(np.resize(list(SYNTHESIZERS.values()), class_count)):
        (directory / str(index)).mkdir(parents=True)
        sample_rate = round(SAMPLE_RATE * 1.08 ** (index // len(SYNTHESIZERS)))
        for number in range(clip_count):
            waveform = scale_to_level(synthesize(rng), -30)
            soundfile.write(directory / f"{index}/{number}.wav", waveform, sample_rate)
    return directory


@cache
def list_classifiers():
    return ["fused", "tmed-gmm", "bosf", *["pretrained"] * bool(EFFICIENTAT.find_weights(None))]


def measure_process(*command):
    """Its wall time, CPU time and peak memory."""
    wrapped = [sys.executable, "-c", MEASURING_WRAPPER, *map(str, command)]
    result = subprocess.run(wrapped, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    return tuple(map(float, result.stdout.split()))


@cache
def measure_aed(*arguments):
    return measure_process(sys.executable, "-m", "aed_daemon", *arguments)


@cache
def measure_import_floor_s():
    return min(measure_process(sys.executable, "-c", "import numpy")[1] for _ in range(5))


def measure_training(classifier, class_count=6, clip_count=5):
    """Also writes the model, as CLASSIFIER-CLASSES-CLIPS.aed."""
    model_name = f"{classifier}-{class_count}-{clip_count}.aed"
    clips = write_clips(class_count, clip_count)
    return measure_aed("train", clips, "-o", model_name, "--classifier", classifier)


def measure_stft_s(audio, sample_rate):
    """numpy alone, on Hann windows of two hops, a second at a time."""
    hop = round(HOP_S * sample_rate)
    window = np.hanning(2 * hop).astype(np.float32)

    def compute_stft():
        for second in np.array_split(audio, len(audio) // sample_rate):
            frames = sliding_window_view(second.T.copy(), 2 * hop, axis=1)[:, ::hop]
            np.fft.rfft(frames * window, norm="ortho")

    return min(measure_cpu_s(compute_stft) for _ in range(3))


def print_pipeline_table():
    """`detect_events` and `StreamingDetector`, which run the daemon's pipeline."""

    def print_scene(name, audio, sample_rate=SAMPLE_RATE, process=detect_events, **options):
        cpu_s = measure_cpu_s(partial(process, audio, sample_rate, **defaults | options))
        percent = 100 * cpu_s * sample_rate / len(audio)
        print_row(name, percent, cpu_s / measure_stft_s(audio, sample_rate))

    def stream_blocks(audio, sample_rate, **options):
        detector = StreamingDetector(sample_rate, audio.shape[1], **options)
        for start in range(0, len(audio), 512):
            detector.process_block(audio[start : start + 512])

    talker, defaults = render_talkers(6, 1), {"config": make_config(6), "model": load_model()}
    detect_events(talker[: 5 * SAMPLE_RATE], SAMPLE_RATE, **defaults)  # fills the caches
    print_header("pipeline: one talker, 6 channels, 48 kHz", "CPU, %", "times its STFT")
    for channel_count in (1, 4, 6, 16):
        for sample_rate in (16_000, SAMPLE_RATE):
            audio = soxr.resample(render_talkers(channel_count, 1), SAMPLE_RATE, sample_rate)
            name = f"channels: {channel_count}, at {sample_rate // 1000} kHz"
            print_scene(name, audio, sample_rate, config=make_config(channel_count))
    for talker_count in (0, 2, 3, 4):
        print_scene(f"talkers: {talker_count}", render_talkers(6, talker_count))
    reference = scale_to_level(synthesize_talker(4), ECHO_DB)
    echo = render_image(reference, ECHO_DB, -60, 6, np.random.default_rng(3))
    config = make_config(6, reference_channels=[6])
    print_scene("during playback", np.c_[talker + echo, reference].astype("f4"), config=config)
    print_scene("with a silent reference", np.pad(talker, ((0, 0), (0, 1))), config=config)
    print_scene("five times as long", np.tile(talker, (5, 1)))
    print_scene("in blocks of 512 samples", talker, process=stream_blocks)
    print_scene("no talker, in blocks of 512 samples", render_talkers(6, 0), process=stream_blocks)
    for classifier in list_classifiers():
        measure_training(classifier)
        print_scene(f"`{classifier}`, 6 classes", talker, model=load_model(f"{classifier}-6-5.aed"))


def print_command_table():
    def print_usage(name, usage):
        print_row(name, *usage[:2], usage[1] / measure_import_floor_s(), usage[2])

    def print_command(name, *arguments):
        print_usage(name, measure_aed(*arguments))

    print_header("process", "wall, s", "CPU, s", "times `import numpy`", "peak, MB")
    client_usage = measure_process(sys.executable, "-c", "import aed_daemon.client")
    print_usage("`import aed_daemon.client`", client_usage)
    print_command("`aed --help`", "--help")
    for duration_s in (1, SCENE_S, 5 * SCENE_S):
        audio = np.resize(render_talkers(6, 1), (duration_s * SAMPLE_RATE, 6))
        soundfile.write(f"{duration_s}.wav", audio, SAMPLE_RATE)
    Path("ring.toml").write_text(f"array.positions = {make_positions(6).tolist()}")
    for duration_s, file_count in ((1, 1), (SCENE_S, 1), (5 * SCENE_S, 1), (SCENE_S, 4)):
        files = [f"{duration_s}.wav"] * file_count
        name = f"`replay`, {file_count} x {duration_s} s of a talker"
        print_command(name, "replay", *files, "--config", "ring.toml")
    sizes = [(name, 6, 5) for name in list_classifiers()] + [("fused", 6, 20), ("fused", 24, 5)]
    for size in sizes:
        print_usage("`train` `{}`, {} classes x {} clips".format(*size), measure_training(*size))
    model = "--model", "fused-6-5.aed"
    for clips in (sorted(write_clips(6, 20).glob("*/*"))[:count] for count in (1, 120)):
        print_command(f"`classify`, clips: {len(clips)}", "classify", *clips, *model)
    for count in (12, 60):
        scene = render_scene(np.resize(list(SYNTHESIZERS), count), np.random.default_rng(4))
        path = write_recording(Path(f"scene-{count}/scene.wav"), scene, channel_count=6)
        print_command(f"`evaluate --html`, {count} sounds", "evaluate", path, "--html", "a.html")
    for count in (1000, 100_000):
        with closing(EventJournal(path := Path(f"{count}.sqlite"), "a", time.time())) as journal:
            journal.append_events(map(make_event, range(count)))
        for option in ("--last=20", "--csv"):
            name = f"`history {option}`, {count:,} events"
            print_command(name, "history", "--journal", path, option)


async def print_teaching_table():
    """From the `train` command to the switch of the model. Each lesson adds a class."""
    print_header("teaching, 10 examples a lesson", "wall, s", "times `import numpy`")
    async with run_enrollment_harness(Path("state")) as harness:
        for number in (1, 2, 3):
            await harness.capture_examples(f"whistle {number}", 10)
            start = time.monotonic()
            outcome = await harness.run_job("train")
            assert outcome["kind"] == "trained", outcome
            wall_s = time.monotonic() - start
            print_row(f"lesson {number}", wall_s, wall_s / measure_import_floor_s())


async def print_page_table():
    """Medians over loopback HTTP, with the client in the same process."""
    print_header("page", "wall, ms", "times a static file")
    async with WebServer(WebSettings(port=0)) as server, aiohttp.ClientSession() as session:
        address, token = server.url.split("#")
        session.headers["Authorization"] = f"Bearer {token}"

        async def time_request(method, path, **options):
            start = time.perf_counter()
            async with session.request(method, address + path, **options) as response:
                response.raise_for_status()
                await response.read()
                return time.perf_counter() - start, response

        floor_s = np.median([(await time_request("GET", "icon.svg"))[0] for _ in range(100)])

        def print_times(name, times_s):
            print_row(name, 1000 * np.median(times_s), np.median(times_s) / floor_s)

        for channel_count in (1, 6, 16):
            settings = resolve_settings(make_config(channel_count))
            daemon = Daemon(settings, load_model(), PlaybackSource([], SAMPLE_RATE, channel_count))
            server.set_view(DaemonView(daemon, None, None))
            audio, cursor, times_s = render_talkers(channel_count, 1)[: 6 * SAMPLE_RATE], {}, []
            for block in np.array_split(audio, round(6 / PAGE_REFRESH_S)):
                daemon.on_block(block, time.monotonic())
                elapsed_s, response = await time_request("POST", "api/updates", json=cursor)
                updates = await response.json()
                cursor = {"run": updates["run"], "column": updates["columns"]["stop"]}
                times_s.append(elapsed_s)
            print_times(f"one refresh, channels: {channel_count}", times_s)
            times_s = [(await time_request("POST", "api/updates", json={}))[0] for _ in range(9)]
            print_times(f"the first refresh, channels: {channel_count}", times_s)


def print_client_table():
    """Track messages over loopback TCP. The publisher's CPU time is excluded."""

    def measure_receive_s(receive):
        publisher.recv()  # the subscription
        total_s = 0
        for _ in range(batch_count):
            for _ in range(batch_size):
                publisher.send_multipart(frames)
            start = time.thread_time()
            for _ in range(batch_size):
                receive()
            total_s += time.thread_time() - start
        return total_s / (batch_count * batch_size)

    batch_count, batch_size, track = 100, 50, make_track()
    frames = track.topic.encode(), msgpack.packb(track.to_wire())
    print_header("client", "CPU, µs", "times pyzmq and msgpack")
    with zmq.Context() as context, context.socket(zmq.XPUB) as publisher:
        publisher.bind("tcp://127.0.0.1:*")
        with Subscriber(endpoint := publisher.last_endpoint.decode()) as subscriber:
            client_s = measure_receive_s(subscriber.receive)
        publisher.recv()  # its end
        with context.socket(zmq.SUB) as socket:
            socket.subscribe("aed/")
            socket.connect(endpoint)
            floor_s = measure_receive_s(lambda: msgpack.unpackb(socket.recv_multipart()[1]))
    print_row("`Subscriber.receive`", 1e6 * client_s, client_s / floor_s)


TABLES = {
    "pipeline": print_pipeline_table,
    "commands": print_command_table,
    "teaching": lambda: asyncio.run(print_teaching_table()),
    "page": lambda: asyncio.run(print_page_table()),
    "client": print_client_table,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("tables", nargs="*", choices=TABLES, help="default: all")
    names = parser.parse_args().tables or TABLES
    if path := os.environ.get("AED_EFFICIENTAT"):
        os.environ["AED_EFFICIENTAT"] = str(Path(path).absolute())
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        for name in names:
            TABLES[name]()


if __name__ == "__main__":
    main()
