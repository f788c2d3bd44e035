"""An online MVDR beamformer that follows one direction, frame by frame.

A mask divides each frame between the target and competitors around it. The mask trains the
interference covariance and the target's steering vector, and is the post-filter.
"""

import math
from dataclasses import dataclass

import numpy as np

from aed_daemon.array_types import ComplexArray, FloatArray
from aed_daemon.dsp.stft import HOP_S, compute_power
from aed_daemon.spatial.array_geometry import ArrayGeometry
from aed_daemon.spatial.array_rotation import make_yaw_rotation
from aed_daemon.spatial.mask_beamformer import SAMPLE_RATE, estimate_target_mask
from aed_daemon.spatial.steering import compute_free_steering

# A frame is two hops, which is the lag. Longer frames cancel more reverberation.
HOP_RATE_HZ = 25
HOP_SAMPLES = SAMPLE_RATE // HOP_RATE_HZ
FREQUENCIES_HZ = np.linspace(0, SAMPLE_RATE / 2, HOP_SAMPLES + 1)
SPEECH_BINS = (FREQUENCIES_HZ > 300) & (FREQUENCIES_HZ < 5000)


@dataclass(frozen=True)
class FocusParameters:
    # Unknown sources are represented by directions this far apart around the target.
    competitor_spacing_deg: int = 45
    # A direction that the array cannot tell from the target's this well is no competitor.
    min_competitor_angle_deg: float = 20.0
    # A bin at this SNR is as likely to belong to the noise as to the sources.
    noise_snr: float = 3.0
    # With this multiple of an equal share of the bins, the target sounds, also without an event.
    min_target_share: float = 1.7
    hangover_s: float = 0.2
    interference_memory_s: float = 2.0
    target_memory_s: float = 4.0
    # Both memories fade by 1/e when the target's direction changes by this.
    memory_deg: float = 20.0
    # The weight of the free-field steering vector, in frames of the target alone.
    free_field_weight: float = 0.3
    diagonal_loading: float = 1e-2
    # The post-filter's lowest gain while the target sounds, and while it is silent.
    sounding_floor: float = 0.3
    silent_floor: float = 0.05


FOCUS = FocusParameters()


