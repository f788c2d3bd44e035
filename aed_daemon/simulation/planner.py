"""Decides when, where and how loud each source of a scene plays.

No random draw depends on the microphones, so that one seed gives two arrays the same scene.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import batched, count

import numpy as np
from numpy.random import Generator

from aed_daemon.array_types import FloatArray
from aed_daemon.config.schema import ArraySettings
from aed_daemon.datasets.label_matching import find_overlaps
from aed_daemon.errors import ConfigurationError
from aed_daemon.simulation.clips import Clip
from aed_daemon.simulation.mixer import ScenePlan
from aed_daemon.simulation.rooms import Room, SourcePosition
from aed_daemon.simulation.sources import (
    FAN_DB,
    SoundSource,
    crossfade_loop,
    generate_sensor_noise,
    render_noise_loop,
)
from aed_daemon.spatial.array_geometry import wrap_degrees

type Range = tuple[float, float]

TALKER_LABEL, APPLIANCE_LABEL = "speech", "appliance"
# Noise alone, then the lasting sources, then the clips, and noise alone again.
LEAD_IN_S, FIRST_CLIP_S, TAIL_S = 3.0, 6.0, 3.0
CLIP_PAUSE_RANGE_S, SENTENCE_PAUSE_RANGE_S = (1.0, 2.0), (0.1, 0.5)
APPLIANCE_S, APPLIANCE_PAUSE_S = 30.0, 3.0
LASTING_SOURCE_DB = FAN_DB + 10
# The second clip of a pair starts in the first half of the other, and at least this much later.
MIN_PAIR_DELAY_S = 0.1
DISTANCE_RANGE_M, ELEVATION_RANGE_DEG = (1.0, 2.0), (-25.0, 15.0)
# Noise sources are on the robot's body, under the array.
NOISE_DISTANCE_RANGE_M, NOISE_ELEVATION_RANGE_DEG = (0.3, 0.6), (-70.0, -35.0)
MAX_NOISE_SOURCES = 8
SENSOR_NOISE_LOOP_S = 10.0
# The sources of a `front_only` array, and a walking talker, stay within this angle of a centre.
HALF_SECTOR_DEG = 80.0
AZIMUTH_STEP_DEG, WALK_STEP_DEG = 0.1, 2.0


@dataclass(frozen=True, kw_only=True)
class SceneRecipe:
    """Waveforms are at the room's sample rate."""

    clips: Sequence[Clip] = ()
    noises: Sequence[FloatArray] = ()
    sentences: Sequence[FloatArray] = ()
    appliances: Sequence[FloatArray] = ()
    level_range_db: Range = (6.0, 15.0)  # of the clips, over FAN_DB
    has_pairs: bool = False
    separation_range_deg: Range = (45.0, 180.0)  # from the nearest concurrent source
    walk_speed_deg_s: float = 0.0  # the talker's maximum
    min_duration_s: float = 0.0


@dataclass(frozen=True)
class Walk:
    """A talker who moves back and forth on an arc about the array."""

    centre: SourcePosition
    speed_deg_s: float

    def compute_azimuths_deg(self, times_s: FloatArray) -> FloatArray:
        phases = times_s * self.speed_deg_s / HALF_SECTOR_DEG
        return self.centre.azimuth_deg + HALF_SECTOR_DEG * np.sin(phases)

    def sample_path(self, onset_s: float, duration_s: float) -> tuple[SourcePosition, ...]:
        """On a grid of WALK_STEP_DEG, so that few impulse responses are needed."""
        part_count = max(math.ceil(duration_s * self.speed_deg_s / WALK_STEP_DEG), 1)
        times_s = onset_s + duration_s * (np.arange(part_count) + 0.5) / part_count
        steps = np.rint(
            (self.compute_azimuths_deg(times_s) - self.centre.azimuth_deg) / WALK_STEP_DEG
        )
        azimuths_deg = wrap_degrees(self.centre.azimuth_deg + WALK_STEP_DEG * steps).round(1)
        return tuple(
            self.centre._replace(azimuth_deg=azimuth_deg) for azimuth_deg in azimuths_deg.tolist()
        )


