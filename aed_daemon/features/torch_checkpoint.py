"""Reads a PyTorch state dict without PyTorch. Check the file's hash first."""

import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Storage = tuple[type[np.generic], str]
type TensorReference = tuple[Storage, int, tuple[int, ...]]

# The only globals that the pickled index may name. Tensors must be C-contiguous.
_ALLOWED_GLOBALS: dict[tuple[str, str], Any] = {
    ("collections", "OrderedDict"): OrderedDict,
    ("torch", "FloatStorage"): np.float32,
    ("torch", "LongStorage"): np.int64,
    ("torch._utils", "_rebuild_tensor_v2"): lambda *arguments: arguments[:3],
}


class _IndexUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ALLOWED_GLOBALS:
            raise pickle.UnpicklingError(f"a state dict must not refer to {module}.{name}")
        return _ALLOWED_GLOBALS[module, name]

    def persistent_load(self, persistent_id: Any) -> Storage:
        _, dtype, key, *_ = persistent_id
        return dtype, key


class TorchCheckpoint(Mapping[str, NDArray[Any]]):
    """Each lookup reads one tensor from `archive`, so the file is never in memory as a whole."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        with archive.open("archive/data.pkl") as index:
            self._tensors: dict[str, TensorReference] = _IndexUnpickler(index).load()

    def __getitem__(self, name: str) -> NDArray[Any]:
        (dtype, key), offset, shape = self._tensors[name]
        values = np.frombuffer(self._archive.read(f"archive/data/{key}"), dtype)
        return values[offset : offset + int(np.prod(shape))].reshape(shape)

    def __contains__(self, name: object) -> bool:
        return name in self._tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)
