"""The tables of docs/performance.md, by section. A table's first row is its header."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from statistics import fmean, median

from msgspec.structs import replace as replace_fields

from aed_daemon.config.schema import ArraySettings, DetectorSettings, Settings
from aed_daemon.datasets.label_files import LabelDirection
from aed_daemon.evaluation.outcomes import compute_azimuth_error_deg
from aed_daemon.evaluation.track_summary import summarize_tracks
from aed_daemon.simulation.planner import TALKER_LABEL
from tools.accuracy.alarms import measure_alarms
from tools.accuracy.bundled import measure_bundled
from tools.accuracy.experiments import Experiments
from tools.accuracy.robot_scenes import (
    PlaybackCondition,
    render_gears,
    render_playback,
    render_turning,
)
from tools.accuracy.runner import Result, evaluate_scenes, train_cached_model
from tools.accuracy.scenes import TEST_ROOMS, TRAINING_ROOM, RoomSetup, SceneFile, write_pose_file
from tools.accuracy.speech import measure_positions, measure_talkers
from tools.accuracy.word_errors import measure_separation, measure_word_errors

type Cell = str | int | float | None
type Table = list[Sequence[Cell]]

ISOLATED_SCENES = {
    "quiet": "quiet",
    "fans": "0 to 12 dB over fans",
    "faint": "9 to 15 dB under fans",
}
CONCURRENT_SCENES = {
    "talker": "during continuous speech",
    "pairs": "in overlapping pairs",
    "appliances": "over a tap, a blender or a microwave oven",
    "walking": "a talker who walks at up to 40° a second",
}
ARRAY_SCENES = {
    "`respeaker-usb`: four microphones on 64 mm, 16 kHz": ("respeaker-usb", "talker"),
    "`tamago`: measured in its housing, with no room": ("tamago", "talker"),
    "`armar-iii`, with every sound 20° from the talker": ("armar-iii", "close"),
}
PLAYBACK_CONDITIONS = {
    "speech, with the reference 12 ms early": PlaybackCondition(),
    "the reference 200 ms early": PlaybackCondition(reference_lead_s=0.2),
    "synthesized music": PlaybackCondition(is_music=True),
    "the volume rises by 10 dB": PlaybackCondition(volume_step_db=10),
    "the loudspeaker's clock drifts by 30 ppm": PlaybackCondition(clock_drift=30e-6),
    "the delay jumps by 30 ms": PlaybackCondition(delay_step_s=0.03),
}
SOUND_TITLES = "sounds", "recall", "accuracy", "within 10°", "false events", "`onset`, ms"
TRACK_TITLES = "track coverage", "track precision"
CONFIDENCE_EDGES = 0, 0.5, 0.8, 0.95, 1.01
IDLE_S, POSE_DELAY_S = 60, 0.2
TEACHING_SUBSET = 0, 34  # ten of thirty clips


def measure_isolated(experiments: Experiments) -> Iterator[Table]:
    def format_column(result: Result) -> dict[str, Cell]:
        detection = result.detection
        return {
            "recall": detection.recall,
            "false events": result.false_event_count,
            "further events within a sound": detection.splits,
            "accuracy": result.accuracy,
            "wrong labels": result.wrong_fraction,
            "accuracy of the first `update`": result.first_update_accuracy,
            "within 10°": detection.within_10_deg,
            "median azimuth error": _format_angle(detection.azimuth_error_deg),
            "from its start to `onset`, ms": _round(detection.onset_delay_ms),
            "from its start to the first `update`, ms": _round(detection.update_delay_ms),
            "from its end to `event`, ms": _round(detection.event_delay_ms),
        }

    columns = [format_column(experiments.evaluate_scene(name)) for name in ISOLATED_SCENES]
    rows = [(title, *(column[title] for column in columns)) for title in columns[0]]
    yield [("isolated sounds", *ISOLATED_SCENES.values()), *rows]

    builder, model = experiments.builder, experiments.get_model()
    scenes = [
        builder.render_scene(
            "idle", RoomSetup(i, 0.4, (0, 0), (i,)), clips=[], min_duration_s=IDLE_S
        )
        for i in range(len(builder.read_waveforms("fans")))
    ]
    one_microphone = Settings(array=ArraySettings(channels=(0,)))
    variants = {"six": scenes, "one": [replace(x, settings=one_microphone) for x in scenes]}
    yield [
        ("microphones", *(f"events of fan {index + 1}" for index in range(len(scenes)))),
        *(
            (title, *(len(trial.predictions) for trial in evaluate_scenes(scenes, model).trials))
            for title, scenes in variants.items()
        ),
    ]


def measure_concurrent(experiments: Experiments) -> Iterator[Table]:
    results = {title: experiments.evaluate_scene(name) for name, title in CONCURRENT_SCENES.items()}
    rows = [(title, *_format_sounds(x), *_format_tracks(x)) for title, x in results.items()]
    yield [("scene", *SOUND_TITLES, *TRACK_TITLES), *rows]


def measure_recordings(experiments: Experiments) -> Iterator[Table]:
    table: Table = [
        ("real recordings", "talkers", "files", *TRACK_TITLES, "false tracks", "median error")
    ]
    for name, title in ("aira", "AIRA, three microphones"), ("respeaker", "ReSpeaker, four"):
        result = experiments.evaluate_recordings(name)
        for talker_count in sorted({len(trial.references) for trial in result.trials}):
            trials = [trial for trial in result.trials if len(trial.references) == talker_count]
            tracks, errors_deg = (
                summarize_tracks(trials),
                _list_errors(replace(result, trials=trials)),
            )
            error = _format_angle(median(x for _, x in errors_deg) if errors_deg else None)
            figures = tracks.coverage, tracks.precision, tracks.false_tracks, error
            table.append((title, talker_count, len(trials), *figures))
    yield table


def measure_arrays(experiments: Experiments) -> Iterator[Table]:
    table: Table = [("array", *SOUND_TITLES, *TRACK_TITLES)]
    for title, (preset, name) in ARRAY_SCENES.items():
        result = experiments.select_array(preset).evaluate_scene(name)
        table.append((title, *_format_sounds(result), *_format_tracks(result)))
    yield table


def measure_direction(experiments: Experiments) -> Iterator[Table]:
    """An event's error is that to the nearest source that sounds during it."""
    names = *ISOLATED_SCENES, "talker", "pairs", "appliances"
    groups = {
        "simulated rooms": [experiments.evaluate_scene(name) for name in names],
        "real recordings": [
            experiments.evaluate_recordings(name) for name in ("aira", "respeaker")
        ],
    }
    columns = [[x for result in group for x in _list_errors(result)] for group in groups.values()]
    table: Table = [("`direction_confidence`", *groups)]
    for low, high in pairwise(CONFIDENCE_EDGES):
        flags = [[error <= 10 for value, error in x if low <= value < high] for x in columns]
        cells = (f"{fmean(flag):.2f} ({len(flag)})" if flag else None for flag in flags)
        table.append((f"{low:g} to {min(high, 1):g}", *cells))
    yield table


