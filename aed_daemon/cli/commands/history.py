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
    "--export", type=PATH, metavar="FILE", help="Write the events as a complete journal file."
)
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
) -> None:
    """Print journalled events, oldest first.

    It asks the daemon, and reads the journal itself if a daemon on this host is not running.
    """
    from aed_daemon.cli.daemon_connection import parse_timestamp, query_history
    from aed_daemon.cli.daemon_output import (
        print_history_csv,
        print_history_json,
        print_history_table,
    )
    from aed_daemon.client import Query
    from aed_daemon.storage.event_journal import export_journal

    if as_json + as_csv + bool(export) > 1:
        raise UserError("choose only one of --json, --csv and --export")
    query = Query(
        since=parse_timestamp(since),
        until=parse_timestamp(until),
        labels=labels,
        last=last,
    )
    pages = query_history(query, journal, endpoint, config, key)
    if export:
        print(f"exported {export_journal(export, pages, journal)} events to {export}")
    elif as_json:
        print_history_json(pages)
    elif as_csv:
        print_history_csv(pages)
    else:
        print_history_table(pages)
