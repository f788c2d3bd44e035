"""Keeps rendered scenes and trained models, each under a digest of all that it depends on."""

import hashlib
import shutil
import tempfile
from collections.abc import Callable, Iterable
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np

import aed_daemon

PACKAGE_DIRECTORY = Path(aed_daemon.__file__).parent
LIBRARIES = "numpy", "scipy", "scikit-learn", "soxr", "soundfile", "pyroomacoustics"


def get_entry(
    cache_directory: Path, name: str, inputs: Iterable[object], build: Callable[[Path], None]
) -> Path:
    """The directory that `build` filled for `inputs`. It replaces the entry for other inputs."""
    digest = hashlib.sha256()
    for part in (*inputs, *map(version, LIBRARIES)):
        digest.update(part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode())
    entry = cache_directory / name / f"sha256-{digest.hexdigest()[:16]}"
    if not entry.is_dir():
        entry.parent.mkdir(parents=True, exist_ok=True)
        for stale_entry in entry.parent.glob("sha256-*"):
            shutil.rmtree(stale_entry)
        with tempfile.TemporaryDirectory(dir=entry.parent) as temporary:
            (output_directory := Path(temporary, "entry")).mkdir()
            build(output_directory)
            output_directory.rename(entry)
    return entry


@cache
def hash_package_files(*patterns: str) -> str:
    paths = sorted(path for pattern in patterns for path in PACKAGE_DIRECTORY.glob(pattern))
    digest = hashlib.sha256()
    for path in paths:
        if path.is_file() and "__pycache__" not in path.parts:
            digest.update(path.read_bytes())
    return digest.hexdigest()
