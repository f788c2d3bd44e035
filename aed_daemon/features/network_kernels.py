"""The layers of a MobileNet that are no matrix products. Channels are the last axis."""

from aed_daemon.array_types import FloatArray
from aed_daemon.compilation import require_compiled

require_compiled(__file__)


def correlate_channels(
    inputs: FloatArray, kernel: FloatArray, stride: int, out: FloatArray
) -> None:
    """(frames, bands, channels) with (size, size, channels). Time wraps; bands are zero-padded."""
    frame_count, size, margin = inputs.shape[0], kernel.shape[0], kernel.shape[0] // 2
    assert kernel.shape[1] == size and kernel.shape[2] == inputs.shape[2]
    for frame in range(out.shape[0]):
        out[frame, :, :] = 0
        for frame_tap in range(size):
            source_frame = (frame * stride + frame_tap + margin * (frame_count - 1)) % frame_count
            for band in range(out.shape[1]):
                first_band = band * stride - margin
                for band_tap in range(max(-first_band, 0), min(inputs.shape[1] - first_band, size)):
                    for channel in range(out.shape[2]):
                        out[frame, band, channel] += (
                            inputs[source_frame, first_band + band_tap, channel]
                            * kernel[frame_tap, band_tap, channel]
                        )


def activate_rows(values: FloatArray, bias: FloatArray, uses_hard_swish: bool) -> None:
    """Add `bias` to (rows, channels), and apply hard swish or ReLU, in place."""
    assert bias.shape[0] == values.shape[1]
    zero, half, sixth, one = 0.0, 0.5, 1 / 6.0, 1.0  # as float32
    for row in range(values.shape[0]):
        for channel in range(values.shape[1]):
            value = values[row, channel] + bias[channel]
            if uses_hard_swish:
                values[row, channel] = value * min(max(value * sixth + half, zero), one)
            else:
                values[row, channel] = max(value, zero)
