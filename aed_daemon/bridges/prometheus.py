"""Serves a daemon's events and health as Prometheus metrics."""

import logging
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import get_args

from prometheus_client import (
    CollectorRegistry,
    Histogram,
    Metric,
    disable_created_metrics,
    start_http_server,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from aed_daemon.client import (
    Event,
    Health,
    Lost,
    Message,
    Notice,
    Onset,
    Restarted,
    Robot,
    Subscriber,
    Track,
    Update,
)
from aed_daemon.client.position_store import PositionStore, get_position_after
from aed_daemon.errors import ConfigurationError
from aed_daemon.protocol.messages import HIDDEN_END_REASONS, ChannelState, HealthState

log = logging.getLogger(__name__)

LOAD_BUCKETS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 0.8, 1.0)
DELAY_BUCKETS_S = (0.01, 0.02, 0.03, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5, 1.0, 3.0)


class DaemonMetrics(Collector):
    """One thread calls `add_item`; the server's threads call `collect`, which reads snapshots."""

    def __init__(self, event_counts: dict[str, int]) -> None:
        self.event_counts = Counter(event_counts)
        self._health: Health | None = None  # None while the daemon is silent
        self._lost_count = self._restart_count = 0
        self._active_track_ids: set[int] = set()
        self._unlabelled_ids: set[int] = set()
        self._load = Histogram(
            "aed_load_ratio",
            "The daemon's share of one core, observed once a second.",
            buckets=LOAD_BUCKETS,
            registry=None,
        )
        self._delays = Histogram(
            "aed_delay_seconds",
            "Time from a sound's start until its onset or its first label reaches the bridge.",
            ["stage"],
            buckets=DELAY_BUCKETS_S,
            registry=None,
        )

    def add_item(self, item: Message | Notice) -> None:
        match item:
            case Onset():
                self._unlabelled_ids.add(item.id)
                self._observe_delay("onset", item)
            case Update() | Event():
                if item.id in self._unlabelled_ids:
                    self._unlabelled_ids.remove(item.id)
                    self._observe_delay("label", item)
                if isinstance(item, Event) and item.end_reason not in HIDDEN_END_REASONS:
                    self.event_counts.update(item.labels)
            case Track(active=True):
                self._active_track_ids.add(item.track_id)
            case Track():
                self._active_track_ids.discard(item.track_id)
            case Health():
                self._health = item
                self._load.observe(item.load)
            case Lost():
                self._lost_count += item.count
            case Notice():
                self._restart_count += isinstance(item, Restarted)
                self._health = None
                self._active_track_ids.clear()
                self._unlabelled_ids.clear()

    def collect(self) -> Iterator[Metric]:
        health = self._health
        yield GaugeMetricFamily("aed_up", "1 while the daemon publishes.", health is not None)
        yield _build_counters("aed_events", "Events by label.", "label", dict(self.event_counts))
        yield CounterMetricFamily(
            "aed_lost_events", "Events that the bridge could not fetch.", self._lost_count
        )
        yield CounterMetricFamily("aed_restarts", "Restarts of the daemon.", self._restart_count)
        yield GaugeMetricFamily(
            "aed_active_tracks", "Sources that are active now.", len(self._active_track_ids)
        )
        yield from self._load.collect()
        yield from self._delays.collect()
        if health:
            yield from _collect_health(health)

    def _observe_delay(self, stage: str, message: Onset | Update | Event) -> None:
        delay_s = message.stream_time - message.onset + message.age_s
        if math.isfinite(delay_s):  # the age is unknown after the clock has stepped back
            self._delays.labels(stage).observe(delay_s)


def _collect_health(health: Health) -> Iterator[Metric]:
    info = GaugeMetricFamily(
        "aed_info", "The robot and its model.", labels=["source", "model_name", "model_hash"]
    )
    info.add_metric([health.source, health.model_name or "", health.model_hash or ""], 1)
    states = GaugeMetricFamily("aed_state", "1 for the daemon's state.", labels=["state"])
    for state in get_args(HealthState):
        states.add_metric([state], state == health.state)
    levels = GaugeMetricFamily(
        "aed_channel_level_dbfs", "Each microphone's level, if it has a signal.", labels=["channel"]
    )
    faults = GaugeMetricFamily(
        "aed_channel_state", "1 for each microphone's state.", labels=["channel", "state"]
    )
    for channel, level_db, channel_state in zip(
        health.channels, health.levels_db, health.channel_states, strict=True
    ):
        if level_db is not None:
            levels.add_metric([str(channel)], level_db)
        for state in get_args(ChannelState):
            faults.add_metric([str(channel), state], state == channel_state)
    yield from (info, states, levels, faults)
    yield GaugeMetricFamily("aed_muted", "1 while a mute command is in force.", health.muted)
    yield CounterMetricFamily("aed_lost_frames", "Audio frames lost.", health.lost_frames)
    yield CounterMetricFamily("aed_gaps", "Gaps in the audio.", health.gaps)
    yield _build_counters(
        "aed_rejections", "Onsets rejected by each rule.", "rule", health.rejection_counts
    )


def _build_counters(name: str, help_text: str, label: str, counts: dict[str, int]) -> Metric:
    family = CounterMetricFamily(name, help_text, labels=[label])
    for value, count in counts.items():
        family.add_metric([value], count)
    return family


def serve_metrics(robot: Robot, fetch_labels: Callable[[], list[str]], address: str) -> None:
    """Until interrupted. Event counts are stored with the position, so a restart keeps them."""
    host, port = _parse_address(address)
    store = PositionStore("prometheus", robot.endpoint, address)
    with closing(store), Subscriber(robot, hidden=(), after=store.position) as subscriber:
        metrics, registry, model_key = DaemonMetrics(store.state), CollectorRegistry(), None
        registry.register(metrics)
        disable_created_metrics()  # type: ignore[no-untyped-call]
        try:
            start_http_server(port, host, registry)
        except OSError as error:
            raise ConfigurationError(
                f"cannot listen on {address}: {error.strerror}; choose another --listen"
            ) from error
        log.info("serving http://%s/metrics", address)
        for item in subscriber:
            if isinstance(item, Notice):
                log.warning("%s", item)
            elif isinstance(item, Health) and model_key != (item.run, item.model_hash):
                model_key = item.run, item.model_hash
                # increase() misses a counter's first event unless it was scraped at zero.
                metrics.event_counts.update(dict.fromkeys(fetch_labels(), 0))
            metrics.add_item(item)
            store.advance_position(get_position_after(item), metrics.event_counts)


def _parse_address(address: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:([\w-]+(?:\.[\w-]+)*)|\[([\w:.%]+)\]):(\d{1,5})", address, re.ASCII)
    if not (match and 0 < int(match[3]) < 65_536):
        raise ConfigurationError(f"--listen must be HOST:PORT, as in 0.0.0.0:9556, got {address!r}")
    return match[1] or match[2], int(match[3])
