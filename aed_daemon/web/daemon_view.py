"""The page's queries about one daemon. Pages poll, so nothing queues for a slow one."""

from dataclasses import replace
from typing import Annotated

import numpy as np
from msgspec import Meta

from aed_daemon.array_types import FloatArray
from aed_daemon.classification.published_labels import list_published_labels
from aed_daemon.enrollment.controller import EnrollmentController
from aed_daemon.enrollment.example_store import make_event_key
from aed_daemon.protocol.messages import ClassifiedMessage, Event, Message, SoundMessage, Track
from aed_daemon.service.command_registry import CommandRegistry, Reply, Request
from aed_daemon.service.daemon import Daemon
from aed_daemon.storage.clip_archive import make_clip_key
from aed_daemon.web.event_log import EventLog, HistoryRequest, OverviewRequest, WireEvent
from aed_daemon.web.event_playback import ClipRequest, ClipStore, EventPlayback
from aed_daemon.web.spectrogram import KNEE_HZ, ROW_COUNT, compute_latest_columns

FRAMES_PER_COLUMN = 4
# Bounds the time that one reply takes from the event loop: about 2 s of audio.
MAX_REPLY_FRAMES = 384
# The spectrogram is quantized to one byte per cell.
MIN_LEVEL_DB, QUANTIZATION_STEP_DB = -150.0, 0.6
# The byte value of the multiscale energy at the detection threshold.
THRESHOLD_BYTE = 128
# Live input that is further behind the microphone than this is reported as stalled.
MAX_INPUT_LAG_S = 2.0


class UpdatesRequest(Request, frozen=True):
    """How much a page has already received."""

    run: str = ""
    column: Annotated[int, Meta(ge=0, le=2**50)] = 0  # counts within `run`
    event_count: Annotated[int, Meta(ge=0)] = 0


class DaemonView:
    def __init__(
        self,
        daemon: Daemon,
        enrollment: EnrollmentController | None,
        note: str | None,
        clips: ClipStore | None = None,
    ) -> None:
        self.daemon, self._enrollment, self._note = daemon, enrollment, note
        self.event_log = EventLog()
        self._open_events: dict[int, SoundMessage] = {}
        self._active_tracks: dict[int, Track] = {}
        # By track id: the events that ended as `background` while their source continues.
        self._steady_events: dict[int, list[WireEvent]] = {}
        self.queries = CommandRegistry()
        self.queries.register_command("updates", UpdatesRequest, self._get_updates)
        self.queries.register_command("history", HistoryRequest, self._query_history)
        self.queries.register_command("overview", OverviewRequest, self._count_events)
        playback = EventPlayback(daemon, clips)
        self.queries.register_command("clip", ClipRequest, playback.handle_request)
        daemon.message_observers.append(self._on_message)

    def _on_message(self, message: Message, _decision: object) -> None:
        if isinstance(message, ClassifiedMessage):
            self._relabel_track(message)
        match message:
            case Event():
                self.event_log.append_event(wire := self._serialize_event(message))
                self._open_events.pop(message.id, None)
                if message.end_reason == "background" and message.track_id in self._active_tracks:
                    self._steady_events.setdefault(message.track_id, []).append(wire)
            case SoundMessage():
                self._open_events[message.id] = message
            case Track(active=True):
                self._active_tracks[message.track_id] = message
            case Track():
                self._active_tracks.pop(message.track_id, None)
                for wire in self._steady_events.pop(message.track_id, []):
                    self.event_log.amend_event(wire, track_offset=message.stream_time)

    def _relabel_track(self, message: ClassifiedMessage) -> None:
        """The track's own next message, which carries the label, can be a second later."""
        if message.track_id in self._active_tracks:
            self._active_tracks[message.track_id] = replace(
                self._active_tracks[message.track_id],
                label=message.label,
                confidence=message.confidence,
                other_labels=message.other_labels,
            )

    def _serialize_event(self, event: Event) -> WireEvent:
        return event.to_wire()

    async def _query_history(self, request: HistoryRequest) -> Reply:
        history = await self.event_log.query_history(request, self.daemon.journal)
        events = [
            event
            | {
                "example_key": make_event_key(event["time"], event["run"], event["id"]),
                "has_clip": make_clip_key(event["run"], event["id"]) in (self.daemon.clips or ()),
            }
            for event in history["events"]
        ]
        return history | {"events": events, "labels": list_published_labels(self.daemon.model)}

    async def _count_events(self, request: OverviewRequest) -> Reply:
        return await self.event_log.count_events(request, self.daemon.journal)

    def _get_updates(self, request: UpdatesRequest) -> Reply:
        daemon, enrollment, run_id = self.daemon, self._enrollment, self.daemon.stamper.run_id
        return {
            "run": run_id,
            "note": self._note,
            "health": replace(daemon.last_health, source=daemon.stamper.source).to_wire(),
            "muted_s": daemon.get_hint_remaining_s("mute"),
            "unmuted_labels": daemon.unmuted_labels,
            "moving_s": daemon.get_hint_remaining_s("moving"),
            "is_stalled": daemon.source.is_live
            and (daemon.lag_s > MAX_INPUT_LAG_S or not daemon.is_responsive),
            "has_geometry": daemon.settings.array.positions is not None,
            "tracks": [track.to_wire() for track in self._active_tracks.values()],
            "open_events": [message.to_wire() for message in self._open_events.values()],
            "events": self.event_log.get_events_since(request.event_count),
            "event_count": self.event_log.total_count,
            "enrollment": enrollment
            and {
                "revision": enrollment.revisions.revision,
                "cached_event_ids": list(enrollment.recent_cache.examples),
            },
            "columns": self._serialize_columns(request.column if request.run == run_id else 0),
        }

    def _serialize_columns(self, first_column: int) -> Reply:
        columns = compute_latest_columns(
            self.daemon.pipeline, first_column, FRAMES_PER_COLUMN, MAX_REPLY_FRAMES
        )
        return {
            "first": columns.first,
            "stop": columns.stop,
            "column_s": columns.column_s,
            "row_count": ROW_COUNT,
            "scale_count": columns.multiscale_energy.shape[1],
            "max_frequency_hz": columns.max_frequency_hz,
            "knee_hz": KNEE_HZ,
            "step_db": QUANTIZATION_STEP_DB,
            "power": _quantize_to_bytes((columns.power_db - MIN_LEVEL_DB) / QUANTIZATION_STEP_DB),
            "energy": _quantize_to_bytes(columns.multiscale_energy * THRESHOLD_BYTE),
        }


def _quantize_to_bytes(values: FloatArray) -> bytes:
    return values.clip(0, 255).astype(np.uint8).tobytes()
