"""Prints a daemon's status and its journalled events."""

import csv
import json
import logging
import sys
from collections.abc import Iterable, Iterator
from dataclasses import MISSING, fields
from operator import itemgetter
from typing import Any, cast, get_origin

import msgspec

from aed_daemon.cli.output import EventTable, escape_unprintable, format_local_time
from aed_daemon.protocol.history_query import HistoryPage, parse_page
from aed_daemon.protocol.messages import Event, Health, parse_message

log = logging.getLogger(__name__)

# Spreadsheets refer to columns by position, so further fields of Event follow these.
LEADING_CSV_COLUMNS = (
    "stream_time source run seq time id onset label confidence azimuth_deg elevation_deg cone_deg"
    " direction_confidence level_db snr_db offset impulsive scores channels end_reason"
    " unknown_reason tags track_id open_set_score world_azimuth_deg world_elevation_deg"
)
FORMULA_PREFIXES = ("=", "+", "-", "@")


def print_history_table(pages: Iterable[HistoryPage]) -> None:
    table = EventTable(live=True)
    for page in pages:
        for event in parse_page(page):
            table.print_event(event)
    if not table.row_count:
        log.info("no events match")


def print_history_json(pages: Iterable[HistoryPage]) -> None:
    sys.stdout.writelines(f"{json.dumps(wire)}\n" for wire in _fill_defaults(pages))


def print_history_csv(pages: Iterable[HistoryPage]) -> None:
    types = {field.name: field.type for field in fields(Event)}
    columns = list(dict.fromkeys([*LEADING_CSV_COLUMNS.split(), *types]))
    # Choosing the conversions by column, not by cell, keeps large exports fast.
    text_columns = [name for name in columns if types[name] in (str, str | None)]
    json_columns = [name for name in columns if get_origin(types[name]) in (list, dict)]
    get_cells = itemgetter(*columns)
    writer = csv.writer(sys.stdout)
    writer.writerow(["local_time", *columns])
    for wire in _fill_defaults(pages):
        for name in json_columns:
            wire[name] = msgspec.json.encode(wire[name]).decode()
        for name in text_columns:
            if wire[name] and wire[name].lstrip().startswith(FORMULA_PREFIXES):
                wire[name] = f"'{wire[name]}"  # a spreadsheet would evaluate it
        writer.writerow((format_local_time(wire["time"]), *get_cells(wire)))


def _fill_defaults(pages: Iterable[HistoryPage]) -> Iterator[dict[str, Any]]:
    """Events of an earlier release lack the fields that were added since."""
    defaults = {
        field.name: field.default if field.default_factory is MISSING else field.default_factory()
        for field in fields(Event)
    }
    return (defaults | wire for page in pages for wire in page)


def print_status(status: dict[str, Any]) -> None:
    health = cast(Health, parse_message(status["health"]))
    channels = zip(health.channels, health.channel_states, health.levels_db, strict=True)
    rejections = [f"{rule} {count}" for rule, count in health.rejection_counts.items() if count]
    lines = {
        "state": health.summary,
        "robot": f"{health.source}, up for {status['uptime_s']:.0f} s as process {status['pid']}",
        "device": status["device"] or "the default one",
        **{
            f"channel {channel}": "-" if level_db is None else f"{state}, {level_db:.0f} dB"
            for channel, state, level_db in channels
        },
        "lost": f"{health.lost_frames} frames in {health.gaps} gaps",
        "load": f"{health.load:.1%} of a core",
        "events": health.last_event_seq,
        "rejected": ", ".join(rejections) or "no onsets",
        "model": f"{status.get('model_name')}, hash {status.get('model_hash')}",
        "model file": status["model"] or "in the package",
        **({"advice": advice} if (advice := status.get("model_advice")) else {}),
        "classes": ", ".join(status["classes"]),
        "ignoring": format_ignore_rules(status["ignore"]),
        "muted": f"for {status['muted_s']} s more" if status["muted_s"] else "no",
        "moving": f"for {status['moving_s']} s more" if status["moving_s"] else "no",
        "endpoint": status["endpoint"],
        "history": status["history_endpoint"],
        "journal": status["journal"],
    }
    for title, value in lines.items():
        print(escape_unprintable(f"{title:<11}{value}"))


def format_ignore_rules(ignore: dict[str, Any]) -> str:
    sectors = [f"{first:g}° to {last:g}°" for first, last in ignore["sectors_deg"]]
    sectors += [
        f"{first:g}° to {last:g}° in the world" for first, last in ignore["world_sectors_deg"]
    ]
    limits = [f"{key} = {value:g}" for key, value in ignore.items() if isinstance(value, float)]
    return ", ".join([*ignore["classes"], *sectors, *limits]) or "nothing"
