"""The bundled models' labels and confidences on real home recordings, one event in each clip."""

from pathlib import Path

import numpy as np

from aed_daemon.classification.model import BUNDLED_MODELS, load_model
from aed_daemon.config.schema import Settings
from aed_daemon.datasets.example import classify_clip
from aed_daemon.datasets.loader import read_clip
from aed_daemon.protocol.messages import UNKNOWN_LABEL

BIN_COUNT = 10


def measure_clips(model_name, paths):
    """A leading `_` marks a class that release 0.2.0 lacked."""
    model, settings = load_model(Path(model_name)), Settings()
    results = [classify_clip(read_clip(x, settings), model, settings.classifier) for x in paths]
    classes = np.array([path.parent.name for path in paths])
    labels = np.array([result.label for result in results])
    is_new, is_labelled = np.strings.startswith(classes, "_"), labels != UNKNOWN_LABEL
    is_correct = labels == np.strings.lstrip(classes, "_")
    confidences = np.array([result.confidence for result in results])[is_labelled]
    bins = np.minimum(confidences * BIN_COUNT, BIN_COUNT - 1).astype(int)
    return {
        "seven classes: accuracy": is_correct[~is_new].mean(),
        "their wrong labels": (is_labelled & ~is_correct)[~is_new].mean(),
        "dishes, frying and shavers: accuracy": is_correct[is_new].mean(),
        "calibration error of the labels, in ten bins": (
            np.abs(np.bincount(bins, is_correct[is_labelled] - confidences)).sum() / len(bins)
        ),
    }


def measure_bundled(experiments):
    paths = sorted((experiments.builder.data_directory / "wild").glob("*/*.*"))
    columns = [measure_clips(name, paths) for name in BUNDLED_MODELS]
    header = "single events in real homes", *(f"`{name}`" for name in BUNDLED_MODELS)
    yield [
        header,
        *((title, *(float(column[title]) for column in columns)) for title in columns[0]),
    ]
