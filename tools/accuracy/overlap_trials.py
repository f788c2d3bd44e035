"""Simulated trials of one clip during a talker's speech, for the tools that measure event audio."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soxr
from numpy.random import Generator

from aed_daemon.array_types import FloatArray
from aed_daemon.config.schema import Settings
from aed_daemon.datasets.example import find_active_span
from aed_daemon.datasets.loader import read_clip
from aed_daemon.events.decision import Decision
from aed_daemon.pipeline import Pipeline
from aed_daemon.simulation.rooms import SourcePosition
from aed_daemon.simulation.scene import SCENE_SETTINGS, build_head_room, render_fan_noise
from aed_daemon.simulation.sources import FAN_DB, SoundSource
from aed_daemon.simulation.synthesizers import SAMPLE_RATE
from aed_daemon.spatial.array_geometry import compute_azimuths_deg
from aed_daemon.spatial.separation import Mixture

LEVEL_DB = FAN_DB + 15  # of both sources
TALKER_ONSET_S, TARGET_ONSET_S, MAX_TARGET_S = 1.5, 2.7, 3.0
MIN_SEPARATION_DEG, MAX_ERROR_DEG = 45, 20


@dataclass(frozen=True)
class OverlapTrial:
    """Signals are (samples, 6)."""

    source: SoundSource
    target: FloatArray
    interference: FloatArray
    noise: FloatArray

    @property
    def audio(self) -> FloatArray:
        return self.target + self.interference + self.noise

    def detect_target(self) -> list[Mixture]:
        """The events that come from the target's direction while it sounds."""
        pipeline, source = Pipeline(SCENE_SETTINGS, SAMPLE_RATE, self.noise.shape[1]), self.source
        outputs = pipeline.process_block(self.audio) + pipeline.end_stream("ended")
        return [
            event.mixture
            for event in outputs
            if isinstance(event, Decision) and event.kind == "event"
            if event.offset_s > source.onset_s and event.onset_s < source.offset_s
            if event.mixture and event.mixture.sources
            if _measure_error_deg(event.mixture, source) <= MAX_ERROR_DEG
        ]


def render_trial(clip_path: Path, speech_paths: Sequence[Path], rng: Generator) -> OverlapTrial:
    """The talker starts before the clip and ends after it."""
    clip, speech = _read_waveform(clip_path)[: round(MAX_TARGET_S * SAMPLE_RATE)], np.zeros(0)
    sample_count = round((TARGET_ONSET_S + 1.5) * SAMPLE_RATE) + len(clip)
    while len(speech) < sample_count - TALKER_ONSET_S * SAMPLE_RATE:
        speech = np.r_[speech, _read_waveform(speech_paths[rng.integers(len(speech_paths))])]
    azimuth_deg = rng.uniform(-180, 180)
    talker_deg = azimuth_deg + rng.uniform(MIN_SEPARATION_DEG, 360 - MIN_SEPARATION_DEG)
    sources = [
        SoundSource(
            name="",
            waveform=waveform,
            onset_s=onset_s,
            path=(SourcePosition(angle_deg),),
            level_db=LEVEL_DB,
            room=build_head_room(np.random.default_rng(rng.integers(2**32))),
        )
        for waveform, onset_s, angle_deg in (
            (clip, TARGET_ONSET_S, azimuth_deg),
            (speech, TALKER_ONSET_S, talker_deg),
        )
    ]
    target, interference = (
        np.pad(source.render_image(), ((round(source.onset_s * SAMPLE_RATE), sample_count), (0, 0)))
        for source in sources
    )
    noise = render_fan_noise(sample_count, rng)
    return OverlapTrial(sources[0], target[:sample_count], interference[:sample_count], noise)


def _read_waveform(path: Path) -> FloatArray:
    clip = read_clip(path, Settings())
    waveform = soxr.resample(clip.audio[0, find_active_span(clip)], clip.sample_rate, SAMPLE_RATE)
    return np.asarray(waveform / waveform.std())


def _measure_error_deg(mixture: Mixture, source: SoundSource) -> float:
    azimuth_deg = float(compute_azimuths_deg(mixture.sources[0].direction))
    return abs((azimuth_deg - source.path[0].azimuth_deg + 180) % 360 - 180)
