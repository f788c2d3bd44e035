"""The client-only package."""

import json
import subprocess

from tests.support.client_environments import CLIENT_PREFIX, skip_outside_ci

CLIENT_PROGRAM = """
import importlib, importlib.metadata, json, pkgutil, sys
import aed_daemon
from aed_daemon.client import Control, Robot, Subscriber

for module in pkgutil.walk_packages(aed_daemon.__path__, "aed_daemon."):
    importlib.import_module(module.name)
try:
    aed_daemon.detect_events
    sys.exit("detect_events must not load")
except ImportError as error:
    assert "full aed-daemon package" in str(error)
with Subscriber(sys.argv[1]) as subscriber:
    subscriber.receive(60)
    print("subscribed", flush=True)
    event = next(subscriber.events())
assert list(Robot(sys.argv[1]).history()) == [event]
Control(sys.argv[1]).mute(600)
packages = sorted(package.name for package in importlib.metadata.distributions())
print(json.dumps([event.to_wire(), packages]))
"""


def run_python(python, *arguments):
    result = subprocess.run([python, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_it_talks_to_a_daemon_from_the_systems_python(daemon):
    python = CLIENT_PREFIX / "bin/python"
    if not python.exists():
        skip_outside_ci("the client is not installed: run tools/build_client_environments")
    command = python, "-I", "-c", CLIENT_PROGRAM, daemon.endpoint
    client = daemon.start_process(*command, stdout=subprocess.PIPE)
    assert client.stdout.readline() == "subscribed\n"
    daemon.send_events()
    wire, packages = json.loads(client.stdout.readline())
    assert [wire] == [event.to_wire() for event in daemon.read_journal()]
    assert packages == ["aed-daemon-client", "msgpack", "pyzmq"]
    assert daemon.control.status()["muted_s"] > 500
