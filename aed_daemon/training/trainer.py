"""Validation of the examples, and dispatch to the classifier's training module."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from importlib import import_module

import numpy as np
from threadpoolctl import threadpool_limits

from aed_daemon.classification.class_names import IGNORE_CLASS, MAX_CLASSES, validate_class_name
from aed_daemon.classification.model import (
    DEFAULT_CLASSIFIER_SETTINGS,
    Model,
    is_pretrained_default,
)
from aed_daemon.classification.registry import CLASSIFIER_MODULES
from aed_daemon.config.schema import ClassifierSettings
from aed_daemon.datasets.example import Example, Recording
from aed_daemon.errors import UserError
from aed_daemon.progress import ProgressCallback, ignore_progress
from aed_daemon.training.context import FitResult, TrainingContext
from aed_daemon.training.cross_validation import (
    MIN_EXAMPLES_PER_CLASS,
    assign_folds,
    count_groups,
    group_duplicates,
)
from aed_daemon.training.report import TrainingReport, build_training_report

# The array of example digests, which prevents counting an example twice.
EXAMPLE_DIGESTS_NAME = "learnt"


@dataclass(frozen=True)
class TrainingResult:
    model: Model
    report: TrainingReport


def train_model(
    examples: Sequence[Example],
    classifier: str | None = None,
    seed: int = 0,
    *,
    noise: Sequence[Recording] = (),
    base_model: Model | None = None,
    settings: ClassifierSettings = DEFAULT_CLASSIFIER_SETTINGS,
    progress: ProgressCallback = ignore_progress,
) -> TrainingResult:
    """Fit a model, or add classes and examples to `base_model` without its original audio."""
    classifier = choose_classifier(classifier, base_model, settings)
    if not examples:
        raise UserError("there are no examples to train on")
    if not (examples := filter_new_examples(examples, base_model)):
        raise UserError("the model was already trained on all of these examples; add new ones")
    base_counts = Counter(base_model.example_counts if base_model else {})
    labels = [validate_class_name(example.label) for example in examples]
    spellings = _choose_spellings(labels, base_counts)
    pairs = zip(examples, labels, strict=True)
    examples = [replace(example, label=spellings[label.casefold()]) for example, label in pairs]
    classes = (*base_counts, *sorted({example.label for example in examples} - set(base_counts)))
    targets = np.array([classes.index(example.label) for example in examples])
    groups = group_duplicates(examples, targets)
    group_counts = count_groups(targets, groups, len(classes)).tolist()
    distinct_counts = dict(zip(classes, group_counts, strict=True))
    _check_example_counts(classes, distinct_counts, base_counts)
    context = TrainingContext(
        examples=examples,
        classes=classes,
        targets=targets,
        folds=assign_folds(targets, groups, np.random.default_rng(seed)),
        noise=noise,
        base_model=base_model,
        seed=seed,
        settings=settings,
        progress=progress,
    )
    training_module = import_module(CLASSIFIER_MODULES[classifier].training_module, "aed_daemon")
    with threadpool_limits(1):  # for results that do not depend on the core count
        fit: FitResult = training_module.fit_classifier(context)
    counts = {name: base_counts[name] + distinct_counts[name] for name in classes}
    digests = _get_example_digests(base_model) | set(map(_compute_example_digest, examples))
    arrays = {**fit.parameters.arrays, EXAMPLE_DIGESTS_NAME: np.array(sorted(digests), np.uint64)}
    parameters = replace(fit.parameters, arrays=arrays)
    model = Model(classifier, counts, parameters, settings)
    return TrainingResult(model, build_training_report(context, fit, counts))


def filter_new_examples(examples: Sequence[Example], base_model: Model | None) -> list[Example]:
    """The examples that `base_model` was not trained on under the same label."""
    digests = _get_example_digests(base_model)
    return [example for example in examples if _compute_example_digest(example) not in digests]


def can_extend_model(model: Model, base_model: Model, examples: Sequence[Example]) -> bool:
    """Whether what `model` adds to `base_model` is some, but not all, of `examples`."""
    added = _get_example_digests(model) - _get_example_digests(base_model)
    return added < set(map(_compute_example_digest, examples))


def choose_classifier(
    name: str | None,
    base_model: Model | None,
    settings: ClassifierSettings = DEFAULT_CLASSIFIER_SETTINGS,
) -> str:
    name = name or (base_model.classifier_name if base_model else None)
    name = (name or ("pretrained" if is_pretrained_default(settings) else "fused")).lower()
    if name not in CLASSIFIER_MODULES:
        raise UserError(
            f"there is no classifier {name!r}; choose one of {', '.join(CLASSIFIER_MODULES)}"
        )
    if base_model and base_model.classifier_name != name:
        raise UserError(
            f"the model to add to is `{base_model.classifier_name}`, not `{name}`;"
            " leave out --classifier"
        )
    return name


def _choose_spellings(names: Iterable[str], base_counts: Iterable[str] = ()) -> dict[str, str]:
    """Map each case-folded name to its known spelling, or else its most frequent one."""
    counts = Counter(names)
    rarest_first = sorted(counts, key=lambda name: (counts[name], name))
    return {name.casefold(): name for name in (*rarest_first, *base_counts)}


def _get_example_digests(base_model: Model | None) -> set[int]:
    arrays = base_model.parameters.arrays if base_model else {}
    return set(np.ravel(arrays.get(EXAMPLE_DIGESTS_NAME, [])).tolist())


def _compute_example_digest(example: Example) -> int:
    digest = hashlib.sha256(validate_class_name(example.label).casefold().encode())
    digest.update(example.audio[0].tobytes())
    return int.from_bytes(digest.digest()[:8])


def _check_example_counts(
    classes: Sequence[str], distinct_counts: dict[str, int], base_counts: Counter[str]
) -> None:
    if len(classes) > MAX_CLASSES:
        raise UserError(f"{len(classes)} classes are over the limit of {MAX_CLASSES}; merge some")
    if set(classes) == {IGNORE_CLASS}:
        raise UserError("there are only sounds to ignore; add at least one other class")
    new_classes = [name for name in classes if name not in base_counts]
    too_small = [name for name in new_classes if distinct_counts[name] < MIN_EXAMPLES_PER_CLASS]
    if too_small:
        listed = ", ".join(f"{name!r} has {distinct_counts[name]}" for name in too_small[:10])
        raise UserError(
            f"too few examples: {listed}. A class needs {MIN_EXAMPLES_PER_CLASS} different ones,"
            " and ten are better; add some, or correct the class name"
        )
