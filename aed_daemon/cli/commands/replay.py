"""The `aed replay` command."""

from contextlib import ExitStack, closing
from pathlib import Path

import click

from aed_daemon.cli.options import (
    PATH,
    config_option,
    json_option,
    model_option,
    plot_option,
    web_option,
)
from aed_daemon.errors import UserError, require_extra

MIN_SPEED, MAX_SPEED = 0.01, 10_000


@click.command("replay")
@click.argument(
    "files",
    type=PATH,
    nargs=-1,
    required=True,
    help="WAV, FLAC, AIFF, Ogg, MP3 or M4A files, or pipes.",
)
@config_option
@model_option
@json_option
@click.option(
    "--labels",
    type=PATH,
    metavar="FILE|DIR",
    help="Write Audacity labels to a new file, or to NAME.txt in a directory.",
)
@click.option(
    "--export-audio",
    type=PATH,
    metavar="DIR",
    help="Write each event's separated signal to DIR/ID.wav.",
)
@click.option("--mcap", type=PATH, metavar="FILE", help="Write every message to an MCAP log.")
@click.option(
    "--pose", type=PATH, metavar="FILE", help="The array's poses: CSV of time,qx,qy,qz,qw[,x,y,z]."
)
@click.option("--endpoint", metavar="ADDR", help="Also publish, as on tcp://127.0.0.1:5556.")
@click.option("--wait", is_flag=True, help="With --endpoint: start once a subscriber connects.")
@click.option(
    "--speed", type=float, metavar="X", help="Pace the audio: 1 is real time. Default: no pacing."
)
@web_option
@plot_option
def replay_recordings(
    files: tuple[Path, ...],
    config: str | None,
    model: Path | None,
    as_json: bool,
    labels: Path | None,
    export_audio: Path | None,
    mcap: Path | None,
    pose: Path | None,
    endpoint: str | None,
    wait: bool,
    speed: float | None,
    web: bool,
    plot: Path | None,
) -> None:
    """Run the daemon's pipeline on recordings.

    It prints a table of events, or every message with --json. Each file is a separate run.
    """
    from aed_daemon.classification.published_labels import require_ignored_classes
    from aed_daemon.cli.audio_export import prepare_export_directories
    from aed_daemon.cli.replay_job import ReplayJob, resolve_label_paths
    from aed_daemon.datasets.pose_files import read_pose_file
    from aed_daemon.service.launch_options import LaunchOptions
    from aed_daemon.storage.overwrite_guard import check_distinct

    if wait and not endpoint:
        raise UserError("--wait waits for a subscriber, so it needs --endpoint")
    if speed is not None and not MIN_SPEED <= speed <= MAX_SPEED:
        raise UserError(f"--speed must be from {MIN_SPEED} to {MAX_SPEED}, where 1 is real time")
    if pose and len(files) > 1:
        raise UserError("--pose belongs to one recording; replay them one at a time")
    settings, loaded_model = LaunchOptions(config, model).load_configuration()
    require_ignored_classes(settings, loaded_model)
    label_paths = resolve_label_paths(files, labels)
    check_distinct(*label_paths.values(), export_audio, mcap, plot)
    robot_inputs = read_pose_file(pose) if pose else ()
    with ExitStack() as stack:
        observers = []
        if mcap:
            with require_extra("mcap"):
                from aed_daemon.bridges.mcap.replay_log import ReplayLog
            replay_log = ReplayLog(mcap, [*files, config, pose])
            observers.append(stack.enter_context(closing(replay_log)).write_message)
        job = ReplayJob(
            files,
            settings,
            loaded_model,
            as_json,
            label_paths,
            tuple(observers),
            robot_inputs=robot_inputs,
            export_directories=prepare_export_directories(files, export_audio),
        )
        if web or plot:
            from aed_daemon.cli.replay_publishing import visualize_replay

            visualize_replay(job, web=web, plot=plot, endpoint=endpoint, wait=wait, speed=speed)
        elif endpoint or speed:
            import asyncio

            from aed_daemon.cli.replay_publishing import publish_replay

            asyncio.run(publish_replay(job, endpoint=endpoint, wait=wait, speed=speed))
        else:
            job.run()
