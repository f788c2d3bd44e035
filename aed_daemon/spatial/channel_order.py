"""Detects swapped, rotated or inverted channels from the sounds that the array receives.

A real housing distorts every wavefront, so a poor plane-wave fit alone proves nothing. The test
is relative and sequential: one and the same miswiring must fit the sources better than the
configured order does.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from aed_daemon.array_types import FloatArray, IntArray
from aed_daemon.config.schema import ArraySettings
from aed_daemon.dsp.covariance import compute_weighted_covariance
from aed_daemon.dsp.direct_path import select_direct_path
from aed_daemon.dsp.segment import Segment
from aed_daemon.dsp.stft import compute_power
from aed_daemon.spatial.array_geometry import ArrayGeometry, get_array_geometry
from aed_daemon.spatial.noise_signature import find_channel_rotation
from aed_daemon.spatial.steering import compute_delay_steering

# A sound is evidence if this many direct-path cells have this SNR and this mean coherence.
MIN_CELL_COUNT, MIN_CELL_SNR_DB, MIN_COHERENCE = 15, 10.0, 0.65
# A tone fits many orders, so the cells' frequencies must have this coefficient of variation.
MIN_RELATIVE_BANDWIDTH = 0.2
# A cell this far under the strongest one may be spectral leakage, with another bin's phase.
MAX_CELL_ATTENUATION_DB = 25.0
# The band, in cycles across the aperture. Higher, a housing's scattering dominates the phase.
BAND_CYCLES = (0.15, 1.0)
# Sound takes longer around a housing than in the free field, by up to these factors.
DELAY_SCALES = np.array([1, 1.25, 1.55, 1.9])
# Lags in units of the aperture's delay, and the approximate number of directions to try.
LAGS, DIRECTION_COUNT = np.linspace(-2, 2, 201), 250
# Sounds whose cross-correlations have a higher cosine similarity count as one source.
SAME_SOURCE_SIMILARITY = 0.9
# A miswiring is reported when its gains in coherence, each less the drift, sum to the threshold.
GAIN_DRIFT, GAIN_THRESHOLD = 0.03, 0.7
# The most of that sum that is kept across a gap.
MAX_CARRIED_SCORE = 1.0
# The order changes only when the device restarts, so checking ends after this many sources or
# segments without a mismatch.
MAX_SOURCE_COUNT, MAX_SEGMENT_COUNT = 8, 200
# A sound server that maps FL FR FC LFE RL RR by name exchanges the second and third pair.
SOUND_SERVER_ORDER = (0, 1, 4, 5, 2, 3)
FAULT_PREFIX = "no directions: "


@dataclass(frozen=True)
class Miswiring:
    description: str
    order: IntArray  # for each position, the channel that carries its microphone
    signs: IntArray  # for each position, 1 or -1


class ChannelOrderMonitor:
    def __init__(self, array: ArraySettings, input_channels: Sequence[int]) -> None:
        """`input_channels` holds each microphone's input channel, for the messages."""
        self._array, self._input_channels = array, input_channels
        self._microphones: tuple[int, ...] = ()
        # Each distinct source's normalized cross-correlations, and each miswiring's score on it.
        self._sources: deque[tuple[FloatArray, FloatArray]] = deque(maxlen=MAX_SOURCE_COUNT)
        self._wavefront_fault: str | None = None
        self._noise_rotation: int | None = None
        self._segment_count = 0

    @property
    def fault(self) -> str | None:
        """Why directions must be withheld, as a reason for health; otherwise None."""
        cause = self._wavefront_fault
        if self._noise_rotation:
            cause = f"the noise signature shows channels rotated by {self._noise_rotation}"
        return cause and f"{FAULT_PREFIX}{cause}; check with `aed doctor --clap front --clap left`"

    @property
    def is_checking(self) -> bool:
        """False once enough sounds have agreed with the configured order."""
        has_room = len(self._sources) < MAX_SOURCE_COUNT and self._segment_count < MAX_SEGMENT_COUNT
        return has_room or self.fault is not None

    def restart(self) -> None:
        """Check again, as after a gap. A fault stands until new sounds contradict it."""
        self._segment_count, self._noise_rotation = 0, self._noise_rotation or None
        sources, scores = list(self._sources), self._sum_scores()
        self._sources.clear()
        if sources and self._wavefront_fault:
            # One entry that resembles no source, capped so that one correct source outweighs it.
            self._sources.append((0 * sources[0][0], np.minimum(scores, MAX_CARRIED_SCORE)))

    def check_segment(self, segment: Segment) -> None:
        """Add the evidence of a segment that holds one source."""
        if (geometry := get_array_geometry(self._array, segment.microphones)) is None:
            return
        if self._array.noise_signature_us and self._noise_rotation != 0:
            rotation = find_channel_rotation(segment, self._array.noise_signature_us)
            self._noise_rotation = self._noise_rotation if rotation is None else rotation
        if segment.microphones != self._microphones:
            self._microphones, self._segment_count = segment.microphones, 0
            self._sources.clear()
        self._segment_count += 1
        self._add_source(segment, geometry)

    def _sum_scores(self) -> FloatArray:
        return np.asarray(np.sum([scores for _, scores in self._sources], axis=0))

    def _add_source(self, segment: Segment, geometry: ArrayGeometry) -> None:
        if (correlations := _correlate_direct_path(segment, geometry)) is None:
            return
        pattern = correlations[geometry.pairs] / np.linalg.norm(correlations[geometry.pairs])
        if any(np.vdot(pattern, known) > SAME_SOURCE_SIMILARITY for known, _ in self._sources):
            return
        miswirings = list(_list_miswirings([self._input_channels[i] for i in segment.microphones]))
        gains = _compute_gains(correlations, geometry, miswirings)
        self._sources.append((pattern, gains - GAIN_DRIFT))
        scores = self._sum_scores()
        self._wavefront_fault = None
        if scores.max() > GAIN_THRESHOLD:
            best = miswirings[scores.argmax()]
            self._wavefront_fault = f"sounds fit [array] positions better with {best.description}"


