"""The client library for robot programs. It needs pyzmq and msgpack, and loads no numpy.

from aed_daemon.client import Subscriber

with Subscriber() as subscriber:
    for knock in subscriber.events("knock", max_age_s=2):
        print("turn to", knock.azimuth_deg)
"""

from aed_daemon.client.control import AsyncControl, Control
from aed_daemon.client.event_audio import (
    AsyncAudioSubscriber,
    AsyncFocusSubscriber,
    AudioSubscriber,
    FocusSubscriber,
    fetch_audio,
    fetch_audio_async,
)
from aed_daemon.client.notices import Lost, Notice, Restarted, Silent
from aed_daemon.client.robot import Robot
from aed_daemon.client.subscriber import AsyncSubscriber, Subscriber
from aed_daemon.errors import (
    AccessDeniedError,
    ConfigurationError,
    DaemonUnavailableError,
    ModelError,
    RequestError,
    StorageError,
    UserError,
)
from aed_daemon.protocol.audio_chunk import AudioChunk, FocusChunk
from aed_daemon.protocol.history_query import Position, Query
from aed_daemon.protocol.messages import Event, Health, Message, Onset, Track, Update

__all__ = [
    "AccessDeniedError",
    "AsyncAudioSubscriber",
    "AsyncControl",
    "AsyncFocusSubscriber",
    "AsyncSubscriber",
    "AudioChunk",
    "AudioSubscriber",
    "ConfigurationError",
    "Control",
    "DaemonUnavailableError",
    "Event",
    "FocusChunk",
    "FocusSubscriber",
    "Health",
    "Lost",
    "Message",
    "ModelError",
    "Notice",
    "Onset",
    "Position",
    "Query",
    "RequestError",
    "Restarted",
    "Robot",
    "Silent",
    "StorageError",
    "Subscriber",
    "Track",
    "Update",
    "UserError",
    "fetch_audio",
    "fetch_audio_async",
]
