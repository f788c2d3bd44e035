"""`aed run` as its own process, on real PortAudio and the virtual microphone."""

import json
import select
import signal
import socket
import time

import numpy as np
import psutil
import pytest
import soundfile

from aed_daemon.client import Event, Health, Onset, Restarted, Silent
from tests.support.knock_scenes import SAMPLE_RATE, render_knock_scene
from tests.support.polling import TIMEOUT_S, wait_until
from tests.support.processes import get_capture_process, has_exited

WINDOW_S = 256 / SAMPLE_RATE


NOISE = render_knock_scene(2)
KNOCKS = render_knock_scene(2, (0.5, "knock"), (1.5, "knock"))
BABBLE = render_knock_scene(8, (1.3, "babble", 6))


def wait_until_stream_time_matches_clock(subscriber, origin):
    """`origin` is the Unix time at which `stream_time` was zero. A stall only delays a message."""
    subscriber.wait_for_message(Health, lambda h: abs(h.time - h.stream_time - origin) < 0.5)


def test_live_gives_the_labels_and_spacing_of_replay(microphone, processes):
    path = microphone.home / "scene.wav"
    sounds = [(1.5, "knock"), (2.4, "hiss"), (3.7, "knock"), (4.6, "hiss")]
    soundfile.write(path, render_knock_scene(8, *sounds), SAMPLE_RATE, subtype="FLOAT")
    subscriber, daemon = processes.open_subscriber(), processes.start_daemon()
    subscriber.wait_for_message(Health, lambda health: health.stream_time > 0)
    microphone.play_audio(path)
    output = processes.run_aed(
        "replay", path, "--json", "--model", processes.model_path, "--config", processes.config_path
    )
    replayed = [wire for wire in map(json.loads, output.splitlines()) if wire["type"] == "event"]
    live = [subscriber.wait_for_message(Event) for _ in sounds]

    assert [event.label for event in live] == [wire["label"] for wire in replayed]
    assert [event.label for event in live] == [name for _, name in sounds]
    assert np.diff([event.onset for event in live]) == pytest.approx(
        np.diff([wire["onset"] for wire in replayed]), abs=2 * WINDOW_S
    )
    assert [onset.id for onset in subscriber.get_received(Onset)] == [event.id for event in live]
    assert subscriber.wait_for_message(Health).lost_frames == 0
    assert not any("numpy" in part.path for part in get_capture_process(daemon).memory_maps())


def test_sigterm_ends_the_open_event_and_leaves_nothing_behind(microphone, processes):
    subscriber, daemon = processes.open_subscriber(), processes.start_daemon()
    subscriber.wait_for_message(Health, lambda health: health.stream_time > 0)
    microphone.play_audio(BABBLE)
    onset, child = subscriber.wait_for_message(Onset), get_capture_process(daemon)
    daemon.terminate()
    assert daemon.wait() == 0
    assert subscriber.wait_for_message(Event, id=onset.id).end_reason == "shutdown"
    assert has_exited(child)
    assert not list(microphone.home.glob("aed-daemon/*.sock"))
    journalled = processes.run_aed("history", "--endpoint", processes.endpoint, "--json")
    assert json.loads(journalled)["end_reason"] == "shutdown"


def test_device_that_is_absent_at_the_start_is_waited_for(microphone, processes):
    microphone.kill_server()
    subscriber, daemon = processes.open_subscriber(), processes.start_daemon(device="late array")
    cause = "'late array' (absent or busy)"
    subscriber.wait_for_message(Health, lambda health: cause in health.reason, state="no_audio")
    descriptors = psutil.Process(daemon.pid).num_fds()
    assert [subscriber.wait_for_message(Health).state for _ in range(3)] == ["no_audio"] * 3
    assert psutil.Process(daemon.pid).num_fds() <= descriptors + 6  # those of one try
    microphone.set_device_name("the Late Array, on another card")
    microphone.start_server()
    microphone.loop_audio(NOISE)
    assert subscriber.wait_until_healthy().lost_frames == 0


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("unplugged", "stream ended"),
        ("server frozen", "frozen"),
        ("capture aborted", "Aborted"),
        ("capture hung", "frozen"),
    ],
)
def test_device_fault_is_reported_and_capture_resumes(microphone, processes, fault, cause):
    subscriber = processes.open_subscriber()
    processes.write_config(real_limits=["capture_stall_s"] if cause == "frozen" else [])
    daemon = processes.start_daemon()
    subscriber.wait_for_message(Health, lambda health: health.stream_time > 0)
    player = microphone.play_audio(BABBLE)
    onset, child = subscriber.wait_for_message(Onset), get_capture_process(daemon)
    {
        "unplugged": microphone.kill_server,
        "server frozen": lambda: microphone.server.send_signal(signal.SIGSTOP),
        "capture aborted": lambda: child.send_signal(signal.SIGABRT),
        "capture hung": child.suspend,
    }[fault]()
    player.kill()
    assert cause in subscriber.wait_for_message(Health, state="no_audio").reason
    if fault == "unplugged":
        microphone.start_server()
    elif fault == "server frozen":
        subscriber.wait_for_message(Health, lambda health: "opening it hangs" in health.reason)
        microphone.server.send_signal(signal.SIGCONT)
    microphone.loop_audio(NOISE)

    after = subscriber.wait_for_message(Health, lambda health: health.lost_frames > 0, state="ok")
    assert after.gaps == 1
    assert [(event.id, event.end_reason) for event in subscriber.get_received()] == [
        (onset.id, "gap")
    ]
    wait_until_stream_time_matches_clock(subscriber, onset.time - onset.onset)
    assert has_exited(child)


