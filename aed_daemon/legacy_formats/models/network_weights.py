"""Rebuilds the network of release 0.2.0 from the user's YAMNet file.

That network is YAMNet with some units removed, and with refitted pointwise and output layers. The
package holds the kept units' indices and those layers' differences from YAMNet's, and no weights.
"""

from functools import lru_cache
from pathlib import Path

import numpy as np

from aed_daemon.array_types import FloatArray, IntArray
from aed_daemon.features.downloads import YAMNET
from aed_daemon.legacy_formats.models.mobilenet_v1 import CONVOLUTION_COUNT, Layer

DATA_DIRECTORY = Path(__file__).with_name("data")


@lru_cache(maxsize=1)
def rebuild_layers(yamnet_path: Path) -> list[Layer]:
    """It needs no LiteRT: in a file with the pinned hash, the tensors' offsets are known."""
    YAMNET.files[0].check_hash(yamnet_path, YAMNET.name)
    content, layers = yamnet_path.read_bytes(), []
    with np.load(DATA_DIRECTORY / "network-1-residuals.npz") as stored:
        units = stored["units_0"]
        for index, row in enumerate(stored["tensor_table"]):
            is_depthwise = index % 2 == 1 and index < CONVOLUTION_COUNT
            kernel, bias = _read_layer(content, row, is_depthwise)
            if f"kernel_{index}" in stored:
                kernel, units = kernel[units], stored.get(f"units_{index}", slice(None))
                scale, residual = stored[f"scale_{index}"], stored[f"kernel_{index}"]
                offset = stored[f"bias_{index}"]
            else:
                scale, residual, offset = np.abs(kernel[:, units]).max(axis=0) / 127 + 1e-20, 0, 0
            levels = np.round(kernel[:, units] / scale) + residual  # 8 bits, as it was stored
            layers.append(Layer(index, np.ascontiguousarray(levels * scale), bias[units] + offset))
    return layers


def _read_layer(content: bytes, row: IntArray, is_depthwise: bool) -> tuple[FloatArray, FloatArray]:
    """The (inputs, outputs) kernel and the bias. `row` has four byte offsets, then three sizes."""
    *offsets, input_count, output_count, scale_count = row.tolist()
    flat = np.frombuffer(content, np.int8, input_count * output_count, offsets[0])
    levels = flat.reshape(input_count, -1) if is_depthwise else flat.reshape(output_count, -1).T
    bias_levels = np.frombuffer(content, "<i4", output_count, offsets[2])
    scales, bias_scales = (np.frombuffer(content, "<f4", scale_count, at) for at in offsets[1::2])
    return levels * scales, (bias_levels * bias_scales).astype(np.float32)
