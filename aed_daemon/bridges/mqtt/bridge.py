"""Forwards a daemon's messages to an MQTT broker, each event at least once."""

import asyncio
import json
import logging
import ssl
import time
from collections.abc import Callable
from contextlib import closing, suppress

import aiomqtt
from aiomqtt.exceptions import MqttConnectError

from aed_daemon.bridges.mqtt.broker import Broker
from aed_daemon.bridges.mqtt.retained_state import RetainedState
from aed_daemon.bridges.mqtt.topics import OFFLINE, Topics
from aed_daemon.client import (
    AsyncSubscriber,
    Event,
    Health,
    Message,
    Notice,
    Position,
    Robot,
    Track,
)
from aed_daemon.client.position_store import PositionStore, get_position_after
from aed_daemon.errors import ConfigurationError

log = logging.getLogger(__name__)

MIN_RETRY_DELAY_S, MAX_RETRY_DELAY_S = 0.25, 5.0
SHUTDOWN_TIMEOUT_S = 1.0
CREDENTIAL_REFUSALS = ("Bad user name or password", "Not authorized")


class MqttBridge:
    def __init__(
        self,
        robot: Robot,
        fetch_labels: Callable[[], list[str]],
        broker: Broker,
        prefix: str,
        discovery_prefix: str | None,
    ) -> None:
        self._robot, self._fetch_labels, self._broker = robot, fetch_labels, broker
        self._prefixes = prefix, discovery_prefix
        self._store = PositionStore("mqtt", robot.endpoint, f"{broker} {prefix}")
        # With the stored name, `offline` can replace a stale `online` while the daemon is down.
        self._source: str = self._store.state.get("source", "")
        self._connection_count = self._failure_count = 0

    async def run(self) -> None:
        """Until cancelled. Nothing is queued during an outage: the daemon's journal has it."""
        with closing(self._store):
            while True:
                async with AsyncSubscriber(self._robot, after=self._store.position) as subscriber:
                    try:
                        await self._run_connection(subscriber)
                    except* aiomqtt.MqttError as errors:
                        self._report_failure(errors.exceptions[0])
                delay_s = MIN_RETRY_DELAY_S * self._failure_count
                await asyncio.sleep(min(delay_s, MAX_RETRY_DELAY_S))

    async def _run_connection(self, subscriber: AsyncSubscriber) -> None:
        """Returns if the robot's name changes, since the last will's topic holds it."""
        first_message = None if self._source else await self._receive_first_message(subscriber)
        topics = Topics(*self._prefixes, self._source)
        will = aiomqtt.Will(topics.get_topic("availability"), OFFLINE, qos=1, retain=True)
        async with self._broker.create_client(topics.device_id, will) as client:
            log.info("publishing to %s under %s", self._broker, topics.get_topic())
            self._connection_count += 1
            self._failure_count = 0
            try:
                async with asyncio.TaskGroup() as tasks:
                    watcher = tasks.create_task(_watch_connection(client))
                    await self._forward_messages(first_message, subscriber, client, topics)
                    watcher.cancel()
            finally:  # a broker discards the will after an orderly disconnect
                with suppress(aiomqtt.MqttError):
                    await client.publish(
                        will.topic, OFFLINE, qos=1, retain=True, timeout=SHUTDOWN_TIMEOUT_S
                    )

    async def _receive_first_message(self, subscriber: AsyncSubscriber) -> Message:
        """At the first start: stores the name and the position, in case the broker is down."""
        while not (position := get_position_after(item := await subscriber.receive())):
            if isinstance(item, Notice):
                log.warning("%s", item)
        assert isinstance(item, Message)
        self._source = item.source
        self._store_position(position._replace(seq=position.seq - isinstance(item, Event)))
        return item

    async def _forward_messages(
        self,
        first_message: Message | None,
        subscriber: AsyncSubscriber,
        client: aiomqtt.Client,
        topics: Topics,
    ) -> None:
        retained, model_key = RetainedState(topics), None
        item = first_message or await subscriber.receive()
        while isinstance(item, Notice) or item.source == topics.source:
            match item:
                case Event():  # returns when the broker has acknowledged it
                    for topic in topics.list_event_topics(item):
                        await client.publish(topic, json.dumps(item.to_wire()), qos=1)
                case Track():
                    await client.publish(topics.get_topic("track"), json.dumps(item.to_wire()))
                case Health() if model_key != (item.run, item.model_hash):
                    model_key = item.run, item.model_hash
                    retained.add_labels(await asyncio.to_thread(self._fetch_labels))
                case Notice():
                    log.warning("%s", item)
            self._store_position(get_position_after(item))
            for topic, payload in retained.update(item, time.monotonic()).items():
                await client.publish(topic, payload, qos=1, retain=True)
            item = await subscriber.receive()
        self._source = item.source

    def _store_position(self, position: Position | None) -> None:
        self._store.advance_position(position, {"source": self._source})

    def _report_failure(self, error: BaseException) -> None:
        """A refusal ends a bridge that has never connected. Anything else is retried."""
        is_refused = isinstance(error.__context__, ssl.SSLCertVerificationError) or (
            isinstance(error, MqttConnectError) and str(error.rc) in CREDENTIAL_REFUSALS
        )
        if is_refused and not self._connection_count:
            raise ConfigurationError(
                f"cannot connect to the broker at {self._broker}: {error};"
                " check the credentials and --ca-file"
            )
        if not self._failure_count:
            log.warning("no connection to the broker at %s: %s; retrying", self._broker, error)
        self._failure_count += 1


async def _watch_connection(client: aiomqtt.Client) -> None:
    """Raises MqttError as soon as the connection drops, also while there is nothing to publish."""
    async for _ in client.messages:
        pass
