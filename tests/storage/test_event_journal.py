import math
import random
import shutil
import sqlite3
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from aed_daemon.client import Position, Query, StorageError
from aed_daemon.config.schema import JournalSettings
from aed_daemon.protocol.history_query import parse_page
from aed_daemon.storage.event_journal import EventJournal, export_journal, link_run_id, read_pages
from tests.support.message_factories import make_event


@pytest.fixture
def journal_path(tmp_path):
    return tmp_path / "a journal?#%.sqlite"


def write_events(journal_path, run, count, started=0.0, **fields):
    events = [
        make_event(seq, run, **{"time": started + seq} | fields) for seq in range(1, count + 1)
    ]
    with closing(EventJournal(journal_path, run, started)) as journal:
        journal.append_events(events)
    return events


def read_events(journal_path, **query):
    return [
        event for page in read_pages(journal_path, Query(**query)) for event in parse_page(page)
    ]


def test_events_come_back_whole_and_in_order_even_if_the_clock_stepped_back(journal_path):
    events = write_events(journal_path, "z", 450, started=9000) + write_events(
        journal_path, "a", 3, started=10
    )
    assert read_events(journal_path) == events


def test_label_queries_match_other_labels_once_and_no_other_field(journal_path):
    labels, generator = ["knock", "hiss", "Türklingel", 'a"b.c', "%"], random.Random(1)
    events = []
    for seq in range(1, 601):
        label, *other_labels = generator.sample(labels, generator.randint(1, 3))
        fields = {"label": label, "other_labels": dict.fromkeys(other_labels, 0.6)}
        events.append(make_event(seq, snr_db=math.nan, **fields))  # `scores` has knock and hiss
    with closing(EventJournal(journal_path, "a", 0)) as journal:
        journal.append_events(events)
    for selection in [*zip(labels), ("knock", "hiss"), ("absent",)]:
        expected = [e.seq for e in events if {e.label, *e.other_labels} & set(selection)]
        assert [event.seq for event in read_events(journal_path, labels=selection)] == expected
        newest = read_events(journal_path, labels=selection, last=3)
        assert [event.seq for event in newest] == expected[-3:]


def test_position_continues_into_later_runs(journal_path):
    first, _, third = (
        write_events(journal_path, "a", 5),
        write_events(journal_path, "b", 0),
        write_events(journal_path, "c", 5),
    )
    between = read_events(journal_path, after=Position("a", 3, 0), through=Position("c", 2, 0))
    assert between == first[3:] + third[:2]
    assert read_events(journal_path, after=Position("b", 0, 0)) == third


def test_unrelated_position_is_located_by_its_time(journal_path):
    early, late = (
        write_events(journal_path, "a", 2, started=100),
        write_events(journal_path, "c", 2, started=300),
    )
    assert read_events(journal_path, after=Position("b", 9, 200)) == late
    assert read_events(journal_path, through=Position("b", 9, 200)) == early


def test_queries_filter_by_time_label_and_count(journal_path):
    knocks = write_events(journal_path, "a", 300)
    quoted = write_events(journal_path, "b", 2, started=1000, label="x'); DROP TABLE events; --")
    assert read_events(journal_path, since=10, until=13) == knocks[9:12]
    assert read_events(journal_path, labels=(quoted[0].label,)) == quoted
    assert read_events(journal_path, labels=("knock",), last=250) == knocks[50:]
    assert read_events(journal_path, last=1000) == knocks + quoted


def test_unstored_run_is_located_without_the_system_clock(journal_path):
    early = write_events(journal_path, "a" * 16, 2, started=9000)
    position = Position(link_run_id(journal_path, "b" * 16), 9, 5)
    late = write_events(journal_path, link_run_id(journal_path, "c" * 16), 2, started=0)
    assert read_events(journal_path, after=position) == late
    assert read_events(journal_path, through=position) == early


def test_retention_counts_run_time_across_runs(journal_path, monkeypatch):
    def run_for_one_day(run):
        monkeypatch.setattr(time, "monotonic", lambda: 50)  # as after a reboot
        with closing(EventJournal(journal_path, run, 0)) as journal:
            journal.append_events(make_event(seq, run) for seq in range(1, 41))
            monkeypatch.setattr(time, "monotonic", lambda: 50 + 86_400)
            journal.prune_events(JournalSettings(max_days=2.5))
        return "".join(event.run for event in read_events(journal_path))

    assert [run_for_one_day(run) for run in "abc"][1:] == ["a" * 40 + "b" * 40, "b" * 40 + "c" * 40]


