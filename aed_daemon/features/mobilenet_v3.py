"""MobileNetV3 inference, for state dicts with the layout of EfficientAT's `mn10_as`.

Activations are (frames, bands, channels). The time axis is padded circularly, so one pass over a
short input equals a pass over its endless repetition. With zero padding, `mn10_as` needs 5 s.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count, takewhile
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from aed_daemon.array_types import FloatArray
from aed_daemon.features.network_kernels import activate_rows, correlate_channels

type StateDict = Mapping[str, NDArray[Any]]

BATCH_NORM_EPSILON = 1e-3
# Those of MobileNetV3-Large, for a state dict without `block_strides` and `block_uses_hard_swish`.
LARGE_BLOCK_STRIDES = (1, 2, 1, 2, 1, 1, 2, 1, 1, 1, 1, 1, 2, 1, 1)
LARGE_BLOCK_USES_HARD_SWISH = (False,) * 6 + (True,) * 9


def compute_sigmoid(logits: FloatArray) -> FloatArray:
    return np.asarray(np.exp(-np.logaddexp(0, -logits)))


def convolve_depthwise(inputs: FloatArray, kernel: FloatArray, stride: int) -> FloatArray:
    """Correlate (frames, bands, channels) with (size, size, channels), channel by channel."""
    frames, bands, channels = inputs.shape
    outputs = np.empty((-(-frames // stride), -(-bands // stride), channels), np.float32)
    correlate_channels(inputs, kernel, stride, outputs)
    return outputs


def extract_patches(log_mel: FloatArray, size: int) -> FloatArray:
    """(frames, bands, size * size) at a stride of 2. Time wraps around; bands are zero-padded."""
    (frames, bands), margin = log_mel.shape, size // 2
    padded = np.zeros((frames + 2 * margin, bands + 2 * margin), np.float32)
    padded[:, margin:-margin] = log_mel[np.arange(-margin, frames + margin) % frames]
    offsets = np.ndindex(size, size)
    return np.dstack([padded[row:, column:][:frames:2, :bands:2] for row, column in offsets])


@dataclass(frozen=True)
class Layer:
    weights: FloatArray  # (inputs, outputs), or (frames, bands, outputs) for a spatial kernel
    bias: FloatArray  # (outputs,)

    @classmethod
    def from_linear(cls, state: StateDict, prefix: str) -> Self:
        weights, bias = (
            np.asarray(state[f"{prefix}.{name}"], np.float32) for name in ("weight", "bias")
        )
        return cls(weights.T, bias)

    @classmethod
    def from_convolution(cls, state: StateDict, prefix: str) -> Self:
        """The convolution `prefix`.0, with the batch normalization `prefix`.1 folded into it."""
        gain, offset, mean, variance = (
            np.asarray(state[f"{prefix}.1.{name}"], np.float32)
            for name in ("weight", "bias", "running_mean", "running_var")
        )
        scale = gain / np.sqrt(variance + np.float32(BATCH_NORM_EPSILON))
        kernel = state[f"{prefix}.0.weight"].T  # (frames, bands, inputs, outputs)
        weights = kernel[0, 0] if len(kernel) == 1 else kernel[:, :, 0]
        return cls(np.multiply(weights, scale, dtype=np.float32, order="C"), offset - mean * scale)

    def apply_pointwise(
        self, inputs: FloatArray, uses_hard_swish: bool | None = None
    ) -> FloatArray:
        """Then hard swish, ReLU or, with None, no activation."""
        weights = self.weights.reshape(inputs.shape[-1], -1)
        outputs = (inputs.reshape(-1, len(weights)) @ weights).reshape(*inputs.shape[:-1], -1)
        if uses_hard_swish is None:
            return np.asarray(np.add(outputs, self.bias, out=outputs))
        return self.activate_outputs(outputs, uses_hard_swish)

    def activate_outputs(self, outputs: FloatArray, uses_hard_swish: bool) -> FloatArray:
        """Add the bias too. In place, if `outputs` is contiguous float32."""
        outputs = np.ascontiguousarray(outputs, np.float32)
        activate_rows(outputs.reshape(-1, len(self.bias)), self.bias, uses_hard_swish)
        return outputs


@dataclass(frozen=True)
class InvertedResidualBlock:
    expansion: Layer | None
    depthwise: Layer
    squeeze_excitation: tuple[Layer, Layer] | None
    projection: Layer
    stride: int
    uses_hard_swish: bool

    @classmethod
    def from_state_dict(
        cls, state: StateDict, prefix: str, stride: int, uses_hard_swish: bool
    ) -> Self:
        convolutions, squeeze_excitation = [], None
        for name in (f"{prefix}.{index}" for index in range(4)):
            if f"{name}.0.weight" in state:
                convolutions.append(Layer.from_convolution(state, name))
            elif f"{name}.conc_se_layers.0.fc1.weight" in state:
                squeeze_excitation = (
                    Layer.from_linear(state, f"{name}.conc_se_layers.0.fc1"),
                    Layer.from_linear(state, f"{name}.conc_se_layers.0.fc2"),
                )
        *expansions, depthwise, projection = convolutions
        expansion = expansions[0] if expansions else None
        return cls(expansion, depthwise, squeeze_excitation, projection, stride, uses_hard_swish)

    def apply_block(self, inputs: FloatArray) -> FloatArray:
        hidden = inputs
        if self.expansion:
            hidden = self.expansion.apply_pointwise(inputs, self.uses_hard_swish)
        hidden = convolve_depthwise(hidden, self.depthwise.weights, self.stride)
        hidden = self.depthwise.activate_outputs(hidden, self.uses_hard_swish)
        if self.squeeze_excitation:
            squeeze, excite = self.squeeze_excitation
            squeezed = squeeze.apply_pointwise(_average_positions(hidden), uses_hard_swish=False)
            hidden *= compute_sigmoid(excite.apply_pointwise(squeezed))
        outputs = self.projection.apply_pointwise(hidden)
        if self.stride == 1 and outputs.shape == inputs.shape:
            outputs += inputs
        return outputs


def _average_positions(activations: FloatArray) -> FloatArray:
    rows = activations.reshape(-1, activations.shape[-1])
    return np.asarray(np.full(len(rows), 1 / len(rows), np.float32) @ rows)


@dataclass(frozen=True)
class MobileNetV3:
    stem: Layer
    blocks: tuple[InvertedResidualBlock, ...]
    last_convolution: Layer
    head: tuple[Layer, Layer]

    @classmethod
    def from_state_dict(cls, state: StateDict) -> Self:
        """Widths, kernel sizes, the depth and squeeze-excitation follow from the tensors."""
        prefixes = takewhile(
            lambda prefix: f"{prefix}.0.0.weight" in state,
            (f"features.{index}.block" for index in count(1)),
        )
        blocks = tuple(
            InvertedResidualBlock.from_state_dict(state, prefix, int(stride), bool(uses_hard_swish))
            for prefix, stride, uses_hard_swish in zip(
                prefixes,
                state.get("block_strides", LARGE_BLOCK_STRIDES),
                state.get("block_uses_hard_swish", LARGE_BLOCK_USES_HARD_SWISH),
                strict=True,
            )
        )
        return cls(
            Layer.from_convolution(state, "features.0"),
            blocks,
            Layer.from_convolution(state, f"features.{len(blocks) + 1}"),
            (Layer.from_linear(state, "classifier.2"), Layer.from_linear(state, "classifier.5")),
        )

    def compute_feature_maps(self, log_mel: FloatArray) -> list[FloatArray]:
        """From (frames, bands): each block's output, then that of the last convolution."""
        patches = extract_patches(log_mel, len(self.stem.weights))
        maps = [self.stem.apply_pointwise(patches, uses_hard_swish=True)]
        for block in self.blocks:
            maps.append(block.apply_block(maps[-1]))
        return [*maps[1:], self.last_convolution.apply_pointwise(maps[-1], uses_hard_swish=True)]

    def compute_logits(self, pooled: FloatArray) -> FloatArray:
        """From the last feature map's mean, (..., channels), to (..., classes)."""
        hidden, output = self.head
        return output.apply_pointwise(hidden.apply_pointwise(pooled, uses_hard_swish=True))
