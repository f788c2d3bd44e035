"""Collect the distillation corpus: mono 16 kHz WAV files and `manifest.csv`.

python -m tools.bundled.public_corpus DATA_DIRECTORY CLONES_DIRECTORY CORPUS_DIRECTORY

DATA_DIRECTORY holds `home` and `esc10`. `office` and `speech` are left out, so that they can
measure users' own classes. Repositories that CLONES_DIRECTORY lacks are cloned into it.
"""

import argparse
import csv
import io
import re
from pathlib import Path

import numpy as np
import soundfile
import soxr

from tools.bundled.audio_sources import SOURCES, Repository, read_esc50_freesound_ids

SAMPLE_RATE, MIN_CLIP_S = 16_000, 0.1
MANIFEST_COLUMNS = (
    "path",
    "collection",
    "label",
    "repository",
    "source_path",
    "author",
    "licence",
    "url",
)
PERMITTED_LICENCE = re.compile(r"(CC[- ]?0|CC[- ]BY|Public Domain)([- ]\d\.\d)?", re.IGNORECASE)
# Alarms and two pieces of music are test data. The arcade pack holds only synthesized effects.
EXCLUDED_PATH = re.compile(r"alarm|smoke|sugar.?plum|vibe.?ace|RetroArcade", re.IGNORECASE)
COLLECTION_LABELS = {"freepd": "music", "librispeech": "speech", "fleurs": "speech"}
# Patterns for the publishers' file paths. The first match gives the label.
LABEL_PATTERNS = {
    "microwave": r"Microwave\.wav|microwave_loop",
    "water": r"Sink and Faucet|loop_water|stream\.ogg",
    "_fan": r"Fans and Drones/(?!.*Outside)|ceilingfan|server_fans|Under An Air Vent",
    "dishes": r"dishes_|/pot_\d|Silverware|Ceramic Bowl|Glass Glasses|potsandpans|impactPlate_l",
    "blender": r"blender",
    "frying": r"sizzle",
    "scream": r"male_?scream|/scream_\d",
    "thud": r"Thud|Thunk|Thonk|Thump|impactSoft_heavy|body_?fall",
    "beep": r"beep",
    "doorbell": r"doorbell",
    "cat": r"Cat Meows|cat_meow",
    "dog": r"dog_bark|puppy_bark|angerdog",
}


def decode_excerpt(content, duration_s):
    """The middle `duration_s` seconds, peak-normalized and without trailing silence."""
    with soundfile.SoundFile(io.BytesIO(content)) as file:
        frame_count = duration_s * file.samplerate
        file.seek(max(file.frames - frame_count, 0) // 2)
        audio = file.read(frame_count, "float32", always_2d=True).mean(axis=1)
        audio = soxr.resample(audio, file.samplerate, SAMPLE_RATE)
    audio *= 0.9 / np.abs(audio).max(initial=1e-6)
    return audio[: np.flatnonzero(np.abs(audio) > 1e-3).max(initial=0)]


def find_label(collection, path):
    labels = (name for name, pattern in LABEL_PATTERNS.items() if re.search(pattern, path))
    return COLLECTION_LABELS.get(collection) or next(labels, "")


def read_repository_clips(clones_directory):
    excluded_ids = read_esc50_freesound_ids(clones_directory)
    for collection, (name, commit, read_credits, duration_s) in SOURCES.items():
        repository = Repository(name, commit, clones_directory)
        paths = set(repository.list_audio_paths())
        for path, credit in {credit.path: credit for credit in read_credits(repository)}.items():
            if (
                path in paths
                and PERMITTED_LICENCE.fullmatch(credit.licence)
                and not EXCLUDED_PATH.search(path)
                and excluded_ids.isdisjoint(re.findall(r"/(\d+)", credit.url))
            ):
                try:
                    audio = decode_excerpt(repository.read_bytes(path), duration_s)
                except soundfile.LibsndfileError as error:
                    print(f"Skipped {name}:{path}: {error.error_string}")
                    continue
                source = f"{name}@{commit}", path, credit.author, credit.licence, credit.url
                yield audio, collection, find_label(collection, path), source


def read_esc_clips(data_directory):
    for collection in ("home", "esc10"):
        credits = (data_directory / collection / "CREDITS.txt").read_text()
        for path in sorted((data_directory / collection).glob("*/*")):
            pattern = rf"\b{path.stem}\b.*\((http\S+)\) by (.+) \[(.+)\]"
            url, author, licence = re.search(pattern, credits).groups()
            if PERMITTED_LICENCE.fullmatch(licence):
                source = "karolpiczak/ESC-50", path.name, author, licence, url
                yield decode_excerpt(path.read_bytes(), 5), collection, path.parent.name, source


def write_corpus(data_directory, clones_directory, corpus_directory):
    rows = [MANIFEST_COLUMNS]
    for clips in (read_esc_clips(data_directory), read_repository_clips(clones_directory)):
        for audio, collection, label, source in clips:
            if len(audio) >= MIN_CLIP_S * SAMPLE_RATE:
                path = f"{collection}/{len(rows):05}.wav"
                (corpus_directory / collection).mkdir(parents=True, exist_ok=True)
                soundfile.write(corpus_directory / path, audio, SAMPLE_RATE)
                rows.append((path, collection, label, *source))
    with (corpus_directory / "manifest.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for argument in ("data_directory", "clones_directory", "corpus_directory"):
        parser.add_argument(argument, type=Path)
    write_corpus(**vars(parser.parse_args()))
