"""Trains and evaluates on the scenes, as `aed train` and `aed evaluate` do."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean

from aed_daemon.classification.model import Model, load_model
from aed_daemon.datasets.discovery import find_sources
from aed_daemon.datasets.loader import read_dataset
from aed_daemon.evaluation.detection_summary import DetectionSummary, summarize_outcomes
from aed_daemon.evaluation.outcomes import Outcome, find_outcomes
from aed_daemon.evaluation.summary import Evaluation, is_correct, summarize_trials
from aed_daemon.evaluation.trials import Match, Trial, run_trial
from aed_daemon.protocol.messages import UNKNOWN_LABEL
from aed_daemon.training.trainer import train_model
from tools.accuracy.cache import get_entry, hash_package_files
from tools.accuracy.scenes import SceneFile


@dataclass(frozen=True)
class Result:
    """The figures of sounds exclude the references of `interferers`. Those of tracks do not."""

    trials: list[Trial]
    model: Model
    interferers: tuple[str, ...] = ()

    @cached_property
    def evaluation(self) -> Evaluation:
        return summarize_trials(self.trials, self.model)

    @cached_property
    def outcomes(self) -> list[Outcome]:
        outcomes = (outcome for trial in self.trials for outcome in find_outcomes(trial))
        return [outcome for outcome in outcomes if outcome.reference.name not in self.interferers]

    @cached_property
    def matches(self) -> list[Match]:
        matches = (match for trial in self.trials for match in trial.matches)
        return [match for match in matches if match[0].name not in self.interferers]

    @property
    def detection(self) -> DetectionSummary:
        return summarize_outcomes(self.outcomes)

    @property
    def false_event_count(self) -> int:
        return self.evaluation.false_alarm_count + self.evaluation.misdirected_count

    @property
    def accuracy(self) -> float | None:
        return fmean(is_correct(*x, self.model) for x in self.matches) if self.matches else None

    @property
    def wrong_fraction(self) -> float:
        return fmean(
            bool(event) and event.label.name not in (reference.name, UNKNOWN_LABEL)
            for reference, event in self.matches
        )

    @property
    def first_update_accuracy(self) -> float:
        return fmean(
            bool(outcome.events) and outcome.events[0].first_update_label == outcome.reference.name
            for outcome in self.outcomes
        )

    def exclude_classes(self, *names: str) -> Result:
        return replace(self, interferers=names)


def train_cached_model(
    name: str, scenes: list[SceneFile], classifier: str, base_name: str | None = None
) -> Model:
    settings = scenes[0].settings

    def write_model(directory: Path) -> None:
        data = read_dataset([scene.path for scene in scenes], settings)
        base_model = load_model(Path(base_name), settings.classifier) if base_name else None
        result = train_model(data.examples, classifier, noise=data.noise, base_model=base_model)
        result.model.save(directory / "model.aed")

    # A scene's path holds its digest.
    inputs = hash_package_files("**/*"), Path(__file__).read_text(), scenes, classifier, base_name
    entry = get_entry(scenes[0].path.parents[2], f"model-{name}", inputs, write_model)
    return load_model(entry / "model.aed", settings.classifier)


def evaluate_scenes(scenes: Iterable[SceneFile], model: Model) -> Result:
    trials = [
        run_trial(source, model, scene.settings, compare_microphones=False)
        for scene in scenes
        for source in find_sources([scene.path])
    ]
    return Result(trials, model)
