"""The embedding of release 0.2.0, from a pruned YAMNet."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from aed_daemon.array_types import FloatArray, IntArray
from aed_daemon.features.mobilenet_v3 import compute_sigmoid
from aed_daemon.features.networks import normalize_level
from aed_daemon.legacy_formats.models import mobilenet_v1
from aed_daemon.legacy_formats.models.mobilenet_v1 import FRAME_SAMPLES, HOP_SAMPLES

AUDIOSET_CLASS_COUNT = 521
# From layer 11 on, one position in time stands for a block of this many samples: 160 ms.
BLOCK_SAMPLES = 16 * HOP_SAMPLES
# The deep layers were trained on windows of six blocks, and depend on their zero padding.
FIRST_WINDOWED_LAYER, WINDOW_BLOCKS = 12, 6
# Only the loudest blocks of a longer sound are used, which bounds the CPU time.
MAX_BLOCKS = 3 * WINDOW_BLOCKS
# The layers of the embedding, each with the number of frequency regions that it is pooled over.
# They are more robust to noise and reverberation than the last, and stopping at them saves a fifth.
EMBEDDING_LAYERS = {11: 4, 13: 2, 19: 2}


@dataclass(frozen=True)
class NetworkOutput:
    embedding: FloatArray  # the square roots of some layers' mean activations, concatenated
    scores: FloatArray  # (AUDIOSET_CLASS_COUNT,), from 0 to 1; empty if they were not requested


def pool_regions(activations: FloatArray, weights: FloatArray, region_count: int) -> FloatArray:
    """(windows, time, band, unit) to (regions * units,). `weights` divide all times evenly."""
    _, _, band_count, unit_count = activations.shape
    summed = weights @ activations.reshape(len(weights), -1)
    regions = summed.reshape(-1, region_count, band_count // region_count, unit_count)
    return np.asarray(regions.mean(axis=(0, 2)).ravel())


def select_blocks(waveform: FloatArray, min_blocks: int) -> tuple[FloatArray, FloatArray]:
    """The samples of a whole number of blocks, zero-padded or cut, and each block's amplitude."""
    count = max(round(len(waveform) / BLOCK_SAMPLES + 0.1), min_blocks)
    overlap = FRAME_SAMPLES - HOP_SAMPLES
    padded = np.zeros(count * BLOCK_SAMPLES + overlap, np.float32)
    start = overlap + max(len(padded) - len(waveform), 0) // 4
    padded[start:][: len(waveform)] = waveform[: len(padded) - start]
    blocks = padded[overlap:].reshape(count, BLOCK_SAMPLES)
    amplitudes = np.sqrt(np.vecdot(blocks, blocks)) + 1e-9
    count = min(count, MAX_BLOCKS)
    first = int(np.convolve(amplitudes, np.ones(count), "valid").argmax())
    samples = padded[first * BLOCK_SAMPLES :][: count * BLOCK_SAMPLES + overlap]
    return samples, amplitudes[first:][:count]


@cache
def _index_windows(block_count: int) -> IntArray:
    """(windows, blocks): as few windows as cover all blocks."""
    length = min(block_count, WINDOW_BLOCKS)
    starts = np.linspace(0, block_count - length, -(-block_count // length)).astype(int)
    return starts[:, None] + np.arange(length)


@dataclass(frozen=True)
class DistilledNetwork:
    layers: list[mobilenet_v1.Layer]

    def embed_waveform(
        self, waveform: FloatArray, fills_window: bool, with_scores: bool = False
    ) -> NetworkOutput:
        """If `fills_window`, a short sound is padded to a whole window. The scores need that."""
        min_blocks = WINDOW_BLOCKS if fills_window else 1
        samples, amplitudes = select_blocks(normalize_level(waveform), min_blocks)
        activations, weights = mobilenet_v1.compute_log_mel(samples[None]), amplitudes
        windows, pooled = _index_windows(len(amplitudes)), []
        layer_count = mobilenet_v1.CONVOLUTION_COUNT if with_scores else max(EMBEDDING_LAYERS) + 1
        for layer in self.layers[:layer_count]:
            if layer.index == FIRST_WINDOWED_LAYER:
                activations, weights = activations[0, windows], amplitudes[windows].ravel()
            activations = mobilenet_v1.apply_relu6(layer.convolve(activations))
            if region_count := EMBEDDING_LAYERS.get(layer.index):
                pooled.append(pool_regions(activations, weights / weights.sum(), region_count))
        scores: FloatArray = np.empty(0, np.float32)
        if with_scores:
            logits = self.layers[-1].convolve(activations.mean(axis=(1, 2), keepdims=True))
            window_weights = amplitudes[windows].sum(axis=1) / weights.sum()
            scores = window_weights @ compute_sigmoid(logits[:, 0, 0])
        return NetworkOutput(np.sqrt(np.concatenate(pooled)), scores)
