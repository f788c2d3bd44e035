"""An event's mixture, and the guided separation of its own source from the others."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import soxr

from aed_daemon.array_types import BoolArray, ComplexArray, FloatArray, IntArray
from aed_daemon.dsp.covariance import compute_quadratic_forms, sum_channel_powers
from aed_daemon.dsp.segment import Segment
from aed_daemon.dsp.stft import HOP_S, Stft, invert_frames, transform_frames
from aed_daemon.spatial.array_geometry import ArrayGeometry
from aed_daemon.spatial.array_rotation import ArrayRotation
from aed_daemon.spatial.mask_beamformer import (
    SAMPLE_RATE,
    compute_mvdr_weights,
    estimate_target_mask,
)

# Longer frames cancel more of the interferers' reverberation. An update has little audio and time.
FRAME_S, EARLY_FRAME_S = 0.128, 0.032
# The pre-roll of an update, and of an event that no other source precedes.
MIN_PRE_ROLL_S = 0.2
# A turning array gets a new beamformer after each such angle, and the shorter frames.
MAX_TURN_DEG = 15.0
# A source stays in the mixture for this long after its direct sound has ended.
REVERBERATION_S = 0.4
# A source that is alone for this long, from this long after the others, needs no separation.
MIN_EXCLUSIVE_S, DECAY_S = 0.6, 0.1
# A bin at this SNR is as likely to belong to the noise as to the sources.
NOISE_SNR = 3.0
# The lowest gain of the post-filter. A lower one removes more interference and distorts more.
POST_FILTER_FLOOR = 0.3
# The samples of 44.1 kHz audio coincide with those at SAMPLE_RATE once in this many.
MAX_ALIGNMENT_SAMPLES = 441


class SourceActivity(NamedTuple):
    direction: FloatArray  # a unit vector in the robot's frame
    spans_s: tuple[tuple[float, float], ...]  # when it sounds, from the start of the segment


class SeparatedSignal(NamedTuple):
    """The target as the first channel receives it, at SAMPLE_RATE."""

    pre_roll: FloatArray  # (samples,)
    audio: FloatArray  # (samples,)
    noise_psd: FloatArray  # (bins of the detector's STFT,) of the residual noise


class ExportSignal(NamedTuple):
    """The pre-roll and the target for a listener or a recognizer, at SAMPLE_RATE."""

    first_sample: int  # at SAMPLE_RATE, from stream time zero
    samples: FloatArray


@dataclass(frozen=True)
class Mixture:
    """An event as the microphones received it, with the sources that sounded during it."""

    segment: Segment
    pre_roll: FloatArray  # (channels, samples) that end where `segment.audio` starts
    geometry: ArrayGeometry | None = None
    sources: tuple[SourceActivity, ...] = ()  # the target first; empty if it has no direction
    rotation: ArrayRotation | None = None  # None without a pose at the onset
    has_suppressed_echo: bool = False  # in `segment.spectrum`, but not in `segment.audio`
    exclusive_frame_count: int | None = None  # until another event starts within the segment

    @property
    def is_overlapped(self) -> bool:
        return self.geometry is not None and len(self.sources) > 1

    @property
    def audio(self) -> FloatArray:
        """(channels, samples): the pre-roll, then the segment."""
        return np.concatenate((self.pre_roll, self.segment.audio), axis=1)

    @property
    def pre_roll_s(self) -> float:
        return float(self.pre_roll.shape[1] / self.segment.stft.sample_rate)

    @property
    def first_sample(self) -> int:
        """The index in the stream of the first sample of `audio`."""
        stft = self.segment.stft
        onset_sample = round(self.segment.onset_s * stft.sample_rate)
        return int(onset_sample - stft.hop_samples - self.pre_roll.shape[1])

    @property
    def is_separated(self) -> bool:
        """True once `separated` is cached, and so may be read on the event loop."""
        return "separated" in vars(self)

    @cached_property
    def turn_frames(self) -> list[int]:
        """The segment's frames from which a new beamformer applies. None is near the end."""
        return self.rotation.find_step_frames(MAX_TURN_DEG)[:-1] if self.rotation else []

    @cached_property
    def separated(self) -> SeparatedSignal:
        """With no other source, the beamformer only reduces the noise."""
        return _separate_target(self)

    @cached_property
    def exclusive_frames(self) -> range:
        """The longest run of frames without another source. With no directions, it is the first."""
        stft, frame_count = self.segment.stft, self.segment.spectrum.shape[1]
        if not self.is_overlapped:
            return range(self.exclusive_frame_count or frame_count)
        spans_s = sorted(span_s for source in self.sources[1:] for span_s in source.spans_s)
        runs, start = [], 0
        for start_s, stop_s in spans_s:
            runs.append(range(start, min(stft.count_frames(start_s), frame_count)))
            start = max(start, stft.count_frames(stop_s + DECAY_S))
        return max([*runs, range(start, frame_count)], key=len)

    @property
    def needs_separation(self) -> bool:
        return self.is_overlapped and len(self.exclusive_frames) * HOP_S < MIN_EXCLUSIVE_S

    @cached_property
    def target_segment(self) -> Segment:
        """What the classifier gets: one separated channel, or all in the exclusive frames."""
        if self.needs_separation:
            return self._separate_segment()
        segment, frames = self.segment, self.exclusive_frames
        if len(frames) < segment.spectrum.shape[1]:
            hop = segment.stft.hop_samples
            audio = segment.audio[:, frames.start * hop : (frames.stop + 1) * hop]
            spectrum = segment.spectrum[:, frames.start : frames.stop]
            segment = replace(segment, audio=audio, spectrum=spectrum)
        if not self.has_suppressed_echo:
            return segment
        # Residual echo misleads the classifier far less than the holes that suppression leaves.
        return replace(segment, spectrum=segment.stft.compute_spectrum(segment.audio))

    def _separate_segment(self) -> Segment:
        stft, (_, audio, noise_psd) = Stft(SAMPLE_RATE), self.separated
        audio = np.pad(audio, (0, 2 * stft.hop_samples - len(audio) % stft.hop_samples))[None]
        noise_psd = noise_psd + (1e-8 * noise_psd.max() + 1e-24)
        return replace(
            self.segment,
            stft=stft,
            audio=audio,
            spectrum=stft.compute_spectrum(audio),
            noise_psd=noise_psd[None],
            noise_covariance=noise_psd[:, None, None].astype(np.complex64),
            microphones=self.segment.microphones[:1],
        )


