"""The pipeline's timestamped inputs besides the audio: poses, and `mute` and `moving` hints."""

from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple

from aed_daemon.array_types import FloatArray
from aed_daemon.frontend.pose_buffer import Pose

type HintKind = Literal["mute", "moving"]


class Hint(NamedTuple):
    received_s: float  # stream time
    kind: HintKind
    duration_s: float
    labels: tuple[str, ...] = ()  # those that a mute still reports


type RobotInput = Pose | Hint


def interleave_inputs(
    blocks: Iterable[FloatArray],
    sample_rate: int,
    inputs: Iterable[RobotInput],
    apply_input: Callable[[RobotInput], None],
) -> Iterator[FloatArray]:
    """Yield the audio, and apply each input before the samples that follow its reception.

    `inputs` are in the order of reception. Only hints divide a block: a pose may come early.
    """
    remaining = iter(inputs)
    pending, position = next(remaining, None), 0
    for block in blocks:
        stop = position + len(block)
        while pending and (sample := round(pending.received_s * sample_rate)) <= stop:
            if isinstance(pending, Hint) and sample > position:
                yield block[: sample - position]
                block, position = block[sample - position :], sample
            apply_input(pending)
            pending = next(remaining, None)
        if len(block):
            yield block
        position = stop
