"""Plans scenes from the public data, as `aed simulate` does, and caches their files."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from aed_daemon.array_types import FloatArray
from aed_daemon.config.loader import load_settings
from aed_daemon.config.schema import ArraySettings, Settings
from aed_daemon.datasets.label_files import write_label_table
from aed_daemon.datasets.pose_files import POSE_SUFFIX, RECORDED_HEADER, format_inputs
from aed_daemon.robot_inputs import RobotInput
from aed_daemon.simulation.clips import Clip, read_clips, read_waveforms, select_subset
from aed_daemon.simulation.mixer import ScenePlan
from aed_daemon.simulation.planner import TALKER_LABEL, ScenePlanner, SceneRecipe
from aed_daemon.simulation.rooms import Room, SourcePosition
from aed_daemon.simulation.scene_files import write_scene
from aed_daemon.simulation.shoebox_room import build_shoebox_room
from aed_daemon.spatial.array_geometry import wrap_degrees
from tools.accuracy.cache import get_entry, hash_package_files

HEAD_PRESET, MEASURED_PRESET = "armar-iii", "tamago"
APPLIANCE_CLASSES = "water", "blender", "microwave"


@dataclass(frozen=True)
class RoomSetup:
    seed: int
    reverberation_s: float
    subset: tuple[float, float]  # of each class's clips, in percent
    fan_indices: tuple[int, ...]


TRAINING_ROOM = RoomSetup(0, 0.4, (0, 60), ())
TEST_ROOMS = RoomSetup(1, 0.3, (60, 80), (0, 1)), RoomSetup(2, 0.5, (80, 100), (2, 3))


@dataclass(frozen=True)
class SceneFile:
    path: Path
    settings: Settings


@dataclass(frozen=True)
class SceneBuilder:
    """For one array."""

    data_directory: Path
    cache_directory: Path
    preset: str = HEAD_PRESET

    @property
    def settings(self) -> Settings:
        return load_settings(self.preset)

    def read_clips(self, directory_name: str, subset: tuple[float, float]) -> list[Clip]:
        return select_subset(_read_clips(self.data_directory / directory_name, self.preset), subset)

    def read_waveforms(self, directory_name: str) -> list[FloatArray]:
        return _read_waveforms(self.data_directory / directory_name, self.preset)

    def read_sounds(self, setup: RoomSetup) -> list[Clip]:
        """The office clips without its speech, for scenes in which that label is a talker's."""
        return [x for x in self.read_clips("office", setup.subset) if x.name != TALKER_LABEL]

    def read_appliances(self, setup: RoomSetup) -> list[FloatArray]:
        """Of each class, the recording with the steadiest level, or for room 2 the next one."""
        return [
            sorted(self.read_waveforms(f"kitchen/{name}"), key=_measure_fluctuation)[setup.seed - 1]
            for name in APPLIANCE_CLASSES
        ]

    def build_room(self, setup: RoomSetup) -> Room:
        if self.preset == MEASURED_PRESET:
            return _load_measured_room(self.data_directory / "arrays/tamago.npz")
        microphones, rng = (
            np.array(self.settings.array.positions),
            np.random.default_rng(setup.seed),
        )
        return build_shoebox_room(microphones, self.settings.audio.rate, setup.reverberation_s, rng)

    def build_planner(
        self, setup: RoomSetup, room: Room | None = None, **fields: Any
    ) -> ScenePlanner:
        """`fields` are of SceneRecipe. By default it has the room's office clips and fans."""
        if "clips" not in fields:
            fields["clips"] = self.read_clips("office", setup.subset)
        fans = [self.read_waveforms("fans")[index] for index in setup.fan_indices]
        recipe = SceneRecipe(**{"noises": fans} | fields)
        return ScenePlanner(recipe, room or self.build_room(setup), self.settings.array, setup.seed)

    def render_scene(self, name: str, setup: RoomSetup, **fields: Any) -> SceneFile:
        plan = self.build_planner(setup, **fields).plan_scene()
        if self.preset == MEASURED_PRESET:
            plan = replace(
                plan, sources=[replace(x, path=_snap_path(x.path)) for x in plan.sources]
            )
        return self.store_scene(name, setup, plan)

    def store_scene(
        self, name: str, setup: RoomSetup, plan: ScenePlan, robot_inputs: Sequence[RobotInput] = ()
    ) -> SceneFile:
        """Sources without a name get no label."""

        def write_files(directory: Path) -> None:
            channels = self.settings.array.channels
            if plan.noise_loops[0].shape[1] > len(channels):  # the last is the playback reference
                channels = (*channels, max(channels) + 1)
            array = ArraySettings(channels=channels)
            write_scene(path := directory / "scene.wav", plan, array)
            write_label_table(path.with_suffix(".csv"), [x.label for x in plan.sources if x.name])
            if robot_inputs:
                write_pose_file(path, robot_inputs)

        # The plan holds the audio that the detector's code trimmed, so that code is not an input.
        inputs = [
            hash_package_files(
                "simulation/*.py", "datasets/label_files.py", "datasets/pose_files.py"
            ),
            Path(__file__).read_text(),
            (setup, self.settings.array, plan.sample_rate, plan.sample_count, robot_inputs),
            self.build_room(setup).compute_responses(SourcePosition(10, 10)),
            *plan.noise_loops,
            *(source.waveform for source in plan.sources),
            *((x.name, x.onset_s, x.path, x.level_db) for x in plan.sources),
        ]
        entry_name = f"{self.preset}-{name}-{setup.seed}"
        entry = get_entry(self.cache_directory, entry_name, inputs, write_files)
        return SceneFile(entry / "scene.wav", self.settings)


def write_pose_file(recording_path: Path, robot_inputs: Sequence[RobotInput]) -> None:
    recording_path.with_suffix(POSE_SUFFIX).write_text(
        RECORDED_HEADER + format_inputs(robot_inputs)
    )


@cache
def _read_clips(directory: Path, preset: str) -> list[Clip]:
    return read_clips([directory], load_settings(preset))


@cache
def _read_waveforms(directory: Path, preset: str) -> list[FloatArray]:
    return read_waveforms([directory], load_settings(preset))


def _measure_fluctuation(waveform: FloatArray) -> float:
    return float(np.std([np.log(part.var() + 1e-12) for part in np.array_split(waveform, 50)]))


def _load_measured_room(path: Path) -> Room:
    """Each source takes the responses of the nearest measured azimuth."""
    with np.load(path) as file:
        responses, azimuths_deg = file["impulse_responses"], file["azimuth_deg"]
        sample_rate = int(file["sample_rate"])
    first_tap = max(int(np.abs(responses).argmax(axis=2).min()) - sample_rate // 1000, 0)

    def compute_responses(position: SourcePosition) -> FloatArray:
        index = np.abs(wrap_degrees(azimuths_deg - position.azimuth_deg)).argmin()
        return responses[index, :, first_tap:]

    return Room(sample_rate, responses.shape[1], compute_responses)


def _snap_path(path: tuple[SourcePosition, ...]) -> tuple[SourcePosition, ...]:
    """The responses were measured every 5 degrees, at one elevation."""
    return tuple(SourcePosition(5.0 * round(position.azimuth_deg / 5), 31.0) for position in path)
