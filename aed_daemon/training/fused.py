"""Fits the taught stage of `fused` and `pretrained`.

A model stores its examples' features, and each training refits the stage from all of them. The
bundled classes take part as competitors, with the package's reference features.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from aed_daemon.array_types import BoolArray, FloatArray, IntArray
from aed_daemon.classification.class_names import IGNORE_CLASS
from aed_daemon.classification.conditions import CONDITIONS, EARLY, FULL, MODEL_SET_CONDITIONS
from aed_daemon.classification.evidence import UNUSED_LOGIT, divide_probability
from aed_daemon.classification.extractors import NetworkExtractor, Reference
from aed_daemon.classification.feature_table import FeatureTable
from aed_daemon.classification.fused import (
    BUNDLED,
    MIN_CONFIDENCE,
    TAUGHT,
    FusedClassifier,
    ModelSet,
    Stage,
)
from aed_daemon.classification.interface import ModelParameters
from aed_daemon.features.networks import AudioSetNetwork, load_student_network
from aed_daemon.progress import track_progress
from aed_daemon.training.calibration import EARLY_PRIORS, PRIORS, fit_calibration
from aed_daemon.training.context import FitResult, TrainingContext
from aed_daemon.training.example_tables import (
    TrainingBase,
    extract_example_tables,
    read_training_base,
    subsample_rows,
)
from aed_daemon.training.model_set import ModelSetData
from aed_daemon.training.tied_gmm import assign_components, average_groups

# The `ignore` class and the reference classes hold many kinds of sound.
EXAMPLES_PER_COMPONENT, IGNORED_EXAMPLES_PER_COMPONENT, REFERENCE_EXAMPLES_PER_COMPONENT = 30, 3, 12
# Each row is scored against its own class and the most similar ones. The others' odds are tiny.
CANDIDATE_COUNT = 6
# A reference class does not compete if its mean has this cosine to a taught class's.
SAME_CLASS_SIMILARITY = 0.25


@dataclass(frozen=True)
class ConditionFit:
    model_sets: dict[str, ModelSet]
    table: FeatureTable  # the taught rows, then the reference
    classes: IntArray  # (rows, candidates), with the row's own class first
    presence: FloatArray  # (rows, candidates), cross-validated
    is_taught: BoolArray  # (rows, candidates)

    def estimate_accuracies(self) -> dict[int, float]:
        shares = divide_probability(self.presence * self.is_taught)
        remainders = 1 - shares.sum(axis=1)
        probabilities = shares[:, 0] + remainders * self.table.bundled_probabilities
        return _estimate_accuracies(self.table, probabilities)

    def get_example_probabilities(self, example_count: int, class_count: int) -> FloatArray:
        """(examples, classes): the closed-set probabilities of each example's first row."""
        ids, rows = np.unique(self.table.example_ids, return_index=True)
        ids, rows = ids[ids < example_count], rows[ids < example_count]
        presence = np.full((example_count, class_count + 1), 1e-30)
        presence[ids[:, None], self.classes[rows].clip(max=class_count)] += self.presence[rows]
        shares = divide_probability(presence[:, :-1])
        return np.asarray(shares / shares.sum(axis=1, keepdims=True))


def _estimate_accuracies(table: FeatureTable, probabilities: FloatArray) -> dict[int, float]:
    """By target: the fraction of its rows whose own class has enough probability for a label."""
    is_correct, targets = probabilities >= MIN_CONFIDENCE, table.targets
    return {
        int(class_index): float(is_correct[targets == class_index].mean())
        for class_index in np.unique(targets)
    }


def fit_classifier(
    context: TrainingContext, load_network: Callable[[], AudioSetNetwork] = load_student_network
) -> FitResult:
    if context.base_model:
        base = read_training_base(context.base_model)
    else:
        base = TrainingBase(NetworkExtractor(load_network()), None, {})
    return fit_tables(context, base, extract_example_tables(context, base))


