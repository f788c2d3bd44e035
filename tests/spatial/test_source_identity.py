"""One track for each simulated source, in seeded rooms and on several arrays."""

import numpy as np
import pytest
import soxr

from aed_daemon.config.schema import ArraySettings, Settings
from aed_daemon.pipeline import Pipeline
from aed_daemon.protocol.messages import Track
from aed_daemon.simulation import synthesizers
from aed_daemon.simulation.endless_scene import generate_endless_scene
from aed_daemon.simulation.rooms import SourcePosition, build_diffuse_room
from aed_daemon.simulation.scene import HEAD_POSITIONS
from aed_daemon.simulation.sources import SoundSource
from aed_daemon.spatial.array_geometry import wrap_degrees
from tests.support.signals import SAMPLE_RATE, detect_events

RATE = 16_000
SQUARE_POSITIONS = (0.032, 0, 0), (0, 0.032, 0), (-0.032, 0, 0), (0, -0.032, 0)


def generate_speech(duration_s, rng):
    """Vowels, and in the second half a fricative with nothing below 4 kHz."""
    sentences = [synthesizers.synthesize_speech(rng) for _ in range(int(duration_s) + 1)]
    speech = soxr.resample(np.concatenate(sentences), synthesizers.SAMPLE_RATE, RATE)
    speech, length = speech[: round(duration_s * RATE)], RATE // 6
    hiss = np.fft.irfft(np.fft.rfft(rng.standard_normal(length)) * (np.arange(1334) > 667))
    speech[-RATE:][:length] = hiss * np.hanning(length) * speech.std()
    return speech


def render_source(waveform, path, positions, rng, onset_s=1.5, level_db=-30):
    """The onset and the image. `path` has (azimuth, elevation) pairs in degrees."""
    source = SoundSource(
        name="",
        waveform=waveform,
        onset_s=onset_s,
        path=tuple(SourcePosition(*angles_deg) for angles_deg in path),
        room=build_diffuse_room(np.array(positions), RATE, rng),
        level_db=level_db,
    )
    return onset_s, source.render_image()


def track_sources(sources, positions, rng):
    """The messages of each track, in the order of their first ones."""
    sample_count = max(round(onset_s * RATE) + len(image) for onset_s, image in sources)
    audio = 3e-4 * rng.standard_normal((sample_count, len(positions)), np.float32)
    for onset_s, image in sources:
        audio[round(onset_s * RATE) :][: len(image)] += image
    pipeline = Pipeline(Settings(array=ArraySettings(positions=positions)), RATE, len(positions))
    tracks = {}
    for output in pipeline.process_block(audio) + pipeline.end_stream():
        if isinstance(output, Track):
            tracks.setdefault(output.track_id, []).append(output)
    return list(tracks.values())


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("cause", ["wall", "overhead", "skew"])
def test_one_talker_has_one_track(cause, seed):
    rng = np.random.default_rng(seed)
    positions = HEAD_POSITIONS if seed == 3 else SQUARE_POSITIONS
    speech, azimuth_deg = generate_speech(4, rng), rng.uniform(-180, 180)
    elevation_deg = rng.uniform(65, 80) if cause == "overhead" else 0
    sources = [render_source(speech, [(azimuth_deg, elevation_deg)], positions, rng)]
    if cause == "wall":
        path, onset_s = [(azimuth_deg + rng.uniform(25, 60), 0)], 1.5 + rng.uniform(5e-4, 3e-3)
        sources.append(render_source(speech, path, positions, rng, onset_s, level_db=-32))
    if cause == "skew":
        [(_, image)], channels = sources, rng.permutation(len(positions))[:2]
        image[1:, channels] = image[:-1, channels]
    assert len(track_sources(sources, positions, rng)) == 1


def are_crossing_talkers_followed(seed):
    rng = np.random.default_rng(seed)
    positions, centre_deg = (SQUARE_POSITIONS, HEAD_POSITIONS)[seed % 2], rng.uniform(-180, 180)
    extents_deg = np.array([rng.uniform(40, 60), -rng.uniform(0, 40)])
    paths = np.linspace(centre_deg - extents_deg, centre_deg + extents_deg, 24).T
    sources = [
        render_source(generate_speech(6, rng), np.c_[path, 0 * path], positions, rng, onset_s)
        for path, onset_s in zip(paths, (1.5, 1.9), strict=True)
    ]
    tracks = track_sources(sources, positions, rng)
    azimuths_deg = np.array([(track[0].azimuth_deg, track[-1].azimuth_deg) for track in tracks])
    return len(tracks) == 2 and np.abs(wrap_degrees(azimuths_deg - paths[:, [0, -1]])).max() < 15


def test_crossing_talkers_keep_their_tracks():
    """On the small square, a talker who is masked during the crossing can get a new track."""
    assert sum(map(are_crossing_talkers_followed, range(5))) >= 4


@pytest.mark.parametrize("seed", range(2))
def test_a_loud_sound_gets_a_track_however_many_exist(seed):
    rng = np.random.default_rng(seed)
    azimuths_deg = rng.uniform(0, 360) + 150 * np.arange(12)  # at least 30 degrees apart
    sources = [
        render_source(
            rng.standard_normal(RATE // 25), [(azimuth_deg, 0)], HEAD_POSITIONS, rng, 2 + index / 10
        )
        for index, azimuth_deg in enumerate(azimuths_deg)
    ]
    tracks = track_sources(sources, HEAD_POSITIONS, rng)
    errors_deg = wrap_degrees(azimuths_deg - [track[0].azimuth_deg for track in tracks])
    assert np.abs(errors_deg).max() < 10


def test_talkers_keep_their_tracks_through_a_turn_of_three_seconds(rng):
    sources = [
        render_source(generate_speech(4, rng), [(azimuth_deg, 0)], HEAD_POSITIONS, rng, onset_s)
        for azimuth_deg, onset_s in ((40, 1.5), (-80, 3), (40, 8.5))
    ]
    assert len(track_sources(sources, HEAD_POSITIONS, rng)) == 2


def test_a_sweep_that_starts_at_an_alias_is_one_event():
    """The first whistle of `aed demo --web`."""
    blocks = generate_endless_scene(np.random.default_rng([0, 1]), lambda: False)
    audio = next(blocks)
    while len(audio) < 4.6 * SAMPLE_RATE:
        audio = np.concatenate((audio, next(blocks)))
    _, whistle = detect_events(audio)
    assert (whistle.onset, whistle.offset) == pytest.approx((3.67, 4.12), abs=0.05)
    assert whistle.azimuth_deg == pytest.approx(-10, abs=5)
