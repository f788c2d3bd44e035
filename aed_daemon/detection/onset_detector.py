"""Onset detection: from threshold crossings, through the rejection rules, to a start frame."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from aed_daemon.array_types import BoolArray, FloatArray
from aed_daemon.detection import false_alarm_filters as filters
from aed_daemon.detection.multiple_energy_detector import MultipleEnergyDetector, WindowBlock
from aed_daemon.detection.multiscale_energy import seconds_to_level
from aed_daemon.detection.parameters import ONSETS
from aed_daemon.dsp.stft import db_to_power
from aed_daemon.frontend.frames import Frames
from aed_daemon.noise.parameters import BANDS

CONFIRMATION_LEVEL = seconds_to_level(ONSETS.confirmation_s)
REVERBERATION_LEVEL = seconds_to_level(ONSETS.reverberation_window_s)

type RejectionRule = Literal[
    "reverberation",
    "isolated_frame",
    "dropout",
    "channel_disagreement",
    "noise_direction",
    "rotation",
    "channel_fault",
]


@dataclass(frozen=True)
class OnsetTrigger:
    start_frame: int
    detection_frame: int
    level: int = 0  # of the window that crossed its threshold
    column: int = 0


class OnsetDetector:
    """Appends the rule of each rejected crossing to `rejections`."""

    def __init__(self, sync_frames: int, first_frame: int) -> None:
        self._sync_frames = sync_frames
        self.rejections: list[str] = []
        self._last_crossing_frame = -2
        self._rattle_frames = range(0)
        self.ignore_before(first_frame)

    def ignore_before(self, frame: int, after_event: bool = False) -> None:
        self._earliest_onset_frame = frame
        self._earliest_window_frame = frame  # also advances past rejected crossings
        # (columns,): the excess energy that remains of the last event.
        self._reverberation: FloatArray | None = np.array(np.inf) if after_event else None
        self._unconfirmed_trigger: OnsetTrigger | None = None

    @property
    def needs_every_frame(self) -> bool:
        """Whether it must also see blocks in which no window reaches a threshold."""
        return self._reverberation is not None or self._unconfirmed_trigger is not None

    def find_onset(
        self, frames: Frames, med: MultipleEnergyDetector, block: WindowBlock
    ) -> OnsetTrigger | None:
        """The first onset in `block`."""
        reverberation = self._track_reverberation(med, block.energies)
        stops = np.arange(1, len(reverberation) + 1) + block.start_frame
        # A long window would include the reverberation from when it was louder.
        earliest = np.where(reverberation.any(axis=1), stops - 2**REVERBERATION_LEVEL, 0)
        earliest = np.maximum(np.maximum.accumulate(earliest), self._earliest_window_frame)
        crossings = (block.energies > med.thresholds.onset) & block.is_valid
        crossings &= (stops[:, None] - med.window_lengths >= earliest[:, None])[:, :, None]
        for index, has_crossing in enumerate(crossings.any(axis=(1, 2)).tolist()):
            frame = block.start_frame + index
            if has_crossing and (
                trigger := self._evaluate_crossings(
                    frames,
                    med,
                    frame,
                    block.energies[index],
                    crossings[index],
                    reverberation[index],
                )
            ):
                return trigger
            pending = self._unconfirmed_trigger
            if pending and frame >= pending.detection_frame + 2**CONFIRMATION_LEVEL:
                self._unconfirmed_trigger = None
                rule = self._confirm_spatial_onset(frames, med, pending, block.slice_from(frame))
                if not rule:
                    return OnsetTrigger(pending.start_frame, frame)
                self.rejections.append(rule)
        self._earliest_window_frame = max(self._earliest_window_frame, int(earliest[-1]))
        return None

    def _track_reverberation(self, med: MultipleEnergyDetector, windows: FloatArray) -> FloatArray:
        """(frames, columns). Reverberation only decays, and ends below the hold threshold."""
        if self._reverberation is None:
            return np.zeros((len(windows), 1))
        level = min(REVERBERATION_LEVEL, windows.shape[1] - 1)
        excess = np.where(windows[:, level] > med.thresholds.hold[level], windows[:, level] - 1, 0)
        reverberation: FloatArray = np.minimum.accumulate(np.minimum(excess, self._reverberation))
        self._reverberation = reverberation[-1] if reverberation[-1].any() else None
        return reverberation

    def _evaluate_crossings(
        self,
        frames: Frames,
        med: MultipleEnergyDetector,
        frame: int,
        windows: FloatArray,
        crossings: BoolArray,
        reverberation: FloatArray,
    ) -> OnsetTrigger | None:
        """Judge the (levels, columns) of `windows` that end with `frame`."""
        bands, thresholds = med.bands, med.thresholds.onset
        crossings &= (frame + 1 - med.window_lengths >= self._earliest_window_frame)[:, None]
        if reverberation.any() and crossings.any():
            margin = db_to_power(ONSETS.reverberation_margin_db)
            crossings &= windows > thresholds * (1 + margin * reverberation)
            if not crossings.any():
                self.rejections.append("reverberation")
        is_spectral = bool(crossings[:, bands.spectral_columns].any())
        if is_spectral or self._unconfirmed_trigger:
            crossings[:, bands.spatial_columns] = False
        else:  # A rise that spatial whitening attenuates comes from the noise's direction.
            is_amplified = (
                windows[:, bands.spatial_columns] > windows[:, : BANDS.spatial_band_count]
            )
            crossings[:, bands.spatial_columns] &= is_amplified
        if not crossings.any():
            return None
        is_repeated, self._last_crossing_frame = self._last_crossing_frame == frame - 1, frame
        is_weak = filters.is_weak_frame(med, windows[0])
        if is_weak and not is_repeated:
            self.rejections.append("isolated_frame")
            return None

        level = int(crossings.any(axis=1).argmax())
        column = int(np.where(crossings[level], windows[level] / thresholds[level], 0).argmax())
        first = max(frame + 1 - 2**level - self._sync_frames, self._earliest_onset_frame)
        start_frame = _estimate_start_frame(med, first, frame, level, column)
        trigger = OnsetTrigger(start_frame, frame, level, column)
        if rule := self._find_rejection_rule(frames, med, trigger, first, windows[level], is_weak):
            self.rejections.append(rule)
            self._earliest_window_frame, self._unconfirmed_trigger = frame + 1, None
            return None
        if not is_spectral:
            self._unconfirmed_trigger = trigger
            return None
        earlier = self._unconfirmed_trigger or trigger
        return OnsetTrigger(min(start_frame, earlier.start_frame), frame)

    def _find_rejection_rule(
        self,
        frames: Frames,
        med: MultipleEnergyDetector,
        trigger: OnsetTrigger,
        first: int,
        energies: FloatArray,
        is_weak: bool,
    ) -> RejectionRule | None:
        """`first` is the first frame in which any channel may have detected the sound."""
        buffer, frame, level = frames.buffer, trigger.detection_frame, trigger.level
        recent_audio = buffer.get_audio(max(frame - 2, 0), frame + 1)
        if is_weak and filters.has_dropout(med, recent_audio, buffer.stft.hop_samples):
            return "dropout"
        spectrum = buffer.get_spectrum(first, frame + 1)
        voters = frames.is_verified
        if not voters.all() and filters.has_saturated_channel(med, recent_audio):
            voters = np.ones_like(voters)  # a fault is likelier than a single working microphone
        if not filters.has_channel_agreement(med, spectrum, level, trigger.column, voters):
            return "channel_disagreement"
        start = frame + 1 - 2**level
        # The last frames of a rattle are judged together with its first.
        if frame - self._rattle_frames.stop < self._sync_frames:
            if trigger.column > med.bands.broadband_column:  # its edges disturb spatial whitening
                return "noise_direction"
            start = min(start, max(self._rattle_frames.start, first))
        spectrum = buffer.get_spectrum(start, frame + 1)
        if filters.is_from_noise_direction(med, spectrum, level, energies):
            self._rattle_frames = range(start, frame)
            return "noise_direction"
        return None

    def _confirm_spatial_onset(
        self, frames: Frames, med: MultipleEnergyDetector, trigger: OnsetTrigger, block: WindowBlock
    ) -> RejectionRule | None:
        """Judge, at the first frame of `block`, a rise that only the spatial columns showed."""
        buffer, frame = frames.buffer, block.start_frame
        if not block.is_valid[0, 0, -1] or med.may_be_rotating(
            frame, trigger.level, trigger.column
        ):
            return "rotation"
        level = min(CONFIRMATION_LEVEL, len(med.window_lengths) - 1)
        spectrum = buffer.get_spectrum(trigger.start_frame, frame + 1)
        if filters.is_from_noise_direction(med, spectrum, level, block.energies[0, level]):
            return "noise_direction"
        span = trigger.detection_frame + 2, frame + 1
        if filters.has_channel_fault(med, buffer.get_audio(*span), buffer.get_spectrum(*span)):
            return "channel_fault"
        return None


def _estimate_start_frame(
    med: MultipleEnergyDetector, first: int, frame: int, level: int, column: int
) -> int:
    """The CUSUM estimate of the change point between frames `first` and `frame`."""
    energies = med.get_frame_energies(first, frame + 1)[:, column]
    evidence = np.minimum(energies / med.thresholds.get_cusum_reference(level, column) - 1, 1)
    return frame - int(np.cumsum(evidence[::-1]).argmax())