def test_suspended_daemon_reports_lost_samples_and_recovers(microphone, processes):
    subscriber = processes.open_subscriber()
    processes.write_config(real_limits=["capture_lag_s", "capture_stall_s"])
    daemon = processes.start_daemon()
    subscriber.wait_for_message(Health, lambda health: health.stream_time > 0)
    microphone.loop_audio(NOISE, intro=render_knock_scene(2, (1.3, "knock")))
    knock = subscriber.wait_for_message(Event)
    daemon.send_signal(signal.SIGSTOP)
    subscriber.wait_for_message(Silent)
    time.sleep(3)  # with the silence, a second more than the ring holds
    daemon.send_signal(signal.SIGCONT)
    subscriber.wait_for_message(
        Health, lambda health: "catching up" in health.reason, state="degraded"
    )
    assert subscriber.wait_until_healthy().lost_frames > 0
    wait_until_stream_time_matches_clock(subscriber, knock.time - knock.onset)
    assert len(subscriber.get_received(Onset)) == 1


def test_sigkill_ends_the_capture_process_and_allows_a_restart(processes):
    subscriber, daemon = processes.open_subscriber(), processes.start_daemon()
    subscriber.wait_for_message(Health, lambda health: health.stream_time > 0)
    child = get_capture_process(daemon)
    child.suspend()
    daemon.kill()
    daemon.wait()
    wait_until(lambda: has_exited(child))
    restarted = processes.start_daemon()
    subscriber.wait_for_message(Restarted)
    assert processes.control.status()["pid"] == restarted.pid


def test_systemd_is_notified_and_sighup_reloads_without_a_gap(
    microphone, processes, other_model_path
):
    model = microphone.home / "model.aed"
    model.write_bytes(processes.model_path.read_bytes())
    processes.model_path = model
    systemd = processes.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    systemd.bind(address := str(microphone.home / "notify"))
    systemd.settimeout(TIMEOUT_S)

    def wait_for_notification(state):
        while systemd.recv(4096).decode() != state:
            pass

    microphone.loop_audio(KNOCKS, intro=NOISE)
    subscriber = processes.open_subscriber()
    daemon = processes.start_daemon(env={"NOTIFY_SOCKET": address, "WATCHDOG_USEC": "4000000"})
    assert systemd.recv(4096) == b"READY=1"
    wait_for_notification("STATUS=ok")
    wait_for_notification("WATCHDOG=1")
    model.write_bytes(b"damaged")
    daemon.send_signal(signal.SIGHUP)
    signalled = time.time()
    subscriber.wait_for_message(Event, lambda event: event.time > signalled, label="knock")
    model.write_bytes(other_model_path.read_bytes())
    daemon.send_signal(signal.SIGHUP)
    subscriber.wait_for_message(Event, label="bang")
    assert subscriber.wait_for_message(Health).gaps == 0
    while select.select([systemd], [], [], 0)[0]:  # a full queue would drop the next notification
        systemd.recv(4096)
    daemon.terminate()
    wait_for_notification("STOPPING=1")


def test_devices_lists_the_virtual_microphone(processes):
    assert "vmic" in processes.run_aed("devices")
    listed = [json.loads(line) for line in processes.run_aed("devices", "--json").splitlines()]
    assert next(device for device in listed if device["name"] == "vmic")["channels"] >= 6


def test_other_rates_and_a_channel_map_work_live(microphone, processes):
    processes.write_config("[audio]\nrate = 16000\nchannels = 4\n[array]\nchannels = [1, 3]")
    microphone.loop_audio(KNOCKS, intro=NOISE)
    subscriber, _ = processes.open_subscriber(), processes.start_daemon()
    assert (
        subscriber.wait_for_message(Event).channels
        == subscriber.wait_for_message(Health).channels
        == [1, 3]
    )


def test_wrong_channel_count_is_refused_with_the_fix(processes):
    processes.write_config("[audio]\nchannels = 40\n[array]\nchannels = [0, 1]")
    stderr = processes.run_aed(*processes.make_run_arguments(), status=2)
    assert "ask for 40 channels but 'vmic' offers 32; set [audio] channels" in stderr


def test_without_portaudio_only_capture_fails(processes):
    (processes.home / "sitecustomize.py").write_text(
        "import ctypes.util\nfind = ctypes.util.find_library\n"
        "ctypes.util.find_library = lambda name: None if 'portaudio' in name else find(name)\n"
    )
    env = {"PYTHONPATH": str(processes.home)}
    for command in (processes.make_run_arguments(), ["devices"]):
        assert "apt install libportaudio2" in processes.run_aed(*command, status=2, env=env)
    soundfile.write(
        path := processes.home / "knock.wav", render_knock_scene(2, (1.2, "knock")), SAMPLE_RATE
    )
    assert "knock" in processes.run_aed("replay", path, "--model", processes.model_path, env=env)
