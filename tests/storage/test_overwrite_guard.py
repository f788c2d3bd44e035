"""One rule for every output: replace only a whole, closed file of the same command."""

import io
import os
import tarfile
import zipfile
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest
from click.testing import CliRunner

from aed_daemon.api.models import load_model, save_model
from aed_daemon.bridges.mcap.replay_log import ReplayLog
from aed_daemon.bridges.mcap.rotating_log import RotatingLog
from aed_daemon.cli.main import app
from aed_daemon.errors import StorageError
from aed_daemon.evaluation.comparison import ModelResult
from aed_daemon.evaluation.html_report import write_html_report
from aed_daemon.evaluation.summary import summarize_trials
from aed_daemon.storage.event_journal import EventJournal, export_journal
from aed_daemon.storage.overwrite_guard import (
    OutputFormat,
    check_distinct,
    check_replaceable,
    open_output,
)
from tests.support.message_factories import make_event

MODEL = load_model(Path(__file__).parents[1] / "released/0.1.0/tmed-gmm.aed")
TEXT_FORMAT = OutputFormat("a text", lambda path: path.read_bytes() == b"own")


def write_log(path):
    with closing(ReplayLog(path)) as log:
        log.write_message(make_event())


def write_report(path):
    write_html_report(path, [ModelResult("m", MODEL, [], summarize_trials([], MODEL))])


def write_export(path):
    export_journal(path, [[make_event(seq).to_wire() for seq in (1, 2, 3)]])


def pack_tar(content):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        (member := tarfile.TarInfo("output")).size = len(content)
        archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def pack_zip(content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("output", content)
    return buffer.getvalue()


WRITERS = {
    "mcap": write_log,
    "html": write_report,
    "journal": write_export,
    "model": partial(save_model, MODEL),
}
VARIANTS = {
    "tar": pack_tar,
    "zip": pack_zip,
    "concatenated": lambda content: content + content[:-1] + content,
    "appended": lambda content: content + b"notes",
    "prefixed": lambda content: b"notes" + content,
    "truncated": lambda content: content[:-100],
}


def invoke_aed(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.parametrize("name", WRITERS)
def test_an_output_replaces_itself_and_nothing_that_contains_it(tmp_path, name, subtests):
    write_output, contents = WRITERS[name], {}
    for other_name, write_other in WRITERS.items():
        write_other(tmp_path / other_name)
        contents[other_name] = (tmp_path / other_name).read_bytes()
    write_output(path := tmp_path / name)
    own_content = contents.pop(name)
    contents |= {variant: transform(own_content) for variant, transform in VARIANTS.items()}
    for variant, content in contents.items():
        with subtests.test(variant):
            path.write_bytes(content)
            with pytest.raises(StorageError, match="exists and is not"):
                write_output(path)
            assert path.read_bytes() == content
    assert len(list(tmp_path.iterdir())) == len(WRITERS)


def test_only_new_empty_and_own_regular_files_are_replaceable(tmp_path):
    for name, content in {"empty": b"", "own": b"own", "other": b"thesis"}.items():
        (tmp_path / name).write_bytes(content)
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "link").symlink_to("own")
    for name in ("new", "empty", "own"):
        check_replaceable(tmp_path / name, TEXT_FORMAT, [None, "missing"])
    for name in ("other", "pipe", "link", ".", "missing/file"):
        with pytest.raises(StorageError):
            check_replaceable(tmp_path / name, TEXT_FORMAT)
    with pytest.raises(StorageError, match="is an input"):
        check_replaceable(tmp_path / "own", TEXT_FORMAT, [tmp_path / "link"])
    with pytest.raises(StorageError, match="two outputs"):
        check_distinct(tmp_path / "own", None, tmp_path / "link")


@pytest.mark.parametrize("output_format", [TEXT_FORMAT, None])
def test_a_file_that_appears_during_the_work_is_kept(tmp_path, output_format):
    with pytest.raises(StorageError), open_output(path := tmp_path / "out", output_format):
        path.write_text("thesis")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["thesis"]


def test_commands_do_not_replace_their_inputs(tmp_path):
    write_export(journal := tmp_path / "journal")
    save_model(MODEL, model := tmp_path / "model")
    contents = journal.read_bytes(), model.read_bytes()
    for command in (
        ("history", "--journal", journal, "--last", 1, "--export", journal),
        ("train", tmp_path, "--add-to", model, "-o", model),
    ):
        with pytest.raises(StorageError, match="is an input"):
            invoke_aed(*command)
    assert (journal.read_bytes(), model.read_bytes()) == contents


def test_an_export_that_a_daemon_has_used_as_its_journal_is_kept(tmp_path):
    write_export(path := tmp_path / "journal.sqlite")
    EventJournal(path, "b", 0).close()
    with pytest.raises(StorageError, match="not an earlier export"):
        write_export(path)


def test_replay_keeps_a_bridges_logs_and_an_open_log_of_its_own(tmp_path):
    with (
        closing(RotatingLog(tmp_path, 1e6, "head")) as bridge,
        closing(ReplayLog(tmp_path / "replay.mcap")) as replay,
    ):
        bridge.write_message(make_event())
        replay.write_message(make_event())
        bridge_path, replay_path = sorted(tmp_path.iterdir())
        for path in bridge_path, replay_path:
            with pytest.raises(StorageError, match="not a finished log"):
                write_log(path)
    with pytest.raises(StorageError, match="not a finished log"):
        write_log(bridge_path)
    write_log(replay_path)


def test_closing_a_moved_log_keeps_the_file_that_took_its_name(tmp_path):
    with closing(ReplayLog(path := tmp_path / "log.mcap")) as log:
        log.write_message(make_event())
        path.rename(tmp_path / "moved.mcap")
        path.write_text("thesis")
    assert path.read_text() == "thesis"


def test_bridge_neither_rewrites_nor_deletes_other_files_with_its_names(tmp_path):
    (tmp_path / "aed-000001-20300101T000000Z.mcap").write_bytes(b"filtered" * 20_000)
    (tmp_path / f".{'0' * 32}.part").write_text("another command's output")
    write_log(tmp_path / "aed-000009-20300101T000000Z.mcap")
    contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with closing(RotatingLog(tmp_path, 100_000, "head")) as log:
        log.write_message(make_event())
    assert {path: path.read_bytes() for path in contents} == contents
