import json
import shutil
from dataclasses import replace

import pytest
import soundfile
from playwright.sync_api import sync_playwright

from aed_daemon.config.schema import Settings
from aed_daemon.datasets.discovery import find_sources
from aed_daemon.datasets.label_files import Label, write_labels
from aed_daemon.evaluation.summary import ChannelAccuracies, summarize_trials
from aed_daemon.evaluation.trials import PredictedEvent, Trial, run_trial
from tests.support.simulated_datasets import (
    get_trained_model,
    render_quiet_scene,
    run_aed,
    write_clips,
    write_recording,
)

HTML_NAME = '<img src=x onerror="document.title=1">'


@pytest.fixture(scope="module")
def evaluation_result(tmp_path_factory):
    """Nine correctly classified events, against references with four injected errors."""
    directory, scene = tmp_path_factory.mktemp("evaluated"), render_quiet_scene(3, 2)
    recording = write_recording(directory / "x.wav", scene)
    labels = [event.label for event in scene.events]
    labels[0] = replace(labels[0], name="Mixer")
    labels[1] = replace(labels[1], name=HTML_NAME)
    labels[2] = Label(0.5, 1.0, "cup")  # a miss; the unlabelled event is a false alarm
    write_labels(directory / "x.txt", labels)
    get_trained_model("bosf").save(model := directory / "m.aed")
    output = run_aed(
        "evaluate", directory, "--model", model, "--json", "--html", directory / "report.html"
    )
    return json.loads(output.stdout), recording


def test_json_counts_each_kind_of_error(evaluation_result):
    result, recording = evaluation_result
    assert {
        name: (row["heard_as"], row["missed"]) for name, row in result["confusion"].items()
    } == {
        "cup": ({"cup": 2}, 1),
        "door_opening": ({"door_opening": 2}, 0),
        "mixer": ({"mixer": 2, "cup": 1}, 0),
        HTML_NAME: ({"door_opening": 1}, 0),
    }
    assert (result["accuracy"], result["untaught"]) == (6 / 8, [HTML_NAME])
    assert result["false_alarms_per_hour"] == 3600 / soundfile.info(recording).duration
    assert result["metrics"]["event"]["overall"] == pytest.approx(
        {"precision": 6 / 9, "recall": 6 / 8, "f": 12 / 17, "error_rate": 4 / 8}
    )
    assert result["channels"]["door_opening"] == {"worst": 1, "best": 1, "fused": 1}


def test_report_renders_without_further_requests(evaluation_result):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address := evaluation_result[1].with_name("report.html").as_uri())
        assert requests == [address]
        assert page.locator(".cards b").first.inner_text() == "75%"
        assert page.locator(".matrix tr").last.inner_text().startswith(HTML_NAME)
        assert page.locator("img").count() == 0
        outcomes = ("correct", "wrong", "missed", "false-alarm")
        assert [page.locator(f".lane i.{outcome}").count() for outcome in outcomes] == [6, 2, 1, 1]


def test_clip_directories_are_evaluated(tmp_path):
    get_trained_model("bosf").save(model := tmp_path / "m.aed")
    clips = write_clips(tmp_path / "clips", ["mixer"], 3, seed=8)
    output = run_aed("evaluate", clips, "--model", model, "--html", tmp_path / "report.html").stdout
    assert "Accuracy: 100.0% of 3 references." in output
    assert "False alarms" not in output
    assert "3 of 3" in (tmp_path / "report.html").read_text()


def test_each_microphone_is_classified_separately(evaluation_result):
    trial = run_trial(
        find_sources([evaluation_result[1]])[0], get_trained_model("bosf"), Settings()
    )
    assert trial.predictions[2].top_class_by_microphone == {0: "mixer", 1: "mixer"}


def test_channel_accuracies_are_worst_best_and_fused(tmp_path):
    references = [Label(start_s, start_s + 1, "cup") for start_s in (0, 5)]
    predictions = [
        PredictedEvent(references[0], 1, "cup", {0: "cup", 1: "mixer", 2: "mixer"}),
        PredictedEvent(references[1], 1, "cup", {0: "mixer", 1: "mixer", 2: "cup"}),
    ]
    evaluation = summarize_trials(
        [Trial(tmp_path, 9, False, references, predictions)], get_trained_model("bosf")
    )
    assert evaluation.channel_accuracies == {"cup": ChannelAccuracies(worst=0, best=0.5, fused=1)}


def test_html_option_replaces_only_a_report(tmp_path, evaluation_result):
    clips, report = write_clips(tmp_path / "clips", ["mixer"], 1), tmp_path / "report.html"
    report.write_text(page := "<!doctype html><title>Evaluation of my thesis</title>")
    assert (
        "is not an unedited report" in run_aed("evaluate", clips, "--html", report, status=2).stderr
    )
    assert report.read_text() == page
    shutil.copy(evaluation_result[1].with_name("report.html"), report)
    run_aed("evaluate", clips, "--html", report)
    assert "1 clip." in report.read_text()


def test_several_models_are_compared_and_each_keeps_its_own_results(tmp_path, knock_model_path):
    get_trained_model("bosf").save(model := tmp_path / "<m>.aed")
    clips, report = write_clips(tmp_path / "clips", ["mixer"], 3, seed=8), tmp_path / "report.html"
    command = "evaluate", clips, "--model", model, "--model", knock_model_path
    rows = [line.split() for line in run_aed(*command, "--html", report).stdout.splitlines()]
    assert rows[:2] == [[str(model), str(knock_model_path)], ["accuracy", "100.0%", "-"]]
    assert rows[-1][:6] == ["correct:", "mixer", "3", "of", "3", "(out-of-set)"]
    page = report.read_text()
    assert (page.count("<h1>Comparison"), page.count("<h1>Evaluation of")) == (1, 2)
    assert "&lt;m&gt;.aed" in page and "<m>" not in page
    first, second = map(json.loads, run_aed(*command, "--json").stdout.splitlines())
    assert (first.pop("model"), second["model"]) == (str(model), str(knock_model_path))
    assert first == json.loads(run_aed(*command[:4], "--json").stdout)
    assert second["untaught"] == ["mixer"]