def measure_classification(experiments: Experiments) -> Iterator[Table]:
    yield _compare_classifiers(experiments, "classifier", ("fused", "pretrained"))


def measure_baselines(experiments: Experiments) -> Iterator[Table]:
    yield _compare_classifiers(experiments, "baseline", ("tmed-gmm", "bosf"))

    builder, model = experiments.builder, experiments.get_model("bosf")
    noise = [builder.render_scene("noise", x, clips=[], min_duration_s=30) for x in TEST_ROOMS]
    noise_model = train_cached_model("noise", [experiments.get_training_scene(), *noise], "bosf")
    settings = replace_fields(builder.settings, detector=DetectorSettings(segmenter="sliding"))
    table: Table = [("scene", "F of frames", "F of events, by onset")]
    for title, name, row_model in (
        ("quiet", "quiet", model),
        ("with fans that were not in training", "fans", model),
        ("with fans, given as `--noise`", "fans", noise_model),
    ):
        scenes = [replace(scene, settings=settings) for scene in experiments.get_scenes(name)]
        metrics = evaluate_scenes(scenes, row_model).evaluation.metrics
        table.append((title, metrics["frame"].overall.f_score, metrics["event"].overall.f_score))
    yield table


def measure_motion(experiments: Experiments) -> Iterator[Table]:
    builder, model = experiments.builder, experiments.get_model()
    scene, poses, world_azimuth_deg = render_turning(builder, TEST_ROOMS[0])
    late_poses = [pose._replace(received_s=pose.time_s + POSE_DELAY_S) for pose in poses]
    table: Table = [("poses", "tracks", *TRACK_TITLES, "coverage in the world frame")]
    for title, variant in ("on time", poses), ("200 ms late", late_poses), ("none", []):
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, scene.path.name)
            for suffix in ".wav", ".csv":
                path.with_suffix(suffix).symlink_to(scene.path.with_suffix(suffix).absolute())
            if variant:
                write_pose_file(path, variant)
            result = evaluate_scenes([SceneFile(path, scene.settings)], model)
        [trial], directions = result.trials, (LabelDirection(world_azimuth_deg),)
        world_trial = replace(
            trial,
            references=[replace(label, directions=directions) for label in trial.references],
            tracks=[replace(track, azimuth_deg=track.world_azimuth_deg) for track in trial.tracks],
        )
        world_coverage = summarize_tracks([world_trial]).coverage if variant else None
        table.append(
            (title, result.evaluation.tracks.count, *_format_tracks(result), world_coverage)
        )
    yield table

    result = evaluate_scenes([render_gears(builder, setup) for setup in TEST_ROOMS], model)
    yield [("ego noise", *SOUND_TITLES), ("a NAO's gears", *_format_sounds(result))]


