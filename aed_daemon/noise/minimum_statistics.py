"""Bounds on the noise model from the quietest frames, for when no frame is known to be noise."""

from collections import deque

import numpy as np

from aed_daemon.array_types import ComplexArray, FloatArray
from aed_daemon.dsp.covariance import sum_channel_powers
from aed_daemon.dsp.noise_model import NoiseModel, smooth_half_octaves
from aed_daemon.dsp.stft import db_to_power, seconds_to_frames
from aed_daemon.noise.parameters import MINIMA

BLOCK_FRAMES = seconds_to_frames(MINIMA.block_s)


def lower_to_minima(model: NoiseModel, spectrum: ComplexArray) -> NoiseModel:
    """`model` itself, unless it is far above the minima in (all channels, frames, bins)."""
    if spectrum.shape[1] < BLOCK_FRAMES:
        return model
    levels = smooth_half_octaves(_compute_block_powers(spectrum[model.channels]))
    old_levels = smooth_half_octaves(model.psd[model.channels].mean(axis=0))
    limits = db_to_power(MINIMA.bias_db) * levels.min(axis=0)
    if old_levels.sum() < db_to_power(MINIMA.min_fall_db) * np.minimum(limits, old_levels).sum():
        return model
    # The quietest frames have the noise's direction, which `model` may lack.
    quietest = NoiseModel.estimate_from_mixture(spectrum, model.channels)
    new_levels = smooth_half_octaves(quietest.psd[model.channels].mean(axis=0))
    return quietest.scale_power(np.minimum(np.minimum(limits, old_levels) / new_levels, 1))


class FloorTracker:
    """Keeps the quietest block of each of the last update intervals of uninterrupted sound."""

    def __init__(self) -> None:
        self._blocks: deque[ComplexArray] = deque(maxlen=MINIMA.memory_intervals)

    def clear(self) -> None:
        self._blocks.clear()

    def raise_to_minima(self, model: NoiseModel, spectrum: ComplexArray) -> NoiseModel:
        """Add an interval. The result is `model` itself, unless all blocks are far above it."""
        psd = model.get_regularized()[0].mean(axis=0)
        levels = (_compute_block_powers(spectrum[model.channels]) / psd).mean(axis=1)
        start = BLOCK_FRAMES * int(levels.argmin())
        self._blocks.append(spectrum[:, start : start + BLOCK_FRAMES].copy())
        if levels.min() < db_to_power(MINIMA.min_rise_db):
            self.clear()
        if len(self._blocks) < MINIMA.memory_intervals:
            return model
        raised = NoiseModel.estimate_from_mixture(np.hstack(self._blocks), model.channels)
        self.clear()
        return raised


def _compute_block_powers(spectrum: ComplexArray) -> FloatArray:
    """(blocks, bins), averaged over the channels."""
    power = sum_channel_powers(spectrum[:, : spectrum.shape[1] // BLOCK_FRAMES * BLOCK_FRAMES])
    return np.asarray(power.reshape(-1, BLOCK_FRAMES, power.shape[1]).mean(axis=1) / len(spectrum))
