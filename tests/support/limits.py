"""`[limits]` for tests that are not about them, in which a loaded machine must be no fault."""

from aed_daemon.config.schema import LimitSettings

RELAXED_LIMIT_S = 60


def format_limits(real_names=(), **values):
    """TOML lines. The limits in `real_names` keep their defaults."""
    relaxed = dict.fromkeys(LimitSettings.__struct_fields__, RELAXED_LIMIT_S)
    limits = {name: value for name, value in relaxed.items() if name not in real_names} | values
    return [f"limits.{name} = {value}" for name, value in limits.items()]


ALL_LIMITS = LimitSettings.__struct_fields__
