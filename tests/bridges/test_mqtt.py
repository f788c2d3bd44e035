"""`aed bridge mqtt` between a real daemon and mosquitto."""

import json
import re
import signal
import subprocess
import time
from collections import defaultdict
from itertools import pairwise
from urllib.parse import unquote

import jinja2
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from aed_daemon.bridges.mqtt.broker import configure_broker
from aed_daemon.bridges.mqtt.retained_state import HOLD_S, RetainedState
from aed_daemon.bridges.mqtt.topics import Topics, escape_topic_level, validate_prefix
from aed_daemon.client import Silent
from aed_daemon.errors import ConfigurationError
from aed_daemon.protocol.messages import ALARM_LABELS
from tests.support.message_factories import make_event, make_health, make_track
from tests.support.mosquitto import PASSWORD, USERNAME, Mosquitto
from tests.support.polling import wait_until
from tests.support.scripted_daemon import kill_process, make_scripted_message

AVAILABILITY_TOPIC = "aed/robot/availability"
TOPICS = Topics("aed", "homeassistant", "robot")


def render_sensor_state(config, payload):
    return jinja2.Template(config["value_template"]).render(value_json=json.loads(payload))


def get_entity_states(retained):
    """Home Assistant's rules for MQTT binary sensors, applied to the retained payloads."""

    def render_payload(topic, template):
        payload = retained[topic]
        return render_sensor_state({"value_template": template}, payload) if template else payload

    states = {}
    for config in (json.loads(retained[topic]) for topic in retained if topic.endswith("/config")):
        sources = config.get("availability", [])
        if "availability_topic" in config:
            sources = [{"topic": config["availability_topic"]}]
        payloads = [render_payload(item["topic"], item.get("value_template")) for item in sources]
        assert len(sources) < 2 or config["availability_mode"] == "any"
        state = render_payload(config["state_topic"], config.get("value_template"))
        on, off = config.get("payload_on", "ON"), config.get("payload_off", "OFF")
        state = {on: "ON", off: "OFF"}[state]
        states[config["name"]] = "unavailable" if sources and "online" not in payloads else state
    return states


def test_no_event_is_lost_when_broker_bridge_and_daemon_are_killed(daemon):
    def get_unique_events():
        payloads = dict.fromkeys(observer.get_payloads("aed/robot/event/+"))
        return list(map(json.loads, payloads))

    def wait_for_events(count):
        wait_until(lambda: len(get_unique_events()) >= count)

    broker = Mosquitto(daemon).start()
    observer = broker.subscribe()
    broker.process.terminate()
    broker.process.wait()
    bridge = broker.start_bridge(stderr=subprocess.PIPE)  # its first start finds no broker
    assert "retrying" in bridge.stderr.readline()
    daemon.send_events(5)
    broker.start()
    wait_for_events(5)

    broker.process.send_signal(signal.SIGSTOP)  # events are in flight when it is killed
    daemon.send_events(5)
    kill_process(broker.process)
    daemon.send_events(210)  # more than one page of history
    broker.start()
    wait_for_events(220)
    observer.wait_for_payload(AVAILABILITY_TOPIC, "online")

    kill_process(bridge)
    observer.wait_for_payload(AVAILABILITY_TOPIC, "offline")  # the last will
    daemon.send_events(5)
    kill_process(daemon.process)
    bridge = broker.start_bridge()
    daemon.start().send_events(5)
    wait_for_events(230)
    assert get_unique_events() == [event.to_wire() for event in daemon.read_journal()]
    assert len(observer.get_payloads("aed/robot/event/+")) < 260  # it resumed, not restarted

    observer.wait_for_payload(AVAILABILITY_TOPIC, "online")
    bridge.terminate()
    assert bridge.wait() == 0
    observer.wait_for_payload(AVAILABILITY_TOPIC, "offline")


def test_availability_follows_a_host_crash_and_a_renamed_robot(daemon):
    broker = Mosquitto(daemon).start()
    observer, bridge = broker.subscribe(), broker.start_bridge()
    observer.wait_for_payload(AVAILABILITY_TOPIC, "online")
    broker.subscribe("second")  # the broker has now saved `online`
    for process in (broker.process, bridge, daemon.process):  # no last will goes out
        kill_process(process)
    broker.start().start_bridge()
    observer.wait_for_payload(AVAILABILITY_TOPIC, "offline")

    daemon.config_path.write_text(daemon.config_path.read_text().replace('"robot"', '"a/b"'))
    daemon.start().send_events()
    observer.wait_for_payload("aed/a%2Fb/availability", "online")
    wait_until(lambda: observer.get_payloads("aed/a%2Fb/event/knock"))
    assert observer.get_payloads(AVAILABILITY_TOPIC)[-1] == "offline"


