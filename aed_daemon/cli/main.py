"""The entry point: gathers the commands and turns users' mistakes into one message."""

import io
import logging
import signal
import sys
from collections import Counter

import click

from aed_daemon import __version__
from aed_daemon.cli.commands.bridge import bridge_group
from aed_daemon.cli.commands.classify import classify_clips
from aed_daemon.cli.commands.demo import run_demo
from aed_daemon.cli.commands.devices import list_devices
from aed_daemon.cli.commands.doctor import diagnose_setup
from aed_daemon.cli.commands.download import download_weights
from aed_daemon.cli.commands.evaluate import evaluate_model
from aed_daemon.cli.commands.focus import select_focus
from aed_daemon.cli.commands.history import print_history
from aed_daemon.cli.commands.ignore import update_ignore_rules
from aed_daemon.cli.commands.keygen import generate_curve_keys
from aed_daemon.cli.commands.listen import print_messages
from aed_daemon.cli.commands.moving import announce_movement
from aed_daemon.cli.commands.mute import mute_daemon
from aed_daemon.cli.commands.page import print_page_link
from aed_daemon.cli.commands.record import record_audio
from aed_daemon.cli.commands.reload import reload_daemon
from aed_daemon.cli.commands.replay import replay_recordings
from aed_daemon.cli.commands.run import run_daemon
from aed_daemon.cli.commands.schema import print_message_schema
from aed_daemon.cli.commands.simulate import simulate_scene
from aed_daemon.cli.commands.status import show_status
from aed_daemon.cli.commands.teach import teach_sound
from aed_daemon.cli.commands.train import train_and_save
from aed_daemon.errors import UserError


class CommandGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        """In the order of their registration."""
        return list(self.commands)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, arguments = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            _reject_repeated_options(command, arguments)
        return name, command, arguments

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(128 + signal.SIGINT)


def _reject_repeated_options(command: click.Command, arguments: list[str]) -> None:
    """click would keep the last value and drop the others. It reports all other errors later."""
    context = click.Context(command, resilient_parsing=True)
    _, remaining, parameters = command.make_parser(context).parse_args(list(arguments))
    for option, count in Counter(parameters).items():
        if (
            count > 1
            and isinstance(option, click.Option)
            and not (option.multiple or option.is_flag)
        ):
            raise UserError(
                f"{max(option.opts, key=len)} takes one value, and was given {count} times"
            )
    if isinstance(command, click.Group) and remaining and remaining[0] in command.commands:
        _reject_repeated_options(command.commands[remaining[0]], remaining[1:])


@click.group(
    cls=CommandGroup,
    commands=[
        run_daemon,
        replay_recordings,
        list_devices,
        train_and_save,
        classify_clips,
        download_weights,
        evaluate_model,
        simulate_scene,
        run_demo,
        print_messages,
        print_history,
        show_status,
        reload_daemon,
        mute_daemon,
        announce_movement,
        update_ignore_rules,
        select_focus,
        generate_curve_keys,
        teach_sound,
        print_page_link,
        record_audio,
        diagnose_setup,
        print_message_schema,
        bridge_group,
    ],
    context_settings={"show_default": True, "max_content_width": 100},
)
@click.version_option(__version__, message="aed-daemon %(version)s")
def app() -> None:
    """A robot's sense of hearing: detects, names and locates sounds. Start with `aed demo`."""


def main() -> None:
    logging.basicConfig(format="aed: %(message)s")
    logging.getLogger("aed_daemon").setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a class name need not fit the terminal's locale
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="aed")
    except UserError as error:
        print(f"aed: {error}", file=sys.stderr)
        sys.exit(2)
