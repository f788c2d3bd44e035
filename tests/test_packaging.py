import os
import runpy
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest
import soundfile

from aed_daemon.config.loader import list_presets
from aed_daemon.errors import ConfigurationError
from tests.support.knock_scenes import SAMPLE_RATE, render_knock_scene
from tools.build_kernels import build_kernels, list_sources

ROOT = Path(__file__).parents[1]
EM_AARCH64 = 183


def run_python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def check_client_coexists(full_wheel, directory):
    """Either package can be uninstalled without breaking the other."""

    def run_pip(*arguments):
        run_python("-m", "pip", "--python", python, *arguments)

    def locate_module(name):
        libraries = sys.path  # after the packages under test
        program = f"import sys; sys.path += {libraries}; import {name} as m; print(m.__file__)"
        path = subprocess.check_output([python, "-I", "-c", program], text=True)
        return path.split("site-packages/")[-1].split("/")[0]

    venv.create(directory, symlinks=True)
    python = directory / "bin/python"
    build = "-m", "hatchling", "build", "--target", "wheel", "--directory", directory
    run_python(*build, cwd=ROOT / "client")
    (client_wheel,) = directory.glob("*.whl")
    run_pip("install", "--no-deps", "--no-compile", full_wheel, client_wheel)
    assert locate_module("aed_daemon.client") == locate_module("aed_daemon.cli") == "aed_daemon"
    run_pip("uninstall", "--yes", "aed-daemon-client")
    assert locate_module("aed_daemon.client") == "aed_daemon"
    run_pip("install", "--no-deps", "--no-compile", client_wheel)
    run_pip("uninstall", "--yes", "aed-daemon")
    assert locate_module("aed_daemon.client") == "aed_daemon_client"


def test_a_wheel_works_outside_the_checkout_and_beside_the_client(tmp_path, monkeypatch):
    """One test, since each wheel compiles the kernels."""
    monkeypatch.setenv("CFLAGS", "-O0")  # compiles faster
    run_python("-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT)  # by way of an sdist
    (wheel,) = tmp_path.glob("*.whl")
    check_client_coexists(wheel, tmp_path / "venv")
    site = tmp_path / "site"
    install = "-m", "pip", "install", "--no-deps", "--no-compile", "--target", site
    run_python(*install, wheel)
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    script = "from aed_daemon.config.loader import list_presets; print(*list_presets().values())"
    directory = site / "aed_daemon/presets"
    assert run_python("-c", script, **outside).split() == [
        str(directory / f"{n}.toml") for n in list_presets()
    ]
    tracked = subprocess.check_output(["git", "ls-files", "aed_daemon"], cwd=ROOT, text=True)
    assert [name for name in tracked.split() if not (site / name).exists()] == []
    soundfile.write(tmp_path / "a.wav", render_knock_scene(2, (1.5, "knock")), SAMPLE_RATE)
    table = run_python(site / "bin/aed", "replay", "a.wav", "--config", "armar-iii", **outside)
    assert float(table.splitlines()[1].split()[0]) == pytest.approx(1.5, abs=0.02)


def run_failing_python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert done.returncode
    return done.stdout + done.stderr


def test_a_missing_compiler_is_reported_with_its_package(tmp_path):
    build = "-m", "build", "--no-isolation", "--wheel", "--outdir", tmp_path, ROOT
    assert "apt install gcc" in run_failing_python(*build, env={"PATH": str(tmp_path)})


def test_the_kernels_compile_for_aarch64(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "aarch64-linux-gnu-gcc")
    monkeypatch.setenv("CFLAGS", "-O0")
    build_kernels(tmp_path)
    machines = [path.read_bytes()[18] for path in tmp_path.rglob("*.so")]  # the ELF header's
    assert machines == [EM_AARCH64] * len(list_sources())


@pytest.mark.parametrize("source", list_sources()[1:], ids=lambda source: source.stem)
def test_each_kernel_refuses_to_run_interpreted(source):
    with pytest.raises(ConfigurationError, match=f"{source} is not compiled"):
        runpy.run_path(str(ROOT / source))


@pytest.mark.parametrize("name", ["dsp/endpointer.py", "dsp/endpointer.pxd", "c_types.pxd"])
def test_a_kernel_whose_source_has_changed_is_refused(tmp_path, name):
    ignore = shutil.ignore_patterns("*.npz", "__pycache__")
    package = shutil.copytree(ROOT / "aed_daemon", tmp_path / "aed_daemon", ignore=ignore)
    with (package / name).open("a") as file:
        file.write("# edited\n")
    output = run_failing_python("-m", "aed_daemon", "replay", __file__, cwd=tmp_path)
    assert "has changed since it was compiled; run `pip install --editable .`" in output
    assert "Traceback" not in output


@pytest.mark.parametrize(
    ("module", "absent"),
    [
        ("aed_daemon.client", {"numpy", "msgspec"}),
        ("aed_daemon.cli.main", {"numpy", "zmq", "rich"}),
        ("aed_daemon.cli.replay_job", {"sounddevice", "zmq", "sklearn", "ai_edge_litert"}),
        ("aed_daemon.service.application", {"sounddevice", "sklearn", "aiohttp", "ai_edge_litert"}),
    ],
)
def test_heavy_libraries_load_only_where_they_are_used(module, absent):
    assert not absent & set(run_python("-c", f"import sys, {module}; print(*sys.modules)").split())
