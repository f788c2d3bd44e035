"""Scenes in which the robot itself turns, drives or plays audio."""

from dataclasses import dataclass, replace

import numpy as np
import soxr
from msgspec.structs import replace as replace_fields
from numpy.random import Generator
from scipy.signal import butter, sosfilt
from scipy.spatial.transform import Rotation

from aed_daemon.array_types import FloatArray
from aed_daemon.frontend.pose_buffer import Pose
from aed_daemon.robot_inputs import Hint
from aed_daemon.simulation.clips import Clip
from aed_daemon.simulation.planner import LEAD_IN_S, TALKER_LABEL, draw_body_position
from aed_daemon.simulation.rooms import Room
from aed_daemon.simulation.sources import FAN_DB, SoundSource, apply_responses, scale_to_level
from tools.accuracy.scenes import RoomSetup, SceneBuilder, SceneFile

TURN_SPEED_DEG_S, TURNING_S, POSE_RATE_HZ = 120, 60, 50
GEAR_DB, GEAR_RANGE_DB, SOUND_OVER_GEARS_DB = FAN_DB + 15, 2, 5
MOVEMENT_PERIOD_S, LEARNING_MOVEMENT_COUNT, MAX_SOUND_S = 6.0, 3, 2.0
ECHO_DB, REFERENCE_RMS, INTERRUPTION_COUNT = FAN_DB + 22, 0.1, 10


@dataclass(frozen=True)
class PlaybackCondition:
    reference_lead_s: float = 0.012
    is_music: bool = False
    clock_drift: float = 0.0  # of the loudspeaker
    # These two apply from the middle of the scene.
    volume_step_db: float = 0.0
    delay_step_s: float = 0.0


def render_turning(builder: SceneBuilder, setup: RoomSetup) -> tuple[SceneFile, list[Pose], float]:
    """The scene, its poses, and the talker's azimuth in the world.

    The talker walks about the array, and the poses describe that as the head's turn.
    """
    planner = builder.build_planner(
        setup,
        clips=[],
        sentences=builder.read_waveforms("speech"),
        walk_speed_deg_s=TURN_SPEED_DEG_S,
        min_duration_s=TURNING_S,
    )
    times_s, azimuth_deg = (
        np.arange(0, TURNING_S, 1 / POSE_RATE_HZ),
        planner.walk.centre.azimuth_deg,
    )
    yaws_deg = azimuth_deg - planner.walk.compute_azimuths_deg(times_s)
    quaternions = Rotation.from_euler("z", yaws_deg[:, None], degrees=True).as_quat().tolist()
    poses = [Pose(t, tuple(q), t) for t, q in zip(times_s.tolist(), quaternions, strict=True)]
    return builder.store_scene("turning", setup, planner.plan_scene()), poses, azimuth_deg


def render_gears(builder: SceneBuilder, setup: RoomSetup) -> SceneFile:
    """Movements of two recordings each. All but the first few have a sound during them."""
    rng, room = np.random.default_rng(setup.seed), builder.build_room(setup)
    recordings, position = builder.read_waveforms("nao"), draw_body_position(rng)
    plan = builder.build_planner(setup, room, clips=builder.read_sounds(setup)[::2]).plan_scene()
    sources, hints = [], []
    for index, sound in enumerate([None] * LEARNING_MOVEMENT_COUNT + list(plan.sources)):
        # The first movements, from which the noise is learnt, lack half of the recordings.
        candidates = recordings if sound else recordings[::2]
        parts = [candidates[i] / candidates[i].std() for i in rng.integers(len(candidates), size=2)]
        gears = SoundSource(
            name="",
            waveform=np.concatenate(parts),
            onset_s=LEAD_IN_S + index * MOVEMENT_PERIOD_S,
            path=(position,),
            room=room,
            level_db=GEAR_DB + rng.uniform(-GEAR_RANGE_DB, GEAR_RANGE_DB),
        )
        sources.append(gears)
        hints.append(Hint(gears.onset_s - 0.05, "moving", gears.offset_s - gears.onset_s + 0.35))
        if sound:
            sound = replace(
                sound,
                waveform=sound.waveform[: round(MAX_SOUND_S * room.sample_rate)],
                onset_s=rng.uniform(gears.onset_s + 0.25, gears.offset_s - MAX_SOUND_S),
                level_db=gears.level_db + SOUND_OVER_GEARS_DB,
            )
            sources.append(sound)
    sample_count = round((gears.onset_s + MOVEMENT_PERIOD_S) * room.sample_rate)
    plan = replace(plan, sources=sources, sample_count=sample_count)
    return builder.store_scene("gears", setup, plan, hints)


