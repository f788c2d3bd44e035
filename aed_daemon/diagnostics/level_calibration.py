"""Derives `[array] full_scale_db_spl` from a steady sound whose level a meter shows."""

import numpy as np

from aed_daemon.array_types import FloatArray
from aed_daemon.diagnostics.check_result import CheckResult
from aed_daemon.frontend.channel_monitor import CHANNELS

WINDOW_S = 0.5
# A meter's reading is ambiguous if the level varies by more.
MAX_SPREAD_DB = 3.0
# The poles of the A-weighting curve of IEC 61672-1.
A_WEIGHTING_POLES_HZ = 20.6, 20.6, 107.7, 737.9, 12_194.0, 12_194.0


def check_calibration(audio: FloatArray, sample_rate: int, meter_db: float) -> CheckResult:
    """`audio` is (microphones, samples), during which the meter showed `meter_db` dB(A)."""
    if np.abs(audio).max() >= CHANNELS.clipping_amplitude:
        return CheckResult("level", "fail", "the microphones clip", "use a quieter sound")
    size = round(WINDOW_S * sample_rate)
    # The first window may hold the zeros with which a device starts.
    windows = audio[:, size : audio.shape[1] // size * size].reshape(len(audio), -1, size)
    taper = np.hanning(size) / np.sqrt(np.mean(np.hanning(size) ** 2))
    gains = _compute_a_weighting(np.fft.rfftfreq(size, 1 / sample_rate))
    powers = 2 * np.abs(np.fft.rfft(windows * taper, norm="forward") * gains) ** 2
    levels_db = 10 * np.log10(powers.sum(axis=2).mean(axis=0) + 1e-20)
    if (spread_db := np.ptp(levels_db)) > MAX_SPREAD_DB or levels_db.max() < -150:
        detail = f"the sound is absent, or its level varies by {spread_db:.0f} dB"
        return CheckResult("level", "fail", detail, "play a steady noise, well above the room's")
    full_scale_db = meter_db - float(np.median(levels_db))
    return CheckResult("level", "ok", f"add to [array]: full_scale_db_spl = {full_scale_db:.1f}")


def _compute_a_weighting(frequencies_hz: FloatArray) -> FloatArray:
    """Amplitude gains, 1 at 1 kHz."""
    frequencies_hz = np.r_[1000, frequencies_hz]
    poles = np.hypot(frequencies_hz[:, None], A_WEIGHTING_POLES_HZ).prod(axis=1)
    gains: FloatArray = frequencies_hz**4 / poles
    return np.asarray(gains[1:] / gains[0])
