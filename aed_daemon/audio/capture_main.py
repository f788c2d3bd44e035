"""The capture process: PortAudio in, a shared ring out.

PortAudio can hang or abort in any call, so it runs here, where it can be killed. The process
loads no numpy. It prints one line, the cause, if it fails.
"""

import ctypes
import json
import mmap
import os
import re
import sys
import threading
from typing import Any, NamedTuple

from aed_daemon.audio.capture_callback import RingWriter
from aed_daemon.errors import DeviceError

CONFIGURATION_ERROR_STATUS = 2  # the exit status for a failure that a retry cannot fix
# ALSA's buffer, in periods of one block. The callback can be almost this late without an overrun.
# For capture it adds no latency, since each period is delivered as soon as it is full.
BUFFER_PERIODS = 16
PORTAUDIO_LIBRARY = "libportaudio.so.2"


class CaptureConfig(NamedTuple):
    """The capture parameters, and the descriptors of the ring buffer and the two pipes."""

    device: str | None
    sample_rate: int
    channel_count: int
    block_samples: int
    ring_samples: int  # a whole number of blocks
    ring_fd: int
    notification_fd: int
    wake_up_fd: int


def import_sounddevice() -> Any:
    """The sounddevice module, which loads PortAudio and lists the devices as it is imported."""
    try:
        import sounddevice
    except OSError as error:
        raise DeviceError(
            "PortAudio is not installed; install it, on Debian with `apt install libportaudio2`"
        ) from error
    return sounddevice


def list_input_devices() -> list[dict[str, Any]]:
    sounddevice = import_sounddevice()
    return [
        device | {"is_alsa": sounddevice.query_hostapis(device["hostapi"])["name"] == "ALSA"}
        for device in sounddevice.query_devices()
        if device["max_input_channels"]
    ]


def is_hardware_device(device: dict[str, Any]) -> bool:
    """True for an ALSA card itself, whose channels no sound server or plug-in has reordered."""
    return bool(re.search(r"\(hw:\d+,\d+\)$", device["name"]))


def select_device(name: str, devices: list[dict[str, Any]]) -> dict[str, Any]:
    """The device with this name, or the ALSA device with this part of a name; a card if any.

    Sound servers list a card under a similar name, but reorder its channels.
    """

    def remove_card_number(text: str) -> str:  # it changes between boots
        return re.sub(r" \(hw:\d+,", " (hw:,", text).casefold()

    alsa_devices = [device for device in devices if device["is_alsa"]]
    cards = list(filter(is_hardware_device, alsa_devices))
    matches = (
        [device for device in devices if device["name"].casefold() == name.casefold()]
        or [card for card in cards if name.casefold() in card["name"].casefold()]
        or [card for card in cards if remove_card_number(name) in remove_card_number(card["name"])]
        or [device for device in alsa_devices if name.casefold() in device["name"].casefold()]
    )
    names = ", ".join(repr(device["name"]) for device in matches or devices) or "none"
    if not matches:
        raise LookupError(
            f"no input device is named {name!r} (absent or busy), and a sound server's device"
            f" needs its full name; found: {names}"
        )
    if len(matches) > 1:
        raise DeviceError(f"the device name {name!r} matches {names}; give more of the name")
    return matches[0]


def find_device(name: str | None) -> dict[str, Any]:
    """None selects the system's default."""
    if name is not None:
        return select_device(name, list_input_devices())
    sounddevice = import_sounddevice()
    if sounddevice.default.device["input"] < 0:
        raise LookupError("there is no default input device; name one with --device")
    return dict(sounddevice.query_devices(kind="input"))


def open_device(config: CaptureConfig, **options: object) -> Any:
    sounddevice, device = import_sounddevice(), find_device(config.device)
    if device["max_input_channels"] < config.channel_count:
        raise DeviceError(
            f"the settings ask for {config.channel_count} channels but {device['name']!r} offers"
            f" {device['max_input_channels']}; set [audio] channels, or choose another --device"
            " or the --config of your array"
        )
    # With its default of 4 periods, PortAudio would make the periods longer instead.
    ctypes.CDLL(PORTAUDIO_LIBRARY).PaAlsa_SetNumPeriods(BUFFER_PERIODS)
    try:
        # The base class is sounddevice's interface for callbacks that are compiled.
        return sounddevice._StreamBase(
            "input",
            device=device["index"],
            samplerate=config.sample_rate,
            channels=config.channel_count,
            dtype="float32",
            blocksize=config.block_samples,
            latency=(BUFFER_PERIODS - 1) * config.block_samples / config.sample_rate,
            **options,
        )
    except sounddevice.PortAudioError as error:
        if "Invalid sample rate" in str(error):
            raise DeviceError(
                f"{device['name']!r} cannot capture at {config.sample_rate} Hz; set [audio] rate"
                f" to one that it supports, such as {device['default_samplerate']:.0f}"
            ) from error
        raise LookupError(f"cannot open {device['name']!r} (busy?): {error.args[0]}") from error


def run_capture(config: CaptureConfig) -> None:
    """Returns when the stream ends."""
    writer = RingWriter(config, memoryview(mmap.mmap(config.ring_fd, 0)))
    (callback, user_data), has_ended = writer.get_addresses(), threading.Event()
    pointer = import_sounddevice()._ffi.cast("void *", user_data)
    stream = open_device(
        config, callback=callback, userdata=pointer, finished_callback=has_ended.set
    )
    # Listing the devices loaded every ALSA plug-in. This unloads those not in use, about 10 MB.
    ctypes.CDLL(PORTAUDIO_LIBRARY).snd_config_update_free_global()
    stream.start()
    has_ended.wait()


def main() -> None:
    cause, status = "the device's stream ended (unplugged, or its sound server died)", 1
    try:
        run_capture(CaptureConfig(*json.loads(sys.argv[1])))
    except DeviceError as error:
        cause, status = str(error), CONFIGURATION_ERROR_STATUS
    except Exception as error:
        cause = str(error)
    print(cause[:1000], flush=True)
    os._exit(status)  # shutting PortAudio down can hang or abort


if __name__ == "__main__":
    main()
