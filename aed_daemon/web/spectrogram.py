"""The pipeline's spectrogram and multiscale energy as columns of an image."""

from dataclasses import dataclass

import numpy as np

from aed_daemon.array_types import FloatArray
from aed_daemon.detection.stage import DetectionStage
from aed_daemon.dsp.stft import compute_power
from aed_daemon.frontend.stft_buffer import BUFFER_FRAMES
from aed_daemon.pipeline import Pipeline

ROW_COUNT = 112
# Rows are even in log(1 + f / KNEE_HZ), as on the mel scale.
KNEE_HZ = 700.0
# The ratio of energy to threshold, both in dB, that saturates the colormap.
MAX_THRESHOLD_RATIO = 40


@dataclass(frozen=True)
class SpectrogramColumns:
    """Column `n` starts `n * column_s` into the stream."""

    first: int
    column_s: float
    max_frequency_hz: float
    power_db: FloatArray  # (columns, ROW_COUNT), the lowest frequency first
    # (columns, levels): 0 at the noise floor, 1 at the threshold, 2 at most
    multiscale_energy: FloatArray

    @property
    def stop(self) -> int:
        return self.first + len(self.power_db)


def compute_latest_columns(
    pipeline: Pipeline, first: int, frames_per_column: int, max_frames: int
) -> SpectrogramColumns:
    """The whole columns from `first` on that lie within the newest `max_frames`."""
    stft_buffer, stft = pipeline.frontend.buffer, pipeline.frontend.buffer.stft
    # Columns are indexed by stream time, which is ahead of the frame index after a gap.
    end = round(stft_buffer.get_frame_time(stft_buffer.frame_count) / stft.hop_s)
    available_frames = min(max_frames, BUFFER_FRAMES - 2, stft_buffer.frame_count)
    first = max(first, -((available_frames - end) // frames_per_column))
    column_count = max(end // frames_per_column - first, 0)
    start = first * frames_per_column - end + stft_buffer.frame_count
    power, ratios = _read_frames(pipeline, start, start + column_count * frames_per_column)

    def group_frames(values: FloatArray) -> FloatArray:
        return values.reshape(column_count, frames_per_column, values.shape[1])

    max_frequency_hz = float(stft.frequencies_hz[-1])
    edges_hz = KNEE_HZ * np.expm1(
        np.linspace(0, np.log1p(max_frequency_hz / KNEE_HZ), ROW_COUNT + 1)
    )
    lowest_bins = np.rint(edges_hz[:-1] / stft.frequencies_hz[1]).astype(int).clip(1)
    widths = np.diff(lowest_bins, append=stft.bin_count).clip(1)
    rows = np.add.reduceat(group_frames(power).mean(axis=1), lowest_bins, axis=1) / widths
    ratios = group_frames(ratios).max(axis=1)
    excess = np.log(ratios.clip(1, MAX_THRESHOLD_RATIO)) / np.log(MAX_THRESHOLD_RATIO)
    return SpectrogramColumns(
        first,
        frames_per_column * stft.hop_s,
        max_frequency_hz,
        10 * np.log10(rows + 1e-20),
        np.minimum(ratios, 1) + excess,
    )


def _read_frames(pipeline: Pipeline, start: int, stop: int) -> tuple[FloatArray, FloatArray]:
    """(frames, bins) of power, and (frames, levels) of MED energy over its threshold, in dB."""
    spectrum = pipeline.frontend.buffer.get_spectrum(start, stop)
    power = compute_power(spectrum[pipeline.frontend.channel_monitor.usable_channels]).mean(axis=0)
    if not isinstance(pipeline.detection, DetectionStage):
        return power, np.zeros((len(power), pipeline.settings.detector.levels))
    med = pipeline.detection.med
    windows = np.maximum(med.get_window_energies(start, stop), 1)
    return power, (np.log(windows) / np.log(med.thresholds.onset)).max(axis=2)


def compute_row_positions(frequencies_hz: FloatArray, max_frequency_hz: float) -> FloatArray:
    """From 0 at the bottom of the image to 1 at its top."""
    return np.log1p(frequencies_hz / KNEE_HZ) / float(np.log1p(max_frequency_hz / KNEE_HZ))
