"""The noise model, an immutable value: each channel's PSD, and the spatial covariance."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from aed_daemon.array_types import BoolArray, ComplexArray, FloatArray, IntArray
from aed_daemon.dsp.covariance import compute_spatial_covariance
from aed_daemon.dsp.stft import compute_power, db_to_power, hz_to_bin, seconds_to_frames


@dataclass(frozen=True)
class NoiseModelParameters:
    # In a mixture, blocks of this duration are stable enough to rank, and fit between syllables.
    mixture_block_s: float = 0.043
    mixture_tolerance_db: float = 1.46
    # Bins this far below the strongest hold only leakage and rounding error.
    empty_bin_db: float = -80.0
    # The assumed noise level under digital silence, relative to the sound.
    silence_floor_db: float = -70.0
    # A codec's cutoff: a permanent fall of this depth within this width. The codec fills bins
    # around it intermittently, up to the passband's level, so they are floored above that.
    cutoff_depth_db: float = 30.0
    cutoff_width_hz: float = 1500
    cutoff_tolerance_db: float = 4.0
    cutoff_margin_db: float = 13.0
    # Minima are taken over bands of half an octave: a codec also empties narrower ones at times.
    half_octave_edges_hz: tuple[float, ...] = (0, *(280 * 2 ** (index / 2) for index in range(13)))


NOISE = NoiseModelParameters()
SILENCE_FLOOR_RATIO = db_to_power(NOISE.silence_floor_db)


@dataclass(frozen=True)
class NoiseModel:
    psd: FloatArray  # (all channels, bins)
    covariance: ComplexArray  # (lowest bins, all channels, all channels)
    frame_count: float  # the number of frames averaged
    channels: IntArray  # the channels for which the model is valid, and which detection uses

    @classmethod
    def from_noise(cls, spectrum: ComplexArray) -> Self:
        """The mean over (channels, frames, bins) of noise alone."""
        channel_count, frame_count, _ = spectrum.shape
        psd, covariance = compute_power(spectrum).mean(axis=1), compute_spatial_covariance(spectrum)
        return cls(psd, covariance, frame_count, np.arange(channel_count))

    @classmethod
    def estimate_from_mixture(
        cls, spectrum: ComplexArray, channels: IntArray | None = None, *, by_bin: bool = False
    ) -> Self:
        """The noise in (channels, frames, bins) that may also hold sounds, on `channels`."""
        if channels is None:
            channels = np.arange(len(spectrum))
        power = compute_power(spectrum[channels]).mean(axis=0)
        width = min(seconds_to_frames(NOISE.mixture_block_s), len(power))
        blocks = sliding_window_view(power, width, axis=0).mean(axis=2)
        median, floor = np.median(blocks[::width], axis=0), SILENCE_FLOOR_RATIO * power.mean()
        is_quiet = _find_quiet_frames(blocks, width, floor + compute_cutoff_floor(median), by_bin)
        model = cls.from_noise(spectrum[:, is_quiet])
        ratios = np.minimum(median / (model.psd[channels].mean(axis=0) + 1e-30), 1)
        model = model.scale_power(np.where(find_empty_bins(median), ratios, 1))
        return replace(model, psd=model.psd + floor, channels=channels)

    def scale_power(self, factors: FloatArray | float) -> Self:
        """Multiply the power by one factor, or by (bins,) of them."""
        factors = np.broadcast_to(np.asarray(factors, np.float32), self.psd.shape[1])
        covariance = self.covariance * factors[: len(self.covariance), None, None]
        return replace(self, psd=self.psd * factors, covariance=covariance)

    def get_regularized(self) -> tuple[FloatArray, ComplexArray]:
        """The positive PSD and the invertible covariance of the valid channels."""
        psd = self.psd[self.channels]
        psd = psd + (db_to_power(NOISE.empty_bin_db) * psd.max() + 1e-24)
        covariance = self.covariance[:, self.channels[:, None], self.channels]
        diagonal = np.arange(len(self.channels))
        covariance[:, diagonal, diagonal] = 1.001 * psd[:, : len(covariance)].T
        return psd, covariance


def compute_cutoff_floor(psd: FloatArray) -> FloatArray:
    """(bins,): a lower limit for the PSD around and above a codec's cutoff, and 0 elsewhere."""
    width = hz_to_bin(NOISE.cutoff_width_hz)
    floor = np.zeros_like(psd)
    # For each candidate cutoff from bin 2 * width on: the level below it, and all levels above it.
    passband = sliding_window_view(psd[width:-1], width // 2)[: len(psd) - 2 * width].min(axis=1)
    stopband = np.maximum.accumulate(psd[::-1])[::-1][2 * width :]
    is_cutoff = passband > db_to_power(NOISE.cutoff_depth_db) * stopband
    if is_cutoff.any():
        index = int(is_cutoff.argmax())
        level = np.median(psd[max(index - width, 0) : index + width])
        is_empty = psd < level / db_to_power(NOISE.cutoff_tolerance_db)
        is_empty[: max(index, width)] = False
        floor[is_empty] = level * db_to_power(NOISE.cutoff_margin_db)
    return floor


def find_empty_bins(psd: FloatArray) -> BoolArray:
    """(bins,): those above a codec's cutoff. The model omits what fills them intermittently."""
    return np.asarray(db_to_power(NOISE.cutoff_depth_db) * psd < compute_cutoff_floor(psd))


def smooth_half_octaves(power: FloatArray) -> FloatArray:
    """(..., bins), with each bin replaced by the mean of its half octave."""
    bin_count = power.shape[-1]
    edges = [edge for edge in map(hz_to_bin, NOISE.half_octave_edges_hz) if edge < 0.9 * bin_count]
    widths = np.diff([*edges, bin_count])
    means = np.add.reduceat(power, edges, axis=-1) / widths + 1e-30
    return np.asarray(np.repeat(means, widths, axis=-1))


def _find_quiet_frames(
    blocks: FloatArray, width: int, min_psd: FloatArray, by_bin: bool
) -> BoolArray:
    """The frames that do not differ significantly from the quietest block.

    `blocks` is (frames - width + 1, bins): the sliding mean of `width` frames. Half octaves
    are compared, which a codec's holes do not empty. Clips are compared `by_bin`, since stored
    models depend on their segmentation.
    """
    if not by_bin:
        blocks, min_psd = smooth_half_octaves(blocks + min_psd), np.zeros_like(min_psd)
    levels = (blocks / (np.quantile(blocks, 0.1, axis=0) + min_psd + 1e-30)).mean(axis=1)
    is_loud = levels > db_to_power(NOISE.mixture_tolerance_db) * np.quantile(levels, 0.1)
    # A frame is quiet if it is in no loud block, or in the quietest block.
    is_quiet: BoolArray = np.convolve(is_loud, np.ones(width)) == 0
    is_quiet[levels.argmin() :][:width] = True
    return is_quiet
