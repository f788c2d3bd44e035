"""The labels that messages can have, against which users' class names are validated."""

from collections.abc import Iterable

from aed_daemon.classification.model import Model
from aed_daemon.config.schema import Settings
from aed_daemon.errors import ConfigurationError, UserError
from aed_daemon.protocol.messages import ALARM_LABELS, UNKNOWN_LABEL


def list_published_labels(*models: Model) -> list[str]:
    """A model's classes include those of the `[classifier] promote` that it was loaded with."""
    classes = [name for model in models for name in model.classes]
    return list(dict.fromkeys([*classes, *ALARM_LABELS, UNKNOWN_LABEL]))


def require_labels(requested: Iterable[str], *models: Model) -> None:
    """Raises UserError for a label that none of `models` can publish."""
    labels = list_published_labels(*models)
    for label in requested:
        if label not in labels:
            raise UserError(f"the model has no class {label!r}; it has {', '.join(labels)}")


def require_ignored_classes(settings: Settings, *models: Model) -> None:
    """A misspelt class would leave its events and their audio published."""
    try:
        require_labels(settings.ignore.classes, *models)
    except UserError as error:
        raise ConfigurationError(f"[ignore] classes: {error}") from error
