"""The confirmations of `aed teach --purge` and `--undo`, against an in-process daemon."""

import io
import sys
from types import SimpleNamespace

import pytest

from aed_daemon.cli import daemon_connection
from aed_daemon.cli.commands.teach import teach_sound
from aed_daemon.errors import UserError
from tests.support.browser import PageHarness
from tests.support.enrollment_harness import list_wav_files


@pytest.fixture
def harness(tmp_path, monkeypatch):
    """One example is set aside, and one is active."""
    with PageHarness(tmp_path) as harness:
        control = SimpleNamespace(
            request=lambda command, **arguments: harness.send_command(
                command.removeprefix("teach."), **arguments
            )
        )
        monkeypatch.setattr(daemon_connection, "create_control_client", lambda *_: control)
        for event in harness.feed_whistles(2):
            harness.send_command("correct", id=event.id, name="kettle")
        drop_first_example(harness)
        yield harness


def drop_first_example(harness):
    file = harness.send_command("status")["examples"][0]["files"][0]["file"]
    harness.send_command("drop", file=file)


def run_in_terminal(monkeypatch, arguments, read_answer):
    output = io.StringIO()
    output.isatty = lambda: True
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdin", output)
        patch.setattr(sys, "stdout", output)
        patch.setattr("builtins.input", lambda prompt: print(prompt) or read_answer())
        teach_sound.main(arguments, standalone_mode=False)
    return output.getvalue()


@pytest.mark.parametrize("option", ["--purge", "--undo"])
def test_nothing_changes_after_a_no_or_a_change_by_another_client(harness, monkeypatch, option):
    with pytest.raises(UserError, match="not confirmed"):
        run_in_terminal(monkeypatch, [option], lambda: "")
    with pytest.raises(UserError, match="confirm again"):
        run_in_terminal(monkeypatch, [option], lambda: drop_first_example(harness) or "y")
    assert len(list_wav_files(harness.directory / "examples/.set-aside")) == 2


def test_prompts_name_their_effect_and_yes_skips_them(harness, monkeypatch):
    assert "Undo the last `drop` (kettle)?" in run_in_terminal(monkeypatch, ["--undo"], lambda: "y")
    drop_first_example(harness)
    output = run_in_terminal(monkeypatch, ["--purge"], lambda: "y")
    assert "ends undo for 3 of 3 operations.\nDelete 1 set-aside examples?" in output
    drop_first_example(harness)
    run_in_terminal(monkeypatch, ["--purge", "--yes"], pytest.fail)
    assert not list_wav_files(harness.directory)
