"""Direct-path selection: the time-frequency cells that precede the room's reflections."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from aed_daemon.array_types import ComplexArray, FloatArray, IntArray
from aed_daemon.dsp.covariance import (
    DIAGONAL_LOADING,
    apply_matrices,
    compute_loaded_inverse,
    compute_quadratic_forms,
    compute_weighted_covariance,
    get_channel_powers,
    sum_channel_powers,
)
from aed_daemon.dsp.segment import Segment
from aed_daemon.dsp.stft import compute_past_peaks, db_to_power

# Only a sound's start is used, since the direction is that at its onset.
LOCALIZATION_DURATION_S = 1.024
# A cell is selected if its power is this far over the noise, and over its own bin at these lags.
MIN_SNR_DB, MIN_RISE_DB = 6.23, 4.77
RISE_LAGS_S = (0.011, 0.016, 0.027, 0.043)
# Only the strongest onsets are kept, up to this total duration.
MAX_SELECTED_S = 0.17
# Two onsets of one source have a higher phase similarity, even in a reverberant room.
SAME_SOURCE_SIMILARITY = 0.3
# Below this frequency, the phase differences are nearly the same for every direction.
MIN_SIMILARITY_HZ = 700.0


@dataclass(frozen=True)
class DirectPath:
    """The frames of a segment in which its power rises most."""

    spectrum: ComplexArray  # (channels, frames, bins)
    weights: FloatArray  # (frames, bins): 0 for noise and reverberation, up to 1 for an onset
    noise_covariance: ComplexArray  # (bins, channels, channels)
    frames: IntArray  # (frames,): each one's index in the segment

    @property
    def noise_power(self) -> FloatArray:
        """(bins,): the mean over the channels."""
        return np.asarray(get_channel_powers(self.noise_covariance).mean(axis=1))

    def compute_covariances(
        self, steering_error: float = 0.0, groups: Iterable[IntArray | slice] = (slice(None),)
    ) -> Iterator[tuple[ComplexArray, ComplexArray]]:
        """For each of the `groups` of frames, two (bins, channels, channels) whose steered ratio
        is the fraction of explained power.

        The first sums the weighted cells after noise cancellation, each at unit whitened power.
        The second is the matching sum of inverse noise covariances, which normalizes a steering
        vector. `steering_error` is the fraction of the source's power that the steering vectors
        are assumed to miss. It adds diagonal loading, so that a strong source is not displaced
        by a null that it does not need.
        """
        spectrum, weights = self.spectrum, self.weights
        power = (sum_channel_powers(spectrum) * weights).sum(axis=0) / len(spectrum)
        snr = power / self.noise_power / (weights.sum(axis=0) + 1e-9)
        loading = DIAGONAL_LOADING + steering_error * np.maximum(snr - db_to_power(MIN_SNR_DB), 0)
        inverse = compute_loaded_inverse(self.noise_covariance, loading)
        cancelled = apply_matrices(inverse, spectrum)
        energies = np.abs(compute_quadratic_forms(inverse, spectrum))
        # High bins are many and spatially aliased, so each counts for less.
        emphasis = 1 / np.sqrt(np.arange(1, len(inverse) + 1, dtype=np.float32))
        emphasis /= inverse.trace(axis1=1, axis2=2).real
        cancelled *= np.sqrt(emphasis / (energies + 1e-20))
        for group in groups:
            observed = compute_weighted_covariance(cancelled[:, group], weights[group])
            yield observed, inverse * (weights[group].sum(axis=0) * emphasis)[:, None, None]


def select_direct_path(segment: Segment, frames: tuple[int, int] | None = None) -> DirectPath:
    """Select among `frames` (start, stop), or by default within LOCALIZATION_DURATION_S."""
    start_frame, stop_frame = frames or (0, segment.stft.count_frames(LOCALIZATION_DURATION_S))
    lags = [segment.stft.count_frames(lag_s) for lag_s in RISE_LAGS_S]
    first_frame, covariance = max(start_frame - lags[-1], 0), segment.noise_covariance
    spectrum = segment.spectrum[:, first_frame:stop_frame, : len(covariance)]
    inverse = compute_loaded_inverse(covariance)
    noise_energy = np.vecdot(inverse, covariance).real.sum(axis=1)
    snr = compute_quadratic_forms(inverse, spectrum) / noise_energy
    weights = _compute_onset_weights(snr.T, lags).T
    weights[: start_frame - first_frame] = 0
    ranking = np.argsort(-weights.sum(axis=1), kind="stable")
    selected = ranking[: segment.stft.count_frames(MAX_SELECTED_S)]
    return DirectPath(spectrum[:, selected], weights[selected], covariance, selected + first_frame)


def has_direction_changed(segment: Segment, tail_frame_count: int) -> bool:
    """Whether the last frames come from another source than the rest. It needs no geometry."""
    channel_count, frame_count, _ = segment.spectrum.shape
    if channel_count == 1:
        return False
    first_bin = int(np.searchsorted(segment.stft.frequencies_hz, MIN_SIMILARITY_HZ))
    cross_spectra = []
    for span in pairwise((0, frame_count - tail_frame_count, frame_count)):
        [(observed, normalizer)] = select_direct_path(segment, span).compute_covariances()
        excess = observed - normalizer / channel_count
        cross_spectra.append(excess[first_bin:, *np.triu_indices(channel_count, 1)])
    products = cross_spectra[0] * cross_spectra[1].conj()
    weights = np.sqrt(np.abs(products))
    similarity = (weights * np.cos(np.angle(products))).sum()
    return bool(similarity < SAME_SOURCE_SIMILARITY * weights.sum())


def _compute_onset_weights(snr: FloatArray, lags: list[int]) -> FloatArray:
    """(bins, frames) weights from the SNR's rise over its earlier values."""
    earlier = compute_past_peaks(snr, lags, db_to_power(MIN_SNR_DB - MIN_RISE_DB))
    weights: FloatArray = np.maximum(1 - db_to_power(MIN_RISE_DB) * earlier / (snr + 1e-9), 0)
    return weights
