"""Training, saving and loading of models, and classification of clips."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from aed_daemon.api.arguments import (
    ConfigArgument,
    FilePath,
    ModelArgument,
    arrange_recording,
    resolve_model,
    resolve_settings,
    scale_samples,
    validate_sample_rate,
)
from aed_daemon.classification.model import Model, Prediction
from aed_daemon.classification.model_file import MODEL_FORMAT
from aed_daemon.config.schema import Settings
from aed_daemon.datasets import example
from aed_daemon.datasets.example import Recording, extract_clip_examples
from aed_daemon.datasets.loader import Dataset, adapt_array, read_dataset
from aed_daemon.storage.overwrite_guard import check_replaceable
from aed_daemon.training import trainer
from aed_daemon.training.trainer import TrainingResult


def load_model(path: FilePath | None = None, *, config: ConfigArgument = None) -> Model:
    """A model file. Without `path`: the model of `config`, or the bundled one."""
    return resolve_model(path, resolve_settings(config))


def save_model(model: Model, path: FilePath) -> None:
    """Writes a file for `--model`. It replaces only another model."""
    check_replaceable(Path(path), MODEL_FORMAT)
    model.save(Path(path))


def train_model(
    examples: Mapping[str, Iterable[ArrayLike]] | FilePath,
    sample_rate: float | None = None,
    *,
    config: ConfigArgument = None,
    noise: Iterable[ArrayLike] = (),
    add_to: ModelArgument = None,
    classifier: str | None = None,
    seed: int = 0,
) -> TrainingResult:
    """Train as `aed train` does. The result has the `model` and its cross-validation `report`.

    Args:
        examples: for each label a list of clips, each of which holds one sound; or a directory
            as `aed train` takes it.
        sample_rate: of the arrays in `examples` and `noise`.
        config: as for `detect_events`.
        noise: recordings of the robot's own noise.
        add_to: a model whose classes are kept.
        classifier: a name that `aed train --classifier` takes.
        seed: the same seed gives the same model.
    """
    settings = resolve_settings(config)
    if isinstance(examples, Mapping):
        dataset = Dataset([], [])
        for label, clips in examples.items():
            for origin, clip in _convert_clips(clips, sample_rate, settings, label).items():
                if not np.ptp(clip.audio, axis=1).any():
                    raise ValueError(f"{origin} is digital silence")
                dataset.examples.extend(extract_clip_examples(label, clip, origin))
    else:
        dataset = read_dataset([Path(examples)], settings)
    return trainer.train_model(
        dataset.examples,
        classifier,
        seed,
        noise=[*_convert_clips(noise, sample_rate, settings, "noise").values(), *dataset.noise],
        base_model=None if add_to is None else resolve_model(add_to, settings),
        settings=settings.classifier,
    )


def classify_clip(
    audio: ArrayLike,
    sample_rate: float,
    *,
    config: ConfigArgument = None,
    model: ModelArgument = None,
) -> Prediction:
    """Classify a clip that holds one sound, as `aed classify` does."""
    settings = resolve_settings(config)
    clip = _convert_clip(audio, sample_rate, settings, "audio")
    return example.classify_clip(clip, resolve_model(model, settings), settings.classifier)


def _convert_clips(
    clips: Iterable[ArrayLike], sample_rate: float | None, settings: Settings, name: str
) -> dict[str, Recording]:
    """By a name for error messages and reports, such as `knock[3]`."""
    if isinstance(clips, np.ndarray):  # its rows could be clips, channels or samples
        raise ValueError(f"{name} must be a list of arrays, got one array of shape {clips.shape}")
    return {
        (origin := f"{name}[{index}]"): _convert_clip(clip, sample_rate, settings, origin)
        for index, clip in enumerate(clips)
    }


def _convert_clip(
    audio: ArrayLike, sample_rate: float | None, settings: Settings, origin: str
) -> Recording:
    if sample_rate is None:
        raise ValueError(f"sample_rate is required, because {origin} is an array")
    samples = arrange_recording(audio)
    channel_count = samples.shape[1]
    channels = adapt_array(settings.array, channel_count, origin).select_microphones(channel_count)
    microphone_audio = scale_samples(samples.T[list(channels)])
    if not np.isfinite(microphone_audio).all():
        raise ValueError(f"{origin} has samples that are NaN or infinite")
    return Recording(microphone_audio, validate_sample_rate(sample_rate))
