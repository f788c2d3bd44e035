"""The `aed train` command."""

import json
from pathlib import Path

import click

from aed_daemon.cli.options import (
    PATH,
    classifier_option,
    config_option,
    dataset_paths_argument,
    json_option,
)
from aed_daemon.cli.progress_bar import show_progress_bar


@click.command("train")
@dataset_paths_argument
@click.option("--output", "-o", type=PATH, required=True, help="The model file to write.")
@config_option
@classifier_option
@click.option(
    "--noise",
    type=PATH,
    multiple=True,
    help="A recording of the robot's own noise, or a directory. Repeatable.",
)
@click.option(
    "--add-to",
    metavar="MODEL",
    help="Keep the classes of this model, or of `bundled` or `bundled-pretrained`.",
)
@click.option(
    "--seed", type=click.IntRange(0), default=0, help="The same seed gives the same model."
)
@json_option
def train_and_save(
    paths: tuple[Path, ...],
    output: Path,
    config: str | None,
    classifier: str | None,
    noise: tuple[Path, ...],
    add_to: str | None,
    seed: int,
    as_json: bool,
) -> None:
    """Learn your own sounds from examples.

    Ends with each class's cross-validated accuracy. A class named `ignore` holds sounds that
    should not be reported.
    """
    from aed_daemon.classification.model import BUNDLED_MODELS, load_model
    from aed_daemon.classification.model_file import MODEL_FORMAT
    from aed_daemon.cli.reports import print_training
    from aed_daemon.config.loader import load_settings
    from aed_daemon.datasets.loader import read_dataset, read_noise
    from aed_daemon.storage.overwrite_guard import check_replaceable
    from aed_daemon.training.trainer import choose_classifier, train_model

    settings = load_settings(config)
    base = load_model(Path(add_to), settings.classifier) if add_to else None
    classifier = choose_classifier(classifier, base, settings.classifier)
    base_path = add_to and (BUNDLED_MODELS.get(add_to) or Path(add_to).expanduser())
    check_replaceable(output, MODEL_FORMAT, [base_path, config, *paths, *noise])
    with show_progress_bar() as progress:
        own_noise = read_noise(noise, settings)
        data = read_dataset(paths, settings, progress)
        trained = train_model(
            data.examples,
            classifier,
            seed,
            noise=own_noise + data.noise,
            base_model=base,
            settings=settings.classifier,
            progress=progress,
        )
    check_replaceable(output, MODEL_FORMAT)  # again, since training can take long
    trained.model.save(output)
    if as_json:
        print(
            json.dumps({"model": str(output), "classifier": classifier} | trained.report.to_dict())
        )
    else:
        print_training(trained, output)