def compute_export_signal(mixture: Mixture, component: FloatArray | None = None) -> ExportSignal:
    """The mask also acts as a post-filter here. The classifier measured best without one.

    To measure the filter, pass a `component` of `mixture.audio`, which is filtered in its place.
    """
    sample_rate = mixture.segment.stft.sample_rate
    # Start on a sample of both rates, so that overlapping exports of one source are in phase.
    offsets = np.arange(min(mixture.pre_roll.shape[1] + 1, MAX_ALIGNMENT_SAMPLES))
    offset = int(((mixture.first_sample + offsets) * SAMPLE_RATE % sample_rate).argmin())
    frame_s = EARLY_FRAME_S if mixture.turn_frames else FRAME_S
    spectrum, sample_count = _compute_spectrum(mixture.audio[:, offset:], sample_rate, frame_s)
    weights, mask = _estimate_filter(mixture, spectrum, frame_s)
    if component is not None:
        spectrum, _ = _compute_spectrum(component[:, offset:], sample_rate, frame_s)
    signal = _synthesize_signal(
        _apply_weights(weights, spectrum) * np.maximum(mask, POST_FILTER_FLOOR)
    )
    first_sample = (mixture.first_sample + offset) * SAMPLE_RATE // sample_rate
    return ExportSignal(first_sample, signal[:sample_count])


def _separate_target(mixture: Mixture) -> SeparatedSignal:
    segment = mixture.segment
    pre_roll_s = MIN_PRE_ROLL_S
    if segment.is_complete:  # The pre-roll serves to learn the other sources.
        starts_s = (start_s for source in mixture.sources[1:] for start_s, _ in source.spans_s)
        pre_roll_s = max(pre_roll_s, -min(starts_s, default=-math.inf))
    if pre_roll_s < mixture.pre_roll_s:
        sample_count = round(pre_roll_s * segment.stft.sample_rate)
        mixture = replace(mixture, pre_roll=mixture.pre_roll[:, -sample_count:])
    frame_s = FRAME_S if segment.is_complete and not mixture.turn_frames else EARLY_FRAME_S
    spectrum, sample_count = _compute_spectrum(mixture.audio, segment.stft.sample_rate, frame_s)
    weights, _ = _estimate_filter(mixture, spectrum, frame_s)
    signal = _synthesize_signal(_apply_weights(weights, spectrum))[:sample_count]
    noise_psd = _compute_residual_psd(segment, weights, frame_s)
    start = round(mixture.pre_roll_s * SAMPLE_RATE)
    return SeparatedSignal(signal[:start], signal[start:], noise_psd)