class FocusBeamformer:
    """The output is the target as the first channel receives it, at SAMPLE_RATE."""

    def __init__(
        self, sample_rate: int, channel_count: int, geometry: ArrayGeometry | None
    ) -> None:
        """`sample_rate` is a multiple of HOP_RATE_HZ. With no `geometry`, it only resamples."""
        self._geometry, self.hop_samples = geometry, sample_rate // HOP_RATE_HZ
        self._window = _make_window(self.hop_samples)
        self._synthesis_window = _make_window(HOP_SAMPLES)
        self._previous_hop: FloatArray = np.zeros((channel_count, self.hop_samples), np.float32)
        self._overlap: FloatArray = np.zeros(HOP_SAMPLES, np.float32)
        shape = len(FREQUENCIES_HZ), channel_count
        self._interference = np.zeros((*shape, channel_count), np.complex64)
        self._target = np.zeros(shape, np.complex64)  # a column of its covariance
        self._mean_power = np.zeros(len(FREQUENCIES_HZ), np.float32)
        self._direction: FloatArray | None = None
        self._hangover_hops = 0
        self.has_detected_target = False  # in the newest frame

    def process_hop(
        self,
        audio: FloatArray,
        direction: FloatArray | None,
        other_directions: list[FloatArray],
        noise_psd: FloatArray,
        is_sounding: bool,
    ) -> FloatArray:
        """From (channels, hop_samples), the HOP_SAMPLES of the previous hop.

        `noise_psd` is summed over the channels, in the bins of the detector's STFT.
        """
        frame = np.hstack((self._previous_hop, audio)) * self._window
        self._previous_hop = audio.copy()
        bins = np.fft.rfft(frame, norm="forward").T[: HOP_SAMPLES + 1]
        spectrum = np.zeros_like(self._target)
        spectrum[1 : len(bins)] = bins[1:]
        output = spectrum[:, 0]
        if self._geometry and direction is not None:
            power = compute_power(spectrum).sum(axis=1) + 1e-20
            noise_power = np.interp(FREQUENCIES_HZ * 2 * HOP_S, range(len(noise_psd)), noise_psd)
            snr = power / (noise_power * (HOP_S * HOP_RATE_HZ / 4) + 1e-20)
            presence = (1 - 1 / (1 + np.square(snr / FOCUS.noise_snr))).astype(np.float32)
            directions = _list_directions(self._geometry, direction, other_directions)
            mask = _estimate_mask(spectrum, presence, directions, self._geometry)
            self.has_detected_target = bool(
                (mask * presence)[SPEECH_BINS].mean() * len(directions) > FOCUS.min_target_share
            )
            if self.has_detected_target:
                self._hangover_hops = round(FOCUS.hangover_s * HOP_RATE_HZ)
            self._hangover_hops -= 1
            is_sounding = is_sounding or self._hangover_hops >= 0
            if is_sounding and other_directions:
                # The competitors would take the target's own reverberation for interference.
                directions = np.array([direction, *other_directions], np.float32)
                mask = _estimate_mask(spectrum, presence, directions, self._geometry)
            free_field = compute_free_steering(
                self._geometry.positions, direction[None], FREQUENCIES_HZ
            )[:, :, 0]
            self._forget_statistics(direction)
            weights = self._update_weights(
                spectrum, power, mask * presence, free_field, is_sounding
            )
            floor = FOCUS.sounding_floor if is_sounding else FOCUS.silent_floor
            output = np.vecdot(weights, spectrum) * np.maximum(mask, floor)
        signal = np.fft.irfft(output, norm="forward") * self._synthesis_window
        samples, self._overlap = self._overlap + signal[:HOP_SAMPLES], signal[HOP_SAMPLES:]
        return np.asarray(samples)

    def _forget_statistics(self, direction: FloatArray) -> None:
        previous = direction if self._direction is None else self._direction
        turn = _measure_angle_deg(previous, direction) / FOCUS.memory_deg
        self._interference *= math.exp(-turn - 1 / HOP_RATE_HZ / FOCUS.interference_memory_s)
        self._target *= math.exp(-turn)
        self._direction = direction

    def _update_weights(
        self,
        spectrum: ComplexArray,
        power: FloatArray,
        mask: FloatArray,
        free_field: ComplexArray,
        is_sounding: bool,
    ) -> ComplexArray:
        """(bins, channels). The steering vector is learnt only while the target sounds."""
        channel_count = spectrum.shape[1]
        self._mean_power += (power - self._mean_power) / (HOP_RATE_HZ * FOCUS.interference_memory_s)
        # Loud cells are compressed, so that a few errors of the mask do not dominate.
        scaled = spectrum * ((1 - mask) / np.cbrt(power) / np.cbrt(self._mean_power) ** 2)[:, None]
        self._interference += scaled[:, :, None] * spectrum[:, None].conj()
        if is_sounding:
            self._target *= math.exp(-1 / HOP_RATE_HZ / FOCUS.target_memory_s)
            self._target += spectrum * (spectrum[:, 0].conj() * mask**2 / power)[:, None]
        prior = free_field * free_field[:, :1].conj() * (FOCUS.free_field_weight / channel_count)
        steering = self._target + prior
        steering /= steering[:, :1]
        loading = (
            FOCUS.diagonal_loading / channel_count * np.einsum("kcc->k", self._interference).real
        )
        identity = np.eye(channel_count, dtype=np.float32)
        covariance = self._interference + (loading[:, None, None] + 1e-4) * identity
        weights = np.linalg.solve(covariance, steering[:, :, None])[:, :, 0]
        return np.asarray(weights / np.vecdot(steering, weights).real[:, None])


def _estimate_mask(
    spectrum: ComplexArray, presence: FloatArray, directions: FloatArray, geometry: ArrayGeometry
) -> FloatArray:
    """The first direction's (bins,) posterior in one frame."""
    activity = np.ones((len(directions), 1), bool)
    frame = np.ascontiguousarray(spectrum.T)[:, None]
    mask: FloatArray = estimate_target_mask(frame, presence[None], activity, directions, geometry)[
        0
    ]
    return mask


def _list_directions(
    geometry: ArrayGeometry, target: FloatArray, others: list[FloatArray]
) -> FloatArray:
    """(sources, 3): the target, the other sources, and competitors in the gaps between them."""
    angles_deg = range(FOCUS.competitor_spacing_deg, 360, FOCUS.competitor_spacing_deg)
    directions = [geometry.fold_direction(target)]
    for candidate in *others, *(make_yaw_rotation(angle_deg) @ target for angle_deg in angles_deg):
        folded = geometry.fold_direction(candidate)
        if (
            min(_measure_angle_deg(folded, kept) for kept in directions)
            > FOCUS.min_competitor_angle_deg
        ):
            directions.append(folded)
    return np.array(directions, np.float32)


def _measure_angle_deg(first: FloatArray, second: FloatArray) -> float:
    return math.degrees(math.acos(max(min(first @ second, 1), -1)))


def _make_window(hop: int) -> FloatArray:
    return np.sin(np.arange(2 * hop, dtype=np.float32) * np.float32(np.pi / 2 / hop))
