"""The `aed download` command: the only one that contacts the internet."""

from pathlib import Path

import click

from aed_daemon.cli.progress_bar import show_progress_bar
from aed_daemon.errors import StorageError, UserError
from aed_daemon.features.downloads import DOWNLOADABLE_NETWORKS, get_cache_directory
from aed_daemon.progress import ProgressCallback

TIMEOUT_S = 30


class DownloadProgress:
    """The part of tqdm's interface that pooch calls."""

    def __init__(self, title: str, report_progress: ProgressCallback) -> None:
        self._title, self._report_progress = title, report_progress
        self.total = self._byte_count = 0

    def update(self, byte_count: int) -> None:
        self._byte_count += byte_count
        self._report_progress(self._title, min(self._byte_count / (self.total or 1e18), 1))

    def reset(self) -> None:
        self._byte_count = 0

    def close(self) -> None:
        pass


@click.command("download")
@click.argument(
    "name",
    type=click.Choice(list(DOWNLOADABLE_NETWORKS), case_sensitive=False),
    help="efficientat, or yamnet for the models of release 0.2.0 and earlier.",
)
@click.option("--service", is_flag=True, help="Store it in the systemd service's state directory.")
@click.option(
    "--url",
    help="A mirror of the weights, with the network's other files beside it. Hashes are checked.",
)
def download_weights(name: str, service: bool, url: str | None) -> None:
    """Fetch the network EfficientAT (20 MB), which the more accurate default model needs."""
    from urllib.parse import urljoin

    from aed_daemon.protocol.endpoints import SERVICE_STATE_DIRECTORY

    if service and not SERVICE_STATE_DIRECTORY.is_dir():
        raise StorageError(f"{SERVICE_STATE_DIRECTORY} does not exist; start the service once")
    directory = SERVICE_STATE_DIRECTORY if service else get_cache_directory()
    weights, *others = DOWNLOADABLE_NETWORKS[name].files
    # The weights come last, because their presence changes the default model.
    for file in others:
        fetch_file(urljoin(url, file.name) if url else file.url, file.sha256, directory / file.name)
    fetch_file(url or weights.url, weights.sha256, directory / weights.name)
    print(f"Stored {directory / weights.name}.")
    if name == "efficientat":
        print("The default model is now `bundled-pretrained`. Reload or restart a running daemon.")


def fetch_file(url: str, sha256: str, path: Path) -> None:
    """Do nothing if `path` has that hash. A failed download leaves `path` unchanged."""
    import pooch

    pooch.get_logger().setLevel("WARNING")
    try:
        with show_progress_bar() as report_progress:
            progress = DownloadProgress(path.name, report_progress)
            downloader = pooch.HTTPDownloader(progress, chunk_size=1 << 16, timeout=TIMEOUT_S)
            pooch.retrieve(url, f"sha256:{sha256}", path.name, path.parent, downloader=downloader)
        path.chmod(0o644)  # pooch's temporary file is private, and the service is another user
    except OSError as error:  # which includes the errors of requests
        raise UserError(f"cannot download {url} to {path}: {error}") from error
    except ValueError as error:
        raise UserError(f"{url} does not have the SHA-256 {sha256}; nothing was stored") from error
