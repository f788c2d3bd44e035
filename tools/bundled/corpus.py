"""The clips that the projections and the bundled models are fitted on, and their features."""

import csv
import pickle
import re
import zlib
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import soundfile

from aed_daemon.classification.conditions import FULL
from aed_daemon.classification.extractors import SegmentFeatures
from aed_daemon.datasets.example import Example, Recording, extract_clip_examples
from aed_daemon.training import transforms
from aed_daemon.training.augmentation import VARIANT_CONDITIONS, Augmenter
from tools.bundled import generated_classes
from tools.bundled.audioset_classes import CLASSES

# The label of the corpus's unlabelled clips. Every negative's label starts with `_`.
UNLABELLED = "_unlabelled"
# Stationary recordings that are also mixed in as background noise.
NOISE_CLASSES = ("_rain", "_helicopter", "_sea_waves")
# Clips of one label and collection, beyond which they are subsampled.
MAX_CLIP_COUNTS = {UNLABELLED: 60, "_fan": 30, "_motor": 30}
MAX_NEGATIVE_COUNT, MAX_CLASS_COUNT = 12, 36
FOLD_COUNT = 3
# Of two overlapping sounds, and of their sum over the noise.
OVERLAP_SIR_RANGE_DB, OVERLAP_SNR_RANGE_DB = (-6, 6), (10, 40)
SPEECH_OVERLAP_PROBABILITY = 0.5


@dataclass(frozen=True)
class Clip:
    collection: str
    name: str
    fold: int  # from 0; clips of one source recording or speaker share it
    example: Example

    @property
    def label(self):
        return self.example.label


class Row(NamedTuple):
    clip_index: int
    features: SegmentFeatures
    other_label: str | None  # of a sound that overlaps the clip


def list_files(data_directory, corpus_directory):
    """Yield each file's collection, label, name, fold number and path."""
    for collection in ("office", "speech"):
        for path in sorted((data_directory / collection).rglob("*-*.*")):
            number = int(re.search(r"\d+", path.name)[0])  # the fold, or the speaker
            yield collection, path.parent.name, path.name, number, path
    with (corpus_directory / "manifest.csv").open() as manifest:
        for row in csv.DictReader(manifest):
            label, name = row["label"] or UNLABELLED, row["source_path"]
            label = label if label in CLASSES else f"_{label.lstrip('_')}"
            # Files whose names differ only in their numbers are takes of one recording.
            number = zlib.crc32(re.sub(r"(?<=\D)\d+(\.\w+)$|-\d+-\d+", "", name).encode())
            if row["collection"] in ("home", "esc10"):
                number = int(name[0])
            yield row["collection"], label, name, number, corpus_directory / row["path"]


def read_corpus(data_directory, corpus_directory):
    def make_clip(collection, label, name, number, audio, sample_rate):
        examples = extract_clip_examples(label, Recording(audio[None], sample_rate))
        example = max(examples, key=lambda each: each.audio.var())
        return Clip(collection, name, number % FOLD_COUNT, example)

    groups, clips = defaultdict(list), []
    for collection, label, *entry in list_files(data_directory, corpus_directory):
        groups[collection, label].append(entry)
    for (collection, label), entries in groups.items():
        default_limit = MAX_CLASS_COUNT if label in CLASSES else MAX_NEGATIVE_COUNT
        entries.sort(key=lambda entry: zlib.crc32(entry[0].encode()))
        for name, number, path in entries[: MAX_CLIP_COUNTS.get(label, default_limit)]:
            audio, sample_rate = soundfile.read(path, dtype="float32", always_2d=True)
            clips.append(make_clip(collection, label, name, number, audio[:, 0], sample_rate))
    for label, index, audio in generated_classes.generate_clips():
        source = f"{label}-{index}", index, audio, generated_classes.SAMPLE_RATE
        clips.append(make_clip("generated", label, *source))
    return clips


def mix_examples(first, second, noises, rng):
    """A segment in which `second` sounds throughout `first`, at a similar level."""
    noise_psd = first.to_segment().noise_psd[0]
    signal = transforms.perturb_audio(first.audio[0], first.sample_rate, noise_psd, False, rng)
    other = transforms.MonoSignal.from_loop(second.audio[0], second.sample_rate)
    sir_db, snr_db = rng.uniform(*OVERLAP_SIR_RANGE_DB), rng.uniform(*OVERLAP_SNR_RANGE_DB)
    mixture = transforms.add_interference(signal, other, sir_db, False, rng)
    return transforms.mix_with_noise(mixture, snr_db, noises, rng)[0].to_segment()


def extract_clip_features(clip, clips, noise, extractor, rng):
    """The features of each variant, with the label of the sound that overlaps it, if any."""
    examples = [each.example for each in clips]
    augmenter = Augmenter.from_examples(list(rng.choice(examples, 4)), [], rng)
    augmenter = Augmenter([*augmenter.noises, *noise], augmenter.competitors, rng)
    is_negative = clip.label not in CLASSES
    rows = [
        (extractor.extract_features(segment, VARIANT_CONDITIONS[name]), None)
        for variants in augmenter.augment_example(clip.example, 1 if is_negative else 2)
        for name, segment in variants.items()
    ]
    labels = ["speech"] if rng.random() < SPEECH_OVERLAP_PROBABILITY else CLASSES
    others = [each for each in examples if each.label in labels and each.label != clip.label]
    if others:
        other = rng.choice(others)
        segment = mix_examples(clip.example, other, augmenter.noises, rng)
        rows.append((extractor.extract_features(segment, FULL), other.label))
    return rows


def extract_corpus_features(clips, extractor, cache_directory):
    """The Rows of all clips, in order. A clip's file in `cache_directory` is reused."""
    noise = [
        transforms.MonoSignal.from_loop(clip.example.audio[0], clip.example.sample_rate)
        for clip in clips
        if clip.label in NOISE_CLASSES
    ]
    cache_directory.mkdir(parents=True, exist_ok=True)
    all_rows = []
    for index, clip in enumerate(clips):
        seed = zlib.crc32(f"{clip.collection}/{clip.name}".encode())
        if not (path := cache_directory / f"{extractor.name}-{seed:08x}.pickle").exists():
            # An overlapping sound is from the same fold, so that no fold leaks into another.
            same_fold = [each for each in clips if each.fold == clip.fold]
            rng = np.random.default_rng(seed)
            rows = extract_clip_features(clip, same_fold, noise, extractor, rng)
            path.write_bytes(pickle.dumps(rows))
        all_rows += [Row(index, *row) for row in pickle.loads(path.read_bytes())]
    return all_rows
