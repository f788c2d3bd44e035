"""`aed bridge prometheus` between a real daemon and a Prometheus server."""

import json
import re
import subprocess
from urllib.parse import urlencode

import psutil
import pytest
from prometheus_client import CollectorRegistry, generate_latest

from aed_daemon.bridges.prometheus import DaemonMetrics
from aed_daemon.cli.commands.bridge import run_prometheus_bridge
from aed_daemon.client import Lost, Onset, Restarted, Silent
from aed_daemon.protocol.endpoints import Endpoint
from tests.support.message_factories import make_event, make_health
from tests.support.network import fetch_text, find_free_port
from tests.support.polling import wait_until
from tests.support.scripted_daemon import REPOSITORY_ROOT, kill_process, make_scripted_message

RULES_PATH = REPOSITORY_ROOT / "docs/examples/prometheus-alerts.yml"
AWKWARD_LABEL = 'say "hi" {\\n} ü'


def run_promtool(*arguments, **options):
    result = subprocess.run(["promtool", *arguments], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr


def collect_registry(*items):
    metrics, registry = DaemonMetrics({}), CollectorRegistry()
    registry.register(metrics)
    for item in items:
        metrics.add_item(item)
    return registry


def test_event_counts_are_exact_when_server_bridge_and_daemon_are_killed(daemon):
    bridge_port, server_port = find_free_port(), find_free_port()
    bridge_address, server_address = f"127.0.0.1:{bridge_port}", f"127.0.0.1:{server_port}"
    job = {"job_name": "aed", "static_configs": [{"targets": [bridge_address]}]}
    config = {"global": {"scrape_interval": "200ms"}, "scrape_configs": [job]}
    (daemon.directory / "prometheus.yml").write_text(json.dumps(config))

    def start_server():
        options = "--config.file=prometheus.yml", f"--web.listen-address={server_address}"
        options += "--storage.tsdb.path=tsdb", "--scrape.discovery-reload-interval=100ms"
        return daemon.start_process(
            "prometheus", *options, "--log.level=error", cwd=daemon.directory
        )

    def query_values(expression):
        text = fetch_text(
            f"http://{server_address}/api/v1/query?{urlencode({'query': expression})}"
        )
        results = json.loads(text)["data"]["result"] if text else []
        return [float(result["value"][1]) for result in results]

    def wait_for_value(expression, expected):
        wait_until(lambda: query_values(expression) == [expected])

    server, bridge = start_server(), daemon.start_bridge("prometheus", "--listen", bridge_address)
    wait_for_value('aed_events_total{label="speech"}', 0)  # known from the model
    wait_for_value('aed_events_total{label="co_alarm"}', 0)  # which any model can publish
    daemon.play_sound()
    wait_for_value('aed_delay_seconds_count{stage="label"}', 1)
    wait_for_value("sum(aed_events_total)", 1)
    daemon.send_events(label=AWKWARD_LABEL)
    wait_for_value(f"aed_events_total{{label={json.dumps(AWKWARD_LABEL)}}}", 1)
    text = fetch_text(f"http://{bridge_address}/metrics")
    run_promtool("check", "metrics", input=text)
    assert f'model_hash="{daemon.control.status()["health"]["model_hash"]}"' in text
    (listener,) = (c for c in psutil.Process(bridge.pid).net_connections() if not c.raddr)
    assert listener.laddr == ("127.0.0.1", bridge_port)

    second = daemon.start_bridge("prometheus", "--listen", bridge_address, stderr=subprocess.PIPE)
    assert "no other prometheus bridge" in second.communicate(timeout=60)[1]

    kill_process(server)
    daemon.send_events(8)
    kill_process(bridge)
    daemon.send_events(10)
    kill_process(daemon.process)
    start_server()
    bridge = daemon.start_bridge("prometheus", "--listen", bridge_address)
    wait_for_value("aed_up", 0)
    daemon.start().send_events(10)
    wait_for_value("sum(aed_events_total)", 30)
    assert len(daemon.read_journal()) == 30
    wait_for_value("aed_lost_events_total", 0)
    bridge.terminate()
    assert bridge.wait() == 0


def test_the_default_address_is_loopback():
    host, port = run_prometheus_bridge.make_context("prometheus", []).params["listen"].split(":")
    assert Endpoint(host, int(port)).is_local


def test_metrics_hold_the_values_of_the_messages(monkeypatch):
    monkeypatch.setattr("time.time", lambda: 2e9)  # so that every age is zero
    health = make_health(
        channels=[1, 2],
        levels_db=[-50.0, None],
        channel_states=["ok", "dead"],
        state="degraded",
        lost_frames=480,
        load=0.03,
        rejection_counts={"tonal": 4},
    )
    items = [
        Onset(id=1, onset=10.0, stream_time=10.025, time=2e9),
        make_event(id=1, onset=10.0, stream_time=10.18, time=2e9),
        make_event(2, end_reason="ignored"),
        *(make_scripted_message("track", 0, track_id=track_id) for track_id in (1, 1, 2, 3)),
        make_scripted_message("track", 0, track_id=2, active=False),
        Lost("", 3),
        health,
    ]
    get_value = collect_registry(*items).get_sample_value
    assert get_value("aed_events_total", {"label": "knock"}) == 1
    assert get_value("aed_delay_seconds_sum", {"stage": "onset"}) == pytest.approx(0.025)
    assert get_value("aed_delay_seconds_sum", {"stage": "label"}) == pytest.approx(0.18)
    assert get_value("aed_active_tracks") == 2
    assert get_value("aed_lost_events_total") == 3
    assert get_value("aed_lost_frames_total") == 480
    assert get_value("aed_load_ratio_sum") == 0.03
    assert get_value("aed_rejections_total", {"rule": "tonal"}) == 4
    assert get_value("aed_state", {"state": "degraded"}) == 1
    assert get_value("aed_channel_level_dbfs", {"channel": "1"}) == -50
    assert get_value("aed_channel_level_dbfs", {"channel": "2"}) is None
    assert get_value("aed_channel_state", {"channel": "2", "state": "dead"}) == 1

    get_value = collect_registry(*items, Silent("", 3)).get_sample_value
    assert (get_value("aed_up"), get_value("aed_active_tracks")) == (0, 0)
    assert get_value("aed_state", {"state": "degraded"}) is None


def test_each_alert_fires_for_its_fault_alone(tmp_path):
    """The input series are the bridge's own output, over 20 minutes of each fault."""
    faults = {
        None: lambda _: [make_health()],
        "AedBridgeDown": lambda _: [make_health()],
        "AedDaemonDown": lambda _: [make_health(), Silent("", 3)],
        "AedNoAudio": lambda _: [make_health(state="no_audio")],
        "AedMutedTooLong": lambda _: [make_health(muted=True)],
        "AedMicrophoneFault": lambda _: [make_health(channel_states=["dead"])],
        "AedAudioGaps": lambda minute: [make_health(gaps=minute)],
        "AedRestartLoop": lambda minute: [*[Restarted("", "b")] * minute, make_health()],
    }
    assert re.findall(r"alert: (\w+)", RULES_PATH.read_text()) == list(faults)[1:]
    tests = []
    for alert, make_items in faults.items():
        series = {'up{job="aed"}': [str(int(alert != "AedBridgeDown"))] * 21}
        for minute in range(21):
            for line in (
                generate_latest(collect_registry(*make_items(minute))).decode().splitlines()
            ):
                if not line.startswith("#"):
                    name, value = line.rsplit(" ", 1)
                    series.setdefault(name, []).append(value)
        check = {
            "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
            "eval_time": "20m",
            "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else [],
        }
        inputs = [{"series": name, "values": " ".join(values)} for name, values in series.items()]
        tests.append({"interval": "1m", "input_series": inputs, "promql_expr_test": [check]})
    path = tmp_path / "tests.yml"
    path.write_text(json.dumps({"rule_files": [str(RULES_PATH)], "tests": tests}))
    run_promtool("check", "rules", RULES_PATH)
    run_promtool("test", "rules", path)


def test_an_event_counts_once_for_each_of_its_labels():
    registry = collect_registry(
        make_event(label="speech", other_labels={"music": 0.7}),
        make_event(label="music"),
        make_event(other_labels={"music": 0.7}, end_reason="ignored"),
    )
    for label, count in {"speech": 1, "music": 2, "knock": None}.items():
        assert registry.get_sample_value("aed_events_total", {"label": label}) == count
