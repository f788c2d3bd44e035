"""Writes a scene as a WAV file with a label table beside it."""

import logging
from pathlib import Path

import numpy as np
import soundfile

from aed_daemon.config.schema import MAX_INPUT_CHANNELS, ArraySettings
from aed_daemon.datasets.label_files import LABEL_SUFFIXES, write_label_table
from aed_daemon.errors import StorageError
from aed_daemon.progress import ProgressCallback, ignore_progress
from aed_daemon.simulation.mixer import ScenePlan
from aed_daemon.storage.atomic_write import translate_write_errors
from aed_daemon.storage.overwrite_guard import check_absent, open_output

log = logging.getLogger(__name__)

MAX_WAV_BYTES = (4 << 30) - 4096  # the format's sizes have 32 bits
SAMPLE_BYTES = 2


def check_output_path(path: Path) -> None:
    """Call it before slow work. No file is replaced, since its labels may have been edited."""
    if path.suffix.lower() != ".wav":
        raise StorageError(f"the output must be a .wav file, got {path}")
    check_absent(path, *map(path.with_suffix, LABEL_SUFFIXES))


def write_scene(
    path: Path, plan: ScenePlan, array: ArraySettings, progress: ProgressCallback = ignore_progress
) -> None:
    """The microphones are on the channels of `array`, and any channel before them is silent."""
    channels = list(array.select_microphones(MAX_INPUT_CHANNELS))
    channel_count = max(channels) + 1
    if (byte_count := plan.sample_count * channel_count * SAMPLE_BYTES) > MAX_WAV_BYTES:
        raise StorageError(
            f"the scene would take {byte_count / 2**30:.1f} GB, and a WAV file holds 4 GB;"
            " simulate several shorter ones"
        )
    with translate_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    clipped_count, layout = 0, (plan.sample_rate, channel_count, "PCM_16")
    with open_output(path) as file:
        try:
            # With a file object instead of the descriptor, libsndfile would lose write errors.
            with soundfile.SoundFile(
                file.fileno(), "w", *layout, format="WAV", closefd=False
            ) as wav:
                for block in plan.render_blocks():
                    progress("Rendering", wav.frames / plan.sample_count)
                    clipped_count += int(np.count_nonzero(np.abs(block) > 1))
                    inputs = np.zeros((len(block), channel_count), np.float32)
                    inputs[:, channels] = np.clip(block, -1, 1)
                    wav.write(inputs)
        except soundfile.SoundFileError as error:
            raise StorageError(f"cannot write {path}: {error}; check the free space") from error
        check_output_path(path)  # again, since rendering can take long
        write_label_table(path.with_suffix(".csv"), [source.label for source in plan.sources])
    if clipped_count:
        log.warning("%d samples of %s are clipped; lower the level", clipped_count, path)
