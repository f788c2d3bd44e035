"""The detection stage of Plinge et al., which classifies a sliding window in place of the MED."""

from collections import Counter, deque
from dataclasses import dataclass

import numpy as np

from aed_daemon.array_types import FloatArray, IntArray
from aed_daemon.baselines import bosf
from aed_daemon.baselines.cepstra import STFT_FRAMES_PER_FEATURE_FRAME, compute_cepstra
from aed_daemon.classification.model import Model
from aed_daemon.detection.activity import Activity, LabelledSpan
from aed_daemon.dsp.stft import HOP_S, compute_power
from aed_daemon.errors import UserError
from aed_daemon.frontend.frames import Frames
from aed_daemon.frontend.stft_buffer import MAX_EVENT_FRAMES
from aed_daemon.noise.interference import Interference
from aed_daemon.protocol.messages import EndReason

WINDOW_STFT_FRAMES, HOP_STFT_FRAMES = (
    bosf.WINDOW_FEATURE_FRAMES * STFT_FRAMES_PER_FEATURE_FRAME,
    bosf.HOP_FEATURE_FRAMES * STFT_FRAMES_PER_FEATURE_FRAME,
)
# Section 3.2.1's filter, in windows: the most frequent label of the last 1 s, if it covers 0.3 s.
VOTE_WINDOW_COUNT, MIN_VOTE_COUNT = (
    round(seconds / (HOP_STFT_FRAMES * HOP_S)) for seconds in (1.0, 0.3)
)
# A window votes for a sound once that fills a quarter of it, which is this far before its middle.
ONSET_LEAD_STFT_FRAMES = WINDOW_STFT_FRAMES // 4


def require_bosf(model: Model | None) -> bosf.BosfClassifier:
    if not model or not isinstance(model.classifier, bosf.BosfClassifier):
        raise UserError(
            'segmenter = "sliding" needs a model from `aed train --classifier bosf`;'
            " give one with --model, or remove the setting"
        )
    return model.classifier


def find_majority_class(votes: list[int]) -> int:
    """The post filter. Of labels with equal votes, the older one wins."""
    counts = Counter(vote for vote in votes if vote != bosf.BACKGROUND_CLASS).most_common(1)
    return counts[0][0] if counts and counts[0][1] >= MIN_VOTE_COUNT else bosf.BACKGROUND_CLASS


@dataclass
class _ClassifiedSound:
    class_index: int
    start_frame: int
    stop_frame: int


class SlidingWindowDetector:
    """A window's vote applies to the hop at its centre."""

    def __init__(self, model: Model | None, first_frame: int) -> None:
        self._bosf = require_bosf(model)
        self._class_names = ("", *(model.example_counts if model else ()))
        self.restart_at(first_frame)

    def restart_at(self, frame: int) -> None:
        self._next_frame = self._feature_stop_frame = self._earliest_onset_frame = frame
        self._sound: _ClassifiedSound | None = None
        # (channels, feature frames, words) of the frames that later windows need
        self._assignments: FloatArray = np.zeros((0, 0, 0), np.float32)
        # (a hop's first STFT frame, its class index)
        self._votes: deque[tuple[int, int]] = deque(maxlen=VOTE_WINDOW_COUNT)

    def process_frames(self, frames: Frames, interference: Interference) -> Activity:
        if frames.start != self._next_frame:
            self.restart_at(frames.start)
        self._next_frame = frames.stop
        buffered_frames = self._assignments.shape[1] * STFT_FRAMES_PER_FEATURE_FRAME
        first_stop = self._feature_stop_frame - buffered_frames + WINDOW_STFT_FRAMES
        spans, occupied_spans = list[LabelledSpan](), list[range]()
        if stops := range(first_stop, frames.stop + 1, HOP_STFT_FRAMES):
            votes = self._classify_windows(frames, interference.stationary.channels, stops)
            for stop, vote in zip(stops, votes, strict=True):
                spans += self._add_vote(vote, stop)
                if vote != bosf.BACKGROUND_CLASS:
                    occupied_spans.append(range(stop - WINDOW_STFT_FRAMES, stop))
        return Activity(spans=tuple(spans), occupied_spans=tuple(occupied_spans))

    def _classify_windows(self, frames: Frames, channels: IntArray, stops: range) -> list[int]:
        buffer, model = frames.buffer, self._bosf
        power = compute_power(buffer.get_spectrum(self._feature_stop_frame, stops[-1]))
        features = compute_cepstra(power, buffer.stft, model.max_frequency_hz)
        assignments = bosf.compute_soft_assignments(model.codebook, features.cepstra)
        if self._assignments.size:
            assignments = np.concatenate((self._assignments, assignments), axis=1)
        self._feature_stop_frame = stops[-1]
        self._assignments = assignments[:, len(stops) * bosf.HOP_FEATURE_FRAMES :]
        histograms = bosf.compute_window_histograms(assignments[channels])
        fused = model.compute_log_likelihoods(histograms, bosf.WINDOW_MODE).sum(axis=0)
        votes: list[int] = fused.argmax(axis=1).tolist()
        return votes

    def _add_vote(self, vote: int, now: int) -> list[LabelledSpan]:
        centre = now - (WINDOW_STFT_FRAMES + HOP_STFT_FRAMES) // 2
        self._votes.append((centre, vote))
        votes = [vote for _, vote in self._votes]
        winner, spans = find_majority_class(votes), []
        if sound := self._sound:
            # A few isolated votes after a pause do not extend the sound.
            is_supported = votes[-2 * MIN_VOTE_COUNT :].count(vote) >= MIN_VOTE_COUNT
            if vote == sound.class_index and is_supported:
                sound.stop_frame = centre + HOP_STFT_FRAMES
            reason: EndReason | None = None if winner == sound.class_index else "ended"
            if not reason and now + HOP_STFT_FRAMES - sound.start_frame > MAX_EVENT_FRAMES:
                reason = "continued" if vote == winner else "ended"
            spans.append(self._make_span(sound, now, reason))
            if reason:
                self._sound, self._earliest_onset_frame = None, sound.stop_frame
        if not self._sound and winner != bosf.BACKGROUND_CLASS:
            # Enough of the winner's votes must belong to no earlier sound.
            earliest = self._earliest_onset_frame
            frames = [frame for frame, vote in self._votes if vote == winner and frame >= earliest]
            if len(frames) >= MIN_VOTE_COUNT:
                start = frames[0] + ONSET_LEAD_STFT_FRAMES * (frames[0] > earliest)
                self._sound = _ClassifiedSound(winner, start, frames[-1] + HOP_STFT_FRAMES)
                spans.append(self._make_span(self._sound, now, None))
        return spans

    def _make_span(
        self, sound: _ClassifiedSound, now: int, reason: EndReason | None
    ) -> LabelledSpan:
        frames = range(sound.start_frame, sound.stop_frame)
        return LabelledSpan(frames, now, self._class_names[sound.class_index], reason)
