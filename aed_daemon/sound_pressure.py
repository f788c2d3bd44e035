"""Levels in dB SPL, from those against full scale and one calibration value."""

from dataclasses import replace

from aed_daemon.protocol.messages import ClassifiedMessage, Health, Message, Track


def add_sound_pressure(message: Message, full_scale_db_spl: float | None) -> Message:
    if full_scale_db_spl is None:
        return message
    if isinstance(message, ClassifiedMessage | Track):
        return replace(message, level_db_spl=round(message.level_db + full_scale_db_spl, 1))
    if isinstance(message, Health):
        levels_db = [
            None if level_db is None else round(level_db + full_scale_db_spl, 1)
            for level_db in message.levels_db
        ]
        return replace(message, levels_db_spl=levels_db)
    return message
