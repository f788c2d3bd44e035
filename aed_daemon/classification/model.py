"""A trained model: its classes, its classifier, and the decision between a label and `unknown`."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from itertools import compress
from pathlib import Path

import numpy as np

from aed_daemon.array_types import FloatArray
from aed_daemon.classification import model_file
from aed_daemon.classification.audioset_tags import AudioSetLabeller
from aed_daemon.classification.class_names import IGNORE_CLASS, validate_class_name
from aed_daemon.classification.fused import TAUGHT, FusedClassifier, make_class_scores
from aed_daemon.classification.interface import ClassifierLoader, ClassScores, ModelParameters
from aed_daemon.classification.registry import CLASSIFIER_MODULES, LEGACY_MODULE
from aed_daemon.config.schema import BUNDLED_MODEL_NAMES, ClassifierSettings
from aed_daemon.dsp.segment import Segment
from aed_daemon.errors import UserError
from aed_daemon.features.downloads import EFFICIENTAT
from aed_daemon.features.networks import EFFICIENTAT_NAME, STUDENT_NAME
from aed_daemon.protocol.messages import ALARM_LABELS, UNKNOWN_LABEL

log = logging.getLogger(__name__)

BUNDLED_MODELS = {name: Path(__file__).with_name(f"{name}.aed") for name in BUNDLED_MODEL_NAMES}
BUNDLED_MODEL_PATH = BUNDLED_MODELS["bundled"]
DEFAULT_CLASSIFIER_SETTINGS = ClassifierSettings()
# The features that this release trains each classifier with a network on.
CURRENT_FEATURES = {"fused": STUDENT_NAME, "pretrained": EFFICIENTAT_NAME}
# A further class is reported only if it more likely sounds than not.
MIN_OTHER_LABEL_CONFIDENCE = 0.5


@dataclass(frozen=True)
class Prediction:
    label: str
    confidence: float  # the probability that `label` is correct; `unknown` is for out-of-set sounds
    scores: dict[str, float]
    unknown_reason: str | None = None
    tags: dict[str, float] = field(default_factory=dict)
    ignored: bool = False
    open_set_score: float | None = None  # the probability that the sound is out of set
    # Each further class that sounds in the segment, with its probability, highest first.
    other_labels: dict[str, float] = field(default_factory=dict)
    # (527,), in AudioSet's order; None for the baselines and for models of earlier releases.
    audioset_scores: FloatArray | None = field(default=None, compare=False, repr=False)
    # `ClassScores.presence`, without any prior.
    presence: FloatArray | None = field(default=None, compare=False, repr=False)

    def to_dict(self) -> dict[str, object]:
        """The keys of `aed classify --json`."""
        return {
            "label": self.label,
            "confidence": self.confidence,
            "other_labels": self.other_labels,
            "open_set_score": self.open_set_score,
            "scores": self.scores,
            "unknown_reason": self.unknown_reason,
            "tags": self.tags,
            "ignored": self.ignored,
        }


class Model:
    def __init__(
        self,
        classifier_name: str,
        example_counts: Mapping[str, int],
        parameters: ModelParameters,
        settings: ClassifierSettings = DEFAULT_CLASSIFIER_SETTINGS,
    ) -> None:
        """`example_counts` has each class, `ignore` too, in the classifier's order."""
        self.classifier_name, self.parameters = classifier_name, parameters
        self.example_counts = dict(example_counts)
        self.name = classifier_name  # `load_model` sets the file's name
        features = parameters.metadata.get("features")
        self.is_legacy = CURRENT_FEATURES.get(classifier_name, features) != features
        module_name = CLASSIFIER_MODULES[classifier_name].inference_module
        module_name = LEGACY_MODULE if self.is_legacy else module_name
        load: ClassifierLoader = import_module(module_name, "aed_daemon").load_classifier
        self.classifier = load(parameters, len(example_counts), settings)
        self._labeller = None
        if settings.tags or settings.promote:
            self._labeller = AudioSetLabeller(self.classifier, settings)
        promoted = self._labeller.promoted_labels if self._labeller else ()
        self._all_classes = tuple(dict.fromkeys((*example_counts, *promoted)))
        self.classes = tuple(name for name in self._all_classes if name != IGNORE_CLASS)

    @property
    def taught_classes(self) -> frozenset[str]:
        """The classes that a user gave examples of, `ignore` too."""
        if not isinstance(self.classifier, FusedClassifier):
            return frozenset(self.example_counts)
        stage = self.classifier.stages.get(TAUGHT)
        return frozenset(compress(self.example_counts, stage.is_reported.tolist() if stage else ()))

    def classify_segment(
        self,
        segment: Segment,
        settings: ClassifierSettings = DEFAULT_CLASSIFIER_SETTINGS,
        label: str | None = None,
        prior_logits: FloatArray | None = None,
    ) -> Prediction:
        """`label` is the class that a segmenter has already chosen, which is never rejected.

        `prior_logits`, in the order of `example_counts`, are added to the classes' log-odds.
        """
        output = self.classifier.predict_scores(segment)
        if (presence := output.presence) is not None and prior_logits is not None:
            odds = presence * np.exp(prior_logits)
            output = make_class_scores(odds / (odds + 1 - presence), output.audioset_scores)
        tags, promoted = (
            self._labeller.label_segment(segment, output) if self._labeller else ({}, {})
        )
        scores, out_of_set = self._combine_probabilities(output, promoted)
        best = label if label and label in scores else max(scores, key=scores.__getitem__)
        confidence, reason = scores[best] * (1 - out_of_set), None
        ignore_probability = scores.pop(IGNORE_CLASS, 0) * (1 - out_of_set)
        if settings.unknown and best != label:
            if output.rejection_reason and promoted.get(best, 0) < 0.5:
                reason = output.rejection_reason
            elif confidence < output.min_confidence:
                reason = (
                    f"the most likely class, {best}, has a probability of only {confidence:.2f}"
                )
        is_ignored = best == IGNORE_CLASS and not reason
        if is_ignored:
            reason = f"it matches the examples of `{IGNORE_CLASS}`"
        elif not reason and confidence < (threshold := settings.thresholds.get(best, 0)):
            reason = f"{best} at {confidence:.2f} is under its threshold of {threshold:g}"
        if reason:
            best, confidence = UNKNOWN_LABEL, out_of_set + ignore_probability
        open_set_score = None if output.out_of_set_probability is None else out_of_set
        other_labels = {} if is_ignored else self._find_other_labels(output, best, settings)
        return Prediction(
            best,
            confidence,
            scores,
            reason,
            tags,
            is_ignored,
            open_set_score,
            other_labels,
            output.audioset_scores,
            presence,
        )

    def _find_other_labels(
        self, output: ClassScores, label: str, settings: ClassifierSettings
    ) -> dict[str, float]:
        if output.presence is None:
            return {}
        pairs = zip(self.example_counts, output.presence.tolist(), strict=True)
        return {
            name: round(probability, 4)
            for name, probability in sorted(pairs, key=lambda pair: -pair[1])
            if name not in (label, IGNORE_CLASS)
            and probability >= max(MIN_OTHER_LABEL_CONFIDENCE, settings.thresholds.get(name, 0))
        }

    def _combine_probabilities(
        self, output: ClassScores, promoted: Mapping[str, float]
    ) -> tuple[dict[str, float], float]:
        """The closed-set probabilities and the out-of-set one. A promoted label has priority."""
        probabilities = np.nan_to_num(output.probabilities.astype(float), posinf=0).tolist()
        out_of_set = float(np.nan_to_num(output.out_of_set_probability or 0, nan=1))
        scores = dict.fromkeys(self._all_classes, 0.0)
        scores |= zip(self.example_counts, probabilities, strict=True)
        for name, probability in promoted.items():
            out_of_set *= 1 - probability
            share = probability / (1 - out_of_set)
            scores = {other: score * (1 - share) for other, score in scores.items()}
            scores[name] += share
        return scores, out_of_set

    def save(self, path: Path) -> None:
        header = model_file.ModelHeader(
            model_file.FORMAT_VERSION,
            self.classifier_name,
            self.example_counts,
            dict(self.parameters.metadata),
        )
        model_file.write_model_file(path, header, self.parameters.arrays)