def _list_miswirings(channels: Sequence[int]) -> Iterator[Miswiring]:
    """Any other permutation is found through the swap that improves it most."""
    identity, positive = np.arange(len(channels)), np.ones(len(channels), int)
    for index, channel in enumerate(channels):
        yield Miswiring(f"channel {channel} inverted", identity, 1 - 2 * (identity == index))
    for first, second in combinations(range(len(channels)), 2):
        order = identity.copy()
        order[[first, second]] = second, first
        description = f"channels {channels[first]} and {channels[second]} swapped"
        yield Miswiring(description, order, positive)
    for shift in identity[1:]:
        yield Miswiring(f"the channels rotated by {shift}", np.roll(identity, -shift), positive)
    if len(channels) >= len(SOUND_SERVER_ORDER):
        order = np.r_[SOUND_SERVER_ORDER, identity[len(SOUND_SERVER_ORDER) :]]
        yield Miswiring("a sound server's channel map undone", order, positive)


def _correlate_direct_path(segment: Segment, geometry: ArrayGeometry) -> FloatArray | None:
    """GCC-PHAT (channels, channels, LAGS) of the strong direct-path cells, if they are enough."""
    direct = select_direct_path(segment)
    cycles = segment.stft.frequencies_hz[: len(direct.noise_covariance)] * geometry.max_delay_s
    band = slice(*np.searchsorted(cycles, BAND_CYCLES))
    spectrum = direct.spectrum[:, :, band]
    power = compute_power(direct.spectrum).mean(axis=0)
    min_power = np.maximum(
        direct.noise_power[band] * 10 ** (MIN_CELL_SNR_DB / 10),
        power.max() / 10 ** (MAX_CELL_ATTENUATION_DB / 10),
    )
    weights = direct.weights[:, band] * (power[:, band] > min_power)
    if weights.sum() < MIN_CELL_COUNT:
        return None
    bin_weights = weights.sum(axis=0)
    relative_frequencies = cycles[band] / np.average(cycles[band], weights=bin_weights)
    if np.average((relative_frequencies - 1) ** 2, weights=bin_weights) < MIN_RELATIVE_BANDWIDTH**2:
        return None
    phases = spectrum / (np.abs(spectrum) + 1e-20)
    cross_spectra = compute_weighted_covariance(phases, weights / weights.sum())
    inverse_dft = compute_delay_steering(-LAGS, cycles[band])
    correlations: FloatArray = np.tensordot(cross_spectra, inverse_dft, (0, 0)).real
    coherence = np.abs(correlations[geometry.pairs]).max(axis=1).mean()
    return correlations if coherence >= MIN_COHERENCE else None


def _compute_gains(
    correlations: FloatArray, geometry: ArrayGeometry, miswirings: Sequence[Miswiring]
) -> FloatArray:
    """Each miswiring's best plane-wave coherence over the configured one's, per microphone."""
    directions = geometry.grid_directions[:: len(geometry.grid_directions) // DIRECTION_COUNT + 1]
    delays = np.kron(DELAY_SCALES, geometry.compute_relative_delays(directions))
    lags = np.rint((delays - LAGS[0]) / (LAGS[1] - LAGS[0])).astype(np.intp)
    first, second = geometry.pairs
    configured = correlations[first[:, None], second[:, None], lags]
    total, peaks = configured.sum(axis=0), []
    for miswiring in miswirings:
        rows, columns = miswiring.order[first], miswiring.order[second]
        signs = miswiring.signs[first] * miswiring.signs[second]
        changed = (rows != first) | (columns != second) | (signs < 0)
        rewired = correlations[rows[changed, None], columns[changed, None], lags[changed]]
        peaks.append((total + signs[changed] @ rewired - configured[changed].sum(axis=0)).max())
    gains: FloatArray = (np.array(peaks) - total.max()) / (len(correlations) - 1)
    return gains