def measure_playback(experiments: Experiments) -> Iterator[Table]:
    table: Table = [("playback", *SOUND_TITLES, "the person's `onset`: median and maximum, ms")]
    for index, (title, condition) in enumerate(PLAYBACK_CONDITIONS.items()):
        setups = TEST_ROOMS[: 1 if index else None]
        scenes = [
            render_playback(experiments.builder, f"playback{index}", x, condition) for x in setups
        ]
        result = evaluate_scenes(scenes, experiments.get_model())
        sentences = [
            outcome for outcome in result.outcomes if outcome.reference.name == TALKER_LABEL
        ]
        delays_ms = [
            1000 * (sentence.events[0].onset_message_s - sentence.reference.onset_s)
            for sentence in sentences
            if sentence.events
        ]
        cell = f"{median(delays_ms):.0f}, {max(delays_ms):.0f}" if delays_ms else ""
        if missed_count := len(sentences) - len(delays_ms):
            cell += f"; {missed_count} missed"
        table.append((title, *_format_sounds(result.exclude_classes(TALKER_LABEL)), cell))
    yield table


def measure_teaching(experiments: Experiments) -> Iterator[Table]:
    builder, setup = experiments.builder, TEST_ROOMS[0]
    training, test = (
        builder.render_scene(name, room, clips=builder.read_clips("kitchen", subset))
        for name, room, subset in (
            ("teaching", replace(TRAINING_ROOM, fan_indices=setup.fan_indices), TEACHING_SUBSET),
            ("taught", setup, (60, 100)),
        )
    )
    model = train_cached_model("taught", [training], "fused", "bundled")
    confusion = evaluate_scenes([test], model).evaluation.confusion
    rows = [confusion[name] for name in sorted(confusion)]
    yield [
        ("taught class", *sorted(confusion)),
        ("clips", *(row.reference_count for row in rows)),
        ("correct", *(row.correct_count for row in rows)),
        ("`unknown`", *(row.predicted_counts.get("unknown", 0) for row in rows)),
    ]


SECTIONS: dict[str, Callable[[Experiments], Iterator[Table]]] = {
    "isolated": measure_isolated,
    "concurrent": measure_concurrent,
    "recordings": measure_recordings,
    "arrays": measure_arrays,
    "direction": measure_direction,
    "bundled": measure_bundled,
    "classification": measure_classification,
    "teaching": measure_teaching,
    "motion": measure_motion,
    "playback": measure_playback,
    "talkers": measure_talkers,
    "positions": measure_positions,
    "separation": measure_separation,
    "words": measure_word_errors,
    "alarms": measure_alarms,
    "baselines": measure_baselines,
}
# The baselines take minutes, and seldom change. `words` needs Whisper.
DEFAULT_SECTIONS = [name for name in SECTIONS if name not in ("words", "baselines")]


def _compare_classifiers(experiments: Experiments, title: str, names: Sequence[str]) -> Table:
    table: Table = [(title, "accuracy over fans", "wrong labels", "out-of-set sounds rejected")]
    for name in names:
        known, others = (experiments.evaluate_scene(x, name) for x in ("fans", "out_of_set"))
        table.append((f"`{name}`", known.accuracy, known.wrong_fraction, others.accuracy))
    return table


def _format_sounds(result: Result) -> tuple[Cell, ...]:
    detection = result.detection
    return (
        detection.references or None,
        detection.recall,
        result.accuracy,
        detection.within_10_deg,
        result.false_event_count,
        _round(detection.onset_delay_ms),
    )


def _format_tracks(result: Result) -> tuple[Cell, Cell]:
    return result.evaluation.tracks.coverage, result.evaluation.tracks.precision


def _list_errors(result: Result) -> list[tuple[float, float]]:
    """(direction_confidence, azimuth error) of each event with an azimuth and a source."""
    return [
        (event.direction_confidence, min(errors_deg))
        for trial in result.trials
        for event in trial.predictions
        if event.azimuth_deg is not None
        if (
            errors_deg := [
                compute_azimuth_error_deg(label, event)
                for label in trial.references
                if label.onset_s < event.label.offset_s and event.label.onset_s < label.offset_s
            ]
        )
    ]


def _round(value: float | None) -> int | None:
    return None if value is None else round(value)


def _format_angle(angle_deg: float | None) -> str | None:
    return None if angle_deg is None else f"{angle_deg:.1f}°"
