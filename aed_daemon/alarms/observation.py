"""The alarm stage's output."""

from dataclasses import dataclass

import numpy as np

from aed_daemon.array_types import FloatArray


@dataclass(frozen=True)
class AlarmObservation:
    """An alarm that sounds, or pauses. `label` and `start_frame` identify it."""

    label: str
    confidence: float
    start_frame: int
    stop_frame: int  # where the tone was last heard
    bin_index: int
    level_db: float  # of the pulses
    background_power: float
    direction: FloatArray | None  # relative to the array at `stop_frame`

    def dominates_spectrum(self, excess_psd: FloatArray) -> bool:
        """Whether most of the (bins,) power is the alarm's tone."""
        excess_psd, index = np.maximum(excess_psd, 0), self.bin_index
        return bool(excess_psd[index - 2 : index + 3].sum() > excess_psd.sum() / 2)
