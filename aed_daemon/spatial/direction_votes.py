"""Direction votes: how well a plane wave from each azimuth explains each rising STFT bin.

A bin that has just risen holds direct sound, nearly always of one source. Its noise-whitened
channel vector is scored under a complex angular central Gaussian for each grid direction.
"""

from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise, starmap

import numpy as np

from aed_daemon.array_types import BoolArray, ComplexArray, FloatArray, IntArray
from aed_daemon.dsp.covariance import (
    compute_loaded_inverse,
    compute_quadratic_forms,
    sum_channel_powers,
)
from aed_daemon.dsp.stft import Stft, db_to_power
from aed_daemon.frontend.frames import STEP_FRAMES
from aed_daemon.spatial import vote_kernels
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
NEAR_LEAKAGE, FAR_LEAKAGE = np.array([0.05, 0.01, 0.003], np.float32), 1e-4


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
    similarities: FloatArray  # (cells, elevations, azimuths): squared cosines with the steering
    elevations_deg: FloatArray


class DirectionScorer:
    """Built for one array geometry and one noise covariance."""

    def __init__(self, geometry: ArrayGeometry, stft: Stft, noise_covariance: ComplexArray) -> None:
        self._bins = _select_bins(stft)
        self._steering, prior, self._elevations_deg = _make_grid(geometry, stft)
        covariance = noise_covariance[self._bins]
        self._concentrations = np.linspace(*VOTES.concentrations, len(covariance), dtype=np.float32)
        is_strict = stft.frequencies_hz[self._bins] > VOTES.strict_frequency_hz
        self._min_similarities = VOTES.min_strict_similarity * is_strict
        self._inverse = compute_loaded_inverse(covariance, VOTES.diagonal_loading)
        noise_power = np.einsum("kcc->k", covariance).real
        self._min_power = db_to_power(VOTES.min_channel_snr_db) * noise_power
        mean = np.vecdot(self._inverse, covariance).real.sum(axis=1)
        # The whitened noise has about `mean` degrees of freedom, and exceeds this once in 1000.
        self._min_energy = mean + 3 * np.sqrt(mean) + 4
        # The noise source's own cells have less whitened energy than this, for each unit of power.
        self._min_gain = mean / noise_power / db_to_power(VOTES.max_whitening_loss_db)
        self._max_noise_power = db_to_power(VOTES.max_noise_rise_db) * noise_power
        energies = np.zeros((len(covariance), len(prior)), np.float32)
        vote_kernels.add_steered_energies(self._inverse, self._steering, energies)
        self._gains = np.divide(prior, energies, out=energies)

    def compute_votes(self, spectrum: ComplexArray) -> list[DirectionVotes]:
        """From (channels, frames, bins): RISE_LAGS[-1] frames of history, then whole steps."""
        frames, bins = self._select_rising_cells(spectrum[:, :, self._bins]).nonzero()
        spectrum, cell_count = spectrum[:, RISE_LAGS[-1] :, self._bins], len(bins)
        vectors = np.empty((cell_count, len(spectrum)), np.complex64)
        scales, best = np.empty(cell_count, np.float32), np.empty(cell_count, np.float32)
        vote_kernels.whiten_cells(self._inverse, spectrum, frames, bins, vectors, scales)
        similarities = np.empty((cell_count, self._gains.shape[1]), np.float32)
        vote_kernels.compute_similarities(
            vectors, scales, bins, bins.argsort(), self._steering, self._gains, similarities
        )
        rings = similarities.reshape(cell_count, len(self._elevations_deg), AZIMUTH_COUNT)
        ratios = np.empty((cell_count, AZIMUTH_COUNT), np.float32)
        vote_kernels.find_best_rings(rings, ratios, best)
        concentrations = self._concentrations[bins] * (best > self._min_similarities[bins])
        vote_kernels.convert_to_ratios(ratios, concentrations, len(spectrum), VOTES.source_prior)
        log_ratios = np.log(ratios, out=ratios)
        bounds = frames.searchsorted(np.arange(0, spectrum.shape[1] + 1, STEP_FRAMES)).tolist()
        return [
            DirectionVotes(
                log_ratios[cells],
                bins[cells],
                vectors[cells],
                best[cells],
                rings[cells],
                self._elevations_deg,
            )
            for cells in starmap(slice, pairwise(bounds))
        ]

    def _select_rising_cells(self, spectrum: ComplexArray) -> BoolArray:
        """(frames after the history, bins)"""
        history = RISE_LAGS[-1]
        energies = compute_quadratic_forms(self._inverse, spectrum)
        powers = sum_channel_powers(spectrum[:, history:])
        min_energies = self._min_gain * np.minimum(powers, self._max_noise_power)
        is_selected: BoolArray = energies[history:] > np.maximum(min_energies, self._min_energy)
        is_selected &= powers > self._min_power
        min_rise = db_to_power(VOTES.min_rise_db)
        vote_kernels.keep_rising_cells(energies, np.array(RISE_LAGS), min_rise, is_selected)
        vote_kernels.drop_leakage_cells(powers, NEAR_LEAKAGE, FAR_LEAKAGE, is_selected)
        return is_selected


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
    parts: FloatArray = np.concatenate((steering.real, steering.imag), axis=1, dtype=np.float32)
    return parts, prior[rings].ravel().astype(np.float32), elevations_deg[rings]


def _select_bins(stft: Stft) -> slice:
    return slice(*np.searchsorted(stft.frequencies_hz, VOTES.band_hz).tolist())
