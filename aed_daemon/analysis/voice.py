"""The voice of an event that the analysis has labelled as speech."""

from aed_daemon.events.decision import Decision
from aed_daemon.features.voice import Voice, embed_voice
from aed_daemon.protocol.messages import SPEECH_LABEL, ClassifiedMessage, Message


def measure_voice(decision: Decision, message: Message) -> Voice | None:
    """`message` is the analysis of `decision`, which has already separated the sound."""
    is_speech = isinstance(message, ClassifiedMessage) and SPEECH_LABEL in message.labels
    is_speech = is_speech and decision.kind != "source"  # that is only a steady source's label
    return embed_voice(decision.mixture.target_segment) if is_speech and decision.mixture else None
