"""MobileNetV3 inference in numpy, for state dicts with the layout of EfficientAT's `mn10_as`.

Activations are (frames, bands, channels). The time axis is padded circularly, so one pass over a
short input equals a pass over its endless repetition. With zero padding, `mn10_as` needs 5 s.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import count, takewhile
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from aed_daemon.array_types import FloatArray

type StateDict = Mapping[str, NDArray[Any]]
type Activation = Callable[[FloatArray], FloatArray]

BATCH_NORM_EPSILON = 1e-3
# Those of MobileNetV3-Large, for a state dict without `block_strides` and `block_uses_hard_swish`.
LARGE_BLOCK_STRIDES = (1, 2, 1, 2, 1, 1, 2, 1, 1, 1, 1, 1, 2, 1, 1)
LARGE_BLOCK_USES_HARD_SWISH = (False,) * 6 + (True,) * 9


def apply_relu(values: FloatArray) -> FloatArray:
    """In place."""
    np.maximum(values, 0, out=values)
    return values


def apply_hard_swish(values: FloatArray) -> FloatArray:
    """In place."""
    gates = values * np.float32(1 / 6)
    gates += np.float32(0.5)
    values *= gates.clip(np.float32(0), np.float32(1), out=gates)
    return values


def compute_sigmoid(logits: FloatArray) -> FloatArray:
    return np.asarray(np.exp(-np.logaddexp(0, -logits)))


def convolve_depthwise(inputs: FloatArray, kernel: FloatArray, stride: int) -> FloatArray:
    """Correlate (frames, bands, channels) with (size, size, channels), channel by channel."""
    patches = _extract_patches(inputs, len(kernel), stride)
    frames, size, _, bands, channels = patches.shape
    if stride > 1:
        return np.asarray(np.einsum("tijbc,ijc->tbc", patches, kernel))
    # Merging the band and channel axes gives einsum a long inner loop, which is much faster.
    rows = patches.reshape(frames, size, size, -1)
    outputs: FloatArray = np.einsum("tijw,ijw->tw", rows, np.tile(kernel, bands))
    return outputs.reshape(frames, bands, channels)


def _extract_patches(inputs: FloatArray, size: int, stride: int) -> FloatArray:
    """A (frames, size, size, bands, channels) view. Time wraps around; bands are zero-padded."""
    (frames, bands, channels), margin = inputs.shape, size // 2
    padded = np.zeros((frames + 2 * margin, bands + 2 * margin, channels), np.float32)
    padded[margin:-margin, margin:-margin] = inputs
    edges = np.concatenate((np.arange(margin), np.arange(frames + margin, len(padded))))
    padded[edges] = padded[(edges - margin) % frames + margin]
    frame_step, band_step, item_size = padded.strides
    shape = -(-frames // stride), size, size, -(-bands // stride), channels
    steps = stride * frame_step, frame_step, band_step, stride * band_step, item_size
    return np.ndarray(shape, np.float32, padded, 0, steps)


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

    def apply_pointwise(self, inputs: FloatArray) -> FloatArray:
        outputs: FloatArray = inputs.reshape(-1, inputs.shape[-1]) @ self.weights
        outputs += self.bias
        return outputs.reshape(*inputs.shape[:-1], -1)


@dataclass(frozen=True)
class InvertedResidualBlock:
    expansion: Layer | None
    depthwise: Layer
    squeeze_excitation: tuple[Layer, Layer] | None
    projection: Layer
    stride: int
    activate: Activation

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
        activate = apply_hard_swish if uses_hard_swish else apply_relu
        expansion = expansions[0] if expansions else None
        return cls(expansion, depthwise, squeeze_excitation, projection, stride, activate)

    def apply_block(self, inputs: FloatArray) -> FloatArray:
        hidden = self.activate(self.expansion.apply_pointwise(inputs)) if self.expansion else inputs
        hidden = convolve_depthwise(hidden, self.depthwise.weights, self.stride)
        hidden += self.depthwise.bias
        hidden = self.activate(hidden)
        if self.squeeze_excitation:
            squeeze, excite = self.squeeze_excitation
            squeezed = apply_relu(squeeze.apply_pointwise(_average_positions(hidden)))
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
        patches = _extract_patches(log_mel[..., None], len(self.stem.weights), 2)[..., 0]
        stem_outputs = np.tensordot(patches, self.stem.weights, ((1, 2), (0, 1))) + self.stem.bias
        maps = [apply_hard_swish(stem_outputs)]
        for block in self.blocks:
            maps.append(block.apply_block(maps[-1]))
        return [*maps[1:], apply_hard_swish(self.last_convolution.apply_pointwise(maps[-1]))]

    def compute_logits(self, pooled: FloatArray) -> FloatArray:
        """From the last feature map's mean, (..., channels), to (..., classes)."""
        hidden, output = self.head
        return output.apply_pointwise(apply_hard_swish(hidden.apply_pointwise(pooled)))
