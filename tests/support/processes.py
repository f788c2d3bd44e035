"""Real `aed` processes on the virtual microphone."""

import contextlib
import subprocess
import sys
import time

import psutil

from aed_daemon.client import Control, Event, Health, Subscriber
from tests.support.limits import format_limits
from tests.support.network import find_free_endpoint
from tests.support.polling import TIMEOUT_S

AED_COMMAND = (sys.executable, "-m", "aed_daemon")


class RecordingSubscriber(Subscriber):
    """Records the messages that it receives."""

    def __init__(self, *robots, **options):
        super().__init__(*robots, **options)
        self.received = []

    def wait_for_message(
        self, message_type, predicate=lambda _: True, timeout_s=TIMEOUT_S, **fields
    ):
        deadline = time.monotonic() + timeout_s
        while time.monotonic() < deadline:
            self.received.append(item := self.receive(timeout_s))
            matches = all(getattr(item, name, None) == value for name, value in fields.items())
            if isinstance(item, message_type) and matches and predicate(item):
                return item
        raise AssertionError(f"no such {message_type.__name__} in {self.received[-5:]}")

    def wait_until_healthy(self):
        return self.wait_for_message(Health, state="ok")

    def get_received(self, message_type=Event):
        return [item for item in self.received if isinstance(item, message_type)]


class ProcessHarness(contextlib.ExitStack):
    """Kills the processes that it started."""

    def __init__(self, microphone, model_path):
        super().__init__()
        self.env, self.home, self.model_path = microphone.env, microphone.home, model_path
        self.endpoint = find_free_endpoint()
        self.config_path = self.home / "aed.toml"
        self.write_config()

    def write_config(self, text="", real_limits=()):
        limits = "\n".join(format_limits(real_limits))
        self.config_path.write_text(f"{limits}\n{text}\n[classifier]\nunknown = false\n")

    def start_process(self, *command, env=None, **options):
        process = subprocess.Popen(command, env=self.env | (env or {}), text=True, **options)
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def make_run_arguments(self, device="vmic", endpoint=None):
        files = ("--config", self.config_path, "--model", self.model_path)
        return ("run", *files, "--device", device, "--endpoint", endpoint or self.endpoint)

    def start_daemon(self, env=None, **arguments):
        return self.start_process(*AED_COMMAND, *self.make_run_arguments(**arguments), env=env)

    def run_aed(self, *arguments, status=0, env=None):
        """Returns the command's stdout, or its stderr if `status` is not 0."""
        result = subprocess.run(
            [*AED_COMMAND, *arguments], env=self.env | (env or {}), text=True, capture_output=True
        )
        assert result.returncode == status, result.stderr
        assert "Traceback" not in result.stderr
        return result.stderr if status else result.stdout

    def open_subscriber(self, **options):
        return self.enter_context(RecordingSubscriber(self.endpoint, **options))

    @property
    def control(self):
        return Control(path=self.home / "aed-daemon" / f"{self.endpoint.split(':')[-1]}.sock")


def get_capture_process(daemon):
    (child,) = psutil.Process(daemon.pid).children()
    return child


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
