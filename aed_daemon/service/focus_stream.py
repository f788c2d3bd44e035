"""The focus stream: the beamformer's output, less what mutes and `[ignore]` hide."""

import asyncio
import math

import numpy as np

from aed_daemon.array_types import FloatArray
from aed_daemon.dsp.endpointer import HANGOVER_S
from aed_daemon.errors import UserError
from aed_daemon.events.decision import Decision
from aed_daemon.events.source_state import SourceState
from aed_daemon.protocol.audio_chunk import FocusChunk
from aed_daemon.protocol.messages import SPEECH_LABEL, Event, Message, Update
from aed_daemon.service.audio_redaction import RAMP_S
from aed_daemon.service.audio_server import AudioServer
from aed_daemon.service.daemon import Daemon
from aed_daemon.service.focus_target import (
    FocusCommand,
    FocusRequest,
    FocusTarget,
    Sightings,
    check_focus_settings,
    is_among,
    may_ignore_speech,
)
from aed_daemon.spatial.array_rotation import compute_world_fields
from aed_daemon.spatial.focus_beamformer import HOP_RATE_HZ, HOP_SAMPLES, FocusBeamformer
from aed_daemon.spatial.mask_beamformer import SAMPLE_RATE


class FocusStream:
    """A daemon's observer. It computes nothing without both a selection and a subscriber."""

    def __init__(self, daemon: Daemon, server: AudioServer, command: FocusCommand) -> None:
        self._daemon, self._server, self._command = daemon, server, command
        self._sightings = Sightings()
        self._updates: dict[int, Update] = {}  # the newest of each open event, by id
        self._target: FocusTarget | None = None
        self._beamformer: FocusBeamformer | None = None
        self._beamformer_key: tuple[object, ...] = ()
        self._next_sample = 0  # in the STFT buffer, which leaves out gaps
        self._sample_index: int | None = None  # of the next chunk; None before the first
        # In stream time: the end of the utterance, and of the audio that must be silent.
        self._active_until_s = self._hidden_until_s = -math.inf
        if daemon.source.is_live:  # A replay's talkers and tracks may be selected in advance.
            command.check_request = self._check_request
        daemon.message_observers.append(self._on_message)
        daemon.block_observers.append(self._on_block)

    async def run(self, _: Daemon) -> None:
        """A background task, which ends the stream with the daemon."""
        try:
            await asyncio.Future()
        finally:
            self.end_stream()

    def _check_request(self, request: FocusRequest) -> None:
        daemon, buffer = self._daemon, self._daemon.pipeline.frontend.buffer
        check_focus_settings(request, daemon.settings, daemon.model)
        if (number := request.talker_id or request.track_id) and not self._sightings.find_message(
            request
        ):
            kind = "talker" if request.talker_id else "track"
            raise UserError(
                f"there is no recent {kind} {number}; `aed listen --json` shows the ids"
            )
        has_pose = buffer.get_orientation(buffer.frame_count, buffer.frame_count) is not None
        if request.world_azimuth_deg is not None and not has_pose:
            raise UserError("a world azimuth needs the robot's poses, and there is no recent one")
        if (sample_rate := daemon.source.sample_rate) % HOP_RATE_HZ:
            raise UserError(
                f"focus needs a multiple of {HOP_RATE_HZ} as [audio] rate, got {sample_rate}"
            )

    def _on_message(self, message: Message, _: Decision | None) -> None:
        self._sightings.add_message(message)
        if isinstance(message, Update):
            self._updates[message.id] = message
        elif isinstance(message, Event):
            self._updates.pop(message.id, None)

    def _on_block(self, block: FloatArray, _first_sample: int) -> None:
        daemon, request = self._daemon, self._command.request
        if not request:
            self._target = None
            return self.end_stream()
        if not self._target or self._target.request is not request:
            self._target, self._active_until_s = FocusTarget(request, self._sightings), -math.inf
        pipeline, sources = daemon.pipeline, daemon.pipeline.events.list_sources()
        own_sources = self._target.select_sources(pipeline.frontend.buffer, sources)
        self._update_redaction(sources, own_sources, len(block) / daemon.source.sample_rate)
        if self._server.has_focus_subscribers:
            self._process_audio(self._target, sources, own_sources)
        else:
            self.end_stream()
        return None

    def _update_redaction(
        self, sources: list[SourceState], own_sources: list[SourceState], block_s: float
    ) -> None:
        """A hidden sound from elsewhere is only attenuated, so it passes only under the target."""
        daemon, pipeline = self._daemon, self._daemon.pipeline
        assert self._target
        own_events = [source for source in own_sources if source.event_id]
        events = own_events or [source for source in sources if source.event_id is not None]
        mute, ignore = pipeline.events.mutes.newest, daemon.settings.ignore
        is_muted = pipeline.frontend.buffer.frame_count - 1 in mute.frames
        if (
            (is_muted and SPEECH_LABEL not in mute.labels)
            or may_ignore_speech(daemon.settings, daemon.model)
            or self._is_in_ignored_sector(self._target.direction)
            or any(map(self._is_hidden, events))
            # An ignored event may have begun and ended within so long a block.
            or (block_s > HANGOVER_S and ignore != type(ignore)())
        ):
            self._hidden_until_s = pipeline.stream_time
        elif own_events:
            self._extend_utterance(max(source.stop_s for source in own_events))

    def _extend_utterance(self, stop_s: float) -> None:
        stop_s += self._daemon.settings.event_audio.max_pause_s
        self._active_until_s = max(self._active_until_s, stop_s)

    def _is_hidden(self, event: SourceState) -> bool:
        """Before its first update, an event may match any rule of classes or levels."""
        ignore = self._daemon.settings.ignore
        mute_labels = self._daemon.pipeline.events.mutes.find_labels(event.onset_s)
        if (mute_labels and SPEECH_LABEL not in mute_labels) or self._is_in_ignored_sector(
            event.direction
        ):
            return True
        if update := self._updates.get(event.event_id or 0):
            return ignore.matches_message(update, update.snr_db)
        has_level_rule = (ignore.min_level_db, ignore.min_snr_db) != (None, None)
        has_sectors = bool(ignore.sectors_deg or ignore.world_sectors_deg)
        return bool(ignore.classes) or has_level_rule or (has_sectors and event.direction is None)

    def _is_in_ignored_sector(self, direction: FloatArray | None) -> bool:
        ignore = self._daemon.settings.ignore
        has_sectors = bool(ignore.sectors_deg or ignore.world_sectors_deg)
        return has_sectors and ignore.matches_direction(*self._get_azimuths_deg(direction))

    def _get_azimuths_deg(self, direction: FloatArray | None) -> tuple[float | None, float | None]:
        """Relative to the array, and in the world."""
        pipeline = self._daemon.pipeline
        azimuth_deg, elevation_deg, _ = pipeline.events.registry.tracks.compute_angles(direction)
        now = pipeline.frontend.buffer.frame_count
        orientation = pipeline.frontend.buffer.get_orientation(now, now)
        return azimuth_deg, compute_world_fields(azimuth_deg, elevation_deg, orientation)[
            "world_azimuth_deg"
        ]

    def _process_audio(
        self, target: FocusTarget, sources: list[SourceState], own_sources: list[SourceState]
    ) -> None:
        """Publishes a chunk for each complete hop."""
        daemon, pipeline = self._daemon, self._daemon.pipeline
        buffer, geometry = pipeline.frontend.buffer, pipeline.events.registry.tracks.geometry
        if not (interference := pipeline.noise.interference):
            return
        channels, sample_rate = interference.stationary.channels, buffer.stft.sample_rate
        if geometry and len(geometry.positions) != len(channels):
            geometry = None  # until the spatial stage has followed a change of the channels
        lost_sample_count = buffer.sample_count - buffer.written_samples
        key = lost_sample_count, geometry, channels.tolist()
        if not self._beamformer or key != self._beamformer_key:
            if not self._beamformer or lost_sample_count != self._beamformer_key[0]:
                hop_samples = sample_rate // HOP_RATE_HZ
                self._next_sample = buffer.written_samples + -buffer.sample_count % hop_samples
            self._beamformer, self._beamformer_key = (
                FocusBeamformer(sample_rate, len(channels), geometry),
                key,
            )
        hop_samples = self._beamformer.hop_samples
        other_sources = [source for source in sources if not is_among(source, own_sources)]
        others = [source.direction for source in other_sources if source.direction is not None]
        is_displaced = any(map(target.is_near, other_sources))  # by another talker
        # A track is more precise than a direction that was typed, or held during a turn.
        directions = (source.direction for source in own_sources if source.direction is not None)
        direction = next(directions, target.direction)
        stop_s = max(
            (source.stop_s for source in own_sources if source.event_id), default=-math.inf
        )
        while (stop := self._next_sample + hop_samples) <= buffer.written_samples:
            start_s = (self._next_sample + lost_sample_count - hop_samples) / sample_rate
            samples = self._beamformer.process_hop(
                buffer.get_samples(self._next_sample, stop)[channels],
                direction,
                others,
                interference.total.psd[channels].sum(axis=0),
                is_sounding=start_s < stop_s + HANGOVER_S / 2,
            )
            is_public = start_s > self._hidden_until_s
            if self._beamformer.has_detected_target and is_public and not is_displaced:
                self._extend_utterance(start_s + 2 / HOP_RATE_HZ)
            is_found = direction is not None or not geometry
            self._publish_chunk(start_s, samples * is_found, own_sources, direction)
            self._next_sample = stop
        daemon.block_deadline_s = (stop + lost_sample_count) / sample_rate

    def _publish_chunk(
        self,
        start_s: float,
        samples: FloatArray,
        own_sources: list[SourceState],
        direction: FloatArray | None,
    ) -> None:
        """An empty chunk is the last."""
        times_s = start_s + np.arange(len(samples)) / SAMPLE_RATE
        gains = np.clip((times_s - self._hidden_until_s) / RAMP_S, 0, 1)
        track_id = own_sources[0].track_id if own_sources else None
        sample_index, stamper = round(start_s * SAMPLE_RATE), self._daemon.stamper
        self._sample_index = sample_index + HOP_SAMPLES if len(samples) else None
        chunk = FocusChunk(
            source=stamper.source,
            run=stamper.run_id,
            sample_index=sample_index,
            stream_time=start_s,
            time=self._daemon.get_unix_origin() + start_s,
            sample_rate=SAMPLE_RATE,
            data=(samples * gains).astype("<f4").tobytes(),
            track_id=track_id,
            talker_id=self._sightings.get_talker_id(track_id),
            azimuth_deg=self._get_azimuths_deg(direction)[0],
            is_active=bool(len(samples)) and start_s < self._active_until_s,
            is_redacted=start_s < self._hidden_until_s,
        )
        self._server.publish_chunk(chunk)

    def end_stream(self) -> None:
        self._beamformer, self._daemon.block_deadline_s = None, math.inf
        if self._sample_index is not None:
            self._publish_chunk(self._sample_index / SAMPLE_RATE, np.zeros(0), [], None)
