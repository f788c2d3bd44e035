"""Device selection, and capture through real PortAudio and ALSA with no sound server."""

import asyncio
import math
import os
import subprocess
import time
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest
import soundfile

from aed_daemon.audio import device_source
from aed_daemon.audio.capture_main import select_device
from aed_daemon.audio.device_source import DeviceSource
from aed_daemon.client import Health
from aed_daemon.config.loader import list_presets, load_settings
from aed_daemon.config.schema import AudioSettings
from aed_daemon.errors import DeviceError
from tests.support.polling import wait_until, wait_until_async
from tests.support.processes import AED_COMMAND, RecordingSubscriber

SAMPLE_RATE = 48_000
CARD_NAMES = ["Mic Array: USB Audio (hw:2,0)", "Mic Array: USB Audio (hw:2,1)"]
DEVICES = [
    *({"name": name, "is_alsa": True} for name in [*CARD_NAMES, "pulse", "pulse2", "array_dsnoop"]),
    {"name": "Mic Array Analog Surround 5.1", "is_alsa": False},
]
PRESET_DEVICE_NAMES = {
    "armar-iii": "armar_iii",
    "matrix-creator": "MATRIXIO-SOUND: - (hw:2,0)",
    "matrix-voice": "MATRIXIO-SOUND: - (hw:2,0)",
    "minidsp": "micArray RAW SPK: USB Audio (hw:2,0)",
    "minidsp-uma16": "UMA16v2: USB Audio (hw:2,0)",
    "pepper": "AD1989A_inputs",
    "ps-eye": "USB Camera-B4.09.24.1: Audio (hw:2,0)",
    "reachy-mini": "Reachy Mini Audio: USB Audio (hw:1,0)",
    "respeaker-4mic": "seeed-4mic-voicecard: - (hw:1,0)",
    "respeaker-6mic": "seeed-8mic-voicecard: - (hw:1,0)",
    "respeaker-usb": "ReSpeaker 4 Mic Array (UAC1.0): USB Audio (hw:2,0)",
    "respeaker-xvf3800": "reSpeaker XVF3800 4-Mic Array: USB Audio (hw:2,0)",
    "tamago": "TAMAGO-03: USB Audio (hw:2,0)",
}
OTHER_DEVICE_NAMES = [
    "HDA Intel: AD1989A Analog (hw:0,0)",
    "ReSpeaker Lite: USB Audio (hw:2,0)",
    "seeed-2mic-voicecard: - (hw:1,0)",
    "respeaker",
    "pulse",
]


def select_device_name(name, devices=DEVICES):
    return select_device(name, devices)["name"]


def test_selection_accepts_partial_names_and_changed_card_numbers():
    assert select_device_name("PULSE") == "pulse"
    assert select_device_name("dsnoop") == "array_dsnoop"
    assert select_device_name("hw:2,1") == CARD_NAMES[1]
    assert select_device_name("Mic Array: USB Audio (hw:0,0)") == CARD_NAMES[0]


def test_ambiguous_name_lists_the_candidates():
    with pytest.raises(DeviceError, match=r"matches .*hw:2,0.*hw:2,1.*give more of the name"):
        select_device_name("array")


def test_partial_name_selects_the_card_and_never_a_sound_server():
    assert select_device_name("array", DEVICES[1:]) == CARD_NAMES[1]
    with pytest.raises(LookupError, match="absent or busy"):
        select_device_name("Mic Array", DEVICES[2:])
    assert select_device_name(DEVICES[-1]["name"]) == DEVICES[-1]["name"]


@pytest.mark.parametrize("name", sorted(list_presets().keys() - {"default"}))
def test_a_preset_selects_only_its_own_device(name):
    devices = [
        {"name": device_name, "is_alsa": True}
        for device_name in {*PRESET_DEVICE_NAMES.values(), *OTHER_DEVICE_NAMES}
    ]
    configured_name, expected = load_settings(name).audio.device, PRESET_DEVICE_NAMES[name]
    assert select_device_name(configured_name, devices) == expected
    for device in devices:
        if device["name"] != expected:
            with pytest.raises(LookupError):
                select_device_name(configured_name, [device])


class RecordingSink:
    gate_channel, delivery_deadline = None, 0.0

    def __init__(self):
        self.blocks, self.gaps, self.outages = [], [], []

    @property
    def sample_count(self):
        return sum(map(len, self.blocks))

    def on_block(self, block, _captured_at):
        self.blocks.append(block)

    def on_gap(self, lost_sample_count):
        self.gaps.append((self.sample_count, lost_sample_count))

    def on_outage(self, cause):
        self.outages.append(cause)

    async def wait_for_audio(self, duration_s):
        target_count = self.sample_count + duration_s * SAMPLE_RATE
        await wait_until_async(lambda: self.sample_count >= target_count)

    def find_discontinuities(self):
        """(sample index, missing sample count), from the card's own sample numbering."""
        missing_counts = np.diff(np.concatenate(self.blocks)[:, 1]) - 1
        return [(index + 1, missing_counts[index]) for index in np.flatnonzero(missing_counts)]


@pytest.fixture(scope="module")
def alsa_config_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("alsa")
    source_path, library_path = Path(__file__).with_name("simulated_card.c"), directory / "card.so"
    flags = "-shared", "-fPIC", "-DPIC"
    subprocess.run(["gcc", *flags, source_path, "-o", library_path, "-lasound"], check=True)
    (directory / "alsa.conf").write_text(
        f'pcm_type.simulated_card.lib "{library_path}"\npcm.card.type simulated_card\n'
        "pcm.unusable.type none\n"  # PortAudio 19.6 aborts if every configured device opens
    )
    return directory / "alsa.conf"


