"""The spatial stage: while anything sounds, direction votes and the tracker find its sources."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from aed_daemon.array_types import FloatArray
from aed_daemon.config.schema import ArraySettings
from aed_daemon.detection.activity import Activity
from aed_daemon.dsp.noise_model import NoiseModel
from aed_daemon.dsp.stft import HOP_S, seconds_to_frames
from aed_daemon.frontend.frames import STEP_FRAMES, TICK_FRAMES, Frames
from aed_daemon.noise.interference import Interference
from aed_daemon.spatial.array_geometry import ArrayGeometry, get_array_geometry
from aed_daemon.spatial.array_rotation import measure_rotation
from aed_daemon.spatial.channel_order import ChannelOrderMonitor
from aed_daemon.spatial.direction_votes import RISE_LAGS, DirectionScorer, DirectionVotes
from aed_daemon.spatial.observation import (
    FORCED_DIRECTION_FRAMES,
    LASTING_FRAMES,
    MAX_PAUSE_FRAMES,
    MAX_TURN_FRAMES,
    Bearing,
    Observation,
)
from aed_daemon.spatial.tracker import TRACKER, DirectionTracker, StepEvidence

# A steady source is localized at this interval, from this many frames.
RELOCATION_INTERVAL_FRAMES, RELOCATION_FRAMES = 6 * TICK_FRAMES, 6 * STEP_FRAMES
# The channel order is checked on a sound of these ages, unless the array turns by this angle.
ORDER_CHECK_FRAMES, MAX_CHECKED_TURN_DEG = (FORCED_DIRECTION_FRAMES, seconds_to_frames(0.45)), 15.0


class SpatialStage:
    def __init__(self, array: ArraySettings, microphones: Sequence[int]) -> None:
        self._microphones = microphones
        self._tracker = DirectionTracker()
        self.geometry: ArrayGeometry | None = None  # None while directions cannot be measured
        self._scorers: list[tuple[NoiseModel, DirectionScorer]] = []  # the newest last
        self._spans: dict[int, range] = {}  # by key: from a source's first to its last activity
        self._next_step_frame = RISE_LAGS[-1]  # the first frame of the next step
        self._predicted_frame = 0
        self._orientation: FloatArray | None = None  # of the array, at `_predicted_frame`
        # Of the current sound: its start, the sources that it had, and the last dominant one.
        self._onset_frame, self._sounding_keys, self._dominant_key = 0, set[int](), -1
        self._has_direction = False
        self._order_check_frames: list[int] = []
        self.set_array(array)

    def set_array(self, array: ArraySettings) -> None:
        self._array, self.channel_order = array, ChannelOrderMonitor(array, self._microphones)
        self.forget_sources()

    def forget_sources(self, kept_keys: Sequence[int | None] = ()) -> None:
        for key in self._spans.keys() - set(kept_keys):
            self._tracker.remove_track(key)
            del self._spans[key]

    def find_geometry(self, channels: Sequence[int]) -> ArrayGeometry | None:
        """None without positions, and while the channel order does not fit them."""
        return (
            None if self.channel_order.fault else get_array_geometry(self._array, tuple(channels))
        )

    def process_frames(
        self, frames: Frames, interference: Interference, activity: Activity
    ) -> list[Observation]:
        """One observation for each step with evidence, and for each tick with any source."""
        channels = interference.stationary.channels.tolist()
        observations = self._set_geometry(self.find_geometry(channels), frames.start)
        energies, onsets = activity.energies, deque(activity.onsets)
        if not (self._array.positions and (energies or self._spans)):
            return observations
        votes = deque[DirectionVotes]()
        for now in frames.list_grid_frames(STEP_FRAMES if energies else TICK_FRAMES):
            while onsets and onsets[0].decided_frame < now:
                self._start_sound(onsets.popleft().start_frame)
                votes.clear()
            if energies and energies.is_sounding[now - 1 - frames.start]:
                if self._check_channel_order(frames, interference, now):
                    observations += self._set_geometry(self.find_geometry(channels), now)
                is_raised = bool(energies.is_raised[now - 1 - frames.start])
                observations += self._follow_sound(frames, interference, votes, now, is_raised)
            if self._spans and now % TICK_FRAMES == 0:
                self._run_tick(frames, interference, now)
                observations.append(self._make_observation(now, now, StepEvidence()))
        for onset in onsets:
            self._start_sound(onset.start_frame)
        return observations

    def _set_geometry(self, geometry: ArrayGeometry | None, now: int) -> list[Observation]:
        if geometry is self.geometry:
            return []
        self.geometry, self._scorers = geometry, []
        if geometry:
            self._tracker.set_channel_count(len(geometry.positions))
        else:
            self.forget_sources()
        return [self._make_observation(now, now, StepEvidence())]

    def _start_sound(self, start_frame: int) -> None:
        """Skip the idle frames before `start_frame`."""
        self._next_step_frame = max(start_frame - start_frame % STEP_FRAMES, self._next_step_frame)
        self._onset_frame, self._sounding_keys, self._dominant_key = start_frame, set(), -1
        self._has_direction = False
        self._order_check_frames = [start_frame + age for age in ORDER_CHECK_FRAMES]
        self._tracker.reset_candidates()

    def _follow_sound(
        self,
        frames: Frames,
        interference: Interference,
        votes: deque[DirectionVotes],
        now: int,
        is_raised: bool,
    ) -> list[Observation]:
        """Run the steps up to `now`. The `votes` of all of `frames` are computed in one batch."""
        is_overdue = now - self._onset_frame >= FORCED_DIRECTION_FRAMES
        # While a steady source's event is open, a weak direction is probably that source's own.
        may_force = is_overdue and not interference.has_steady_event(now)
        if self._dominant_key in self._spans:  # It may sound on without attacks.
            self._extend_span(self._dominant_key, now)
        observations = []
        while (start := self._next_step_frame) < now:
            self._next_step_frame = stop = start + STEP_FRAMES
            force = may_force and not self._has_direction
            if not (self.geometry and (is_raised or force)):  # as in a sound's hangover
                if votes:
                    votes.popleft()
                continue
            if not votes:
                span = range(start, frames.stop)
                votes += self._compute_votes(frames, interference, interference.total, span)
            self._predict_to(frames, stop)
            step = self._tracker.update_tracks(votes.popleft(), force)
            if step.evidence:
                self._dominant_key = max(step.evidence, key=step.evidence.__getitem__)
                self._has_direction |= is_overdue or bool(step.onsets)
                self._sounding_keys |= step.evidence.keys()
                for key in step.evidence:
                    self._extend_span(key, stop)
                observations.append(self._make_observation(now, stop, step))
            if len(self._spans) == TRACKER.max_track_count:
                keys = sorted(self._spans, key=lambda key: self._spans[key].stop)
                self.forget_sources(keys[1:])
        return observations

    def _extend_span(self, key: int, stop: int) -> None:
        """Separate sounds from one direction do not add up to a lasting source."""
        span = self._spans.get(key, range(stop, stop))
        is_continued = len(span) >= LASTING_FRAMES or stop - span.stop <= MAX_PAUSE_FRAMES // 2
        self._spans[key] = range(span.start if is_continued else stop, stop)

    def _compute_max_pauses(self) -> dict[int, int]:
        """In frames, by key."""
        lasting_keys = [key for key, span in self._spans.items() if len(span) >= LASTING_FRAMES]
        turns = dict.fromkeys(lasting_keys, MAX_TURN_FRAMES) if len(lasting_keys) > 1 else {}
        return dict.fromkeys(self._spans, MAX_PAUSE_FRAMES) | turns

    def _run_tick(self, frames: Frames, interference: Interference, now: int) -> None:
        self._predict_to(frames, now)
        for source in interference.steady_sources:
            if (key := source.direction_key) is None or key not in self._spans:
                continue
            self._spans[key] = range(now, now)  # It takes no turns.
            if now % RELOCATION_INTERVAL_FRAMES == 0 and np.array_equal(
                source.earlier_model.channels, interference.stationary.channels
            ):  # It shows only against the noise without it.
                span = range(now - RELOCATION_FRAMES, now)
                votes = self._compute_votes(frames, interference, source.earlier_model, span)
                self._tracker.relocate_track(key, votes)
        pauses = self._compute_max_pauses().items()
        self.forget_sources([key for key, limit in pauses if now - self._spans[key].stop <= limit])

    def _check_channel_order(self, frames: Frames, interference: Interference, now: int) -> bool:
        """Check a sound that is one undisturbed wavefront, if that is due."""
        if not self._order_check_frames or now < self._order_check_frames[0]:
            return False
        self._order_check_frames = [frame for frame in self._order_check_frames if frame > now]
        buffer, span = frames.buffer, range(self._onset_frame, now)
        rotation = measure_rotation(buffer, span, now)
        if (
            not self.channel_order.is_checking
            or len(self._sounding_keys) > 1
            or frames.is_hinted
            or span.start < buffer.suppressed_stop_frame
            or (rotation and rotation.find_step_frames(MAX_CHECKED_TURN_DEG))
        ):
            return False
        self.channel_order.check_segment(buffer.extract_segment(span, interference.total, False))
        return True

    def _compute_votes(
        self, frames: Frames, interference: Interference, noise_model: NoiseModel, span: range
    ) -> list[DirectionVotes]:
        scorer = next((scorer for model, scorer in self._scorers if model is noise_model), None)
        if not scorer:
            assert self.geometry
            covariance = noise_model.get_regularized()[1]
            scorer = DirectionScorer(self.geometry, frames.buffer.stft, covariance)
            kept = [source.earlier_model for source in interference.steady_sources]
            kept.append(interference.total)
            self._scorers = [pair for pair in self._scorers if any(pair[0] is one for one in kept)]
            self._scorers.append((noise_model, scorer))
        stop = span.stop - len(span) % STEP_FRAMES
        spectrum = frames.buffer.get_spectrum(span.start - RISE_LAGS[-1], stop)
        if canceller := interference.canceller:
            spectrum = canceller.limit_bursts(spectrum)
        return scorer.compute_votes(spectrum[noise_model.channels])

    def _predict_to(self, frames: Frames, frame: int) -> None:
        previous = self._orientation
        self._orientation = frames.buffer.get_orientation(frame, frame, is_continuous=True)
        if previous is not None and self._orientation is not None:
            self._tracker.rotate_tracks(self._orientation.T @ previous)
        if frame > self._predicted_frame:
            self._tracker.predict_tracks((frame - self._predicted_frame) * HOP_S)
            self._predicted_frame = frame

    def _make_observation(self, now: int, step_stop: int, step: StepEvidence) -> Observation:
        max_pauses = self._compute_max_pauses()
        bearings = {
            track.key: Bearing(
                track.azimuth_deg,
                track.elevation_deg,
                track.azimuth_variance,
                max_pauses[track.key],
            )
            for track in self._tracker.tracks
        }
        onset_frames = {key: step_stop - age for key, age in step.onsets.items()}
        return Observation(now, self.geometry, bearings, step.evidence, onset_frames)
