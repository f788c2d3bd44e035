"""`aed replay` through a daemon, for `--endpoint`, `--speed`, `--web` and `--plot`."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from aed_daemon.array_types import FloatArray
from aed_daemon.audio.file_source import AudioFile
from aed_daemon.audio.source import PACED_BLOCK_S, PlaybackSource
from aed_daemon.cli.audio_export import open_audio_export
from aed_daemon.cli.replay_job import ReplayJob
from aed_daemon.errors import UserError
from aed_daemon.protocol.endpoints import Endpoint
from aed_daemon.robot_inputs import interleave_inputs
from aed_daemon.service.audio_server import AudioServer, resolve_audio_endpoint
from aed_daemon.service.command_registry import CommandRegistry
from aed_daemon.service.control_server import get_control_path, serve_control_socket
from aed_daemon.service.daemon import Daemon
from aed_daemon.service.event_audio import EventAudioService, observe_event_audio
from aed_daemon.service.focus_stream import FocusStream
from aed_daemon.service.focus_target import FocusCommand, check_focus_settings
from aed_daemon.service.publisher import SLOW_JOINER_WAIT_S, Publisher
from aed_daemon.service.socket_factory import SocketFactory

log = logging.getLogger(__name__)

# Without --wait, subscribers that are already running still get this long to connect.
SUBSCRIBER_WAIT_S = 0.5
# After the last event, its audio is served until no request has arrived for this long.
FETCH_IDLE_TIMEOUT_S = 5.0
TOKEN_ADVICE = "Open the whole link that “aed replay --web” printed in its terminal."

# Called with each file's daemon before it runs. It may return a function to call afterwards.
DaemonHook = Callable[[Daemon, AudioFile], Callable[[], object] | None]


async def publish_replay(
    replay: ReplayJob,
    *,
    endpoint: str | None,
    wait: bool,
    speed: float | None,
    hooks: Sequence[DaemonHook] = (),
) -> None:
    async with AsyncExitStack() as stack:
        if endpoint:
            context = _open_sockets(replay, endpoint, wait)
            hooks = [await stack.enter_async_context(context), *hooks]
        for path in replay.files:
            await _replay_file(replay, path, speed, hooks)


@asynccontextmanager
async def _open_sockets(replay: ReplayJob, endpoint: str, wait: bool) -> AsyncIterator[DaemonHook]:
    """The daemon's sockets for messages and event audio. Enters when the replay may start."""
    settings = replay.settings
    async with AsyncExitStack() as stack:
        sockets = stack.enter_context(SocketFactory(settings.service))
        publisher, server = Publisher(sockets, endpoint, is_live=False), None
        timeout_s = None if wait else SUBSCRIBER_WAIT_S
        waiters: list[asyncio.Task[object]] = []

        def start_task(coroutine: Coroutine[None, None, object]) -> asyncio.Task[object]:
            stack.callback((task := asyncio.create_task(coroutine)).cancel)
            return task

        def attach_sockets(daemon: Daemon, _: AudioFile) -> Callable[[], object] | None:
            daemon.message_observers.insert(0, publisher)
            if not server:
                return None
            event_audio = EventAudioService(daemon, server)
            source = daemon.source
            assert isinstance(source, PlaybackSource)
            source.blocks = _divide_blocks(source.blocks, source.sample_rate, focus)
            focus_stream = FocusStream(daemon, server, focus)
            return lambda: (event_audio.end_streams(), focus_stream.end_stream())

        if settings.event_audio.enabled:
            audio_endpoint = resolve_audio_endpoint(settings, Endpoint.parse(publisher.endpoint))
            server = AudioServer(sockets, audio_endpoint, is_live=False)
            start_task(server.serve_subscriptions())
            check_request = partial(check_focus_settings, settings=settings, model=replay.model)
            focus = FocusCommand(commands := CommandRegistry(), check_request)
            try:
                path = get_control_path(replace(settings.service, endpoint=publisher.endpoint))
                await stack.enter_async_context(serve_control_socket(path, commands))
            except (OSError, UserError) as error:
                log.warning("`focus` is not available: %s", error)
            waiters.append(start_task(server.request_received.wait()))
        waiters.append(start_task(publisher.wait_for_subscriber(timeout_s)))
        log.info(
            "%s on %s", "waiting for a subscriber" if wait else "publishing", publisher.endpoint
        )
        await asyncio.wait(waiters, return_when=asyncio.FIRST_COMPLETED)
        for waiter in waiters:
            waiter.cancel()
        if server:  # a client's other socket may still be connecting
            await asyncio.sleep(SLOW_JOINER_WAIT_S)
        yield attach_sockets
        with suppress(TimeoutError):
            while server:
                server.request_received.clear()
                await asyncio.wait_for(server.request_received.wait(), FETCH_IDLE_TIMEOUT_S)


