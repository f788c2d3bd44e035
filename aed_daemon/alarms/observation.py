"""The alarm stage's output."""

import math
from dataclasses import dataclass, replace

import numpy as np

from aed_daemon.array_types import BoolArray, FloatArray, IntArray
from aed_daemon.dsp.noise_model import NoiseModel
from aed_daemon.dsp.segment import Segment
from aed_daemon.dsp.stft import seconds_to_frames
from aed_daemon.frontend.stft_buffer import StftBuffer

# Other devices use the same horns and patterns, so no sound proves an alarm.
MAX_CONFIDENCE = 0.99
# With these log-odds, a pattern is reported even if no classifier has checked it.
CLEAR_LOG_ODDS = 2.0
# The classifier gets one cycle of the slowest three-pulse pattern, and a chirp's decay.
EVIDENCE_FRAMES, DECAY_FRAMES = seconds_to_frames(5.0), seconds_to_frames(0.2)


def compute_confidence(log_odds: float) -> float:
    return MAX_CONFIDENCE / (1 + math.exp(-log_odds))


@dataclass(frozen=True, eq=False)
class AlarmObservation:
    """A possible alarm that sounds, or pauses. `label` and `start_frame` identify it."""

    label: str
    log_odds: float  # that it is an alarm, from its pattern alone
    is_horn: bool  # it has a piezo horn's spectrum
    start_frame: int
    audible_frames: range  # up to the newest tone: from `start_frame`, or the newest burst
    is_intermittent: bool  # its bursts are far apart, and each is an event of its own
    is_due: bool  # it sounds, or its next burst may
    partials: BoolArray  # (bins,): where its power is
    background_psd: FloatArray  # (bins,)
    direction: FloatArray | None  # relative to the array at `stop_frame`

    @property
    def stop_frame(self) -> int:
        return self.audible_frames.stop

    @property
    def evidence_frames(self) -> range:
        return range(self.audible_frames.start, self.stop_frame + DECAY_FRAMES)[-EVIDENCE_FRAMES:]

    def make_noise_model(self, buffer: StftBuffer, channels: IntArray) -> NoiseModel:
        """The stationary noise model may contain the tone, so the background stands in."""
        shape = buffer.channel_count, 1, buffer.stft.bin_count
        empty = NoiseModel.from_noise(np.zeros(shape, np.complex64))
        return replace(empty, psd=empty.psd + self.background_psd, channels=channels)

    def extract_evidence(self, buffer: StftBuffer, channels: IntArray) -> Segment:
        """The newest seconds of its sound, for the classifier."""
        frames = self.evidence_frames
        frames = range(max(frames.start, buffer.first_frame), min(frames.stop, buffer.frame_count))
        return buffer.extract_segment(frames, self.make_noise_model(buffer, channels), True)

    def dominates_spectrum(self, excess_psd: FloatArray) -> bool:
        """Whether most of the (bins,) power is in the alarm's partials."""
        excess_psd = np.maximum(excess_psd, 0)
        return bool(excess_psd[self.partials].sum() > excess_psd.sum() / 2)
