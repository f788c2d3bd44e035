"""The `aed evaluate` command."""

import json
from pathlib import Path

import click

from aed_daemon.cli.options import (
    PATH,
    config_option,
    dataset_paths_argument,
    json_option,
)
from aed_daemon.cli.progress_bar import show_progress_bar
from aed_daemon.errors import UserError


@click.command("evaluate")
@dataset_paths_argument
@config_option
@click.option(
    "--model",
    "model_paths",
    type=PATH,
    multiple=True,
    help="A model from `aed train`, `bundled` or `bundled-pretrained`. Repeat it to compare.",
)
@json_option
@click.option(
    "--html",
    type=PATH,
    metavar="FILE",
    help="Write a report with a confusion matrix and a timeline.",
)
def evaluate_model(
    paths: tuple[Path, ...],
    config: str | None,
    model_paths: tuple[Path, ...],
    as_json: bool,
    html: Path | None,
) -> None:
    """Measure a model on labelled recordings or clips that it was not trained on."""
    from aed_daemon.classification.model import load_model
    from aed_daemon.classification.published_labels import require_ignored_classes
    from aed_daemon.cli.reports import print_evaluation, print_table
    from aed_daemon.config.loader import load_settings
    from aed_daemon.datasets.discovery import find_sources
    from aed_daemon.datasets.label_files import LABEL_SUFFIXES
    from aed_daemon.evaluation.comparison import ModelResult, tabulate_results
    from aed_daemon.evaluation.html_report import REPORT_FORMAT, write_html_report
    from aed_daemon.evaluation.summary import summarize_trials
    from aed_daemon.evaluation.trials import run_trial
    from aed_daemon.progress import track_progress
    from aed_daemon.storage.overwrite_guard import check_replaceable

    settings = load_settings(config)
    loaded = [(path, load_model(path, settings.classifier)) for path in model_paths or [None]]
    models = {str(path or settings.classifier.model or model.name): model for path, model in loaded}
    if len(models) < len(model_paths):
        raise UserError("--model names one model twice; give different ones to compare")
    require_ignored_classes(settings, *models.values())
    sources, results = find_sources(paths), []
    if html:
        label_paths = [
            source.path.with_suffix(suffix) for source in sources for suffix in LABEL_SUFFIXES
        ]
        check_replaceable(html, REPORT_FORMAT, [config, *model_paths, *paths, *label_paths])
    with show_progress_bar() as progress:
        for name, model in models.items():
            tracked_sources = track_progress(sources, "Evaluating", progress)
            trials = [run_trial(source, model, settings) for source in tracked_sources]
            results.append(ModelResult(name, model, trials, summarize_trials(trials, model)))
    if as_json:
        for result in results:
            name_field = {"model": result.name} if len(results) > 1 else {}
            print(json.dumps(name_field | result.evaluation.to_dict()))
    elif len(results) > 1:
        print_table(tabulate_results(results))
    else:
        print_evaluation(results[0].evaluation)
    if html:
        write_html_report(html, results)
