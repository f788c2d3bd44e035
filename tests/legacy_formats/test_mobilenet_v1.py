import numpy as np
import pytest
from scipy.signal import correlate2d

from aed_daemon.legacy_formats.models.mobilenet_v1 import Layer


@pytest.mark.parametrize(("index", "stride"), [(0, 2), (1, 1), (3, 2)])
def test_3x3_convolution_matches_scipy(index, stride, rng):
    inputs = rng.standard_normal((2, 8, 6, 3 if index else 1), np.float32)
    layer = Layer(index, rng.standard_normal((9, 3), np.float32), np.float32([1, 2, 3]))
    actual = layer.convolve(inputs)
    for window, unit in np.ndindex(2, 3):
        plane = inputs[window, :, :, unit if index else 0]
        expected = correlate2d(plane, layer.kernel[:, unit].reshape(3, 3), "same") + unit + 1
        expected = expected[stride - 1 :: stride, stride - 1 :: stride]
        assert actual[window, :, :, unit] == pytest.approx(expected, abs=1e-5)
