"""Tells the digital silence of a noise gate from that of a muted input."""

from aed_daemon.frontend.stft_buffer import UPDATE_INTERVAL_S

# A gate closes after each sound. A muted input leaves the room's noise on for longer than this.
MAX_OPEN_INTERVALS = round(30 / UPDATE_INTERVAL_S)
# After this much silence, the input may as well be muted.
MAX_CLOSED_INTERVALS = round(600 / UPDATE_INTERVAL_S)


class NoiseGateDetector:
    """A gate is present once a short signal has both followed and preceded digital silence."""

    def __init__(self) -> None:
        self.is_present = False
        self._open_count = MAX_OPEN_INTERVALS  # update intervals of signal since the last silence
        self._closed_count = 0

    def add_interval(self, is_silent: bool) -> None:
        if is_silent:
            self.is_present |= 0 < self._open_count < MAX_OPEN_INTERVALS
            self._open_count, self._closed_count = 0, self._closed_count + 1
        else:
            self._open_count, self._closed_count = self._open_count + 1, 0
        if self._open_count >= MAX_OPEN_INTERVALS or self._closed_count >= MAX_CLOSED_INTERVALS:
            self.is_present = False
