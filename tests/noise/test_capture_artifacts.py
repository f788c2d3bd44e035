"""What capture devices do to the audio must neither add events nor merge or lose them."""

import numpy as np
import pytest
from scipy.signal import firwin

from aed_daemon.analysis.stage import analyze_segment
from aed_daemon.config.schema import Settings
from aed_daemon.dsp.noise_model import NoiseModel
from aed_daemon.dsp.stft import Stft, power_to_db
from aed_daemon.events.decision import Decision
from aed_daemon.frontend.noise_gate import MAX_CLOSED_INTERVALS, NoiseGateDetector
from aed_daemon.frontend.stft_buffer import StftBuffer
from aed_daemon.noise.stationary_estimator import StationaryEstimator
from aed_daemon.pipeline import process_recording
from aed_daemon.spatial.separation import Mixture
from tests.support.signals import (
    detect_events,
    detect_messages,
    generate_babble,
    generate_coloured_noise,
    generate_noise_burst,
    scale_to_level,
)

SAMPLE_RATE = 16_000
HOP_SAMPLES = SAMPLE_RATE // 100
ONSETS_S = [3.0, 7.5, 9.0, 13.0]


def render_scene(rng, levels_db=(-15, -15, -35, -15)):
    """16 s of a fan at -50 dB on one microphone, with a sound at each of ONSETS_S."""
    audio = scale_to_level(generate_coloured_noise(16, rng, 0.95, SAMPLE_RATE), -50)
    for onset_s, level_db in zip(ONSETS_S, levels_db, strict=True):
        burst = generate_noise_burst(0.3, rng, level_db, SAMPLE_RATE)
        audio[round(onset_s * SAMPLE_RATE) :][: len(burst)] += burst
    return audio


def detect_onsets(audio):
    events = detect_events(audio[:, None].astype(np.float32), Settings(), SAMPLE_RATE)
    return [round(event.onset, 1) for event in events]


def measure_levels_db(audio):
    return 10 * np.log10(np.square(audio).reshape(-1, HOP_SAMPLES).mean(axis=1))


def apply_gains(audio, gains):
    return audio * np.interp(np.arange(len(audio)) / HOP_SAMPLES, np.arange(len(gains)), gains)


def apply_gain_control(audio, recovery_db_per_s, initial_gain_db=0):
    gains_db = [initial_gain_db]
    for level_db in measure_levels_db(audio):
        gains_db.append(min(gains_db[-1] + recovery_db_per_s / 100, 0, -35 - level_db))
    return apply_gains(audio, 10 ** (np.array(gains_db) / 20))


def test_gain_tracking_does_not_depend_on_block_boundaries(rng):
    audio = apply_gain_control(render_scene(rng), 6)[:, None].astype(np.float32)
    whole, split = (
        list(process_recording(np.array_split(audio, count), SAMPLE_RATE, 1, Settings(), None))
        for count in (1, 331)
    )
    assert split == whole


@pytest.mark.parametrize("recovery_db_per_s", [2, 4, 6, 12])
@pytest.mark.parametrize("initial_gain_db", [0, -12])
def test_automatic_gain_control_adds_and_loses_no_event(rng, recovery_db_per_s, initial_gain_db):
    audio = apply_gain_control(render_scene(rng), recovery_db_per_s, initial_gain_db)
    assert detect_onsets(audio) == ONSETS_S


@pytest.mark.parametrize("buffer_samples", [512, 1024, 2048])
def test_clicks_at_buffer_boundaries_add_and_merge_no_event(rng, buffer_samples):
    audio = render_scene(rng)
    audio[buffer_samples::buffer_samples] += 0.03 * rng.uniform(
        -1, 1, (len(audio) - 1) // buffer_samples
    )
    assert detect_onsets(audio) == ONSETS_S


