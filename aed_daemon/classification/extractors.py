"""The features of `fused` and `pretrained`."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from aed_daemon.array_types import FloatArray
from aed_daemon.classification.conditions import EARLY, select_condition
from aed_daemon.classification.feature_table import FeatureTable
from aed_daemon.classification.interface import ModelParameters
from aed_daemon.dsp.segment import Segment
from aed_daemon.features.channel_features import compute_channel_features
from aed_daemon.features.enhancement import enhance_segment
from aed_daemon.features.networks import DATA_DIRECTORY, AudioSetNetwork
from aed_daemon.features.projection import Projection, load_projection


@dataclass(frozen=True)
class SegmentFeatures:
    condition: str
    embedding: FloatArray  # of the beam, before the projection
    channel_vectors: FloatArray  # (active channels, features)
    audioset_logits: FloatArray | None  # None only for the features of earlier releases
    snr_db: float
    duration_s: float
    is_impulsive: bool


class Reference(NamedTuple):
    """The features of the recordings that the package was fitted on, for training."""

    class_names: list[str]  # by target
    table: FeatureTable


class FeatureExtractor(Protocol):
    @property
    def name(self) -> str: ...

    def extract_features(self, segment: Segment, condition: str | None = None) -> SegmentFeatures:
        """`condition` defaults to that of the segment."""
        ...

    def load_projection(self, condition: str) -> Projection: ...

    def load_reference(self, condition: str) -> Reference: ...


@dataclass(frozen=True)
class NetworkExtractor:
    network: AudioSetNetwork

    @property
    def name(self) -> str:
        return self.network.name

    def extract_features(self, segment: Segment, condition: str | None = None) -> SegmentFeatures:
        signal = enhance_segment(segment)
        condition = condition or select_condition(segment, signal.snr_db)
        output = self.network.embed_waveform(signal.waveform, is_prefix=condition == EARLY)
        return SegmentFeatures(
            condition,
            output.embedding,
            compute_channel_features(segment),
            output.audioset_logits,
            signal.snr_db,
            segment.duration_s,
            segment.is_impulsive,
        )

    def load_projection(self, condition: str) -> Projection:
        return load_projection(DATA_DIRECTORY / f"projection-{self.name}.npz", condition)

    def load_reference(self, condition: str) -> Reference:
        with np.load(DATA_DIRECTORY / f"reference-{self.name}.npz") as arrays:
            names, dimension = arrays["class_names"], self.load_projection(condition).dimension
            parameters = ModelParameters(arrays)
            table = FeatureTable.from_parameters(parameters, condition, len(names), dimension)
        return Reference(names.tolist(), table)
