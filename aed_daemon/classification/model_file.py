"""The model file: a zip of numpy arrays and one JSON header. Reading it runs no code."""

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from aed_daemon.classification.class_names import MAX_CLASSES
from aed_daemon.errors import ModelError
from aed_daemon.storage.atomic_write import USER_FILE_MODE, open_atomically
from aed_daemon.storage.overwrite_guard import OutputFormat

# Versions 2 and 3 changed the arrays of `fused` and `pretrained`. Every version is readable.
FORMAT_VERSION = 3
HEADER_NAME = "model.json"
# Limits on the unpacked size, far above a model of a thousand classes.
MAX_BYTES = 256 << 20
MAX_HEADER_BYTES = 1 << 20
MAX_ARRAYS = 256
ZIP_END_RECORD_BYTES = 22

NamedArrays = Mapping[str, NDArray[Any]]


class VersionHeader(msgspec.Struct, frozen=True):
    format_version: int = msgspec.field(name="format")


class ModelHeader(VersionHeader, frozen=True):
    classifier_name: str = msgspec.field(name="classifier")
    # Each class with its number of examples, in the order of the arrays.
    example_counts: Annotated[
        dict[str, Annotated[int, msgspec.Meta(ge=0)]],
        msgspec.Meta(min_length=1, max_length=MAX_CLASSES),
    ] = msgspec.field(name="classes")
    metadata: dict[str, Any] = msgspec.field(name="facts")


def write_model_file(path: Path, header: ModelHeader, arrays: NamedArrays) -> None:
    """Write atomically. Equal models give equal bytes."""
    members = {HEADER_NAME: msgspec.json.format(msgspec.json.encode(header))}
    for name, array in arrays.items():
        np.save(content := io.BytesIO(), array, allow_pickle=False)
        members[f"{name}.npy"] = content.getvalue()
    _check_sizes({name: len(content) for name, content in members.items()})
    with open_atomically(path, USER_FILE_MODE) as file, zipfile.ZipFile(file, "w") as archive:
        for name, member in members.items():
            archive.writestr(zipfile.ZipInfo(name), member, zipfile.ZIP_DEFLATED)


def read_model_file(path: Path) -> tuple[ModelHeader, NamedArrays]:
    if not path.is_file():
        raise ModelError(f"there is no model file {path}; make one with `aed train`")
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1) if path.stat().st_size <= MAX_BYTES else None
    except OSError as error:
        raise ModelError(f"cannot read the model {path}: {error.strerror}") from error
    try:
        if content is None:
            raise ValueError(f"it is over {MAX_BYTES >> 20} MB")
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return _unpack_archive(archive)
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from error
    except Exception as error:  # zipfile, zlib and numpy raise many types on corrupt input
        raise make_damaged_model_error(path, error) from error


def is_model_file(path: Path) -> bool:
    """Whether all of `path` is a model, of any format version. An archive of models is not."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open(HEADER_NAME) as member:
            msgspec.json.decode(member.read(MAX_HEADER_BYTES), type=ModelHeader)
            members = archive.infolist()
        # `zipfile` also finds an archive that has other data before or after it.
        with path.open("rb") as file:
            file.seek(-ZIP_END_RECORD_BYTES, io.SEEK_END)
            has_plain_end = file.read().startswith(b"PK\5\6")
    except Exception:  # as in `read_model_file`
        return False
    names = {member.filename for member in members} - {HEADER_NAME}
    return (
        has_plain_end
        and members[0].header_offset == 0
        and all(name.endswith(".npy") for name in names)
    )


MODEL_FORMAT = OutputFormat("a model", is_model_file)


def make_damaged_model_error(path: Path, cause: Exception) -> ModelError:
    return ModelError(
        f"{path} is damaged or is not a model ({ascii(str(cause))[1:-1][:200]});"
        " copy it again, or make a new one with `aed train`"
    )


def _unpack_archive(archive: zipfile.ZipFile) -> tuple[ModelHeader, NamedArrays]:
    sizes = {member.filename: member.file_size for member in archive.infolist()}
    _check_sizes(sizes)
    if any(member.compress_type > zipfile.ZIP_DEFLATED for member in archive.infolist()):
        raise ValueError("its compression method is not Deflate")

    def read_member(name: str) -> bytes:
        """Read at most the declared size, which `ZipFile.read` checks only afterwards."""
        with archive.open(name) as member:
            return member.read(sizes[name] + 1)

    text = read_member(HEADER_NAME)
    version = msgspec.json.decode(text, type=VersionHeader).format_version
    if not 1 <= version <= FORMAT_VERSION:
        raise ModelError(
            f"the model has format {version} and this release reads formats 1 to {FORMAT_VERSION};"
            " upgrade aed-daemon"
        )
    arrays = {}
    for name in sizes.keys() - {HEADER_NAME}:
        array = np.lib.format.read_array(io.BytesIO(read_member(name)), allow_pickle=False)
        if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
            raise ValueError(f"`{name}` must hold finite real numbers")
        arrays[name.removesuffix(".npy")] = array
    return msgspec.json.decode(text, type=ModelHeader), arrays


def _check_sizes(sizes: Mapping[str, int]) -> None:
    if (
        len(sizes) > MAX_ARRAYS + 1
        or sum(sizes.values()) > MAX_BYTES
        or sizes.get(HEADER_NAME, 0) > MAX_HEADER_BYTES
    ):
        raise ModelError(
            f"a model holds at most {MAX_ARRAYS} arrays, {MAX_BYTES >> 20} MB in all, and a header"
            f" of {MAX_HEADER_BYTES >> 20} MB; train a smaller one"
        )
