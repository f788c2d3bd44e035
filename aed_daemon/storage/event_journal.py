"""The journal's file: events in SQLite, in the order of their publication.

Order and retention never use the system clock, which can step by decades on a board with no
real-time clock. Ages are measured on the journal clock: the total run time of its writers.
"""

import json
import logging
import math
import sqlite3
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, cast

import msgspec

from aed_daemon.config.schema import JournalSettings
from aed_daemon.errors import StorageError
from aed_daemon.protocol.history_query import (
    MAX_PAGE_EVENTS,
    HistoryPage,
    Position,
    Query,
    iterate_pages,
)
from aed_daemon.protocol.messages import Event
from aed_daemon.storage.atomic_write import FILE_MODE
from aed_daemon.storage.overwrite_guard import OutputFormat, check_replaceable, open_output

log = logging.getLogger(__name__)

# Entry N converts format N to format N + 1. A new file has format 0.
MIGRATIONS = (
    """CREATE TABLE runs (number INTEGER PRIMARY KEY AUTOINCREMENT, run TEXT UNIQUE, started REAL);
    CREATE TABLE events (
        run INTEGER, seq INTEGER, time REAL, label TEXT, message TEXT, PRIMARY KEY (run, seq)
    );""",
    """ALTER TABLE runs ADD COLUMN clock_s REAL DEFAULT 0;
    ALTER TABLE events ADD COLUMN clock_s REAL DEFAULT 0;
    DROP INDEX IF EXISTS events_by_time;""",
)
# Fractions of the size limit. The write-ahead log (WAL) can exceed its own by one transaction.
WAL_SIZE_FRACTION, DATABASE_SIZE_FRACTION = 0.1, 0.8
MAX_WAL_PAGES = 1000
PAGE_BYTES = 4096
# A transaction passes through the WAL whole, so deletions go in small batches.
DELETE_BATCH_EVENTS = 16
CLOCK_SAVE_INTERVAL_S = 60
# Runs outlast their events, so that a client's stored position stays valid.
RETAINED_EMPTY_RUNS = 100
RUN_PREFIX_LENGTH = 8
# Fields of SQLite's file header.
WAL_FLAG_BYTES, APPLICATION_ID_BYTES = slice(18, 20), slice(68, 72)
PAGE_SIZE_BYTES, PAGE_COUNT_BYTES = slice(16, 18), slice(28, 32)
EXPORT_APPLICATION_ID = b"AEDX"
# The substring search limits JSON parsing to the events that have `other_labels`. SQLite's own JSON
# functions reject NaN before version 3.42.
HAS_OTHER_LABELS = """instr(message, '"other_labels": {"')"""
OTHER_LABELS_CONDITION = f"{HAS_OTHER_LABELS} AND matches_other_labels(message)"


class EventJournal:
    """The only writer of a journal. Use it from the thread that created it."""

    def __init__(self, path: Path, run_id: str, started_at: float) -> None:
        path.touch(FILE_MODE)  # SQLite copies this mode to the WAL
        self._db = sqlite3.connect(path, timeout=1.0)
        try:
            _migrate_schema(self._db, path)
            if self._db.execute("PRAGMA application_id").fetchone()[0]:
                self._db.execute("PRAGMA application_id = 0")  # a restored export is one no more
            # A commit survives a crash at once, and a power loss after the next checkpoint.
            self._db.execute("PRAGMA journal_mode = WAL")
            self._db.execute("PRAGMA synchronous = NORMAL")
            self._db.execute("PRAGMA cache_size = -256")
            clock_s = self._db.execute("SELECT max(clock_s) FROM runs").fetchone()[0] or 0.0
            self._clock_offset_s = clock_s - time.monotonic()
            with self._db:
                self._run_number = _insert_run(self._db, run_id, started_at, clock_s)
        except Exception:
            self._db.close()
            raise

    def append_events(self, events: Iterable[Event]) -> None:
        with self._db:
            for event in events:
                _insert_event(self._db, self._run_number, event.to_wire(), self._read_clock())

    def prune_events(self, limits: JournalSettings) -> None:
        """Deletes the oldest events until the rest are within the age and size limits."""
        max_pages = limits.max_mb * 1e6 / PAGE_BYTES
        wal_pages = max(1, min(round(WAL_SIZE_FRACTION * max_pages), MAX_WAL_PAGES))
        self._db.execute(f"PRAGMA wal_autocheckpoint = {wal_pages}")
        self._db.execute(f"PRAGMA journal_size_limit = {wal_pages * PAGE_BYTES}")
        self._save_clock(CLOCK_SAVE_INTERVAL_S)
        while True:
            page_count = self._db.execute("PRAGMA page_count").fetchone()[0]
            is_full = page_count > DATABASE_SIZE_FRACTION * max_pages
            cutoff_s = math.inf if is_full else self._read_clock() - limits.max_days * 86_400
            if not self._delete_oldest_events(cutoff_s):
                break
        with self._db:
            self._db.execute(
                "DELETE FROM runs WHERE number < ?"
                " AND NOT EXISTS (SELECT 1 FROM events WHERE events.run = number)",
                (self._run_number - RETAINED_EMPTY_RUNS,),
            )

    def close(self) -> None:
        with suppress(sqlite3.Error):
            self._db.execute("PRAGMA busy_timeout = 0")
            self._save_clock(0)
            # Reading a closed WAL database would need write access to its directory.
            self._db.execute("PRAGMA journal_mode = DELETE")
        self._db.close()

    def _read_clock(self) -> float:
        return time.monotonic() + self._clock_offset_s

    def _save_clock(self, min_advance_s: float) -> None:
        with self._db:
            self._db.execute(
                "UPDATE runs SET clock_s = :now WHERE number = :run AND clock_s < :now - :advance",
                {"now": self._read_clock(), "run": self._run_number, "advance": min_advance_s},
            )

    def _delete_oldest_events(self, cutoff_s: float) -> int:
        with self._db:
            return self._db.execute(
                "DELETE FROM events WHERE clock_s < ?"
                " AND rowid IN (SELECT rowid FROM events ORDER BY run, seq LIMIT ?)",
                (cutoff_s, DELETE_BATCH_EVENTS),
            ).rowcount


