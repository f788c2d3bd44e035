import pytest

from aed_daemon.analysis import stage as analysis
from aed_daemon.classification.model import Model, load_model
from aed_daemon.pipeline import Pipeline
from tests.support.signals import (
    GEOMETRY_SETTINGS,
    SAMPLE_RATE,
    add_source,
    generate_noise_burst,
    render_room_noise,
)


@pytest.mark.parametrize(
    ("stage", "target", "field", "fallback"),
    [
        ("classification", (Model, "classify_segment"), "scores", {}),
        ("localization", (analysis, "estimate_direction"), "azimuth_deg", None),
        ("level measurement", (analysis, "power_to_db"), "level_db", -200),
    ],
)
def test_a_failing_stage_empties_only_its_own_fields(
    rng, monkeypatch, stage, target, field, fallback
):
    pipeline, failures = Pipeline(GEOMETRY_SETTINGS, SAMPLE_RATE, 6), []
    pipeline.process_block(add_source(render_room_noise(2, rng), 1.7, generate_noise_burst(1, rng)))
    arguments = pipeline.end_stream()[0], load_model(None), GEOMETRY_SETTINGS
    expected = analysis.analyze_segment(*arguments)
    monkeypatch.setattr(*target, lambda *_: 1 / 0)
    event = analysis.analyze_segment(*arguments, lambda stage, _: failures.append(stage))
    assert failures == [stage]
    for name in ("scores", "azimuth_deg", "level_db"):
        assert getattr(event, name) == (fallback if name == field else getattr(expected, name))
    with pytest.raises(ZeroDivisionError):
        analysis.analyze_segment(*arguments)
