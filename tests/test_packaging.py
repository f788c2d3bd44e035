import os
import runpy
import shutil
import subprocess
import sys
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


def build_wheel(directory):
    run_python("-m", "build", "--no-isolation", "--outdir", directory, ROOT)  # by way of an sdist
    return next(directory.glob("*.whl"))


@pytest.mark.parametrize(
    "source", [build_wheel, lambda _: f"git+{ROOT.as_uri()}"], ids=["wheel", "git"]
)
def test_an_installed_package_works_outside_the_checkout(tmp_path, source, monkeypatch):
    monkeypatch.setenv("CFLAGS", "-O0")  # compiles faster
    site = tmp_path / "site"
    install = "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", site
    run_python(*install, source(tmp_path))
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
