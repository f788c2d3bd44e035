"""The `aed focus` command."""

import sys
from pathlib import Path

import click

from aed_daemon.cli.options import config_option, endpoint_option, key_option
from aed_daemon.errors import UserError


@click.command("focus")
@click.option("--talker", "talker_id", type=int, metavar="ID", help="Follow this talker_id.")
@click.option("--track", "track_id", type=int, metavar="ID", help="Follow this track_id.")
@click.option(
    "--azimuth",
    "azimuth_deg",
    type=float,
    metavar="DEG",
    help="A direction from the robot as it stands now.",
)
@click.option(
    "--world-azimuth",
    "world_azimuth_deg",
    type=float,
    metavar="DEG",
    help="A direction in the frame of the robot's poses.",
)
@click.option("--clear", is_flag=True, help="End the stream.")
@click.option(
    "--pcm",
    is_flag=True,
    help="Write the stream to standard output: mono, 16 kHz, signed 16-bit little-endian.",
)
@endpoint_option
@config_option
@key_option
def select_focus(
    clear: bool,
    pcm: bool,
    endpoint: str | None,
    config: str | None,
    key: Path | None,
    **targets: float | None,
) -> None:
    """Point the continuous audio stream at one talker, track or direction.

    The daemon needs [event_audio] enabled = true. With --pcm alone, the target stays.
    """
    from aed_daemon.cli.daemon_connection import create_control_client, write_focus_pcm

    arguments = {name: value for name, value in targets.items() if value is not None}
    if len(arguments) + clear > 1 or not (arguments or clear or pcm) or (clear and pcm):
        raise UserError(
            "give one of --talker, --track, --azimuth and --world-azimuth, or --clear alone"
        )
    if pcm and sys.stdout.isatty():
        raise UserError("--pcm writes binary audio; pipe it to a program, or redirect it to a file")
    if arguments or clear:
        create_control_client(endpoint, config).request("focus", **arguments)
    if pcm:
        write_focus_pcm(endpoint, config, key)
    else:
        selections = [f"focused on {name} {value:g}" for name, value in arguments.items()]
        print(*selections or ["not focused"])
