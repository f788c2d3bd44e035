"""`aed run --input` against real senders on loopback: GStreamer's RTSP server, and ffmpeg."""

import subprocess
from pathlib import Path

import psutil
import pytest
import soundfile

from aed_daemon.audio.stream_address import StreamAddress
from aed_daemon.client import Event, Health
from aed_daemon.errors import ConfigurationError
from tests.support.knock_scenes import RING_POSITIONS, SAMPLE_RATE, render_knock_scene
from tests.support.network import find_free_port
from tests.support.processes import AED_COMMAND

CAMERA_COMMAND = "/usr/bin/python3", Path(__file__).parents[1] / "support" / "rtsp_camera.py"
PASSWORD = "hunter2"


def start_daemon(processes, url, **options):
    files = "--config", processes.config_path, "--model", processes.model_path
    arguments = "run", *files, "--input", url, "--endpoint", processes.endpoint
    return processes.start_process(*AED_COMMAND, *arguments, **options)


def test_a_camera_that_restarts_is_reconnected_and_its_password_stays_private(processes):
    port, subscriber = find_free_port(), processes.open_subscriber()
    camera = processes.start_process(*CAMERA_COMMAND, str(port), "admin", PASSWORD)
    url = f"rtsp://admin:{PASSWORD}@127.0.0.1:{port}/stream"
    daemon = start_daemon(processes, url, stderr=subprocess.PIPE)
    before = subscriber.wait_for_message(Event)
    process = psutil.Process(daemon.pid)
    public_text = str([child.cmdline() for child in (process, *process.children())])
    public_text += str(processes.control.request("status"))
    camera.kill()
    outage = subscriber.wait_for_message(Health, state="no_audio")
    processes.start_process(*CAMERA_COMMAND, str(port), "admin", PASSWORD)
    subscriber.wait_until_healthy()
    after = subscriber.wait_for_message(Event)
    assert f"rtsp://127.0.0.1:{port}" in outage.reason
    assert after.onset - before.onset == pytest.approx(after.time - before.time, abs=0.5)
    daemon.terminate()
    assert PASSWORD not in public_text + str(subscriber.received) + daemon.communicate()[1]


@pytest.mark.parametrize("protocol", ["tcp", "udp", "rtp"])
def test_an_array_keeps_its_directions_over_the_network(processes, protocol):
    path, port = processes.home / "knocks.wav", find_free_port()
    soundfile.write(path, render_knock_scene(2, (1.5, "knock"), azimuth_deg=60), SAMPLE_RATE)
    url, sdp_path = f"{protocol}://127.0.0.1:{port}", processes.home / "array.sdp"
    output = {
        "tcp": ["-f", "s16le", f"{url}?listen"],
        "udp": ["-f", "s16le", f"{url}?pkt_size=1200"],
        "rtp": ["-c:a", "pcm_s16be", "-f", "rtp", "-sdp_file", sdp_path, url],
    }[protocol]
    processes.start_process(
        *("ffmpeg", "-nostdin", "-v", "error", "-re", "-stream_loop", "-1", "-i", path), *output
    )
    processes.write_config(f"array.positions = {RING_POSITIONS}\narray.full_scale_db_spl = 120")
    subscriber = processes.open_subscriber()
    start_daemon(processes, sdp_path if protocol == "rtp" else url)
    knock = subscriber.wait_for_message(Event, label="knock", end_reason="ended")
    assert knock.azimuth_deg == pytest.approx(60, abs=5)
    assert knock.level_db_spl == pytest.approx(knock.level_db + 120, abs=0.1)
    assert subscriber.wait_until_healthy().levels_db_spl == pytest.approx([60] * 6, abs=30)


@pytest.mark.parametrize(
    "url", ["http://u:secret@host/", "rtsp://u:1/secret@host/", "udp://secret", "file:///secret"]
)
def test_a_bad_address_is_refused_without_being_repeated(url):
    with pytest.raises(ConfigurationError, match="the input must be") as error:
        StreamAddress.parse(url)
    assert "secret" not in str(error.value)
