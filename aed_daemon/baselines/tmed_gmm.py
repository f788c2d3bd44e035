"""`tmed-gmm`: TMED features and a mixture for each class and channel (Swerdlow et al., 4)."""

from dataclasses import dataclass

import numpy as np

from aed_daemon.array_types import BoolArray, FloatArray, IntArray
from aed_daemon.baselines.diagonal_gmm import DiagonalGmmBank
from aed_daemon.classification.interface import ClassScores, ModelParameters
from aed_daemon.classification.likelihoods import compute_posteriors, fuse_channels
from aed_daemon.config.schema import MAX_MICROPHONES, ClassifierSettings
from aed_daemon.dsp.segment import Segment
from aed_daemon.features import tmed

# The paper's two GMM sets, and one for a short segment that is incomplete.
IMPULSIVE, SUSTAINED, UNFINISHED = DURATION_CLASSES = (0, 1, 2)
# The log-likelihood of a class that has no model in the set that preclassification picks.
MIN_LOG_LIKELIHOOD = -1e6


@dataclass(frozen=True)
class TmedObservation:
    vectors: FloatArray  # (channels, vectors, 20)
    microphones: tuple[int, ...]
    active_channels: BoolArray
    duration_class: int


def extract_observation(segment: Segment, bin_count: int | None) -> TmedObservation:
    short_class = IMPULSIVE if segment.is_complete else UNFINISHED
    duration_class = short_class if segment.is_impulsive else SUSTAINED
    vectors = tmed.compute_tmed_vectors(segment, bin_count)
    return TmedObservation(vectors, segment.microphones, segment.active_channels, duration_class)


@dataclass(frozen=True)
class TmedGmmClassifier:
    channel_gmms: list[DiagonalGmmBank]  # per trained channel: classes * duration classes GMMs
    example_counts: IntArray  # (classes, duration classes)
    min_std: FloatArray  # (20,): stored, so that added classes get the same floor
    inverse_temperature: float  # of the temperature scaling
    bin_count: int | None  # None for all bins, as up to release 0.2.0

    def compute_log_likelihoods(self, observation: TmedObservation) -> FloatArray:
        """Equations 15 and 16, (classes,). Microphones beyond the trained ones reuse models."""
        banks = (self.channel_gmms[i % len(self.channel_gmms)] for i in observation.microphones)
        pairs = zip(banks, observation.vectors, strict=True)
        by_channel = np.array([bank.compute_log_likelihoods(x).mean(axis=0) for bank, x in pairs])
        fused = fuse_channels(by_channel, observation.active_channels)
        by_duration = np.maximum(fused, MIN_LOG_LIKELIHOOD).reshape(-1, len(DURATION_CLASSES))
        if self.example_counts[:, observation.duration_class].any():
            return by_duration[:, observation.duration_class]
        return np.asarray(by_duration.max(axis=1))

    def predict_scores(self, segment: Segment) -> ClassScores:
        log_likelihoods = self.compute_log_likelihoods(extract_observation(segment, self.bin_count))
        return ClassScores(compute_posteriors(self.inverse_temperature * log_likelihoods))

    def to_parameters(self) -> ModelParameters:
        arrays = DiagonalGmmBank.concatenate_banks(self.channel_gmms).to_arrays("gmm") | {
            "least_spread": self.min_std,
            "examples": self.example_counts,
            "sharpness": np.array(self.inverse_temperature),
        }
        metadata = {"features": tmed.FEATURE_METADATA, "channels": len(self.channel_gmms)}
        return ModelParameters(arrays, metadata | {"bins": self.bin_count})


def load_classifier(
    parameters: ModelParameters, class_count: int, settings: ClassifierSettings
) -> TmedGmmClassifier:
    parameters.check_metadata("features", tmed.FEATURE_METADATA)
    channel_count, gmm_count = parameters.metadata["channels"], class_count * len(DURATION_CLASSES)
    if channel_count not in range(1, MAX_MICROPHONES + 1):
        raise ValueError(f"`channels` must be 1 to {MAX_MICROPHONES}, got {channel_count}")
    bin_count = parameters.metadata.get("bins")
    if not (bin_count is None or (isinstance(bin_count, int) and 1 < bin_count < 1_000)):
        raise ValueError(f"`bins` must be null or 2 to 999, got {bin_count!r}")
    total_count = channel_count * gmm_count
    bank = DiagonalGmmBank.from_parameters(parameters, "gmm", total_count, tmed.FEATURE_COUNT)
    return TmedGmmClassifier(
        [bank[start : start + gmm_count] for start in range(0, total_count, gmm_count)],
        parameters.get_array("examples", class_count, len(DURATION_CLASSES)),
        parameters.get_array("least_spread", tmed.FEATURE_COUNT, positive=True),
        float(parameters.get_array("sharpness", positive=True)),
        bin_count,
    )
