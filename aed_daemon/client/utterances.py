"""Cuts the focus stream into utterances."""

from collections import deque
from dataclasses import replace

from aed_daemon.protocol.audio_chunk import FocusChunk

# Of 40 ms each. The pre-roll covers the time that the detection of an onset takes.
PRE_ROLL_CHUNK_COUNT = 8
# Whisper's limit of 30 s, which also bounds the memory for a source that never pauses.
MAX_CHUNK_COUNT = 750


class UtteranceJoiner:
    """No chunk is part of two utterances."""

    def __init__(self) -> None:
        self._pre_roll: deque[FocusChunk] = deque(maxlen=PRE_ROLL_CHUNK_COUNT)
        self._chunks: list[FocusChunk] = []

    def add_chunk(self, chunk: FocusChunk) -> FocusChunk | None:
        """The utterance that `chunk` ends, if any."""
        if chunk.is_active:
            self._chunks += [*self._pre_roll, chunk]
            self._pre_roll.clear()
        else:
            self._pre_roll.append(chunk)
        if not self._chunks or (chunk.is_active and len(self._chunks) < MAX_CHUNK_COUNT):
            return None
        chunks, self._chunks = self._chunks, []
        return replace(
            chunks[-1],
            sample_index=chunks[0].sample_index,
            stream_time=chunks[0].stream_time,
            time=chunks[0].time,
            data=b"".join(part.data for part in chunks),
            is_redacted=any(part.is_redacted for part in chunks),
        )
