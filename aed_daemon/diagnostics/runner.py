"""Runs the checks in order, on the same capture and pipeline as the daemon's."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import suppress
from typing import cast

import numpy as np
from msgspec.structs import replace

from aed_daemon.array_types import FloatArray
from aed_daemon.audio.reference_source import create_device_source
from aed_daemon.audio.stream_address import StreamAddress
from aed_daemon.classification.model import format_model_advice
from aed_daemon.diagnostics.audio_checks import (
    check_channels,
    check_cpu,
    check_noise_floor,
    check_sample_rate,
    measure_pipeline_load,
)
from aed_daemon.diagnostics.check_result import CheckResult
from aed_daemon.diagnostics.echo_check import check_echo, play_test_signal
from aed_daemon.diagnostics.geometry_check import (
    check_geometry,
    check_noise_signature,
    check_resolvable_angles,
    measure_clap,
)
from aed_daemon.diagnostics.host_checks import (
    check_addresses,
    check_portaudio,
    check_sound_cards,
    query_running_daemon,
)
from aed_daemon.diagnostics.level_calibration import check_calibration
from aed_daemon.dsp.segment import Segment
from aed_daemon.errors import UserError
from aed_daemon.events.decision import Decision
from aed_daemon.frontend.loopback_rotation import LoopbackRotationCorrector
from aed_daemon.protocol.messages import Event, Health, Message, parse_message
from aed_daemon.service.command_registry import Reply
from aed_daemon.service.daemon import Daemon
from aed_daemon.service.launch_options import LaunchOptions
from aed_daemon.spatial.channel_order import FAULT_PREFIX

log = logging.getLogger(__name__)

# The channel monitor's states need three updates to settle.
CAPTURE_DURATION_S = 3.5
# The end of the test signal may still be in the output buffers when the player exits.
ECHO_TAIL_S = 0.5
POLL_INTERVAL_S = 0.05
OPEN_TIMEOUT_S, CLAP_TIMEOUT_S = 10.0, 20.0
# These limits reject the footsteps and rustling of a person who walks around the robot.
MIN_CLAP_SNR_DB, MAX_CLAP_DURATION_S = 10.0, 1.0

ResultHandler = Callable[[CheckResult], None]


async def run_diagnostics(
    options: LaunchOptions,
    sides: Sequence[str],
    report_result: ResultHandler,
    speaker: str | None = None,
    meter_db: float | None = None,
) -> None:
    logging.getLogger("aed_daemon.service").setLevel(logging.ERROR)  # the results report it
    try:
        settings, model = options.load_configuration()
        settings.array.select_microphones(settings.audio.max_channel_count)
    except UserError as error:
        return report_result(CheckResult.from_error("settings", error))
    report_result(CheckResult("settings", "ok", "read"))
    description = f"{model.name}, with {len(model.classes)} classes"
    report_result(CheckResult("model", "ok", description, format_model_advice(model)))
    report_result(check_resolvable_angles(settings.array))
    daemon_status = query_running_daemon(settings)
    card_results = [] if settings.audio.input else [check_portaudio(), check_sound_cards()]
    for result in (*card_results, *check_addresses(settings, daemon_status)):
        report_result(result)
    if card_results and card_results[0].severity == "fail":
        return report_result(CheckResult("device", "skip", "it and its audio need PortAudio"))
    settings = replace(settings, audio=replace(settings.audio, batch_s=0))
    try:
        daemon = Daemon(settings, model, create_device_source(settings))
        await daemon.run(_LiveChecks(daemon, sides, report_result, speaker, meter_db).run)
    except UserError as error:
        is_held = daemon_status and settings.audio.device in (None, daemon_status["device"])
        for result in explain_device_error(error, daemon_status if is_held else None, sides):
            report_result(result)
    return None


def explain_device_error(
    error: UserError, daemon_status: Reply | None, sides: Sequence[str]
) -> Iterator[CheckResult]:
    """`daemon_status` is that of a daemon that holds the device; ALSA allows only one."""
    health = cast(Health, parse_message(daemon_status["health"])) if daemon_status else None
    if health and health.state != "no_audio":
        fix = "stop the daemon to check the rate, the noise floor and the geometry"
        yield CheckResult("device", "fail" if sides else "warn", "the running daemon holds it", fix)
        yield from check_channels(health)
        if health.reason and health.reason.startswith(FAULT_PREFIX):
            yield CheckResult.from_error("geometry", health.reason)
        return
    cause = str(error)
    if "; set " in cause or "; give " in cause:
        yield CheckResult.from_error("rate" if "[audio] rate" in cause else "device", cause)
    else:
        fix = "plug it in, close programs that use it, and give --device a name from `aed devices`"
        yield CheckResult("device", "fail", cause, fix)


class _LiveChecks:
    def __init__(
        self,
        daemon: Daemon,
        sides: Sequence[str],
        report_result: ResultHandler,
        speaker: str | None,
        meter_db: float | None,
    ) -> None:
        self._speaker, self._meter_db = speaker, meter_db
        self._daemon, self._sides, self._report_result = daemon, sides, report_result
        self._blocks: list[FloatArray] = []
        self._arrivals: list[tuple[float, int]] = []

    async def run(self, daemon: Daemon) -> None:
        async for result in self._run_checks():
            self._report_result(result)
        daemon.stop()

    async def _run_checks(self) -> AsyncIterator[CheckResult]:
        captured = await self._capture_audio()
        settings, pipeline = self._daemon.settings, self._daemon.pipeline
        name = repr(settings.audio.device) if settings.audio.device else "the default device"
        name = StreamAddress.parse(url).name if (url := settings.audio.input) else name
        yield CheckResult("device", "ok", f"{name} delivers {captured.shape[1]} channels")
        health, sample_rate = pipeline.get_health(), settings.audio.rate
        working = np.compress(np.equal(health.channel_states, "ok"), health.channels).tolist()
        audio = captured.T[working or health.channels]
        yield check_sample_rate(self._arrivals, audio, sample_rate)
        for result in check_channels(health, pipeline.frontend.unverified_channels):
            yield result
        if self._meter_db is not None:
            yield check_calibration(audio, sample_rate, self._meter_db)
        elif health.state != "no_audio":
            yield check_noise_floor(audio, sample_rate)
        load = await asyncio.to_thread(
            measure_pipeline_load, captured, sample_rate, settings, self._daemon.model
        )
        yield check_cpu(load, health.lost_frames)
        if references := settings.array.select_references(captured.shape[1]):
            noise_power = float(audio.var(axis=1).mean())
            yield await self._check_echo(working or health.channels, list(references), noise_power)
        async for result in self._check_claps(health):
            yield result

    async def _check_echo(
        self, microphones: list[int], references: list[int], noise_power: float
    ) -> CheckResult:
        log.info("playing four seconds of noise on the loudspeaker, to test echo cancellation")
        daemon, blocks = self._daemon, list[FloatArray]()
        daemon.block_observers.append(observer := lambda block, _: blocks.append(block))
        cause = await play_test_signal(self._speaker)
        tail_end = time.monotonic() + ECHO_TAIL_S
        while time.monotonic() - daemon.lag_s < tail_end and not daemon.health_monitor.outage_cause:
            await asyncio.sleep(POLL_INTERVAL_S)
        daemon.block_observers.remove(observer)
        if cause or not blocks:
            detail = f"cannot play the test signal: {cause}" if cause else "the capture stopped"
            return CheckResult("echo", "warn", detail, "name an output device with --speaker")
        sample_rate, captured = daemon.source.sample_rate, np.nan_to_num(np.concatenate(blocks))
        corrector = LoopbackRotationCorrector(daemon.settings.array, sample_rate, captured.shape[1])
        inputs = corrector.correct_block(captured.clip(-1, 1)).T
        return await asyncio.to_thread(
            check_echo, inputs[microphones], inputs[references], noise_power, sample_rate
        )

    async def _capture_audio(self) -> FloatArray:
        """(frames, input channels). UserError if the device gives none."""
        daemon, started, sample_count = self._daemon, time.monotonic(), 0

        def store_block(block: FloatArray, first_sample: int) -> None:
            nonlocal sample_count
            sample_count += len(block)
            self._blocks.append(block)
            self._arrivals.append((time.monotonic(), first_sample + len(block)))

        daemon.block_observers.append(store_block)
        while sample_count < CAPTURE_DURATION_S * daemon.source.sample_rate:
            await asyncio.sleep(POLL_INTERVAL_S)
            outage = daemon.health_monitor.outage_cause
            if time.monotonic() > started + OPEN_TIMEOUT_S + CAPTURE_DURATION_S:
                raise UserError(outage or "it delivers far too little audio")
            if outage and "hangs" not in outage:  # a slow opening may still succeed
                raise UserError(outage)
        daemon.block_observers.remove(store_block)
        return np.asarray(np.nan_to_num(np.concatenate(self._blocks)).clip(-1, 1))

    async def _check_claps(self, health: Health) -> AsyncIterator[CheckResult]:
        array = self._daemon.settings.array
        if len(set(array.positions or ())) < 2:
            detail = "it is not configured, so sounds have no direction"
            fix = "measure the microphones' positions, and list them in [array] positions"
            yield CheckResult("geometry", "fail" if self._sides else "skip", detail, fix)
        elif not self._sides:
            detail = "check it with `--clap front --clap left`"
            if not self._daemon.settings.audio.device:
                detail += "; the default device may be a sound server, which can reorder channels"
            yield CheckResult("geometry", "skip", detail)
        elif any(state != "ok" for state in health.channel_states):
            yield CheckResult("geometry", "skip", "repair the channels first")
        else:
            claps = []
            for side in self._sides:
                log.info("clap once, a metre away, level with the microphones, from: %s", side)
                if (segment := await self._wait_for_clap()) is None:
                    detail = f"no clap was detected within {CLAP_TIMEOUT_S:g} s"
                    yield CheckResult("geometry", "fail", detail, "clap once, loudly, when asked")
                    return
                claps.append(measure_clap(side, segment.audio, segment.stft.sample_rate))
            yield (geometry := check_geometry(claps, array, health.channels))
            if geometry.severity != "fail" and segment:
                yield check_noise_signature(segment, array)

    async def _wait_for_clap(self) -> Segment | None:
        daemon, segments = self._daemon, asyncio.Queue[Segment]()
        start_s = daemon.pipeline.stream_time

        def on_message(event: Message, decision: Decision | None) -> None:
            if (
                isinstance(event, Event)
                and decision
                and decision.segment
                and event.onset > start_s
                and event.snr_db >= MIN_CLAP_SNR_DB
                and event.offset - event.onset < MAX_CLAP_DURATION_S
                and len(decision.segment.audio) == len(daemon.pipeline.frontend.microphones)
            ):
                segments.put_nowait(decision.segment)

        daemon.message_observers.append(on_message)
        with suppress(TimeoutError):
            return await asyncio.wait_for(segments.get(), CLAP_TIMEOUT_S)
        return None
