"""Training in a child process, at a lower priority than the audio path."""

import sys
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from aed_daemon.child_process import open_child_process
from aed_daemon.config.schema import Settings
from aed_daemon.errors import UserError
from aed_daemon.progress import track_progress
from aed_daemon.training.report import ClassResult

NICENESS = 5


class TrainingRequest(msgspec.Struct, frozen=True):
    examples_directory: str
    excluded_files: frozenset[str]  # relative to `examples_directory`
    base_model_path: str
    output_path: str
    settings: Settings
    # The base model with earlier examples added. If they all remain, only the new ones are added.
    previous_model_path: str | None = None


class TrainingProgress(msgspec.Struct, frozen=True, tag=True):
    stage: str
    fraction: float


class TrainingSuccess(msgspec.Struct, frozen=True, tag=True):
    """If `classes` is empty, there was nothing to add and no model was written."""

    classes: list[ClassResult]
    advice: list[str]
    # The files that the model has no example from, relative to `examples_directory`.
    skipped_files: frozenset[str] = frozenset()


class TrainingFailure(msgspec.Struct, frozen=True, tag=True):
    cause: str


type TrainingMessage = TrainingProgress | TrainingSuccess | TrainingFailure


async def train_in_subprocess(
    request: TrainingRequest, on_progress: Callable[[TrainingProgress], None]
) -> TrainingSuccess:
    async with open_child_process(__name__, niceness=NICENESS) as process:
        assert process.stdin
        assert process.stdout
        process.stdin.write(msgspec.json.encode(request))
        process.stdin.close()
        async for line in process.stdout:
            match msgspec.json.decode(line, type=TrainingMessage):
                case TrainingProgress() as progress:
                    on_progress(progress)
                case TrainingSuccess() as success:
                    return success
                case TrainingFailure(cause):
                    raise UserError(cause)
    raise UserError("the training process died, possibly out of memory; see the daemon's log")


def _run_training(request: TrainingRequest) -> TrainingSuccess:
    from aed_daemon.classification.model import load_model
    from aed_daemon.datasets.discovery import find_sources, list_audio_files
    from aed_daemon.datasets.loader import read_sources
    from aed_daemon.training.cross_validation import MIN_EXAMPLES_PER_CLASS
    from aed_daemon.training.trainer import can_extend_model, filter_new_examples, train_model

    def report_progress(stage: str, fraction: float) -> None:
        _send_to_parent(TrainingProgress(stage, fraction))

    directory, settings = Path(request.examples_directory), request.settings
    base_model = load_model(Path(request.base_model_path), settings.classifier)
    excluded_paths = {directory / file for file in request.excluded_files}
    sources = [source for source in find_sources([directory]) if source.path not in excluded_paths]
    datasets = {
        source.path: read_sources([source], settings)
        for source in track_progress(sources, "Reading", report_progress)
    }
    examples = [example for dataset in datasets.values() for example in dataset.examples]
    examples = filter_new_examples(examples, base_model)
    # A new class with too few examples, as after one correction, must not block the others.
    counts = Counter(label for label, _ in {(e.label.casefold(), e.origin) for e in examples})
    small_classes = {name for name, count in counts.items() if count < MIN_EXAMPLES_PER_CLASS}
    small_classes -= {name.casefold() for name in base_model.example_counts}
    advice = [
        f"{name} is not learnt yet: a new class needs {MIN_EXAMPLES_PER_CLASS} examples."
        for name in sorted({e.label for e in examples if e.label.casefold() in small_classes})
    ]
    learnt_paths = {
        path
        for path, dataset in datasets.items()
        if any(example.label.casefold() not in small_classes for example in dataset.examples)
    }
    skipped_files = frozenset(
        path.relative_to(directory).as_posix().encode(errors="replace").decode()
        for path in set(list_audio_files(directory)) - excluded_paths - learnt_paths
    )
    if not (examples := [e for e in examples if e.label.casefold() not in small_classes]):
        return TrainingSuccess([], advice, skipped_files)
    if request.previous_model_path:
        with suppress(UserError):  # A missing or damaged one is rebuilt from all examples.
            previous = load_model(Path(request.previous_model_path), settings.classifier)
            if can_extend_model(previous, base_model, examples):
                base_model = previous
    result = train_model(
        examples,
        noise=[recording for dataset in datasets.values() for recording in dataset.noise],
        base_model=base_model,
        settings=settings.classifier,
        progress=report_progress,
    )
    result.model.save(Path(request.output_path))
    advice += [line.replace(f"{directory}/", "") for line in result.report.format_advice()]
    return TrainingSuccess(result.report.classes, advice, skipped_files)


def _send_to_parent(message: TrainingMessage) -> None:
    print(msgspec.json.encode(message).decode(), flush=True)


if __name__ == "__main__":
    try:
        _send_to_parent(
            _run_training(msgspec.json.decode(sys.stdin.buffer.read(), type=TrainingRequest))
        )
    except UserError as error:
        _send_to_parent(TrainingFailure(str(error).encode(errors="replace").decode()))