def render_playback(
    builder: SceneBuilder, name: str, setup: RoomSetup, condition: PlaybackCondition
) -> SceneFile:
    """The office sounds and a person's sentences during playback, with a reference channel."""
    rng, sentences = np.random.default_rng(setup.seed), builder.read_waveforms("speech")
    room = _add_silent_channel(builder.build_room(setup))
    interruptions = [Clip(TALKER_LABEL, x) for x in sentences[-INTERRUPTION_COUNT:]]
    clips = builder.read_sounds(setup) + interruptions
    plan = builder.build_planner(setup, room, clips=clips).plan_scene()
    responses = room.compute_responses(draw_body_position(rng))
    if condition.is_music:
        signal = _synthesize_music(plan.sample_count, room.sample_rate, rng)
    else:
        signal = _join_sentences(sentences[:-INTERRUPTION_COUNT], plan.sample_count, room, rng)
    reference = np.pad(REFERENCE_RMS * signal / signal.std(), round(LEAD_IN_S * room.sample_rate))
    reference = reference[: plan.sample_count]
    emitted = _simulate_loudspeaker(reference, room.sample_rate, condition)
    echo = apply_responses(emitted, responses)[: plan.sample_count]
    # The second half is at ECHO_DB.
    echo = scale_to_level(echo[::-1], ECHO_DB, len(echo) // 2)[::-1]
    echo[:, -1] = reference
    scene = builder.store_scene(name, setup, replace(plan, noise_loops=[*plan.noise_loops, echo]))
    array = replace_fields(scene.settings.array, reference_channels=(room.microphone_count - 1,))
    return replace(scene, settings=replace_fields(scene.settings, array=array))


def _add_silent_channel(room: Room) -> Room:
    return Room(
        room.sample_rate,
        room.microphone_count + 1,
        lambda position: np.pad(room.compute_responses(position), ((0, 1), (0, 0))),
    )


def _simulate_loudspeaker(
    reference: FloatArray, sample_rate: int, condition: PlaybackCondition
) -> FloatArray:
    """It clips softly, and has no bass."""
    emitted = sosfilt(butter(2, 150, "high", fs=sample_rate, output="sos"), np.tanh(reference))
    emitted = soxr.resample(emitted, sample_rate, sample_rate * (1 + condition.clock_drift))
    emitted = np.pad(emitted, round(condition.reference_lead_s * sample_rate))[: len(reference)]
    middle = len(emitted) // 2
    emitted[middle:] = np.roll(emitted, round(condition.delay_step_s * sample_rate))[middle:]
    emitted[middle:] *= 10 ** (condition.volume_step_db / 20)
    return emitted


def _join_sentences(
    sentences: list[FloatArray], sample_count: int, room: Room, rng: Generator
) -> FloatArray:
    parts = []
    while sum(map(len, parts)) < sample_count:
        sentence = sentences[rng.integers(len(sentences))]
        pause = np.zeros(round(rng.uniform(0.1, 0.6) * room.sample_rate))
        parts += [sentence / sentence.std(), pause]
    return np.concatenate(parts)[:sample_count]


def _synthesize_music(sample_count: int, sample_rate: int, rng: Generator) -> FloatArray:
    """Plucked notes of a pentatonic scale over a bass, with a cymbal on each beat."""
    time_s = np.arange(sample_rate) / sample_rate
    music, harmonics = np.zeros(sample_count + sample_rate), np.arange(1, 9)[:, None]
    pitches_hz = 110 * 2 ** (np.add.outer([0, 12, 24], [0, 3, 5, 7, 10]) / 12)
    notes = [
        [(np.sin(2 * np.pi * pitch * harmonics * time_s) / harmonics).sum(axis=0) for pitch in row]
        for row in pitches_hz
    ]
    envelope = np.exp(-5 * time_s) * np.minimum(time_s / 0.005, 1) * (1 - time_s)
    for start in range(0, sample_count, sample_rate // 4):
        beat = envelope * sum(octave[rng.integers(len(octave))] for octave in notes)
        cymbal = np.exp(-30 * time_s) * np.diff(rng.standard_normal(sample_rate + 1))
        music[start : start + sample_rate] += beat + 0.3 * cymbal
    return music[:sample_count]
