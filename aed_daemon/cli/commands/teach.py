"""The `aed teach` command."""

import sys
from pathlib import Path

import click

from aed_daemon.cli.options import PATH, config_option, endpoint_option
from aed_daemon.errors import UserError


@click.command("teach")
@click.argument("name", required=False, help="The sound's name. Without it: list what was taught.")
@click.option("--count", type=int, default=10, help="How many examples to capture.")
@click.option("--yes", is_flag=True, help="Skip the review of a lesson, and any confirmation.")
@click.option("--forget", is_flag=True, help="Set aside NAME's examples, and retrain.")
@click.option("--restore", is_flag=True, help="Bring back what --forget set aside, and retrain.")
@click.option(
    "--all", "include_all", is_flag=True, help="With --restore: dropped and corrected examples too."
)
@click.option("--purge", is_flag=True, help="Delete the daemon's set-aside examples. It ends undo.")
@click.option("--retrain", is_flag=True, help="Train on the examples directory as it is now.")
@click.option("--undo", is_flag=True, help="Reverse the last operation: model and examples.")
@click.option("--cancel", is_flag=True, help="Discard a lesson that was left open.")
@click.option(
    "--export", type=PATH, metavar="DIR", help="Copy the corrected events to a new dataset."
)
@endpoint_option
@config_option
def teach_sound(
    name: str | None,
    count: int,
    yes: bool,
    forget: bool,
    restore: bool,
    include_all: bool,
    purge: bool,
    retrain: bool,
    undo: bool,
    cancel: bool,
    export: Path | None,
    endpoint: str | None,
    config: str | None,
) -> None:
    """Teach the running daemon a sound: make it ten times, drop the bad examples, train.

    The daemon switches to the new model with no gap in detection, and keeps it after a restart.
    """
    from aed_daemon.cli.daemon_connection import create_control_client
    from aed_daemon.cli.teach_terminal import TeachTerminal

    action_count = sum((name is not None, retrain, undo, purge, cancel, export is not None))
    if action_count > 1 or forget + restore > (name is not None):
        raise UserError(
            "give one of NAME, NAME --forget, NAME --restore, --retrain, --undo, --purge,"
            " --cancel, --export"
        )
    if include_all and not restore:
        raise UserError("--all needs --restore")
    terminal = TeachTerminal(create_control_client(endpoint, config))
    # A program that pipes either stream cannot answer a prompt.
    should_confirm = not yes and sys.stdin.isatty() and sys.stdout.isatty()
    if forget:
        terminal.run_job("forget", name=name)
    elif restore:
        terminal.run_job("restore", name=name, all=include_all)
    elif name is not None:
        terminal.enroll_class(name, count, review=not yes)
    elif retrain:
        terminal.run_job("retrain")
    elif undo:
        terminal.undo_operation(should_confirm)
    elif purge:
        terminal.purge_examples(should_confirm)
    elif cancel:
        terminal.send_command("cancel")
    elif export:
        from aed_daemon.cli.saved_clips import export_corrections

        export_corrections(terminal.send_command("corrections"), export)
    else:
        terminal.print_status()
