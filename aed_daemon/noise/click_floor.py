"""Learns recurring clicks, such as those at the buffer boundaries of a capture device.

A click is confined to the two frames that contain it, whereas a sound reverberates.
"""

from collections import deque

import numpy as np

from aed_daemon.array_types import ComplexArray, FloatArray
from aed_daemon.dsp.stft import db_to_power, hz_to_bin
from aed_daemon.frontend.stft_buffer import UPDATE_INTERVAL_FRAMES
from aed_daemon.noise.parameters import CLICKS
from aed_daemon.noise.prewhitening import Prewhitener


class ClickFloorEstimator:
    """`floor` is (2, columns) of excess power: that of one click, and the clicks' mean.

    It is None unless clicks have recurred since the stream's start, or for longer than sounds do.
    """

    def __init__(self) -> None:
        self.floor: FloatArray | None = None
        self._intervals: deque[FloatArray] = deque(maxlen=CLICKS.memory_intervals)  # with clicks
        self._pause_count = 0  # consecutive intervals without
        self._has_paused = False

    def add_interval(
        self, prewhitener: Prewhitener, spectrum: ComplexArray, has_event: bool
    ) -> None:
        """`spectrum` is (all channels, frames, bins). Unknown clicks matter only as events."""
        clicks = self._intervals
        if (has_event or clicks) and len(powers := _find_clicks(prewhitener, spectrum)):
            clicks.append(powers)
            self._pause_count = 0
        else:
            self._pause_count += 1
        if self._pause_count > CLICKS.max_pause_intervals:
            clicks.clear()
            self.floor, self._has_paused = None, True
        is_lasting = len(clicks) >= CLICKS.min_intervals or not self._has_paused
        if is_lasting and sum(map(len, clicks)) >= CLICKS.min_count:
            powers, (margin_db, initial_db) = np.concatenate(clicks), CLICKS.margins_db
            mean = powers.sum(axis=0) / (len(clicks) * UPDATE_INTERVAL_FRAMES)
            margin = db_to_power(margin_db + initial_db / len(powers))
            self.floor = margin * np.stack((powers.max(axis=0), mean))


def _find_clicks(prewhitener: Prewhitener, spectrum: ComplexArray) -> FloatArray:
    """(clicks, columns): the excess power of each, summed over its frames."""
    widths = prewhitener.bands.column_widths
    excess = prewhitener.compute_frame_energies(spectrum)[:, : len(widths)] - 1
    # The two frames of a click may be any two of three, so each side has one frame without it.
    before, previous, peaks, following, after = (
        excess[offset:][: max(len(excess) - 4, 0)] for offset in range(5)
    )
    surroundings = np.maximum(np.minimum(before, previous), np.minimum(following, after))
    is_isolated = surroundings < db_to_power(CLICKS.max_tail_db) * peaks + widths**-0.5
    is_isolated &= peaks > CLICKS.max_random_excess / np.sqrt(widths)
    # The noise of a wide band varies little, so only there can a tail be ruled out.
    is_click = is_isolated & (widths >= hz_to_bin(CLICKS.min_bandwidth_hz))
    is_click &= peaks > np.maximum(np.maximum(previous, following), db_to_power(CLICKS.min_rise_db))
    powers = np.maximum(previous + peaks + following, 0) * is_isolated * prewhitener.noise_power
    return np.asarray(powers[is_click.any(axis=1)])
