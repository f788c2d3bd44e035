"""The state of one event between its onset and its end."""

import math
from dataclasses import dataclass, field
from typing import Literal

from aed_daemon.alarms.observation import AlarmObservation
from aed_daemon.array_types import FloatArray
from aed_daemon.dsp.endpointer import Endpointer
from aed_daemon.dsp.noise_model import NoiseModel
from aed_daemon.dsp.stft import seconds_to_frames
from aed_daemon.events.parameters import EVENTS
from aed_daemon.events.tracks import TrackRecord

DIRECTION_FRAMES = seconds_to_frames(EVENTS.onset_direction_s)

# What extends an event: the MED's energy and the direction votes; a steady source's presence;
# a detector that classifies; or an alarm's tone.
type EventDriver = Literal["energy", "presence", "label", "alarm"]


@dataclass(eq=False, slots=True)
class OpenEvent:
    endpointer: Endpointer
    noise_model: NoiseModel  # at the onset
    opened_frame: int
    driver: EventDriver = "energy"
    id: int = 0  # from 1, once its onset has been published
    track: TrackRecord | None = None
    label: str | None = None
    # Its onset is withheld while it may be a steady source's fluctuation, or this alarm's sound.
    may_be_steady_source: bool = False
    suspected_alarm: AlarmObservation | None = None
    direction: FloatArray | None = None  # of the track, near the onset
    direction_frame: int = 0  # when `direction` was measured
    direction_variance: float = math.inf
    adopted_frame: int | None = None  # when its sound became part of the noise model
    update_frames: list[int] = field(init=False)  # when the remaining updates are due

    def __post_init__(self) -> None:
        start = self.start_frame
        self.update_frames = [start + seconds_to_frames(time_s) for time_s in EVENTS.update_times_s]

    @property
    def start_frame(self) -> int:
        return self.endpointer.start_frame

    @property
    def frames(self) -> range:
        return range(self.endpointer.start_frame, self.endpointer.stop_frame)

    def assign_track(self, track: TrackRecord) -> None:
        if track is not self.track:
            self.track, self.direction = track, track.bearing.direction if track.bearing else None
            self.direction_frame = max(track.last_active_frame, self.start_frame)
        track.power = self.endpointer.peak_power

    def refine_direction(self, now: int) -> None:
        """Its track received direct sound in the frames just before `now`."""
        if not (self.track and (bearing := self.track.bearing)):
            return
        age, variance = now - self.start_frame, bearing.azimuth_variance
        is_sharper = age <= 4 * DIRECTION_FRAMES and variance < self.direction_variance / 2
        if age <= DIRECTION_FRAMES or is_sharper:
            self.direction, self.direction_frame = bearing.direction, now
            self.direction_variance = variance

    def pop_due_update(self, now: int) -> bool:
        """A later update waits for a pause to end, since the event may end first."""
        if not self.update_frames or self.update_frames[0] > now:
            return False
        is_first = len(self.update_frames) == len(EVENTS.update_times_s)
        if not is_first and self.endpointer.stop_frame < now:
            return False
        self.update_frames = [due for due in self.update_frames if due > now]
        return True
