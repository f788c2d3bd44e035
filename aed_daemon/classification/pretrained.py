"""The `pretrained` classifier: `fused`, with EfficientAT in place of the packaged network."""

from aed_daemon.classification.extractors import NetworkExtractor
from aed_daemon.classification.fused import FusedClassifier
from aed_daemon.classification.interface import Classifier, ModelParameters
from aed_daemon.config.schema import ClassifierSettings
from aed_daemon.features.networks import load_efficientat


def load_classifier(
    parameters: ModelParameters, class_count: int, settings: ClassifierSettings
) -> Classifier:
    extractor = NetworkExtractor(load_efficientat(settings.efficientat))
    return FusedClassifier.from_parameters(parameters, class_count, extractor)
