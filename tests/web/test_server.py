"""The page's server and its access control, over real HTTP."""

import asyncio
import base64
import re
import subprocess
import sys
from unittest.mock import Mock
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import aiohttp
import numpy as np
import pytest

from aed_daemon.config.schema import WebSettings
from aed_daemon.errors import UserError
from aed_daemon.web import daemon_view
from aed_daemon.web.daemon_view import DaemonView
from aed_daemon.web.server import WebServer
from aed_daemon.web.spectrogram import compute_row_positions
from tests.support.doc_samples import read_doc_commands
from tests.support.enrollment_harness import run_enrollment_harness
from tests.support.polling import wait_until


class ApiClient:
    def __init__(self, session, link, harness):
        self.session, self.harness = session, harness
        self.address, _, self.token = link.partition("/#")
        self.port = int(self.address.rpartition(":")[2])

    async def post_raw(self, command, body=b"{}", **headers):
        headers = {"Authorization": f"Bearer {self.token}"} | headers
        async with self.session.post(
            f"{self.address}/api/{command}", data=body, headers=headers
        ) as reply:
            return reply.status, await reply.text()

    async def post_json(self, command, **fields):
        headers = {"Authorization": f"Bearer {self.token}"}
        url = f"{self.address}/api/{command}"
        async with self.session.post(
            url, json=fields, headers=headers, raise_for_status=True
        ) as reply:
            return await reply.json()


@pytest.fixture
async def api_client(tmp_path):
    async with (
        run_enrollment_harness(tmp_path) as harness,
        WebServer(WebSettings(port=0)) as page,
        aiohttp.ClientSession() as session,
    ):
        page.set_view(DaemonView(harness.daemon, harness.enrollment, None))
        yield ApiClient(session, page.url, harness)


async def test_api_requires_the_token(api_client):
    assert api_client.address.startswith("http://127.0.0.1:")
    token = api_client.token
    for command in ("updates", "history", "teach.audio", "teach.listen", "teach.retrain"):
        for header in ("", "Bearer ", f"Bearer {token[:-1]}", token, "Bearer é"):
            status, _ = await api_client.post_raw(command, b'{"name": "x"}', Authorization=header)
            assert status == 401
    assert api_client.harness.enrollment.session is None
    async with api_client.session.get(api_client.address) as reply:
        assert api_client.token not in await reply.text()
        assert "default-src 'self'" in reply.headers["Content-Security-Policy"]


async def test_foreign_host_names_and_origins_are_refused_even_with_the_token(api_client):
    for host in (
        "site.invalid",
        f"127.0.0.1.site.invalid:{api_client.port}",
        "localhost:x",
        "[",
        "192.0.2.1",
    ):
        assert (await api_client.post_raw("updates", Host=host))[0] == 403
    for origin in ("http://site.invalid", "null", f"http://127.0.0.1:{api_client.port + 1}"):
        assert (await api_client.post_raw("updates", Origin=origin))[0] == 403
    tunnel = "localhost:9000"
    assert (await api_client.post_raw("updates", Host=tunnel, Origin=f"http://{tunnel}"))[0] == 200


async def test_invalid_requests_and_other_control_commands_are_rejected(api_client):
    for body in (b"", b"[]", b"\xff", b'{"a":' + b"[" * 9000, b'{"column": -1}', b'{"self": 1}'):
        assert (await api_client.post_raw("updates", body))[0] == 400
    assert (await api_client.post_raw("updates", b" " * 20_000))[0] == 413
    assert await api_client.harness.daemon.commands.execute_command("page")
    assert (await api_client.post_raw("page"))[0] == 400
    async with api_client.session.get(f"{api_client.address}/..%2Fserver.py") as reply:
        assert reply.status in (401, 404)


async def test_updates_resume_at_the_cursor_and_align_columns_with_events(api_client):
    before = await api_client.post_json("updates")
    (event,) = await api_client.harness.feed_whistles(1, lead_s=0.3)
    updates = await api_client.post_json(
        "updates", run=before["run"], column=before["columns"]["stop"]
    )
    columns = updates["columns"]
    assert columns["first"] == before["columns"]["stop"]
    assert [update["id"] for update in updates["events"]] == [event.id]
    power, energy = (
        np.frombuffer(base64.b64decode(columns[name]), np.uint8).reshape(-1, columns[rows])
        for name, rows in (("power", "row_count"), ("energy", "scale_count"))
    )
    onset_s = (columns["first"] + np.argmax(energy[:, 0] > 128)) * columns["column_s"]
    assert onset_s == pytest.approx(event.onset, abs=1.5 * columns["column_s"])
    low, high = columns["row_count"] * compute_row_positions(
        np.array([1350, 2800]), columns["max_frequency_hz"]
    )
    assert low < power.max(axis=0).argmax() < high

    again = await api_client.post_json(
        "updates", run=updates["run"], column=columns["stop"], event_count=updates["event_count"]
    )
    assert (again["events"], again["columns"]["power"]) == ([], "")


async def test_closed_or_stalled_page_computes_no_spectrogram(api_client, monkeypatch):
    _, stalled = await asyncio.open_connection("127.0.0.1", api_client.port)
    stalled.write(b"POST /api/updates HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n")
    stalled.write(f"Authorization: Bearer {api_client.token}\r\n\r\n{{".encode())
    with monkeypatch.context() as patch:
        patch.setattr(daemon_view, "compute_latest_columns", Mock())
        events = await api_client.harness.feed_whistles(3)
        daemon_view.compute_latest_columns.assert_not_called()
    older = await api_client.post_json("history", until=events[2].time, count=1)
    assert [event["id"] for event in older["events"]] == [events[1].id]
    stalled.close()


async def test_port_in_use_is_reported(api_client):
    with pytest.raises(UserError, match=f"port {api_client.port}: Address already in use"):
        await WebServer(WebSettings(port=api_client.port)).__aenter__()


def test_demo_serves_its_page_until_it_is_terminated():
    fewer_rounds = "from aed_daemon import demo; demo.TRAINING_ROUNDS, demo.TEST_ROUNDS = 3, 1"
    code = f"from aed_daemon.cli.main import main; {fewer_rounds}; main()"
    command = [sys.executable, "-c", code, *read_doc_commands("page.md")[3]]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:
        try:
            link = next(filter(None, (re.search(r"(http\S+)#(\S+)", line) for line in demo.stdout)))
            request = Request(
                f"{link[1]}api/history", b"{}", {"Authorization": f"Bearer {link[2]}"}
            )
            wait_until(lambda: b'"label"' in urlopen(request).read())
            with pytest.raises(HTTPError) as locked:
                urlopen(f"{link[1]}api/history", b"{}")
            assert "“aed demo --web” printed" in locked.value.read().decode("unicode_escape")
        finally:
            demo.terminate()
    assert demo.returncode == 0


def test_daemon_without_web_imports_no_server_or_trainer():
    code = "import sys, aed_daemon.cli.daemon_runner; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"aiohttp", "sklearn", "matplotlib"} & set(loaded)
