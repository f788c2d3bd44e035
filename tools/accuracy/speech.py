"""The sections on talkers and on positions."""

import math
from collections import Counter

import numpy as np
from scipy.optimize import linear_sum_assignment

from aed_daemon.pipeline import process_recording
from aed_daemon.protocol.messages import Event, Track
from aed_daemon.service.launch_options import LaunchOptions
from aed_daemon.simulation.rooms import SourcePosition
from aed_daemon.simulation.scene import HEAD_POSITIONS, SCENE_SETTINGS
from tools.accuracy.speech_scenes import (
    SAMPLE_RATE,
    RoomScene,
    join_sentences,
    make_pose,
    read_sentences,
    render_drive,
)

CONVERSATION_COUNT, TURN_COUNT, TURN_S = 3, 20, 4.0
CONVERSATIONS = {
    "everyone stays": {},
    "two change places halfway": {"has_swap": True},
    "the robot turns by 90°, and one talker is silent for a minute": {"has_turn": True},
}
DRIVE_COUNT, WALK_COUNT, DRIVE_S = 15, 5, 12


def measure_talkers(experiments):
    talkers = read_sentences(experiments.builder.data_directory / "speech")
    _, model = LaunchOptions(None).load_configuration()
    table = [("three talkers take turns", "turns", "with their `talker_id`")]
    for title, options in CONVERSATIONS.items():
        counts = [
            count_identified_turns(talkers, model, np.random.default_rng(seed), **options)
            for seed in range(CONVERSATION_COUNT)
        ]
        turn_count = TURN_COUNT * CONVERSATION_COUNT
        table.append((title, turn_count, sum(counts) / turn_count))
    yield table


def count_identified_turns(talkers, model, rng, has_swap=False, has_turn=False):
    """Under the best one-to-one assignment of ids. A turn's id is that of its longest event."""
    scene = RoomScene(duration_s := 2 + TURN_COUNT * TURN_S, rng)
    voices = [talkers[index] for index in rng.choice(len(talkers), 3, replace=False)]
    azimuths_deg = rng.uniform(0, 360) + np.array([0, 120, 240]) + rng.uniform(-35, 35, 3)
    seats = list(zip(azimuths_deg, rng.uniform(-15, 10, 3), rng.uniform(1, 2, 3), strict=True))
    order = np.r_[0:3, rng.integers(3, size=TURN_COUNT - 3)]
    if has_turn:
        order[3:-2], order[-2] = rng.integers(1, 3, TURN_COUNT - 5), 0
    halfway_s = 2 + TURN_COUNT // 2 * TURN_S

    def get_yaw_deg(time_s):
        return 90.0 * has_turn * min(max(time_s - halfway_s + 1.2, 0), 1)

    for index, talker in enumerate(order):
        onset_s = 2 + index * TURN_S
        is_swapped = has_swap and onset_s >= halfway_s and talker < 2
        azimuth_deg, *rest = seats[1 - talker if is_swapped else talker]
        position = SourcePosition(azimuth_deg - get_yaw_deg(onset_s), *rest)
        scene.add_source(voices[talker][rng.integers(2)][1], onset_s, (position,))
    poses = [make_pose(time_s, get_yaw_deg(time_s)) for time_s in np.arange(0, duration_s, 0.05)]
    messages = _process_audio(scene.audio, model, poses if has_turn else ())
    events = sorted((m for m in messages if isinstance(m, Event)), key=lambda m: m.offset - m.onset)
    ids_by_turn = {int((event.onset - 1.5) // TURN_S): event.talker_id for event in events}
    counts = Counter((talker, ids_by_turn.get(index)) for index, talker in enumerate(order))
    ids = sorted(set(ids_by_turn.values()) - {None})
    table = np.array([[counts[talker, talker_id] for talker_id in ids] for talker in range(3)])
    return int(table[linear_sum_assignment(table, maximize=True)].sum())


def measure_positions(experiments):
    talkers = read_sentences(experiments.builder.data_directory / "speech")
    titles = "with a position", "last error, m", "last `position_std_m`", "errors within it"
    table = [("the robot drives past", "drives", *titles)]
    for title, count, is_speech, speed_m_s in (
        ("a steady noise", DRIVE_COUNT, False, 0),
        ("a talker", DRIVE_COUNT, True, 0),
        ("a talker who paces at 0.5 m/s", WALK_COUNT, True, 0.5),
    ):
        drives = []  # of each drive with a position, the error and the uncertainty of each message
        for rng in (np.random.default_rng([is_speech, seed]) for seed in range(count)):
            noise = rng.standard_normal(DRIVE_S * SAMPLE_RATE)
            waveform = join_sentences(talkers, DRIVE_S, rng) if is_speech else noise
            audio, poses, source = render_drive(waveform, speed_m_s, rng)
            tracks = [
                m
                for m in _process_audio(audio, None, poses)
                if isinstance(m, Track) and m.position_m
            ]
            if tracks:
                drives.append(
                    [(math.dist(m.position_m[:2], source[:2]), m.position_std_m) for m in tracks]
                )
        cells = [None] * 3
        if drives and not speed_m_s:
            medians_m = np.median([drive[-1] for drive in drives], axis=0).tolist()
            cells = [
                *medians_m,
                float(np.mean([all(e <= std for e, std in drive) for drive in drives])),
            ]
        table.append((title, count, len(drives), *cells))
    yield table


def _process_audio(audio, model, poses):
    return process_recording(
        [audio], SAMPLE_RATE, len(HEAD_POSITIONS), SCENE_SETTINGS, model, poses
    )
