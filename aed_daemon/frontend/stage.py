"""The front end: input channels in, STFT frames of the microphones out."""

import numpy as np

from aed_daemon.array_types import FloatArray
from aed_daemon.config.schema import ArraySettings
from aed_daemon.dsp.noise_model import NoiseModel
from aed_daemon.frontend.channel_monitor import MAX_SAMPLE_VALUE, ChannelMonitor
from aed_daemon.frontend.echo_remover import EchoRemover
from aed_daemon.frontend.frames import TICK_FRAMES, Frames
from aed_daemon.frontend.loopback_rotation import LoopbackRotationCorrector
from aed_daemon.frontend.stft_buffer import BUFFER_FRAMES, RECENT_FRAMES, StftBuffer


class FrontendStage:
    def __init__(
        self, array: ArraySettings, sample_rate: int, input_channel_count: int, first_sample: int
    ) -> None:
        self.microphones = microphones = array.select_microphones(input_channel_count)
        uses_all_channels = microphones == tuple(range(input_channel_count))
        self._selection = slice(None) if uses_all_channels else list(microphones)
        self._references = references = list(array.select_references(input_channel_count))
        self._loopback = LoopbackRotationCorrector(array, sample_rate, input_channel_count)
        # Echo suppression cannot be computed again from the audio.
        stored_frame_count = BUFFER_FRAMES if references else RECENT_FRAMES
        self.buffer = StftBuffer(sample_rate, len(microphones), first_sample, stored_frame_count)
        self.echo_remover = EchoRemover(self.buffer, len(references)) if references else None
        self.channel_monitor = ChannelMonitor(len(microphones))
        self._moving_stop_frame = 0

    @property
    def stream_time(self) -> float:
        return self.buffer.sample_count / self.buffer.stft.sample_rate

    @property
    def unverified_channels(self) -> list[int]:
        """The input channels with no fault that have carried only white noise so far."""
        monitor = self.channel_monitor
        channels = zip(self.microphones, monitor.states, monitor.is_verified, strict=True)
        return [
            channel for channel, state, is_verified in channels if state == "ok" and not is_verified
        ]

    def get_problem(self) -> str | None:
        """What is wrong with the reference or the poses."""
        if self.echo_remover and (fault := self.echo_remover.canceller.fault):
            return f"reference: {fault}"
        return self.buffer.poses.get_problem(self.stream_time)

    def append_block(self, block: FloatArray) -> None:
        """Add (samples, input channels) of at most one update interval."""
        if not self.echo_remover:
            self._append_inputs(block)
            return
        for part in filter(len, np.split(block, [self._loopback.samples_until_update])):
            shift = self._loopback.shift
            self._append_inputs(part)
            if shift != self._loopback.shift:  # the references were microphones until now
                self.echo_remover.reset_canceller()

    def _append_inputs(self, block: FloatArray) -> None:
        inputs = self._loopback.correct_block(block).T
        audio = inputs[self._selection]
        if not np.vdot(block, block) < MAX_SAMPLE_VALUE**2:
            audio = self.channel_monitor.zero_invalid_samples(audio)
        if self.echo_remover:
            self.echo_remover.append_audio(audio, inputs[self._references])
        else:
            self.buffer.append_audio(audio)

    def insert_gap(self, lost_sample_count: int) -> None:
        self.buffer.insert_gap(lost_sample_count)
        self._loopback.restart()
        if self.echo_remover:
            self.echo_remover.restart()

    def set_moving(self, frame_count: int) -> None:
        self._moving_stop_frame = self.buffer.frame_count + frame_count

    def set_comfort_noise(self, noise_model: NoiseModel) -> None:
        """The noise that replaces suppressed echo."""
        if self.echo_remover:
            self.echo_remover.set_noise_model(noise_model)

    def check_channels(self, start: int, skip_debounce: bool) -> None:
        """Update the channels' states from the frames from `start` on."""
        frames = start, self.buffer.frame_count
        read_audio = (
            self.echo_remover.get_input_audio if self.echo_remover else self.buffer.get_audio
        )
        self.channel_monitor.update_states(
            read_audio(*frames), self.buffer.get_spectrum(*frames), skip_debounce
        )

    def get_frames(self, start: int) -> Frames:
        """The buffered frames from `start` up to the next change of motion."""
        buffer, stop, is_turning = self.buffer, self.buffer.frame_count, False
        if is_hinted := start < self._moving_stop_frame:
            stop = min(stop, self._moving_stop_frame)
        if buffer.poses:
            ticks = range(start - start % TICK_FRAMES, max(stop, start + 1), TICK_FRAMES)
            states = (bool(buffer.poses.is_turning(buffer.get_frame_time(tick))) for tick in ticks)
            is_turning = next(states)
            changes = zip(ticks[1:], states, strict=True)
            stop = next((tick for tick, state in changes if state != is_turning), stop)
        monitor = self.channel_monitor
        return Frames(
            start, stop, buffer, monitor.usable_channels, monitor.is_verified, is_hinted, is_turning
        )
