"""The `aed doctor` command."""

import sys
from pathlib import Path
from typing import Any

import click

from aed_daemon.cli.options import (
    config_option,
    device_option,
    endpoint_option,
    input_option,
    json_option,
    model_option,
)


class DecibelType(click.FloatRange):
    """As it is read off a meter: 72.5, 72,5 or 72 dB(A)."""

    def __init__(self) -> None:
        super().__init__(30, 130)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number: Any = str(value).lower().partition("db")[0].replace(",", ".").replace("nan", "inf")
        return super().convert(number, param, ctx)


@click.command("doctor")
@click.option(
    "--clap",
    "sides",
    multiple=True,
    metavar="SIDE",
    help="Check the geometry and the channel order with a clap from the robot's front,"
    " left, back or right, or from an azimuth in degrees. May be repeated.",
)
@click.option(
    "--speaker", metavar="NAME", help="The output device for the echo test. Default: the system's."
)
@click.option(
    "--spl",
    "meter_db",
    type=DecibelType(),
    metavar="LEVEL",
    help="Calibrate: the dB(A) that a meter beside the microphones shows for a steady sound.",
)
@config_option
@model_option
@device_option
@input_option
@endpoint_option
@json_option
def diagnose_setup(
    sides: tuple[str, ...],
    speaker: str | None,
    meter_db: float | None,
    config: str | None,
    model: Path | None,
    device: str | None,
    input_url: str | None,
    endpoint: str | None,
    as_json: bool,
) -> None:
    """Check the microphone, this computer and the settings, and say how to fix what fails.

    It exits with status 1 if a check fails. Keep quiet during the capture. With reference channels,
    it plays four seconds of noise to test echo cancellation.
    """
    import asyncio
    import json

    from aed_daemon.cli.output import escape_unprintable
    from aed_daemon.diagnostics.check_result import CheckResult
    from aed_daemon.diagnostics.geometry_check import parse_azimuth
    from aed_daemon.diagnostics.runner import run_diagnostics
    from aed_daemon.service.launch_options import LaunchOptions

    results: list[CheckResult] = []

    def report_result(result: CheckResult) -> None:
        results.append(result)
        lines = (
            [json.dumps(result.to_dict())]
            if as_json
            else map(escape_unprintable, result.format_lines())
        )
        print(*lines, sep="\n", flush=True)

    for side in sides:
        parse_azimuth(side)  # fail before any check runs
    asyncio.run(
        run_diagnostics(
            LaunchOptions(config, model, device, endpoint, input_url),
            sides,
            report_result,
            speaker,
            meter_db,
        )
    )
    sys.exit(any(result.severity == "fail" for result in results))
