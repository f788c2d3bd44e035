"""A head that turns about the vertical: its poses, and what its microphones receive."""

import math

import numpy as np

from aed_daemon.frontend.pose_buffer import Pose
from aed_daemon.pipeline import process_recording
from tests.support.signals import GEOMETRY_SETTINGS, SAMPLE_RATE, render_plane_wave

CROSSFADE_SAMPLES = 480


def make_yaw_quaternion(yaw_deg):
    return 0.0, 0.0, math.sin(math.radians(yaw_deg) / 2), math.cos(math.radians(yaw_deg) / 2)


def generate_poses(get_yaw_deg, duration_s, delay_s=0.0, rate_hz=50):
    times_s = np.arange(0, duration_s, 1 / rate_hz).tolist()
    return [Pose(t, make_yaw_quaternion(get_yaw_deg(t)), t + delay_s) for t in times_s]


def add_world_source(audio, onset_s, waveform, world_azimuth_deg, get_yaw_deg):
    """A plane wave that is fixed in the world, cross-faded between directions."""
    window, first = np.hanning(2 * CROSSFADE_SAMPLES + 1)[:-1], round(onset_s * SAMPLE_RATE)
    padded = np.pad(waveform, (CROSSFADE_SAMPLES, 2 * CROSSFADE_SAMPLES))
    for start in range(0, len(waveform) + CROSSFADE_SAMPLES, CROSSFADE_SAMPLES):
        azimuth_deg = world_azimuth_deg - get_yaw_deg((first + start) / SAMPLE_RATE)
        piece = np.pad(padded[start : start + len(window)] * window, (0, 100))
        image = render_plane_wave(piece, azimuth_deg)
        audio[first + start - CROSSFADE_SAMPLES :][: len(image)] += image
    return audio


def process_with_inputs(audio, robot_inputs, block_samples=None, settings=GEOMETRY_SETTINGS):
    size = block_samples or len(audio)
    blocks = (audio[start : start + size] for start in range(0, len(audio), size))
    return list(
        process_recording(
            blocks, SAMPLE_RATE, audio.shape[1], settings, None, robot_inputs=robot_inputs
        )
    )


def select_messages(messages, message_type):
    return [message for message in messages if message.type == message_type]
