"""`aed replay --plot`: collects a replay in bounded memory, and saves it as one figure."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from aed_daemon.audio.file_source import AudioFile
from aed_daemon.errors import UserError
from aed_daemon.protocol.messages import HIDDEN_END_REASONS, Event, Message, Track
from aed_daemon.service.daemon import Daemon
from aed_daemon.storage.overwrite_guard import (
    ChecksumTrailer,
    OutputFormat,
    check_replaceable,
    open_output,
)
from aed_daemon.web.replay_figure import TrackPoint, create_figure
from aed_daemon.web.spectrogram import ROW_COUNT, SpectrogramColumns, compute_latest_columns

TRAILERS = {
    ".png": ChecksumTrailer(b"\naed-daemon plot %08x\n"),
    ".svg": ChecksumTrailer(b"<!-- aed-daemon plot %08x -->\n"),
    ".pdf": ChecksumTrailer(b"%% aed-daemon plot %08x\n"),
}
# When these are full, adjacent columns are merged, so the length need not be known in advance.
MAX_COLUMNS = 3200
# The multiscale energy of the first frames exists only once the noise model is initialized.
WARM_UP_S = 2.0


class ReplayPlot:
    def __init__(self, path: Path, inputs: Sequence[Path] = ()) -> None:
        if path.suffix.lower() not in TRAILERS:
            raise UserError(f"--plot {path} must end in one of {', '.join(TRAILERS)}")
        self._path, self._trailer = path, TRAILERS[path.suffix.lower()]
        self._format = OutputFormat("an unedited plot from `aed replay`", self._trailer.verify_file)
        check_replaceable(path, self._format, inputs)
        self._events: list[Event] = []
        self._tracks: dict[int, list[TrackPoint]] = defaultdict(list)
        self._frame_count, self._frames_per_column = 0, 1

    def attach_to_daemon(self, daemon: Daemon, recording: AudioFile) -> None:
        self._pipeline = daemon.pipeline
        self._title = recording.path.name.encode(errors="replace").decode()
        self._power_sums = np.zeros((MAX_COLUMNS, ROW_COUNT))
        self._energy_maxima = np.zeros((MAX_COLUMNS, daemon.settings.detector.levels))
        daemon.block_observers.append(self._on_block)
        daemon.message_observers.append(self._on_message)

    def save_figure(self) -> None:
        frames = self._accumulate_frames()
        first_frames = np.arange(0, max(self._frame_count, 1), self._frames_per_column)
        frame_counts = (self._frame_count - first_frames).clip(1, self._frames_per_column)
        power = self._power_sums[: len(first_frames)] / frame_counts[:, None]
        columns = SpectrogramColumns(
            0,
            self._frames_per_column * frames.column_s,
            frames.max_frequency_hz,
            10 * np.log10(power + 1e-20),
            self._energy_maxima[: len(first_frames)],
        )
        figure = create_figure(self._title, columns, self._events, list(self._tracks.values()))
        with open_output(self._path, self._format) as file:
            figure.savefig(file, format=self._path.suffix[1:].lower())
            self._trailer.append_trailer(file)

    def _on_block(self, *_: object) -> None:
        if self._pipeline.stream_time > WARM_UP_S:
            self._accumulate_frames()

    def _on_message(self, message: Message, _decision: object) -> None:
        if isinstance(message, Event) and message.end_reason not in HIDDEN_END_REASONS:
            self._events.append(message)
        elif isinstance(message, Track) and message.azimuth_deg is not None:
            point = TrackPoint(message.stream_time, message.azimuth_deg, message.label)
            self._tracks[message.track_id].append(point)

    def _accumulate_frames(self) -> SpectrogramColumns:
        """Adds the STFT frames since the last call to their columns, and returns those frames."""
        frames = compute_latest_columns(self._pipeline, self._frame_count, 1, sys.maxsize)
        while frames.stop > MAX_COLUMNS * self._frames_per_column:
            self._frames_per_column *= 2
            for columns, merge in (self._power_sums, np.add), (self._energy_maxima, np.maximum):
                columns[: MAX_COLUMNS // 2] = merge(columns[::2], columns[1::2])
                columns[MAX_COLUMNS // 2 :] = 0
        indices = np.arange(frames.first, frames.stop) // self._frames_per_column
        np.add.at(self._power_sums, indices, 10 ** (frames.power_db / 10))
        np.maximum.at(self._energy_maxima, indices, frames.multiscale_energy)
        self._frame_count = frames.stop
        return frames
