import asyncio
import subprocess
from contextlib import asynccontextmanager

import numpy as np
import pytest
import soundfile
import soxr

from aed_daemon.classification.model import Model
from aed_daemon.client import AsyncFocusSubscriber, Control, Track, UserError
from aed_daemon.config.schema import ArraySettings, ClassifierSettings, Settings
from aed_daemon.service.focus_stream import FocusStream
from aed_daemon.spatial.focus_beamformer import FocusBeamformer
from tests.support.knock_scenes import RING_POSITIONS, SAMPLE_RATE, render_knock_scene
from tests.support.overlap_scenes import EXPORT_RATE, measure_sdr_db, synthesize_voice
from tests.support.polling import TIMEOUT_S, wait_until, wait_until_async
from tests.support.processes import AED_COMMAND
from tests.support.signals import add_source, render_room_noise
from tests.support.turning_head import generate_poses
from tools.accuracy.doc_program import collect_utterances

ENABLED = "event_audio.enabled = true"
CALLER_DEG, TELEVISION_DEG = 40, -80
BLOCK_SAMPLES = SAMPLE_RATE // 50


@pytest.fixture(autouse=True)
def isolate_daemon(socket_directory, monkeypatch):
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(socket_directory))


def render_scene(*spans_s, has_television=True, get_yaw_deg=lambda _: 0, duration_s=5):
    """The mixture, and the caller alone at the first microphone at EXPORT_RATE."""
    noise = render_room_noise(duration_s, np.random.default_rng(1), None, RING_POSITIONS)
    caller, television = np.zeros_like(noise), np.zeros_like(noise)

    def add_voice(audio, onset_s, waveform, world_deg):
        padded, window = np.pad(waveform, (960, 1920)), np.hanning(1921)[:-1]
        for start in range(0, len(waveform) + 960, 960):
            time_s = onset_s + (start - 960) / SAMPLE_RATE
            piece = np.pad(padded[start : start + 1920] * window, (0, 100))
            add_source(audio, time_s, piece, world_deg - get_yaw_deg(time_s), 0, RING_POSITIONS)

    for onset_s, stop_s in spans_s:
        add_voice(caller, onset_s, synthesize_voice(stop_s - onset_s), CALLER_DEG)
    if has_television:
        other_voice = soxr.resample(synthesize_voice(2 * duration_s), 14, 10)[::-1]
        add_voice(
            television, 1.3, other_voice[: round((duration_s - 1.5) * SAMPLE_RATE)], TELEVISION_DEG
        )
    return noise + caller + television, soxr.resample(caller[:, 0], SAMPLE_RATE, EXPORT_RATE)


class FocusHarness:
    def __init__(self, harness, subscriber):
        self.harness, self.control, self.subscriber = harness, harness.control, subscriber
        self.lags_s = []
        observers = (observer.__self__ for observer in harness.daemon.block_observers)
        self.server = next(observers).server
        publish_chunk = self.server.publish_chunk

        def record_lag(chunk):
            if hasattr(chunk, "is_active"):
                self.lags_s.append(harness.daemon.pipeline.stream_time - chunk.stream_time)
            publish_chunk(chunk)

        self.server.publish_chunk = record_lag

    async def feed_audio(self, audio):
        """Returns the resulting chunks."""
        chunks, first_count = [], len(self.lags_s)
        for start in range(0, len(audio), BLOCK_SAMPLES):
            await self.harness.feed_audio(audio[start : start + BLOCK_SAMPLES])
            while first_count + len(chunks) < len(self.lags_s):
                chunks.append(await self.subscriber.receive(TIMEOUT_S))
        return chunks


@pytest.fixture
def open_focus(make_harness):
    @asynccontextmanager
    async def open_harness(*lines):
        async with (
            make_harness(ENABLED, *lines) as harness,
            AsyncFocusSubscriber(harness.robot) as subscriber,
        ):
            focus = FocusHarness(harness, subscriber)
            await wait_until_async(lambda: focus.server.has_focus_subscribers)
            yield focus

    return open_harness


def cut_span(chunks, start_s, stop_s):
    """Asserts that the chunks are contiguous."""
    indices = [chunk.sample_index for chunk in chunks]
    assert np.diff(indices).tolist() == [len(chunk.samples) for chunk in chunks[:-1]]
    start, stop = (round(time_s * EXPORT_RATE) - indices[0] for time_s in (start_s, stop_s))
    assert start >= 0
    return np.concatenate([chunk.samples for chunk in chunks])[start:stop]


