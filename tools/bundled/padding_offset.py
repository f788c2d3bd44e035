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
    mobilenet = load_efficientat(None).mobilenet
    extract_patches, convolve = mobilenet_v3.extract_patches, mobilenet_v3.convolve_depthwise

    # With two frames of zeros at the end, the wrap-around reads only zeros.
    def extract_zero_padded(log_mel, size):
        return extract_patches(np.pad(log_mel, ((0, 2), (0, 0))), size)[:-1]

    def convolve_zero_padded(inputs, kernel, stride):
        return convolve(np.pad(inputs, ((0, 2), (0, 0), (0, 0))), kernel, stride)[: -2 // stride]

    def pool_channels(log_mel, frame_count):
        repeated = np.resize(log_mel, (frame_count, log_mel.shape[1]))
        return mobilenet.compute_feature_maps(repeated)[-1].mean(axis=(0, 1))

    offsets = []
    for path in paths:
        waveform = soxr.resample(*soundfile.read(path, dtype="float32"), SAMPLE_RATE)
        log_mel = compute_log_mel(np.pad(normalize_level(waveform), (0, 4 * SAMPLE_RATE)))
        with patch.multiple(
            mobilenet_v3,
            extract_patches=extract_zero_padded,
            convolve_depthwise=convolve_zero_padded,
        ):
            zero_padded = pool_channels(log_mel[:FRAME_COUNT], REPEATED_FRAME_COUNT)
        offsets.append(zero_padded - pool_channels(log_mel, FRAME_COUNT))
    np.save(PADDING_OFFSET_PATH, np.mean(offsets, axis=0))


if __name__ == "__main__":
    write_padding_offset(sys.argv[1:])
