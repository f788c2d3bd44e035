"""Finds the daemon that a command means, from --endpoint and --config, and reads from it."""

import logging
import os
import re
import sys
import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from aed_daemon.cli.output import EventTable, escape_unprintable, print_json
from aed_daemon.client import (
    Control,
    Event,
    FocusSubscriber,
    Health,
    Notice,
    Query,
    Robot,
    Subscriber,
    Track,
)
from aed_daemon.config.loader import load_settings
from aed_daemon.config.schema import ServiceSettings
from aed_daemon.errors import DaemonUnavailableError, UserError
from aed_daemon.protocol.endpoints import JOURNAL_FILE_NAME, Endpoint, list_state_directories
from aed_daemon.protocol.history_query import HistoryPage
from aed_daemon.protocol.messages import HIDDEN_END_REASONS, LabelledMessage
from aed_daemon.storage.event_journal import read_pages

log = logging.getLogger(__name__)

FOCUS_TIMEOUT_S = 5.0
SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def resolve_robot(endpoint: str | None, config: str | None, key: Path | None) -> Robot:
    if endpoint:
        return Robot(endpoint, key=key)
    settings = load_settings(config)
    return Robot(
        settings.service.endpoint,
        key=key,
        history_endpoint=settings.service.history_endpoint,
        audio_endpoint=settings.event_audio.endpoint,
    )


def create_control_client(endpoint: str | None, config: str | None) -> Control:
    service = load_settings(config).service
    return Control(endpoint or service.endpoint, path=service.control_socket)


def print_live_messages(robots: list[Robot], labels: list[str], as_json: bool) -> None:
    table, summaries = EventTable(live=True), dict[str, str]()
    with Subscriber(*robots, hidden=() if as_json else HIDDEN_END_REASONS) as subscriber:
        for item in subscriber:
            if isinstance(item, Notice):
                log.warning("%s", item)
                summaries.clear()
            elif isinstance(item, LabelledMessage) and not item.matches_labels(labels):
                continue
            elif as_json:
                print_json(item)
            elif isinstance(item, Event | Track):
                table.print_message(item)
            elif isinstance(item, Health) and summaries.get(item.source) != item.summary:
                summaries[item.source] = item.summary
                log.info("%s", escape_unprintable(f"{item.source} is {item.summary}"))


def write_focus_pcm(endpoint: str | None, config: str | None, key: Path | None) -> None:
    """Until the stream ends."""
    import numpy as np

    with FocusSubscriber(resolve_robot(endpoint, config, key)) as subscriber:
        while True:
            try:
                chunk = subscriber.receive(FOCUS_TIMEOUT_S)
            except TimeoutError:
                log.warning(
                    "no audio: is the daemon running, and has `aed focus` selected a target?"
                )
                chunk = subscriber.receive()
            if chunk.is_last:
                return
            samples = np.rint(np.clip(chunk.samples, -1, 1) * 32767)
            sys.stdout.buffer.write(samples.astype("<i2").tobytes())
            sys.stdout.buffer.flush()


def query_history(
    query: Query, path: Path | None, endpoint: str | None, config: str | None, key: Path | None
) -> Iterator[HistoryPage]:
    if path is None:
        service = load_settings(config).service
        address = Endpoint.parse(endpoint or service.endpoint).connect_endpoint
        # A daemon that uses CURVE requires a key from local clients too.
        if not address.is_local or (address.is_listening() and (key or not service.secret_key)):
            return resolve_robot(endpoint, config, key).fetch_history_pages(query)
        path = _find_local_journal(address, service)
    return read_pages(path, query)


def parse_timestamp(text: str | None) -> float | None:
    """The Unix time of a date, or of a duration before now."""
    if text is None:
        return None
    if ago := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhd])", text.strip().lower()):
        return time.time() - float(ago[1]) * SECONDS_PER_UNIT[ago[2]]
    try:
        return datetime.fromisoformat(text.strip().upper()).timestamp()
    except (ValueError, OverflowError) as error:
        raise UserError(
            f"{text!r} is not a time; write one such as 2030-01-31T08:00, or 15m for that long ago"
        ) from error


def find_state_directory(journal: Path | None, endpoint: str | None, config: str | None) -> Path:
    """That of the daemon on this host, or the one that holds `journal`."""
    service = load_settings(config).service
    address = Endpoint.parse(endpoint or service.endpoint).connect_endpoint
    if not (journal or address.is_local):
        raise UserError(f"clips stay on the daemon's host, not {address}; use SSH or the page")
    return (journal or _find_local_journal(address, service)).parent


def _find_local_journal(endpoint: Endpoint, service: ServiceSettings) -> Path:
    directories = (
        [Path(service.state_dir)] if service.state_dir else list_state_directories(endpoint)
    )
    for path in (directory / JOURNAL_FILE_NAME for directory in directories):
        if os.access(path, os.R_OK):
            return path
    raise DaemonUnavailableError(
        f"no daemon runs on {endpoint}, and there is no journal to read in {directories[0]};"
        " give the daemon's --endpoint or --config, or the --journal file"
    )