def _estimate_filter(
    mixture: Mixture, spectrum: ComplexArray, frame_s: float
) -> tuple[ComplexArray, FloatArray]:
    """The (channels, frames or 1, bins) weights, and the (frames, bins) target mask."""
    times_s = np.arange(spectrum.shape[1]) * frame_s / 2 - mixture.pre_roll_s
    bounds = np.searchsorted(times_s, np.array(mixture.turn_frames) * mixture.segment.stft.hop_s)
    edges = sorted({0, *bounds.tolist(), len(times_s)})
    parts = [
        _estimate_static_filter(mixture, spectrum[:, start:stop], times_s[start:stop], frame_s)
        for start, stop in pairwise(edges)
    ]
    weights = np.stack([part_weights for part_weights, _ in parts], axis=1)
    if len(parts) > 1:
        weights = np.repeat(weights, np.diff(edges), axis=1)
    return weights, np.concatenate([mask for _, mask in parts])


def _estimate_static_filter(
    mixture: Mixture, spectrum: ComplexArray, times_s: FloatArray, frame_s: float
) -> tuple[ComplexArray, FloatArray]:
    """The (channels, bins) weights, and the (frames, bins) probability of no other source."""
    segment, power = mixture.segment, sum_channel_powers(spectrum)
    noise_power = segment.noise_psd.sum(axis=0)[_find_detector_bins(segment, frame_s)]
    # This window and scaling give a quarter of the PSD of the detector's STFT.
    snr = power / (noise_power * (HOP_S / frame_s / 2))
    presence = 1 - 1 / (1 + np.square(np.minimum(snr, 1e9) / NOISE_SNR))
    activity = np.array([_is_active(source, times_s, frame_s) for source in mixture.sources])
    # The pre-roll of a continued event holds the target too.
    is_active = activity[0] if mixture.sources else np.ones(len(times_s), bool)
    mask = np.ones_like(presence)
    if mixture.geometry and mixture.is_overlapped:
        directions = np.array([source.direction for source in mixture.sources], np.float32)
        if mixture.rotation:
            frame = float(np.maximum(times_s, 0).mean()) / mixture.segment.stft.hop_s
            directions @= mixture.rotation.get_rotation(frame).astype(np.float32)
        mask = estimate_target_mask(spectrum, presence, activity, directions, mixture.geometry)
    target_mask = presence * mask * is_active[:, None]
    return compute_mvdr_weights(spectrum, power, target_mask, float(is_active.mean())), mask


def _apply_weights(weights: ComplexArray, spectrum: ComplexArray) -> ComplexArray:
    return np.asarray((weights.conj() * spectrum).sum(axis=0))


def _find_detector_bins(segment: Segment, frame_s: float) -> IntArray:
    """For each bin of a longer frame, the nearest one that has a noise covariance."""
    bins = np.arange(round(frame_s * SAMPLE_RATE / 2) + 1) * (2 * HOP_S / frame_s)
    return np.asarray(np.rint(bins).astype(int).clip(1, len(segment.noise_covariance) - 1))


def _compute_residual_psd(segment: Segment, weights: ComplexArray, frame_s: float) -> FloatArray:
    """The noise behind the beamformer, in the bins of the detector's STFT at SAMPLE_RATE."""
    bins = _find_detector_bins(segment, frame_s)
    powers = compute_quadratic_forms(segment.noise_covariance[bins], weights).mean(axis=0)
    psd = np.bincount(bins, powers) / np.bincount(bins).clip(1)
    return np.asarray(psd[np.arange(Stft(SAMPLE_RATE).bin_count).clip(1, len(psd) - 1)], np.float32)


def _compute_spectrum(
    audio: FloatArray, sample_rate: int, frame_s: float
) -> tuple[ComplexArray, int]:
    """The (channels, frames, bins) STFT at SAMPLE_RATE, and the number of samples at that rate."""
    audio = soxr.resample(audio.T, sample_rate, SAMPLE_RATE, "MQ").T
    hop, sample_count = round(frame_s * SAMPLE_RATE / 2), audio.shape[1]
    padded = np.zeros((len(audio), (math.ceil(sample_count / hop) + 2) * hop), np.float32)
    padded[:, hop : hop + sample_count] = audio
    return transform_frames(padded, _make_window(hop) / (2 * hop) ** 0.5, hop + 1), sample_count


def _synthesize_signal(spectrum: ComplexArray) -> FloatArray:
    """The inverse of `_compute_spectrum` for one channel's (frames, bins)."""
    hop = spectrum.shape[1] - 1
    return invert_frames(spectrum, hop, _make_window(hop) * (2 * hop) ** 0.5)[hop:]


def _make_window(hop: int) -> FloatArray:
    return np.sin(np.arange(2 * hop, dtype=np.float32) * np.float32(np.pi / 2 / hop))


def _is_active(source: SourceActivity, times_s: FloatArray, frame_s: float) -> BoolArray:
    starts_s, stops_s = np.array(source.spans_s).T[:, :, None]
    is_inside = (times_s > starts_s - frame_s / 2) & (times_s < stops_s + REVERBERATION_S)
    return np.asarray(is_inside.any(axis=0))
