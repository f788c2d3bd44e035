"""The only writer of the ego noise model.

With no model, what the first movement sounds like is learnt as the motors. If that is nothing,
they are silent, and later movements are treated as stillness. With a model, everything that is
no event trains it, and so does an event that proves to be motor noise.
"""

import numpy as np

from aed_daemon.array_types import ComplexArray
from aed_daemon.dsp.noise_model import NoiseModel
from aed_daemon.dsp.stft import db_to_power
from aed_daemon.frontend.frames import TICK_FRAMES, Frames
from aed_daemon.noise.ego_noise import EgoNoiseMemory, EgoNoiseModel, count_blocks
from aed_daemon.noise.ego_noise_canceller import EgoNoiseCanceller, is_near_field
from aed_daemon.noise.interference import Motors, NoiseUpdate
from aed_daemon.noise.parameters import EGO_NOISE
from aed_daemon.noise.prewhitening import Prewhitener

WARM_UP_BLOCKS = count_blocks(EGO_NOISE.warm_up_s)
CANCELLER_REFRESH_BLOCKS = count_blocks(EGO_NOISE.canceller_refresh_s)


class EgoNoiseEstimator:
    def __init__(self) -> None:
        self.memory = EgoNoiseMemory()
        self.movement_start_frame: int | None = None
        self._silent_block_count = 0  # consecutive, in this movement
        self._began_during_event = False
        self._canceller: EgoNoiseCanceller | None = None

    def process_frames(
        self, frames: Frames, prewhitener: Prewhitener, update: NoiseUpdate, is_tick: bool
    ) -> Motors | None:
        """Learn from the frames before `frames`, and return the motors that run in them."""
        now, idle_since = frames.start, update.idle_since_frame
        if span := update.motor_frames:
            self.memory.is_silent = False
            for start in span[::TICK_FRAMES]:
                block = frames.buffer.get_spectrum(start, start + TICK_FRAMES)
                self._learn_block(block, prewhitener, is_adopted=True)
        if not frames.is_moving:
            self.movement_start_frame = None
            return None
        if self.movement_start_frame is None:
            self.movement_start_frame, self._silent_block_count = now, 0
            self._began_during_event = idle_since is None
        start = now - 2 * TICK_FRAMES  # a sound may be rising in the newest frames
        is_idle = idle_since is not None and start >= max(self.movement_start_frame, idle_since)
        if is_idle and is_tick and not self.memory.is_silent:
            self._observe_block(frames, start + TICK_FRAMES, prewhitener)
        return None if self.memory.is_silent else self._describe_motors(prewhitener)

    def _describe_motors(self, prewhitener: Prewhitener) -> Motors:
        noise_power, columns = prewhitener.noise_power, prewhitener.bands.band_columns
        floor = np.full(len(noise_power), np.inf)  # only the band columns can detect
        if not (model := self.memory.model):
            return Motors(None, None, floor)
        if not self._canceller or self._canceller.stationary is not prewhitener.noise_model:
            self._canceller = EgoNoiseCanceller(model, prewhitener.noise_model)
        if model.block_count >= WARM_UP_BLOCKS:
            floor[columns] = model.floor / noise_power[columns]
        return Motors(model, self._canceller, floor)

    def _observe_block(self, frames: Frames, stop: int, prewhitener: Prewhitener) -> None:
        """Train on the block before frame `stop`, which holds no event."""
        memory, stationary = self.memory, prewhitener.noise_model
        block = frames.buffer.get_spectrum(stop - TICK_FRAMES, stop)
        is_audible = self._learn_block(block, prewhitener)
        self._silent_block_count = 0 if is_audible else self._silent_block_count + 1
        block_count = memory.model.block_count if memory.model else 0
        # A brief sound that a longer silence follows did not come from the motors.
        is_provisional = block_count < count_blocks(EGO_NOISE.provisional_s)
        is_silent = is_provisional and self._silent_block_count >= WARM_UP_BLOCKS + block_count
        # A sound that starts with a hint skips the near-field test.
        needs_test = self._began_during_event or not frames.is_hinted
        if is_audible and block_count == WARM_UP_BLOCKS and needs_test:
            spectrum = frames.buffer.get_spectrum(max(stop - block_count * TICK_FRAMES, 0), stop)
            is_silent = len(stationary.channels) > 1 and not is_near_field(spectrum, stationary)
        if is_silent:
            memory.model, memory.is_silent, self._canceller = None, True, None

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
        if not (is_trusted and self._canceller):
            self._canceller = EgoNoiseCanceller(updated, stationary)
        powers = prewhitener.compute_band_powers(self._canceller.cancel_noise(spectrum))
        # Sounds just below the floor must not raise it.
        is_spatial = len(stationary.channels) > 1
        if not (is_trusted and is_spatial and model.exceeds_leakage_limit(powers, level)):
            self.memory.model = updated.add_band_powers(powers)
            if updated.block_count % CANCELLER_REFRESH_BLOCKS == 0:
                self._canceller = EgoNoiseCanceller(updated, stationary)
        return True
