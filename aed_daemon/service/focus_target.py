"""The `focus` command, and where its target is from one block to the next."""

from collections.abc import Callable
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta

from aed_daemon.array_types import FloatArray
from aed_daemon.classification.class_names import IGNORE_CLASS
from aed_daemon.classification.model import Model
from aed_daemon.config.schema import Degrees, Settings
from aed_daemon.errors import UserError
from aed_daemon.events.source_state import SourceState
from aed_daemon.frontend.pose_buffer import Quaternion
from aed_daemon.frontend.stft_buffer import StftBuffer
from aed_daemon.protocol.messages import SPEECH_LABEL, ClassifiedMessage, Message, Track
from aed_daemon.service.command_registry import CommandRegistry, Reply, Request
from aed_daemon.spatial.array_geometry import compute_azimuths_deg, make_unit_vectors, wrap_degrees

# A source within this azimuth of the target's last one is the target.
MAX_TARGET_ANGLE_DEG = 20.0
# The talkers and tracks that can be selected are the most recent ones, up to this count of each.
MAX_SIGHTING_COUNT = 256

Identifier = Annotated[int, Meta(ge=1, lt=1 << 62)]


class FocusRequest(Request, frozen=True, omit_defaults=True):
    """With no argument, it ends the stream."""

    talker_id: Identifier | None = None
    track_id: Identifier | None = None
    azimuth_deg: Degrees | None = None
    world_azimuth_deg: Degrees | None = None


class FocusCommand:
    """Holds the selection. `check_request` refuses one by raising UserError."""

    def __init__(
        self, commands: CommandRegistry, check_request: Callable[[FocusRequest], None]
    ) -> None:
        self.request: FocusRequest | None = None
        self.check_request = check_request
        commands.register_command("focus", FocusRequest, self._handle_focus)

    def describe_selection(self) -> Reply:
        return {"focus": msgspec.to_builtins(self.request)}

    def _handle_focus(self, request: FocusRequest) -> Reply:
        if len(arguments := msgspec.to_builtins(request)) > 1:
            raise UserError(f"focus takes one target, got {' and '.join(arguments)}")
        if arguments:
            self.check_request(request)
        self.request = request if arguments else None
        return self.describe_selection()


def check_focus_settings(request: FocusRequest, settings: Settings, model: Model) -> None:
    if not settings.event_audio.enabled:
        raise UserError("focus gives audio, so it needs [event_audio] enabled = true and a restart")
    if may_ignore_speech(settings, model):
        raise UserError(
            f"focus cannot wait for labels, so it is refused while `{SPEECH_LABEL}` is ignored or"
            f" the model has an `{IGNORE_CLASS}` class"
        )
    if not (request.talker_id or request.track_id or settings.array.positions):
        raise UserError("the array has no direction to focus on; set [array] positions")


def may_ignore_speech(settings: Settings, model: Model) -> bool:
    return SPEECH_LABEL in settings.ignore.classes or IGNORE_CLASS in model.example_counts


def is_among(source: SourceState, sources: list[SourceState]) -> bool:
    """By identity, since arrays have no truth value."""
    return any(source is other for other in sources)


class Sightings:
    """The newest published message of each talker and of each track."""

    def __init__(self) -> None:
        self.talkers: dict[int, ClassifiedMessage | Track] = {}
        self.tracks: dict[int, ClassifiedMessage | Track] = {}

    def add_message(self, message: Message) -> None:
        if isinstance(message, ClassifiedMessage | Track):
            for table, key in (self.talkers, message.talker_id), (self.tracks, message.track_id):
                if key is not None:
                    table.pop(key, None)
                    table[key] = message
                    if len(table) > MAX_SIGHTING_COUNT:
                        del table[next(iter(table))]

    def find_message(self, request: FocusRequest) -> ClassifiedMessage | Track | None:
        return self.talkers.get(request.talker_id or -1) or self.tracks.get(request.track_id or -1)

    def get_talker_id(self, track_id: int | None) -> int | None:
        message = self.tracks.get(track_id or -1)
        return message.talker_id if message else None


class FocusTarget:
    """While its source is silent, it keeps that source's last direction in the world."""

    def __init__(self, request: FocusRequest, sightings: Sightings) -> None:
        self.request, self._sightings = request, sightings
        self.direction: FloatArray | None = None  # relative to the array
        self._world_direction: FloatArray | None = None
        self._frame_change: Quaternion = ()
        if request.azimuth_deg is not None:
            self.direction = make_unit_vectors(request.azimuth_deg, 0.0)

    def select_sources(self, buffer: StftBuffer, sources: list[SourceState]) -> list[SourceState]:
        """Updates `direction`, and returns those of `sources` that are the target."""
        request, now = self.request, buffer.frame_count
        message = self._sightings.find_message(request)
        orientation = buffer.get_orientation(now, now)
        frame_change = buffer.poses.get_frame_change(buffer.get_frame_time(now))
        if frame_change != self._frame_change and request.world_azimuth_deg is None:
            self._frame_change, self._world_direction = frame_change, None
        if self.direction is None:
            self.direction = self._find_first_direction(orientation, message)
        elif orientation is not None and self._world_direction is not None:
            self.direction = orientation.T @ self._world_direction
        selected = [
            source
            for source in sources
            if message and message.track_id and source.track_id == message.track_id
            if self._may_be_talker(source)
        ]
        if selected and selected[0].direction is not None:
            self.direction, self._world_direction = selected[0].direction, None
        if self._world_direction is None and not (orientation is None or self.direction is None):
            self._world_direction = orientation @ self.direction
        return selected + [
            source
            for source in sources
            if not is_among(source, selected)
            if self.is_near(source) and self._may_be_talker(source)
        ]

    def _find_first_direction(
        self, orientation: FloatArray | None, message: ClassifiedMessage | Track | None
    ) -> FloatArray | None:
        world_deg = message.world_azimuth_deg if message else self.request.world_azimuth_deg
        if orientation is not None and world_deg is not None:
            elevation_deg = message.world_elevation_deg if message else None
            return np.asarray(orientation.T @ make_unit_vectors(world_deg, elevation_deg or 0.0))
        if message and message.azimuth_deg is not None:
            return make_unit_vectors(message.azimuth_deg, message.elevation_deg or 0.0)
        return None

    def _may_be_talker(self, source: SourceState) -> bool:
        talker_id = self._sightings.get_talker_id(source.track_id)
        return self.request.talker_id is None or talker_id in (None, self.request.talker_id)

    def is_near(self, source: SourceState) -> bool:
        if self.direction is None or source.direction is None:
            return False
        first_deg, second_deg = compute_azimuths_deg(np.array([source.direction, self.direction]))
        return bool(abs(wrap_degrees(first_deg - second_deg)) < MAX_TARGET_ANGLE_DEG)
