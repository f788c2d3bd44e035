import hashlib
import os
import pty
import socket
import subprocess
import sys
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from aed_daemon.classification.model import load_model
from aed_daemon.cli.commands import download
from aed_daemon.errors import UserError
from aed_daemon.features.downloads import DOWNLOADABLE_NETWORKS, EFFICIENTAT
from tests.support.networks import EFFICIENTAT_PATH, needs_efficientat
from tests.support.simulated_datasets import run_aed

CONTENT = b"weights" * 1_000


def download_network(*options):
    download.download_weights.main(["efficientat", *options], standalone_mode=False)


@pytest.fixture
def server_url(tmp_path, monkeypatch):
    """A loopback server with CONTENT at /good and other bytes at /bad, and an empty cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    digest = hashlib.sha256(CONTENT).hexdigest()
    files = tuple(replace(file, sha256=digest) for file in EFFICIENTAT.files)
    monkeypatch.setitem(DOWNLOADABLE_NETWORKS, "efficientat", replace(EFFICIENTAT, files=files))
    (tmp_path / files[1].name).write_bytes(CONTENT)
    (tmp_path / "good").write_bytes(CONTENT)
    (tmp_path / "bad").write_bytes(CONTENT[:-1])
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_download_is_found_and_is_repeated_only_if_corrupt(server_url):
    download_network("--url", f"{server_url}/good")
    path = EFFICIENTAT.require_weights(None)
    download_network("--url", f"{server_url}/missing")
    assert path.read_bytes() == CONTENT
    path.write_bytes(b"corrupt")
    download_network("--url", f"{server_url}/good")
    assert path.read_bytes() == CONTENT


def test_service_download_is_readable_from_the_units_state_directory(
    server_url, tmp_path, monkeypatch
):
    monkeypatch.setattr("aed_daemon.protocol.endpoints.SERVICE_STATE_DIRECTORY", tmp_path / "state")
    with pytest.raises(UserError, match="start the service"):
        download_network("--service", "--url", f"{server_url}/good")
    (tmp_path / "state").mkdir()
    download_network("--service", "--url", f"{server_url}/good")
    path = EFFICIENTAT.require_weights(None)
    assert (path.parent.name, path.stat().st_mode & 0o777) == ("state", 0o644)


@pytest.mark.parametrize(("name", "cause"), [("bad", "SHA-256"), ("missing", "404")])
def test_failed_download_names_the_cause_and_stores_nothing(server_url, tmp_path, name, cause):
    assert cause in run_aed("download", "yamnet", "--url", f"{server_url}/{name}", status=2).stderr
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


@needs_efficientat
def test_download_from_a_mirror_shows_progress_and_changes_the_default_model(server_url, tmp_path):
    (tmp_path / "mirror").symlink_to(os.path.dirname(EFFICIENTAT_PATH))  # noqa: PTH120
    url = f"{server_url}/mirror/{EFFICIENTAT.files[0].name}"
    controller, terminal = pty.openpty()
    command = sys.executable, "-m", "aed_daemon", "download", "efficientat", "--url", url
    subprocess.run(command, stderr=terminal, env=os.environ | {"TERM": "xterm"}, check=True)
    assert b"100%" in os.read(controller, 1 << 16)
    assert load_model(None).name == "bundled-pretrained"
    for descriptor in (controller, terminal):
        os.close(descriptor)


def test_silent_server_times_out(server_url, monkeypatch):
    monkeypatch.setattr(download, "TIMEOUT_S", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as server, pytest.raises(UserError, match="timed"):
        download_network("--url", f"http://127.0.0.1:{server.getsockname()[1]}/x")
