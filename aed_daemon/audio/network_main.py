"""The receiver process: a network stream in, float32 samples out, through FFmpeg's libraries.

It reads its configuration from stdin, so that no credential is in the process list.
"""

import ipaddress
import json
import struct
import sys
from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple

from aed_daemon.audio.stream_address import RAW_SCHEMES, StreamAddress
from aed_daemon.errors import DeviceError

# Each record on stdout starts with its kind and the byte count of its payload.
RECORD_HEADER = struct.Struct("=BI")
# A greater step of the timestamps is lost audio. Cameras' timestamps jitter by less.
MAX_TIMESTAMP_ERROR_S = 0.015
# Bounds how long a reordered RTP packet is waited for, in microseconds.
MAX_REORDER_DELAY_US = 100_000


class RecordKind(IntEnum):
    AUDIO = 0
    AUDIO_AFTER_LOSS = 1
    FAILURE = 2  # the payload is its cause
    CONFIGURATION_ERROR = 3


class ReceiverConfig(NamedTuple):
    url: str
    sample_rate: int
    channel_count: int
    raw_format: str


def _get_input_options(
    address: StreamAddress, config: ReceiverConfig
) -> tuple[str, dict[str, str]]:
    """FFmpeg's demuxer and its options. No stream may make it open another kind of resource."""
    options = {"probesize": "32", "analyzeduration": "1", "max_delay": str(MAX_REORDER_DELAY_US)}
    if address.scheme in ("udp", "rtp"):
        with suppress(ValueError):  # Otherwise it would listen on every interface.
            if not ipaddress.ip_address(
                address.host.replace("localhost", "127.0.0.1")
            ).is_multicast:
                options["localaddr"] = address.host
    if address.scheme in RAW_SCHEMES:
        layout = {"sample_rate": str(config.sample_rate), "ch_layout": f"{config.channel_count}C"}
        return config.raw_format, options | layout
    if address.scheme in ("rtp", "sdp"):
        return address.scheme, options | {"protocol_whitelist": "file,udp,rtp"}
    return "rtsp", options | {"rtsp_transport": "tcp", "allowed_media_types": "audio"}


def receive_stream(config: ReceiverConfig) -> None:
    """Returns when the stream ends."""
    import av

    address = StreamAddress.parse(config.url)
    demuxer, options = _get_input_options(address, config)
    with av.open(address.url, "r", format=demuxer, container_options=options) as container:
        if not container.streams.audio:
            raise DeviceError("the stream has no audio track; enable the camera's microphone")
        converter, expected_s = av.AudioResampler("flt", rate=config.sample_rate), None
        kind = RecordKind.AUDIO
        for frame in container.decode(audio=0):
            if (channel_count := frame.layout.nb_channels) < config.channel_count:
                raise DeviceError(
                    f"the settings ask for {config.channel_count} channels but the stream has"
                    f" {channel_count}; set [audio] channels, or choose its array's --config"
                )
            if frame.time is not None:
                if expected_s is not None and frame.time - expected_s > MAX_TIMESTAMP_ERROR_S:
                    kind = RecordKind.AUDIO_AFTER_LOSS
                expected_s = frame.time + frame.samples / frame.sample_rate
            for converted in converter.resample(frame):
                samples = converted.to_ndarray().reshape(-1, channel_count)
                _write_record(kind, samples[:, : config.channel_count].tobytes())
                kind = RecordKind.AUDIO


def _write_record(kind: RecordKind, payload: bytes) -> None:
    sys.stdout.buffer.write(RECORD_HEADER.pack(kind, len(payload)) + payload)
    sys.stdout.buffer.flush()


def main() -> None:
    kind, cause = RecordKind.FAILURE, "the stream ended"
    try:
        receive_stream(ReceiverConfig(*json.loads(sys.stdin.readline())))
    except DeviceError as error:
        kind, cause = RecordKind.CONFIGURATION_ERROR, str(error)
    except Exception as error:  # Its full text would hold the address.
        cause = getattr(error, "strerror", None) or type(error).__name__
    with suppress(BrokenPipeError):
        _write_record(kind, cause.encode())


if __name__ == "__main__":
    main()
