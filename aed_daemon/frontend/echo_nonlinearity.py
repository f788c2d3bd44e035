"""The loudspeaker's clipping, as a memoryless curve before the echo path: a Hammerstein model."""

from dataclasses import dataclass

import numpy as np

from aed_daemon.array_types import ComplexArray, FloatArray


@dataclass(frozen=True)
class NonlinearityParameters:
    # The curve is odd and piecewise linear. Its slope changes at these amplitudes.
    knots: tuple[float, ...] = (0.0, 0.04, 0.08, 0.14, 0.21, 0.3, 0.42, 0.6)
    # The prior standard deviations of the first slope, and of each change of slope.
    gain_deviation: float = 0.02
    slope_deviation: float = 0.1
    # The evidence fades over this many blocks, about 4 s, since the volume moves the curve.
    memory_blocks: int = 100
    # The number of bins that count as one observation. The error is neither white nor Gaussian.
    bins_per_observation: float = 8.0


NONLINEARITY = NonlinearityParameters()
KNOTS = np.array(NONLINEARITY.knots, np.float32)[:, None]


class LoudspeakerCurve:
    """One curve for each reference, fitted by recursive least squares."""

    def __init__(self, reference_count: int) -> None:
        self._slopes = np.zeros((reference_count, 1, len(KNOTS)), np.float32)
        deviations = np.where(
            KNOTS[:, 0], NONLINEARITY.slope_deviation, NONLINEARITY.gain_deviation
        )
        self._prior_information = np.diag(np.tile(deviations, reference_count) ** -2.0)
        self._information = self._prior_information.copy()

    def distort_references(self, references: FloatArray) -> FloatArray:
        """What the loudspeakers emit for (references, samples)."""
        return np.asarray(references + (self._slopes @ _compute_hinges(references))[:, 0])

    def adapt_curve(
        self, references: FloatArray, paths: ComplexArray, error: ComplexArray, psd: FloatArray
    ) -> None:
        """Learn from one microphone's block.

        `references` holds that block and the previous one, and `paths` is (references, bins) of
        the filter's first partition. `error` is the block's (bins,), and `psd` its expected power.
        """
        if np.abs(references).max() <= KNOTS[1, 0]:
            return
        scales = (NONLINEARITY.bins_per_observation * psd) ** -0.5
        spectra = np.fft.rfft(_compute_hinges(references), norm="ortho")[..., : len(psd)]
        spectra *= (paths * scales)[:, None]
        regressors = spectra.reshape(-1, len(psd)).view(np.float32).astype(float)
        self._information += (
            self._prior_information - self._information
        ) / NONLINEARITY.memory_blocks
        # The error covers only the second half of the transform.
        self._information += regressors @ regressors.T / 2
        step = np.linalg.solve(self._information, regressors @ (error * scales).view(np.float32))
        self._slopes += step.reshape(self._slopes.shape)


def _compute_hinges(references: FloatArray) -> FloatArray:
    """(references, knots, samples): the part of each sample that is beyond each knot."""
    samples = references[:, None]
    return np.asarray(samples - samples.clip(-KNOTS, KNOTS))
