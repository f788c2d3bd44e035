import numpy as np
import pytest

from aed_daemon.classification.extractors import NetworkExtractor
from aed_daemon.datasets.example import Example
from aed_daemon.features.networks import load_student_network
from aed_daemon.training import transforms
from aed_daemon.training.augmentation import VARIANT_CONDITIONS, Augmenter
from aed_daemon.training.transforms import HOP_SAMPLES, MonoSignal


@pytest.fixture
def signal(rng):
    return MonoSignal.from_loop(rng.standard_normal(20_000)).slice_frames(0, 200)


def test_inverse_stft_reconstructs_the_audio(signal):
    inner = slice(HOP_SAMPLES, -HOP_SAMPLES)
    audio = MonoSignal.from_spectrum(signal.spectrum, signal.noise_psd).audio
    assert audio.shape == signal.audio.shape
    assert np.std(audio[inner] - signal.audio[inner]) < 0.15  # the STFT removes DC


@pytest.mark.parametrize("sir_db", [5, 20])
def test_interference_has_the_requested_ratio(signal, sir_db, rng):
    talker = transforms.generate_synthetic_talkers()[0]
    mixture = transforms.add_interference(signal, talker, sir_db, False, rng)
    ratio = np.linalg.norm(signal.spectrum) / np.linalg.norm(mixture.spectrum - signal.spectrum)
    assert 20 * np.log10(ratio) == pytest.approx(sir_db, abs=0.01)


def test_channel_degradation_changes_the_spectrum_and_keeps_the_power(signal, rng):
    for _ in range(10):
        spectrum = transforms.degrade_channel(signal, rng).spectrum
        assert np.linalg.norm(spectrum) == pytest.approx(np.linalg.norm(signal.spectrum), rel=0.02)
        assert np.linalg.norm(spectrum - signal.spectrum) > 0.1 * np.linalg.norm(spectrum)


@pytest.mark.parametrize("sample_count", [1, 300, 96_000])
@pytest.mark.parametrize("level", [0, 0.1])
def test_any_example_gives_finite_variants(sample_count, level, rng):
    audio = level * rng.standard_normal((1, sample_count), np.float32)
    examples = [Example(label, audio, 16_000) for label in "ab"]
    rounds = list(Augmenter.from_examples(examples, (), rng).augment_example(examples[0], 3))
    assert [tuple(variants) for variants in rounds] == [tuple(VARIANT_CONDITIONS)] * 3
    extractor = NetworkExtractor(load_student_network())
    for segment in (segment for variants in rounds[:2] for segment in variants.values()):
        features = extractor.extract_features(segment)
        assert np.isfinite([*features.embedding, features.snr_db]).all()
