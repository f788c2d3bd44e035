"""MobileNet v1 on YAMNet's log-mel input, in numpy. Activations are (windows, time, band, unit)."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from aed_daemon.array_types import FloatArray
from aed_daemon.features.mel_filters import compute_mel_edges, make_mel_filters

# Layer 0 is a full convolution, odd layers are depthwise, and even layers are pointwise. The
# output layer follows the last one.
CONVOLUTION_COUNT = 27
STRIDED_LAYERS = (0, 3, 7, 11, 23)
FRAME_SAMPLES, HOP_SAMPLES, FFT_SIZE = 400, 160, 512

_RELU_MIN, _RELU_MAX = np.float32(0), np.float32(6)
_WINDOW = np.hanning(FRAME_SAMPLES + 1)[:-1].astype(np.float32)
_MEL_FILTERS = np.float32(FFT_SIZE**0.5) * make_mel_filters(
    np.fft.rfftfreq(FFT_SIZE, 1 / 16_000), compute_mel_edges(125, 7_500, 64)
)


def compute_log_mel(windows: FloatArray) -> FloatArray:
    """(windows, samples) at 16 kHz to (windows, frames, 64, 1)."""
    frames = sliding_window_view(windows, FRAME_SAMPLES, axis=1)[:, ::HOP_SAMPLES] * _WINDOW
    magnitudes = np.abs(np.fft.rfft(frames, FFT_SIZE, norm="ortho"))
    return np.asarray(np.log(magnitudes @ _MEL_FILTERS + 1e-3))[..., None]


@dataclass(frozen=True)
class Layer:
    index: int
    kernel: FloatArray  # (inputs, outputs) if pointwise, else (3 * 3, outputs)
    bias: FloatArray  # (outputs,)

    def convolve(self, inputs: FloatArray) -> FloatArray:
        """The outputs before the activation function, with TensorFlow's SAME padding."""
        count, frames, bands, units = inputs.shape
        outputs: FloatArray
        if self.index == CONVOLUTION_COUNT or (self.index and self.index % 2 == 0):
            outputs = (inputs.reshape(-1, units) @ self.kernel).reshape(count, frames, bands, -1)
        else:
            padded = np.zeros((count, frames + 2, bands + 2, units), np.float32)
            padded[:, 1:-1, 1:-1] = inputs
            outputs = self._convolve_padded(padded)
        outputs += self.bias
        return outputs

    def _convolve_padded(self, padded: FloatArray) -> FloatArray:
        """The patches are views made by the array constructor, which costs least per call."""
        count, frames, bands, units = padded.shape
        window_step, frame_step, band_step, item_size = padded.strides
        kernel = self.kernel.reshape(3, 3, -1)
        if self.index in STRIDED_LAYERS:
            shape = count, frames // 2 - 1, bands // 2 - 1, 3, 3, units
            steps = window_step, 2 * frame_step, 2 * band_step, frame_step, band_step, item_size
            patches: FloatArray = np.ndarray(shape, "f", padded, frame_step + band_step, steps)
            if self.index == 0:
                return np.asarray(patches.reshape(-1, 9) @ self.kernel).reshape(*shape[:3], -1)
            return np.asarray(np.einsum("ntbiju,iju->ntbu", patches, kernel))
        # Merging the band and unit axes gives einsum a long inner loop, which is much faster.
        row_steps = window_step, frame_step, frame_step, band_step, item_size
        rows: FloatArray = np.ndarray(
            (count, frames - 2, 3, 3, (bands - 2) * units), "f", padded, 0, row_steps
        )
        tiled = kernel[:, :, None].repeat(bands - 2, axis=2).reshape(3, 3, -1)
        merged = np.einsum("ntijw,ijw->ntw", rows, tiled)
        return np.asarray(merged).reshape(count, frames - 2, bands - 2, units)


def apply_relu6(activations: FloatArray) -> FloatArray:
    """In place."""
    return activations.clip(_RELU_MIN, _RELU_MAX, out=activations)
