"""Fits the `pretrained` classifier."""

from aed_daemon.features.networks import load_efficientat
from aed_daemon.training import fused
from aed_daemon.training.context import FitResult, TrainingContext


def fit_classifier(context: TrainingContext) -> FitResult:
    return fused.fit_classifier(context, lambda: load_efficientat(context.settings.efficientat))
