"""Queries a device's channel count in a child process, since PortAudio can hang or abort."""

import json
import os
import subprocess
import sys

from aed_daemon.audio.capture_main import find_device
from aed_daemon.child_process import build_child_command

PROBE_TIMEOUT_S = 3.0


def probe_channel_count(device: str | None) -> int | None:
    """None if the device is absent, busy or unresponsive; capture then reports the cause."""
    command = build_child_command(__name__, json.dumps(device))
    try:
        return int(subprocess.run(command, capture_output=True, timeout=PROBE_TIMEOUT_S).stdout)
    except OSError, ValueError, subprocess.TimeoutExpired:
        return None


if __name__ == "__main__":
    try:
        print(find_device(json.loads(sys.argv[1]))["max_input_channels"], flush=True)
    finally:
        os._exit(0)  # shutting PortAudio down can hang or abort
