"""Which simulated sounds are alarms."""

import numpy as np
import pytest
from scipy.signal import oaconvolve

from aed_daemon.alarms.observation import CLEAR_LOG_ODDS
from aed_daemon.alarms.stage import find_clip_alarms
from aed_daemon.classification.model import load_model
from aed_daemon.config.schema import ClassifierSettings
from aed_daemon.datasets.example import Recording, classify_clip
from aed_daemon.simulation.alarms import (
    ALARM_KINDS,
    CADENCES_S,
    synthesize_alarm,
    synthesize_kettle,
    synthesize_keyed_tone,
    synthesize_tune,
)
from tests.support.signals import generate_babble, generate_coloured_noise, scale_to_level

SAMPLE_RATE = 16_000
FAN_DB = -46
EXPECTED_LABELS = dict.fromkeys(CADENCES_S, "smoke_alarm") | {"four_pulse": "co_alarm"}


def render_tone(cadence_s, frequency_hz=3150, snr_db=0, seconds=8, sample_rate=SAMPLE_RATE):
    tone = synthesize_keyed_tone(cadence_s, seconds, frequency_hz, sample_rate)
    return tone * 10 ** ((FAN_DB + snr_db) / 20)


def add_fan(waveform, sample_rate=SAMPLE_RATE, seed=0):
    seconds, rng = len(waveform) / sample_rate, np.random.default_rng(seed)
    fan = scale_to_level(generate_coloured_noise(seconds, rng, sample_rate=sample_rate), FAN_DB)
    return (waveform + fan)[None].astype(np.float32)


def find_alarm_over_fan(waveform, sample_rate=SAMPLE_RATE, seed=0, min_log_odds=0):
    """The first label that the patterns alone give."""
    alarms = find_clip_alarms(add_fan(waveform, sample_rate, seed), sample_rate)
    return next((alarm.label for alarm, _ in alarms if alarm.log_odds > min_log_odds), None)


def classify_over_fan(waveform, seed=0):
    clip = Recording(add_fan(waveform, seed=seed), SAMPLE_RATE)
    return classify_clip(clip, load_model(None), ClassifierSettings())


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
    "chirps every 5 s": ((0.05, 5), 3200, 30),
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
    """Like a bird."""
    tone = 0.05 * synthesize_keyed_tone(CADENCES_S[name], 16, 3150, SAMPLE_RATE)
    times_s = np.arange(len(tone)) / SAMPLE_RATE
    offsets_s = np.random.default_rng(0).normal(0, 0.001, 16 * 15)
    warped = np.interp(times_s + np.interp(times_s * 15, range(16 * 15), offsets_s), times_s, tone)
    assert find_alarm_over_fan(warped) is None


@pytest.mark.parametrize("kind", ALARM_KINDS)
def test_alarm_of_any_pitch_and_tempo_is_probable_in_a_reverberant_room(kind):
    """One microphone in a standing wave's node may miss one of the five."""
    labels = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        alarm = 0.05 * synthesize_alarm(kind, 12, SAMPLE_RATE, rng)
        alarm = add_reverberation(alarm, rng.uniform(0.2, 0.8), seed)
        labels.append(classify_over_fan(alarm, seed).label)
    assert labels.count(ALARM_KINDS[kind]) >= 4


@pytest.mark.parametrize("kind", ["three pulses", "rapid pulses", "four pulses"])
@pytest.mark.parametrize("seed", range(2))
def test_music_does_not_veto_a_horn(kind, seed):
    rng = np.random.default_rng(seed)
    alarm, tune = (
        synthesize_alarm(kind, 10, SAMPLE_RATE, rng),
        synthesize_tune(10, SAMPLE_RATE, rng),
    )
    assert classify_over_fan(0.05 * (alarm + tune)).label == ALARM_KINDS[kind]


@pytest.mark.parametrize("synthesize_sound", [synthesize_tune, synthesize_kettle])
@pytest.mark.parametrize("seed", range(12))
def test_tunes_and_kettles_are_no_alarms(synthesize_sound, seed):
    sound = 0.05 * synthesize_sound(11, SAMPLE_RATE, np.random.default_rng(seed))
    sound = np.pad(add_reverberation(sound, 0.4, seed), (seed % 2 * SAMPLE_RATE, 0))
    assert classify_over_fan(sound).label not in ALARM_KINDS.values()


@pytest.mark.parametrize("onset_s", [0, 0.3, 0.6, 0.9])
def test_drifting_horn_that_starts_with_the_stream_is_recognized(onset_s):
    tone = 0.05 * synthesize_keyed_tone((1, 0), 8, 3150, SAMPLE_RATE, drift_hz=6)
    assert find_alarm_over_fan(np.pad(tone, (round(onset_s * SAMPLE_RATE), 0))) == "smoke_alarm"


def test_dominance_makes_a_low_pattern_clear():
    for snr_db, expected in (0, None), (20, "smoke_alarm"):
        tone = render_tone(CADENCES_S["three_pulse"], 520, snr_db)
        assert find_alarm_over_fan(tone, min_log_odds=CLEAR_LOG_ODDS) == expected


@pytest.mark.parametrize(
    ("cadence_s", "seconds", "expected"),
    [
        ((0.04, 30), 63, "low_battery_chirp"),
        ((0.15, 21), 45, "low_battery_chirp"),
        ((0.04, 30), 55, None),  # two chirps show no regularity
        ((0.04, 20, 0.04, 23, 0.04, 18), 64, None),
        ((0.1, 0.9, 0.1, 19), 64, None),  # a watch's double beep
        ((0.1,) * 7 + (59,), 63, "co_alarm"),
        ((0.1,) * 7 + (25,), 55, None),
        ((0.1,) * 7 + (1.3,) + (0.1,) * 7 + (55,), 64, None),  # a timer that snoozes
    ],
)
def test_bursts_are_known_by_their_intervals(cadence_s, seconds, expected):
    tone = add_reverberation(render_tone(cadence_s, 3200, 20, seconds), 0.4)
    assert find_alarm_over_fan(np.pad(tone, (SAMPLE_RATE, 0))) == expected


def test_digital_silence_is_no_alarm():
    assert not list(find_clip_alarms(np.zeros((2, 9 * SAMPLE_RATE), np.float32), SAMPLE_RATE))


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
