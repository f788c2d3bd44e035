"""The settings and the model that the command line asks for, read at the start and on reload."""

from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from aed_daemon.classification.model import Model, load_model
from aed_daemon.config.loader import load_settings
from aed_daemon.config.schema import Settings


@dataclass(frozen=True)
class LaunchOptions:
    """Each option that is given overrides the settings file."""

    config: str | None = None
    model: Path | None = None
    device: str | None = None
    endpoint: str | None = None
    input_url: str | None = field(default=None, repr=False)

    def load_configuration(self) -> tuple[Settings, Model]:
        settings = self.load_settings()
        return settings, load_model(None, settings.classifier)

    def load_settings(self) -> Settings:
        settings = load_settings(self.config)
        audio, classifier, service = settings.audio, settings.classifier, settings.service
        model = str(self.model) if self.model else classifier.model
        input_url = self.input_url or (None if self.device else audio.input)
        return replace(
            settings,
            audio=replace(audio, device=self.device or audio.device, input=input_url),
            classifier=replace(classifier, model=model),
            service=replace(service, endpoint=self.endpoint or service.endpoint),
        )
