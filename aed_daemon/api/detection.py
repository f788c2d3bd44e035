"""Detection in whole recordings and in streams of blocks."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from aed_daemon.api.arguments import (
    ConfigArgument,
    ModelArgument,
    arrange_recording,
    resolve_model,
    resolve_settings,
    scale_samples,
    validate_sample_rate,
)
from aed_daemon.classification.published_labels import require_ignored_classes
from aed_daemon.config.schema import MAX_INPUT_CHANNELS
from aed_daemon.pipeline import InlinePipeline
from aed_daemon.protocol.messages import HIDDEN_END_REASONS, Event, Message, MessageStamper

# Long arrays are converted in parts, so that memory does not grow with their length.
MAX_BLOCK_SAMPLES = 24_000


class StreamingDetector:
    """The daemon's pipeline on blocks from the caller. Block sizes do not affect the results."""

    def __init__(
        self,
        sample_rate: float,
        channel_count: int,
        *,
        config: ConfigArgument = None,
        model: ModelArgument = None,
    ) -> None:
        """`config` and `model` are those of `detect_events`."""
        if not 1 <= channel_count <= MAX_INPUT_CHANNELS:
            raise ValueError(
                f"channel_count must be from 1 to {MAX_INPUT_CHANNELS}, got {channel_count}"
            )
        self._channel_count, self._is_finished = channel_count, False
        settings = resolve_settings(config)
        require_ignored_classes(settings, model := resolve_model(model, settings))
        self._pipeline = InlinePipeline(
            settings, validate_sample_rate(sample_rate), channel_count, model
        )
        self._stamper = MessageStamper(settings.service.source)

    def process_block(self, block: ArrayLike) -> list[Message]:
        """The messages that this (samples, channel_count) block completes. Mono may be 1-D."""
        if self._is_finished:
            raise ValueError("the stream is finished; create a new StreamingDetector")
        samples = np.asarray(block)
        samples = samples[:, None] if samples.ndim == 1 else samples
        # A block can be shorter than it is wide, so its orientation cannot be guessed.
        if samples.shape[1:] != (self._channel_count,):
            raise ValueError(
                f"block must have the shape (samples, {self._channel_count}), got"
                f" {np.shape(block)}; transpose a (channels, samples) array with .T"
            )
        messages = []
        for start in range(0, len(samples), MAX_BLOCK_SAMPLES):
            part = scale_samples(samples[start : start + MAX_BLOCK_SAMPLES])
            messages += self._stamp_messages(self._pipeline.process_block(part))
        return messages

    def finish_stream(self) -> list[Message]:
        """Ends the stream, and returns the messages of the sounds that were still open."""
        self._is_finished = True
        return self._stamp_messages(self._pipeline.end_stream())

    def _stamp_messages(self, messages: Iterable[Message]) -> list[Message]:
        return [self._stamper.stamp_message(message, 0.0) for message in messages]


def detect_events(
    audio: ArrayLike,
    sample_rate: float,
    *,
    config: ConfigArgument = None,
    model: ModelArgument = None,
) -> list[Event]:
    """Detect, classify and localize the sounds in a recording, as `aed replay` does.

    Args:
        audio: (samples,), (samples, channels) or (channels, samples). Floats have a full scale
            of 1; integers are scaled by their type.
        sample_rate: in Hz.
        config: a settings file, a preset's name, or a dict of the file's sections. Directions
            need its `[array] positions`.
        model: a `Model` or its file. Default: that of `config`, or the bundled one.

    Returns:
        The events in the order of their onsets, without ignored ones.

    Raises:
        ValueError: for an invalid `audio` or `sample_rate`.
        UserError: for an invalid `config` or `model`.
    """
    samples = arrange_recording(audio)
    detector = StreamingDetector(sample_rate, samples.shape[1], config=config, model=model)
    events = (
        message
        for message in detector.process_block(samples) + detector.finish_stream()
        if isinstance(message, Event) and message.end_reason not in HIDDEN_END_REASONS
    )
    return sorted(events, key=lambda event: event.onset)
