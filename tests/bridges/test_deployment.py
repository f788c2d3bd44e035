"""The bridges' systemd units, documented commands and extras."""

import re
import shlex
import subprocess
import sys

import pytest

from aed_daemon.cli.main import app
from tests.support.scripted_daemon import REPOSITORY_ROOT

BRIDGES = ("mqtt", "prometheus", "mcap")


def parse_bridge_command(name, *arguments):
    """Raises for an unknown option."""
    command = app.commands["bridge"].commands[name]
    return command.make_context(name, list(arguments)).params


def verify_unit(directory, template_name, instance_name):
    text = (REPOSITORY_ROOT / "systemd" / template_name).read_text()
    path = directory / instance_name
    path.write_text(text.replace("/opt/aed-daemon/bin/aed", sys.executable))  # it must exist
    result = subprocess.run(["systemd-analyze", "verify", path], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    return path


def test_the_units_are_valid_and_the_template_is_hardened(tmp_path):
    verify_unit(tmp_path, "aed-ros2-bridge.service", "aed-ros2-bridge.service")
    path = verify_unit(tmp_path, "aed-bridge@.service", "aed-bridge@mqtt.service")
    rating = "systemd-analyze", "security", "--offline=yes", "--threshold=20", path
    assert subprocess.run(rating, capture_output=True).returncode == 0
    arguments = re.search(r"bridge %i (.*) \$OPTIONS", path.read_text())[1].split()
    assert all(parse_bridge_command(name, *arguments)["config"] for name in BRIDGES)


@pytest.mark.parametrize("name", BRIDGES)
def test_documented_commands_parse(name):
    text = (REPOSITORY_ROOT / "docs/bridges.md").read_text()
    samples = re.findall(rf"^aed bridge {name}(.*)", text, re.MULTILINE)
    assert samples
    for sample in samples:
        parse_bridge_command(name, *shlex.split(sample))


@pytest.mark.parametrize(
    ("name", "library"), list(zip(BRIDGES, ["aiomqtt", "prometheus_client", "mcap"], strict=True))
)
def test_a_missing_extra_gives_its_install_command(name, library):
    program = f"import sys; sys.modules['{library}'] = None; import aed_daemon.__main__"
    command = sys.executable, "-c", program, "bridge", name
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 2 and f'pip install ".[{name}]"' in result.stderr
