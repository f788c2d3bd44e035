"""Sources in a room, and their images: the signals that the microphones receive from them."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.signal import oaconvolve

from aed_daemon.array_types import FloatArray
from aed_daemon.datasets.label_files import Label, LabelDirection
from aed_daemon.simulation.rooms import Room, SourcePosition

# RMS levels in dBFS: all noise sources on the robot together, and each microphone's own noise.
FAN_DB, SENSOR_NOISE_DB = -46.0, -76.0
LOOP_CROSSFADE_S = 0.25


@dataclass(frozen=True, kw_only=True)
class SoundSource:
    name: str
    waveform: FloatArray  # (samples,), at the room's sample rate
    onset_s: float
    path: tuple[SourcePosition, ...]  # for equal parts of the duration: one for a static source
    room: Room
    level_db: float  # the RMS at the microphones, over the waveform's duration

    @property
    def offset_s(self) -> float:
        return self.onset_s + len(self.waveform) / self.room.sample_rate

    @property
    def label(self) -> Label:
        directions = (
            LabelDirection(position.azimuth_deg, position.elevation_deg) for position in self.path
        )
        return Label(self.onset_s, self.offset_s, self.name, directions=tuple(directions))

    def render_image(self) -> FloatArray:
        """(samples, microphones), from the onset to the end of the reverberation."""
        responses = [self.room.compute_responses(position) for position in self.path]
        if len(responses) == 1:
            image = apply_responses(self.waveform, responses[0])
        else:
            image = _apply_moving_responses(self.waveform, responses)
        return scale_to_level(image, self.level_db, len(self.waveform))


def apply_responses(waveform: FloatArray, responses: FloatArray) -> FloatArray:
    """(samples, microphones): the full convolution with (microphones, taps)."""
    return np.ascontiguousarray(oaconvolve(waveform[None].astype(np.float32), responses, axes=1).T)


def scale_to_level(image: FloatArray, level_db: float, sample_count: int) -> FloatArray:
    """Scales `image` so that its first `sample_count` samples have an RMS of `level_db`."""
    return image * np.float32(10 ** (level_db / 20) / image[:sample_count].std())


def generate_sensor_noise(sample_count: int, microphone_count: int, rng: Generator) -> FloatArray:
    noise = rng.standard_normal((sample_count, microphone_count), np.float32)
    return noise * np.float32(10 ** (SENSOR_NOISE_DB / 20))


def crossfade_loop(waveform: FloatArray, sample_rate: int) -> FloatArray:
    """Fades the end into the start with equal power, so that repeating it makes no click."""
    fade_count = min(round(LOOP_CROSSFADE_S * sample_rate), len(waveform) // 2)
    angle = np.linspace(0, np.pi / 2, fade_count, dtype=np.float32)
    loop, tail = np.split(waveform.astype(np.float32), [len(waveform) - fade_count])
    loop[:fade_count] = loop[:fade_count] * np.sin(angle) + tail * np.cos(angle)
    return loop


def render_noise_loop(
    waveform: FloatArray, room: Room, position: SourcePosition, level_db: float
) -> FloatArray:
    """(samples, microphones): one period of a source that repeats `waveform` for ever."""
    loop, responses = crossfade_loop(waveform, room.sample_rate), room.compute_responses(position)
    tap_count = responses.shape[1]
    image = apply_responses(np.resize(loop, tap_count + len(loop)), responses)
    return scale_to_level(image[tap_count:][: len(loop)], level_db, len(loop))


def _apply_moving_responses(waveform: FloatArray, responses: list[FloatArray]) -> FloatArray:
    """Interpolates linearly between the responses of the waveform's equal parts."""
    tap_count, part_samples = max(x.shape[1] for x in responses), len(waveform) / len(responses)
    image = np.zeros((len(waveform) + tap_count, len(responses[0])), np.float32)
    for index, part_responses in enumerate(responses):
        start = max(int((index - 0.5) * part_samples), 0)
        samples = np.arange(start, min(int((index + 1.5) * part_samples) + 1, len(waveform)))
        path_indices = np.clip(samples / part_samples - 0.5, 0, len(responses) - 1)
        weights = np.maximum(1 - np.abs(path_indices - index), 0)
        part = apply_responses(waveform[samples] * weights, part_responses)
        image[start : start + len(part)] += part
    return image
