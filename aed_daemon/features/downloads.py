"""The pretrained networks that `aed download` fetches, and where their files are found."""

import os
from dataclasses import dataclass
from pathlib import Path

from aed_daemon.errors import ModelError
from aed_daemon.protocol.endpoints import list_state_roots


@dataclass(frozen=True)
class RemoteFile:
    name: str
    url: str
    sha256: str

    def check_hash(self, path: Path, network_name: str) -> None:
        import hashlib  # OpenSSL takes 4 MB, which replay with the packaged network does not need

        try:
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
        except OSError as error:
            raise ModelError(
                f"cannot read {path}: {error.strerror}; `aed download {network_name}` fetches it"
            ) from error
        if digest != self.sha256:
            raise ModelError(
                f"{path} is not {self.name}: its SHA-256 starts {digest[:12]}, expected"
                f" {self.sha256[:12]}; `aed download {network_name}` fetches the right file"
            )


@dataclass(frozen=True)
class DownloadableNetwork:
    name: str  # also the key in [classifier] that holds the path of the weights
    files: tuple[RemoteFile, ...]  # the weights, then the files that are stored beside them
    needed_by: str  # the subject of the error message for a missing download

    @property
    def path_variable(self) -> str:
        return f"AED_{self.name.upper()}"

    def find_weights(self, configured_path: str | None) -> Path | None:
        """None if the network is not downloaded. A path that is set must exist."""
        file_name = self.files[0].name
        if name := configured_path or os.environ.get(self.path_variable):
            path = Path(name).expanduser()
            if not (path := path / file_name if path.is_dir() else path).is_file():
                raise ModelError(
                    f"there is no file {path}; correct [classifier] {self.name} or"
                    f" {self.path_variable}"
                )
            return path
        paths = (
            directory / file_name for directory in (get_cache_directory(), *list_state_roots())
        )
        return next((path for path in paths if os.access(path, os.R_OK)), None)

    def require_weights(self, configured_path: str | None) -> Path:
        if path := self.find_weights(configured_path):
            return path
        raise ModelError(
            f"{self.needed_by}; run `aed download {self.name}` (for the systemd service, with"
            f" --service), or give the path of {self.files[0].name} as [classifier] {self.name} or"
            f" in {self.path_variable}"
        )


EFFICIENTAT = DownloadableNetwork(
    "efficientat",
    (
        RemoteFile(
            "mn10_as_mAP_471.pt",
            "https://github.com/fschmid56/EfficientAT/releases/download/v0.0.1/mn10_as_mAP_471.pt",
            "0bd7dc2443af498c289a2e739f02ebb515d6aa3fd3ab9db539c86123ae368a4e",
        ),
        RemoteFile(
            "class_labels_indices.csv",
            "https://raw.githubusercontent.com/fschmid56/EfficientAT"
            "/a425fdce92572e602a1d5634799bd9f1f2efa806/metadata/class_labels_indices.csv",
            "cdd1049833c4b86127c2773ac0d14a2754b6a6d0d1798002ed5c66e699708429",
        ),
    ),
    "`pretrained` models, tags and promoted labels need the network EfficientAT",
)
YAMNET = DownloadableNetwork(
    "yamnet",
    (
        RemoteFile(
            "yamnet.tflite",
            "https://raw.githubusercontent.com/tensorflow/tflite-support"
            "/f606e3f59240d71fd37d23316822ff0bd1d531ef/tensorflow_lite_support/cc/test/testdata"
            "/task/audio/yamnet_audio_classifier_with_metadata.tflite",
            "10c95ea3eb9a7bb4cb8bddf6feb023250381008177ac162ce169694d05c317de",
        ),
    ),
    "this model is of release 0.2.0 or earlier and needs Google's YAMNet, whose weights the package"
    " does not hold: train it again from its recordings, or keep it",
)
DOWNLOADABLE_NETWORKS = {network.name: network for network in (EFFICIENTAT, YAMNET)}


def get_cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "aed-daemon")  # noqa: PTH111
