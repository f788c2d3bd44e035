"""The `aed bridge` commands."""

import signal
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from aed_daemon.bridges import DEFAULT_FRAME_ID
from aed_daemon.cli.options import PATH, config_option, endpoint_option, key_option
from aed_daemon.errors import ConfigurationError, require_extra

if TYPE_CHECKING:
    from aed_daemon.client import Robot

MIN_QUOTA_MB = 1


@click.group("bridge")
def bridge_group() -> None:
    """Forward a daemon's messages to another tool."""


@bridge_group.command("mqtt")
@click.option(
    "--broker",
    default="mqtt://127.0.0.1",
    metavar="URL",
    help="mqtt://HOST[:PORT], or mqtts://HOST[:PORT] for TLS.",
)
@click.option(
    "--credentials",
    type=PATH,
    metavar="FILE",
    help="Holds USERNAME:PASSWORD. Default: AED_MQTT_USERNAME and AED_MQTT_PASSWORD.",
)
@click.option(
    "--ca-file",
    type=PATH,
    metavar="FILE",
    help="The broker's CA, as PEM. Default: the system's CAs.",
)
@click.option(
    "--certificate",
    type=PATH,
    metavar="FILE",
    help="A client certificate and its key, in one PEM file.",
)
@click.option("--prefix", default="aed", help="Topics are PREFIX/ROBOT/...")
@click.option(
    "--discovery/--no-discovery", default=True, help="Announce sensors to Home Assistant."
)
@click.option(
    "--discovery-prefix", default="homeassistant", help="Home Assistant's discovery prefix."
)
@endpoint_option
@config_option
@key_option
def run_mqtt_bridge(
    broker: str,
    credentials: Path | None,
    ca_file: Path | None,
    certificate: Path | None,
    prefix: str,
    discovery: bool,
    discovery_prefix: str,
    endpoint: str | None,
    config: str | None,
    key: Path | None,
) -> None:
    """Publish events, tracks and availability to an MQTT broker and Home Assistant."""
    import asyncio

    with require_extra("mqtt"):
        from aed_daemon.bridges.mqtt.bridge import MqttBridge
        from aed_daemon.bridges.mqtt.broker import configure_broker
        from aed_daemon.bridges.mqtt.topics import validate_prefix

    bridge = MqttBridge(
        *_resolve_daemon(endpoint, config, key),
        configure_broker(broker, credentials, ca_file, certificate),
        validate_prefix("--prefix", prefix),
        validate_prefix("--discovery-prefix", discovery_prefix) if discovery else None,
    )
    _run_until_signal(lambda: asyncio.run(bridge.run()))


@bridge_group.command("prometheus")
@click.option(
    "--listen", default="127.0.0.1:9556", metavar="HOST:PORT", help="Where to serve /metrics."
)
@endpoint_option
@config_option
@key_option
def run_prometheus_bridge(
    listen: str, endpoint: str | None, config: str | None, key: Path | None
) -> None:
    """Serve event counts, health and delays as Prometheus metrics."""
    with require_extra("prometheus"):
        from aed_daemon.bridges.prometheus import serve_metrics

    _run_until_signal(partial(serve_metrics, *_resolve_daemon(endpoint, config, key), listen))


@bridge_group.command("mcap")
@click.argument(
    "directory",
    type=PATH,
    required=False,
    help="For the log files. Default: mcap/ in the state root.",
)
@click.option(
    "--max-mb", type=float, default=500, help="The quota of all log files; the oldest are deleted."
)
@click.option(
    "--frame-id", default=DEFAULT_FRAME_ID, help="The coordinate frame of the direction arrows."
)
@endpoint_option
@config_option
@key_option
def run_mcap_bridge(
    directory: Path | None,
    max_mb: float,
    frame_id: str,
    endpoint: str | None,
    config: str | None,
    key: Path | None,
) -> None:
    """Log every message to MCAP files, for Foxglove and other readers."""
    from aed_daemon.protocol.endpoints import list_state_roots

    with require_extra("mcap"):
        from aed_daemon.bridges.mcap.rotating_log import log_messages

    if not max_mb >= MIN_QUOTA_MB:
        raise ConfigurationError(f"--max-mb must be at least {MIN_QUOTA_MB}, got {max_mb}")
    robot, _ = _resolve_daemon(endpoint, config, key)
    directory = directory or list_state_roots()[0] / "mcap"
    _run_until_signal(partial(log_messages, robot, directory, max_mb * 1e6, frame_id))


def _resolve_daemon(
    endpoint: str | None, config: str | None, key: Path | None
) -> tuple[Robot, Callable[[], list[str]]]:
    """The daemon, and a function that fetches its model's labels."""
    from aed_daemon.bridges.model_labels import fetch_model_labels
    from aed_daemon.cli.daemon_connection import resolve_robot
    from aed_daemon.config.loader import load_settings

    robot = resolve_robot(endpoint, config, key)
    control_path = None if endpoint else load_settings(config).service.control_socket
    return robot, partial(fetch_model_labels, robot.endpoint, control_path)


def _run_until_signal(run_bridge: Callable[[], None]) -> None:
    """SIGTERM acts as SIGINT: the bridge closes its files and connections, and exits with 0."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's `&` leaves it ignored
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    with suppress(KeyboardInterrupt):
        run_bridge()
