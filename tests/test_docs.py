"""The docs' samples that need no daemon. The service's and the page's tests run the rest."""

import contextlib
import re
import shlex

import pytest
from click.testing import CliRunner

from aed_daemon.cli.main import app
from aed_daemon.config.loader import load_settings
from tests.support.doc_samples import REPOSITORY_ROOT, find_code_blocks, read_doc_samples

PAGES = [REPOSITORY_ROOT / "README.md", *sorted((REPOSITORY_ROOT / "docs").glob("*.md"))]
DEMO_COMMAND = "aed demo --keep kitchen"


def run_command(line, directory):
    with contextlib.chdir(directory), pytest.MonkeyPatch.context() as patch:
        # The smallest dataset that trains. tests/test_demo.py runs the demo at its full size.
        patch.setattr("aed_daemon.demo.TRAINING_ROUNDS", 3)
        patch.setattr("aed_daemon.demo.TEST_ROUNDS", 1)
        arguments = shlex.split(line, comments=True)[1:]
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, f"{line}: {result.output}"
    assert result.stdout


def list_commands(page):
    blocks = [block for block in read_doc_samples(page, "sh") if block.startswith("aed ")]
    assert blocks, f"{page} has no block of aed commands"
    return [shlex.join(shlex.split(line, comments=True)) for line in "".join(blocks).splitlines()]


def test_commands_on_the_demo_dataset_succeed(tmp_path):
    """The pages share one directory, so that a command that they repeat runs once."""
    pages = [list_commands(page) for page in ("../README.md", "training.md", "evaluation.md")]
    assert {commands[0] for commands in pages} == {DEMO_COMMAND}
    for line in dict.fromkeys(line for commands in pages for line in commands):
        run_command(line, tmp_path)


def test_commands_for_the_baseline_classifiers_succeed(tmp_path):
    for line in list_commands("classifiers.md"):
        run_command(line, tmp_path)


def test_settings_samples_load(tmp_path, subtests):
    samples = [(page, sample) for page in PAGES for sample in find_code_blocks(page, "toml")]
    assert samples
    for page, sample in samples:
        with subtests.test(page.name):
            (tmp_path / "sample.toml").write_text(sample)
            assert load_settings(tmp_path / "sample.toml") != load_settings(None)


def test_readme_subscriber_equals_the_sample_that_is_tested_live():
    assert (
        read_doc_samples("../README.md", "python")[0] == read_doc_samples("client.md", "python")[0]
    )


def test_relative_links_resolve(subtests):
    pattern = r"\]\((?!http)([^)#]*)#?([^)]*)\)"
    links = [(page, *link) for page in PAGES for link in re.findall(pattern, page.read_text())]
    assert links
    for page, path, anchor in links:
        with subtests.test(f"{page.name}: {path}#{anchor}"):
            target = page.parent / path if path else page
            assert target.exists()
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in headings]


def test_code_references_name_existing_definitions():
    text = "".join(page.read_text() for page in PAGES)
    references = re.findall(r"`(\w+/\w+\.py)`: ((?:`[\w.]+`(?:, )?)+)", text)
    assert references
    for module, names in references:
        source = (REPOSITORY_ROOT / "aed_daemon" / module).read_text()
        for name in re.findall(r"(\w+)`", names):
            assert re.search(rf"(def|class) {name}\b", source), f"{module}: {name}"
