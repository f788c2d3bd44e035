"""Prewhitening: from an STFT to band energies whose mean is 1 for noise alone."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from aed_daemon.array_types import ComplexArray, FloatArray, IntArray
from aed_daemon.dsp.covariance import (
    DIAGONAL_LOADING,
    compute_loaded_inverse,
    compute_spatial_covariance,
    move_bins_last,
)
from aed_daemon.dsp.noise_model import NoiseModel, compute_cutoff_floor
from aed_daemon.dsp.spectrum_kernels import add_products
from aed_daemon.dsp.stft import hz_to_bin
from aed_daemon.noise.parameters import BANDS
from aed_daemon.noise.whitening_kernels import sum_band_energies, sum_component_energies

# The noise's direction is observed up to here. A rotation shows first in the highest bins.
ROTATION_BINS = hz_to_bin(4000)
# A click at the edge of a frame fits its direction only roughly, so a rattle's null is shallow.
RATTLE_DIAGONAL_LOADING = 0.3
# Three more columns cover the bins in which the noise is directional: the energy left after
# nulling it, the total energy, and the energy from its direction (negated: a fall is a rise).
ROTATION_COLUMN_COUNT, LEAKAGE_COLUMN, TOTAL_ENERGY_COLUMN, NOISE_DIRECTION_COLUMN = 3, -3, -2, -1
# Limits the gain of a band whose bins are nearly all empty.
MIN_OCCUPANCY = 0.1


@dataclass(frozen=True)
class BandLayout:
    """The MED's columns: each band, all bands together, then each spatially whitened band."""

    bin_count: int

    @cached_property
    def band_bins(self) -> list[slice]:
        edges = [edge for edge in map(hz_to_bin, BANDS.edges_hz) if edge < 0.8 * self.bin_count]
        return [slice(*pair) for pair in pairwise([*edges, self.bin_count])]

    @cached_property
    def band_edges(self) -> IntArray:
        return np.array([*(bins.start for bins in self.band_bins), self.bin_count])

    @cached_property
    def column_bins(self) -> list[slice]:
        bands = self.band_bins
        return [*bands, slice(1, self.bin_count), *bands[: BANDS.spatial_band_count]]

    @cached_property
    def band_columns(self) -> slice:
        return slice(self.broadband_column)

    @cached_property
    def broadband_column(self) -> int:
        return len(self.band_bins)

    @cached_property
    def spectral_columns(self) -> slice:
        return slice(self.broadband_column + 1)

    @cached_property
    def spatial_columns(self) -> slice:
        return slice(self.broadband_column + 1, len(self.column_bins))

    @cached_property
    def membership_matrix(self) -> FloatArray:
        """(bins, columns): 1 where a bin belongs to a column."""
        matrix = np.zeros((self.bin_count, len(self.column_bins)), np.float32)
        for column, bins in enumerate(self.column_bins):
            matrix[bins, column] = 1
        return matrix

    @cached_property
    def column_widths(self) -> FloatArray:
        """(columns,) in bins."""
        return np.asarray(self.membership_matrix.sum(axis=0))


