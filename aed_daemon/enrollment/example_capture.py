"""Events with their audio, held in memory only."""

import io
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import soundfile
import soxr

from aed_daemon.array_types import FloatArray
from aed_daemon.datasets.example import PRE_ROLL_S, Example, extract_target_example
from aed_daemon.protocol.messages import Event
from aed_daemon.spatial.separation import Mixture
from aed_daemon.storage.clip_archive import Clip

MAX_RECENT_EVENTS, MAX_RECENT_BYTES = 30, 32e6
ENVELOPE_POINTS = 48
# Every browser and sound card supports this sample rate.
PLAYBACK_SAMPLE_RATE, PLAYBACK_PEAK = 48_000, 0.7


@dataclass(frozen=True)
class CapturedExample:
    event: Event
    example: Example
    is_correction: bool = False

    def to_summary(self) -> dict[str, Any]:
        event, waveform = self.event, self.example.audio[0]
        peaks = np.array([np.ptp(part) for part in np.array_split(waveform, ENVELOPE_POINTS)])
        return {
            "id": event.id,
            "length_s": round(event.offset - event.onset, 2),
            "snr_db": event.snr_db,
            "azimuth_deg": event.azimuth_deg,
            "heard_as": event.label,
            "outline": np.rint(100 * peaks / (peaks.max() + 1e-20)).astype(int).tolist(),
        }


def capture_example(event: Event, mixture: Mixture) -> CapturedExample | None:
    """None for an overlapped event whose separation was shed or failed."""
    if mixture.needs_separation and not mixture.is_separated:
        return None
    if mixture.is_overlapped and not mixture.is_separated:  # Separation would block the event loop.
        mixture = replace(mixture, segment=mixture.target_segment, sources=mixture.sources[:1])
    return CapturedExample(event, extract_target_example(event.label, mixture))


def convert_saved_clip(clip: Clip) -> CapturedExample:
    pre_roll, sound = np.split(clip.samples, [clip.onset_sample])
    # The silence that replaces a hidden sound is no background noise.
    pre_roll = np.trim_zeros(pre_roll[-round(PRE_ROLL_S * clip.sample_rate) :], "f")
    background = pre_roll[None] if pre_roll.size else None
    example = Example(clip.event.label, sound[None], clip.sample_rate, background)
    return CapturedExample(clip.event, example)


class RecentExampleCache:
    """The most recent events, by id, within a count and a memory limit."""

    def __init__(self) -> None:
        self.examples: dict[int, CapturedExample] = {}

    def add_example(self, captured: CapturedExample) -> None:
        cached = self.examples
        cached[captured.event.id] = captured
        while len(cached) > MAX_RECENT_EVENTS or (
            len(cached) > 1 and self._count_bytes() > MAX_RECENT_BYTES
        ):
            del cached[next(iter(cached))]

    def _count_bytes(self) -> int:
        examples = [captured.example for captured in self.examples.values()]
        parts = [part for example in examples for part in (example.audio, example.background)]
        return sum(part.nbytes for part in parts if part is not None)


def encode_playback_wav(audio: FloatArray, sample_rate: int) -> bytes:
    """A mono WAV file of the loudest row of `audio` (channels, samples), peak-normalized."""
    loudest = audio[audio.var(axis=1).argmax()]
    waveform = soxr.resample(loudest - loudest.mean(), sample_rate, PLAYBACK_SAMPLE_RATE)
    waveform *= PLAYBACK_PEAK / (np.abs(waveform).max(initial=0) + 1e-20)
    soundfile.write(content := io.BytesIO(), waveform, PLAYBACK_SAMPLE_RATE, "PCM_16", format="WAV")
    return content.getvalue()