def link_run_id(path: Path, run_id: str) -> str:
    """Ends `run_id` with the prefix of the journal's last run.

    That locates the run in the journal's order even if it is never stored, as on a full disk.
    """
    with suppress(StorageError), _open_read_only(path) as db:
        for (previous_id,) in db.execute("SELECT run FROM runs ORDER BY number DESC LIMIT 1"):
            return f"{run_id[:RUN_PREFIX_LENGTH]}{previous_id[:RUN_PREFIX_LENGTH]}"
    return run_id


def read_page(path: Path, query: Query) -> HistoryPage:
    """Safe in any thread or process while the daemon writes."""
    with _open_read_only(path) as db:
        return _select_page(db, query)


def count_events_by_hour(path: Path, since: float, hour_count: int) -> Counter[tuple[str, int]]:
    """By label, also among `other_labels`, and by whole hours after the Unix time `since`."""
    hour, span = "CAST((time - :since) / 3600 AS INTEGER)", "time >= :since AND time < :until"
    bounds = {"since": since, "until": since + 3600 * hour_count}
    with _open_read_only(path) as db:
        statement = f"SELECT label, {hour}, count(*) FROM events WHERE {span} GROUP BY 1, 2"
        rows = db.execute(statement, bounds)
        counts = Counter({(label, index): count for label, index, count in rows})
        statement = f"SELECT message, {hour} FROM events WHERE {span} AND {HAS_OTHER_LABELS}"
        for message, index in db.execute(statement, bounds):
            counts.update((label, index) for label in json.loads(message)["other_labels"])
    return counts


def read_pages(path: Path, query: Query) -> Iterator[HistoryPage]:
    """All pages of a file that the user named, which can be an incomplete copy."""
    wal_path = Path(f"{path.resolve()}-wal")
    is_wal_missing = _read_header(path)[WAL_FLAG_BYTES] == b"\2\2" and not _read_header(wal_path)
    with _open_read_only(path, immutable=is_wal_missing) as db:
        if is_wal_missing:
            message = (
                f"{path} is a copy of an open journal without {wal_path.name}, which holds the"
                " newest events; make a complete copy with `aed history --export FILE`"
            )
            if not db.execute("SELECT 1 FROM events LIMIT 1").fetchone():
                raise StorageError(message)
            log.warning("%s", message)
        yield from iterate_pages(partial(_select_page, db), query)


def export_journal(path: Path, pages: Iterable[HistoryPage], source: Path | None = None) -> int:
    """Writes the events as a journal that is one complete file, and returns their count."""
    output_format = OutputFormat("an earlier export", _is_export)
    check_replaceable(path, output_format, [source])
    try:
        with (
            open_output(path, output_format, FILE_MODE) as file,
            closing(sqlite3.connect(file.name)) as db,
            db,
        ):
            _migrate_schema(db, path)
            db.execute(f"PRAGMA application_id = {int.from_bytes(EXPORT_APPLICATION_ID)}")
            for page in pages:
                for wire in page:
                    _insert_event(db, _insert_run(db, wire["run"], wire["time"], 0), wire, 0)
            return int(db.execute("SELECT count(*) FROM events").fetchone()[0])
    except sqlite3.Error as error:
        raise StorageError(f"cannot write {path}: {error}") from error


def _is_export(path: Path) -> bool:
    header = _read_header(path)
    size = int.from_bytes(header[PAGE_SIZE_BYTES]) * int.from_bytes(header[PAGE_COUNT_BYTES])
    return (
        header[APPLICATION_ID_BYTES] == EXPORT_APPLICATION_ID
        and header[WAL_FLAG_BYTES] != b"\2\2"
        and size == path.stat().st_size
    )


