"""Fits `tmed-gmm`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from aed_daemon.array_types import FloatArray
from aed_daemon.baselines.diagonal_gmm import DiagonalGmmBank
from aed_daemon.baselines.tmed_gmm import (
    DURATION_CLASSES,
    IMPULSIVE,
    SUSTAINED,
    UNFINISHED,
    TmedGmmClassifier,
    TmedObservation,
    extract_observation,
)
from aed_daemon.classification.likelihoods import compute_posteriors
from aed_daemon.config.schema import MAX_MICROPHONES
from aed_daemon.datasets.example import Example
from aed_daemon.dsp.clip_segmentation import build_clip_segment
from aed_daemon.dsp.segment import MAX_IMPULSIVE_S, Segment
from aed_daemon.dsp.stft import hz_to_bin
from aed_daemon.events.parameters import EVENTS
from aed_daemon.features import tmed
from aed_daemon.progress import track_progress
from aed_daemon.training.baselines.diagonal_gmm import fit_gmm, sample_gmm
from aed_daemon.training.baselines.noisy_variants import generate_noisy_segments
from aed_daemon.training.context import FitResult, TrainingContext
from aed_daemon.training.temperature_scaling import fit_inverse_temperature

# The paper's sizes, for 90 examples a class. At most one component per segment is used.
COMPONENT_COUNTS = {IMPULSIVE: 6, SUSTAINED: 10, UNFINISHED: 6}
# The variance floor, as a fraction of each feature's pooled standard deviation.
MIN_STD_FRACTION = 0.2
# The band of the noisy variants, which every sample rate from 16 kHz has.
BIN_COUNT = hz_to_bin(7_700)
EMPTY_GMM = DiagonalGmmBank(np.zeros((1, 1)), *np.ones((2, 1, 1, tmed.FEATURE_COUNT)))


def fit_classifier(context: TrainingContext) -> FitResult:
    base = context.get_base_classifier(TmedGmmClassifier)
    bin_count = base.bin_count if base else BIN_COUNT
    features = [
        [extract_observation(segment, bin_count) for segment in (*_list_segments(example), *noisy)]
        for example, noisy in zip(
            context.examples, generate_noisy_segments(context, ("noisy", "first")), strict=True
        )
    ]
    held_out = np.zeros((len(features), len(context.classes)))
    pooled = (np.arange(len(features)), np.arange(0))
    for train, test in track_progress(
        [*context.list_splits(), pooled], "Fitting", context.progress
    ):
        observations = [
            (int(context.targets[index]), feature) for index in train for feature in features[index]
        ]
        # Cross-validation fits only the first channel's GMMs, to save time.
        model = _fit_gmms(context, observations, bin_count, 1 if len(test) else MAX_MICROPHONES)
        for index in test:
            held_out[index] = model.compute_log_likelihoods(features[index][0])
    # The base model's calibration rests on more examples, so it is kept.
    inverse_temperature = (
        base.inverse_temperature if base else fit_inverse_temperature(held_out, context.targets)
    )
    return FitResult(
        replace(model, inverse_temperature=inverse_temperature).to_parameters(),
        compute_posteriors(inverse_temperature * held_out),
    )


def _list_segments(example: Example) -> list[Segment]:
    """The complete example, then its prefix at each early update."""
    lengths = [round(s * example.sample_rate) for s in EVENTS.update_times_s if s < MAX_IMPULSIVE_S]
    prefixes = [
        build_clip_segment(
            example.audio[:, :length], example.sample_rate, example.background, is_complete=False
        )
        for length in lengths
    ]
    return [example.to_segment(), *prefixes]


def _fit_gmms(
    context: TrainingContext,
    observations: Sequence[tuple[int, TmedObservation]],
    bin_count: int | None,
    max_channel_count: int,
) -> TmedGmmClassifier:
    rng, base = np.random.default_rng(context.seed), context.get_base_classifier(TmedGmmClassifier)
    base_counts = np.zeros((len(context.classes), len(DURATION_CLASSES)), int)
    if base:
        base_counts[: len(base.example_counts)], min_std = base.example_counts, base.min_std
    else:
        pooled = np.concatenate(
            [
                observation.vectors
                for _, observation in observations
                if observation.duration_class != UNFINISHED
            ]
        )
        min_std = MIN_STD_FRACTION * pooled.std(axis=(0, 1)) + 1e-3
    groups: dict[tuple[int, int], list[FloatArray]] = {}
    for target, observation in observations:
        # An inactive channel is trained on an active channel's vectors.
        is_active = observation.active_channels
        channel_map = np.where(is_active, np.arange(len(is_active)), is_active.argmax())
        groups.setdefault((target, observation.duration_class), []).append(
            observation.vectors[channel_map]
        )
    counts = base_counts.copy()
    for (target, duration_class), group in groups.items():
        counts[target, duration_class] += len(group)

    def fit_class_gmm(channel: int, target: int, duration_class: int) -> DiagonalGmmBank:
        vectors = [
            vectors[channel % len(vectors)] for vectors in groups.get((target, duration_class), ())
        ]
        base_gmm = EMPTY_GMM
        if base and base_counts[target, duration_class]:
            index = target * len(DURATION_CLASSES) + duration_class
            base_gmm = base.channel_gmms[channel % len(base.channel_gmms)][index : index + 1]
        if not vectors:
            return base_gmm
        if base_gmm is not EMPTY_GMM:
            sample_count = min(base_counts[target, duration_class], 1_000) * tmed.VECTORS_PER_EVENT
            vectors.append(sample_gmm(base_gmm, sample_count, rng))
        components = min(COMPONENT_COUNTS[duration_class], counts[target, duration_class])
        return fit_gmm(np.concatenate(vectors), components, min_std, rng)

    channels = max(
        [
            len(base.channel_gmms) if base else 1,
            *(len(observation.vectors) for _, observation in observations),
        ]
    )
    banks = [
        DiagonalGmmBank.concatenate_banks(
            [fit_class_gmm(channel, *key) for key in np.ndindex(counts.shape)]
        )
        for channel in range(min(channels, max_channel_count))
    ]
    return TmedGmmClassifier(banks, counts, min_std, 1.0, bin_count)
