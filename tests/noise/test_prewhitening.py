"""The whitening kernels, against the definitions of their columns."""

import numpy as np
import pytest

from aed_daemon.dsp.covariance import DIAGONAL_LOADING
from aed_daemon.dsp.noise_model import NoiseModel
from aed_daemon.dsp.stft import Stft
from aed_daemon.noise.prewhitening import BandLayout, Prewhitener
from tests.support.signals import generate_complex_noise

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize(("channel_count", "sample_rate"), [(1, 8000), (3, 16_000), (16, 48_000)])
def test_each_column_is_the_whitened_power_relative_to_the_noise(rng, channel_count, sample_rate):
    bands = BandLayout(bin_count := Stft(sample_rate).bin_count)
    noise = generate_complex_noise(rng, (channel_count, 60, bin_count))
    model = NoiseModel.from_noise((noise + 2 * noise[0]) * np.linspace(2, 1, bin_count, dtype="f4"))
    spectrum = generate_complex_noise(rng, (channel_count, 9, bin_count))[:, 2:7]
    psd, covariance = model.get_regularized()
    snrs = np.abs(spectrum) ** 2 / psd[:, None]
    by_channel = np.stack([snrs[..., bins].mean(axis=2) for bins in bands.column_bins], axis=2)
    loading = DIAGONAL_LOADING * psd.T[: len(covariance), None] * np.eye(channel_count)
    inverse, low = np.linalg.inv(covariance + loading), spectrum[:, :, : len(covariance)]
    energies = np.einsum("rtk,krc,ctk->tk", low.conj(), inverse, low).real
    noise_energies = np.einsum("krc,kcr->k", inverse, covariance).real
    spatial = [
        energies[:, bins].sum(axis=1) / noise_energies[bins].sum()
        for bins in bands.column_bins[bands.spatial_columns]
    ]

    whitener, spectral = Prewhitener(bands, model), by_channel[..., bands.spectral_columns]
    np.testing.assert_allclose(whitener.compute_channel_energies(spectrum), spectral, 1e-3)
    np.testing.assert_allclose(
        whitener.compute_frame_energies(spectrum)[:, : len(bands.column_bins)],
        np.c_[spectral.mean(axis=0), np.transpose(spatial)],
        1e-3,
    )
