"""Assembles `aed run`: the service, the model fallback, enrollment and the page."""

import asyncio
import logging
import signal
import sys
from contextlib import AsyncExitStack

from aed_daemon.audio.reference_source import create_device_source
from aed_daemon.enrollment.controller import EnrollmentController
from aed_daemon.service.allocator import configure_allocator
from aed_daemon.service.application import get_state_directory, run_service_process
from aed_daemon.service.daemon import Daemon
from aed_daemon.service.launch_options import LaunchOptions
from aed_daemon.service.model_fallback import ModelFallback

log = logging.getLogger(__name__)


async def serve_daemon(options: LaunchOptions, *, web: bool) -> None:
    configure_allocator()
    settings = options.load_settings()
    fallback = ModelFallback(get_state_directory(settings.service))
    daemon = Daemon(*fallback.load_configuration(settings), create_device_source(settings))
    enrollment = EnrollmentController(daemon, keep_recent=web or settings.event_audio.enabled)

    async def run_enrollment(_: Daemon) -> None:
        assert daemon.journal
        await enrollment.run(daemon.journal.directory)

    async with AsyncExitStack() as stack:
        if web:
            from aed_daemon.web.daemon_view import DaemonView
            from aed_daemon.web.server import WebServer

            page = await stack.enter_async_context(WebServer(daemon.settings.web))
            page.set_view(DaemonView(daemon, enrollment, None))
            # Other users may read a service's log.
            hidden = f"{page.url.partition('#')[0]}; `aed page` prints the link with its token"
            log.info("the page is at %s", page.url if sys.stderr.isatty() else hidden)
        await run_service_process(
            daemon, options.load_configuration, run_enrollment, fallback.store_loaded_models
        )


def stop_on_signals(daemon: Daemon) -> None:
    """SIGHUP too, which is what a dropped SSH connection sends, unless `nohup` says otherwise."""
    hangup = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
    for number in (signal.SIGINT, signal.SIGTERM, *hangup):
        asyncio.get_running_loop().add_signal_handler(number, daemon.stop)