def _migrate_schema(db: sqlite3.Connection, path: Path) -> None:
    if not (version := _read_format_version(db, path)):
        db.execute("PRAGMA auto_vacuum = FULL")
    if script := "".join(MIGRATIONS[version:]):
        db.executescript(f"BEGIN; {script} PRAGMA user_version = {len(MIGRATIONS)}; COMMIT;")


def _insert_run(db: sqlite3.Connection, run_id: str, started_at: float, clock_s: float) -> int:
    """Returns the run's number, also if the run is already stored."""
    return _find_run_number(db, run_id) or int(
        db.execute(
            "INSERT INTO runs VALUES (NULL, ?, ?, ?)", (run_id, started_at, clock_s)
        ).lastrowid
        or 0
    )


def _insert_event(
    db: sqlite3.Connection, run_number: int, wire: dict[str, Any], clock_s: float
) -> None:
    message = json.dumps(wire, default=float)  # `default` converts numpy scalars
    row = run_number, wire["seq"], wire["time"], wire["label"], message, clock_s
    db.execute("INSERT OR IGNORE INTO events VALUES (?, ?, ?, ?, ?, ?)", row)


def _select_page(db: sqlite3.Connection, query: Query) -> HistoryPage:
    def matches_other_labels(message: str) -> bool:
        return not json.loads(message)["other_labels"].keys().isdisjoint(query.labels)

    db.create_function("matches_other_labels", 1, matches_other_labels)
    conditions, parameters = ["1"], list[object]()
    placeholders = ", ".join("?" * len(query.labels))
    # The unary plus keeps SQLite from choosing format 1's index on time, which needs a sort.
    for condition, values in (
        ("(run, seq) > (?, ?)", query.after and _resolve_position(db, query.after)),
        ("(run, seq) <= (?, ?)", query.through and _resolve_position(db, query.through)),
        ("+time >= ?", query.since is not None and [query.since]),
        ("+time < ?", query.until is not None and [query.until]),
        (f"(label IN ({placeholders}) OR {OTHER_LABELS_CONDITION})", query.labels),
    ):
        if values:
            conditions.append(condition)
            parameters += values
    matches = f"FROM events WHERE {' AND '.join(conditions)}"
    if query.last is not None:
        statement = f"SELECT run, seq {matches} ORDER BY run DESC, seq DESC LIMIT 1 OFFSET ?"
        if last_skipped := db.execute(statement, [*parameters, query.last]).fetchone():
            matches += " AND (run, seq) > (?, ?)"
            parameters += last_skipped
    statement = f"SELECT message {matches} ORDER BY run, seq LIMIT {MAX_PAGE_EVENTS}"
    text = f"[{','.join(message for (message,) in db.execute(statement, parameters))}]"
    try:
        return msgspec.json.decode(text, type=HistoryPage)
    except msgspec.DecodeError:  # msgspec is faster, but rejects the NaN that `json` can write
        return cast(HistoryPage, json.loads(text))


def _resolve_position(db: sqlite3.Connection, position: Position) -> tuple[float, float]:
    """The position as (run number, seq)."""
    if run_number := _find_run_number(db, position.run):
        return run_number, position.seq
    if previous_run := db.execute(
        "SELECT number FROM runs WHERE substr(run, 1, ?) = ?",
        (RUN_PREFIX_LENGTH, position.run[RUN_PREFIX_LENGTH:]),
    ).fetchone():
        return previous_run[0], math.inf
    # Another journal's position, or a long-pruned one: nothing but its time relates it to this one.
    statement = "SELECT run, seq - 1 FROM events WHERE +time > ? ORDER BY run, seq LIMIT 1"
    return db.execute(statement, (position.time,)).fetchone() or (math.inf, math.inf)


def _find_run_number(db: sqlite3.Connection, run_id: str) -> int | None:
    row = db.execute("SELECT number FROM runs WHERE run = ?", (run_id,)).fetchone()
    return row[0] if row else None


@contextmanager
def _open_read_only(path: Path, *, immutable: bool = False) -> Iterator[sqlite3.Connection]:
    """With `immutable`, SQLite takes no locks and creates no WAL beside the file."""
    uri = f"{path.absolute().as_uri()}?mode=ro&immutable={immutable:d}"
    try:
        with closing(sqlite3.connect(uri, uri=True)) as db:
            _read_format_version(db, path)
            yield db
    except (sqlite3.Error, json.JSONDecodeError) as error:
        raise StorageError(f"cannot read the journal {path}: {error}") from error


def _read_format_version(db: sqlite3.Connection, path: Path) -> int:
    version: int = db.execute("PRAGMA user_version").fetchone()[0]
    if version > len(MIGRATIONS):
        raise StorageError(f"{path} was written by a newer aed-daemon; upgrade this one")
    return version


def _read_header(path: Path) -> bytes:
    """Empty if the file cannot be read. Closing it drops this process's SQLite locks on it."""
    with suppress(OSError), path.open("rb") as file:
        return file.read(100)
    return b""
