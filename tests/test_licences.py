"""docs/licences.md against the installed distributions and the packaged credits."""

import csv
import re
import tomllib
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
PAGE = (ROOT / "docs/licences.md").read_text()
GPL_PATTERN = re.compile(r"\bA?GPL|(?<!Lesser )(?<!Library )General Public License")
# Libraries that audio and numeric wheels bundle without saying so in their metadata.
GPL_LIBRARY_PATTERN = re.compile(
    r"lib(x26[45]|xvid|avcodec|postproc|rubberband|fftw|gsl|mad\b|faad|readline|gdbm|umfpack)"
)


def find_gpl_code(requirements):
    """The GPL distributions and bundled libraries among `requirements` and their dependencies."""
    findings, pending, visited = set(), list(requirements), set()
    while pending:
        requirement = Requirement(pending.pop())
        if requirement.name in visited or not (
            requirement.marker is None or requirement.marker.evaluate({"extra": ""})
        ):
            continue
        visited.add(requirement.name)
        package = distribution(requirement.name)
        pending += package.requires or []
        metadata = package.metadata
        # `License` can hold the full texts of bundled parts, which follow its first line.
        declarations = [
            metadata.get("License-Expression", ""),
            metadata.get("License", "").partition("\n")[0],
            *metadata.get_all("Classifier", []),
        ]
        if any(map(GPL_PATTERN.search, declarations)):
            findings.add(requirement.name)
        matches = (GPL_LIBRARY_PATTERN.match(file.name) for file in package.files)
        findings |= {match[0] for match in matches if match}
    return findings


def test_the_default_install_holds_no_gpl_code():
    assert find_gpl_code(PROJECT["dependencies"]) == set()
    assert "libx264" in find_gpl_code(EXTRAS["ffmpeg"])  # the check can fail


def test_the_page_lists_each_dependency_under_its_extra():
    groups = {"": PROJECT["dependencies"], **EXTRAS}
    expected = {
        (extra, Requirement(text).name)
        for extra in groups.keys() - {"dev", "test"}
        for text in groups[extra]
    }
    section = PAGE.partition("## Dependencies")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| (?:`(\w+)` )?\| (`.*?) \|", section, re.MULTILINE)
    listed = {(extra, name) for extra, cell in rows for name in re.findall(r"`([\w-]+)`", cell)}
    assert listed == expected


def test_each_credited_recording_has_an_author_and_a_set_on_the_page():
    with (ROOT / "aed_daemon/features/data/CREDITS.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert rows and all(all(row.values()) and row["set"] in PAGE for row in rows)
