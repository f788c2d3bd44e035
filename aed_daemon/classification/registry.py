"""The classifiers, by the names that model files and `--classifier` use."""

from typing import NamedTuple


class ClassifierModules(NamedTuple):
    """Module names within the package, imported on demand: the daemon loads no training code."""

    inference_module: str  # defines `load_classifier`
    training_module: str  # defines `fit_classifier`


# Opens the `fused` and `pretrained` models that have the features of an earlier release.
LEGACY_MODULE = ".legacy_formats.models.loader"
CLASSIFIER_MODULES = {
    "fused": ClassifierModules(".classification.fused", ".training.fused"),
    "pretrained": ClassifierModules(".classification.pretrained", ".training.pretrained"),
    "tmed-gmm": ClassifierModules(".baselines.tmed_gmm", ".training.baselines.tmed_gmm"),
    "bosf": ClassifierModules(".baselines.bosf", ".training.baselines.bosf"),
}
