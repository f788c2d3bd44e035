"""The composition root: a daemon with its sockets, its journal and its signal handlers."""

import asyncio
import gc
import logging
import signal
import sys
from contextlib import AsyncExitStack
from pathlib import Path

from msgspec.structs import replace

from aed_daemon.classification.model import format_model_advice
from aed_daemon.config.schema import ServiceSettings
from aed_daemon.errors import UserError
from aed_daemon.protocol.endpoints import Endpoint, list_state_directories
from aed_daemon.service.allocator import trim_heap_periodically
from aed_daemon.service.audio_server import AudioServer, resolve_audio_endpoint
from aed_daemon.service.clip_saver import ClipSaver
from aed_daemon.service.configuration_manager import ConfigurationLoader
from aed_daemon.service.control_commands import ControlCommands, monitor_configured_labels
from aed_daemon.service.control_server import get_control_path, serve_control_socket
from aed_daemon.service.daemon import BackgroundTask, Daemon
from aed_daemon.service.ego_noise_store import EgoNoiseStore
from aed_daemon.service.event_audio import EventAudioService
from aed_daemon.service.focus_stream import FocusStream
from aed_daemon.service.focus_target import FocusCommand, check_focus_settings
from aed_daemon.service.history_server import HistoryServer
from aed_daemon.service.journal_writer import JournalWriter
from aed_daemon.service.publisher import Publisher
from aed_daemon.service.socket_factory import SocketFactory
from aed_daemon.service.systemd_notify import notify_systemd, report_to_systemd
from aed_daemon.storage.clip_archive import DIRECTORY_NAME, ClipArchive

log = logging.getLogger(__name__)

# The onset path reacquires the GIL from the analysis thread many times, by default in 5 ms each.
SWITCH_INTERVAL_S = 0.0002


def tune_process() -> None:
    """Process-wide settings for low latency."""
    sys.setswitchinterval(SWITCH_INTERVAL_S)
    gc.freeze()  # a full collection of the imported objects would delay an onset


def get_state_directory(service: ServiceSettings) -> Path:
    return Path(service.state_dir or list_state_directories(Endpoint.parse(service.endpoint))[0])


async def run_service(
    daemon: Daemon, load_configuration: ConfigurationLoader, *background_tasks: BackgroundTask
) -> None:
    """Run a daemon with its publisher, journal, history and control."""
    service = daemon.settings.service
    async with AsyncExitStack() as stack:
        sockets = stack.enter_context(SocketFactory(service))
        publisher = Publisher(sockets, service.endpoint, is_live=True)
        endpoint = Endpoint.parse(publisher.endpoint)
        history_endpoint = endpoint.resolve_history_endpoint(service.history_endpoint)
        history = HistoryServer(sockets, history_endpoint)
        directory = get_state_directory(replace(service, endpoint=publisher.endpoint))
        daemon.journal = journal = await stack.enter_async_context(
            JournalWriter(
                directory,
                daemon.stamper.run_id,
                daemon.health_monitor,
                lambda: daemon.settings.journal,
                daemon.settings.limits.journal_write_s,
            )
        )
        daemon.stamper.run_id = journal.run_id
        await stack.enter_async_context(EgoNoiseStore(directory, daemon.pipeline).keep_memory())
        control_path = get_control_path(replace(service, endpoint=publisher.endpoint))
        try:
            await stack.enter_async_context(serve_control_socket(control_path, daemon.commands))
        except OSError as error:
            problem = f"there is no control socket at {control_path}: {error.strerror}"
            daemon.health_monitor.set_problem("control", problem)

        addresses = {
            "endpoint": publisher.endpoint,
            "history_endpoint": history.endpoint,
            "journal": str(journal.path),
        }
        ControlCommands(daemon, load_configuration, sockets, addresses)
        focus = FocusCommand(
            daemon.commands,
            lambda request: check_focus_settings(request, daemon.settings, daemon.model),
        )
        if daemon.settings.event_audio.enabled:
            audio_endpoint = resolve_audio_endpoint(daemon.settings, endpoint)
            audio_server = AudioServer(sockets, audio_endpoint, is_live=True)
            addresses["audio_endpoint"] = audio_server.endpoint
            background_tasks += (
                EventAudioService(daemon, audio_server).run,
                FocusStream(daemon, audio_server, focus).run,
            )
        daemon.clips = ClipArchive(directory / DIRECTORY_NAME)
        background_tasks += (ClipSaver(daemon, daemon.clips).run,)
        daemon.message_observers[:0] = publisher, trim_heap_periodically
        model = daemon.configuration.base_model
        description = f"the model is {model.name}, with {len(model.classes)} classes"
        log.info("%s", "; ".join(filter(None, (description, format_model_advice(model)))))
        log.info("publishing on %s, journal in %s", publisher.endpoint, journal.path)
        await daemon.run(
            lambda _: history.serve_queries(journal), *background_tasks, monitor_configured_labels
        )


async def run_service_process(
    daemon: Daemon, load_configuration: ConfigurationLoader, *background_tasks: BackgroundTask
) -> None:
    """`run_service` as a whole process: it also handles signals and notifies systemd."""
    hangup = asyncio.Event()

    def request_stop() -> None:
        notify_systemd("STOPPING=1")
        daemon.stop()

    async def reload_on_hangup(_: Daemon) -> None:
        while await hangup.wait():
            hangup.clear()
            try:
                reply = await daemon.commands.execute_command("reload")
                log.info("reloaded; sections that need a restart: %s", reply["needs_restart"])
            except Exception as error:
                log.error("not reloaded: %s", error, exc_info=not isinstance(error, UserError))

    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGTERM, request_stop)
    loop.add_signal_handler(signal.SIGINT, request_stop)
    loop.add_signal_handler(signal.SIGHUP, hangup.set)
    tune_process()
    await run_service(
        daemon, load_configuration, *background_tasks, reload_on_hangup, report_to_systemd
    )