@pytest.fixture(autouse=True)
def busy_flag_path(alsa_config_path, monkeypatch, tmp_path):
    monkeypatch.setattr(device_source, "RETRY_INTERVAL_S", 0.1)
    monkeypatch.setenv("ALSA_CONFIG_PATH", str(alsa_config_path))
    monkeypatch.setenv("CARD_BUSY_FLAG", str(tmp_path / "busy"))
    monkeypatch.setenv("CARD_OVERRUN_FLAG", str(tmp_path / "overrun"))
    return tmp_path / "busy"


@asynccontextmanager
async def capture_from_card():
    sink, source = RecordingSink(), DeviceSource(AudioSettings("card", channels=2), 60)
    async with asyncio.TaskGroup() as group:
        task = group.create_task(source.stream_to(sink))
        yield sink
        task.cancel()


async def suspend_capture_process(duration_s, before_resume=lambda: None):
    children = psutil.Process().children()
    (process,) = (child for child in children if "capture_main" in " ".join(child.cmdline()))
    process.suspend()
    await asyncio.sleep(duration_s)
    before_resume()
    process.resume()


async def test_late_callbacks_lose_no_audio_and_blocks_stay_short():
    async with capture_from_card() as sink:
        for delay_s in (0.015, 0.03, 0.06):
            await sink.wait_for_audio(0.2)
            await suspend_capture_process(delay_s)
        await sink.wait_for_audio(0.2)
        await wait_until_async(lambda: len(sink.blocks[-1]) == 512)
    assert sink.gaps == sink.find_discontinuities() == []
    assert sink.blocks[0][0, 0] >= 0.15 * SAMPLE_RATE  # the card's buffer


async def test_overrun_is_one_gap_with_the_right_index_and_length(tmp_path):
    async with capture_from_card() as sink:
        await sink.wait_for_audio(0.2)
        await suspend_capture_process(0.5, (tmp_path / "overrun").touch)
        await wait_until_async(lambda: sink.gaps)
        await sink.wait_for_audio(0.5)
    ((index, missing_count),) = sink.find_discontinuities()
    assert sink.gaps == [(pytest.approx(index, abs=512), pytest.approx(missing_count, abs=2400))]


async def test_busy_card_is_retried(busy_flag_path):
    busy_flag_path.touch()
    async with capture_from_card() as sink:
        await wait_until_async(lambda: any("absent or busy" in cause for cause in sink.outages))
        busy_flag_path.unlink()
        await sink.wait_for_audio(0.1)
    assert sink.blocks[0][0, 1] == 0


async def test_unsupported_sample_rate_raises_with_a_supported_one():
    with pytest.raises(DeviceError, match=r"cannot capture at 44100 Hz; set .* such as 48000"):
        await DeviceSource(AudioSettings("card", 44_100, 2), 60).stream_to(RecordingSink())


@pytest.fixture
def mono_environment(alsa_config_path, socket_directory):
    """`mono` is an ALSA device with exactly one channel, which it takes from the card."""
    config_path = socket_directory / "alsa.conf"
    config_path.write_text(
        alsa_config_path.read_text() + "pcm.mono { type multi; slaves.a { pcm card; channels 2 };"
        " bindings.0 { slave a; channel 1 } }\n"
    )
    directories = dict.fromkeys(["XDG_STATE_HOME", "XDG_RUNTIME_DIR"], str(socket_directory))
    return os.environ | directories | {"ALSA_CONFIG_PATH": str(config_path)}


def test_a_mono_device_is_recorded_with_default_settings(mono_environment, tmp_path):
    command = *AED_COMMAND, "record", tmp_path / "a.wav", "--device", "mono", "--seconds", "0.2"
    subprocess.run(command, env=mono_environment, check=True)
    assert soundfile.info(tmp_path / "a.wav").channels == 1


def test_a_mono_device_that_appears_late_is_captured(
    mono_environment, socket_directory, busy_flag_path
):
    busy_flag_path.touch()
    endpoint = f"ipc://{socket_directory}/events"
    command = *AED_COMMAND, "run", "--device", "mono", "--endpoint", endpoint
    with subprocess.Popen(command, env=mono_environment) as daemon, ExitStack() as stack:
        stack.callback(daemon.kill)
        subscriber = stack.enter_context(RecordingSubscriber(endpoint))
        subscriber.wait_for_message(Health, state="no_audio")
        busy_flag_path.unlink()
        subscriber.wait_for_message(Health, channels=[0])
        wait_until(lambda: subscriber.wait_for_message(Health).stream_time > 0.5)
        assert daemon.poll() is None


async def test_batches_end_at_a_flush_and_at_the_deadline():
    """The settings are not validated here, so a batch can be longer than the test."""
    sink, source = RecordingSink(), DeviceSource(AudioSettings("card", channels=2, batch_s=600), 60)
    sink.delivery_deadline = math.inf
    task = asyncio.create_task(source.stream_to(sink))

    def flush_audio():
        source.flush_audio()
        return sink.sample_count

    await wait_until_async(lambda: sink.blocks)
    block_count = len(sink.blocks)
    await asyncio.sleep(0.3)
    assert len(sink.blocks) - block_count < 6  # of 28 that were captured
    delivered_count = sink.sample_count
    await wait_until_async(lambda: flush_audio() > delivered_count)
    sink.delivery_deadline = time.monotonic() + 0.1
    source.flush_audio()
    await sink.wait_for_audio(0.2)
    task.cancel()
    await asyncio.wait([task])
