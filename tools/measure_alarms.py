"""Measures alarm recognition: simulated alarms in simulated rooms, and false alarms on clips.

    python tools/measure_alarms.py detection FAN_DIRECTORY SPEECH_DIRECTORY
    python tools/measure_alarms.py clips DIRECTORY...
    python tools/measure_alarms.py cost FILE...

`clips` lists each file in which an alarm is found.
`cost` gives the alarm checks' share of the pipeline's CPU time on recordings with no events.
"""

import time
from collections import Counter
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any
from unittest.mock import patch

import click
import numpy as np
import soundfile
import soxr
from numpy.random import Generator

from aed_daemon.alarms.stage import AlarmStage, find_clip_alarm
from aed_daemon.array_types import FloatArray
from aed_daemon.config.schema import ArraySettings, Settings
from aed_daemon.datasets.discovery import list_audio_files
from aed_daemon.pipeline import process_recording
from aed_daemon.protocol.messages import ALARM_LABELS, Track
from aed_daemon.simulation.alarms import CADENCES_S, synthesize_keyed_tone
from aed_daemon.simulation.rooms import SourcePosition
from aed_daemon.simulation.scene import HEAD_POSITIONS
from aed_daemon.simulation.shoebox_room import build_image_source_room
from aed_daemon.simulation.sources import apply_responses
from aed_daemon.spatial.array_geometry import make_unit_vectors, wrap_degrees

SAMPLE_RATE = 16_000
SCENE_S, ALARM_S, LOOP_S = 30, 20, 15
FAN_RMS = 0.005
ROOM_SIZE, ARRAY_CENTRE = np.array([7.0, 6.0, 2.7]), np.array([3.4, 2.9, 1.2])
REVERBERATION_TIMES_S = (0.3, 0.5, 0.8)
# The cadence, the range of frequencies in Hz, and the expected label.
ALARMS = {
    "three-pulse": ("three_pulse", (2800, 3500), "smoke_alarm"),
    "three-pulse 520 Hz": ("three_pulse", (480, 560), "smoke_alarm"),
    "four-pulse": ("four_pulse", (2800, 3500), "co_alarm"),
    "rapid": ("rapid", (2800, 3500), "smoke_alarm"),
    "steady": ("steady", (2800, 3500), "smoke_alarm"),
}
# In dB over the fan: the alarm's pulses, and continuous speech.
CONDITIONS = {"0 dB": (0, None), "0 dB, speech": (0, 10), "20 dB": (20, None)}

app = click.Group(help=__doc__)


@app.command("detection")
@click.argument("fans", type=Path)
@click.argument("speech", type=Path)
@click.option("--trials", default=18)
@click.option("--seed", default=9)
def measure_detection(fans: Path, speech: Path, trials: int, seed: int) -> None:
    rng = np.random.default_rng(seed)
    fan_clips, speech_clips = (
        [read_mono(path) for path in list_audio_files(directory)] for directory in (fans, speech)
    )
    counts: dict[tuple[str, str, int], Counter[str]] = {}
    for trial in range(trials):
        azimuths_deg = rng.uniform(-180, 180, 3)
        responses = simulate_room(azimuths_deg, REVERBERATION_TIMES_S[trial % 3], rng)
        fan = np.resize(fan_clips[trial % len(fan_clips)], SCENE_S * SAMPLE_RATE)
        sentences = [speech_clips[index] for index in rng.integers(len(speech_clips), size=40)]
        fan, talker = (
            render_source(waveform[: len(fan)], response, FAN_RMS)
            for waveform, response in zip(
                (fan, np.concatenate(sentences)), responses[1:], strict=True
            )
        )
        for name, (cadence, frequencies_hz, label) in ALARMS.items():
            cadence_s = np.array(CADENCES_S[cadence]) * rng.uniform(0.92, 1.08)
            if cadence == "rapid":
                cadence_s *= rng.uniform(0.45, 1.5)
            frequency_hz, onset_s = rng.uniform(*frequencies_hz), (trial % 2) * rng.uniform(1, 2)
            tone = synthesize_keyed_tone(
                cadence_s, ALARM_S, frequency_hz, SAMPLE_RATE, 0.002 * frequency_hz
            )
            tone = np.pad(tone, (round(onset_s * SAMPLE_RATE), fan.shape[1]))[: fan.shape[1]]
            alarm = render_source(tone, responses[0], FAN_RMS * float(tone.std()))
            offset_s = np.flatnonzero(np.abs(tone) > 0.1)[-1] / SAMPLE_RATE
            for (condition, (alarm_db, speech_db)), channels in product(CONDITIONS.items(), (6, 1)):
                audio = fan + alarm * 10 ** (alarm_db / 20)
                if speech_db is not None:
                    audio += talker * 10 ** (speech_db / 20)
                tracks = list(collect_tracks(audio[:channels]))
                counts.setdefault((name, condition, channels), Counter()).update(
                    score_tracks(tracks, label, onset_s, offset_s, azimuths_deg[0])
                )
    print(f"of {trials} trials; directions are counted in track messages")
    for (name, condition, channels), count in counts.items():
        print(f"{name:19}{condition:13}{channels} ch ", *(f"{k} {v}," for k, v in count.items()))


