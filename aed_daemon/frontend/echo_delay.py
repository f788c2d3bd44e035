"""The delay from a reference to its echo, by generalized cross-correlation (GCC-PHAT)."""

from typing import NamedTuple

import numpy as np

from aed_daemon.array_types import FloatArray

# Every loudspeaker and every voice covers this band.
BAND_HZ = (200, 6000)
# The peak over the correlation's RMS. Unrelated speech stays below this.
MIN_PEAK_RATIO = 9.0
TAPER_S = 0.01
# Within this delay, which covers an array's aperture, the reference may be another microphone.
MAX_MICROPHONE_DELAY_S = 0.002
# A lead must be this clear, relative to any echo: within that delay, and beyond it, where a
# rhythm's repetition gives a lead too.
MIN_LEAD_RATIOS = (0.8, 1.5)


class EchoPeak(NamedTuple):
    delay_samples: int
    path_energy: float  # the power gain of the strongest path
    peak_ratio: float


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
    peak_ratio = float(correlation[start] / (np.sqrt(np.mean(np.square(correlation))) + 1e-20))
    if peak_ratio <= MIN_PEAK_RATIO:
        return None
    aligned = np.diff(reference[start : start + len(signal)])
    gain = float(aligned @ np.diff(signal)) / (float(aligned @ aligned) + 1e-20)
    return EchoPeak(max_delay - start, gain**2, peak_ratio)


def find_microphone_lead(
    reference: FloatArray, audio: FloatArray, echo: EchoPeak | None, sample_rate: int
) -> float | None:
    """The seconds by which a row of `audio` precedes `reference`, which no echo can do.

    Both end at the same time. `audio` is longer by the maximum lead. `echo` is its first row's.
    """
    max_microphone_delay = MAX_MICROPHONE_DELAY_S * sample_rate
    is_close = echo and echo.delay_samples < max_microphone_delay
    for signal in audio if is_close else audio[:1]:
        if lead := find_echo_peak(signal, reference, sample_rate):
            min_ratio = MIN_LEAD_RATIOS[lead.delay_samples > max_microphone_delay]
            if not echo or lead.peak_ratio > min_ratio * echo.peak_ratio:
                return lead.delay_samples / sample_rate
    return None


def _taper_edges(samples: FloatArray, taper_samples: int) -> FloatArray:
    ramp = np.sin(np.linspace(0, np.pi / 2, taper_samples, dtype=np.float32)) ** 2
    tapered = samples.copy()
    tapered[:taper_samples] *= ramp
    tapered[-taper_samples:] *= ramp[::-1]
    return tapered
