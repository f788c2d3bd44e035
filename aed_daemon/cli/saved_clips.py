"""`aed history --clip` and `aed teach --export`, which read the local daemon's files."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import soundfile

from aed_daemon.audio.capture_main import import_sounddevice
from aed_daemon.cli.output import escape_unprintable, format_local_time
from aed_daemon.errors import StorageError, UserError
from aed_daemon.protocol.history_query import HistoryPage
from aed_daemon.storage.atomic_write import translate_write_errors
from aed_daemon.storage.clip_archive import Clip, list_clip_keys, make_clip_key, read_clip
from aed_daemon.storage.overwrite_guard import check_absent, open_output

PLAYBACK_PEAK = 0.7


def print_saved_events(pages: Iterable[HistoryPage], directory: Path) -> None:
    keys = set(_list_keys(directory))
    for page in pages:
        lines = [
            f"{format_local_time(event['time'])}  {key:<24}  "
            + escape_unprintable(", ".join((event["label"], *event.get("other_labels", ()))))
            for event in page
            if (key := make_clip_key(event["run"], event["id"])) in keys
        ]
        print("".join(f"{line}\n" for line in lines), end="")


def find_clip(directory: Path, name: str) -> Clip:
    """`name` is RUN-ID, or an id alone for the newest clip that has it."""
    keys = [key for key in _list_keys(directory) if name.lower() in (key, key.partition("-")[2])]
    try:
        newest = max(keys, key=lambda key: (directory / f"{key}.flac").stat().st_mtime)
        return read_clip(directory, newest)
    except (ValueError, KeyError, OSError) as error:
        raise UserError(
            f"no clip {name!r} is in {directory}; `aed history --saved` lists the clips, and"
            " [clips] labels selects what is saved"
        ) from error


def play_clip(clip: Clip) -> None:
    import soxr

    sounddevice = import_sounddevice()
    try:
        sample_rate = sounddevice.query_devices(kind="output")["default_samplerate"]
        waveform = soxr.resample(clip.samples, clip.sample_rate, sample_rate)
        waveform *= PLAYBACK_PEAK / (abs(waveform).max() + 1e-20)
        sounddevice.play(waveform, sample_rate, blocking=True)
    except sounddevice.PortAudioError as error:
        raise UserError(f"playback failed ({error}); write the clip with --export FILE") from error


def export_clip(clip: Clip, path: Path) -> None:
    if (file_format := path.suffix[1:].upper()) not in ("FLAC", "WAV"):
        raise UserError(f"cannot write a clip to {path}; end its name in .flac or .wav")
    with open_output(path) as file:
        soundfile.write(file, clip.samples, clip.sample_rate, "PCM_24", format=file_format)


def export_corrections(corrections: dict[str, Any], target: Path) -> None:
    """`corrections` is the reply to `teach.corrections`."""
    if not (files := corrections["files"]):
        raise UserError("no event has been corrected yet; use Correct on the page first")
    check_absent(target)
    with translate_write_errors(target):
        for file in files:
            (target / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(Path(corrections["directory"], file), target / file)
    print(f"exported {len(files)} corrected events; compare models with `aed evaluate {target}`")


def _list_keys(directory: Path) -> list[str]:
    if directory.exists() and not os.access(directory, os.R_OK):
        raise StorageError(f"{directory} is for the daemon's user and group; join that group")
    return list_clip_keys(directory)