@app.command("clips")
@click.argument("directories", type=Path, nargs=-1, required=True)
def measure_clips(directories: tuple[Path, ...]) -> None:
    """A short clip is tested once between silences, and once repeated."""
    for directory in directories:
        counts, paths = Counter[str](), list_audio_files(directory)
        for path in paths:
            clip = read_mono(path)
            variants = {"once": np.pad(clip, SAMPLE_RATE)}
            if len(clip) < LOOP_S * SAMPLE_RATE:
                variants["looped"] = np.resize(clip, LOOP_S * SAMPLE_RATE)
            for variant, audio in variants.items():
                if label := find_clip_alarm(audio[None], SAMPLE_RATE):
                    counts[variant] += 1
                    print(f"  {path} ({variant}): {label}")
        print(f"{directory}: {len(paths)} files, {counts['once']} once, {counts['looped']} looped")


@app.command("cost")
@click.argument("paths", type=Path, nargs=-1, required=True)
def measure_cost(paths: tuple[Path, ...]) -> None:
    check_alarms, durations_s = AlarmStage.check_alarms, list[float]()

    def time_check(*arguments: Any) -> Any:
        start_s = time.process_time()
        outputs = check_alarms(*arguments)
        durations_s.append(time.process_time() - start_s)
        return outputs

    for path in paths:
        audio, sample_rate = soundfile.read(path, dtype="float32", always_2d=True)
        blocks = np.array_split(audio, 10 * len(audio) // sample_rate)
        durations_s.clear()
        with patch.object(AlarmStage, "check_alarms", time_check):
            start_s = time.process_time()
            list(process_recording(blocks, sample_rate, audio.shape[1], Settings(), None))
        print(f"{path}: {sum(durations_s) / (time.process_time() - start_s):.1%}")


def read_mono(path: Path) -> FloatArray:
    audio, sample_rate = soundfile.read(path, dtype="float32", always_2d=True)
    return np.asarray(soxr.resample(audio[:, 0], sample_rate, SAMPLE_RATE))


def simulate_room(azimuths_deg: FloatArray, rt60_s: float, rng: Generator) -> list[FloatArray]:
    """Each source's impulse responses (microphones, samples). The first is under the ceiling."""
    microphones = np.array(HEAD_POSITIONS)
    room = build_image_source_room(microphones, SAMPLE_RATE, rt60_s, ROOM_SIZE, ARRAY_CENTRE)
    offsets = make_unit_vectors(azimuths_deg) * rng.uniform(1.5, 2.7, (len(azimuths_deg), 1))
    offsets[:, 2] = 1.45, -0.5, 0.3
    return [room.compute_responses(SourcePosition.from_offset(*offset)) for offset in offsets]


def render_source(waveform: FloatArray, responses: FloatArray, rms: float) -> FloatArray:
    image = apply_responses(waveform, responses).T[:, : len(waveform)]
    return np.asarray(image * (rms / image.std()), np.float32)


def collect_tracks(audio: FloatArray) -> Iterator[Track]:
    settings = Settings(array=ArraySettings(positions=HEAD_POSITIONS))
    for message in process_recording([audio.T], SAMPLE_RATE, len(audio), settings, None):
        if isinstance(message, Track) and message.label in ALARM_LABELS:
            yield message


def score_tracks(
    tracks: list[Track], label: str, onset_s: float, offset_s: float, azimuth_deg: float
) -> dict[str, int]:
    """`one track` must last until the alarm stops, and end within 2 s of its longest pause."""
    is_right = bool(tracks) and all(track.label == label for track in tracks)
    max_delay_s = 8 if label == "co_alarm" else 4
    errors_deg = [
        abs(wrap_degrees(track.azimuth_deg - azimuth_deg))
        for track in tracks
        if track.azimuth_deg is not None
    ]
    return {
        "found": is_right,
        "within 8 s": is_right and tracks[0].stream_time <= onset_s + 8,
        "one track": is_right
        and tracks[0].track_id == tracks[-1].track_id
        and not tracks[-1].active
        and bool(0 < tracks[-1].stream_time - offset_s < max_delay_s),
        "messages": len(tracks),
        "with direction": len(errors_deg),
        "within 10 deg": sum(error_deg <= 10 for error_deg in errors_deg),
    }


if __name__ == "__main__":
    app()
