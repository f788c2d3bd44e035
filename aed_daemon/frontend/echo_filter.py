"""A partitioned-block frequency-domain Kalman filter from the references to every microphone.

The state-space model is that of Enzner and Vary (2006), partitioned as by Kuech et al. (2014).
All microphones share one diagonal state covariance, and so one Kalman gain.
"""

from dataclasses import dataclass

import numpy as np

from aed_daemon.array_types import BoolArray, ComplexArray, FloatArray
from aed_daemon.dsp.spectrum_kernels import add_products
from aed_daemon.dsp.stft import compute_power, db_to_power


@dataclass(frozen=True)
class EchoFilterParameters:
    # The filter adapts once for each block, and each partition is one block long.
    block_s: float = 0.0427
    partition_count: int = 8
    # The strongest path lies this far into the filter, which leaves room for earlier ones.
    lead_s: float = 0.004
    # The prior energy of the second partition relative to the first, and the decay from there.
    reverberation_db: float = -10.0
    decay_db_per_s: float = 100.0
    # The variance that the echo path gains in one second, relative to its energy.
    drift_db: float = -33.0
    # The weight of the newest block in the PSD of noise and near-end sound.
    near_end_weight: float = 0.5
    # A block whose error is a scaled echo estimate to this fraction shows a volume change.
    min_volume_coherence: float = 0.4
    # A phase-locked loop follows a drifting delay, with these gains for the delay and its rate.
    delay_gain: float = 0.5
    delay_rate_gain: float = 0.03


FILTER = EchoFilterParameters()
PSD_FLOOR = 1e-16


class EchoFilter:
    """Estimates any part of a block with no delay, and adapts when the block is complete.

    Estimates have a row for each microphone, and a last row for the misalignment: the references
    through a random filter with the state's variance, which has the PSD of the expected error.
    """

    def __init__(self, microphone_count: int, reference_count: int, block_samples: int) -> None:
        self._block_samples = block_samples
        shape = (FILTER.partition_count, reference_count, block_samples + 1)
        self._weights = np.zeros((microphone_count + 1, *shape), np.complex64)
        self._variances = np.zeros(shape, np.float32)
        self._reference_spectra = np.zeros(shape, np.complex64)  # the newest block first
        self._random_phases = np.exp(2j * np.pi * np.random.default_rng(0).random(shape)).astype(
            np.complex64
        )
        # Most of the first partition's error is in the direct path, near its start.
        self._random_phases[0] += np.exp(
            -1j * np.pi * np.arange(shape[-1]) * FILTER.lead_s / FILTER.block_s
        )
        decay_db = FILTER.decay_db_per_s * FILTER.block_s * np.arange(FILTER.partition_count - 1)
        prior_db = np.r_[0, FILTER.reverberation_db - decay_db]
        self._prior = (10 ** (prior_db / 10)).astype(np.float32)[:, None, None]
        self._near_end_psd = np.zeros(block_samples + 1, np.float32)
        self._tail_spectrum = np.zeros((microphone_count + 1, block_samples + 1), np.complex64)
        self._update_count = 0
        self._delay_rate = 0.0  # in samples for each block
        self._frequencies = np.linspace(0, np.pi, block_samples + 1, dtype=np.float32)

    @property
    def early_paths(self) -> ComplexArray:
        """(microphones, references, bins): the first partition."""
        return self._weights[:-1, 0]

    @property
    def early_variances(self) -> FloatArray:
        """(bins,): of the first partition, for the least known reference."""
        return np.asarray(self._variances[0].max(axis=0))

    def set_history(self, references: FloatArray) -> None:
        """Start a block after (references, partition_count blocks of samples)."""
        size = self._block_samples
        for index in range(1, FILTER.partition_count):
            start = references.shape[1] - (index + 1) * size
            self._reference_spectra[index] = _transform(references[:, start:][:, : 2 * size])
        self._prepare_block()

    def estimate_echo(self, references: FloatArray) -> FloatArray:
        """(microphones + 1, samples) of this block so far, from it and the previous block."""
        size = self._block_samples
        self._reference_spectra[0] = spectra = _transform(references, 2 * size)
        spectrum = (self._weights[:, 0] * spectra).sum(axis=1) + self._tail_spectrum
        return _invert(spectrum)[:, size : references.shape[1]]

    def adapt_weights(
        self, error: FloatArray, estimates: FloatArray, is_valid: BoolArray, path_change: float
    ) -> tuple[ComplexArray, FloatArray]:
        """Learn from a complete block: (microphones, samples), of which `is_valid` rows count.

        `path_change` is the energy of a detected change, relative to that of the echo path.
        Returns the error's (microphones, bins), and its expected (bins,) power.
        """
        size, weights, variances = self._block_samples, self._weights[:-1], self._variances
        error, echo, misalignment = error * is_valid[:, None], estimates[:-1], estimates[-1]
        # In a pause the estimate is all misalignment, which would read as a volume of zero.
        is_reliable = np.vdot(echo, echo) / len(echo) > 4 * np.vdot(misalignment, misalignment)
        volume = _estimate_volume_change(error[is_valid], echo[is_valid]) if is_reliable else 1
        if volume != 1:
            weights[is_valid] *= volume
            variances *= max(volume, 1) ** 2
            error[is_valid] -= (volume - 1) * echo[is_valid]
        elif path_change:
            energy = compute_power(weights[is_valid]).mean(axis=0)
            np.maximum(variances, path_change * energy, out=variances)
        else:
            delay_error = _estimate_delay_error(error[is_valid], echo[is_valid])
            self._delay_rate += FILTER.delay_rate_gain * delay_error
            shift = FILTER.delay_gain * delay_error + self._delay_rate
            weights *= np.cos(phases := shift * self._frequencies) - 1j * np.sin(phases)
        padded = np.zeros((len(error), 2 * size), np.float32)
        padded[:, size:] = error
        error_spectra = _transform(padded)
        error_psd = compute_power(error_spectra).sum(axis=0) / int(is_valid.sum())
        self._near_end_psd += FILTER.near_end_weight * (error_psd - self._near_end_psd)
        # The factors of 2 account for the half of each transform that overlap-save discards.
        reference_power = compute_power(self._reference_spectra)
        misalignment_psd = (variances * reference_power).sum(axis=(0, 1))
        expected_psd = misalignment_psd / 2 + self._near_end_psd + PSD_FLOOR
        steps = variances / (2 * expected_psd)
        gains = _merge_partitions((steps * self._reference_spectra.conj())[None])
        add_products(error_spectra[:, None], gains, _merge_partitions(weights))
        variances *= 1 - 0.5 * steps * reference_power
        # The first partition must stay causal. The others are constrained in turn.
        self._update_count += 1
        index = 1 + self._update_count % (FILTER.partition_count - 1)
        weights[:, index] = _constrain(weights[:, index])
        for position in (0, index):
            interval_s = FILTER.block_s * (FILTER.partition_count - 1 if position else 1)
            energy = compute_power(weights[is_valid, position]).mean(axis=0)
            variances[position] += db_to_power(FILTER.drift_db) * interval_s * energy
        return error_spectra, expected_psd

    def advance_block(self) -> None:
        self._reference_spectra[1:] = self._reference_spectra[:-1]
        self._prepare_block()

    def raise_variance(self, path_energy: float) -> None:
        """Expect an unknown echo path whose power gain is `path_energy`."""
        np.maximum(self._variances, path_energy * self._prior, out=self._variances)

    def _prepare_block(self) -> None:
        weights = self._weights
        weights[-1] = np.sqrt(self._variances) * self._random_phases
        weights[:, 0] = _constrain(weights[:, 0])
        history = _merge_partitions(self._reference_spectra[None, 1:]).swapaxes(0, 1)
        self._tail_spectrum.fill(0)
        add_products(_merge_partitions(weights[:, 1:]), history, self._tail_spectrum[:, None])


