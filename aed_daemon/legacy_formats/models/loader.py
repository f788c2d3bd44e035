"""Opens a model with the features of release 0.1.0 or 0.2.0, and converts one to add to it."""

import numpy as np

from aed_daemon.array_types import FloatArray
from aed_daemon.classification.conditions import CONDITIONS, FULL
from aed_daemon.classification.feature_table import FeatureTable
from aed_daemon.classification.fused import FusedClassifier
from aed_daemon.classification.interface import Classifier, ModelParameters
from aed_daemon.classification.model import Model
from aed_daemon.config.schema import ClassifierSettings
from aed_daemon.features.downloads import YAMNET
from aed_daemon.legacy_formats.models.descriptors import FEATURE_COUNT
from aed_daemon.legacy_formats.models.distilled_network import DistilledNetwork
from aed_daemon.legacy_formats.models.extractors import DESCRIPTORS, LegacyExtractor, make_table
from aed_daemon.legacy_formats.models.format_1 import NOISY, Format1Classifier
from aed_daemon.legacy_formats.models.format_2 import Format2Classifier
from aed_daemon.legacy_formats.models.network_weights import rebuild_layers
from aed_daemon.legacy_formats.models.yamnet import Yamnet

# The variants that are sampled for each stored example.
VARIANT_COUNT = 6


def load_classifier(
    parameters: ModelParameters, class_count: int, settings: ClassifierSettings
) -> Classifier:
    features, yamnet, network = parameters.metadata.get("features"), None, None
    if features != DESCRIPTORS and "yamnet_sha256" in parameters.metadata:
        yamnet = Yamnet(settings)
        yamnet.check_hash(parameters.metadata["yamnet_sha256"])
    if features is None:
        return Format1Classifier.from_parameters(parameters, class_count, yamnet)
    if features != DESCRIPTORS:
        network = DistilledNetwork(rebuild_layers(YAMNET.require_weights(settings.yamnet)))
    extractor = LegacyExtractor(network, yamnet)
    parameters.check_metadata("features", extractor.name)
    classifier_type = FusedClassifier if "stages" in parameters.metadata else Format2Classifier
    return classifier_type.from_parameters(parameters, class_count, extractor)


def convert_model(model: Model) -> tuple[LegacyExtractor, dict[str, FeatureTable]]:
    """The extractor, and by condition a table of variants drawn from the stored statistics."""
    parameters, class_count, tables = model.parameters, len(model.example_counts), {}
    format_2 = model.classifier if isinstance(model.classifier, Format2Classifier) else None
    extractor = format_2.extractor if format_2 else LegacyExtractor(None, None)
    rng = np.random.default_rng(0)
    for condition in CONDITIONS:
        projection = extractor.load_projection(condition)
        name = NOISY if condition == FULL and not format_2 else condition
        size = projection.dimension if format_2 else FEATURE_COUNT
        targets = parameters.get_array(f"{name}_targets", None).astype(int)
        if not np.array_equal(np.unique(targets), range(class_count)):
            raise ValueError(f"`{name}_targets` must hold each of the {class_count} class indices")
        means = parameters.get_array(f"{name}_means", len(targets), size).astype(np.float32)
        upper = parameters.get_array(f"{name}_within", size, size).astype(float)
        ids = np.flatnonzero(format_2.is_reported[targets] if format_2 else targets >= 0)
        ids = ids.repeat(VARIANT_COUNT)
        covariance = upper + np.triu(upper, 1).T
        offsets: FloatArray = rng.multivariate_normal(
            np.zeros(size), covariance, len(ids), check_valid="ignore", method="eigh"
        )
        if format_2:
            vectors = means[ids] + offsets
        else:
            scale = parameters.get_array(f"{name}_scale", size)
            vectors = projection.project_vectors(means[ids] + scale * offsets)
        tables[condition] = make_table(vectors, targets[ids], ids)
    return extractor, tables
