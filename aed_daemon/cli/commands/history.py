"""The `aed history` command."""

from pathlib import Path

import click

from aed_daemon.cli.options import (
    PATH,
    TIMESTAMP_HELP,
    config_option,
    endpoint_option,
    json_option,
    key_option,
    labels_option,
)
from aed_daemon.errors import UserError


@click.command("history")
@endpoint_option
@config_option
@key_option
@click.option("--journal", type=PATH, help="Read this journal file, and ask no daemon.")
@click.option("--since", metavar="WHEN", help=TIMESTAMP_HELP)
@click.option("--until", metavar="WHEN", help=TIMESTAMP_HELP)
@labels_option
@click.option("--last", type=click.IntRange(1, 10**9), metavar="N", help="Only the newest N.")
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, for a spreadsheet.")
@click.option(
    "--export", type=PATH, metavar="FILE", help="Write a complete journal file, or the --clip."
)
@click.option("--saved", is_flag=True, help="List only the events that have a saved clip.")
@click.option("--clip", metavar="EVENT", help="Play this event's clip: an id, or RUN-ID.")
@click.option("--correct", metavar="NAME", help="With --clip: store it as an example of NAME.")
def print_history(
    endpoint: str | None,
    config: str | None,
    key: Path | None,
    journal: Path | None,
    since: str | None,
    until: str | None,
    labels: tuple[str, ...],
    last: int | None,
    as_json: bool,
    as_csv: bool,
    export: Path | None,
    saved: bool,
    clip: str | None,
    correct: str | None,
) -> None:
    """Print journalled events, oldest first.

    It asks the daemon, and reads the journal itself if a daemon on this host is not running.
    """
    from aed_daemon.cli.daemon_connection import (
        create_control_client,
        find_state_directory,
        parse_timestamp,
        query_history,
    )
    from aed_daemon.cli.daemon_output import (
        print_history_csv,
        print_history_json,
        print_history_table,
    )
    from aed_daemon.client import Query
    from aed_daemon.storage.event_journal import export_journal

    if as_json + as_csv + saved + bool(export or clip) > 1:
        raise UserError("choose only one of --json, --csv, --saved and --export or --clip")
    if correct is not None and (export or not clip):
        raise UserError("--correct needs --clip, and no --export")
    if saved or clip:
        from aed_daemon.cli import saved_clips
        from aed_daemon.storage.clip_archive import DIRECTORY_NAME

        directory = find_state_directory(journal, endpoint, config) / DIRECTORY_NAME
    if clip:
        audio = saved_clips.find_clip(directory, clip)
        print_history_table([[audio.event.to_wire()]])
        if correct is not None:
            arguments = {"run": audio.event.run, "id": audio.event.id, "name": correct}
            create_control_client(endpoint, config).request("teach.correct", **arguments)
            print("saved as an example; run `aed teach --retrain` after your last correction")
        elif export:
            saved_clips.export_clip(audio, export)
        else:
            saved_clips.play_clip(audio)
        return
    query = Query(
        since=parse_timestamp(since),
        until=parse_timestamp(until),
        labels=labels,
        last=last,
    )
    pages = query_history(query, journal, endpoint, config, key)
    if export:
        print(f"exported {export_journal(export, pages, journal)} events to {export}")
    elif saved:
        saved_clips.print_saved_events(pages, directory)
    elif as_json:
        print_history_json(pages)
    elif as_csv:
        print_history_csv(pages)
    else:
        print_history_table(pages)
