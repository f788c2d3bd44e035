"""The `aed ignore` command."""

import click

from aed_daemon.cli.options import config_option, endpoint_option


@click.command("ignore")
@click.argument("classes", nargs=-1, help="Classes to ignore.")
@click.option(
    "--sector",
    type=(float, float),
    metavar="FROM TO",
    help="Azimuths to ignore, counter-clockwise, in degrees.",
)
@click.option(
    "--world-sector",
    type=(float, float),
    metavar="FROM TO",
    help="The same in the frame of the robot's poses, so that it stays when the robot turns.",
)
@click.option("--clear", is_flag=True, help="First remove the rules of earlier commands.")
@endpoint_option
@config_option
def update_ignore_rules(
    classes: tuple[str, ...],
    sector: tuple[float, float] | None,
    world_sector: tuple[float, float] | None,
    clear: bool,
    endpoint: str | None,
    config: str | None,
) -> None:
    """Make the daemon ignore classes or a sector until it restarts.

    Their events end as `ignored`, which clients hide. Permanent rules go under [ignore].
    """
    from aed_daemon.cli.daemon_connection import create_control_client
    from aed_daemon.cli.daemon_output import format_ignore_rules

    control = create_control_client(endpoint, config)
    reply = control.ignore(
        *classes,
        sectors_deg=[sector] if sector else [],
        world_sectors_deg=[world_sector] if world_sector else [],
        clear=clear,
    )
    print(f"ignoring {format_ignore_rules(reply['ignore'])}")
