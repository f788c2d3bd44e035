"""Measure the nearly constant vector that zero padding adds to EfficientAT's pooled channels.

python -m tools.bundled.padding_offset CLIP...
"""

import sys
from unittest.mock import patch

import numpy as np
import soundfile
import soxr

from aed_daemon.features import mobilenet_v3
from aed_daemon.features.log_mel import SAMPLE_RATE, compute_log_mel
from aed_daemon.features.networks import PADDING_OFFSET_PATH, load_efficientat, normalize_level

# The second is about the 10 s that the network was trained on.
FRAME_COUNT, REPEATED_FRAME_COUNT = 320, 960


def write_padding_offset(paths):
    mobilenet, extract_patches = load_efficientat(None).mobilenet, mobilenet_v3._extract_patches

    def extract_zero_padded_patches(inputs, size, stride):
        patches = extract_patches(inputs, size, stride)
        patches.base[: size // 2] = patches.base[-(size // 2) :] = 0
        return patches

    def pool_channels(log_mel, frame_count):
        repeated = np.resize(log_mel, (frame_count, log_mel.shape[1]))
        return mobilenet.compute_feature_maps(repeated)[-1].mean(axis=(0, 1))

    offsets = []
    for path in paths:
        waveform = soxr.resample(*soundfile.read(path, dtype="float32"), SAMPLE_RATE)
        log_mel = compute_log_mel(np.pad(normalize_level(waveform), (0, 4 * SAMPLE_RATE)))
        with patch.object(mobilenet_v3, "_extract_patches", extract_zero_padded_patches):
            zero_padded = pool_channels(log_mel[:FRAME_COUNT], REPEATED_FRAME_COUNT)
        offsets.append(zero_padded - pool_channels(log_mel, FRAME_COUNT))
    np.save(PADDING_OFFSET_PATH, np.mean(offsets, axis=0))


if __name__ == "__main__":
    write_padding_offset(sys.argv[1:])
