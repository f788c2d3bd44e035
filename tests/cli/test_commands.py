"""The commands, and the samples in their docs, against real daemons."""

import csv
import io
import json
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from contextlib import closing
from dataclasses import fields
from pathlib import Path
from unittest.mock import Mock

import pytest
from click.testing import CliRunner

from aed_daemon.cli.main import app
from aed_daemon.client import Event, Health, UserError
from aed_daemon.protocol.messages import DEFAULT_ENDPOINT, MESSAGE_TYPES
from aed_daemon.storage.event_journal import EventJournal
from tests.support.doc_samples import REPOSITORY_ROOT, read_doc_commands, read_doc_samples
from tests.support.knock_scenes import RING_POSITIONS, render_knock_scene
from tests.support.message_factories import make_event
from tests.support.processes import AED_COMMAND


def invoke_aed(*arguments):
    """In this process, which is quicker."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_history_exports_text_as_text(tmp_path):
    events = [make_event(1, label="=1+1", azimuth_deg=-30.0), make_event(2, label='a,"b"\x1b[2J')]
    with closing(EventJournal(path := tmp_path / "journal", "a", 0)) as journal:
        journal.append_events(events)
    first, second = csv.DictReader(io.StringIO(invoke_aed("history", "--journal", path, "--csv")))
    assert (first["label"], first["azimuth_deg"]) == ("'=1+1", "-30.0")
    assert (second["label"], json.loads(second["scores"])) == (events[1].label, events[1].scores)
    assert "\x1b" not in invoke_aed("history", "--journal", path)
    assert (
        json.loads(invoke_aed("history", "--journal", path, "--last", 1, "--json"))
        == events[1].to_wire()
    )
    with pytest.raises(UserError, match="is not a time"):
        invoke_aed("history", "--journal", path, "--since", "1/2/30")
    with pytest.raises(UserError, match="cannot read the journal"):
        invoke_aed("history", "--journal", __file__)


def test_keygen_prints_settings_that_name_its_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    service = tomllib.loads(invoke_aed(*read_doc_commands("control.md")[-1]))["service"]
    assert Path(service["secret_key"]).is_file()
    assert (Path(service["client_keys"]) / "laptop.key").is_file()


def test_the_docs_samples_work_against_a_live_daemon(microphone, processes, monkeypatch):
    home, endpoint = processes.home, processes.endpoint
    source = REPOSITORY_ROOT / "docs/examples/subscriber.cpp"
    build = shlex.split(re.search(r"//\s+(g\+\+ .*)", source.read_text())[1])
    shutil.copy(source, home)
    assert processes.start_process(*build, cwd=home).wait() == 0
    processes.write_config(f"array.positions = {RING_POSITIONS}")
    microphone.loop_audio(render_knock_scene(1, (0.5, "knock")), intro=render_knock_scene(2))
    subscriber, _ = processes.open_subscriber(), processes.start_daemon()
    subscriber.wait_for_message(Event)

    def read_first_line(*command):
        process = processes.start_process(*command, stdout=subprocess.PIPE)
        line = process.stdout.readline()
        process.kill()
        return line

    assert re.match(r"knock at [\d.]+ s from ", read_first_line(home / "subscriber", endpoint))
    assert "confidence" in read_first_line(*AED_COMMAND, "listen", "--endpoint", endpoint)
    assert (
        json.loads(read_first_line(*AED_COMMAND, "listen", "--endpoint", endpoint, "--json"))["v"]
        == 1
    )
    # The samples' default endpoint is replaced by this test's own.
    starts = ["turn to ", r"\S+ knock [\d.]+ s ago", "something is", "sources at", r"[\d.]+ knock"]
    for code, start in zip(read_doc_samples("client.md", "python"), starts, strict=True):
        code = re.sub(r"\b(Subscriber|Control|Robot)\(\)", rf'\1("{endpoint}")', code)
        code = code.replace(DEFAULT_ENDPOINT, endpoint)
        assert re.match(start, read_first_line(sys.executable, "-uc", code))

    monkeypatch.setenv("XDG_RUNTIME_DIR", str(home))
    monkeypatch.chdir(home)
    table, lines, spreadsheet, export = (
        invoke_aed(*c, "--endpoint", endpoint) for c in read_doc_commands("journal.md")[:4]
    )
    assert "knock" in table
    assert export.startswith("exported")
    assert "knock" in invoke_aed("history", "--journal", "backup.sqlite")
    assert json.loads(lines.splitlines()[0]) == subscriber.get_received()[0].to_wire()
    assert spreadsheet.startswith("local_time,")
    outputs = [
        invoke_aed(*command, "--endpoint", endpoint)
        for command in read_doc_commands("control.md")[:-1]
    ]
    assert re.search(r"^state +ok$.*^channel 5 +ok, -\d+ dB$", outputs[0], re.MULTILINE | re.DOTALL)
    assert re.search(r"^rejected +\w.*\nmodel +knock.aed, hash \w{32}$", outputs[0], re.MULTILINE)
    assert outputs[1:] == [
        "muted for 2.5 s\n",
        "expecting motor noise for 4 s\n",
        "ignoring knock, 150° to -150°\n",
        "ignoring nothing\n",
        "reloaded, with the classes hiss, knock\n",
    ]
    for line in read_doc_samples("control.md", "json")[0].splitlines():
        request = json.loads(line)
        processes.control.request(request.pop("command"), **request)  # raises if it is refused
    assert subscriber.wait_for_message(Health).gaps == 0


def test_the_wire_formats_page_names_every_field():
    page = (REPOSITORY_ROOT / "docs/messages.md").read_text()
    assert not [
        f.name for kind in MESSAGE_TYPES.values() for f in fields(kind) if f"`{f.name}`" not in page
    ]


def test_the_unit_passes_systemds_checks(tmp_path):
    text = (REPOSITORY_ROOT / "systemd/aed-daemon.service").read_text()
    unit = tmp_path / "aed-daemon.service"
    unit.write_text(text.replace("/opt/aed-daemon/bin/aed", sys.executable))  # it must exist
    verified = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert (verified.returncode, verified.stderr) == (0, "")
    for dependency in ("Wants", "After"):  # or DeviceAllow=char-alsa can be ignored
        assert re.search(rf"^{dependency}=.*modprobe@snd.service", text, re.MULTILINE)
    rating = ["systemd-analyze", "security", "--offline=yes", "--threshold=20", unit]
    assert subprocess.run(rating, capture_output=True).returncode == 0
    for line in re.findall(r"^Exec\w+=\S+ (.*)", text, re.MULTILINE):
        assert "Usage" in invoke_aed(*shlex.split(line), "--help")


def test_ctrl_c_exits_with_130_and_no_traceback(monkeypatch):
    monkeypatch.setattr("json.dumps", Mock(side_effect=KeyboardInterrupt))
    result = CliRunner().invoke(app, ["schema"])
    assert (result.exit_code, result.output) == (130, "")
