"""The payloads of the retained topics, as the daemon's messages determine them. No I/O."""

import json
from collections.abc import Iterable

from aed_daemon.bridges.mqtt.topics import OFFLINE, ONLINE, REFRESH_INTERVAL_S, Topics
from aed_daemon.client import Event, Health, Message, Notice, Silent, Track
from aed_daemon.protocol.messages import UNKNOWN_LABEL

# A label stays active this long after its event, or after the last message of its track.
HOLD_S = 5.0
# An older event, fetched after an outage, is published but must not trigger an automation.
MAX_EVENT_AGE_S = 30.0
# A shorter track's labels are provisional, so they only prolong what an event began. A longer one
# can be a steady source, whose labels change without an event.
MIN_TRACK_DURATION_S = 5.0


class RetainedState:
    """One instance lasts one connection, since a restarted broker may have retained nothing."""

    def __init__(self, topics: Topics) -> None:
        self._topics = topics
        self._published: dict[str, str] = {}
        self._pending = topics.build_health_discovery()
        self._label_deadlines: dict[str, float] = {}
        self._health_key: object = None

    def add_labels(self, labels: Iterable[str]) -> None:
        for label in labels:
            self._pending |= self._topics.build_label_discovery(label)

    def update(self, item: Message | Notice, now: float) -> dict[str, str]:
        """Returns the changed or due payloads by topic. `now` is in monotonic seconds."""
        pending, get_topic = self._pending, self._topics.get_topic
        deadlines = {label: end for label, end in self._label_deadlines.items() if end > now}
        match item:
            case Event():
                self.add_labels(item.labels)
                if item.age_s <= MAX_EVENT_AGE_S:
                    deadlines |= dict.fromkeys(item.labels, now + HOLD_S)
            case Track(active=True):
                labels = deadlines.keys() & item.labels
                if item.stream_time - item.onset >= MIN_TRACK_DURATION_S:
                    labels |= {*item.labels} - {UNKNOWN_LABEL}
                self.add_labels(labels - deadlines.keys())
                deadlines |= dict.fromkeys(labels, now + HOLD_S)
            case Health():
                interval_index = now // REFRESH_INTERVAL_S
                key = item.run, item.summary, item.muted, item.model_hash, interval_index
                if key != self._health_key:
                    self._health_key = key
                    pending[get_topic("health")] = json.dumps(item.to_wire())
                    for name in ("active", "availability"):
                        self._published.pop(get_topic(name), None)
                pending[get_topic("availability")] = OFFLINE if item.state == "no_audio" else ONLINE
            case Silent():
                pending[get_topic("availability")] = OFFLINE
                deadlines.clear()
        # First, so that a stale list is replaced before the sensors become available.
        pending = {get_topic("active"): json.dumps(sorted(deadlines))} | pending
        changes = {
            topic: text for topic, text in pending.items() if self._published.get(topic) != text
        }
        self._published |= changes
        self._pending, self._label_deadlines = {}, deadlines
        return changes
