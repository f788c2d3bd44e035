"""The audio behind an event row's Play button: the signal that `--export-audio` writes."""

import asyncio
import os
import tempfile
import weakref
from contextlib import suppress
from typing import Protocol

import numpy as np

from aed_daemon.array_types import FloatArray
from aed_daemon.enrollment.example_capture import encode_playback_wav
from aed_daemon.errors import RequestError
from aed_daemon.protocol.messages import Event
from aed_daemon.service.audio_redaction import RedactedAudio
from aed_daemon.service.command_registry import Reply, Request
from aed_daemon.service.daemon import Daemon
from aed_daemon.service.event_audio import observe_event_audio
from aed_daemon.service.worker_thread import run_in_thread
from aed_daemon.spatial.mask_beamformer import SAMPLE_RATE
from aed_daemon.storage.clip_archive import make_clip_key, read_clip

# More than the events that can be corrected, and at most 18 MB.
MAX_RECENT_CLIPS = 40
# Each holds a mixture of many megabytes. Further events get no clip.
MAX_PENDING_CLIPS = 4

type EventKey = tuple[str, int]  # run and id


class ClipRequest(Request, frozen=True):
    run: str
    id: int


class ClipStore(Protocol):
    def add_clip(self, key: EventKey, audio: RedactedAudio) -> None: ...

    async def read_clip(self, key: EventKey) -> FloatArray:
        """Raises KeyError."""


class RecentClips:
    """A live daemon's newest clips, which are computed in a thread and kept in memory only."""

    def __init__(self) -> None:
        self._tasks: dict[EventKey, asyncio.Task[FloatArray]] = {}
        self._lock = asyncio.Lock()

    def add_clip(self, key: EventKey, audio: RedactedAudio) -> None:
        if sum(not task.done() for task in self._tasks.values()) < MAX_PENDING_CLIPS:
            self._tasks[key] = asyncio.create_task(self._compute_clip(audio))
            if len(self._tasks) > MAX_RECENT_CLIPS:
                del self._tasks[next(iter(self._tasks))]

    async def read_clip(self, key: EventKey) -> FloatArray:
        return await asyncio.shield(self._tasks[key])

    async def _compute_clip(self, audio: RedactedAudio) -> FloatArray:
        async with self._lock:
            return (await run_in_thread(audio.compute_signal)).samples


class SpooledClips:
    """Every clip of a replay, in a temporary file with no name, so that memory stays bounded."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._extents: dict[EventKey, tuple[int, int]] = {}  # length and offset in bytes

    def add_clip(self, key: EventKey, audio: RedactedAudio) -> None:
        content, offset = audio.compute_signal().samples.astype("f4").tobytes(), self._file.tell()
        if self._file.write(content) == len(content):  # it is short on a full disk
            self._extents[key] = len(content), offset

    async def read_clip(self, key: EventKey) -> FloatArray:
        return np.frombuffer(os.pread(self._file.fileno(), *self._extents[key]), np.float32)


class EventPlayback:
    def __init__(self, daemon: Daemon, store: ClipStore | None = None) -> None:
        self._daemon, self._store = daemon, store or RecentClips()
        observe_event_audio(daemon, self._add_event)

    async def handle_request(self, request: ClipRequest) -> Reply:
        with suppress(KeyError):
            samples = await self._store.read_clip((request.run, request.id))
            return {"wav": await run_in_thread(encode_playback_wav, samples[None], SAMPLE_RATE)}
        if archive := self._daemon.clips:
            with suppress(KeyError):
                key = make_clip_key(request.run, request.id)
                clip = await run_in_thread(read_clip, archive.directory, key)
                wav = await run_in_thread(encode_playback_wav, clip.samples[None], clip.sample_rate)
                return {"wav": wav}
        raise RequestError(
            f"event {request.id} has no audio: it was ignored, muted or shed under load,"
            " or is no longer kept"
        )

    def _add_event(self, event: Event, audio: RedactedAudio) -> None:
        self._store.add_clip((event.run, event.id), audio)