def fit_tables(
    context: TrainingContext, base: TrainingBase, added: dict[str, FeatureTable]
) -> FitResult:
    classes, stage = context.classes, base.bundled_stage
    bundled_classes = classes[: stage.class_count if stage else 0]
    references = {name: base.extractor.load_reference(name) for name in CONDITIONS}
    fits, example_arrays = {}, dict[str, NDArray[Any]]()
    for name in track_progress(CONDITIONS, "Fitting", context.progress):
        parts = [added[name], base.tables[name]] if base.tables else [added[name]]
        table = subsample_rows(FeatureTable.concatenate_tables(parts))
        example_arrays |= table.to_arrays(f"examples_{name}")
        fits[name] = fit_condition(name, table, classes, bundled_classes, references[name])
    model_sets = {
        name: fits[set_condition].model_sets[name]
        for name, set_condition in MODEL_SET_CONDITIONS.items()
    }
    stages = {TAUGHT: Stage(model_sets)} | ({BUNDLED: stage} if stage else {})
    parameters = FusedClassifier(base.extractor, stages, len(classes)).to_parameters()
    base_metadata = context.base_model.parameters.metadata if context.base_model else {}

    if base.tables:
        previous = fit_condition(
            FULL, base.tables[FULL], classes, bundled_classes, references[FULL]
        )
        before = previous.estimate_accuracies()
    else:
        table = _select_competitors(references[FULL], added[FULL], len(classes), bundled_classes)
        before = _estimate_accuracies(table, table.bundled_probabilities)
    after = fits[FULL].estimate_accuracies()
    return FitResult(
        ModelParameters(
            {**parameters.arrays, **example_arrays}, {**base_metadata, **parameters.metadata}
        ),
        fits[FULL].get_example_probabilities(len(context.examples), len(classes)),
        {
            classes[class_index]: (before[class_index], after[class_index])
            for class_index in before
            if class_index < len(classes)
        },
    )


def fit_condition(
    condition: str,
    taught: FeatureTable,
    classes: Sequence[str],
    bundled_classes: Sequence[str],
    reference: Reference,
) -> ConditionFit:
    competitors = _select_competitors(reference, taught, len(classes), bundled_classes)
    table = FeatureTable.concatenate_tables([taught, competitors])
    sizes = [
        IGNORED_EXAMPLES_PER_COMPONENT if name == IGNORE_CLASS else EXAMPLES_PER_COMPONENT
        for name in classes
    ]
    # Users' examples of a bundled class get components of their own.
    components = assign_components(taught, sizes)
    reference_sizes = [REFERENCE_EXAMPLES_PER_COMPONENT] * (competitors.targets.max() + 1)
    reference_components = assign_components(competitors, reference_sizes)
    reference_components += np.isin(competitors.targets, taught.targets) * (components.max() + 1)
    components = np.concatenate((components, reference_components))

    model_sets, candidates, presence = {}, np.zeros(1, int), np.zeros(1)
    for name in (
        name for name, set_condition in MODEL_SET_CONDITIONS.items() if set_condition == condition
    ):
        data = ModelSetData(name, table, components, len(classes), has_reference_gmms=name != EARLY)
        scores = data.cross_validate(CANDIDATE_COUNT)
        priors = EARLY_PRIORS if name == EARLY else PRIORS
        shared = fit_calibration(scores, data.row_weights, len(classes), priors)
        coefficients = np.zeros((len(classes), *shared.shape))
        coefficients[..., 0] = UNUSED_LOGIT
        coefficients[taught.targets] = shared
        model_sets[name] = ModelSet(*data.fit_gmms(), coefficients)
        is_selected = data.row_weights[:, None] == 1
        candidates = np.where(is_selected, scores.classes, candidates)
        presence = np.where(is_selected, expit(scores.build_evidence() @ shared[0]), presence)
    return ConditionFit(
        model_sets, table, candidates, presence, np.isin(candidates, taught.targets)
    )


def _select_competitors(
    reference: Reference, taught: FeatureTable, class_count: int, bundled_classes: Sequence[str]
) -> FeatureTable:
    """The reference rows. A bundled class keeps its index, and the others follow the model's."""
    names, table = reference
    targets = np.array(
        [
            bundled_classes.index(name) if name in bundled_classes else class_count + index
            for index, name in enumerate(names)
        ]
    )
    reference_means, taught_means = (
        means / (np.linalg.norm(means, axis=1, keepdims=True) + 1e-9)
        for rows, count in ((table, len(names)), (taught, class_count))
        for means in [average_groups(rows.vectors, rows.targets, count, np.ones(len(rows)))]
    )
    is_distinct = (reference_means @ taught_means.T).max(axis=1, initial=0) < SAME_CLASS_SIMILARITY
    rows = (is_distinct | (targets < class_count))[table.targets]
    return replace(table, targets=targets[table.targets])[rows]
