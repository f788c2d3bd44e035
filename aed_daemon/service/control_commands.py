"""The built-in control commands: status, reload, mute, moving, pose and ignore."""

import asyncio
import math
import os
import time
from typing import Annotated

import msgspec
from msgspec import Meta

from aed_daemon.classification.model import format_model_advice
from aed_daemon.classification.published_labels import (
    list_published_labels,
    require_labels,
)
from aed_daemon.config.schema import Degrees, IgnoreSettings
from aed_daemon.errors import UserError
from aed_daemon.service.command_registry import Reply, Request
from aed_daemon.service.configuration_manager import ConfigurationLoader, merge_ignore_rules
from aed_daemon.service.daemon import Daemon
from aed_daemon.service.socket_factory import SocketFactory
from aed_daemon.service.worker_thread import run_in_thread

# Every hint expires, so a controller that crashes cannot leave the daemon muted.
MAX_HINT_S = 3600
MAX_SECTORS = 64


class HintRequest(Request, frozen=True):
    seconds: Annotated[float, Meta(ge=0, le=MAX_HINT_S)]


class MuteRequest(HintRequest, frozen=True):
    labels: tuple[str, ...] = ()


class PoseRequest(Request, frozen=True):
    """None stands for a value that is not finite."""

    time: float | None
    quaternion: Annotated[tuple[float | None, ...], Meta(min_length=4, max_length=4)]
    position: Annotated[tuple[float | None, ...], Meta(min_length=3, max_length=3)] | None = None


class IgnoreRequest(Request, frozen=True):
    classes: tuple[str, ...] = ()
    sectors_deg: tuple[tuple[Degrees, Degrees], ...] = ()
    world_sectors_deg: tuple[tuple[Degrees, Degrees], ...] = ()
    clear: bool = False


class RobotCommands:
    """Registers the commands by which a robot reports what it does. `aed record` has them too."""

    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        daemon.commands.register_command("mute", MuteRequest, self._handle_mute)
        daemon.commands.register_command("moving", HintRequest, self._handle_moving)
        daemon.commands.register_command("pose", PoseRequest, self._handle_pose)

    def _handle_mute(self, request: MuteRequest) -> Reply:
        require_labels(request.labels, self._daemon.model)
        self._daemon.set_hint("mute", request.seconds, request.labels)
        return {"muted_s": request.seconds}

    def _handle_moving(self, request: HintRequest) -> Reply:
        self._daemon.set_hint("moving", request.seconds)
        return {"moving_s": request.seconds}

    def _handle_pose(self, request: PoseRequest) -> Reply:
        values = (request.time, *request.quaternion, *(request.position or ()))
        unix_time, *numbers = (math.nan if value is None else value for value in values)
        self._daemon.add_pose(tuple(numbers[:4]), unix_time, tuple(numbers[4:]))
        return {}


class ControlCommands:
    """Registers its handlers with the daemon. `addresses` are added to the status reply."""

    def __init__(
        self,
        daemon: Daemon,
        load_configuration: ConfigurationLoader,
        sockets: SocketFactory,
        addresses: Reply,
    ) -> None:
        self._daemon, self._configuration = daemon, daemon.configuration
        self._load_configuration = load_configuration
        self._sockets, self._addresses = sockets, addresses
        self._started_at = time.monotonic()
        daemon.commands.register_command("status", Request, self._handle_status)
        daemon.commands.register_command("reload", Request, self._handle_reload)
        RobotCommands(daemon)
        daemon.commands.register_command("ignore", IgnoreRequest, self._handle_ignore)

    def _handle_status(self, _: Request) -> Reply:
        daemon, configuration = self._daemon, self._configuration
        return {
            "health": daemon.last_health.to_wire(),
            "pid": os.getpid(),
            "uptime_s": round(time.monotonic() - self._started_at, 1),
            "device": configuration.settings.audio.device,
            "model": configuration.model_path,
            "model_name": configuration.model_name,
            "model_advice": format_model_advice(configuration.base_model),
            "model_hash": configuration.model_hash,
            "classes": list(configuration.model.classes),
            "labels": list_published_labels(configuration.model),
            "muted_s": round(daemon.get_hint_remaining_s("mute"), 1),
            "moving_s": round(daemon.get_hint_remaining_s("moving"), 1),
            "ignore": msgspec.to_builtins(configuration.settings.ignore),
            **self._addresses,
        }

    async def _handle_reload(self, _: Request) -> Reply:
        try:
            client_keys = await run_in_thread(self._sockets.read_client_keys)
            sections = await self._configuration.reload_configuration(self._load_configuration)
        except UserError as error:
            raise type(error)(f"{error}; the old settings, model and keys stay active") from error
        await self._sockets.set_client_keys(client_keys)
        return {"classes": list(self._configuration.model.classes), "needs_restart": sections}

    def _handle_ignore(self, request: IgnoreRequest) -> Reply:
        configuration = self._configuration
        require_labels(request.classes, configuration.model)
        has_sectors = request.sectors_deg or request.world_sectors_deg
        if has_sectors and not configuration.settings.array.positions:
            raise UserError("events have no direction to ignore; set [array] positions")
        rules = merge_ignore_rules(
            IgnoreSettings() if request.clear else configuration.commanded_ignore,
            IgnoreSettings(
                request.classes, request.sectors_deg, world_sectors_deg=request.world_sectors_deg
            ),
        )
        if len(rules.sectors_deg + rules.world_sectors_deg) > MAX_SECTORS:
            raise UserError(f"at most {MAX_SECTORS} sectors can be ignored; clear the old ones")
        configuration.set_commanded_ignore(rules)
        return {"ignore": msgspec.to_builtins(configuration.settings.ignore)}


async def monitor_configured_labels(daemon: Daemon) -> None:
    """A background task that reports ignored and saved classes which the active model lacks.

    They do not stop the daemon, since teaching adds and removes classes while it runs.
    """
    configuration, has_changed = daemon.configuration, asyncio.Event()
    configuration.change_observers.append(has_changed.set)
    while True:
        settings = configuration.settings
        labels_by_key = {
            "[ignore] classes": settings.ignore.classes,
            "[clips] labels": settings.clips.labels,
        }
        for key, labels in labels_by_key.items():
            try:
                require_labels(labels, configuration.model)
                daemon.health_monitor.set_problem(key, None)
            except UserError as error:
                cause = str(error).partition("; it has")[0]
                daemon.health_monitor.set_problem(key, f"{key}: {cause}")
        await has_changed.wait()
        has_changed.clear()
