"""The wire format of audio streams. Standard library only: the client imports it."""

import sys
from array import array
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Literal, TypeVar

from aed_daemon.protocol.messages import SCHEMA_VERSION, EndReason

STREAM_TOPIC = b"aed/audio/stream/"
FOCUS_TOPIC = b"aed/audio/focus/"
# A subscription to this prefix and "ID/RUN/NONCE" is a request. Its reply has the same topic.
FETCH_TOPIC_PREFIX = b"aed/audio/fetch/"

StreamEndReason = EndReason | Literal["overloaded", "failed"]


@dataclass(frozen=True, kw_only=True)
class Chunk:
    """A part of a mono signal."""

    topic: ClassVar[bytes]
    source: str
    run: str
    track_id: int | None
    talker_id: int | None = None
    sample_index: int  # a jump between two chunks means that audio was lost
    stream_time: float  # of the first sample
    time: float  # the same as a Unix time
    sample_rate: int
    data: bytes = field(repr=False)  # little-endian float32; full scale is 1

    @property
    def samples(self) -> "array[float]":
        samples = array("f", self.data)
        if sys.byteorder == "big":
            samples.byteswap()
        return samples

    def to_wire(self) -> dict[str, Any]:
        return {"v": SCHEMA_VERSION, **vars(self)}


@dataclass(frozen=True, kw_only=True)
class AudioChunk(Chunk):
    """Of one source's separated signal. `sample_index` counts from the start of its stream."""

    topic = STREAM_TOPIC
    id: int  # of the event
    stream_id: int  # the id of the stream's first event
    onset: float  # the stream time at which the pre-roll ends
    end_reason: StreamEndReason | None = None  # None until the stream's last chunk

    @property
    def is_last(self) -> bool:
        return self.end_reason is not None


@dataclass(frozen=True, kw_only=True)
class FocusChunk(Chunk):
    """Of the focus stream. `sample_index` counts from stream time zero."""

    topic = FOCUS_TOPIC
    azimuth_deg: float | None  # where the beamformer points
    is_active: bool  # it is part of an utterance of the target
    is_redacted: bool  # a mute or an ignore rule has silenced some of it

    @property
    def is_last(self) -> bool:
        return not self.data


ChunkT = TypeVar("ChunkT", bound=Chunk)


def parse_chunk(wire: Mapping[str, Any], chunk_type: type[ChunkT]) -> ChunkT:
    """Fields that a newer daemon added are dropped."""
    names = [chunk_field.name for chunk_field in fields(chunk_type)]
    return chunk_type(**{name: wire[name] for name in names if name in wire})
