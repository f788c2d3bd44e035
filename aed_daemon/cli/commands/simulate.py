"""The `aed simulate` command."""

import re
from pathlib import Path

import click

from aed_daemon.cli.options import PATH, config_option
from aed_daemon.cli.progress_bar import show_progress_bar
from aed_daemon.errors import ConfigurationError, require_extra

DEFAULT_DURATION_S, MIN_DURATION_S, MAX_DURATION_S = 60.0, 6.0, 36_000.0
MAX_LEVEL_DB, MAX_WALK_SPEED_DEG_S = 40.0, 180.0


@click.command("simulate")
@click.option(
    "--output",
    "-o",
    type=PATH,
    required=True,
    metavar="FILE.wav",
    help="A new file. Its labels go to FILE.csv.",
)
@click.argument(
    "paths",
    type=PATH,
    nargs=-1,
    metavar="[DIR]...",
    help="The clips, in any layout that `aed train` reads.",
)
@config_option
@click.option(
    "--subset", default="0:100", metavar="FROM:TO", help="This part of each class, in percent."
)
@click.option(
    "--level", default="6:15", metavar="MIN:MAX", help="The clips' level over the noise, in dB."
)
@click.option(
    "--noise",
    type=PATH,
    multiple=True,
    help="A noise source on the robot's body, or a directory. Repeatable.",
)
@click.option("--pairs", is_flag=True, help="Clips overlap in pairs.")
@click.option(
    "--talker",
    type=PATH,
    multiple=True,
    help="Sentences of a continuous talker: a file or a directory. Repeatable.",
)
@click.option(
    "--walk",
    type=float,
    default=0,
    metavar="SPEED",
    help="The talker walks at up to this, in degrees/s.",
)
@click.option(
    "--appliance",
    type=PATH,
    multiple=True,
    help="Steady sounds that take turns: a file or a directory. Repeatable.",
)
@click.option(
    "--separation",
    default="45:180",
    metavar="MIN:MAX",
    help="Between concurrent sources, in degrees.",
)
@click.option(
    "--reverberation",
    type=float,
    default=0.4,
    metavar="SECONDS",
    help="The reverberation time: 0, or 0.15 to 1.",
)
@click.option(
    "--duration", type=float, metavar="SECONDS", help="The minimum duration. Without clips: 60."
)
@click.option(
    "--seed", type=click.IntRange(0), default=0, help="Decides the room, positions and order."
)
def simulate_scene(
    output: Path,
    paths: tuple[Path, ...],
    config: str | None,
    subset: str,
    level: str,
    noise: tuple[Path, ...],
    pairs: bool,
    talker: tuple[Path, ...],
    walk: float,
    appliance: tuple[Path, ...],
    separation: str,
    reverberation: float,
    duration: float | None,
    seed: int,
) -> None:
    """Render your clips in a simulated room, as the array of --config would record them.

    `aed train` and `aed evaluate` read the result. With one seed, every array gets the same scene.
    """
    import numpy as np

    from aed_daemon.config.loader import load_settings
    from aed_daemon.simulation.clips import read_clips, read_waveforms, select_subset
    from aed_daemon.simulation.planner import ScenePlanner, SceneRecipe
    from aed_daemon.simulation.scene_files import check_output_path, write_scene

    with require_extra("simulate"):
        from aed_daemon.simulation.shoebox_room import build_shoebox_room

    subset_range = _parse_range("--subset", subset, 0, 100)
    level_range_db = _parse_range("--level", level, -MAX_LEVEL_DB, MAX_LEVEL_DB)
    separation_range_deg = _parse_range("--separation", separation, 0, 180)
    _check_bounds("--walk", walk, 0, MAX_WALK_SPEED_DEG_S)
    if duration is not None:
        _check_bounds("--duration", duration, MIN_DURATION_S, MAX_DURATION_S)
    if walk and not talker:
        raise ConfigurationError("--walk moves the talker; give --talker too")
    if pairs and not paths:
        raise ConfigurationError("--pairs overlaps clips; give a directory of them")
    if not (paths or noise or talker or appliance):
        raise ConfigurationError("give a directory of clips, --noise, --talker or --appliance")
    settings = load_settings(config)
    if not (positions := settings.array.robot_positions):
        raise ConfigurationError(
            "give a --config with [array] positions, or a known array such as respeaker-usb"
        )
    if settings.array.noise_signature_us:
        raise ConfigurationError(
            "[array] noise_signature_us describes the real robot's noise, which a simulated scene"
            " contradicts; simulate and evaluate with a --config that lacks it"
        )
    check_output_path(output)
    rng = np.random.default_rng(seed)
    room = build_shoebox_room(np.array(positions), settings.audio.rate, reverberation, rng)
    with show_progress_bar() as progress:
        recipe = SceneRecipe(
            noises=read_waveforms(noise, settings),
            sentences=read_waveforms(talker, settings),
            appliances=read_waveforms(appliance, settings),
            clips=select_subset(read_clips(paths, settings, progress), subset_range),
            level_range_db=level_range_db,
            has_pairs=pairs,
            separation_range_deg=separation_range_deg,
            walk_speed_deg_s=walk,
            min_duration_s=duration or (0 if paths else DEFAULT_DURATION_S),
        )
        plan = ScenePlanner(recipe, room, settings.array, seed).plan_scene()
        write_scene(output, plan, settings.array, progress)
    duration_s = plan.sample_count / plan.sample_rate
    print(f"Wrote {output}: {duration_s:.0f} s of simulated audio, {len(plan.sources)} labels.")


def _parse_range(option: str, text: str, minimum: float, maximum: float) -> tuple[float, float]:
    """One number is a range with equal ends."""
    number = r"\s*([-+]?\d+(?:\.\d*)?)\s*"
    if not (match := re.fullmatch(f"{number}(?::{number})?", text)):
        raise ConfigurationError(f"{option} must be a range such as 0:60, got {text!r}")
    low, high = float(match[1]), float(match[2] or match[1])
    if low > high:
        raise ConfigurationError(f"{option} must have its lower end first, got {text!r}")
    for value in (low, high):
        _check_bounds(option, value, minimum, maximum)
    return low, high


def _check_bounds(option: str, value: float, minimum: float, maximum: float) -> None:
    if not minimum <= value <= maximum:
        raise ConfigurationError(f"{option} must be from {minimum:g} to {maximum:g}, got {value:g}")