def _merge_partitions(spectra: ComplexArray) -> ComplexArray:
    """A (rows, partitions * references, bins) view."""
    return spectra.reshape(len(spectra), -1, spectra.shape[-1], copy=False)


def _estimate_volume_change(error: FloatArray, echo: FloatArray) -> float:
    """The factor by which the echo exceeds its estimate, or 1 if that is not significant."""
    # Differences whiten speech and noise enough that a chance correlation is small.
    error, echo = np.diff(error), np.diff(echo)
    product, echo_energy = float(np.vdot(error, echo)), float(np.vdot(echo, echo))
    if product**2 <= FILTER.min_volume_coherence * echo_energy * float(np.vdot(error, error)):
        return 1.0
    return 1 + product / echo_energy


def _estimate_delay_error(error: FloatArray, echo: FloatArray) -> float:
    """The samples by which the echo lags its estimate. A large error shrinks the result to 0."""
    error, slope = np.diff(error)[:, 1:-1], np.diff(echo[:, 2:] - echo[:, :-2]) / 2
    energy = float(np.vdot(slope, slope) + np.vdot(error, error)) + PSD_FLOOR
    return -float(np.vdot(error, slope)) / energy


# With the default `norm`, numpy would compute in float64, several times more slowly.
def _transform(samples: FloatArray, size: int | None = None) -> ComplexArray:
    return np.fft.rfft(samples, size, norm="ortho")


def _invert(spectra: ComplexArray) -> FloatArray:
    return np.fft.irfft(spectra, norm="ortho")


def _constrain(weights: ComplexArray) -> ComplexArray:
    """Remove the second half of each impulse response, which would wrap around."""
    responses = _invert(weights)
    responses[..., responses.shape[-1] // 2 :] = 0
    return _transform(responses)
