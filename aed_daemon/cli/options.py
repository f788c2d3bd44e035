"""Options that several commands share."""

import os
import sys
from pathlib import Path

import click

# Unchecked, because each command's own error names the cause and the fix.
PATH = click.Path(readable=False, path_type=Path)
ENDPOINT_HELP = "Where the daemon publishes. Default: that of --config, or tcp://127.0.0.1:5556."
TIMESTAMP_HELP = (
    "A date and time such as 2030-01-31T08:00, or a time ago such as 90s, 15m, 2h or 7d."
)

config_option = click.option(
    "--config",
    metavar="FILE|NAME",
    help="A settings file, or the name of a bundled one such as respeaker-usb.",
)
model_option = click.option(
    "--model",
    type=PATH,
    help="A model from `aed train`, `bundled` or `bundled-pretrained`. The default is the last"
    " after `aed download efficientat`, and else `bundled`.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, one object a line.")
web_option = click.option("--web", is_flag=True, help="Serve a page that shows what is heard.")
plot_option = click.option(
    "--plot",
    type=PATH,
    metavar="FILE.png",
    help="Draw the spectrogram, the multiscale energy and the events.",
)


def hide_credentials(
    _context: click.Context, _option: click.Parameter, url: str | None
) -> str | None:
    """Restart with an address from the command line in the environment, which is private."""
    if url is None:
        return None
    from aed_daemon.audio.stream_address import StreamAddress

    arguments = [argument for argument in sys.orig_argv[1:] if argument != "--input"]
    public_arguments = [
        argument for argument in arguments if argument not in (url, f"--input={url}")
    ]
    if StreamAddress.parse(url).may_hold_credentials and public_arguments != arguments:
        os.execve(
            sys.executable, [sys.executable, *public_arguments], os.environ | {"AED_INPUT": url}
        )
    return url


input_option = click.option(
    "--input",
    "input_url",
    metavar="URL",
    envvar="AED_INPUT",
    callback=hide_credentials,
    help="A network stream in place of a device: rtsp://, rtp://, udp://, tcp:// or an .sdp file.",
)
device_option = click.option(
    "--device", metavar="NAME", help="A name from `aed devices`, or a part of one."
)
endpoint_option = click.option("--endpoint", metavar="ADDR", help=ENDPOINT_HELP)
key_option = click.option(
    "--key",
    type=PATH,
    help="For CURVE: your .key_secret file, with the daemon's robot.key beside it.",
)
labels_option = click.option(
    "--label",
    "labels",
    multiple=True,
    metavar="NAME",
    help="Only events with this label, also among their other labels. May be repeated.",
)
classifier_option = click.option(
    "--classifier",
    metavar="NAME",
    help="fused, pretrained, tmed-gmm or bosf. The default is pretrained after `aed download"
    " efficientat`, and else fused.",
)
seconds_argument = click.argument("seconds", type=float, help="From now; 0 ends it.")
dataset_paths_argument = click.argument(
    "paths",
    type=PATH,
    nargs=-1,
    required=True,
    metavar="DIR...",
    help="Holds a directory of clips for each class, or recordings with label files beside them"
    " (x.wav, x.txt), or both.",
)
