"""A module with a `.pxd` file beside it is a kernel: Cython compiles it, with that file's types.

Interpreted, its loops would run a thousand times more slowly, so each kernel calls
`require_compiled` as it is imported. Kernels do not check indices: their callers own the shapes.
"""

import zlib
from pathlib import Path

from aed_daemon.errors import ConfigurationError

EXTENSION_SUFFIX, CHECKSUM_SUFFIX = ".abi3.so", ".checksum"


def compute_checksum(source_path: Path) -> str:
    """Of a kernel's `.py` file, its `.pxd` file, and the types that all kernels share."""
    paths = source_path, source_path.with_suffix(".pxd"), Path(__file__).with_name("c_types.pxd")
    return str(zlib.crc32(b"".join(path.read_bytes() for path in paths)))


def require_compiled(module_file: str) -> None:
    """Raise unless `module_file`, a kernel's `__file__`, was compiled from the current source."""
    source_path = Path(module_file.removesuffix(EXTENSION_SUFFIX)).with_suffix(".py")
    checksum_path = source_path.with_suffix(CHECKSUM_SUFFIX)
    if not (module_file.endswith(EXTENSION_SUFFIX) and checksum_path.exists()):
        cause = "is not compiled"
    elif checksum_path.read_text() != compute_checksum(source_path):
        cause = "has changed since it was compiled"
    else:
        return
    raise ConfigurationError(
        f"{source_path} {cause}; run `pip install --editable .` in its checkout,"
        " or leave that directory to use the installed package"
    )
