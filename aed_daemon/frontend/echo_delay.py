"""The delay from a reference to its echo, by generalized cross-correlation (GCC-PHAT)."""

from typing import NamedTuple

import numpy as np

from aed_daemon.array_types import FloatArray

# Every loudspeaker and every voice covers this band.
BAND_HZ = (200, 6000)
# The peak over the correlation's RMS. Unrelated speech stays below this.
MIN_PEAK_RATIO = 9.0
TAPER_S = 0.01


class EchoPeak(NamedTuple):
    delay_samples: int
    path_energy: float  # the power gain of the strongest path


def find_echo_peak(reference: FloatArray, signal: FloatArray, sample_rate: int) -> EchoPeak | None:
    """The strongest echo of `reference` in `signal`, or None if there is no significant one.

    Both end at the same time. `reference` is longer by the maximum delay.
    """
    size, max_delay = len(reference), len(reference) - len(signal)
    # Without tapers, the edges of the two would correlate.
    reference_spectrum, signal_spectrum = (
        np.fft.rfft(_taper_edges(samples, round(TAPER_S * sample_rate)), size, norm="ortho")
        for samples in (reference, signal)
    )
    first_bin, stop_bin = (round(edge_hz * size / sample_rate) for edge_hz in BAND_HZ)
    cross_spectrum = (reference_spectrum * signal_spectrum.conj())[:stop_bin]
    cross_spectrum[:first_bin] = 0
    cross_spectrum /= np.abs(cross_spectrum) + 1e-20
    correlation = np.abs(np.fft.irfft(cross_spectrum, size, norm="ortho")[: max_delay + 1])
    start = int(correlation.argmax())
    if correlation[start] <= MIN_PEAK_RATIO * np.sqrt(np.mean(np.square(correlation))):
        return None
    aligned = np.diff(reference[start : start + len(signal)])
    gain = float(aligned @ np.diff(signal)) / (float(aligned @ aligned) + 1e-20)
    return EchoPeak(max_delay - start, gain**2)


def _taper_edges(samples: FloatArray, taper_samples: int) -> FloatArray:
    ramp = np.sin(np.linspace(0, np.pi / 2, taper_samples, dtype=np.float32)) ** 2
    tapered = samples.copy()
    tapered[:taper_samples] *= ramp
    tapered[-taper_samples:] *= ramp[::-1]
    return tapered
