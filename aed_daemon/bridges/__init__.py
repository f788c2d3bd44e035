"""Bridges to other tools. Each is a process of its own on `aed_daemon.client`."""

# The coordinate frame in which directions are drawn.
DEFAULT_FRAME_ID = "microphone_array"
