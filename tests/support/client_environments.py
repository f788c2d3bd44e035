"""The environments of tools/build_client_environments, and ROS 2 on an isolated network."""

import json
import os
import subprocess
import threading

import pytest

from tests.support.polling import wait_until
from tests.support.scripted_daemon import REPOSITORY_ROOT

CLIENT_PREFIX, ROS_PREFIX = REPOSITORY_ROOT / ".venv/client", REPOSITORY_ROOT / ".venv/ros2"
WORKSPACE = ROS_PREFIX / "checkout/install"
# DDS discovers peers by multicast and through /dev/shm, so both are private.
NAMESPACE_COMMAND = ("unshare", "--user", "--map-root-user", "--net", "--mount", "sh", "-ec")
NAMESPACE_SETUP = "ip link set lo up; mount -t tmpfs tmpfs /dev/shm; echo ready; exec cat"


def skip_outside_ci(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


class RosNetwork:
    """Runs ROS programs in one network namespace that has only loopback."""

    def __init__(self, daemon):
        if not (ROS_PREFIX / "ready").exists():
            skip_outside_ci("ROS 2 is not built: run tools/build_client_environments")
        self._daemon = daemon
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        self._holder = daemon.start_process(*NAMESPACE_COMMAND, NAMESPACE_SETUP, **pipes)
        if self._holder.stdout.readline() != "ready\n":
            skip_outside_ci(f"no user namespace for DDS: {self._holder.stderr.read()}")

    def start_program(self, *command, distribution="kilted", **options):
        environment = {
            "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST",
            "ROS_STATIC_PEERS": "",
            "ROS_DISTRO": distribution,
            "ROS_HOME": str(self._daemon.directory / "ros"),
            "AMENT_PREFIX_PATH": str(ROS_PREFIX),
        }
        enter = "nsenter", f"--target={self._holder.pid}", "--user", "--net", "--mount"
        shell = "sh", "-c", '. "$COLCON_CURRENT_PREFIX/local_setup.sh" && exec "$@"', "sh"
        return self._daemon.start_process(
            *(*enter, "--preserve-credentials", *shell, *command),
            env=environment | {"COLCON_CURRENT_PREFIX": str(WORKSPACE)},
            **options,
        )

    def start_node(self, executable, *arguments, **options):
        program = WORKSPACE / "aed_ros/lib/aed_ros" / executable
        return self.start_program(program, "--ros-args", *arguments, **options)

    def start_bridge(self, stderr=None, **parameters):
        parameters = {"endpoint": self._daemon.endpoint} | parameters
        options = [part for item in parameters.items() for part in ("-p", "{}:={}".format(*item))]
        return self.start_node("bridge", "-r", "__ns:=/aed", *options, stderr=stderr)

    def start_probe(self, *topics):
        command = ROS_PREFIX / "bin/python", REPOSITORY_ROOT / "tests/ros2/programs/probe.py"
        pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
        return RosProbe(self.start_program(*command, *topics, **pipes))


class RosProbe:
    """The test's handle on programs/probe.py."""

    def __init__(self, process):
        self.process, self._records = process, []
        self._lines = os.fdopen(os.dup(process.stdout.fileno()))
        threading.Thread(target=self._read_records, daemon=True).start()

    def get_messages(self, topic):
        return [message for name, message in self._records[:] if name == topic]

    def wait_for_message(self, topic, predicate=lambda _: True):
        return wait_until(lambda: next(filter(predicate, self.get_messages(topic)), None))

    def send_command(self, *command):
        print(json.dumps(command), file=self.process.stdin)

    def _read_records(self):
        with self._lines:
            for line in self._lines:
                if line.startswith("[") and line.endswith("]\n"):  # a kill can cut the last line
                    self._records.append(json.loads(line))
