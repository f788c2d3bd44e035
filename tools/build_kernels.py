"""Compile the kernels: the modules that have a `.pxd` file. pip runs this as hatchling's hook.

    python tools/build_kernels.py

compiles them in the checkout. `CC` selects the compiler, and `CFLAGS` adds to its options. With
`AED_CHECK_BOUNDS=1`, an index out of range raises IndexError.
"""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from aed_daemon.compilation import CHECKSUM_SUFFIX, EXTENSION_SUFFIX, compute_checksum  # noqa: E402

# Cython's array support, which would otherwise be compiled into each kernel.
RUNTIME_PATH = Path("aed_daemon/_cython_runtime.py")
CYTHON_COMMAND = [sys.executable, "-m", "cython", "-3", "--warning-errors"]
DIRECTIVES = {
    "annotation_typing": False,  # The annotations are for mypy.
    "infer_types": True,
    "wraparound": False,  # Indices must not be negative, not even those of lists.
    "initializedcheck": False,
    "cdivision": True,  # `//` and `%` round toward zero, and a division by zero does not raise.
    "cpow": True,
}
COMPILER_OPTIONS = [
    *("-shared", "-fPIC", "-O3", "-s", "-DNDEBUG", f"-I{sysconfig.get_path('include')}"),
    "-DPy_LIMITED_API=0x030E0000",  # One build serves Python 3.14 and later.
    # These let loops vectorize. Unlike -ffast-math, they keep NaN and infinity.
    *("-fassociative-math", "-fno-signed-zeros", "-fno-trapping-math", "-fno-math-errno"),
    "-fcx-limited-range",
]


def list_sources():
    """Relative to ROOT."""
    paths = (path.with_suffix(".py") for path in sorted(ROOT.glob("aed_daemon/**/*.pxd")))
    return [RUNTIME_PATH, *(path.relative_to(ROOT) for path in paths if path.exists())]


def find_compiler():
    command = shlex.split(os.environ.get("CC") or "gcc")
    if not shutil.which(command[0]):
        sys.exit(
            f"aed-daemon needs a C compiler, and `{command[0]}` is missing;"
            " install it, on Debian with `apt install gcc libc6-dev`"
        )
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        sys.exit(
            "aed-daemon needs Python's headers, and Python.h is missing; install them,"
            f" on Debian with `apt install python{sysconfig.get_python_version()}-dev`"
        )
    return command


def compile_module(source, output_directory, compiler):
    """Write the extension and its checksum to the same relative path as `source`."""
    target = output_directory / source
    target.parent.mkdir(parents=True, exist_ok=True)
    directives = DIRECTIVES | {"boundscheck": bool(os.environ.get("AED_CHECK_BOUNDS"))}
    with tempfile.TemporaryDirectory() as directory:
        c_path = Path(directory, source.name).with_suffix(".c")
        arguments = [f"--generate-shared={c_path}"]
        if source != RUNTIME_PATH:
            arguments = [f"--shared=aed_daemon.{RUNTIME_PATH.stem}", "-I.", "-o", c_path, source]
        arguments += [f"-X{name}={value}" for name, value in directives.items()]
        subprocess.run([*CYTHON_COMMAND, *arguments], check=True, cwd=ROOT)
        options = [*COMPILER_OPTIONS, *shlex.split(os.environ.get("CFLAGS", ""))]
        extension_path = target.with_suffix(EXTENSION_SUFFIX)
        extension_path.unlink(missing_ok=True)  # A running process may have mapped it.
        subprocess.run([*compiler, *options, c_path, "-lm", "-o", extension_path], check=True)
    if source != RUNTIME_PATH:
        target.with_suffix(CHECKSUM_SUFFIX).write_text(compute_checksum(ROOT / source))


def list_outputs(directory):
    suffixes = EXTENSION_SUFFIX, CHECKSUM_SUFFIX
    return [path for suffix in suffixes for path in directory.glob(f"aed_daemon/**/*{suffix}")]


def build_kernels(output_directory):
    compiler = find_compiler()
    for path in list_outputs(output_directory):  # A former kernel would shadow its source.
        path.unlink()
    compile_source = partial(compile_module, output_directory=output_directory, compiler=compiler)
    with ThreadPoolExecutor(os.process_cpu_count()) as executor:
        list(executor.map(compile_source, list_sources()))


class KernelBuildHook(BuildHookInterface):
    def initialize(self, version, build_data):
        if version == "editable":
            build_kernels(ROOT)
            return
        self._directory = tempfile.TemporaryDirectory()  # deleted with the hook
        build_kernels(directory := Path(self._directory.name))
        for path in list_outputs(directory):
            build_data["force_include"][str(path)] = str(path.relative_to(directory))
        platform = sysconfig.get_platform().replace("-", "_")
        build_data |= {"pure_python": False, "tag": f"cp314-abi3-{platform}"}


if __name__ == "__main__":
    build_kernels(ROOT)