class Prewhitener:
    """The whitening filters of one noise model. Spectra are (all channels, frames, bins)."""

    def __init__(self, bands: BandLayout, noise_model: NoiseModel) -> None:
        self.bands, self.noise_model = bands, noise_model
        self._channels = noise_model.channels
        psd, covariance = noise_model.get_regularized()
        self.noise_power: FloatArray = psd.mean(axis=0) @ bands.membership_matrix  # (columns,)

        # An empty bin holds only the floor, and must not dilute its band.
        measured_psd = noise_model.psd[self._channels]
        floored_psd = psd + compute_cutoff_floor(measured_psd.mean(axis=0))
        members = bands.membership_matrix[:, bands.band_columns]
        widths = measured_psd / floored_psd @ members + 1e-6
        divisors = np.maximum(widths, MIN_OCCUPANCY * bands.column_widths[bands.band_columns])
        self._band_weights = np.asarray(1 / divisors @ members.T / floored_psd, np.float32, "C")
        self._band_shares = np.asarray(widths.sum(axis=0) / widths.sum(), np.float32)

        self._gains = gains = psd[:, : len(covariance)].T ** -0.5  # (bins, channels)
        self._coherence = covariance * gains[:, :, None] * gains[:, None, :]
        eigenvalues, eigenvectors = np.linalg.eigh(self._coherence[:ROTATION_BINS])
        scales = (eigenvalues + DIAGONAL_LOADING)[:, :, None] ** -0.5 * gains[:ROTATION_BINS, None]
        self._whitening_matrices = move_bins_last(eigenvectors.conj().mT * scales)
        self._spatial_weights = _compute_spatial_weights(
            bands, eigenvalues, noise_model.frame_count
        )
        self.is_noise_directional = bool(self._spatial_weights[NOISE_DIRECTION_COLUMN].any())

    def compute_channel_energies(self, spectrum: ComplexArray) -> FloatArray:
        """(valid channels, frames, spectral columns)"""
        spectrum = self._select_channels(spectrum)
        energies = np.empty((*spectrum.shape[:2], self.bands.spectral_columns.stop))
        for row, out in enumerate(energies):
            self._sum_band_energies(spectrum[row, None], self._band_weights[row, None], out)
        return energies

    def compute_band_powers(self, spectrum: ComplexArray) -> FloatArray:
        """(bands,): the mean over the frames and the valid channels."""
        energies = np.empty((spectrum.shape[1], self.bands.spectral_columns.stop))
        self._sum_band_energies(self._select_channels(spectrum), self._band_weights, energies)
        columns = self.bands.band_columns
        return np.asarray(energies[:, columns].mean(axis=0) * self.noise_power[columns], np.float32)

    def compute_frame_energies(self, spectrum: ComplexArray) -> FloatArray:
        """(frames, columns + ROTATION_COLUMN_COUNT), averaged over the valid channels."""
        spectrum = self._select_channels(spectrum)
        channel_count, frame_count, _ = spectrum.shape
        energies = np.empty((frame_count, len(self.noise_power) + ROTATION_COLUMN_COUNT))
        self._sum_band_energies(spectrum, self._band_weights, energies)
        components = np.zeros((channel_count, frame_count, ROTATION_BINS), np.complex64)
        add_products(self._whitening_matrices, spectrum, components)
        sum_component_energies(components, self._spatial_weights, energies)
        return energies

    def compute_bin_energies(self, spectrum: ComplexArray) -> tuple[FloatArray, FloatArray]:
        """The mean energy of each of the lowest bins: whitened per channel, and spatially."""
        covariance = compute_spatial_covariance(self._select_channels(spectrum))
        covariance *= self._gains[:, :, None] * self._gains[:, None, :]
        spectral = covariance.diagonal(axis1=1, axis2=2).real.mean(axis=1)
        return spectral, np.vecdot(self._inverse_coherence, covariance).sum(axis=1).real

    @cached_property
    def _inverse_coherence(self) -> ComplexArray:
        """Normalized to give the noise an energy of 1."""
        inverse = compute_loaded_inverse(self._coherence, RATTLE_DIAGONAL_LOADING)
        noise_energies = np.vecdot(inverse, self._coherence).sum(axis=1).real
        return np.asarray(inverse / noise_energies[:, None, None])

    def _sum_band_energies(
        self, spectrum: ComplexArray, weights: FloatArray, out: FloatArray
    ) -> None:
        sum_band_energies(spectrum, weights, self.bands.band_edges, self._band_shares, out)

    def _select_channels(self, spectrum: ComplexArray) -> ComplexArray:
        return spectrum if len(self._channels) == len(spectrum) else spectrum[self._channels]


def _compute_spatial_weights(
    bands: BandLayout, eigenvalues: FloatArray, frame_count: float
) -> FloatArray:
    """(spatial and rotation columns, components * bins), from ascending (bins, components)."""
    column_count = BANDS.spatial_band_count + ROTATION_COLUMN_COUNT
    weights = np.zeros((*eigenvalues.shape, column_count), np.float32)
    members = bands.membership_matrix[:ROTATION_BINS, None, bands.spatial_columns]
    weights[:, :, : BANDS.spatial_band_count] = members
    # The largest sample eigenvalue of spatially white noise (the Marchenko-Pastur edge), plus 10%.
    chance_level = 1.1 * (1 + np.sqrt(eigenvalues.shape[1] / frame_count)) ** 2
    directivity = np.maximum(eigenvalues[:, -1] - chance_level, 0) * np.arange(ROTATION_BINS) ** 2
    weights[:, :, LEAKAGE_COLUMN] = directivity[:, None]
    weights[:, :, TOTAL_ENERGY_COLUMN] = directivity[:, None] * eigenvalues
    weights[:, -1, NOISE_DIRECTION_COLUMN] = -directivity * eigenvalues[:, -1]
    noise_energies = eigenvalues / (eigenvalues + DIAGONAL_LOADING)
    weights /= np.abs(np.einsum("kc,kcb->b", noise_energies, weights)) + 1e-30
    return weights.T.reshape(column_count, -1).copy()
