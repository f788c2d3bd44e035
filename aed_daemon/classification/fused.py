"""The `fused` classifier: GMMs on the beam's embedding and on each microphone, calibrated."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from aed_daemon.array_types import BoolArray, FloatArray
from aed_daemon.classification import evidence as terms
from aed_daemon.classification.conditions import EARLY, MODEL_SET_CONDITIONS, select_model_set
from aed_daemon.classification.extractors import FeatureExtractor, NetworkExtractor, SegmentFeatures
from aed_daemon.classification.interface import Classifier, ClassScores, ModelParameters
from aed_daemon.classification.tied_gmm import TiedCovarianceGmm
from aed_daemon.config.schema import ClassifierSettings
from aed_daemon.dsp.segment import Segment
from aed_daemon.features import channel_features
from aed_daemon.features.mobilenet_v3 import compute_sigmoid
from aed_daemon.features.networks import AUDIOSET_CLASS_COUNT, load_student_network

# A sound gets a label only if that label is more likely correct than not.
MIN_CONFIDENCE = 0.5
# The stages, in order of priority. A model has either or both.
TAUGHT, BUNDLED = STAGE_NAMES = ("taught", "bundled")


@dataclass(frozen=True)
class ModelSet:
    """The GMMs' classes are the model's, then reference sounds that only compete with them."""

    beam_gmm: TiedCovarianceGmm
    channel_gmm: TiedCovarianceGmm
    coefficients: FloatArray  # (classes, components, terms)

    @classmethod
    def from_parameters(
        cls, parameters: ModelParameters, prefix: str, dimension: int, term_count: int
    ) -> Self:
        coefficients = parameters.get_array(f"{prefix}_calibration", None, None, term_count)
        gmm_count = parameters.get_array(f"{prefix}_beam_centres", dimension, None, None).shape[1]
        if gmm_count <= len(coefficients):
            raise ValueError(f"`{prefix}_beam_centres` must have over {len(coefficients)} classes")
        beam_gmm, channel_gmm = (
            TiedCovarianceGmm.from_parameters(parameters, f"{prefix}_{name}", gmm_count, size)
            for name, size in (("beam", dimension), ("channel", channel_features.FEATURE_COUNT))
        )
        return cls(beam_gmm, channel_gmm, coefficients.astype(float))

    def to_arrays(self, prefix: str) -> dict[str, FloatArray]:
        """The inverse of `from_parameters`."""
        return (
            self.beam_gmm.to_arrays(f"{prefix}_beam")
            | self.channel_gmm.to_arrays(f"{prefix}_channel")
            | {f"{prefix}_calibration": self.coefficients}
        )


@dataclass(frozen=True)
class Stage:
    """Classes that were fitted together. They are the model's first ones."""

    model_sets: dict[str, ModelSet]
    audioset_masks: BoolArray | None = None  # (classes, AUDIOSET_TERMS, AudioSet classes)

    @property
    def class_count(self) -> int:
        return len(self.model_sets[EARLY].coefficients)

    @property
    def is_reported(self) -> BoolArray:
        """(classes,): False for those that only compete."""
        constants = self.model_sets[EARLY].coefficients[..., 0]
        return np.asarray(constants.max(axis=1) > terms.UNUSED_LOGIT / 2)

    @classmethod
    def from_parameters(
        cls, parameters: ModelParameters, name: str, class_count: int, extractor: FeatureExtractor
    ) -> Self:
        masks, term_count = None, len(terms.EXAMPLE_TERMS)
        if name == BUNDLED:
            shape = None, len(terms.AUDIOSET_TERMS), AUDIOSET_CLASS_COUNT
            masks = parameters.get_array("audioset_masks", *shape) > 0
            term_count += len(terms.AUDIOSET_TERMS)
        model_sets = {
            key: ModelSet.from_parameters(
                parameters,
                f"{name}_{key}",
                extractor.load_projection(set_condition).dimension,
                term_count,
            )
            for key, set_condition in MODEL_SET_CONDITIONS.items()
        }
        expected_count = class_count if masks is None else min(len(masks), class_count)
        if any(len(model_set.coefficients) != expected_count for model_set in model_sets.values()):
            raise ValueError(f"each `{name}` calibration must have {expected_count} classes")
        return cls(model_sets, masks)

    def to_arrays(self, name: str) -> dict[str, NDArray[Any]]:
        """The inverse of `from_parameters`."""
        arrays: dict[str, NDArray[Any]] = {}
        for key, model_set in self.model_sets.items():
            arrays |= model_set.to_arrays(f"{name}_{key}")
        if self.audioset_masks is not None:
            arrays["audioset_masks"] = self.audioset_masks
        return arrays

    def compute_presence(self, features: SegmentFeatures, vector: FloatArray) -> FloatArray:
        """(classes,): the probability that each sounds. `vector` is the projected embedding."""
        model_set = self.model_sets[select_model_set(features.condition, features.is_impulsive)]
        by_channel = model_set.channel_gmm.compute_log_likelihoods(features.channel_vectors)
        evidence = terms.build_example_evidence(
            model_set.beam_gmm.compute_similarities(vector),
            by_channel.mean(axis=0),  # equation 16, scaled to serve any channel count
            features.snr_db,
            features.duration_s,
        )[: len(model_set.coefficients)]
        if self.audioset_masks is not None and features.audioset_logits is not None:
            audioset = terms.build_audioset_evidence(features.audioset_logits, self.audioset_masks)
            evidence = np.hstack((evidence, audioset))
        return compute_sigmoid(terms.compute_logits(model_set.coefficients, evidence))


