"""Names for the array types that the signal path passes around."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

FloatArray = NDArray[np.floating[Any]]
ComplexArray = NDArray[np.complexfloating[Any, Any]]
IntArray = NDArray[np.integer[Any]]
BoolArray = NDArray[np.bool_]


def make_rows_contiguous(array: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
    """What kernels take: `array` itself if it has `dtype` and a contiguous last axis, or a copy."""
    if array.dtype == dtype and array.strides[-1] == array.itemsize:
        return array
    return np.array(array, dtype, order="C")