def _divide_blocks(
    blocks: Iterable[FloatArray], sample_rate: int, focus: FocusCommand
) -> Iterator[FloatArray]:
    """Short blocks, since the focus stream follows its target from block to block."""
    for block in blocks:
        size = round(PACED_BLOCK_S * sample_rate) if focus.request else len(block)
        yield from (block[start : start + size] for start in range(0, len(block), size))


async def _replay_file(
    replay: ReplayJob, path: Path, speed: float | None, hooks: Sequence[DaemonHook]
) -> None:
    with (
        replay.open_recording(path) as (file, blocks, handle_message),
        open_audio_export(replay.export_directories.get(path)) as export_event,
    ):
        source = PlaybackSource(blocks, file.sample_rate, file.channel_count, speed)
        daemon = Daemon(replay.settings, replay.model, source)
        source.blocks = interleave_inputs(
            blocks, file.sample_rate, replay.robot_inputs, daemon.apply_input
        )
        failures: list[OSError | UserError] = []

        def call_or_stop(function: Callable[..., None], *arguments: object) -> None:
            try:
                function(*arguments)
            except (OSError, UserError) as error:  # a daemon would only log a closed pipe
                failures.append(error)
                daemon.stop()

        daemon.message_observers.append(lambda message, _: call_or_stop(handle_message, message))
        observe_event_audio(daemon, partial(call_or_stop, export_event))
        finalizers = [hook(daemon, file) for hook in hooks]
        await daemon.run()
        for finalize in filter(None, finalizers):
            finalize()
        if failures:
            raise failures[0]


def visualize_replay(
    replay: ReplayJob,
    *,
    web: bool,
    plot: Path | None,
    endpoint: str | None,
    wait: bool,
    speed: float | None,
) -> None:
    """`publish_replay` with `--web`, `--plot` or both."""
    hooks: list[DaemonHook] = []
    if plot:
        from aed_daemon.web.replay_plot import ReplayPlot

        if len(replay.files) > 1:
            raise UserError("--plot draws one recording; replay them one at a time")
        replay_plot = ReplayPlot(plot, replay.files)
        hooks.append(replay_plot.attach_to_daemon)

    async def run_replay() -> None:
        async with AsyncExitStack() as stack:
            if web:
                hooks.append(await stack.enter_async_context(_serve_replay_page(replay)))
            pace = speed or (1 if web else None)
            await publish_replay(replay, endpoint=endpoint, wait=wait, speed=pace, hooks=hooks)
            if plot:
                replay_plot.save_figure()

    with suppress(KeyboardInterrupt) if web else nullcontext():
        asyncio.run(run_replay())


@asynccontextmanager
async def _serve_replay_page(replay: ReplayJob) -> AsyncIterator[DaemonHook]:
    """Enters when a browser opens the page. After the block, it serves until cancelled."""
    from aed_daemon.web.replay_view import ReplayState, ReplayView
    from aed_daemon.web.server import WebServer

    for path in replay.files:  # report a bad file before the user opens the page
        if not path.is_fifo():  # which can be read only once
            with AudioFile(path) as file:
                replay.settings.array.select_microphones(file.channel_count)
    state = ReplayState(len(replay.files))

    def attach_view(daemon: Daemon, file: AudioFile) -> None:
        server.set_view(ReplayView(daemon, state, file.path, file.sample_count / file.sample_rate))

    async with WebServer(replay.settings.web, TOKEN_ADVICE) as server:
        log.info("the replay starts when you open %s", server.url)
        await server.client_connected.wait()
        yield attach_view
        state.has_ended = True
        log.info("the replay has ended; Ctrl-C closes the page")
        await asyncio.Future()
