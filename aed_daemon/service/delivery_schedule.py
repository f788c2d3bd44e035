"""Decides how long the source may batch its blocks before a message would be late."""

import math
from collections.abc import Iterable

from aed_daemon.dsp.stft import HOP_S, seconds_to_frames
from aed_daemon.events.decision import Decision
from aed_daemon.events.parameters import EVENTS
from aed_daemon.frontend.frames import STEP_FRAMES, TICK_FRAMES
from aed_daemon.protocol.messages import Message, Track

# An event's first update is decided at the first step from this age on. Half a hop early, so that
# rounding does not select the block after the deciding one.
FIRST_UPDATE_S = (seconds_to_frames(EVENTS.update_times_s[0]) - 0.5) * HOP_S


class DeliverySchedule:
    """Times are stream times. Onsets have no deadline: the source's energy gate delivers them."""

    def __init__(self) -> None:
        self._first_update_times_s: dict[int, float] = {}  # by id, of the open events
        self._last_track_s = -math.inf

    def add_outputs(self, outputs: Iterable[Decision | Message]) -> None:
        for output in outputs:
            match output:
                case Decision(kind="onset"):
                    self._first_update_times_s[output.id] = output.onset_s + FIRST_UPDATE_S
                case Decision(kind="event"):
                    self._first_update_times_s.pop(output.id, None)
                case Track(active=True):
                    self._last_track_s = output.stream_time

    def get_deadline_s(self, now_s: float) -> float:
        """An event's first update is exact. Its end and a moving track wait one report interval."""
        update_times_s, interval_s = self._first_update_times_s.values(), TICK_FRAMES * HOP_S
        if not update_times_s and now_s - self._last_track_s > interval_s:
            return math.inf
        due_times_s = (time_s for time_s in update_times_s if time_s + STEP_FRAMES * HOP_S > now_s)
        return max(min([now_s + interval_s, *due_times_s]), now_s + HOP_S / 2)
