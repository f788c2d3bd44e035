"""`aed replay --export-audio`: each event's separated signal as ID.wav."""

import hashlib
import io
import re
import uuid
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np
import soundfile

from aed_daemon.errors import InputFileError, StorageError
from aed_daemon.protocol.messages import Event
from aed_daemon.service.audio_redaction import RedactedAudio
from aed_daemon.spatial.mask_beamformer import SAMPLE_RATE
from aed_daemon.storage.atomic_write import translate_write_errors
from aed_daemon.storage.overwrite_guard import OutputFormat, check_replaceable, open_output

COMMENT_TEMPLATE = "aed-daemon event audio: onset at sample {} of {}"
# In the `album` field. An editor keeps metadata, so the CRC-32 of the samples reveals an edit.
ORIGIN_TEMPLATE = "recording {}, samples {:08x}"
# A longer file is not read to verify it.
MAX_EXPORT_BYTES = 16 << 20


@dataclass(frozen=True)
class ExportDirectory:
    """Holds the exports of one recording, which a replay of that recording replaces as a whole."""

    path: Path
    recording_digest: str

    @property
    def output_format(self) -> OutputFormat:
        return OutputFormat("an unedited export of this recording", self._is_own_export)

    def list_numbered_files(self) -> list[Path]:
        paths = self.path.glob("*.wav")
        return sorted(path for path in paths if re.fullmatch(r"[1-9][0-9]*", path.stem))

    def write_export(self, path: Path, onset_s: float, audio: RedactedAudio) -> None:
        first_sample, signal = audio.compute_signal()
        samples = np.rint(signal.clip(-1, 1) * 32767).astype("<i2")
        with soundfile.SoundFile(
            content := io.BytesIO(), "w", SAMPLE_RATE, 1, "PCM_16", format="WAV"
        ) as wav:
            onset_sample = round(onset_s * SAMPLE_RATE) - first_sample
            wav.comment = COMMENT_TEMPLATE.format(onset_sample, len(samples))
            wav.album = self._format_origin(samples.tobytes())
            wav.write(samples)
        with open_output(path, self.output_format) as file:
            file.write(content.getvalue())

    def delete_stale_exports(self, current_paths: set[Path]) -> None:
        """Ids change with the settings, so an earlier export would pass for another event's."""
        with translate_write_errors(self.path):
            for path in set(self.list_numbered_files()) - current_paths:
                if not path.is_symlink() and self._is_own_export(path):
                    path.unlink(missing_ok=True)

    def _format_origin(self, sample_bytes: bytes) -> str:
        return ORIGIN_TEMPLATE.format(self.recording_digest, zlib.crc32(sample_bytes))

    def _is_own_export(self, path: Path) -> bool:
        if path.stat().st_size > MAX_EXPORT_BYTES:
            return False
        content = path.read_bytes()
        try:
            with soundfile.SoundFile(io.BytesIO(content)) as wav:
                sample_bytes = wav.read(dtype="int16").tobytes()
                is_unedited: bool = wav.album == self._format_origin(sample_bytes)
        except soundfile.SoundFileError:
            return False
        return is_unedited and content.endswith(sample_bytes)


def prepare_export_directories(
    recordings: Sequence[Path], target: Path | None
) -> dict[Path, ExportDirectory]:
    """Creates each recording's directory, given the value of `--export-audio`."""
    if target is None:
        return {}
    directories, used_names = dict[Path, ExportDirectory](), set[str]()
    for path in dict.fromkeys(recordings):
        stem = path.stem.lstrip(".") or "recording"
        names = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
        name = next(name for name in names if name.casefold() not in used_names)
        used_names.add(name.casefold())
        directory_path = target / name if len(recordings) > 1 else target
        directories[path] = ExportDirectory(directory_path, _compute_digest(path))
    for directory in directories.values():
        if directory.path.exists() and not directory.path.is_dir():
            raise StorageError(f"{directory.path} is a file; give --export-audio a directory")
        with translate_write_errors(directory.path):
            directory.path.mkdir(parents=True, exist_ok=True)
        for path in directory.list_numbered_files():
            check_replaceable(path, directory.output_format, recordings)
    return directories


@contextmanager
def open_audio_export(
    directory: ExportDirectory | None,
) -> Iterator[Callable[[Event, RedactedAudio], None]]:
    """Yields the function that exports an event, in a thread. With None, it does nothing."""
    if directory is None:
        yield lambda *_: None
        return
    written_paths: set[Path] = set()
    pending: list[Future[None]] = []  # at most one, which bounds the memory

    def wait_for_write() -> None:
        if pending:
            pending.pop().result()

    def export_event(event: Event, audio: RedactedAudio) -> None:
        wait_for_write()
        written_paths.add(path := directory.path / f"{event.id}.wav")
        pending.append(executor.submit(directory.write_export, path, event.onset, audio))

    with ThreadPoolExecutor(1) as executor:
        yield export_event
        wait_for_write()
    directory.delete_stale_exports(written_paths)


def _compute_digest(recording: Path) -> str:
    """Of the content, since recorders reuse names. A pipe can be read only once: it is unique."""
    try:
        if not recording.is_file():
            return uuid.uuid4().hex[:16]
        with recording.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    except OSError as error:
        raise InputFileError(f"cannot read {recording}: {error.strerror}") from error
