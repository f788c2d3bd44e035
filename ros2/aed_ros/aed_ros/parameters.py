"""Read-only node parameters that accept numbers as users type them: 90 as well as 90.0."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from rcl_interfaces.msg import ParameterDescriptor
from rclpy.node import Node

from aed_daemon.client import ConfigurationError

MAX_INTEGER = 2**31 - 1
EXPECTED_VALUES = {
    bool: "true or false",
    str: "text",
    int: f"an integer from 1 to {MAX_INTEGER}",
    float: "a positive number",
    list: "three numbers, as in [0,0,90]",
}


def declare_parameters(node: Node, table: Mapping[str, tuple[Any, str]]) -> dict[str, Any]:
    """`table` maps names to (default, description). Each value gets the type of its default."""
    values = {}
    for name, (default, description) in table.items():
        descriptor = ParameterDescriptor(
            description=description, read_only=True, dynamic_typing=True
        )
        value = node.declare_parameter(name, default, descriptor).value
        try:
            values[name] = _convert_value(value, default)
        except (TypeError, ValueError) as error:
            expected = EXPECTED_VALUES[type(default)]
            raise ConfigurationError(f"{name} must be {expected}, got {value!r}") from error
    return values


def _convert_value(value: Any, default: Any) -> Any:
    if isinstance(value, bool) != isinstance(default, bool):
        raise TypeError
    if isinstance(default, bool):
        return value
    if isinstance(default, str):
        if not isinstance(value, str | int):
            raise TypeError
        return str(value)
    if isinstance(default, list):
        # The launch file passes text, because launch refuses a list that mixes 0.0 and 90.
        items: Sequence[Any] = value.strip(" []").split(",") if isinstance(value, str) else value
        numbers = [float(item) for item in items]
        if len(numbers) != len(default) or not all(map(math.isfinite, numbers)):
            raise ValueError
        return numbers
    number = float(value)
    if not 0 < number <= MAX_INTEGER or type(default)(number) != number:
        raise ValueError
    return type(default)(number)
