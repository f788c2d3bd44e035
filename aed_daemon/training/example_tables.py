"""The feature tables of a training's examples, and of those that its base model stores."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module

import numpy as np

from aed_daemon.classification.conditions import CONDITIONS
from aed_daemon.classification.evidence import divide_probability
from aed_daemon.classification.extractors import FeatureExtractor, SegmentFeatures
from aed_daemon.classification.feature_table import FeatureTable
from aed_daemon.classification.fused import BUNDLED, TAUGHT, FusedClassifier, Stage
from aed_daemon.classification.model import Model
from aed_daemon.classification.registry import LEGACY_MODULE
from aed_daemon.errors import ModelError
from aed_daemon.progress import track_progress
from aed_daemon.training.augmentation import VARIANT_CONDITIONS, Augmenter, choose_round_count
from aed_daemon.training.context import TrainingContext

# The limit on the rows of one stored table, which bounds the model's size and its training time.
MAX_ROWS, MIN_ROWS_PER_CLASS = 12_000, 20


@dataclass(frozen=True)
class TrainingBase:
    extractor: FeatureExtractor
    bundled_stage: Stage | None
    tables: dict[str, FeatureTable]  # by condition; empty if no examples were taught


def read_training_base(model: Model) -> TrainingBase:
    classifier, class_count = model.classifier, len(model.example_counts)
    try:
        if not isinstance(classifier, FusedClassifier):
            extractor, tables = import_module(LEGACY_MODULE, "aed_daemon").convert_model(model)
            return TrainingBase(extractor, None, tables)
        extractor = classifier.extractor
        tables = {
            name: FeatureTable.from_parameters(
                model.parameters,
                f"examples_{name}",
                class_count,
                extractor.load_projection(name).dimension,
            )
            for name in CONDITIONS
            if TAUGHT in classifier.stages
        }
    except ValueError as error:
        raise ModelError(f"the model to add to is damaged ({error}); copy it again") from error
    return TrainingBase(extractor, classifier.stages.get(BUNDLED), tables)


def build_feature_table(
    rows: Sequence[tuple[int, SegmentFeatures]],
    targets: Sequence[int],
    folds: Sequence[int],
    base: TrainingBase,
) -> FeatureTable:
    """Each of `rows` has an index into `targets` and `folds`. They share one condition."""
    example_ids, features = np.array([index for index, _ in rows]), [row for _, row in rows]
    projection = base.extractor.load_projection(features[0].condition)
    vectors = projection.project_vectors(np.array([feature.embedding for feature in features]))
    row_targets, probabilities = np.take(targets, example_ids), np.zeros(len(rows), np.float32)
    if stage := base.bundled_stage:
        for row in np.flatnonzero(row_targets < stage.class_count).tolist():
            shares = divide_probability(stage.compute_presence(features[row], vectors[row]))
            probabilities[row] = shares[row_targets[row]]
    return FeatureTable(
        vectors,
        np.array([feature.channel_vectors[0] for feature in features]),
        np.array([feature.snr_db for feature in features]),
        np.array([feature.duration_s for feature in features]),
        np.array([feature.is_impulsive for feature in features]),
        row_targets,
        example_ids,
        np.take(folds, example_ids),
        probabilities,
    )


def extract_example_tables(context: TrainingContext, base: TrainingBase) -> dict[str, FeatureTable]:
    """By condition. An example's first row in `full` is the example itself."""
    rng, round_count = np.random.default_rng(context.seed), choose_round_count(context.examples)
    augmenter = Augmenter.from_examples(context.examples, context.noise, rng)
    rows: dict[str, list[tuple[int, SegmentFeatures]]] = {name: [] for name in CONDITIONS}
    examples = track_progress(context.examples, "Extracting features", context.progress)
    for index, example in enumerate(examples):
        for variants in augmenter.augment_example(example, round_count):
            for name, condition in VARIANT_CONDITIONS.items():
                features = base.extractor.extract_features(variants[name], condition)
                rows[condition].append((index, features))
    targets, folds = context.targets.tolist(), context.folds.tolist()
    return {name: build_feature_table(rows[name], targets, folds, base) for name in CONDITIONS}


def subsample_rows(table: FeatureTable) -> FeatureTable:
    """Subsample the largest classes at random, down to MAX_ROWS in total."""
    sizes = np.bincount(table.targets)
    limit = int(sizes.max())
    while limit > MIN_ROWS_PER_CLASS and np.minimum(sizes, limit).sum() > MAX_ROWS:
        limit -= 1
    rng = np.random.default_rng(0)
    kept = [
        rng.permutation(np.flatnonzero(table.targets == target))[:limit]
        for target in range(len(sizes))
    ]
    return table[np.sort(np.concatenate(kept))]
