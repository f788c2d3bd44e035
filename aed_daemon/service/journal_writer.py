"""Writes a running daemon's journal. A disk fault degrades the health and stops nothing else."""

import asyncio
import fcntl
import logging
import os
import sqlite3
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

from aed_daemon.config.schema import JournalSettings
from aed_daemon.errors import ConfigurationError, StorageError
from aed_daemon.protocol.endpoints import JOURNAL_FILE_NAME
from aed_daemon.protocol.history_query import MAX_PAGE_EVENTS, HistoryPage, Query
from aed_daemon.protocol.messages import Event
from aed_daemon.service.health_monitor import HealthMonitor
from aed_daemon.service.worker_thread import WorkerThread, run_in_thread
from aed_daemon.storage.atomic_write import DIRECTORY_MODE
from aed_daemon.storage.event_journal import (
    EventJournal,
    count_events_by_hour,
    link_run_id,
    read_page,
)

log = logging.getLogger(__name__)

OPEN_TIMEOUT_S = 5.0
# The journal's share of the 2 s in which the daemon exits.
CLOSE_TIMEOUT_S = 0.7
RETRY_INTERVAL_S = 2.0
PRUNE_INTERVAL_S = 600.0
# Events that could not be written are kept until the disk recovers.
MAX_BACKLOG_EVENTS = 1000
CORRUPTION_ERROR_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class JournalWriter:
    def __init__(
        self,
        directory: Path,
        run_id: str,
        health_monitor: HealthMonitor,
        get_limits: Callable[[], JournalSettings],
        write_timeout_s: float,
    ) -> None:
        self.directory = directory
        self.path = directory / JOURNAL_FILE_NAME
        self.run_id, self._started_at = run_id, time.time()
        self._health_monitor = health_monitor
        self._get_limits, self._write_timeout_s = get_limits, write_timeout_s
        self._backlog: deque[Event] = deque(maxlen=MAX_BACKLOG_EVENTS)
        self._writer, self._reader = WorkerThread("journal"), WorkerThread("history")
        self._journal: EventJournal | None = None
        self._lock_fd: int | None = None
        self._has_fault = asyncio.Event()

    async def __aenter__(self) -> Self:
        """Refuses a journal that another daemon has locked. Afterwards `run_id` is final."""
        try:
            self._acquire_lock()
        except BlockingIOError as error:
            raise ConfigurationError(
                f"another daemon keeps the journal in {self.directory}; stop it, or give this one"
                " its own --endpoint and [service] state_dir"
            ) from error
        except OSError:
            pass  # each write retries, and reports the cause
        with suppress(TimeoutError):
            linked_id = self._reader.submit(link_run_id, self.path, self.run_id)
            self.run_id = await asyncio.wait_for(linked_id, OPEN_TIMEOUT_S)
        await self._flush_backlog(OPEN_TIMEOUT_S)
        self._maintenance_task = asyncio.create_task(self._run_maintenance())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._maintenance_task.cancel()
        await asyncio.wait([self._writer.submit(self._flush_and_close)], timeout=CLOSE_TIMEOUT_S)
        if self._backlog:
            log.error("%d events were not written to %s", len(self._backlog), self.path)
        self._writer.close()
        self._reader.close()

    async def append_event(self, event: Event) -> None:
        self._backlog.append(event)
        await self._flush_backlog(self._write_timeout_s)

    async def read_page(self, query: Query) -> HistoryPage:
        """A client that resumes also gets the events that the disk has not accepted yet."""
        after, through = query.after, query.through
        backlog: list[Event] = []
        if through and through.run == self.run_id and query == Query(after=after, through=through):
            backlog = [event for event in self._backlog.copy() if event.seq <= through.seq]
        last_seq = after.seq if after and after.run == self.run_id else None
        page: HistoryPage = []
        if last_seq is None or not backlog or backlog[0].seq > last_seq + 1:
            page = await self._reader.submit(read_page, self.path, query)
        if page and page[-1]["run"] == self.run_id:
            last_seq = page[-1]["seq"]
        page += [event.to_wire() for event in backlog if event.seq > (last_seq or 0)]
        return page[:MAX_PAGE_EVENTS]

    async def count_events(self, since: float, hour_count: int) -> Counter[tuple[str, int]]:
        """In a thread of its own, so that it delays no client that resumes."""
        return await run_in_thread(count_events_by_hour, self.path, since, hour_count)

    async def _run_maintenance(self) -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_fault.wait(), PRUNE_INTERVAL_S)
                await asyncio.sleep(RETRY_INTERVAL_S)
            await self._flush_backlog(self._write_timeout_s)

    async def _flush_backlog(self, timeout_s: float) -> None:
        fault: str | None = "the disk is too slow"
        if self._writer.busy_s < timeout_s:
            result = self._writer.submit(self._write_backlog)
            await asyncio.wait([result], timeout=timeout_s)
            if result.done():
                fault = result.result()
        (self._has_fault.set if fault else self._has_fault.clear)()
        self._health_monitor.set_problem("journal", fault and f"cannot write {self.path}: {fault}")

    # The remaining methods run in the writer thread.

    def _write_backlog(self) -> str | None:
        """Returns the cause of a failure."""
        try:
            self._acquire_lock()
            self._journal = self._journal or EventJournal(self.path, self.run_id, self._started_at)
            if events := self._backlog.copy():
                self._journal.append_events(events)
                while self._backlog and self._backlog[0].seq <= events[-1].seq:
                    self._backlog.popleft()
            self._journal.prune_events(self._get_limits())
        except (OSError, sqlite3.Error, StorageError) as error:
            self._close_journal()
            if getattr(error, "sqlite_errorcode", None) in CORRUPTION_ERROR_CODES:
                return self._quarantine_journal()
            return str(getattr(error, "strerror", error))
        return None

    def _quarantine_journal(self) -> str:
        """The next write starts a new journal. The damaged one is kept for recovery."""
        prefix = f"damaged-{time.strftime('%Y%m%dT%H%M%S')}-"
        try:
            for path in self.directory.glob(f"{JOURNAL_FILE_NAME}*"):
                path.rename(path.with_name(prefix + path.name))
        except OSError as error:
            return f"it is damaged, and cannot be renamed: {error.strerror}"
        return f"it was damaged, and is now {prefix}{JOURNAL_FILE_NAME}"

    def _acquire_lock(self) -> None:
        """Locks the directory, which also works on a read-only file system."""
        if self._lock_fd is None:
            self.directory.mkdir(DIRECTORY_MODE, parents=True, exist_ok=True)
            lock_fd = os.open(self.directory, os.O_RDONLY)
            try:
                fcntl.flock(lock_fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                os.close(lock_fd)
                raise
            self._lock_fd = lock_fd

    def _close_journal(self) -> None:
        if self._journal:
            self._journal.close()
            self._journal = None

    def _flush_and_close(self) -> None:
        if self._backlog:
            self._write_backlog()
        self._close_journal()
        if self._lock_fd is not None:
            os.close(self._lock_fd)
