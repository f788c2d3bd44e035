"""The two AudioSet networks: the packaged one, and the downloaded EfficientAT `mn10_as`."""

import csv
import zipfile
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import pairwise
from pathlib import Path

import numpy as np

from aed_daemon.array_types import FloatArray
from aed_daemon.features.downloads import EFFICIENTAT
from aed_daemon.features.log_mel import HOP_SAMPLES, WINDOW_SAMPLES, compute_log_mel
from aed_daemon.features.mobilenet_v3 import MobileNetV3
from aed_daemon.features.torch_checkpoint import TorchCheckpoint

DATA_DIRECTORY = Path(__file__).with_name("data")
# Stored in each model, and part of its projection's file name. Changed values need a new name.
STUDENT_NAME, EFFICIENTAT_NAME = "student-1", "efficientat-1"
PADDING_OFFSET_PATH = DATA_DIRECTORY / f"padding-offset-{EFFICIENTAT_NAME}.npy"
AUDIOSET_CLASS_COUNT = 527
# The networks are not gain-invariant, so every waveform is scaled to this level.
TARGET_RMS = 0.1
# The input is zero-padded to a multiple of the network's total stride: 32 frames.
BLOCK_SAMPLES = 32 * HOP_SAMPLES
# The network hears its input repeated. In a loop under 1.9 s, a clink becomes music or an engine.
MIN_BLOCK_COUNT, PREFIX_BLOCK_COUNT = 6, 1
# The embedding has the last block of this many widths, which are more robust to noise and
# reverberation than the last layer, each in at most this many frequency regions.
EMBEDDING_STAGE_COUNT, MAX_REGION_COUNT = 4, 8


@dataclass(frozen=True)
class NetworkOutput:
    embedding: FloatArray
    audioset_logits: FloatArray  # (AUDIOSET_CLASS_COUNT,)


def normalize_level(waveform: FloatArray) -> FloatArray:
    """Scale the amplitude-weighted mean power of 10 ms frames to TARGET_RMS."""
    frames = np.resize(waveform, (max(len(waveform) // HOP_SAMPLES, 1), HOP_SAMPLES))
    amplitudes = frames.std(axis=1, dtype=float) + 1e-15
    gain = TARGET_RMS * np.sqrt(amplitudes.sum() / np.sum(amplitudes**3))
    return np.asarray(waveform * np.float32(gain))


@dataclass(frozen=True)
class AudioSetNetwork:
    name: str
    mobilenet: MobileNetV3
    band_count: int = 128
    max_frequency_hz: float = 15_000
    class_names: tuple[str, ...] = ()  # only EfficientAT's download has them
    # EfficientAT was trained with zero padding in time, which adds this to the pooled channels.
    padding_offset: FloatArray | float = 0.0

    def embed_waveform(self, waveform: FloatArray, is_prefix: bool = False) -> NetworkOutput:
        """`waveform` is (samples,) at 16 kHz, at any gain. A prefix gets little padding."""
        min_block_count = PREFIX_BLOCK_COUNT if is_prefix else MIN_BLOCK_COUNT
        block_count = max(-(-len(waveform) // BLOCK_SAMPLES), min_block_count)
        padded = np.zeros(block_count * BLOCK_SAMPLES, np.float32)
        start = min(WINDOW_SAMPLES, len(padded) - len(waveform))
        padded[start:][: len(waveform)] = normalize_level(waveform)
        log_mel = compute_log_mel(padded, self.band_count, self.max_frequency_hz)
        *block_maps, last_map = self.mobilenet.compute_feature_maps(log_mel)
        stage_maps = [
            feature_map
            for feature_map, next_map in pairwise((*block_maps, last_map))
            if feature_map.shape[2] != next_map.shape[2]
        ]
        pooled = last_map.mean(axis=(0, 1))
        regions = [
            _pool_regions(stage_map, padded) for stage_map in stage_maps[-EMBEDDING_STAGE_COUNT:]
        ]
        embedding = np.concatenate((*regions, pooled))
        return NetworkOutput(embedding, self.mobilenet.compute_logits(pooled + self.padding_offset))


def _pool_regions(feature_map: FloatArray, waveform: FloatArray) -> FloatArray:
    """(regions * channels,): the mean over time, weighted by the square root of the amplitude."""
    frame_count, band_count, _ = feature_map.shape
    # A frame of the map is centred on the first sample of its stride.
    strides = np.roll(waveform, len(waveform) // frame_count // 2).reshape(frame_count, -1)
    weights = np.vecdot(strides, strides) ** 0.25 + np.float32(1e-9)
    bands = np.tensordot(weights / weights.sum(), feature_map, 1)
    starts = np.arange(0, band_count, -(-band_count // MAX_REGION_COUNT))
    return np.asarray(np.add.reduceat(bands, starts).ravel())


@cache
def load_student_network() -> AudioSetNetwork:
    with np.load(DATA_DIRECTORY / f"{STUDENT_NAME}.npz") as state:
        front_end = int(state["band_count"]), float(state["max_frequency_hz"])
        return AudioSetNetwork(STUDENT_NAME, MobileNetV3.from_state_dict(state), *front_end)


def load_efficientat(configured_path: str | None) -> AudioSetNetwork:
    return _read_efficientat(EFFICIENTAT.require_weights(configured_path))


@lru_cache(maxsize=1)  # models that are loaded side by side share the 20 MB of weights
def _read_efficientat(path: Path) -> AudioSetNetwork:
    weights_file, names_file = EFFICIENTAT.files
    names_path = path.with_name(names_file.name)
    weights_file.check_hash(path, EFFICIENTAT.name)
    names_file.check_hash(names_path, EFFICIENTAT.name)
    rows = csv.DictReader(names_path.read_text("utf-8").splitlines())
    with zipfile.ZipFile(path) as archive:
        mobilenet = MobileNetV3.from_state_dict(TorchCheckpoint(archive))
    class_names = tuple(row["display_name"] for row in rows)
    offset = np.load(PADDING_OFFSET_PATH)
    return AudioSetNetwork(
        EFFICIENTAT_NAME, mobilenet, class_names=class_names, padding_offset=offset
    )
