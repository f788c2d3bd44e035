"""Tests for threshold crossings that are not sounds. They run only after a crossing."""

import numpy as np

from aed_daemon.array_types import BoolArray, ComplexArray, FloatArray
from aed_daemon.detection.multiple_energy_detector import MultipleEnergyDetector
from aed_daemon.detection.parameters import ONSETS
from aed_daemon.dsp.covariance import COVARIANCE_BINS
from aed_daemon.dsp.stft import db_to_power, hz_to_bin
from aed_daemon.frontend.channel_monitor import CHANNELS, find_duplicate_channels
from aed_daemon.noise.interference import Motors

# Sound does not hold one value for this many samples.
STUCK_SAMPLES = 8


def has_channel_agreement(
    med: MultipleEnergyDetector, spectrum: ComplexArray, level: int, column: int, voters: BoolArray
) -> bool:
    """Section 4.4: detections on several channels within `spectrum` belong to one event.

    Half of the `voters`, and at least two, must have detected the rise or share in it. A channel
    that is not known to receive sound is no voter, since it may be unconnected.
    """
    length, broadband = int(med.window_lengths[level]), med.bands.broadband_column
    columns = [min(column, broadband), broadband]
    energies = med.prewhitener.compute_channel_energies(spectrum)[:, :, columns]
    sums = np.cumsum(energies, axis=1, dtype=float)
    sums[:, length:] -= sums[:, :-length]
    peaks = sums[:, length - 1 :].max(axis=1) / length
    strongest, thresholds = peaks.max(axis=0), med.thresholds.single_channel[level, columns]
    agrees = peaks - 1 >= db_to_power(ONSETS.min_agreement_db) * (strongest - 1)
    agrees |= (peaks > thresholds**2) | (strongest < thresholds)
    votes = agrees[voters[med.prewhitener.noise_model.channels]]
    return bool(votes.sum(axis=0).min() >= min(len(votes), max(2, len(votes) // 2)))


def is_from_noise_direction(
    med: MultipleEnergyDetector, spectrum: ComplexArray, level: int, energies: FloatArray
) -> bool:
    """Whether nulling the noise's direction attenuates a moderate rise in (columns,) `energies`."""
    bands = med.bands
    if energies[bands.spectral_columns].max() > db_to_power(ONSETS.max_rattle_db):
        return False
    is_wide = bands.column_widths > hz_to_bin(ONSETS.wide_band_hz)
    is_raised = energies > med.thresholds.hold[level]
    is_raised |= is_wide & (energies > db_to_power(ONSETS.wide_band_rise_db))
    columns = bands.band_columns
    bins = bands.membership_matrix[:COVARIANCE_BINS, columns] @ is_raised[columns]
    if not bins.any():
        return False
    spectral, spatial = med.prewhitener.compute_bin_energies(spectrum)
    attenuation = db_to_power(ONSETS.min_rattle_attenuation_db)
    return bool(attenuation * (bins @ (spatial - 1)) < bins @ (spectral - 1))


def is_motor_burst(
    med: MultipleEnergyDetector, spectrum: ComplexArray, motors: Motors, windows: FloatArray
) -> bool:
    """Whether it is only the motors, louder than before. `windows` is (levels, columns)."""
    model, canceller, columns = motors.model, motors.canceller, med.bands.band_columns
    if canceller.measure_attenuation(spectrum) < canceller.min_attenuation:
        return False
    # Above the covariance's bins only the spectrum's shape tells the motors from a sound.
    is_uncancelled = ~med.bands.membership_matrix[:COVARIANCE_BINS, columns].any(axis=0)
    has_crossed = (windows > med.thresholds.onset).any(axis=0)[columns]
    powers = med.prewhitener.compute_band_powers(spectrum)
    is_excessive = powers > model.compute_leakage_limit(float(powers.sum()))
    return not (is_uncancelled & has_crossed & is_excessive).any()


def is_weak_frame(med: MultipleEnergyDetector, energies: FloatArray) -> bool:
    """Whether one frame's (columns,) `energies` have a low broadband SNR."""
    noise_power = med.prewhitener.noise_power[med.bands.band_columns]
    power = energies[med.bands.band_columns] @ noise_power
    return bool(power < db_to_power(ONSETS.weak_frame_db) * noise_power.sum())


def has_dropout(med: MultipleEnergyDetector, audio: FloatArray, hop_samples: int) -> bool:
    """Whether a hop of (channels, samples) is far below the noise. Its edge is a weak click."""
    channels = med.prewhitener.noise_model.channels
    hop_powers = audio[channels].reshape(len(channels), -1, hop_samples).var(axis=2).mean(axis=0)
    noise_power = med.prewhitener.noise_power[med.bands.broadband_column]
    return bool(hop_powers.min() < db_to_power(ONSETS.dropout_db) * noise_power)


def has_saturated_channel(med: MultipleEnergyDetector, audio: FloatArray) -> bool:
    """Whether a valid channel of (channels, samples) clips, or ends stuck at a nonzero value."""
    audio = audio[med.prewhitener.noise_model.channels]
    is_stuck = (audio[:, -STUCK_SAMPLES:] == audio[:, -1:]).all(axis=1) & (audio[:, -1] != 0)
    return bool(is_stuck.any() or np.abs(audio).max() >= CHANNELS.clipping_amplitude)


def has_channel_fault(
    med: MultipleEnergyDetector, audio: FloatArray, spectrum: ComplexArray
) -> bool:
    """A failing channel disturbs the spatial columns before the channel monitor reports it."""
    energies = med.prewhitener.compute_channel_energies(spectrum)[:, :, med.bands.band_columns]
    levels_db = 10 * np.log10(energies.mean(axis=1) + 1e-9)
    imbalance_db = np.abs(levels_db - np.median(levels_db, axis=0)).mean(axis=1).max()
    return bool(
        imbalance_db > ONSETS.max_channel_imbalance_db
        or find_duplicate_channels(audio[med.prewhitener.noise_model.channels]).any()
    )
