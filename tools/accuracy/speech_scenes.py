"""Simulated conversations and drives in rectangular rooms, at 16 kHz, with real speech."""

import math
from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np
import soxr

from aed_daemon.config.schema import Settings
from aed_daemon.datasets.discovery import list_audio_files
from aed_daemon.datasets.example import find_active_span
from aed_daemon.datasets.loader import read_clip
from aed_daemon.frontend.pose_buffer import Pose
from aed_daemon.simulation import synthesizers
from aed_daemon.simulation.rooms import SourcePosition
from aed_daemon.simulation.scene import HEAD_POSITIONS
from aed_daemon.simulation.shoebox_room import build_image_source_room
from aed_daemon.simulation.sources import (
    FAN_DB,
    SoundSource,
    apply_responses,
    generate_sensor_noise,
    scale_to_level,
)
from aed_daemon.spatial.array_rotation import make_yaw_rotation

SAMPLE_RATE = 16_000
SOURCE_DB = FAN_DB + 12
ROOM_SIZE_RANGE_M, REVERBERATION_RANGE_S = ((6, 5.5, 2.6), (7.5, 6.5, 3)), (0.3, 0.5)
FAN_POSITION = SourcePosition(160, -50, 0.35)
# A drive is cross-faded between this many impulse responses, of this order of reflection.
DRIVE_RESPONSE_COUNT, DRIVE_ORDER = 24, 8


@cache
def read_sentences(directory: Path):
    """For each talker, the (code, waveform) of the GRID files that are named TALKER-CODE."""
    sentences = defaultdict(list)
    for path in list_audio_files(directory):
        clip, (talker, code) = read_clip(path, Settings()), path.stem.split("-")
        waveform = soxr.resample(
            clip.audio[0, find_active_span(clip)], clip.sample_rate, SAMPLE_RATE
        )
        sentences[talker].append((code, waveform / waveform.std()))
    return list(sentences.values())


def join_sentences(talkers, duration_s, rng):
    """Speech that never stops, with pauses of 0.1 to 0.4 s."""
    parts = []
    while sum(map(len, parts)) < duration_s * SAMPLE_RATE:
        sentences = talkers[rng.integers(len(talkers))]
        pause = np.zeros(round(rng.uniform(0.1, 0.4) * SAMPLE_RATE))
        parts += [sentences[rng.integers(len(sentences))][1], pause]
    return np.concatenate(parts)[: round(duration_s * SAMPLE_RATE)]


class RoomScene:
    """A room of random size, with the array's fan. Positions are relative to the room's centre."""

    def __init__(self, duration_s, rng):
        self._size, self._reverberation_s = (
            rng.uniform(*ROOM_SIZE_RANGE_M),
            rng.uniform(*REVERBERATION_RANGE_S),
        )
        self.compute_responses = cache(self.build_room().compute_responses)
        sample_count = round(duration_s * SAMPLE_RATE)
        fan = synthesizers.synthesize_fan(4 * synthesizers.SAMPLE_RATE, rng)
        fan = np.resize(soxr.resample(fan, synthesizers.SAMPLE_RATE, SAMPLE_RATE), sample_count)
        image = apply_responses(fan, self.compute_responses(FAN_POSITION))[:sample_count]
        self.audio = scale_to_level(image, FAN_DB, sample_count)
        self.audio += generate_sensor_noise(sample_count, len(HEAD_POSITIONS), rng)

    def build_room(self, origin=(0, 0, 0), yaw_deg=0.0, order_limit=20):
        """For the array at `origin`, turned by `yaw_deg`. Directions stay those of the world."""
        microphones = np.array(HEAD_POSITIONS) @ make_yaw_rotation(yaw_deg).T
        centre = np.r_[self._size[:2] / 2, 1.3] + origin
        return build_image_source_room(
            microphones, SAMPLE_RATE, self._reverberation_s, self._size, centre, order_limit
        )

    def add_source(self, waveform, onset_s, path, compute_responses=None):
        room = self.build_room()
        room = type(room)(
            SAMPLE_RATE, room.microphone_count, compute_responses or self.compute_responses
        )
        source = SoundSource(
            name="", waveform=waveform, onset_s=onset_s, path=path, room=room, level_db=SOURCE_DB
        )
        target = self.audio[round(onset_s * SAMPLE_RATE) :]
        image = source.render_image()[: len(target)]
        target[: len(image)] += image


def make_pose(time_s, yaw_deg, position=()):
    half_angle = math.radians(yaw_deg) / 2
    return Pose(time_s, (0, 0, math.sin(half_angle), math.cos(half_angle)), time_s, tuple(position))


def render_drive(waveform, source_speed_m_s, rng):
    """The audio, the poses and the source's first position. The robot drives 1.5 to 3 m on an arc.

    The odometry's distances are off by 2%, and its heading by 1 degree, as standard deviations.
    """
    duration_s, onset_s = len(waveform) / SAMPLE_RATE, 2.0
    scene = RoomScene(onset_s + duration_s, rng)
    length_m, turn_deg, side = rng.uniform(1.5, 3), rng.uniform(-30, 30), rng.choice([-1, 1])
    times_s = np.arange(0, onset_s + duration_s, 0.02)
    fractions = ((times_s - onset_s - 1) / (duration_s - 2)).clip(0, 1)
    yaws_deg = turn_deg * (fractions - 0.5)
    steps = length_m * np.diff(fractions, prepend=0) * np.exp(1j * np.radians(yaws_deg))
    origins = np.column_stack((steps.real, steps.imag, 0 * times_s)).cumsum(axis=0)
    origins -= (length_m / 2, side * 0.3, 0)
    source = np.array([rng.uniform(-1, 1), side * rng.uniform(0.7, 1.8), rng.uniform(-0.6, 0.3)])
    heading = rng.uniform(-np.pi, np.pi)
    velocity = source_speed_m_s * np.array([math.cos(heading), math.sin(heading), 0])

    def compute_responses(time_s):
        index = round(time_s / 0.02)
        # A walker turns round every 3 s.
        offset = source + velocity * (abs(time_s % 6 - 3) - 1.5) - origins[index]
        room = scene.build_room(origins[index], yaws_deg[index], DRIVE_ORDER)
        return room.compute_responses(SourcePosition.from_offset(*offset))

    count = DRIVE_RESPONSE_COUNT * (3 if source_speed_m_s else 1)
    path_times_s = onset_s + (np.arange(count) + 0.5) * duration_s / count
    scene.add_source(waveform, onset_s, tuple(path_times_s), compute_responses)
    odometry = origins[0] + (origins - origins[0]) * rng.normal(1, 0.02)
    poses = list(map(make_pose, times_s, yaws_deg + rng.normal(0, 1), odometry, strict=True))
    return scene.audio, poses, source
