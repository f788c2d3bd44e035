"""Direction votes: how well a plane wave from each azimuth explains each rising STFT bin.

A bin that has just risen holds direct sound, nearly always of one source. Its noise-whitened
channel vector is scored under a complex angular central Gaussian for each grid direction.
"""

from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, pairwise, starmap

import numpy as np

from aed_daemon.array_types import BoolArray, ComplexArray, FloatArray, IntArray
from aed_daemon.dsp.covariance import compute_inner_products, compute_loaded_inverse
from aed_daemon.dsp.stft import Stft, compute_past_peaks, db_to_power
from aed_daemon.frontend.frames import STEP_FRAMES
from aed_daemon.spatial.array_geometry import ArrayGeometry, make_unit_vectors
from aed_daemon.spatial.steering import compute_free_steering, compute_housing_steering

AZIMUTH_STEP_DEG = 5
AZIMUTH_COUNT = 360 // AZIMUTH_STEP_DEG
ELEVATIONS_DEG = np.array([-48.0, -30, -15, 0, 15, 30, 48, 65, 80])
MAX_RING_COUNT = len(ELEVATIONS_DEG) + 1
MAX_BIN_COUNT = 80  # in `band_hz`, at any sample rate
# A bin rises if it exceeds each of the frames this far before it. Adjacent frames overlap.
RISE_LAGS = (2, 3, 4)
# A tone's leakage through a Hann window, as power ratios: 1 to 3 bins away, and further.
NEAR_LEAKAGE, FAR_LEAKAGE = (0.05, 0.01, 0.003), 1e-4


@dataclass(frozen=True)
class VoteParameters:
    band_hz: tuple[float, float] = (250, 7_550)
    min_rise_db: float = 3.0
    # Without whitening too, or a noise source that moves out of its null would vote.
    min_channel_snr_db: float = 4.0
    # A bin that whitening attenuates this much is the noise source's own, up to this SNR.
    max_whitening_loss_db: float = 3.0
    max_noise_rise_db: float = 18.0
    # A deeper null on the noise would displace sources, since real steering is never exact.
    diagonal_loading: float = 0.5
    # Of a direct-path bin around its steering vector, from 0 to 1, at the ends of the band. Real
    # arrays deviate more at high frequencies, where a confident vote would go to an alias.
    concentrations: tuple[float, float] = (0.84, 0.33)
    # Above this frequency a housing can mimic another direction, so a bin must fit this well.
    strict_frequency_hz: float = 5_500
    min_strict_similarity: float = 0.77
    source_prior: float = 0.3  # the fraction of the rising bins that one active source dominates
    # One more ring of directions is steered as if the microphones were on a solid housing.
    housing_elevation_deg: float = 15.0
    # Steep directions alias with level ones, and are rarer.
    prior_exponent: float = 0.3


VOTES = VoteParameters()


@dataclass(slots=True)
class DirectionVotes:
    """The time-frequency cells that rise in one step."""

    log_ratios: FloatArray  # (cells, azimuths): for a source there, against none
    bins: IntArray  # (cells,): from the start of `band_hz`
    vectors: ComplexArray  # (cells, channels): whitened, with unit norm
    best_similarities: FloatArray  # (cells,): with any plane wave
    _rows: IntArray  # of those cells in `_similarities`, which several steps share
    _similarities: FloatArray  # (rows, elevations, azimuths): squared cosines with the steering
    _elevations_deg: FloatArray

    def get_elevation_profile(self, cells: BoolArray, index: int) -> tuple[FloatArray, FloatArray]:
        """The (cells, elevations) similarities at azimuth `index`, and those elevations."""
        return self._similarities[self._rows[cells], :, index], self._elevations_deg


