"""The baselines' training in noise, which neither paper has."""

from collections.abc import Iterator, Sequence

import numpy as np

from aed_daemon.dsp.segment import Segment
from aed_daemon.progress import track_progress
from aed_daemon.training.augmentation import Augmenter, choose_round_count
from aed_daemon.training.context import TrainingContext


def generate_noisy_segments(
    context: TrainingContext, variant_names: Sequence[str]
) -> Iterator[list[Segment]]:
    """For each example, these variants of each round. They have one channel."""
    rng, round_count = np.random.default_rng(context.seed), choose_round_count(context.examples)
    augmenter = Augmenter.from_examples(context.examples, context.noise, rng)
    for example in track_progress(context.examples, "Extracting features", context.progress):
        rounds = augmenter.augment_example(example, round_count)
        yield [variants[name] for variants in rounds for name in variant_names]
