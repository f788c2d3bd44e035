"""`aed replay` without a daemon: recordings in, a table, JSON or label files out."""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from aed_daemon.array_types import FloatArray
from aed_daemon.audio.file_source import AudioFile
from aed_daemon.classification.model import Model
from aed_daemon.cli.audio_export import ExportDirectory, open_audio_export
from aed_daemon.cli.output import EventTable, escape_unprintable, print_json
from aed_daemon.cli.progress_bar import show_progress_bar
from aed_daemon.config.schema import Settings
from aed_daemon.datasets.event_labels import convert_to_labels
from aed_daemon.datasets.label_files import write_labels
from aed_daemon.errors import StorageError
from aed_daemon.events.decision import Decision
from aed_daemon.pipeline import process_recording
from aed_daemon.progress import track_progress
from aed_daemon.protocol.messages import Event, Message, MessageStamper, Track
from aed_daemon.robot_inputs import RobotInput
from aed_daemon.service.audio_redaction import AudioRedactor
from aed_daemon.spatial.separation import Mixture
from aed_daemon.storage.overwrite_guard import check_absent

log = logging.getLogger(__name__)

type MessageHandler = Callable[[Message], None]

# Each worker has its own pipeline buffers, so this bounds the memory on a large host.
MAX_WORKER_COUNT = 16


@dataclass(frozen=True)
class ReplayJob:
    files: Sequence[Path]
    settings: Settings
    model: Model
    as_json: bool
    label_paths: dict[Path, Path]  # by recording
    message_observers: tuple[MessageHandler, ...] = ()
    robot_inputs: Iterable[RobotInput] = ()
    export_directories: dict[Path, ExportDirectory] = field(default_factory=dict)  # by recording

    def run(self) -> None:
        worker_count = min(len(self.files), os.process_cpu_count() or 1, MAX_WORKER_COUNT)
        if worker_count > 1 and all(path.is_file() for path in self.files):
            self._run_in_parallel(worker_count)
            return
        for path in self.files:
            with self.open_recording(path) as (file, blocks, handle_message):
                self._stamp_messages(self._process_blocks(file, blocks), handle_message)

    @contextmanager
    def open_recording(
        self, path: Path
    ) -> Iterator[tuple[AudioFile, Iterator[FloatArray], MessageHandler]]:
        """The open file, its blocks, and the handler for its stamped messages."""

        def read_blocks() -> Iterator[FloatArray]:
            # Counting the samples of a compressed file decodes it, and only the bar needs that.
            position, sample_count = 0, file.sample_count if sys.stderr.isatty() else 0
            for block in file.read_blocks():
                yield block
                position += len(block)
                progress(escape_unprintable(path.name), sample_count and position / sample_count)

        with (
            self._open_output(path) as handle_message,
            AudioFile(path) as file,
            show_progress_bar() as progress,
        ):
            yield file, read_blocks(), handle_message

    def _run_in_parallel(self, worker_count: int) -> None:
        from aed_daemon.cli.parallel_map import map_in_processes

        def generate_messages(path: Path) -> Iterator[Message]:
            with AudioFile(path) as file:
                yield from self._process_blocks(file, file.read_blocks())

        with (
            map_in_processes(generate_messages, self.files, worker_count) as streams,
            show_progress_bar() as progress,
        ):
            for path in track_progress(self.files, "Replaying", progress):
                with self._open_output(path) as handle_message:
                    self._stamp_messages(next(streams), handle_message)

    def _process_blocks(self, file: AudioFile, blocks: Iterable[FloatArray]) -> Iterator[Message]:
        directory, redactor = self.export_directories.get(file.path), AudioRedactor()
        mixtures: dict[int, Mixture] = {}  # by id; only the newest, as it may never be published

        def keep_mixture(message: Message, decision: Decision | None) -> None:
            if directory and isinstance(message, Event) and decision and decision.mixture:
                mixtures.clear()
                mixtures[message.id] = decision.mixture

        for robot_input in self.robot_inputs if directory else ():
            redactor.apply_input(robot_input)
        with open_audio_export(directory) as export_event:
            for message in process_recording(
                blocks,
                file.sample_rate,
                file.channel_count,
                self.settings,
                self.model,
                robot_inputs=self.robot_inputs,
                observe_decision=keep_mixture,
            ):
                redactor.add_message(message)
                if isinstance(message, Event) and (mixture := mixtures.pop(message.id, None)):
                    ignore = self.settings.ignore
                    if audio := redactor.redact_audio(message, mixture, ignore, self.model):
                        export_event(message, audio)
                yield message

    def _stamp_messages(self, messages: Iterable[Message], handle_message: MessageHandler) -> None:
        stamper, origin = MessageStamper(self.settings.service.source), time.time()
        for message in messages:
            handle_message(stamper.stamp_message(message, origin))

    @contextmanager
    def _open_output(self, path: Path) -> Iterator[MessageHandler]:
        table, label_path = EventTable(live=False), self.label_paths.get(path)
        events, last_track_states = list[Event](), dict[int, Track]()

        def handle_message(message: Message) -> None:
            for observer in self.message_observers:
                observer(message)
            if self.as_json:
                print_json(message, file=str(path))
            else:
                table.print_message(message)
            if label_path and isinstance(message, Event):
                events.append(message)
            elif label_path and isinstance(message, Track):
                last_track_states[message.track_id] = message

        if len(self.files) > 1 and not self.as_json:
            print(escape_unprintable(f"{path}:"), flush=True)
        try:
            yield handle_message
        finally:
            table.flush_rows()
        if label_path:
            check_absent(label_path)  # it may have been created during a long replay
            labels = filter(None, convert_to_labels(events, list(last_track_states.values())))
            write_labels(label_path, sorted(labels, key=lambda label: label.onset_s))
        if not (self.as_json or table.row_count):
            log.info("no events in %s", path)


def resolve_label_paths(recordings: Sequence[Path], target: Path | None) -> dict[Path, Path]:
    """Each recording's label file, given the value of `--labels`."""
    if target is None:
        return {}
    if target.is_dir():
        label_paths = {path: target / f"{path.stem}.txt" for path in recordings}
    elif len(recordings) == 1 and target.parent.is_dir():
        label_paths = {recordings[0]: target}
    else:
        directory = target.parent if len(recordings) == 1 else target
        raise StorageError(f"--labels needs the directory {directory}; create it first")
    if len(set(label_paths.values())) < len(recordings):
        raise StorageError("two recordings would share one label file; replay them separately")
    check_absent(*label_paths.values())  # even this command's files may hold corrections
    return label_paths
