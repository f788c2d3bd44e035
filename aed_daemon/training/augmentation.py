"""Data augmentation: the variants that training derives from each example."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from aed_daemon.classification.conditions import EARLY, FAINT, FULL
from aed_daemon.datasets.example import Example, Recording
from aed_daemon.dsp.segment import Segment
from aed_daemon.training import transforms
from aed_daemon.training.synthetic_audio import RandomGenerator
from aed_daemon.training.transforms import TRAINING_STFT, MonoSignal

CLEAR_SNR_RANGE_DB, NOISY_SNR_RANGE_DB, SEPARATED_SNR_RANGE_DB = (18, 50), (-3, 18), (5, 30)
WEAK_SNR_RANGE_DB, FAINT_SNR_RANGE_DB = (-7, 5), (-16, -3)
# Signal-to-interference ratios: of a recording's background, and of what separation leaves.
BACKGROUND_SIR_RANGE_DB, RESIDUAL_SIR_RANGE_DB = (10, 40), (5, 20)
# Most examples are reverberant already, and adding a room to all of them lowered the accuracy.
REVERB_PROBABILITY = 0.35
# When the first update is due, and when it is due after a late onset.
FIRST_UPDATE_RANGE_S, SECOND_UPDATE_RANGE_S = (0.14, 0.2), (0.35, 0.7)
# Each example gets as many rounds of variants as fit in this much audio, within bounds.
AUDIO_BUDGET_S, ROUND_COUNT_RANGE = 750, (3, 6)
# Competing sources come from this many of the examples, and from synthetic speech and noise.
COMPETITOR_EXAMPLE_COUNT = 32

# Each variant, with the condition whose GMMs are trained on it.
VARIANT_CONDITIONS = {
    "clear": FULL, "noisy": FULL, "separated": FULL, "truncated": FULL,
    "weak": FAINT, "faint": FAINT, "first": EARLY, "second": EARLY,
}  # fmt: skip


def choose_round_count(examples: Sequence[Example]) -> int:
    seconds = sum(0.5 + example.audio.shape[1] / example.sample_rate for example in examples)
    return int(np.clip(AUDIO_BUDGET_S / seconds, *ROUND_COUNT_RANGE))


@dataclass(frozen=True)
class Augmenter:
    noises: Sequence[MonoSignal]
    competitors: Sequence[tuple[str | None, MonoSignal]]  # each with its class, if it has one
    rng: RandomGenerator

    @classmethod
    def from_examples(
        cls, examples: Sequence[Example], noise: Sequence[Recording], rng: RandomGenerator
    ) -> Self:
        noises = transforms.build_noise_bank(noise, rng)
        synthetic = (*transforms.generate_synthetic_talkers(), *noises[-6:])
        competitors: list[tuple[str | None, MonoSignal]] = [
            (None, example) for example in synthetic
        ]
        for index in rng.permutation(len(examples))[:COMPETITOR_EXAMPLE_COUNT].tolist():
            example = examples[index]
            looped = MonoSignal.from_loop(example.audio[0], example.sample_rate)
            competitors.append((example.label, looped))
        return cls(noises, competitors, rng)

    def augment_example(self, example: Example, round_count: int) -> Iterator[dict[str, Segment]]:
        """Yield each round's variants. In every third round, `clear` is the example itself."""
        original = example.to_segment()
        channels = self.rng.permutation(np.flatnonzero(original.active_channels))
        competitors = [signal for label, signal in self.competitors if label != example.label]
        for round_index in range(round_count):
            channel = channels[round_index % len(channels)]
            add_reverb = self.rng.random() < REVERB_PROBABILITY
            audio, noise_psd = example.audio[channel], original.noise_psd[channel]
            signal = transforms.perturb_audio(
                audio, example.sample_rate, noise_psd, add_reverb, self.rng
            )
            variants = dict(
                zip(VARIANT_CONDITIONS, self._generate_variants(signal, competitors), strict=True)
            )
            yield variants if round_index % 3 else variants | {"clear": original}

    def _generate_variants(
        self, signal: MonoSignal, competitors: Sequence[MonoSignal]
    ) -> list[Segment]:
        rng = self.rng

        def add_competitor(sir_range_db: tuple[float, float], is_masked: bool) -> MonoSignal:
            competitor = competitors[int(rng.integers(len(competitors)))]
            sir_db = rng.uniform(*sir_range_db)
            return transforms.add_interference(signal, competitor, sir_db, is_masked, rng)

        def add_noise(source: MonoSignal, snr_range_db: tuple[float, float]) -> list[MonoSignal]:
            return transforms.mix_with_noise(source, rng.uniform(*snr_range_db), self.noises, rng)

        recorded = add_competitor(BACKGROUND_SIR_RANGE_DB, is_masked=False)
        clear, clear_burst = add_noise(
            transforms.degrade_channel(recorded, rng), CLEAR_SNR_RANGE_DB
        )
        noisy, noisy_burst = add_noise(signal, NOISY_SNR_RANGE_DB)
        residual = add_competitor(RESIDUAL_SIR_RANGE_DB, is_masked=rng.random() < 1 / 3)
        _, separated_burst = add_noise(residual, SEPARATED_SNR_RANGE_DB)
        _, weak = add_noise(signal, WEAK_SNR_RANGE_DB)
        _, faint = add_noise(signal, FAINT_SNR_RANGE_DB)
        burst = (clear_burst, noisy_burst, noisy_burst, separated_burst)[rng.integers(4)]
        separated = transforms.truncate_randomly(separated_burst, 0.7, rng)
        truncated = transforms.truncate_randomly(burst, 0.25, rng)
        prefix_lengths = (
            TRAINING_STFT.count_frames(rng.uniform(*range_s))
            for range_s in (FIRST_UPDATE_RANGE_S, SECOND_UPDATE_RANGE_S)
        )
        return [
            *(
                variant.to_segment()
                for variant in (clear, noisy, separated, truncated, weak, faint)
            ),
            *(burst.slice_frames(0, stop).to_segment(is_complete=False) for stop in prefix_lengths),
        ]
