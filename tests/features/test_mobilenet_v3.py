import io
import pickle
import zipfile

import numpy as np
import pytest
import soxr
from scipy import ndimage, signal

from aed_daemon.features.log_mel import compute_log_mel
from aed_daemon.features.mobilenet_v3 import convolve_depthwise
from aed_daemon.features.torch_checkpoint import TorchCheckpoint


@pytest.mark.kernels
@pytest.mark.parametrize("frame_count", [1, 2, 7, 8])
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("size", [3, 5])
def test_depthwise_convolution_matches_scipy_on_the_repeated_input(size, stride, frame_count):
    rng = np.random.default_rng(0)
    inputs = rng.standard_normal((frame_count, 6, 3), np.float32)
    kernel = rng.standard_normal((size, size, 3), np.float32)
    repeated = np.tile(inputs, (5, 1, 1))
    expected = np.dstack(
        [ndimage.correlate(repeated[..., i], kernel[..., i], mode="constant") for i in range(3)]
    )[2 * frame_count : 3 * frame_count : stride, ::stride]
    np.testing.assert_allclose(convolve_depthwise(inputs, kernel, stride), expected, atol=1e-4)


def test_log_mel_matches_the_32_khz_definition():
    waveform = np.random.default_rng(0).normal(0, 0.1, 16_000).astype(np.float32)
    emphasized = signal.lfilter([1, -0.97], 1, soxr.resample(waveform, 16_000, 32_000))
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(emphasized, 400), 800)[:-1:320]
    power = np.abs(np.fft.rfft(frames * np.hanning(800), 1_024)) ** 2
    mels = 1_127 * np.log1p(np.fft.rfftfreq(1_024, 1 / 32_000) / 700)
    edges = np.linspace(0, 1_127 * np.log1p(15_000 / 700), 130)
    filters = np.array([np.interp(mels, edges[i : i + 3], [0, 1, 0]) for i in range(128)])
    expected = (np.log(power @ filters.T + 1e-5) + 4.5) / 5
    errors = np.abs(compute_log_mel(waveform) - expected)[2:-2, 4:100]
    assert errors.mean() < 0.01


def test_checkpoint_reader_refuses_other_globals():
    with zipfile.ZipFile(io.BytesIO(), "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps(complex(1, 2)))
        with pytest.raises(pickle.UnpicklingError, match=r"builtins\.complex"):
            TorchCheckpoint(archive)
