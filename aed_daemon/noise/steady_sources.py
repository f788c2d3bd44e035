"""Follows the steady sources, which are part of the noise model while they run.

A source's presence is measured in the bins that it raised, so that other sounds hardly count.
"""

from dataclasses import replace

import numpy as np

from aed_daemon.array_types import ComplexArray, FloatArray
from aed_daemon.dsp.endpointer import HANGOVER_FRAMES
from aed_daemon.dsp.stft import compute_power, db_to_power
from aed_daemon.frontend.frames import TICK_FRAMES
from aed_daemon.noise.interference import SteadySource
from aed_daemon.noise.parameters import PRESENCE

BLOCK_FRAMES = TICK_FRAMES // 2


class PresenceDetector:
    """Spectra are (usable channels, frames, bins)."""

    def __init__(self, spectrum: ComplexArray, earlier_psd: FloatArray) -> None:
        """`spectrum` holds the steady sound, and `earlier_psd` (bins,) is the noise without it."""
        self._psd = compute_power(spectrum).mean(axis=(0, 1)) + 1e-30
        noise_ratios = np.minimum(earlier_psd / self._psd, 1)
        noise_ratios[self._psd < db_to_power(-60) * self._psd.max()] = 1  # leakage or empty
        # The bins that rose by at least half of the greatest rise, in dB.
        weights = noise_ratios <= np.sqrt(noise_ratios.min())
        self._weights = weights / weights.sum()
        level_without = float(self._weights @ noise_ratios)
        self._threshold = max(level_without**PRESENCE.stop_fraction, db_to_power(PRESENCE.stop_db))

    def count_absent_frames(self, spectrum: ComplexArray) -> int:
        """The number of frames at the end of `spectrum` that lack the sound."""
        power = compute_power(spectrum).mean(axis=0).reshape(-1, BLOCK_FRAMES, spectrum.shape[2])
        levels = np.minimum(power.mean(axis=1) / self._psd, 2) @ self._weights
        return BLOCK_FRAMES * int(np.append(levels[::-1] > self._threshold, True).argmax())


class SteadySourceMonitor:
    """Spectra are (usable channels, frames, bins)."""

    def __init__(self) -> None:
        self.sources: tuple[SteadySource, ...] = ()
        self._detectors: dict[int, PresenceDetector] = {}  # by event id

    def add_source(self, source: SteadySource, spectrum: ComplexArray) -> None:
        model = source.earlier_model
        earlier_psd = model.psd[model.channels].mean(axis=0)
        self._detectors[source.event_id] = PresenceDetector(spectrum, earlier_psd)
        self.sources += (source,)

    def pop_stopped_source(self, spectrum: ComplexArray, now: int) -> SteadySource | None:
        """Check the last tick's `spectrum`, and remove at most one source that has stopped."""
        sources = list(self.sources)
        for index, source in enumerate(sources):
            absent_frames = self._detectors[source.event_id].count_absent_frames(spectrum)
            if absent_frames < TICK_FRAMES:
                sources[index] = replace(source, last_present_frame=now - absent_frames)
        self.sources = tuple(sources)
        for index, source in enumerate(sources):
            # An open event returns to the MED at once, which follows its decay or its next part.
            timeout = TICK_FRAMES if now < source.event_stop_frame else HANGOVER_FRAMES
            if now - source.last_present_frame >= timeout:
                later = [replace(other, can_restore=False) for other in sources[index + 1 :]]
                self.sources = (*sources[:index], *later)
                del self._detectors[source.event_id]
                return replace(source, can_restore=source.can_restore and not later)
        return None
