"""`aed record` in the terminal."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from aed_daemon.audio.reference_source import create_device_source
from aed_daemon.classification.model import Model
from aed_daemon.cli.daemon_runner import stop_on_signals
from aed_daemon.cli.output import EventTable
from aed_daemon.config.schema import Settings
from aed_daemon.enrollment.recorder import MAX_WAV_MB, RecordingWriter, record_stream
from aed_daemon.errors import DeviceError, UserError
from aed_daemon.protocol.messages import Event, Message
from aed_daemon.service.control_commands import RobotCommands
from aed_daemon.service.control_server import get_control_path, serve_control_socket
from aed_daemon.service.daemon import Daemon

log = logging.getLogger(__name__)


def record_to_file(
    path: Path, settings: Settings, model: Model, seconds: float | None, max_mb: float | None
) -> None:
    source = create_device_source(settings)
    writer = RecordingWriter(path, source.sample_rate, source.channel_count)
    max_mb = min(settings.teach.quota_mb, MAX_WAV_MB) if max_mb is None else max_mb
    if not 0.01 <= max_mb <= MAX_WAV_MB:
        raise UserError(f"--max-mb must be from 0.01 to {MAX_WAV_MB}, the size limit of WAV")
    max_samples = writer.count_samples_within(max_mb)
    if seconds is not None and not 0.01 <= seconds <= max_samples / writer.sample_rate:
        raise UserError(
            f"--seconds must be from 0.01 to the {max_samples / writer.sample_rate:.1f} that fit in"
            f" {max_mb:g} MB; for more, raise --max-mb"
        )
    sample_count = max_samples if seconds is None else round(seconds * writer.sample_rate)
    table = EventTable(live=False)

    def on_message(message: Message, _decision: object) -> None:
        if isinstance(message, Event):
            with suppress(OSError):  # a closed terminal must not end the recording
                table.print_event(message)

    async def run_daemon() -> int:
        daemon = Daemon(settings, model, source)
        daemon.message_observers.append(on_message)
        stop_on_signals(daemon)
        with writer:
            log.info("recording for up to %.0f s; Ctrl-C stops", sample_count / writer.sample_rate)
            async with serve_robot_commands(daemon):
                await record_stream(daemon, writer, sample_count)
        return daemon.pipeline.get_health().lost_frames

    if lost_sample_count := asyncio.run(run_daemon()):
        lost_s = lost_sample_count / writer.sample_rate
        log.warning("%.2f s were lost, and are silence in the file", lost_s)
    if not writer.sample_count:
        raise DeviceError("no audio arrived, so nothing was written; run `aed doctor`")
    if writer.sample_count == max_samples:
        log.warning("stopped at the quota of %g MB; --max-mb allows more", max_mb)
    length_s = writer.sample_count / writer.sample_rate
    log.info(
        "wrote %.1f s to %s and %d labels to %s",
        length_s,
        path,
        writer.event_count,
        writer.labels_path,
    )
    if writer.poses_path.exists():
        log.info("replay it with its poses and hints: --pose %s", writer.poses_path)


@asynccontextmanager
async def serve_robot_commands(daemon: Daemon) -> AsyncIterator[None]:
    """The robot's programs reach the recorder where they would reach a daemon."""
    RobotCommands(daemon)
    async with AsyncExitStack() as stack:
        try:
            path = get_control_path(daemon.settings.service)
            await stack.enter_async_context(serve_control_socket(path, daemon.commands))
        except (OSError, UserError) as error:
            log.warning("poses, `mute` and `moving` will not be recorded: %s", error)
        yield
