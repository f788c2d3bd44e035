"""Evaluation of overlapping events and tracks, on constructed messages."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aed_daemon.cli.reports import print_evaluation
from aed_daemon.datasets.label_files import Label, LabelDirection
from aed_daemon.datasets.label_matching import compute_angular_error_deg, find_overlaps
from aed_daemon.evaluation.comparison import ModelResult
from aed_daemon.evaluation.html_report import render_html_report
from aed_daemon.evaluation.summary import summarize_trials
from aed_daemon.evaluation.trials import Trial, build_predictions
from tests.support.overlap_messages import make_sound_event, make_track

MODEL = SimpleNamespace(classes=["knock", "mixer", "speech"], classifier_name="fused")


def make_reference(onset_s, offset_s, name, *azimuths_deg):
    return Label(onset_s, offset_s, name, directions=tuple(map(LabelDirection, azimuths_deg)))


def evaluate_messages(references, events, tracks=()):
    trial = Trial(Path("x.wav"), 100, False, references, build_predictions(events, tracks, {}))
    return summarize_trials([trial], MODEL), trial


@pytest.mark.parametrize(
    ("inner_label", "expected_counts"),
    [("knock", {"knock": 1}), ("speech", {"speech": 1}), (None, {})],
)
def test_event_during_speech_is_matched_to_its_own_reference(inner_label, expected_counts):
    references = [make_reference(1, 6, "speech"), make_reference(3, 3.5, "knock")]
    events = [make_sound_event(3.05, 3.4, inner_label)] if inner_label else []
    evaluation, _ = evaluate_messages(references, [*events, make_sound_event(1, 6, "speech")])
    assert evaluation.confusion["knock"].predicted_counts == expected_counts
    assert evaluation.confusion["speech"].correct_count == 1
    assert "location" not in evaluation.metrics


def test_simultaneous_sources_with_swapped_directions_have_a_location_score_of_zero():
    references = [make_reference(1, 2, "speech", 0), make_reference(1, 2, "mixer", 90)]
    events = [make_sound_event(1, 2, "speech", 90), make_sound_event(1, 2, "mixer", 0)]
    evaluation, _ = evaluate_messages(references, events)
    assert evaluation.metrics["event"].overall.f_score == 1
    assert evaluation.metrics["location"].overall.f_score == 0
    assert evaluation.localization_error_deg == 90


def test_location_scores_appear_in_json_text_and_html(capsys):
    references = [
        make_reference(1, 3, "speech", 175),
        make_reference(1, 3, "speech", 0),
        make_reference(2, 3, "knock", 90),
        make_reference(5, 6, "knock", 90),
    ]
    events = [
        make_sound_event(1, 3, "speech", 20),  # 20 correct frames, at the threshold
        make_sound_event(1, 2, "speech", -175),  # 10 correct frames, and 10 deletions
        make_sound_event(2, 3, "knock", 111),  # 10 substitutions
        make_sound_event(5, 6, "knock", None),  # 10 substitutions
    ]
    evaluation, trial = evaluate_messages(references, events)
    location = evaluation.to_dict()["metrics"]["location"]
    expected = {"precision": 30 / 50, "recall": 30 / 60, "f": 60 / 110, "error_rate": 30 / 60}
    assert location["overall"] == pytest.approx(expected)
    assert location["class_average"]["f"] == pytest.approx((0 + 60 / 70) / 2)
    assert evaluation.to_dict()["localization_error_deg"] == pytest.approx((400 + 100 + 210) / 40)
    print_evaluation(evaluation)
    row = next(line for line in capsys.readouterr().out.splitlines() if "within 20°" in line)
    assert row.split()[-4:] == ["0.60", "0.50", "0.55", "0.50"]
    page = render_html_report([ModelResult("model", MODEL, [trial], evaluation)])
    assert "<b>0.43</b>location-dependent F-score" in page
    assert (page.count('"lane above"'), page.count('"lane below"')) == (3, 2)


def test_moving_source_is_scored_with_its_track_directions():
    azimuths_deg = range(0, 200, 10)
    references = [make_reference(1, 3, "speech", *azimuths_deg)]
    events = [make_sound_event(1, 3, "speech", 0, track_id=1)]
    tracks = [make_track(1.05 + i / 10, azimuth_deg=value) for i, value in enumerate(azimuths_deg)]
    assert evaluate_messages(references, events)[0].metrics["location"].overall.recall == 3 / 20
    assert evaluate_messages(references, events, tracks)[0].localization_error_deg == 0


def test_steady_source_lasts_as_long_as_its_track():
    references = [make_reference(1, 61, "mixer", 30), make_reference(50, 51, "knock", 90)]
    events = [
        make_sound_event(1, 2, "mixer", 30, track_id=1, end_reason="background"),
        make_sound_event(50, 51, "knock", 90, track_id=2),
        make_sound_event(70, 71, "knock", 90, end_reason="ignored"),
    ]
    evaluation, _ = evaluate_messages(references, events, [make_track(61, active=False)])
    assert {metrics.overall.f_score for metrics in evaluation.metrics.values()} == {1}
    assert (evaluation.accuracy, evaluation.false_alarm_count) == (1, 0)


@pytest.mark.parametrize(
    ("first", "second", "expected_deg"),
    [((0, 80), (180, 80), 20), ((350, 0), (10, 0), 20), ((0, 80), (180, None), 180)],
)
def test_angular_error_is_the_great_circle_angle(first, second, expected_deg):
    assert (
        compute_angular_error_deg(LabelDirection(*first), LabelDirection(*second)) == expected_deg
    )


spans = st.lists(st.lists(st.integers(0, 50), min_size=2, max_size=2).map(sorted), max_size=8)


@given(spans, spans.map(sorted))
def test_overlap_search_equals_exhaustive_search(query_spans, event_spans):
    assert find_overlaps(query_spans, [Label(*span, "") for span in event_spans]) == [
        [i for i, (onset, offset) in enumerate(event_spans) if onset <= stop and offset > start]
        for start, stop in query_spans
    ]
