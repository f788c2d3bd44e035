"""The `aed run` command."""

from pathlib import Path

import click

from aed_daemon.cli.options import (
    config_option,
    device_option,
    input_option,
    model_option,
    web_option,
)


@click.command("run")
@config_option
@model_option
@device_option
@input_option
@click.option("--endpoint", metavar="ADDR", help="Where to publish. Default: tcp://127.0.0.1:5556.")
@web_option
def run_daemon(
    config: str | None,
    model: Path | None,
    device: str | None,
    input_url: str | None,
    endpoint: str | None,
    web: bool,
) -> None:
    """Run the daemon: capture, detect, classify and publish.

    It waits for a device that is absent. SIGHUP reloads the settings and the model; SIGTERM or
    Ctrl-C stops it. Watch it with `aed listen`.
    """
    import asyncio
    import os
    import sys

    from aed_daemon.audio.device_source import ChannelCountChangedError
    from aed_daemon.cli.daemon_runner import serve_daemon
    from aed_daemon.service.launch_options import LaunchOptions

    try:
        asyncio.run(
            serve_daemon(LaunchOptions(config, model, device, endpoint, input_url), web=web)
        )
    except ChannelCountChangedError as error:  # every stage's buffers depend on that count
        click.echo(f"aed: {error}; restarting", err=True)
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
