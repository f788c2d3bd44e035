"""The robot's motor noise. It is not stationary, so its peak band powers are modelled."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from aed_daemon.array_types import BoolArray, ComplexArray, FloatArray
from aed_daemon.dsp.covariance import COVARIANCE_BINS
from aed_daemon.dsp.stft import HOP_S, db_to_power, hz_to_bin
from aed_daemon.frontend.frames import TICK_FRAMES
from aed_daemon.noise.parameters import BANDS, EGO_NOISE

BLOCK_S = TICK_FRAMES * HOP_S


def count_blocks(duration_s: float) -> int:
    return round(duration_s / BLOCK_S)


WINDOW_BLOCKS = count_blocks(EGO_NOISE.window_s)
UNTRUSTED_BLOCKS = count_blocks(EGO_NOISE.untrusted_s)
SIGNATURE_BLOCKS = count_blocks(EGO_NOISE.signature_memory_s)
LOW_BAND_COUNT = sum(hz_to_bin(edge_hz) < COVARIANCE_BINS for edge_hz in BANDS.edges_hz)
# One minute. The stored model has this many rows.
MEMORY_BLOCKS = 706


@dataclass(frozen=True)
class EgoNoiseModel:
    """Learnt from blocks of TICK_FRAMES in which the motors were audible.

    The signature, `psd` and `covariance`, is the mean excess over the stationary noise, with each
    block scaled to unit power so that one loud sound cannot dominate it.
    """

    psd: FloatArray  # (all channels, bins)
    covariance: ComplexArray  # (lowest bins, all channels, all channels)
    levels: FloatArray  # (blocks,): the excess power before cancellation, newest first
    band_powers: FloatArray  # (blocks, bands): the power after cancellation, newest first
    block_count: int = 0  # forgotten ones included

    @classmethod
    def create_empty(
        cls, psd: FloatArray, covariance: ComplexArray, band_count: int
    ) -> EgoNoiseModel:
        """`psd` and `covariance` give only the shapes."""
        return cls(0 * psd, 0 * covariance, np.zeros(0), np.zeros((0, band_count)))

    @property
    def observed_s(self) -> float:
        return self.block_count * BLOCK_S

    @property
    def mean_level(self) -> float:
        """Limited, so that an undetected loud sound adds little."""
        return float(np.minimum(self.levels, _compute_outlier_limit(self.levels)).mean())

    def add_signature(
        self, psd: FloatArray, covariance: ComplexArray, level: float
    ) -> EgoNoiseModel:
        """Add one block's excess, whose power is `level`. `add_band_powers` completes the block."""
        # The first blocks may hold an undetected sound, so the memory is short until they fade.
        mature_count = max(self.block_count - 2 * UNTRUSTED_BLOCKS, 0)
        weight = 1 / min(self.block_count + 1, 2 * WINDOW_BLOCKS + mature_count, SIGNATURE_BLOCKS)
        return replace(
            self,
            psd=(1 - weight) * self.psd + weight / level * psd,
            covariance=(1 - weight) * self.covariance + weight / level * covariance,
            levels=np.append(level, self.levels[: MEMORY_BLOCKS - 1]),
            block_count=self.block_count + 1,
        )

    def add_band_powers(self, powers: FloatArray) -> EgoNoiseModel:
        """Add one block's (bands,)."""
        return replace(self, band_powers=np.vstack((powers, self.band_powers[: MEMORY_BLOCKS - 1])))

    def compute_leakage_limit(self, level: float) -> FloatArray:
        """(bands,): the most that cancellation leaves of the motors, if their power is `level`."""
        leakage = np.median(self.band_powers / self.levels[:, None], axis=0)
        return np.asarray(db_to_power(EGO_NOISE.leakage_margin_db) * leakage * level)

    def exceeds_leakage_limit(self, powers: FloatArray, level: float) -> bool:
        """Whether a block would raise a band's peak by more than louder motors could."""
        limit = self.compute_leakage_limit(level)
        return bool((powers > np.maximum(limit, self.band_powers.max(axis=0))).any())

    @cached_property
    def floor(self) -> FloatArray:
        """(bands,): the power that a sound must exceed after cancellation."""
        padded = np.pad(np.c_[self.levels, self.band_powers], ((0, WINDOW_BLOCKS - 1), (0, 0)))
        windows = np.lib.stride_tricks.sliding_window_view(padded, WINDOW_BLOCKS, 0).mean(axis=2)
        # A loud sound in a later window would have been detected. The newest windows also stay,
        # since they may be the start of louder ego noise.
        trusted_s = max(self.observed_s - EGO_NOISE.untrusted_s, EGO_NOISE.untrusted_s)
        is_outlier = _find_outliers(windows[:, 0])
        is_outlier[: count_blocks(trusted_s)] = False
        powers = windows[~is_outlier, 1:]
        peaks = powers.max(axis=0)
        decay = math.exp(-self.observed_s / EGO_NOISE.initial_margin_decay_s)
        is_mono, (nulled_db, mono_db, high_db) = len(self.psd) == 1, EGO_NOISE.initial_margins_db
        is_low = np.arange(len(peaks)) < LOW_BAND_COUNT
        margin = 10 ** (np.where(is_low, mono_db if is_mono else nulled_db, high_db) * decay / 10)
        max_margin_db = (
            EGO_NOISE.max_mono_peak_margin_db if is_mono else EGO_NOISE.max_peak_margin_db
        )
        broadband_floor = np.minimum(
            db_to_power(EGO_NOISE.mean_margin_db) * powers.sum(axis=1).mean(),
            db_to_power(max_margin_db) * margin * peaks,
        )
        floor = np.maximum(db_to_power(EGO_NOISE.peak_margin_db) * peaks, broadband_floor)
        return np.asarray(margin * floor)


@dataclass
class EgoNoiseMemory:
    """What persists between movements and runs."""

    model: EgoNoiseModel | None = None
    is_silent: bool = False  # there is no model, and a movement made no noise


def _compute_outlier_limit(powers: FloatArray) -> float:
    reference = float(np.sort(powers)[int(EGO_NOISE.outlier_quantile * len(powers))])
    return db_to_power(EGO_NOISE.outlier_db) * reference


def _find_outliers(totals: FloatArray) -> BoolArray:
    """Which of the (windows,) powers overlap one far above the usual level."""
    is_loud = totals > _compute_outlier_limit(totals)
    counts = np.convolve(is_loud, np.ones(2 * WINDOW_BLOCKS + 1))
    is_outlier: BoolArray = counts[WINDOW_BLOCKS:-WINDOW_BLOCKS] > 0
    return is_outlier & ~is_outlier.all()
