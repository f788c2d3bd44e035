import numpy as np
import pytest

from aed_daemon.features.log_mel import compute_log_mel
from aed_daemon.features.networks import load_efficientat, load_student_network
from tests.support.networks import EFFICIENTAT_PATH, needs_efficientat


@pytest.fixture(params=["student", pytest.param("efficientat", marks=needs_efficientat)])
def network(request):
    is_student = request.param == "student"
    return load_student_network() if is_student else load_efficientat(EFFICIENTAT_PATH)


@pytest.mark.parametrize("sample_count", [170, 5_120, 20_000, 96_000])
def test_outputs_are_invariant_to_gain_at_any_duration(network, sample_count, rng):
    waveform = rng.standard_normal(sample_count, np.float32)
    loud, soft = (network.embed_waveform(gain * waveform) for gain in (1.0, 1e-4))
    assert loud.embedding.std() > 0.1
    assert soft.embedding == pytest.approx(loud.embedding, abs=0.01)
    assert soft.audioset_logits == pytest.approx(loud.audioset_logits, abs=0.01)


def test_one_pass_equals_a_pass_over_the_repeated_input(network, rng):
    waveform = rng.standard_normal(10_240) * np.linspace(0, 0.1, 10_240)
    log_mel = compute_log_mel(waveform, network.band_count, network.max_frequency_hz)
    once, repeated = (
        network.mobilenet.compute_feature_maps(np.tile(log_mel, (count, 1)))[-1].mean(axis=(0, 1))
        for count in (1, 3)
    )
    assert once == pytest.approx(repeated, abs=1e-3)


@needs_efficientat
def test_efficientat_names_a_pure_tone():
    network = load_efficientat(EFFICIENTAT_PATH)
    tone = np.sin(2 * np.pi * 440 * np.arange(51_200) / 16_000, dtype=np.float32)
    assert network.class_names[network.embed_waveform(tone).audioset_logits.argmax()] == "Sine wave"
