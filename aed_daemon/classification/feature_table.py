"""The projected features of many segments in one condition, and their form in a file."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from aed_daemon.array_types import BoolArray, FloatArray, IntArray
from aed_daemon.classification.interface import ModelParameters
from aed_daemon.features.channel_features import FEATURE_COUNT

# `vectors` are stored in 8 bits with this step. A class's standard deviation is about 1.
VECTOR_STEP = 0.25


@dataclass(frozen=True)
class FeatureTable:
    """One row for each variant of each example. It holds no audio."""

    vectors: FloatArray  # (rows, dimension)
    channel_vectors: FloatArray  # (rows, FEATURE_COUNT): of one active channel
    snr_db: FloatArray
    duration_s: FloatArray
    is_impulsive: BoolArray
    targets: IntArray  # class indices
    example_ids: IntArray
    folds: IntArray
    # The probability that the bundled classes' stage gives the row's class; 0 if there is none.
    bundled_probabilities: FloatArray

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, rows: BoolArray | IntArray) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))

    @classmethod
    def concatenate_tables(cls, tables: Sequence[Self]) -> Self:
        """Example ids are offset, so that those of different tables stay distinct."""
        columns = {
            field.name: [getattr(table, field.name) for table in tables] for field in fields(cls)
        }
        offsets = np.cumsum([0, *(table.example_ids.max(initial=-1) + 1 for table in tables[:-1])])
        columns["example_ids"] = list(map(np.add, columns["example_ids"], offsets, strict=True))
        return cls(**{name: np.concatenate(parts) for name, parts in columns.items()})

    @classmethod
    def from_parameters(
        cls, parameters: ModelParameters, prefix: str, class_count: int, dimension: int
    ) -> Self:
        vectors = parameters.get_array(f"{prefix}_vectors", None, dimension)

        def read_column(name: str, dtype: type, *shape: int) -> NDArray[Any]:
            return parameters.get_array(f"{prefix}_{name}", len(vectors), *shape).astype(dtype)

        table = cls(
            vectors * np.float32(VECTOR_STEP),
            read_column("channel_vectors", np.float32, FEATURE_COUNT),
            read_column("snr_db", np.float32),
            read_column("duration_s", np.float32),
            read_column("is_impulsive", bool),
            read_column("targets", int),
            read_column("example_ids", int),
            read_column("folds", int),
            read_column("bundled_probabilities", np.float32),
        )
        if not 0 <= table.targets.min() <= table.targets.max() < class_count:
            raise ValueError(f"`{prefix}_targets` must be from 0 to {class_count - 1}")
        return table

    def to_arrays(self, prefix: str) -> dict[str, NDArray[Any]]:
        """The inverse of `from_parameters`."""
        columns = {
            name: column.astype(np.float16) if column.dtype.kind == "f" else column
            for name, column in vars(self).items()
        }
        columns["vectors"] = np.round(self.vectors / VECTOR_STEP).clip(-127, 127).astype(np.int8)
        return {f"{prefix}_{name}": column for name, column in columns.items()}
