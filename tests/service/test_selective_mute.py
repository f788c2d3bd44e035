"""`mute` with labels that are still reported."""

import pytest

from aed_daemon.client import Event, Onset, Track, Update
from aed_daemon.errors import UserError
from aed_daemon.pipeline import Pipeline
from tests.support.knock_scenes import SAMPLE_RATE, render_knock_scene
from tests.support.signals import GEOMETRY_SETTINGS


@pytest.mark.usefixtures("zero_lag")
async def test_only_the_listed_label_is_published_during_the_mute(harness):
    audio = render_knock_scene(9, (2.5, "hiss"), (4.6, "knock"), (6.3, "hiss"), (8, "hiss"))
    await harness.feed_audio(audio[: 2 * SAMPLE_RATE])
    await harness.control.mute(5, "knock")
    await harness.feed_audio(audio[2 * SAMPLE_RATE :])
    events = harness.get_published(Event)
    assert [(event.label, round(event.onset, 1)) for event in events] == [
        ("knock", 4.6),
        ("hiss", 8),
    ]
    assert [onset.id for onset in harness.get_published(Onset)] == [event.id for event in events]
    assert {message.id for message in harness.get_published(Update)} <= {
        event.id for event in events
    }
    assert not [message for message in harness.get_published(Track) if message.stream_time < 4.6]


async def test_a_label_that_the_model_lacks_is_refused(harness):
    with pytest.raises(UserError, match="no class 'glass'"):
        await harness.control.mute(5, "glass")


def test_the_noise_model_learns_nothing_even_from_a_steady_sound():
    audio = render_knock_scene(12, (3.5, "hiss", 8))
    pipeline = Pipeline(GEOMETRY_SETTINGS, SAMPLE_RATE, 6)
    pipeline.process_block(audio[: 3 * SAMPLE_RATE])
    power = pipeline.noise.interference.stationary.psd.sum()
    pipeline.set_muted(9, ("knock",))
    outputs = pipeline.process_block(audio[3 * SAMPLE_RATE : 11 * SAMPLE_RATE])
    assert any(getattr(output, "kind", None) == "event" for output in outputs)
    assert pipeline.noise.interference.stationary.psd.sum() == pytest.approx(power, rel=0.05)
