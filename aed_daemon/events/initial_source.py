"""A source that already runs at the start, such as a tap, and so is in the first noise model.

Only its label tells it from the robot's fans, so it is offered to the analysis once. Its event and
its track have the id INITIAL_SOURCE_ID, and are published only if it is named.
"""

from dataclasses import replace

import numpy as np

from aed_daemon.array_types import FloatArray
from aed_daemon.dsp.clip_segmentation import MAX_CLIP_NOISE_RATIO
from aed_daemon.dsp.stft import hz_to_bin
from aed_daemon.events.decision import INITIAL_SOURCE_ID, Decision, EventOutput, make_initial_track
from aed_daemon.events.registry import EventRegistry
from aed_daemon.events.steady_events import SOURCE_WINDOW_FRAMES
from aed_daemon.frontend.stft_buffer import UPDATE_INTERVAL_FRAMES
from aed_daemon.spatial.separation import Mixture

# The source has stopped once the noise model has fallen by this much, on average over the bins.
STOP_FALL_DB = 3.0
BINS = slice(hz_to_bin(200), hz_to_bin(7_000))


class InitialSource:
    def __init__(self, registry: EventRegistry) -> None:
        self._registry = registry
        self._busy_frame = 0
        self._onset_s: float | None = None  # set once it has been offered
        self._psd: FloatArray | None = None  # of the noise model, until the source stops

    def check_background(self, is_muted: bool) -> list[EventOutput]:
        """Call once in each update interval."""
        registry, interference = self._registry, self._registry.interference
        if not interference:
            return []
        model = interference.stationary
        psd = model.psd[model.channels, BINS].mean(axis=0) + 1e-30
        if self._psd is not None and 10 * np.log10(self._psd / psd).mean() > STOP_FALL_DB:
            return self.end_track()
        if is_muted or registry.open_events or interference.steady_sources or interference.motors:
            self._busy_frame = registry.now + UPDATE_INTERVAL_FRAMES  # up to the next call
        frames = range(registry.now - SOURCE_WINDOW_FRAMES, registry.now)
        quiet_frame = max(self._busy_frame, registry.idle_since_frame, interference.start_frame)
        if self._onset_s is not None or frames.start < quiet_frame:
            return []
        buffer = registry.frames.buffer
        self._onset_s, self._psd = buffer.get_frame_time(frames.start), psd
        # As for a clip: the whole noise model would subtract the source from itself.
        gain = np.float32(MAX_CLIP_NOISE_RATIO)
        residual = replace(model, psd=gain * model.psd, covariance=gain * model.covariance)
        segment, now_s = (
            buffer.extract_segment(frames, residual, True),
            buffer.get_frame_time(frames.stop),
        )
        decision = Decision(
            kind="source",
            id=INITIAL_SOURCE_ID,
            track_id=INITIAL_SOURCE_ID,
            onset_s=self._onset_s,
            decided_s=now_s,
            mixture=Mixture(segment, segment.audio[:, :0]),
            offset_s=now_s,
            end_reason="background",
        )
        return [decision]

    def end_track(self) -> list[EventOutput]:
        if self._onset_s is None or self._psd is None:
            return []
        self._psd, registry = None, self._registry
        now_s = registry.frames.buffer.get_frame_time(registry.now)
        return [make_initial_track(self._onset_s, now_s, is_active=False)]
