"""One robot's MQTT topics, and their Home Assistant discovery messages."""

import hashlib
import json
import re
from dataclasses import dataclass
from urllib.parse import quote

from aed_daemon import __version__
from aed_daemon.client import Event
from aed_daemon.errors import ConfigurationError

ONLINE, OFFLINE = "online", "offline"
# The sensors' state topics are published at least this often. Home Assistant expires a sensor that
# misses two, as when the broker restarts with `online` retained and the bridge is dead.
REFRESH_INTERVAL_S = 60
EXPIRY_S = 150


def escape_topic_level(text: str) -> str:
    """Percent-encodes what would be a wildcard, a separator or illegal in a topic."""
    return "".join(
        character
        if character.isprintable() and character not in "%+#/"
        else quote(character, safe="", errors="surrogatepass")
        for character in text
    )


def validate_prefix(option: str, prefix: str) -> str:
    prefix = prefix.rstrip("/")
    if not (prefix.isprintable() and re.fullmatch(r"[^+#$][^+#]{0,199}", prefix)):
        raise ConfigurationError(
            f"{option} must be 1 to 200 printable characters without +, # or a leading $,"
            f" got {prefix!r}"
        )
    return prefix


@dataclass(frozen=True)
class Topics:
    prefix: str
    discovery_prefix: str | None
    source: str

    @property
    def device_id(self) -> str:
        return _make_identifier(f"{self.prefix}/{self.source}")

    def get_topic(self, *levels: str) -> str:
        return "/".join([self.prefix, *map(escape_topic_level, (self.source, *levels))])

    def list_event_topics(self, event: Event) -> list[str]:
        """The filters `event/+` and `+/LABEL` each match an event at most once."""
        return [
            self.get_topic("event", event.label),
            *(self.get_topic("other_label", label) for label in event.other_labels),
        ]

    def build_label_discovery(self, label: str) -> dict[str, str]:
        """The retained messages, by topic, of a binary sensor that is on while `label` sounds."""
        literal = json.dumps(label, ensure_ascii=False)  # also a valid Jinja string literal
        return self._build_discovery(
            _make_identifier(label),
            name=label,
            device_class="sound",
            state_topic=self.get_topic("active"),
            value_template=f"{{{{ 'ON' if {literal} in value_json else 'OFF' }}}}",
            availability_topic=self.get_topic("availability"),
        )

    def build_health_discovery(self) -> dict[str, str]:
        """The same for a problem sensor, and for one that is off while nothing is heard."""
        availability_topic, health_topic = map(self.get_topic, ("availability", "health"))
        # `availability` is also offline without audio, which the problem sensor must still show.
        no_audio_template = (
            f"{{{{ '{ONLINE}' if value_json.state == 'no_audio' else '{OFFLINE}' }}}}"
        )
        return self._build_discovery(
            "hearing",
            name="Hearing",
            device_class="running",
            entity_category="diagnostic",
            state_topic=availability_topic,
            payload_on=ONLINE,
            payload_off=OFFLINE,
        ) | self._build_discovery(
            "problem",
            name="Hearing problem",
            device_class="problem",
            entity_category="diagnostic",
            state_topic=health_topic,
            value_template="{{ 'ON' if value_json.state in ('degraded', 'no_audio') else 'OFF' }}",
            json_attributes_topic=health_topic,
            availability_mode="any",
            availability=[
                {"topic": availability_topic},
                {"topic": health_topic, "value_template": no_audio_template},
            ],
        )

    def _build_discovery(self, object_id: str, **fields: object) -> dict[str, str]:
        if not self.discovery_prefix:
            return {}
        config = fields | {
            "expire_after": EXPIRY_S,
            "unique_id": f"{self.device_id}_{object_id}",
            "device": {"identifiers": [self.device_id], "name": self.source, "model": "aed-daemon"},
            "origin": {"name": "aed-daemon", "sw_version": __version__},
        }
        topic = f"{self.discovery_prefix}/binary_sensor/{self.device_id}/{object_id}/config"
        return {topic: json.dumps(config)}


def _make_identifier(text: str) -> str:
    """Discovery allows only [A-Za-z0-9_-]; the digest keeps different texts apart."""
    digest = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:8]
    return f"{re.sub(r'[^A-Za-z0-9]+', '_', text)[:40]}_{digest}"