def test_tls_credentials_discovery_and_tracks(daemon):
    broker = Mosquitto(daemon).start()
    trust_ca = "--ca-file", broker.directory / "ca.crt"
    for arguments, host, password, cause in [
        (trust_ca, "127.0.0.1", "wrong", "Not authorized"),
        ((), "127.0.0.1", PASSWORD, "certificate verify failed"),
        (trust_ca, "localhost", PASSWORD, "Hostname mismatch"),
    ]:
        url = f"mqtts://{host}:{broker.tls_port}"
        bridge = broker.start_bridge(*arguments, url=url, password=password, stderr=subprocess.PIPE)
        error_output = bridge.communicate(timeout=60)[1]
        assert bridge.returncode == 2 and cause in error_output, error_output

    observer, credentials_path = broker.subscribe(), broker.directory / "credentials"
    credentials_path.write_text(f"{USERNAME}:{PASSWORD}\n")
    broker.start_bridge(
        *(*trust_ca, "--certificate", broker.directory / "client.pem"),
        *("--credentials", credentials_path),
        url=f"mqtts://127.0.0.1:{broker.mutual_tls_port}",
        password="the file takes precedence",
    )
    observer.wait_for_payload(AVAILABILITY_TOPIC, "online")
    daemon.send_track(track_id=7)
    daemon.send_events(label="hidden", end_reason="ignored")
    daemon.send_events(label="C# + 5%", other_labels={"a/b": 0.7})
    observer.wait_for_payload("aed/robot/active", '["C# + 5%", "a/b"]')
    assert [track["track_id"] for track in observer.get_json_payloads("aed/robot/track")] == [7]
    (event,) = observer.get_json_payloads("aed/robot/event/#")
    assert observer.get_json_payloads("aed/robot/event/C%23 %2B 5%25") == [event]
    assert observer.get_json_payloads("aed/robot/+/a%2Fb") == [event]

    late = broker.subscribe("late")  # it gets only what is retained
    wait_until(lambda: "C# + 5%" in str(late.get_payloads("homeassistant/#")))
    labels = {*daemon.control.status()["classes"], *ALARM_LABELS, "unknown", "C# + 5%", "a/b"}
    wait_until(lambda: len(late.get_payloads("homeassistant/#")) == len(labels) + 2)
    wait_until(lambda: late.get_payloads("aed/+/active") and late.get_payloads("aed/+/health"))
    wait_until(lambda: late.get_payloads(AVAILABILITY_TOPIC))
    states = get_entity_states({m.topic: m.payload.decode() for m in reversed(late.messages[:])})
    assert states.pop("Hearing") == "ON"
    assert states.pop("Hearing problem") in ("ON", "OFF")  # a loaded machine is `degraded`
    assert states == dict.fromkeys(labels, "OFF") | {"C# + 5%": "ON", "a/b": "ON"}

    kill_process(daemon.process)
    late.wait_for_payload(AVAILABILITY_TOPIC, "offline")
    states = get_entity_states({m.topic: m.payload.decode() for m in late.messages[:]})
    assert states.pop("Hearing") == "OFF" and set(states.values()) == {"unavailable"}


@given(st.text(st.characters(exclude_categories=["Cs"]), min_size=1, max_size=20))
@example("' }}{{ 6 * 7 }}{% raw %}\\\"")
def test_any_label_stays_text_in_topics_and_templates(label):
    level = escape_topic_level(label)
    assert level.isprintable() and not set(level) & set("+#/") and unquote(level) == label
    ((topic, payload),) = TOPICS.build_label_discovery(label).items()
    assert re.fullmatch(r"homeassistant/binary_sensor/[\w-]+/[\w-]+/config", topic, re.ASCII)
    config = json.loads(payload)
    assert render_sensor_state(config, json.dumps([label])) == "ON"
    assert render_sensor_state(config, json.dumps([label + "x"])) == "OFF"


