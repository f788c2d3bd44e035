"""The only owner of the active settings and model: reloads, ignore rules and taught models."""

import asyncio
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from aed_daemon.classification.model import Model
from aed_daemon.config.schema import IgnoreSettings, Settings
from aed_daemon.service.worker_thread import run_in_thread

# The device and the sockets were opened with these sections.
RESTART_SECTIONS = ("audio", "service", "event_audio", "web", "limits")

type ConfigurationLoader = Callable[[], tuple[Settings, Model]]


class TaughtModel(NamedTuple):
    """The base model with the taught examples added, and the file that stores it."""

    model: Model
    path: Path


class ConfigurationManager:
    """Use it from the event loop. A change applies completely, or raises and changes nothing.

    `apply_change` passes each change to the pipeline, which may refuse it with a UserError.
    """

    def __init__(
        self,
        settings: Settings,
        base_model: Model,
        input_channel_count: int,
        apply_change: Callable[[Settings, Model], None],
    ) -> None:
        self.settings = settings
        self.base_model = base_model  # the configured model, without taught examples
        self.taught_model: TaughtModel | None = None
        self.model_hash = compute_model_digest(base_model)
        self.commanded_ignore = IgnoreSettings()  # added to the file's rules; outlasts a reload
        # Held during a reload. Hold it to keep `base_model` constant across an await.
        self.lock = asyncio.Lock()
        # Called in a thread during a reload: the stored taught model for the new base, if any.
        self.find_taught_model: Callable[[Model, Settings], TaughtModel | None] = lambda *_: None
        self.reload_observers: list[Callable[[], None]] = []
        self.change_observers: list[Callable[[], None]] = []  # of the settings or the model
        self._configured_ignore = settings.ignore
        self._input_channel_count = input_channel_count
        self._apply_change = apply_change

    @property
    def model(self) -> Model:
        """The model that classifies events."""
        return self.taught_model.model if self.taught_model else self.base_model

    @property
    def model_path(self) -> str | None:
        """The file of `model`; None for the bundled one."""
        return str(self.taught_model.path) if self.taught_model else self.settings.classifier.model

    @property
    def model_name(self) -> str:
        base_name = self.base_model.name
        return f"{base_name}+taught" if self.taught_model else base_name

    def set_taught_model(self, taught_model: TaughtModel | None) -> None:
        """Switches models between two samples. None activates `base_model`."""
        self._activate_configuration(self.settings, self.base_model, taught_model)

    def set_commanded_ignore(self, rules: IgnoreSettings) -> None:
        settings = replace(self.settings, ignore=merge_ignore_rules(self._configured_ignore, rules))
        self._activate_configuration(settings, self.base_model, self.taught_model)
        self.commanded_ignore = rules

    async def reload_configuration(self, load_configuration: ConfigurationLoader) -> list[str]:
        """Loads in a thread, then switches. Returns the changed sections that need a restart."""
        async with self.lock:
            requested, base_model = await run_in_thread(load_configuration)
            taught_model = await run_in_thread(self.find_taught_model, base_model, requested)
            retained = {name: getattr(self.settings, name) for name in RESTART_SECTIONS}
            if not self._has_same_microphones(requested):
                retained["array"] = self.settings.array
            ignore = merge_ignore_rules(requested.ignore, self.commanded_ignore)
            settings = replace(requested, ignore=ignore, **retained)
            self._activate_configuration(settings, base_model, taught_model)
            self._configured_ignore = requested.ignore
        for observer in self.reload_observers:
            observer()
        return [name for name, section in retained.items() if getattr(requested, name) != section]

    def _has_same_microphones(self, requested: Settings) -> bool:
        current, count = self.settings, self._input_channel_count
        return (
            requested.audio == current.audio
            and requested.array.reference_channels == current.array.reference_channels
            and (
                requested.array.select_microphones(count) == current.array.select_microphones(count)
            )
        )

    def _activate_configuration(
        self, settings: Settings, base_model: Model, taught_model: TaughtModel | None
    ) -> None:
        model = taught_model.model if taught_model else base_model
        self._apply_change(settings, model)
        if model is not self.model:
            self.model_hash = compute_model_digest(model)
        self.settings, self.base_model, self.taught_model = settings, base_model, taught_model
        for observer in self.change_observers:
            observer()


def merge_ignore_rules(first: IgnoreSettings, second: IgnoreSettings) -> IgnoreSettings:
    return replace(
        first,
        classes=tuple(dict.fromkeys(first.classes + second.classes)),
        sectors_deg=tuple(dict.fromkeys(first.sectors_deg + second.sectors_deg)),
        world_sectors_deg=tuple(dict.fromkeys(first.world_sectors_deg + second.world_sectors_deg)),
    )


def compute_model_digest(model: Model) -> str:
    """Identifies a model's content. Checkpoint indices store it, so the formula is fixed."""
    digest = hashlib.sha256(repr((model.classifier_name, model.example_counts)).encode())
    for _, array in sorted(model.parameters.arrays.items()):
        digest.update(array.tobytes())
    return digest.hexdigest()[:32]
