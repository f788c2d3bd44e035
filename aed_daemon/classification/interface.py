"""Each classifier module has a `load_classifier` function that gives a `Classifier`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from aed_daemon.array_types import FloatArray
from aed_daemon.config.schema import ClassifierSettings
from aed_daemon.dsp.segment import Segment


@dataclass(frozen=True)
class ModelParameters:
    """What a classifier stores: finite numeric arrays and JSON metadata."""

    arrays: Mapping[str, NDArray[Any]]
    metadata: Mapping[str, Any] = field(default_factory=dict)

    def get_array(self, name: str, *shape: int | None, positive: bool = False) -> NDArray[Any]:
        """Validate and return an array. None in `shape` matches any positive length."""
        if name not in self.arrays:
            raise ValueError(f"`{name}` is missing")
        array = self.arrays[name]
        if array.ndim != len(shape) or not all(
            length > 0 if expected is None else length == expected
            for length, expected in zip(array.shape, shape, strict=True)
        ):
            raise ValueError(f"`{name}` has the shape {array.shape}, not {shape}")
        if positive and not np.all(array > 0):
            raise ValueError(f"`{name}` must be positive")
        return array

    def check_metadata(self, name: str, value: object) -> None:
        """Raise ValueError unless the metadata entry `name` equals `value`."""
        if self.metadata.get(name) != value:
            raise ValueError(f"`{name}` is {self.metadata.get(name)!r}, expected {value!r}")


@dataclass(frozen=True)
class ClassScores:
    """A classifier's output, before the settings are applied."""

    probabilities: FloatArray  # (classes,): given that the sound is one of them, summing to one
    rejection_reason: str | None = None  # set if the classifier's own open-set rule rejects it
    out_of_set_probability: float | None = None  # None if the classifier has no such model
    min_confidence: float = 0.0  # a less probable label becomes `unknown`
    # (classes,): the probability that each class sounds at all, if the classifier can tell
    presence: FloatArray | None = None
    audioset_scores: FloatArray | None = None  # set if the classifier ran an AudioSet network


class Classifier(Protocol):
    def predict_scores(self, segment: Segment) -> ClassScores:
        """A pure function, for any sample rate, duration and channel count."""
        ...


# Takes the parameters, class count and settings. Raises ValueError for invalid parameters.
ClassifierLoader = Callable[[ModelParameters, int, ClassifierSettings], Classifier]