@dataclass(frozen=True)
class FusedClassifier:
    """A stage divides only the probability that the stages before it leave."""

    extractor: FeatureExtractor
    stages: dict[str, Stage]
    class_count: int

    @classmethod
    def from_parameters(
        cls, parameters: ModelParameters, class_count: int, extractor: FeatureExtractor
    ) -> Self:
        parameters.check_metadata("features", extractor.name)
        names = [name for name in STAGE_NAMES if name in parameters.metadata["stages"]]
        if not names:
            raise ValueError(f"`stages` must name at least one of {STAGE_NAMES}")
        stages = {
            name: Stage.from_parameters(parameters, name, class_count, extractor) for name in names
        }
        return cls(extractor, stages, class_count)

    def to_parameters(self) -> ModelParameters:
        arrays: dict[str, NDArray[Any]] = {}
        for name, stage in self.stages.items():
            arrays |= stage.to_arrays(name)
        return ModelParameters(arrays, {"features": self.extractor.name, "stages": [*self.stages]})

    def predict_scores(self, segment: Segment) -> ClassScores:
        return self.score_features(self.extractor.extract_features(segment))

    def score_features(self, features: SegmentFeatures) -> ClassScores:
        projection = self.extractor.load_projection(features.condition)
        vector = projection.project_vectors(features.embedding)
        presence, remainder = np.zeros(self.class_count), 1.0
        for stage in self.stages.values():
            own = stage.compute_presence(features, vector)
            presence[: len(own)] += remainder * own
            remainder *= float(np.prod(1 - own))
        logits = features.audioset_logits
        return make_class_scores(
            presence.clip(0, 1), None if logits is None else compute_sigmoid(logits)
        )


def make_class_scores(presence: FloatArray, audioset_scores: FloatArray | None) -> ClassScores:
    shares = terms.divide_probability(presence) + 1e-300
    return ClassScores(
        shares / shares.sum(),
        out_of_set_probability=float(np.prod(1 - presence)),
        min_confidence=MIN_CONFIDENCE,
        presence=presence,
        audioset_scores=audioset_scores,
    )


def load_classifier(
    parameters: ModelParameters, class_count: int, settings: ClassifierSettings
) -> Classifier:
    extractor = NetworkExtractor(load_student_network())
    return FusedClassifier.from_parameters(parameters, class_count, extractor)