class DirectionScorer:
    """Built for one array geometry and one noise covariance."""

    def __init__(self, geometry: ArrayGeometry, stft: Stft, noise_covariance: ComplexArray) -> None:
        self._bins = _select_bins(stft)
        self._steering, prior, self._elevations_deg = _make_grid(geometry, stft)
        covariance = noise_covariance[self._bins]
        self._concentrations = np.linspace(
            *VOTES.concentrations, len(covariance), dtype=np.float32
        )[:, None]
        is_strict = stft.frequencies_hz[self._bins, None] > VOTES.strict_frequency_hz
        self._min_similarities = VOTES.min_strict_similarity * is_strict
        self._inverse = compute_loaded_inverse(covariance, VOTES.diagonal_loading)
        self._noise_power = np.einsum("kcc->k", covariance).real[:, None]
        self._noise_energy = mean = np.vecdot(self._inverse, covariance).real.sum(axis=1)[:, None]
        # The whitened noise has about `mean` degrees of freedom, and exceeds this once in 1000.
        self._min_energy = mean + 3 * np.sqrt(mean) + 4
        inverse = self._inverse
        real_inverse = np.block([[inverse.real, -inverse.imag], [inverse.imag, inverse.real]])
        steering = self._steering
        self._gains = prior / np.einsum("kcd,kcd->kd", steering, real_inverse @ steering)

    def compute_votes(self, spectrum: ComplexArray) -> list[DirectionVotes]:
        """From (channels, frames, bins): RISE_LAGS[-1] frames of history, then whole steps."""
        channel_count, frame_count = len(spectrum), spectrum.shape[1] - RISE_LAGS[-1]
        bins, frames, vectors = self._select_rising_bins(spectrum)
        similarities = self._compute_similarities(bins, vectors)
        rows = np.argsort(frames, kind="stable")
        bins, vectors = bins[rows], vectors[rows]
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        by_azimuth = similarities.max(axis=1)[rows]
        best = by_azimuth.max(axis=1)
        concentrations = self._concentrations[bins] * (best[:, None] > self._min_similarities[bins])
        distances = 1 - concentrations * by_azimuth
        likelihoods = (1 - concentrations) * np.exp(-channel_count * np.log(distances))
        # The null hypothesis mixes an isotropic vector with a plane wave from any azimuth.
        likelihoods /= 0.5 + 0.75 / AZIMUTH_COUNT * likelihoods.sum(axis=1, keepdims=True)
        log_ratios = np.log(VOTES.source_prior * likelihoods + (1 - VOTES.source_prior))
        bounds = np.searchsorted(frames[rows], range(0, frame_count + 1, STEP_FRAMES)).tolist()
        return [
            DirectionVotes(
                log_ratios[cells],
                bins[cells],
                vectors[cells],
                best[cells],
                rows[cells],
                similarities,
                self._elevations_deg,
            )
            for cells in starmap(slice, pairwise(bounds))
        ]

    def _compute_similarities(self, bins: IntArray, vectors: ComplexArray) -> FloatArray:
        """(cells, elevations, azimuths), from (cells, channels) in ascending order of `bins`."""
        # Two real rows for each vector give the real and the imaginary part of its projections.
        rows = np.hstack((vectors.real, vectors.imag, vectors.imag, -vectors.real))
        rows = rows.reshape(2 * len(bins), self._steering.shape[1])
        projections = np.empty((len(rows), self._gains.shape[1]), np.float32)
        bounds = pairwise(accumulate((2 * np.bincount(bins)).tolist(), initial=0))
        for steering, (start, stop) in zip(self._steering, bounds, strict=False):
            if stop > start:
                np.dot(rows[start:stop], steering, projections[start:stop])
        projections *= projections
        similarities: FloatArray = projections[::2] + projections[1::2]
        similarities *= self._gains[bins]
        return similarities.reshape(len(bins), len(self._elevations_deg), AZIMUTH_COUNT)

    def _select_rising_bins(
        self, spectrum: ComplexArray
    ) -> tuple[IntArray, IntArray, ComplexArray]:
        """Their bins in ascending order, their frames, and their normalized whitened vectors."""
        history = RISE_LAGS[-1]
        by_bin = np.ascontiguousarray(spectrum[:, :, self._bins].transpose(2, 0, 1))
        whitened = self._inverse @ by_bin
        all_energy = compute_inner_products(by_bin, whitened)
        past = compute_past_peaks(all_energy, RISE_LAGS)[:, history:]
        energy = all_energy[:, history:]
        power = compute_inner_products(by_bin, by_bin)[:, history:]
        snr = power / self._noise_power
        is_selected = energy > np.maximum(db_to_power(VOTES.min_rise_db) * past, self._min_energy)
        is_selected &= snr > db_to_power(VOTES.min_channel_snr_db)
        expected = np.minimum(snr, db_to_power(VOTES.max_noise_rise_db)) * self._noise_energy
        is_selected &= db_to_power(VOTES.max_whitening_loss_db) * energy > expected
        is_selected &= power > _estimate_leakage(power)
        bins, frames = np.nonzero(is_selected)
        vectors = whitened[bins, :, frames + history] * energy[bins, frames, None] ** -0.5
        return bins, frames, vectors


def _estimate_leakage(power: FloatArray) -> FloatArray:
    """An upper limit of the window's leakage in (bins, frames), whose phases fit no direction."""
    neighbours = np.full(power.shape, power.max(axis=0) * FAR_LEAKAGE)
    for distance, ratio in enumerate(NEAR_LEAKAGE, 1):
        leakage = ratio * power
        np.maximum(neighbours[distance:], leakage[:-distance], out=neighbours[distance:])
        np.maximum(neighbours[:-distance], leakage[distance:], out=neighbours[:-distance])
    return neighbours


@lru_cache(maxsize=2)
def _make_grid(geometry: ArrayGeometry, stft: Stft) -> tuple[FloatArray, FloatArray, FloatArray]:
    """The steering matrices, each direction's prior, and the elevation of each ring of azimuths.

    A bin's matrix is (2 * channels, directions): the real parts, then the imaginary parts.
    """
    elevations_deg = np.r_[ELEVATIONS_DEG, VOTES.housing_elevation_deg]
    directions = make_unit_vectors(np.arange(0.0, 360, AZIMUTH_STEP_DEG), elevations_deg[:, None])
    prior = np.cos(np.radians(elevations_deg)) ** VOTES.prior_exponent
    prior = prior[:, None] * geometry.is_admissible(directions)
    rings = prior.any(axis=1)
    frequencies_hz = stft.frequencies_hz[_select_bins(stft)]
    steering = np.concatenate(
        [
            (compute_housing_steering if ring == len(ELEVATIONS_DEG) else compute_free_steering)(
                geometry.positions, directions[ring], frequencies_hz
            )
            for ring in np.flatnonzero(rings)
        ],
        axis=2,
    )
    parts: FloatArray = np.concatenate((steering.real, steering.imag), axis=1)
    return parts, prior[rings].ravel().astype(np.float32), elevations_deg[rings]


def _select_bins(stft: Stft) -> slice:
    return slice(*np.searchsorted(stft.frequencies_hz, VOTES.band_hz).tolist())