def test_a_label_is_active_from_a_fresh_event_until_its_track_ends():
    def get_active_labels(item, now):
        retained.update(state.update(item, now))
        return json.loads(retained["aed/robot/active"])

    state, retained = RetainedState(TOPICS), {}
    track = make_scripted_message("track", 0, label="knock")
    assert get_active_labels(track, 0) == []  # only an early guess so far
    assert get_active_labels(make_event(time=time.time() - 3600), 0) == []
    assert get_active_labels(make_event(), 1) == ["knock"]
    assert get_active_labels(track, HOLD_S) == ["knock"]
    assert get_active_labels(make_health(), 1.9 * HOLD_S) == ["knock"]
    assert get_active_labels(make_health(), 2.1 * HOLD_S) == []
    steady = make_track(label="unknown", other_labels={"water": 0.8}, onset=900.0)
    assert get_active_labels(steady, 3 * HOLD_S) == ["water"]
    assert TOPICS.build_label_discovery("water").items() <= retained.items()


@pytest.mark.parametrize(
    ("health_state", "expected"),
    [
        ("ok", ("ON", "OFF", "ON")),
        ("degraded", ("ON", "ON", "ON")),
        ("no_audio", ("OFF", "ON", "unavailable")),
    ],
)
def test_no_entity_looks_healthy_after_the_daemon_or_the_bridge_dies(health_state, expected):
    state = RetainedState(TOPICS)
    retained = state.update(make_event(), 0) | state.update(make_health(state=health_state), 0)
    states = get_entity_states(retained)
    assert (states["Hearing"], states["Hearing problem"], states["knock"]) == expected
    last_will = {AVAILABILITY_TOPIC: "offline"}
    for changes in (last_will, state.update(Silent("", 3), 3)):
        assert get_entity_states(retained | changes) == {
            "Hearing": "OFF",
            "Hearing problem": "ON" if health_state == "no_audio" else "unavailable",
            "knock": "unavailable",
        }


def test_every_entity_expires_but_not_while_the_daemon_runs():
    state, publication_times = RetainedState(TOPICS), defaultdict(list)
    state.add_labels(["knock"])
    retained = state.update(make_health(), 0)
    for now in range(1, 600):
        for topic in state.update(make_health(), now):
            publication_times[topic].append(now)
    configs = [json.loads(retained[topic]) for topic in retained if topic.endswith("/config")]
    assert len(configs) == 3
    for config in configs:
        times = [0, *publication_times[config["state_topic"]], 600]
        assert {later - earlier for earlier, later in pairwise(times)} == {60}
        assert 120 < config["expire_after"] <= 180


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_credentials_are_read_as_editors_save_them(tmp_path, encoding):
    (path := tmp_path / "credentials").write_text(f"\r\n{USERNAME}:{PASSWORD}\r\n\r\n", encoding)
    broker = configure_broker("127.0.0.1", path)
    assert (broker.username, broker.password, broker.port) == (USERNAME, PASSWORD, 1883)
    assert PASSWORD not in repr(broker)


@pytest.mark.parametrize(
    ("url", "file_option", "cause"),
    [
        ("mqtt://user:secret@127.0.0.1", None, "no credentials"),
        ("http://127.0.0.1", None, "must be mqtt://"),
        ("mqtt://127.0.0.1:99999", None, "must be mqtt://"),
        ("mqtt://127.0.0.1", "credentials_path", "USERNAME:PASSWORD"),
        ("mqtt://127.0.0.1", "ca_path", "need TLS"),
        ("mqtts://127.0.0.1", "ca_path", "as a PEM file"),
        ("mqtts://127.0.0.1", "certificate_path", "as a PEM file"),
    ],
)
def test_invalid_broker_options_name_the_cause(tmp_path, url, file_option, cause):
    (path := tmp_path / "file").write_text("secret")
    with pytest.raises(ConfigurationError, match=cause) as error:
        configure_broker(url, **{file_option: path} if file_option else {})
    assert "secret" not in str(error.value)


@pytest.mark.parametrize("prefix", ["", "a/+", "#", "$SYS", "a\nb"])
def test_invalid_prefixes_are_refused(prefix):
    with pytest.raises(ConfigurationError, match="--prefix"):
        validate_prefix("--prefix", prefix)
