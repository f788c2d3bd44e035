"""Fits `bosf`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from aed_daemon.array_types import FloatArray, IntArray
from aed_daemon.baselines import bosf
from aed_daemon.baselines.bosf import (
    BACKGROUND_CLASS,
    PYRAMID_CELLS,
    WORDS_PER_CLASS,
    BosfClassifier,
)
from aed_daemon.baselines.cepstra import FEATURE_COUNT, CepstralFrames, compute_cepstra
from aed_daemon.baselines.diagonal_gmm import DiagonalGmmBank
from aed_daemon.classification.likelihoods import compute_posteriors
from aed_daemon.datasets.example import Example, Recording
from aed_daemon.datasets.label_alignment import MIN_BACKGROUND_S
from aed_daemon.dsp.stft import Stft, compute_power
from aed_daemon.progress import track_progress
from aed_daemon.training.baselines.diagonal_gmm import fit_gmm, sample_gmm
from aed_daemon.training.baselines.noisy_variants import generate_noisy_segments
from aed_daemon.training.context import FitResult, TrainingContext
from aed_daemon.training.temperature_scaling import fit_inverse_temperature

# The Nyquist frequency at 16 kHz, so that bandwidth cannot identify a class.
MAX_FREQUENCY_HZ = 8_000.0
# The floor on a word's standard deviation in each cepstral coefficient.
MIN_STD = np.full(FEATURE_COUNT, 1.0)
# Spectral slopes of the synthetic noise, from white (0) to Brownian (2).
NOISE_SLOPES = (0.0, 0.5, 1.0, 1.5, 2.0)
NOISE_S = 3.0
# Weights relative to equation 8's pseudocount of 1, which suits minutes of audio.
SEGMENT_WEIGHT, WINDOW_WEIGHT = 100, 20
# Monte Carlo samples per base word, to estimate its overlap with new words.
SAMPLES_PER_WORD = 200


@dataclass(frozen=True)
class CepstralExample:
    class_index: int  # BACKGROUND_CLASS, or 1 + the target
    feature_frames: CepstralFrames
    background: CepstralFrames | None = None  # the pre-roll


def fit_classifier(context: TrainingContext) -> FitResult:
    base = context.get_base_classifier(BosfClassifier)
    nyquist_hz = min(example.sample_rate / 2 for example in context.examples)
    max_frequency_hz = base.max_frequency_hz if base else min(MAX_FREQUENCY_HZ, nyquist_hz)
    sequences = [
        _extract_example(*pair, max_frequency_hz)
        for pair in zip(context.examples, context.targets, strict=True)
    ]
    noisy_frames = [
        [compute_cepstra(segment.power, segment.stft, max_frequency_hz) for segment in segments]
        for segments in generate_noisy_segments(context, ("noisy",))
    ]
    noises = [*context.noise, *([] if base else _generate_noise(context.seed))]
    noise_cepstra = [_extract_cepstra(noise, max_frequency_hz) for noise in noises]
    held_out = np.zeros((len(sequences), len(context.classes)))
    final_split = (np.arange(len(sequences)), np.arange(0))
    for train, test in track_progress(
        [*context.list_splits(), final_split], "Fitting", context.progress
    ):
        selected = [sequences[index] for index in train]
        background = [*noise_cepstra, *(example.background for example in selected)]
        selected += [CepstralExample(BACKGROUND_CLASS, frames) for frames in background if frames]
        selected += [
            CepstralExample(sequences[index].class_index, frames)
            for index in train
            for frames in noisy_frames[index]
        ]
        model = _fit_codebook(
            selected, 1 + len(context.classes), base, max_frequency_hz, context.seed, not len(test)
        )
        for index in test:
            by_channel = model.compute_segment_log_likelihoods(sequences[index].feature_frames)
            held_out[index] = by_channel.mean(axis=0)[1:]
    # The base model's calibration rests on more examples, so it is kept.
    inverse_temperature = (
        base.inverse_temperature if base else fit_inverse_temperature(held_out, context.targets)
    )
    return FitResult(
        replace(model, inverse_temperature=inverse_temperature).to_parameters(),
        compute_posteriors(inverse_temperature * held_out),
    )


def _extract_example(
    example: Example, target: IntArray, max_frequency_hz: float
) -> CepstralExample:
    segment, margin = example.to_segment(), None
    if example.background is not None:
        margin = _extract_cepstra(
            Recording(example.background[segment.active_channels], example.sample_rate),
            max_frequency_hz,
        )
    frames = compute_cepstra(segment.power[segment.active_channels], segment.stft, max_frequency_hz)
    return CepstralExample(1 + int(target), frames, margin)


def _extract_cepstra(recording: Recording, max_frequency_hz: float) -> CepstralFrames | None:
    stft = Stft(recording.sample_rate)
    if recording.audio.shape[1] < MIN_BACKGROUND_S * recording.sample_rate:
        return None
    return compute_cepstra(
        compute_power(stft.compute_spectrum(recording.audio)), stft, max_frequency_hz
    )


def _generate_noise(seed: int) -> list[Recording]:
    """Coloured noise for the background class, which clip data sets lack."""
    sample_rate = round(2 * MAX_FREQUENCY_HZ)
    white = np.fft.rfft(
        np.random.default_rng(seed).standard_normal((1, round(NOISE_S * sample_rate)))
    )
    hz = np.maximum(np.linspace(0, MAX_FREQUENCY_HZ, white.shape[1]), 100)
    return [
        Recording(np.fft.irfft(white * hz ** (-slope / 2)), sample_rate) for slope in NOISE_SLOPES
    ]


def _fit_codebook(
    sequences: Sequence[CepstralExample],
    class_count: int,
    base: BosfClassifier | None,
    max_frequency_hz: float,
    seed: int,
    is_final: bool,
) -> BosfClassifier:
    """Append words for each new class to those of `base`.

    Window counts are computed only if `is_final`: cross-validation scores whole segments.
    """
    rng = np.random.default_rng(seed)
    codebooks = [base.codebook] if base else []
    for class_index in range(len(base.codebook.weights) if base else 0, class_count):
        frames = [
            sequence.feature_frames.cepstra.reshape(-1, FEATURE_COUNT)
            for sequence in sequences
            if sequence.class_index == class_index
        ]
        codebooks.append(fit_gmm(np.concatenate(frames), WORDS_PER_CLASS, MIN_STD, rng))
    codebook = DiagonalGmmBank.concatenate_banks(codebooks, WORDS_PER_CLASS)
    counts = np.zeros((len(bosf.MODES), class_count, PYRAMID_CELLS * codebook.weights.size))
    if base:
        counts[:, : base.word_counts.shape[1]] = _transfer_word_counts(base, codebook, rng)
    for sequence in sequences:
        assignments = bosf.compute_soft_assignments(codebook, sequence.feature_frames.cepstra)
        histograms = bosf.compute_segment_histograms(assignments, sequence.feature_frames.power)
        counts[bosf.SEGMENT_MODE, sequence.class_index] += SEGMENT_WEIGHT * histograms.mean(axis=0)
        if is_final:
            padded = _pad_with_background(sequence, assignments, codebook)
            windows = bosf.compute_window_histograms(padded).mean(axis=0)
            counts[bosf.WINDOW_MODE, sequence.class_index] += WINDOW_WEIGHT * windows.sum(axis=0)
    return BosfClassifier(
        codebook, counts.astype(np.float32), max_frequency_hz, inverse_temperature=1.0
    )


def _pad_with_background(
    sequence: CepstralExample, assignments: FloatArray, codebook: DiagonalGmmBank
) -> FloatArray:
    """Add the background frames that a window centred on the example would cover."""
    context = assignments
    if sequence.background:
        context = bosf.compute_soft_assignments(codebook, sequence.background.cepstra)
    margin = context.take(range(-bosf.WINDOW_FEATURE_FRAMES // 2, 0), axis=1, mode="wrap")
    return np.concatenate((margin, assignments, margin), axis=1)


def _transfer_word_counts(
    base: BosfClassifier, codebook: DiagonalGmmBank, rng: np.random.Generator
) -> FloatArray:
    """Redistribute the counts of `base` over the enlarged `codebook`."""
    words = base.codebook.weights.size
    means = base.codebook.means.reshape(words, 1, 1, -1)
    variances = base.codebook.variances.reshape(words, 1, 1, -1)
    transfer = np.zeros((words, codebook.weights.size))
    for word in range(words):
        word_gmm = DiagonalGmmBank(np.ones((1, 1)), means[word], variances[word])
        samples = sample_gmm(word_gmm, SAMPLES_PER_WORD, rng)
        overlap = bosf.compute_soft_assignments(codebook, samples).mean(axis=0)[words:]
        transfer[word, words:], transfer[word, word] = overlap, max(1 - overlap.sum(), 0)
    counts: FloatArray = base.word_counts.reshape(-1, PYRAMID_CELLS, words) @ transfer
    return counts.reshape(*base.word_counts.shape[:2], -1)
