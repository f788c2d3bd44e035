"""Echo cancellation and poses in real processes, on the virtual microphone."""

import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from subprocess import PIPE, run

import numpy as np
import pytest
import soundfile

from aed_daemon.client import DaemonUnavailableError, Event, Health, Onset
from aed_daemon.simulation.scene import HEAD_POSITIONS
from tests.support.playback_scenes import render_playback
from tests.support.processes import AED_COMMAND
from tests.support.signals import add_source, generate_noise_burst
from tests.support.turning_head import make_yaw_quaternion

# The sink's first five channels are microphones, and its sixth is the loudspeaker's signal.
ARRAY = f"[array]\npositions = {json.dumps(HEAD_POSITIONS[:5])}\n"
SECOND_DEVICE = f'[audio]\nreference_device = "vref"\n{ARRAY}reference_channels = [6]'
DEVICES = """
pcm.vref { type pulse; device "reference"; hint { show on } }
pcm.vspeaker { type pulse; device "array"; hint { show on } }
"""
REFERENCE_SOURCE = (
    "module-remap-source source_name=reference master=array.monitor"
    " channels=1 master_channel_map=lfe channel_map=mono remix=no"
)


@pytest.fixture(autouse=True)
def add_devices(microphone):
    run(["pactl", "load-module", *REFERENCE_SOURCE.split()], env=microphone.env, check=True)
    with (microphone.home / ".asoundrc").open("a") as file:
        file.write(DEVICES)


def render_scene(rng):
    """Playback, and a sound from 100 degrees at 6 s."""
    audio = render_playback(8, rng, start_s=2, delay_s=0.04)
    add_source(audio[:, :6], 6, generate_noise_burst(0.3, rng, -34), 100)
    return np.delete(audio, 5, axis=1)


@pytest.fixture
def send_poses(processes):
    """A yaw of 30 degrees, at 50 Hz, whenever the daemon takes it."""
    has_ended, control = threading.Event(), processes.control

    def send_until_end():
        while not has_ended.wait(0.02):
            with suppress(DaemonUnavailableError):
                control.send_pose(make_yaw_quaternion(30))

    with closing(control), ThreadPoolExecutor(1) as executor:
        sending = executor.submit(send_until_end)
        yield
        has_ended.set()
        sending.result()


@pytest.mark.usefixtures("send_poses")
@pytest.mark.parametrize(
    "config", [f"{ARRAY}reference_channels = [5]", SECOND_DEVICE], ids=["channel", "device"]
)
def test_a_sound_during_playback_has_its_world_direction(microphone, processes, rng, config):
    """The scene repeats, since a stall leaves a sound without a pose, and shifts a second clock."""

    def is_alone(event):
        subscriber.wait_for_message(Health, lambda health: health.stream_time > event.offset + 1.5)
        onsets = subscriber.get_received(Onset)
        return [onset.id for onset in onsets if -4 < onset.onset - event.onset < 1.5] == [event.id]

    audio = render_scene(rng)
    processes.write_config(config)
    subscriber = processes.open_subscriber()
    processes.start_daemon()
    subscriber.wait_for_message(Health, lambda health: health.stream_time > 0)
    microphone.loop_audio(audio)
    event = subscriber.wait_for_message(
        Event, lambda event: event.world_azimuth_deg is not None and is_alone(event)
    )
    assert (event.azimuth_deg, event.world_azimuth_deg) == pytest.approx((100, 130), abs=5)


def test_a_missing_reference_device_degrades_health_but_keeps_the_microphones(processes):
    processes.write_config(SECOND_DEVICE.replace("vref", "absent"))
    subscriber = processes.open_subscriber()
    processes.start_daemon()
    health = subscriber.wait_for_message(
        Health, lambda health: re.search("no echo reference: .*'absent'", health.reason or "")
    )
    subscriber.wait_for_message(Health, lambda later: later.stream_time > health.stream_time + 0.5)


def test_a_recording_has_the_reference_device_as_its_last_channel(microphone, processes, rng):
    processes.write_config(SECOND_DEVICE)
    microphone.loop_audio(rng.normal(0, 0.05, (48_000, 6)))
    path = microphone.home / "recording.wav"
    processes.run_aed("record", path, "--seconds", "3", *processes.make_run_arguments()[1:7])
    # Each device's clock estimate may step after a stall, so the best half second counts.
    windows = soundfile.read(path)[0][:, 5:].reshape(6, 24_000, 2)
    spectra = np.fft.rfft(windows, axis=1)
    correlations = np.fft.irfft(spectra[..., 0] * spectra[..., 1].conj()) / (24_000 * 0.05**2)
    assert correlations[:, 1:4800].max() > 0.5  # the reference leads by less than 0.1 s


def test_doctor_reports_the_delay_and_the_enhancement(microphone, processes, rng):
    """The server copies the stereo test signal to the first five channels.

    tests/diagnostics/test_echo_check.py checks the figures.
    """
    processes.write_config("[array]\nchannels = [0, 1, 2, 3]\nreference_channels = [4]")
    microphone.loop_audio(np.pad(rng.normal(0, 3e-4, (96_000, 4)), ((0, 0), (0, 2))))
    arguments = ("doctor", "--json", "--speaker", "vspeaker", *processes.make_run_arguments()[1:])
    doctor = processes.start_process(*AED_COMMAND, *arguments, stdout=PIPE, stderr=PIPE)
    output, log = doctor.communicate()
    [result] = [
        result for result in map(json.loads, output.splitlines()) if result["check"] == "echo"
    ]
    assert "playing four seconds of noise" in log
    assert result["grade"] == "ok", result
    assert re.match(r"the delay is 0\.0 ms, and .* \d+ dB", result["detail"])
