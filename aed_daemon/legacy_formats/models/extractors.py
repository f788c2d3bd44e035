"""The features of releases 0.1.0 and 0.2.0, for their models and for those that add to them."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from aed_daemon.array_types import FloatArray, IntArray
from aed_daemon.classification.conditions import FULL, select_condition
from aed_daemon.classification.extractors import Reference, SegmentFeatures
from aed_daemon.classification.feature_table import FeatureTable
from aed_daemon.dsp.segment import Segment
from aed_daemon.features.channel_features import FEATURE_COUNT
from aed_daemon.features.enhancement import enhance_segment
from aed_daemon.features.projection import Projection, load_projection, load_projection_array
from aed_daemon.legacy_formats.models.descriptors import compute_descriptors
from aed_daemon.legacy_formats.models.distilled_network import DistilledNetwork
from aed_daemon.legacy_formats.models.network_weights import DATA_DIRECTORY
from aed_daemon.legacy_formats.models.yamnet import Yamnet

DISTILLED, YAMNET, DESCRIPTORS = "distilled-1", "yamnet-1", "descriptors-1"
NEGATIVES_PER_CLASS = 12
# The stored classes have no features per microphone, so the added ones get none either.
NO_CHANNEL_VECTORS = np.zeros((1, FEATURE_COUNT), np.float32)


@dataclass(frozen=True)
class LegacyExtractor:
    """The descriptors, or the embedding of `network`, which in `full` that of `yamnet` follows."""

    network: DistilledNetwork | None
    yamnet: Yamnet | None

    @property
    def name(self) -> str:
        if self.network is None:
            return DESCRIPTORS
        return YAMNET if self.yamnet else DISTILLED

    def extract_features(self, segment: Segment, condition: str | None = None) -> SegmentFeatures:
        return self.extract_with_scores(segment, condition, with_scores=False)[0]

    def extract_with_scores(
        self, segment: Segment, condition: str | None, with_scores: bool
    ) -> tuple[SegmentFeatures, FloatArray | None]:
        """In the `full` condition, also YAMNet's 521 scores or their approximation."""
        scores = None
        if self.network is None:
            descriptors = compute_descriptors(segment)
            snr_db, vector = descriptors.snr_db, descriptors.vectors.mean(axis=0)
            condition = condition or select_condition(segment, snr_db)
        else:
            signal = enhance_segment(segment)
            snr_db = signal.snr_db
            condition = condition or select_condition(segment, snr_db)
            with_scores &= condition == FULL and not self.yamnet
            output = self.network.embed_waveform(signal.waveform, condition == FULL, with_scores)
            vector, scores = output.embedding, output.scores if with_scores else None
            if condition == FULL and self.yamnet:
                output = self.yamnet.embed_waveform(signal.waveform)
                vector, scores = np.concatenate((vector, output.embedding)), output.scores
        features = SegmentFeatures(
            condition, vector, NO_CHANNEL_VECTORS, None, snr_db, segment.duration_s, False
        )
        return features, scores

    def load_projection(self, condition: str) -> Projection:
        return load_projection(self._get_projection_path(condition), condition)

    def load_reference(self, condition: str) -> Reference:
        path = self._get_projection_path(condition)
        vectors, snr_db, duration_s = (
            load_projection_array(path, f"{condition}_negative_{field}")
            for field in ("vectors", "snr_db", "duration_s")
        )
        ids = np.arange(len(vectors))
        table = make_table(vectors, ids // NEGATIVES_PER_CLASS, ids)
        names = [f"_{target}" for target in np.unique(table.targets)]
        return Reference(names, replace(table, snr_db=snr_db, duration_s=duration_s))

    def _get_projection_path(self, condition: str) -> Path:
        name = DISTILLED if self.name == YAMNET and condition != FULL else self.name
        return DATA_DIRECTORY / f"projection-{name}.npz"


def make_table(vectors: FloatArray, targets: IntArray, example_ids: IntArray) -> FeatureTable:
    """These releases stored no SNR or duration, so the rows get typical ones."""
    ones = np.ones(len(targets), np.float32)
    return FeatureTable(
        vectors.astype(np.float32),
        NO_CHANNEL_VECTORS.repeat(len(targets), axis=0),
        snr_db=10 * ones,
        duration_s=ones,
        is_impulsive=ones < 0,
        targets=targets,
        example_ids=example_ids,
        folds=example_ids % 5,
        bundled_probabilities=0 * ones,
    )
