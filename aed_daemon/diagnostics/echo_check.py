"""Plays a test signal, and measures the echo's delay and its cancellation."""

import asyncio
import contextlib
import json
import subprocess

import numpy as np

from aed_daemon.array_types import FloatArray
from aed_daemon.child_process import build_child_command
from aed_daemon.diagnostics.check_result import CheckResult
from aed_daemon.diagnostics.noise_player_main import SIGNAL_S
from aed_daemon.dsp.stft import db_to_power, power_to_db
from aed_daemon.frontend.echo_canceller import CANCELLER, EchoCanceller

MEASUREMENT_S, MEASUREMENT_HOP_S = 1.0, 0.1
MIN_ERLE_DB = 15.0
# A residual this close to the noise is as good as the measurement can show.
NOISE_MARGIN_DB = 3.0
PLAYER_TIMEOUT_S = SIGNAL_S + 10


async def play_test_signal(device: str | None) -> str | None:
    """Returns the cause if it fails. PortAudio can hang, so a child process plays."""
    process = await asyncio.create_subprocess_exec(
        *build_child_command("aed_daemon.diagnostics.noise_player_main", json.dumps(device)),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )
    try:
        output, _ = await asyncio.wait_for(process.communicate(), PLAYER_TIMEOUT_S)
    except TimeoutError:
        return "the output device does not answer"
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
    if not process.returncode:
        return None
    return output.decode(errors="replace").strip() or "the player process died"


def check_echo(
    audio: FloatArray, references: FloatArray, noise_power: float, sample_rate: int
) -> CheckResult:
    """Both are (channels, samples) that hold the test signal."""
    envelope = np.abs(references).max(axis=0)
    if envelope.max() <= CANCELLER.silence_amplitude:
        detail = "the reference stays silent during playback, so no echo will be cancelled"
        fix = "if the robot has a loudspeaker, check --speaker and [array] reference_channels"
        return CheckResult("echo", "warn", detail, fix)
    playing = np.flatnonzero(envelope > max(float(envelope.max()) / 4, CANCELLER.silence_amplitude))
    audio, references = (signal[:, playing[0] : playing[-1] + 1] for signal in (audio, references))
    canceller = EchoCanceller(sample_rate, len(audio), len(references))
    canceller.is_reference_digital = not envelope.all()
    canceller.activate(has_lost_references=False)
    errors, size = np.zeros_like(audio), canceller.samples_until_update
    stop = audio.shape[1] - audio.shape[1] % size
    for start in range(0, stop, size):
        block = slice(start, start + size)
        errors[:, block] = canceller.cancel_echo(audio[:, block], references[:, block])[0]
        canceller.update_filter(path_change=0)
    if canceller.fault:
        fix = "use a loopback or a monitor source, which carries the playback before it sounds"
        return CheckResult("echo", "warn", f"the reference is unusable: {canceller.fault}", fix)
    if canceller.delay_samples is None:
        detail = "the microphones receive no echo within 1 s after the reference"
        fix = "turn the loudspeaker up; the reference must not come later than its echo"
        return CheckResult("echo", "warn", detail, fix)
    erle_db, residual_power = _measure_best_window(audio, errors, stop, sample_rate)
    detail = (
        f"the delay is {1000 * canceller.delay_samples / sample_rate:.1f} ms,"
        f" and the echo return loss enhancement is {erle_db:.0f} dB"
    )
    if residual_power < db_to_power(NOISE_MARGIN_DB) * noise_power:
        return CheckResult("echo", "ok", f"{detail}: down to the noise")
    if erle_db < MIN_ERLE_DB:
        fix = "keep quiet, lower the volume, and turn off any effects after the reference"
        return CheckResult("echo", "warn", detail, fix)
    return CheckResult("echo", "ok", detail)


def _measure_best_window(
    audio: FloatArray, errors: FloatArray, stop: int, sample_rate: int
) -> tuple[float, float]:
    """The ERLE in dB and the residual's power, in the window with the highest ERLE.

    That excludes the filter's convergence, a dropout of the player, and a sound in the room.
    """
    size, hop = round(MEASUREMENT_S * sample_rate), round(MEASUREMENT_HOP_S * sample_rate)
    windows = [slice(max(end - size, 0), end) for end in range(stop, min(size, stop) - 1, -hop)]
    powers = [
        [float(signal[:, w].var(axis=1).mean()) for signal in (audio, errors)] for w in windows
    ]
    return max((power_to_db(power) - power_to_db(residual), residual) for power, residual in powers)
