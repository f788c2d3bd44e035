"""Keeps the ego noise model in the state directory, so that the first movement is not deaf."""

import asyncio
import contextlib
import io
import logging
import zipfile
from collections.abc import AsyncIterator
from dataclasses import asdict
from pathlib import Path

import numpy as np

from aed_daemon.dsp.covariance import COVARIANCE_BINS
from aed_daemon.errors import StorageError
from aed_daemon.noise.ego_noise import MEMORY_BLOCKS, EgoNoiseModel
from aed_daemon.noise.prewhitening import BandLayout
from aed_daemon.pipeline import Pipeline
from aed_daemon.service.worker_thread import run_in_thread
from aed_daemon.storage.atomic_write import write_atomically

log = logging.getLogger(__name__)

FILE_NAME = "ego_noise.npz"
FORMAT_VERSION = 1
# Limits the wear on flash storage. A power loss costs at most this much of the training.
SAVE_INTERVAL_S = 60.0
FINAL_SAVE_TIMEOUT_S = 2.0


class EgoNoiseStore:
    """The file is a cache: one that cannot be used is ignored, and the motors are learnt again."""

    def __init__(self, directory: Path, pipeline: Pipeline) -> None:
        self._path, self._pipeline = directory / FILE_NAME, pipeline
        self._memory = pipeline.noise.ego_noise.memory
        self._saved_state = self._get_state()

    def restore_memory(self) -> None:
        try:
            with zipfile.ZipFile(self._path) as archive:
                arrays = {
                    name.removesuffix(".npy"): np.load(io.BytesIO(archive.read(name)))
                    for name in archive.namelist()
                }
            if str(arrays.pop("identity")) != self._describe_input():
                raise ValueError("it is for another array, sample rate or format version")
            model = self._build_model(arrays) if arrays else None
        except FileNotFoundError:
            return
        except Exception as error:  # zipfile and numpy raise many types for damaged data
            log.warning("%s is ignored, and the motors will be learnt again: %s", self._path, error)
            return
        self._memory.model, self._memory.is_silent = model, model is None
        self._saved_state = self._get_state()

    def encode_memory(self) -> bytes | None:
        """The file's content, or None if nothing has changed since it was last encoded."""
        if self._get_state() == self._saved_state:
            return None
        self._saved_state, content = self._get_state(), io.BytesIO()
        arrays = asdict(self._memory.model) if self._memory.model else {}  # none: silent motors
        np.savez(content, identity=self._describe_input(), **arrays)
        return content.getvalue()

    def write_memory(self, content: bytes | None) -> None:
        try:
            if content:
                write_atomically(self._path, content)
        except StorageError as error:
            log.warning("the ego noise model was not saved: %s", error)

    @contextlib.asynccontextmanager
    async def keep_memory(self) -> AsyncIterator[None]:
        """Restores the memory, and saves its changes periodically and at the end."""

        async def save_memory() -> None:
            if content := self.encode_memory():
                await run_in_thread(lambda: self.write_memory(content))

        async def save_periodically() -> None:
            while True:
                await asyncio.sleep(SAVE_INTERVAL_S)
                await save_memory()

        self.restore_memory()
        task = asyncio.create_task(save_periodically())
        try:
            yield
        finally:
            task.cancel()
            with contextlib.suppress(TimeoutError):  # a hung disk must not block the shutdown
                await asyncio.wait_for(save_memory(), FINAL_SAVE_TIMEOUT_S)

    def _get_state(self) -> tuple[int, bool]:
        return self._memory.model.block_count if self._memory.model else 0, self._memory.is_silent

    def _describe_input(self) -> str:
        pipeline = self._pipeline
        sample_rate, positions = (
            pipeline.frontend.buffer.stft.sample_rate,
            pipeline.settings.array.positions,
        )
        return repr((FORMAT_VERSION, sample_rate, pipeline.frontend.microphones, positions))

    def _build_model(self, arrays: dict[str, np.ndarray]) -> EgoNoiseModel:
        block_count, buffer = int(arrays.pop("block_count")), self._pipeline.frontend.buffer
        channel_count, bin_count = buffer.channel_count, buffer.stft.bin_count
        row_count = min(block_count, MEMORY_BLOCKS)
        expected_shapes = {
            "psd": (channel_count, bin_count),
            "covariance": (min(bin_count, COVARIANCE_BINS), channel_count, channel_count),
            "levels": (row_count,),
            "band_powers": (row_count, len(BandLayout(bin_count).band_bins)),
        }
        for name, shape in expected_shapes.items():
            if not (row_count and arrays[name].shape == shape and np.isfinite(arrays[name]).all()):
                raise ValueError(f"`{name}` must be finite and have the shape {shape}")
        return EgoNoiseModel(**arrays, block_count=block_count)