@pytest.mark.parametrize("fill_probability", [0.02, 0.1, 0.3])
def test_a_band_that_a_codec_fills_intermittently_adds_no_event(rng, fill_probability):
    audio = render_scene(rng)
    upper_band = np.convolve(
        audio, firwin(201, 5000, pass_zero=False, fs=SAMPLE_RATE, window="blackman"), "same"
    )
    is_filled = np.repeat(rng.random(len(audio) // HOP_SAMPLES // 4) < fill_probability, 4)
    assert detect_onsets(audio - apply_gains(upper_band, ~is_filled)) == ONSETS_S


@pytest.mark.parametrize("hold_s", [0.05, 0.4])
def test_a_noise_gate_loses_no_event_and_leaves_health_ok(rng, hold_s):
    audio = render_scene(rng)
    is_open = np.convolve(measure_levels_db(audio) > -40, np.ones(round(100 * hold_s))) > 0
    audio = apply_gains(audio, is_open)
    assert detect_onsets(audio) == ONSETS_S
    reports = detect_messages(audio[:, None].astype(np.float32), Settings(), SAMPLE_RATE, "health")
    assert {report.state for report in reports if report.stream_time > 4.5} == {"ok"}
    assert "noise gate" in reports[-1].reason


def test_a_noise_gate_does_not_explain_silence_after_lasting_noise_or_after_the_timeout():
    for signal_count, silence_count in ((40, 1), (2, MAX_CLOSED_INTERVALS)):
        gate = NoiseGateDetector()
        for is_silent in [True, False, True] + [False] * signal_count + [True] * silence_count:
            gate.add_interval(is_silent)
        assert not gate.is_present


@pytest.mark.parametrize("seed", range(3))
def test_speech_from_the_first_sample_has_its_true_level(seed):
    rng = np.random.default_rng(seed)
    speech = generate_babble(5, rng)
    vowel = np.resize(speech[2400:4800], 60_000)  # no pause in the warm-up
    speech = np.r_[vowel * np.linspace(1.5, 0.5, len(vowel)), speech].astype(np.float32)
    audio = speech + scale_to_level(rng.standard_normal(len(speech)), -60)
    event = max(detect_events(audio[:, None], Settings()), key=lambda e: e.offset - e.onset)
    assert (event.level_db, event.snr_db) == pytest.approx((-30, 30), abs=4)


def test_the_model_rises_to_the_minima_of_an_endless_event(rng):
    def generate_spectrum(level_db):
        audio = scale_to_level(rng.standard_normal((1, SAMPLE_RATE)), level_db)
        return Stft(SAMPLE_RATE).compute_spectrum(audio)

    estimator = StationaryEstimator(generate_spectrum(-60), np.arange(1))
    for _ in range(16):
        spectrum = generate_spectrum(-40)
        spectrum[:, 40:] *= 10
        estimator.raise_model(spectrum)
    assert power_to_db(estimator.model.psd.sum()) == pytest.approx(-40, abs=1)


@pytest.mark.parametrize(("tone_amplitude", "end_reason"), [(0, "ignored"), (0.01, "ended")])
def test_an_event_is_ignored_only_if_it_holds_no_sound(rng, tone_amplitude, end_reason):
    """The noise has fallen by 10 dB since its model was estimated."""
    noise = scale_to_level(rng.standard_normal((1, SAMPLE_RATE)), -40)
    tone = tone_amplitude * np.sin(np.arange(SAMPLE_RATE) * 2 * np.pi * 1000 / SAMPLE_RATE)
    buffer = StftBuffer(SAMPLE_RATE, 1)
    buffer.append_audio((noise * 0.316 + tone).astype(np.float32))
    model = NoiseModel.from_noise(buffer.stft.compute_spectrum(noise))
    mixture = Mixture(buffer.extract_segment(range(180), model, is_complete=True), noise[:, :0])
    decision = Decision(kind="event", id=1, onset_s=0, decided_s=1, mixture=mixture)
    event = analyze_segment(decision, None, Settings())
    assert event.end_reason == end_reason
    assert not tone_amplitude or event.level_db == pytest.approx(-43, abs=1)
