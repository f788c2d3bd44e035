"""The detection stage's output."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from aed_daemon.array_types import BoolArray, FloatArray
from aed_daemon.detection.parameters import STATIONARITY
from aed_daemon.dsp.stft import seconds_to_frames
from aed_daemon.protocol.messages import EndReason

STEADY_FRAMES = seconds_to_frames(STATIONARITY.window_s)
STEADY_TEST_FRAMES = seconds_to_frames(STATIONARITY.test_interval_s)
# `peak_powers` starts this far before the frames, since an onset is known only after its start.
LOOKBACK_FRAMES = 64


class Onset(NamedTuple):
    start_frame: int
    decided_frame: int  # the decision used the frames before this one
    is_interruption: bool = False  # a much louder sound, from another source, within a sound


class LabelledSpan(NamedTuple):
    """A sound so far, from a detector that also classifies."""

    frames: range
    decided_frame: int
    label: str
    end_reason: EndReason | None = None  # set once it has ended


@dataclass(frozen=True)
class Energies:
    """What the MED measured in each frame."""

    start_frame: int
    excess_powers: FloatArray  # (frames, levels), as `Endpointer.add_frames` takes them
    peak_powers: FloatArray  # (LOOKBACK_FRAMES + frames,): above the noise, in the strongest band
    snrs: FloatArray  # (frames,): of the band that has risen most, over the last step
    is_raised: BoolArray  # (frames,): a short window exceeds its hold threshold
    is_sounding: BoolArray  # (frames,): between an onset and the end of all sound

    def get_peak_power(self, start: int, stop: int) -> float:
        """A lower limit for the peak over two frames: half of the greatest frame's power."""
        offset = LOOKBACK_FRAMES - self.start_frame
        powers = self.peak_powers[max(start, stop - LOOKBACK_FRAMES) + offset : stop + offset]
        return float(np.max(powers, initial=0)) / 2


@dataclass(frozen=True)
class Activity:
    """Whether anything sounds in a run of frames, regardless of its source."""

    energies: Energies | None = None  # None if nothing is above the noise
    onsets: tuple[Onset, ...] = ()
    # At a stationarity test at the end of the run: the frames that were steady, if any.
    steady_frames: range | None = None
    stationary_frames: range | None = None  # a longer and less strict test, for long sounds
    spans: tuple[LabelledSpan, ...] = ()
    occupied_spans: tuple[range, ...] = ()  # frames outside `spans` that are no noise either
    rejections: list[str] = field(default_factory=list)  # the rule of each rejected crossing


NO_ACTIVITY = Activity()
