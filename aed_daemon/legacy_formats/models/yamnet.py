"""Google's YAMNet on the LiteRT runtime."""

import hashlib
import io
import threading
import warnings
import zipfile
from typing import Any

import numpy as np

from aed_daemon.array_types import FloatArray
from aed_daemon.config.schema import ClassifierSettings
from aed_daemon.errors import ModelError
from aed_daemon.features.downloads import YAMNET
from aed_daemon.features.mobilenet_v3 import compute_sigmoid
from aed_daemon.features.networks import normalize_level
from aed_daemon.legacy_formats.models.distilled_network import AUDIOSET_CLASS_COUNT, NetworkOutput

MAX_BYTES = 64 << 20
WINDOW_SAMPLES, HOP_SAMPLES, MAX_WINDOWS = 15_600, 9_600, 4
# The tensors that are read, with their shapes: the outputs of layers 13, 19 and 26 (which is
# already pooled), and the logits. The model's own output rounds every score to 1/256.
TENSOR_SHAPES = {74: [1, 6, 4, 512], 92: [1, 6, 4, 512], 115: [1, 1, 1, 1_024], 118: [1, 521]}
EMBEDDING_LAYER_SIZE = 1_024


def extract_windows(waveform: FloatArray) -> FloatArray:
    """(windows, WINDOW_SAMPLES) spread over `waveform`. A short one is zero-padded."""
    padding = max(WINDOW_SAMPLES - len(waveform), 0)
    waveform = np.pad(normalize_level(waveform), (padding // 4, padding - padding // 4))
    count = min(1 + -(-(len(waveform) - WINDOW_SAMPLES) // HOP_SAMPLES), MAX_WINDOWS)
    starts = np.linspace(0, len(waveform) - WINDOW_SAMPLES, count).astype(int)
    return np.array([waveform[start : start + WINDOW_SAMPLES] for start in starts])


class Yamnet:
    def __init__(self, settings: ClassifierSettings) -> None:
        self.path = YAMNET.require_weights(settings.yamnet)
        try:
            with self.path.open("rb") as file:
                content = file.read(MAX_BYTES)
        except OSError as error:
            raise ModelError(f"cannot read YAMNet from {self.path}: {error.strerror}") from error
        self.sha256 = hashlib.sha256(content).hexdigest()
        self._lock = threading.Lock()
        try:
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                self.labels = archive.read("yamnet_label_list.txt").decode().splitlines()
            self._interpreter = _create_interpreter(content)
            details = {tensor["index"]: tensor for tensor in self._interpreter.get_tensor_details()}
            self._tensors = [details[index] for index in TENSOR_SHAPES]
            (self._input,) = self._interpreter.get_input_details()
            self._check_tensors()
        except (ValueError, LookupError, RuntimeError, zipfile.BadZipFile) as error:
            raise ModelError(
                f"{self.path} is not YAMNet's classification model with its labels;"
                " `aed download yamnet` fetches the right file"
            ) from error

    def embed_waveform(self, waveform: FloatArray) -> NetworkOutput:
        """Average the outputs over the windows, weighted by amplitude."""
        windows = extract_windows(waveform)
        weights = windows.std(axis=1) + 1e-9
        embedding, scores = (
            np.average(rows, 0, weights)
            for rows in zip(*map(self.run_window, windows), strict=True)
        )
        return NetworkOutput(np.sqrt(embedding), scores)

    def run_window(self, window: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The layers' mean activations, in one or two frequency regions, and the scores."""
        with self._lock:
            self._interpreter.set_tensor(self._input["index"], window)
            self._interpreter.invoke()
            *layers, logits = (self._read_activations(tensor) for tensor in self._tensors)
        pooled = [
            layer.mean(axis=0).reshape(EMBEDDING_LAYER_SIZE // layer.shape[2], -1, layer.shape[2])
            for layer in layers
        ]
        embedding = np.concatenate([regions.mean(axis=1).ravel() for regions in pooled])
        return embedding, compute_sigmoid(logits)

    def check_hash(self, expected: object) -> None:
        """Raise ModelError unless this is the file that a model was trained with."""
        if expected != self.sha256:
            raise ModelError(
                f"the model was trained with another YAMNet than {self.path}: its SHA-256 starts"
                f" {str(expected)[:12]!r}, not {self.sha256[:12]!r}; give that file, or train again"
            )

    def _read_activations(self, tensor: dict[str, Any]) -> FloatArray:
        scale, zero_point = tensor["quantization"]
        quantized = self._interpreter.get_tensor(tensor["index"])[0]
        return np.asarray(scale * (quantized.astype(np.float32) - zero_point))

    def _check_tensors(self) -> None:
        shapes = [tensor["shape"].tolist() for tensor in (self._input, *self._tensors)]
        expected = [[WINDOW_SAMPLES], *TENSOR_SHAPES.values()]
        is_quantized = all(tensor["dtype"] == np.int8 for tensor in self._tensors)
        if shapes != expected or len(self.labels) != AUDIOSET_CLASS_COUNT or not is_quantized:
            raise ValueError(f"expected int8 tensors of shapes {expected}, got {shapes}")


def _create_interpreter(content: bytes) -> Any:
    try:
        from ai_edge_litert.interpreter import Interpreter
    except ImportError as error:
        raise ModelError(
            "a `pretrained` model of release 0.2.0 or earlier needs ai-edge-litert, which has no"
            " build for Python 3.15; train it again, or on Python 3.14 install the `pretrained`"
            ' extra: in a checkout, pip install ".[pretrained]"'
        ) from error
    # Inner layers are readable only if all tensors are preserved, which raises a warning.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        interpreter = Interpreter(
            model_content=content, num_threads=1, experimental_preserve_all_tensors=True
        )
    interpreter.allocate_tensors()
    return interpreter