@pytest.mark.parametrize("step_s", [-2e9, 2e9])
def test_clock_step_prunes_nothing(journal_path, monkeypatch, step_s):
    events, stepped_time = write_events(journal_path, "a", 3), time.time() + step_s
    with closing(EventJournal(journal_path, "b", 0)) as journal:
        monkeypatch.setattr(time, "time", lambda: stepped_time)
        journal.prune_events(JournalSettings())
    assert read_events(journal_path) == events


def test_format_1_migrates_with_every_event(journal_path):
    shutil.copy(Path(__file__).parents[1] / "released/0.1.0/state/journal.sqlite", journal_path)
    released = read_events(journal_path)
    added = write_events(journal_path, "new", 2)
    with closing(EventJournal(journal_path, "newer", 0)) as journal:
        journal.prune_events(JournalSettings(max_days=0.01))
    assert (len(released), read_events(journal_path)) == (9, released + added)


def test_copy_without_its_wal_is_reported(journal_path, tmp_path, caplog):
    with closing(EventJournal(journal_path, "a", 0)) as journal:
        journal.append_events([event := make_event()])
        copy_path = shutil.copy(journal_path, tmp_path / "copy")
    for _ in range(2):
        with pytest.raises(StorageError, match=r"without copy-wal.*--export"):
            read_events(copy_path)
    with closing(EventJournal(journal_path, "b", 0)) as journal:
        journal.append_events([make_event(run="b")])
        assert read_events(shutil.copy(journal_path, copy_path)) == [event]
    assert "without copy-wal" in caplog.text


def test_export_is_complete_and_replaces_only_an_export(journal_path, tmp_path):
    events, export_path = write_events(journal_path, "a", 250), tmp_path / "export"
    with closing(EventJournal(journal_path, "b", 0)) as journal:
        journal.append_events([event := make_event(run="b")])
        for _ in range(2):
            assert export_journal(export_path, read_pages(journal_path, Query())) == 251
    assert read_events(export_path) == [*events, event]
    with pytest.raises(StorageError, match="is not an earlier export"):
        export_journal(journal_path, [])


def test_files_together_stay_within_the_size_limit_and_keep_the_newest(journal_path):
    with closing(EventJournal(journal_path, "a", 0)) as journal:
        for seq in range(1, 1501):
            journal.append_events([make_event(seq)])
            journal.prune_events(JournalSettings(max_mb=0.7))
            assert sum(file.stat().st_size for file in journal_path.parent.iterdir()) < 0.7e6
    retained = [event.seq for event in read_events(journal_path)]
    assert len(retained) > 550
    assert retained == list(range(retained[0], 1501))


def test_crash_loop_does_not_fill_the_journal_with_empty_runs(journal_path):
    events = write_events(journal_path, "first", 1, started=time.time())
    for run in range(115):
        with closing(EventJournal(journal_path, str(run), 0)) as journal:
            journal.prune_events(JournalSettings())
    with closing(sqlite3.connect(journal_path)) as db:
        assert db.execute("SELECT count(*) FROM runs").fetchone()[0] < 105
    assert read_events(journal_path, after=Position("first", 0, 0)) == events


def test_non_finite_value_does_not_make_its_page_unreadable(journal_path):
    events = write_events(journal_path, "a", 2, level_db=float("-inf"))
    assert read_events(journal_path) == events


def test_others_cannot_read_it(journal_path):
    with closing(EventJournal(journal_path, "a", 0)):
        assert {file.stat().st_mode & 0o007 for file in journal_path.parent.iterdir()} == {0}


def test_closed_journal_is_read_without_writing_beside_it(journal_path):
    events = write_events(journal_path, "a", 3)
    assert read_events(journal_path) == events
    assert list(journal_path.parent.iterdir()) == [journal_path]


def test_newer_format_is_refused_untouched(journal_path):
    with closing(sqlite3.connect(journal_path)) as db:
        db.execute("PRAGMA user_version = 99")
    before = journal_path.read_bytes()
    for attempt in (
        partial(EventJournal, journal_path, "a", 0),
        partial(read_events, journal_path),
    ):
        with pytest.raises(StorageError, match="newer aed-daemon"):
            attempt()
    assert journal_path.read_bytes() == before
