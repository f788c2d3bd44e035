"""The whole service in the test's own event loop, on audio that the test feeds to it."""

import asyncio
import time

import pytest

from aed_daemon.client import AsyncControl, Event, Health, Robot
from aed_daemon.errors import AccessDeniedError, DaemonUnavailableError
from aed_daemon.service.application import run_service
from aed_daemon.service.daemon import Daemon
from aed_daemon.service.launch_options import LaunchOptions
from tests.support.knock_scenes import RING_POSITIONS, SAMPLE_RATE
from tests.support.limits import format_limits
from tests.support.network import find_free_endpoint

BLOCK_SAMPLES = SAMPLE_RATE // 10


class ManualSource:
    sample_rate, channel_count, is_live = SAMPLE_RATE, 6, True

    def flush_audio(self):
        pass

    async def stream_to(self, sink):
        await asyncio.Event().wait()


class ServiceHarness:
    def __init__(
        self, directory, model_path, *lines, first_sample=0, real_limits=(), limits=None, **service
    ):
        self._limit_lines = format_limits(real_limits, **limits or {})
        self.config_path, self.state_directory = directory / "aed.toml", directory / "state"
        self.service_settings = {
            "endpoint": find_free_endpoint(),
            "state_dir": self.state_directory,
            "control_socket": directory / "control",
        } | service
        self.endpoint = self.service_settings["endpoint"]
        self.robot, self.control = Robot(self.endpoint), AsyncControl(path=directory / "control")
        self.model_path, self.published = model_path, []
        self._first_sample = first_sample
        self.write_config(*lines)

    def write_config(self, *lines):
        service = [f'service.{key} = "{value}"' for key, value in self.service_settings.items()]
        defaults = [f'classifier.model = "{self.model_path}"', "classifier.unknown = false"]
        self.config_path.write_text(
            "\n".join(
                [
                    *defaults,
                    f"array.positions = {RING_POSITIONS}",
                    *service,
                    *self._limit_lines,
                    *lines,
                ]
            )
        )

    async def __aenter__(self):
        options = LaunchOptions(str(self.config_path))
        started = asyncio.get_running_loop().create_future()
        self.daemon = Daemon(*options.load_configuration(), ManualSource(), self._first_sample)
        self.daemon.message_observers.append(lambda message, _: self.published.append(message))

        async def signal_started(_):
            started.set_result(None)

        self.service_task = asyncio.create_task(
            run_service(self.daemon, options.load_configuration, signal_started)
        )
        await asyncio.wait([self.service_task, started], return_when=asyncio.FIRST_COMPLETED)
        if self.service_task.done():
            self.service_task.result()
        return self

    async def __aexit__(self, *_):
        self.daemon.stop()
        await self.service_task

    async def feed_audio(self, audio, wait=True, late_s=0):
        for start in range(0, len(audio), BLOCK_SAMPLES):
            self.daemon.on_block(audio[start : start + BLOCK_SAMPLES], time.monotonic() - late_s)
            await (self.daemon.wait_until_drained() if wait else asyncio.sleep(0))

    async def query_history(self, robot=None, **options):
        return await asyncio.to_thread(lambda: list((robot or self.robot).history(**options)))

    def get_published(self, message_type=Event):
        return [message for message in self.published if isinstance(message, message_type)]

    def join_health_reasons(self):
        return " ".join(health.reason or "" for health in self.get_published(Health))


async def wait_for_refusal(send_request):
    """The AccessDeniedError of `send_request(timeout_s=...)`, which is raised at the timeout.

    The timeout doubles while it expires before the handshake has failed.
    """
    for timeout_s in (1, 2, 4, 8, 16):
        with pytest.raises((AccessDeniedError, DaemonUnavailableError)) as error:
            await send_request(timeout_s=timeout_s)
        if error.type is AccessDeniedError:
            return error.value
    raise error.value
