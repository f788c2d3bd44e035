"""Cheap features of each microphone alone: its mean spectrum and its TMED vector."""

import numpy as np

from aed_daemon.array_types import FloatArray
from aed_daemon.dsp.segment import Segment
from aed_daemon.dsp.stft import BIN_WIDTH_HZ, compute_power
from aed_daemon.features import tmed
from aed_daemon.features.mel_filters import compute_mel_edges, make_mel_filters

# The top is below the Nyquist frequency at 16 kHz, so that bandwidth cannot identify a class.
BAND_COUNT, MAX_FREQUENCY_HZ = 20, 7_600
FEATURE_COUNT = BAND_COUNT + tmed.FEATURE_COUNT
# Relative to the sum over the bands: 40 dB down.
POWER_FLOOR = 1e-4

_MEL_FILTERS = make_mel_filters(
    np.arange(0, MAX_FREQUENCY_HZ, BIN_WIDTH_HZ),
    compute_mel_edges(50, MAX_FREQUENCY_HZ, BAND_COUNT),
    BIN_WIDTH_HZ,
)


def compute_channel_features(segment: Segment) -> FloatArray:
    """(active channels, FEATURE_COUNT), of the first 2.73 s. They are gain-invariant."""
    filters, is_active = _MEL_FILTERS[: segment.stft.bin_count], segment.active_channels
    power = compute_power(segment.spectrum[:, : tmed.BASE_WINDOWS, : len(filters)]) @ filters
    noise = segment.noise_psd[:, None, : len(filters)] @ filters
    excess = (power - noise)[is_active]
    energy = np.maximum(excess.sum(axis=2), 0)
    spectra = np.maximum(excess.sum(axis=1), 0) + 1e-30
    log_spectra = np.log(spectra / spectra.sum(axis=1, keepdims=True) + POWER_FLOOR)
    # In reversed time the pyramid ends at the onset, which is the better defined boundary.
    envelopes = tmed.compute_envelope_vectors(energy[:, ::-1], np.array([energy.shape[1]]))
    return np.hstack((log_spectra, np.arcsinh(envelopes[:, 0])), dtype=np.float32)
