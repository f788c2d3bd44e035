from pathlib import Path

import numpy as np
import pytest
import soxr
from hypothesis import given, settings
from hypothesis import strategies as st

from aed_daemon.dsp.clip_segmentation import build_clip_segment
from aed_daemon.legacy_formats.models.beamformers import beamform_segment
from aed_daemon.legacy_formats.models.descriptors import FEATURE_COUNT, compute_descriptors
from aed_daemon.legacy_formats.models.mel_spectrogram import MelSpectrogram, average_frame_pairs
from aed_daemon.simulation.synthesizers import SYNTHESIZERS
from tests.support.signals import (
    SAMPLE_RATE,
    add_source,
    generate_babble,
    generate_noise_burst,
    render_room_noise,
    scale_to_level,
)

REVISION_1 = np.load(Path(__file__).with_name("descriptors_revision_1.npy")).astype(float)
FEATURE_STD = REVISION_1.std(axis=0) + 0.02


def render_with_pre_roll(waveform, rng, fan_db=-46):
    """(channels, samples) of the sound, and of the second before it."""
    audio = render_room_noise(1 + len(waveform) / SAMPLE_RATE, rng, fan_db)
    add_source(audio, 1, waveform)
    return audio[SAMPLE_RATE:].T, audio[:SAMPLE_RATE].T


def measure_distance(first, second):
    """The RMS difference, in units of FEATURE_STD."""
    return np.sqrt(np.mean(np.square((first.vectors - second.vectors).mean(axis=0) / FEATURE_STD)))


def test_descriptors_are_gain_invariant(rng):
    audio, before = render_with_pre_roll(generate_babble(1, rng), rng)
    loud, soft = (
        compute_descriptors(build_clip_segment(audio * g, SAMPLE_RATE, before * g))
        for g in (4, 2**-9)
    )
    assert measure_distance(loud, soft) < 0.01
    assert loud.snr_db == pytest.approx(soft.snr_db, abs=0.01)


@pytest.mark.parametrize("sample_rate", [16_000, 44_100, 96_000])
def test_descriptors_are_sample_rate_invariant(sample_rate, rng):
    audio, before = render_with_pre_roll(scale_to_level(SYNTHESIZERS["spoon"](rng), -30), rng)
    other, other_before = render_with_pre_roll(scale_to_level(SYNTHESIZERS["cup"](rng), -30), rng)
    resampled, resampled_before = (
        soxr.resample(x.T, SAMPLE_RATE, sample_rate).T for x in (audio, before)
    )
    spoon = compute_descriptors(build_clip_segment(audio, SAMPLE_RATE, before))
    cup = compute_descriptors(build_clip_segment(other, SAMPLE_RATE, other_before))
    same = compute_descriptors(build_clip_segment(resampled, sample_rate, resampled_before))
    assert measure_distance(spoon, same) < 0.3 * measure_distance(spoon, cup)


@settings(max_examples=40)
@given(
    sample_rate=st.sampled_from([8_000, 11_025, 16_000, 48_000, 192_000]),
    samples=st.integers(1, 6_000),
    channels=st.integers(1, 4),
    level=st.sampled_from([0, 1e-7, 1, 30]),
    kind=st.sampled_from(["noise", "constant", "click", "twins"]),
    complete=st.booleans(),
)
def test_any_audio_gives_finite_numbers(sample_rate, samples, channels, level, kind, complete):
    audio = np.random.default_rng(samples).standard_normal((channels, samples), np.float32)
    if kind == "constant":
        audio[:] = 1
    elif kind == "click":
        audio[:, 1:] = 0
    elif kind == "twins":
        audio[:] = audio[0]
    segment = build_clip_segment(audio * level, sample_rate, is_complete=complete)
    vectors = compute_descriptors(segment).vectors
    assert vectors.shape[1] == FEATURE_COUNT
    assert np.isfinite(vectors.astype(np.float16)).all()
    assert np.isfinite(beamform_segment(segment)).all()


def test_pair_averaging_keeps_unpaired_last_frame():
    assert average_frame_pairs(np.array([[1.0, 3, 5, 7, 9]])).tolist() == [[2, 6, 9]]


def test_noise_nulling_raises_snr_and_preserves_spectrum(rng):
    waveform = generate_noise_burst(1, rng, -40)
    audio, before = render_with_pre_roll(waveform, rng)
    array = MelSpectrogram.from_segment(build_clip_segment(audio, SAMPLE_RATE, before))
    single = MelSpectrogram.from_segment(build_clip_segment(audio[:1], SAMPLE_RATE, before[:1]))
    quiet, silence = render_with_pre_roll(waveform, rng, fan_db=None)
    truth = MelSpectrogram.from_segment(build_clip_segment(quiet, SAMPLE_RATE, silence))
    assert array.median_snr_db > single.median_snr_db + 6
    measured, expected = (
        descriptors.average_over_time(descriptors.signal_power).mean(axis=0)
        for descriptors in (array, truth)
    )
    assert np.median(np.abs(10 * np.log10(measured / expected))) < 1.5


def test_beamformer_output_correlates_with_source(rng):
    waveform = generate_babble(1, rng, -46)
    audio, before = render_with_pre_roll(waveform, rng)
    expected = soxr.resample(waveform, SAMPLE_RATE, SAMPLE_RATE * 85 / 256)

    def measure_correlation(signal):
        best = np.abs(np.correlate(signal, expected[200:-200])).max()
        return best / np.linalg.norm(signal) / np.linalg.norm(expected)

    assert measure_correlation(soxr.resample(audio[0], SAMPLE_RATE, SAMPLE_RATE * 85 / 256)) < 0.8
    assert (
        measure_correlation(beamform_segment(build_clip_segment(audio, SAMPLE_RATE, before))) > 0.9
    )


def generate_fixed_segments():
    """Modulated tones and noise bursts over noise, from a stream that numpy keeps stable."""
    rng = np.random.RandomState(0)
    for index in range(8):
        times = np.arange(4_000 * (index + 1)) / 16_000
        pitch_hz = rng.uniform(100, 900) * (1 + 0.05 * np.sin(9 * times))
        tone = np.sin(2 * np.pi * np.cumsum(pitch_hz) / 16_000) ** 5
        source = tone + rng.uniform(0, 2) ** 3 * rng.standard_normal(len(times))
        source *= np.exp(-rng.uniform(1, 8) * (times * rng.uniform(1, 6) % 1))
        noise = 0.02 * rng.standard_normal((1 + index % 2, 8_000 + len(times)))
        audio, before = np.float32(source + noise[:, 8_000:]), np.float32(noise[:, :8_000])
        yield build_clip_segment(audio, 16_000, before, is_complete=index > 1)


def test_descriptors_match_revision_1():
    """Stored models depend on these values: a change needs a new revision beside this one."""
    actual = np.array(
        [compute_descriptors(segment).vectors[0] for segment in generate_fixed_segments()]
    )
    is_close = np.abs(actual - REVISION_1) < 0.05 * FEATURE_STD + 0.002 * np.abs(REVISION_1)
    assert is_close.mean() > 0.98
    assert is_close.mean(axis=0).min() > 0.7