def is_pretrained_default(settings: ClassifierSettings) -> bool:
    """Once EfficientAT is downloaded, the default model and the default classifier use it."""
    return EFFICIENTAT.find_weights(settings.efficientat) is not None


def format_model_advice(model: Model) -> str | None:
    """How to get a more accurate model, if there is a way."""
    if model.is_legacy:
        return "it has an earlier release's features; train it again for the current accuracy"
    if model.name == "bundled":
        return (
            "`bundled-pretrained` is more accurate, and is the default after"
            " `aed download efficientat` (for the systemd service, with --service)"
        )
    return None


def load_model(
    path: Path | None, settings: ClassifierSettings = DEFAULT_CLASSIFIER_SETTINGS
) -> Model:
    """`path` is a file or a name in BUNDLED_MODELS. It defaults to `settings.model`."""
    name = str(path or settings.model or "")
    name = name or ("bundled-pretrained" if is_pretrained_default(settings) else "bundled")
    path = BUNDLED_MODELS.get(name) or Path(name).expanduser()
    header, arrays = model_file.read_model_file(path)
    try:
        if any(validate_class_name(name) != name for name in header.example_counts):
            raise ValueError("a class name is not normalized")
        if header.classifier_name not in CLASSIFIER_MODULES:
            raise ValueError(f"this release has no classifier `{header.classifier_name}`")
    except (UserError, ValueError) as error:
        raise model_file.make_damaged_model_error(path, error) from error
    try:
        model = Model(
            header.classifier_name,
            header.example_counts,
            ModelParameters(arrays, header.metadata),
            settings,
        )
    except (ValueError, LookupError, TypeError) as error:
        raise model_file.make_damaged_model_error(path, error) from error
    model.name = Path(name).name
    for name in sorted(settings.thresholds.keys() - {*model.classes, *ALARM_LABELS}):
        log.warning("the threshold for %r does nothing: the model has no such class", name)
    return model
