"""The input and output of each training module's `fit_classifier` function."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from aed_daemon.array_types import FloatArray, IntArray
from aed_daemon.classification.interface import ModelParameters
from aed_daemon.classification.model import Model
from aed_daemon.config.schema import ClassifierSettings
from aed_daemon.datasets.example import Example, Recording
from aed_daemon.progress import ProgressCallback


@dataclass(frozen=True, kw_only=True)
class TrainingContext:
    examples: Sequence[Example]  # of any sample rates and channel counts
    classes: tuple[str, ...]  # the base model's first; they may have no examples
    targets: IntArray  # (examples,): indices into `classes`
    folds: IntArray  # (examples,): duplicates share a fold
    noise: Sequence[Recording]  # recordings of the robot's ego-noise
    base_model: Model | None  # a model of the same classifier, to add to
    seed: int
    settings: ClassifierSettings
    progress: ProgressCallback

    def get_base_classifier[T](self, classifier_type: type[T]) -> T | None:
        """The base model's classifier, if it is a `classifier_type`."""
        classifier = self.base_model.classifier if self.base_model else None
        return classifier if isinstance(classifier, classifier_type) else None

    def list_splits(self) -> list[tuple[IntArray, IntArray]]:
        """The (train, test) example indices of each fold."""
        return [
            (np.flatnonzero(self.folds != fold), np.flatnonzero(self.folds == fold))
            for fold in np.unique(self.folds)
        ]


@dataclass(frozen=True)
class FitResult:
    parameters: ModelParameters
    # (examples, classes): cross-validated probabilities
    held_out_probabilities: FloatArray
    # The base model's classes, each with its accuracy before and after this training.
    accuracy_changes: Mapping[str, tuple[float, float]] = field(default_factory=dict)
