"""The only writer of the ego noise model.

Only an event that proves to be motor noise starts a model. Until then movement is treated as
stillness. With a model, the frames of a movement that hold no event train it too.
"""

import numpy as np

from aed_daemon.array_types import ComplexArray
from aed_daemon.dsp.noise_model import NoiseModel
from aed_daemon.dsp.stft import db_to_power
from aed_daemon.frontend.frames import TICK_FRAMES, Frames
from aed_daemon.noise.ego_noise import EgoNoiseMemory, EgoNoiseModel, count_blocks
from aed_daemon.noise.ego_noise_canceller import EgoNoiseCanceller
from aed_daemon.noise.interference import Motors, NoiseUpdate
from aed_daemon.noise.parameters import EGO_NOISE
from aed_daemon.noise.prewhitening import Prewhitener

MAX_SILENT_BLOCKS = count_blocks(EGO_NOISE.max_silence_s)
CANCELLER_REFRESH_BLOCKS = count_blocks(EGO_NOISE.canceller_refresh_s)


class EgoNoiseEstimator:
    def __init__(self) -> None:
        self.memory = EgoNoiseMemory()
        self.movement_start_frame: int | None = None
        self._was_audible = False  # anything, in this movement
        self._silent_block_count = 0  # in consecutive movements in which nothing was audible
        self._canceller: EgoNoiseCanceller | None = None

    def process_frames(
        self, frames: Frames, prewhitener: Prewhitener, update: NoiseUpdate, is_tick: bool
    ) -> Motors | None:
        """Learn from the frames before `frames`, and return the motors that run in them."""
        now, idle_since, memory = frames.start, update.idle_since_frame, self.memory
        if span := update.motor_frames:
            memory.is_silent = False
            for start in span[::TICK_FRAMES]:
                block = frames.buffer.get_spectrum(start, start + TICK_FRAMES)
                self._learn_block(block, prewhitener, is_adopted=True)
        if not frames.is_moving:
            if self.movement_start_frame is not None:
                self._end_movement()
            return None
        if self.movement_start_frame is None:
            self.movement_start_frame, self._was_audible = now, False
        start = now - 2 * TICK_FRAMES  # a sound may be rising in the newest frames
        if idle_since is None:
            self._was_audible = True
        elif memory.model and is_tick and start >= max(self.movement_start_frame, idle_since):
            block = frames.buffer.get_spectrum(start, start + TICK_FRAMES)
            self._was_audible |= self._learn_block(block, prewhitener)
            self._silent_block_count += 1
        return self._describe_motors(memory.model, prewhitener) if memory.model else None

    def _end_movement(self) -> None:
        """An untrusted model that silent movements outlast was learnt from another sound."""
        self.movement_start_frame, model = None, self.memory.model
        if self._was_audible:
            self._silent_block_count = 0
        elif not model or (
            model.observed_s < EGO_NOISE.trusted_s
            and self._silent_block_count >= model.block_count + MAX_SILENT_BLOCKS
        ):
            self.memory.model, self.memory.is_silent, self._canceller = None, True, None

    def _describe_motors(self, model: EgoNoiseModel, prewhitener: Prewhitener) -> Motors:
        noise_power, columns = prewhitener.noise_power, prewhitener.bands.band_columns
        floor = np.full(len(noise_power), np.inf)  # only the band columns can detect
        floor[columns] = model.floor / noise_power[columns]
        if not self._canceller or self._canceller.stationary is not prewhitener.noise_model:
            self._canceller = EgoNoiseCanceller(model, prewhitener.noise_model)
        return Motors(model, self._canceller, floor)

    def _learn_block(
        self, spectrum: ComplexArray, prewhitener: Prewhitener, is_adopted: bool = False
    ) -> bool:
        """Add (all channels, TICK_FRAMES, bins) to the model. False if it is not audible."""
        noise_power = prewhitener.noise_power[prewhitener.bands.band_columns]
        min_powers = db_to_power(EGO_NOISE.min_rise_db) * noise_power
        if not (prewhitener.compute_band_powers(spectrum) > min_powers).any():
            return False
        block, stationary = NoiseModel.from_noise(spectrum), prewhitener.noise_model
        psd, covariance = block.psd - stationary.psd, block.covariance - stationary.covariance
        level = float(np.abs(psd[stationary.channels]).sum(axis=1).mean())
        model = self.memory.model or EgoNoiseModel.create_empty(psd, covariance, len(noise_power))
        updated = model.add_signature(psd, covariance, level)
        is_trusted = not is_adopted and model.observed_s >= EGO_NOISE.trusted_s
        canceller = self._canceller
        is_cancelled = (
            canceller and canceller.measure_attenuation(spectrum) > canceller.min_attenuation
        )
        if not (is_trusted and canceller):
            canceller = EgoNoiseCanceller(updated, stationary)
        powers = prewhitener.compute_band_powers(canceller.cancel_noise(spectrum))
        # Sounds just below the floor must not raise it.
        is_motors = is_adopted or len(stationary.channels) == 1 or (is_cancelled and not is_trusted)
        if is_motors or not model.exceeds_leakage_limit(powers, level):
            self.memory.model, self._canceller = updated.add_band_powers(powers), canceller
            if is_trusted and updated.block_count % CANCELLER_REFRESH_BLOCKS == 0:
                self._canceller = EgoNoiseCanceller(updated, stationary)
        return True
