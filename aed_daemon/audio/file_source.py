"""Audio files and pipes as a source of sample blocks."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Protocol, Self

import numpy as np
import soundfile

from aed_daemon.array_types import FloatArray
from aed_daemon.audio.sndfile_decoder import SndfileDecoder
from aed_daemon.config.schema import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE
from aed_daemon.errors import ConfigurationError, InputFileError, require_extra

log = logging.getLogger(__name__)

FFMPEG_SUFFIXES = frozenset(
    {".mp3", ".m4a", ".aac", ".wma", ".amr", ".wv", ".mp4", ".mov", ".3gp", ".webm", ".mka", ".mkv"}
)
AUDIO_SUFFIXES = FFMPEG_SUFFIXES.union(
    {".wav", ".wave", ".bwf", ".rf64", ".w64", ".aif", ".aiff", ".aifc", ".caf", ".au", ".flac"},
    {".ogg", ".oga", ".opus"},
)
# Large enough to amortize numpy's call overhead, small enough to take little memory.
BLOCK_SAMPLES = 24_000


class Decoder(Protocol):
    sample_rate: int
    channel_count: int
    is_truncated: bool  # final once `read_blocks` is exhausted

    def count_samples(self) -> int: ...
    def read_blocks(self, block_samples: int) -> Iterator[FloatArray]: ...
    def seek(self, sample_index: int) -> int: ...
    def close(self) -> None: ...


class AudioFile:
    """An open recording, read once and in bounded memory."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._decoder = _open_decoder(path)
        except OSError as error:
            raise InputFileError(f"cannot read {path}: {error.strerror}") from error
        self.sample_rate = self._decoder.sample_rate
        self.channel_count = self._decoder.channel_count
        if not MIN_SAMPLE_RATE <= self.sample_rate <= MAX_SAMPLE_RATE:
            self._decoder.close()
            raise InputFileError(
                f"{path} has a sample rate of {self.sample_rate} Hz;"
                f" resample it to between {MIN_SAMPLE_RATE} and {MAX_SAMPLE_RATE} Hz"
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._decoder.close()

    @property
    def sample_count(self) -> int:
        """Zero for a pipe. For a format with no exact length in its header, this decodes it."""
        return self._decoder.count_samples()

    def seek(self, sample_index: int) -> int:
        """Call before reading. Returns the position, which stays 0 if the format cannot seek."""
        return self._decoder.seek(sample_index)

    def read_blocks(self, block_samples: int = BLOCK_SAMPLES) -> Iterator[FloatArray]:
        """(samples, channels) float32 blocks. A truncated file is read as far as it decodes."""
        sample_count = 0
        for block in self._decoder.read_blocks(block_samples):
            sample_count += len(block)
            yield block
        if not sample_count:
            raise InputFileError(f"{self.path} has no audio, or its header declares none")
        if self._decoder.is_truncated:
            duration_s = sample_count / self.sample_rate
            log.warning("%s is truncated or corrupt: decoded %.1f s", self.path, duration_s)


def read_audio(path: Path) -> tuple[FloatArray, int]:
    """A whole short recording as (samples, channels), and its sample rate."""
    with AudioFile(path) as file:
        return np.concatenate(list(file.read_blocks())), file.sample_rate


def _open_decoder(path: Path) -> Decoder:
    """libsndfile wherever it is correct, since FFmpeg takes time and memory to load."""
    probe = None
    if path.is_file():
        if not path.stat().st_size:
            raise InputFileError(f"{path} is empty")
        # Probing an MP3 would print libmpg123's diagnostics. A .raw file has no header to probe.
        if path.suffix.lower() not in (".mp3", ".raw"):
            with suppress(soundfile.SoundFileError):
                probe = SndfileDecoder(path)
    if probe:
        if probe.is_reliable:
            return probe
        probe.close()
    try:
        with require_extra("ffmpeg"):
            from aed_daemon.audio.ffmpeg_decoder import FfmpegDecoder
    except ConfigurationError as error:
        path.stat()  # a missing file raises its own error
        cause = "needs FFmpeg"
        if not probe and path.is_file() and path.suffix.lower() not in FFMPEG_SUFFIXES:
            cause = "is corrupt, not audio, or in a format that needs FFmpeg"
        raise InputFileError(f"{path} {cause}: {error}") from error

    decoder = FfmpegDecoder(path)
    if probe:
        # FFmpeg reports neither an Opus file's original rate nor a missing Ogg end-of-stream page.
        decoder.sample_rate, decoder.is_truncated = probe.sample_rate, probe.is_truncated
    return decoder