def measure_level_db(samples):
    return 10 * np.log10(np.square(samples).mean() + 1e-20)


@pytest.mark.parametrize("speed_deg_s", [0, 60])
async def test_the_stream_is_continuous_and_stays_on_a_direction_in_the_world(
    open_focus, speed_deg_s
):
    def get_yaw_deg(time_s):
        return speed_deg_s * min(max(time_s - 1.5, 0), 2)

    mixture, caller = render_scene((2.5, 4.5), get_yaw_deg=get_yaw_deg)
    async with open_focus() as focus:
        for pose in generate_poses(get_yaw_deg, 5):
            focus.harness.daemon.apply_input(pose)
        assert await focus.control.focus(azimuth_deg=CALLER_DEG) == {
            "focus": {"azimuth_deg": CALLER_DEG}
        }
        chunks = await focus.feed_audio(mixture)
        assert max(focus.lags_s) < 0.11
        assert measure_sdr_db(cut_span(chunks, 2.5, 4.5), caller, 2.5) > 8
        assert measure_level_db(cut_span(chunks, 1.6, 2.3)) < -30 - 15  # the television alone
        assert chunks[-1].azimuth_deg == pytest.approx(CALLER_DEG - get_yaw_deg(5), abs=8)
        assert next(chunk.stream_time for chunk in chunks if chunk.is_active) == pytest.approx(
            2.5, abs=0.2
        )
        daemon = focus.harness.daemon  # The source must not batch beyond the next chunk.
        assert 0 < daemon.block_deadline_s - daemon.pipeline.stream_time < 0.041
        await focus.control.focus()
        (last,) = await focus.feed_audio(mixture[: SAMPLE_RATE // 5])
        assert last.is_last and focus.harness.daemon.block_deadline_s == np.inf


async def test_a_track_is_followed_and_an_utterance_spans_short_pauses(open_focus):
    spans_s = (1.5, 2), (3.5, 4), (4.6, 5.1), (6.6, 7)
    mixture, _ = render_scene(*spans_s, has_television=False, duration_s=8)
    async with open_focus() as focus:
        await focus.feed_audio(mixture[: 3 * SAMPLE_RATE])
        await focus.control.focus(track_id=focus.harness.get_published(Track)[0].track_id)

        async def list_utterances():
            return [utterance async for utterance in focus.subscriber.utterances()]

        task = asyncio.create_task(list_utterances())
        await focus.harness.feed_audio(mixture[3 * SAMPLE_RATE :])
        assert len(focus.harness.get_published()) == len(spans_s)
        focus.harness.daemon.stop()
        first, second = await task
    stop_s = first.stream_time + len(first.samples) / EXPORT_RATE
    assert first.stream_time < 3.5 and 5.1 < stop_s <= second.stream_time + 1e-9 < 6.6


@pytest.mark.parametrize(
    ("line", "has_caller"),
    [
        ("ignore.sectors_deg = [[20, 60]]", False),
        ("ignore.min_level_db = -10", False),
        ("ignore.sectors_deg = [[-110, -50]]", True),
    ],
)
async def test_ignored_sounds_are_silent(open_focus, line, has_caller):
    mixture, _ = render_scene((2.5, 3.3), duration_s=3.6)
    async with open_focus(line) as focus:
        await focus.control.focus(azimuth_deg=CALLER_DEG)
        chunks = await focus.feed_audio(mixture)
    assert not cut_span(chunks, 1.35, 2.3).any()
    assert (
        cut_span(chunks, 2.6, 3.3).any() == any(chunk.is_active for chunk in chunks) == has_caller
    )


@pytest.mark.parametrize("labels", [(), ("knock",)])
async def test_a_mute_silences_the_stream_and_does_not_interrupt_it(open_focus, labels):
    mixture, _ = render_scene((1.3, 2.5), (3.2, 3.8), has_television=False, duration_s=4)
    async with open_focus() as focus:
        await focus.control.focus(azimuth_deg=CALLER_DEG)
        chunks = await focus.feed_audio(mixture[: 2 * SAMPLE_RATE])
        await focus.control.mute(100, *labels)
        chunks += await focus.feed_audio(mixture[2 * SAMPLE_RATE : 3 * SAMPLE_RATE])
        await focus.control.mute(0)
        chunks += await focus.feed_audio(mixture[3 * SAMPLE_RATE :])
    assert not cut_span(chunks, 2, 3).any()
    assert min(measure_level_db(cut_span(chunks, *span)) for span in ((1.4, 1.9), (3.3, 3.7))) > -40


async def test_nothing_is_computed_without_a_subscriber(make_harness, monkeypatch):
    monkeypatch.delattr(FocusStream, "_process_audio")
    async with make_harness(ENABLED) as harness:
        await harness.control.focus(azimuth_deg=0)
        await harness.feed_audio(render_scene(duration_s=2)[0])
        assert "failed" not in harness.join_health_reasons()


@pytest.mark.parametrize(
    ("lines", "arguments", "cause"),
    [
        ([], {"azimuth_deg": 0}, r"\[event_audio\] enabled"),
        ([ENABLED, 'ignore.classes = ["speech"]'], {"azimuth_deg": 0}, "`speech` is ignored"),
        ([ENABLED], {"talker_id": 7}, "no recent talker 7"),
        ([ENABLED], {"track_id": 1, "azimuth_deg": 0}, "one target"),
        ([ENABLED], {"world_azimuth_deg": 0}, "needs the robot's poses"),
        ([ENABLED], {"azimuth_deg": 400}, "azimuth_deg"),
    ],
)
async def test_a_refusal_names_its_cause(make_harness, lines, arguments, cause):
    async with make_harness(*lines) as harness:
        with pytest.raises(UserError, match=cause):
            await harness.control.focus(**arguments)


@pytest.mark.parametrize("sample_rate", [8_000, 16_000, 44_100])
def test_one_microphone_is_only_resampled(sample_rate):
    beamformer = FocusBeamformer(sample_rate, 1, None)
    tone = np.sin(2 * np.pi * 440 * np.arange(sample_rate) / sample_rate).astype(np.float32)
    hops = tone.reshape(-1, 1, beamformer.hop_samples)
    output = np.concatenate(
        [beamformer.process_hop(hop, None, [], np.ones(9), True) for hop in hops]
    )
    expected = np.sin(2 * np.pi * 440 * np.arange(EXPORT_RATE) / EXPORT_RATE)
    assert measure_sdr_db(output[1280:], expected, 0.04) > 50


def test_the_command_writes_the_stream_of_a_replay(socket_directory, knock_model_path):
    def select_target():
        try:
            return Control(endpoint).focus(azimuth_deg=0)
        except UserError:
            return None

    mixture, caller = render_scene((2, 3.5), duration_s=4)
    soundfile.write(recording := socket_directory / "scene.wav", mixture, SAMPLE_RATE)
    (config := socket_directory / "aed.toml").write_text(
        f"array.positions = {RING_POSITIONS}\n{ENABLED}"
    )
    options = "--config", config, "--endpoint", (endpoint := f"ipc://{socket_directory}/events")
    with subprocess.Popen(
        [*AED_COMMAND, "replay", recording, "--model", knock_model_path, "--wait", *options]
    ) as replay:
        try:
            wait_until(select_target)
            command = *AED_COMMAND, "focus", "--azimuth", str(CALLER_DEG), "--pcm", *options
            pcm = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=60).stdout
        finally:
            replay.kill()
    samples = np.frombuffer(pcm, "<i2") / 32767  # up to 40 ms before the end of the recording
    assert measure_sdr_db(samples[round(-1.96 * EXPORT_RATE) :], caller, 2) > 8


def test_the_program_in_the_docs_hears_only_the_caller(knock_model):
    """The model calls a hiss speech."""
    counts = {name.replace("hiss", "speech"): n for name, n in knock_model.example_counts.items()}
    model = Model(knock_model.classifier_name, counts, knock_model.parameters)
    settings = Settings(
        array=ArraySettings(positions=tuple(map(tuple, RING_POSITIONS))),
        classifier=ClassifierSettings(unknown=False),
    )
    caller = render_knock_scene(7.5, (1.5, "hiss", 0.6), (5.5, "hiss", 0.6), azimuth_deg=10)
    audio = caller.copy()
    add_source(audio, 2.6, synthesize_voice(4.5), TELEVISION_DEG, 0, RING_POSITIONS)
    (utterance,) = collect_utterances(audio, SAMPLE_RATE, settings, model)
    levels_db = [measure_level_db(part) for part in np.split(utterance, len(utterance) // 640)]
    assert np.count_nonzero(np.array(levels_db) > max(levels_db) - 10) * 0.04 == pytest.approx(
        0.6, abs=0.15
    )
