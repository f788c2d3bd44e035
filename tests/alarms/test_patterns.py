"""Which simulated sounds are alarms."""

import numpy as np
import pytest
from scipy.signal import oaconvolve

from aed_daemon.alarms.stage import find_clip_alarm
from aed_daemon.classification.model import load_model
from aed_daemon.config.schema import ClassifierSettings
from aed_daemon.datasets.example import Recording, classify_clip
from aed_daemon.simulation.alarms import CADENCES_S, synthesize_keyed_tone
from tests.support.signals import generate_babble, generate_coloured_noise, scale_to_level

SAMPLE_RATE = 16_000
FAN_DB = -46
EXPECTED_LABELS = dict.fromkeys(CADENCES_S, "smoke_alarm") | {"four_pulse": "co_alarm"}


def render_tone(cadence_s, frequency_hz=3150, snr_db=0, seconds=8, sample_rate=SAMPLE_RATE):
    tone = synthesize_keyed_tone(cadence_s, seconds, frequency_hz, sample_rate)
    return tone * 10 ** ((FAN_DB + snr_db) / 20)


def find_alarm_over_fan(waveform, sample_rate=SAMPLE_RATE, seed=0):
    seconds, rng = len(waveform) / sample_rate, np.random.default_rng(seed)
    fan = scale_to_level(generate_coloured_noise(seconds, rng, sample_rate=sample_rate), FAN_DB)
    return find_clip_alarm((waveform + fan)[None].astype(np.float32), sample_rate)


def add_reverberation(waveform, rt60_s, seed=0):
    times_s = np.arange(round(rt60_s * SAMPLE_RATE)) / SAMPLE_RATE
    response = np.random.default_rng(seed).standard_normal(len(times_s)) * 1000 ** (
        -times_s / rt60_s
    )
    response /= np.linalg.norm(response)
    response[0] = 1
    reverberant = oaconvolve(waveform, response)[: len(waveform)]
    return reverberant * waveform.std() / reverberant.std()


@pytest.mark.parametrize("name", CADENCES_S)
@pytest.mark.parametrize("seed", range(8))
def test_alarm_within_its_tolerances_is_recognized_in_8_s_at_0_db(name, seed):
    rng = np.random.default_rng(seed)
    cadence_s = np.array(CADENCES_S[name]) * rng.uniform(0.91, 1.09)
    cadence_s[-1] = CADENCES_S[name][-1] * rng.uniform(0.91, 1.09)
    sample_rate = int(rng.choice([8000, 16_000, 44_100]))
    tone = render_tone(cadence_s, rng.uniform(2800, 3500), sample_rate=sample_rate)
    assert find_alarm_over_fan(tone, sample_rate, seed) == EXPECTED_LABELS[name]


@pytest.mark.parametrize("name", CADENCES_S)
def test_alarm_is_recognized_under_speech_in_a_reverberant_room(name):
    speech = generate_babble(8, np.random.default_rng(1), FAN_DB + 6)[::3]
    tone = add_reverberation(render_tone(CADENCES_S[name]), 0.5)
    assert find_alarm_over_fan(tone + speech) == EXPECTED_LABELS[name]


@pytest.mark.parametrize("phase_s", np.arange(0.1, 4, 0.5))
@pytest.mark.parametrize("frequency_hz", [520, 3150])
def test_three_pulse_pattern_is_recognized_from_any_phase(phase_s, frequency_hz):
    tone = render_tone(CADENCES_S["three_pulse"], frequency_hz, 6, seconds=phase_s + 8)
    assert find_alarm_over_fan(tone[-8 * SAMPLE_RATE :]) == "smoke_alarm"


OTHER_SOUNDS = {
    "microwave, three beeps": ((0.5, 0.5, 0.5, 0.5, 0.5, 60), 2050, 20),
    "microwave, five beeps": ((0.5, 0.5) * 4 + (0.5, 60), 3100, 20),
    "microwave, long beep": ((3, 60), 3100, 20),
    "reversing beeper": ((0.5, 0.5), 3100, 20),
    "alarm clock": ((0.0625,) * 7 + (0.5625,), 3100, 20),
    "kitchen timer": ((0.1,) * 7 + (1.3,), 3100, 20),
    "rapid timer at 4 kHz": ((0.1, 0.1), 4000, 20),
    "telephone": ((2, 4), 3000, 20),
    "telephone, double ring": ((0.4, 0.2, 0.4, 2), 3000, 20),
    "telephone, trill": ((0.05,) * 19 + (4.55,), 3000, 20),
    "telephone, short ring": ((0.7, 5), 3000, 20),
    "low battery chirp": ((0.01, 5), 3200, 30),
    "fan whine": ((1, 0), 3100, -8),
    "test tone": ((1, 0), 1000, 20),
    "mains hum": ((1, 0), 100, 20),
}


@pytest.mark.parametrize("name", OTHER_SOUNDS)
@pytest.mark.parametrize("rt60_s", [0.01, 0.6])
def test_other_tones_are_no_alarms(name, rt60_s):
    tone = np.pad(render_tone(*OTHER_SOUNDS[name], seconds=16), (2 * SAMPLE_RATE, 0))
    assert find_alarm_over_fan(add_reverberation(tone, rt60_s)) is None


@pytest.mark.parametrize("name", CADENCES_S)
def test_unsteady_frequency_is_no_alarm(name):
    """Like a bird or a kettle."""
    tone = 0.05 * synthesize_keyed_tone(CADENCES_S[name], 16, 3150, SAMPLE_RATE)
    times_s = np.arange(len(tone)) / SAMPLE_RATE
    warped = np.interp(times_s + 0.0008 * np.sin(2 * np.pi * 4.3 * times_s), times_s, tone)
    assert find_alarm_over_fan(warped) is None


def test_digital_silence_is_no_alarm():
    assert find_clip_alarm(np.zeros((2, 9 * SAMPLE_RATE), np.float32), SAMPLE_RATE) is None


def test_clip_classification_uses_the_patterns_and_their_thresholds():
    clip = Recording(render_tone(CADENCES_S["four_pulse"], snr_db=20)[None], SAMPLE_RATE)
    model, strict = load_model(None), ClassifierSettings(thresholds={"co_alarm": 1})
    assert classify_clip(clip, model, ClassifierSettings()).label == "co_alarm"
    assert classify_clip(clip, model, strict).label != "co_alarm"


@pytest.mark.parametrize("name", CADENCES_S)
def test_alarm_is_recognized_at_the_frequency_of_a_known_whine(name):
    whine = render_tone((1, 0), 3130, -14, seconds=15)
    tone = np.pad(render_tone(CADENCES_S[name]), (7 * SAMPLE_RATE, 0))
    assert find_alarm_over_fan(whine + tone) == EXPECTED_LABELS[name]
