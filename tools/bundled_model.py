"""Fit the bundled models, their reference features and any projection that is missing.

See docs/bundled-models.md. Run it as `python -m tools.bundled_model`.
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np

from aed_daemon.classification.conditions import FULL, SUSTAINED
from aed_daemon.classification.extractors import NetworkExtractor
from aed_daemon.classification.fused import BUNDLED, MIN_CONFIDENCE, FusedClassifier
from aed_daemon.classification.model import BUNDLED_MODELS, Model
from aed_daemon.features.networks import DATA_DIRECTORY, load_efficientat, load_student_network
from tools.bundled import corpus, models, projections
from tools.bundled.audioset_classes import CLASSES, make_masks

CLASSIFIER_NAMES = {"bundled": "fused", "bundled-pretrained": "pretrained"}
# The classes that each model lacks, because its network does not recognize them well enough.
OMITTED_CLASSES = {
    "bundled": ("scream",),
    "bundled-pretrained": (),
}
# Added to a class's logit. They were chosen on real recordings of homes and of fans.
LOGIT_OFFSETS = {
    "bundled": {
        "blender": 1.5, "cat": 1.5, "dishes": 2.5, "dog": 1.5, "frying": 1.5, "shaver": 2.5,
        "speech": 1, "toilet_flush": -2.5, "water": 1.5,
    },
    "bundled-pretrained": {
        "blender": 1, "dishes": 2, "frying": 1.5, "speech": 1, "toilet_flush": -2.5,
        "washing_machine": -1,
    },
}  # fmt: skip


def write_model(name, clips, rows, extractor):
    projection_path = DATA_DIRECTORY / f"projection-{extractor.name}.npz"
    if not projection_path.exists():
        projections.write_projection(projection_path, clips, rows)
    classes = [each for each in CLASSES if each not in OMITTED_CLASSES[name]]
    counts = Counter(clip.label for clip in clips)
    names = [*classes, *sorted(counts.keys() - set(classes))]
    masks = make_masks(load_efficientat(None).class_names, classes)
    corpora = models.score_corpus(clips, rows, names, masks, extractor)
    stage, shares = models.fit_stage(corpora, classes, masks, LOGIT_OFFSETS[name])
    reference_path = DATA_DIRECTORY / f"reference-{extractor.name}.npz"
    models.write_reference(reference_path, corpora, shares, names)
    parameters = FusedClassifier(extractor, {BUNDLED: stage}, len(classes)).to_parameters()
    example_counts = {label: counts[label] for label in classes}
    Model(CLASSIFIER_NAMES[name], example_counts, parameters).save(BUNDLED_MODELS[name])

    table = corpora[SUSTAINED].data.table
    _, originals = np.unique(table.example_ids, return_index=True)
    originals = originals[[clip.collection == "home" for clip in clips]]
    title = f"{name}, cross-validated on ESC-50's home classes"
    models.print_results(title, shares[FULL][originals], table.targets[originals])
    for target in np.unique(table.targets[table.targets < len(classes)]):
        recall = np.mean(shares[FULL][table.targets == target, target] >= MIN_CONFIDENCE)
        print(f"  {classes[target]}, all variants: {recall:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds office/ and speech/")
    parser.add_argument("corpus", type=Path, help="from tools.bundled.public_corpus")
    parser.add_argument("cache", type=Path, help="a directory for the features, which are reused")
    parser.add_argument("--models", nargs="+", choices=CLASSIFIER_NAMES, default=CLASSIFIER_NAMES)
    args = parser.parse_args()
    clips = corpus.read_corpus(args.data, args.corpus)
    for name in args.models:
        network = load_student_network() if name == "bundled" else load_efficientat(None)
        extractor = NetworkExtractor(network)
        rows = corpus.extract_corpus_features(clips, extractor, args.cache)
        write_model(name, clips, rows, extractor)


if __name__ == "__main__":
    main()