class ScenePlanner:
    def __init__(self, recipe: SceneRecipe, room: Room, array: ArraySettings, seed: int) -> None:
        self._recipe, self._room = recipe, room
        self._clip_rng, self._talker_rng, self._appliance_rng, self._noise_rng = (
            np.random.default_rng(seed).spawn(4)
        )
        limit_deg = HALF_SECTOR_DEG if array.front_only else 180
        front_deg = array.yaw_deg if array.front_only else 0
        azimuths_deg = front_deg + np.arange(-limit_deg, limit_deg, AZIMUTH_STEP_DEG)
        self._azimuths_deg = wrap_degrees(azimuths_deg).round(1)
        self.walk = Walk(self._draw_position([], self._talker_rng), recipe.walk_speed_deg_s)
        if array.front_only and recipe.walk_speed_deg_s:
            self.walk = replace(self.walk, centre=self.walk.centre._replace(azimuth_deg=front_deg))

    def plan_scene(self) -> ScenePlan:
        """Call it once."""
        groups = list(self._schedule_clips())
        stops_s = [onset_s + self._get_duration_s(x.waveform) for g in groups for onset_s, x in g]
        duration_s = max(max(stops_s, default=0) + TAIL_S, self._recipe.min_duration_s)
        # Lasting sources end before the scene, so that their tracks do.
        sentences = list(self._plan_sentences(duration_s - TAIL_S / 2))
        lasting = sentences + list(self._plan_appliances(duration_s - TAIL_S / 2, sentences))
        lasting.sort(key=lambda source: source.onset_s)
        sources = sorted([*lasting, *self._plan_clips(groups, lasting)], key=lambda x: x.onset_s)
        sample_rate = self._room.sample_rate
        return ScenePlan(sample_rate, round(duration_s * sample_rate), sources, self._plan_noise())

    def _schedule_clips(self) -> Iterator[list[tuple[float, Clip]]]:
        """Each single clip or pair, as (onset_s, clip)."""
        rng, clips, onset_s = self._clip_rng, self._recipe.clips, FIRST_CLIP_S
        shuffled = [clips[index] for index in rng.permutation(len(clips)).tolist()]
        for first, *others in batched(shuffled, 1 + self._recipe.has_pairs, strict=False):
            latest_s = self._get_duration_s(first.waveform) / 2
            earliest_s = min(MIN_PAIR_DELAY_S, latest_s)
            group = [(onset_s, first)]
            group += [(onset_s + rng.uniform(earliest_s, latest_s), clip) for clip in others]
            yield group
            onset_s = max(start_s + self._get_duration_s(x.waveform) for start_s, x in group)
            onset_s += rng.uniform(*CLIP_PAUSE_RANGE_S)

    def _plan_clips(
        self, groups: list[list[tuple[float, Clip]]], lasting: list[SoundSource]
    ) -> Iterator[SoundSource]:
        rng, labels = self._clip_rng, [source.label for source in lasting]
        # The margin keeps a clip in a talker's pause away from the talker.
        margin_s = SENTENCE_PAUSE_RANGE_S[1]
        spans = [
            (group[0][0] - margin_s, max(t + self._get_duration_s(x.waveform) for t, x in group))
            for group in groups
        ]
        for group, indices in zip(groups, find_overlaps(spans, labels), strict=True):
            directions = (labels[index].get_direction(group[0][0]) for index in indices)
            occupied_deg = [direction.azimuth_deg for direction in directions if direction]
            for onset_s, clip in group:
                position = self._draw_position(occupied_deg, rng)
                occupied_deg.append(position.azimuth_deg)
                yield SoundSource(
                    name=clip.name,
                    waveform=clip.waveform,
                    onset_s=onset_s,
                    path=(position,),
                    room=self._room,
                    level_db=FAN_DB + rng.uniform(*self._recipe.level_range_db),
                )

    def _plan_sentences(self, stop_s: float) -> Iterator[SoundSource]:
        rng, sentences, onset_s = self._talker_rng, self._recipe.sentences, LEAD_IN_S
        room = replace(self._room, compute_responses=cache(self._room.compute_responses))
        while sentences and onset_s + SENTENCE_PAUSE_RANGE_S[1] < stop_s:
            sample_count = round((stop_s - onset_s) * room.sample_rate)
            waveform = sentences[int(rng.integers(len(sentences)))][:sample_count]
            source = SoundSource(
                name=TALKER_LABEL,
                waveform=waveform,
                onset_s=onset_s,
                path=self.walk.sample_path(onset_s, self._get_duration_s(waveform)),
                room=room,
                level_db=LASTING_SOURCE_DB,
            )
            yield source
            onset_s = source.offset_s + rng.uniform(*SENTENCE_PAUSE_RANGE_S)

    def _plan_appliances(
        self, stop_s: float, sentences: list[SoundSource]
    ) -> Iterator[SoundSource]:
        """They take turns, in the recipe's order."""
        appliances, sample_rate = self._recipe.appliances, self._room.sample_rate

        @cache
        def repeat_appliance(index: int) -> FloatArray:
            loop = crossfade_loop(appliances[index], sample_rate)
            return np.resize(loop, round(APPLIANCE_S * sample_rate))

        occupied_deg = [self.walk.centre.azimuth_deg] if sentences else []
        for turn in count():
            onset_s = LEAD_IN_S + turn * (APPLIANCE_S + APPLIANCE_PAUSE_S)
            if not appliances or onset_s + 1 > stop_s:
                return
            sample_count = round((stop_s - onset_s) * sample_rate)
            yield SoundSource(
                name=APPLIANCE_LABEL,
                waveform=repeat_appliance(turn % len(appliances))[:sample_count],
                onset_s=onset_s,
                path=(self._draw_position(occupied_deg, self._appliance_rng),),
                room=self._room,
                level_db=LASTING_SOURCE_DB,
            )

    def _plan_noise(self) -> list[FloatArray]:
        rng, room, noises = self._noise_rng, self._room, self._recipe.noises
        if len(noises) > MAX_NOISE_SOURCES:
            raise ConfigurationError(
                f"each noise recording is one source on the robot, and {len(noises)} are more"
                f" than the limit of {MAX_NOISE_SOURCES}; name fewer"
            )
        loops = [
            render_noise_loop(
                waveform, room, draw_body_position(rng), FAN_DB - 10 * math.log10(len(noises))
            )
            for waveform in noises
        ]
        sample_count = round(SENSOR_NOISE_LOOP_S * room.sample_rate)
        return [*loops, generate_sensor_noise(sample_count, room.microphone_count, rng)]

    def _draw_position(self, occupied_deg: list[float], rng: Generator) -> SourcePosition:
        candidates_deg = self._azimuths_deg
        if occupied_deg:
            low_deg, high_deg = self._recipe.separation_range_deg
            nearest_deg = np.abs(wrap_degrees(candidates_deg[:, None] - occupied_deg)).min(axis=1)
            deviations_deg = np.abs(nearest_deg - np.clip(nearest_deg, low_deg, high_deg))
            candidates_deg = candidates_deg[deviations_deg < 0.51 * AZIMUTH_STEP_DEG]
            if not candidates_deg.size:
                raise ConfigurationError(
                    f"no azimuth is {low_deg:g} to {high_deg:g} degrees from the concurrent sources"
                    f" at {sorted(set(occupied_deg))}; lower the separation"
                )
        return SourcePosition(
            float(candidates_deg[int(rng.random() * len(candidates_deg))]),
            round(rng.uniform(*ELEVATION_RANGE_DEG), 1),
            rng.uniform(*DISTANCE_RANGE_M),
        )

    def _get_duration_s(self, waveform: FloatArray) -> float:
        return len(waveform) / self._room.sample_rate


def draw_body_position(rng: Generator) -> SourcePosition:
    return SourcePosition(
        rng.uniform(-180, 180),
        rng.uniform(*NOISE_ELEVATION_RANGE_DEG),
        rng.uniform(*NOISE_DISTANCE_RANGE_M),
    )
