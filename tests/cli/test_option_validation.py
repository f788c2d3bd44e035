"""Options and class names that would be dropped silently are refused."""

import click
import pytest
from click.testing import CliRunner

from aed_daemon import detect_events
from aed_daemon.classification.published_labels import list_published_labels
from aed_daemon.cli.main import app
from aed_daemon.errors import ConfigurationError, UserError
from tests.support.polling import wait_until_async


def list_single_value_options(command, path=()):
    for option in command.params:
        if isinstance(option, click.Option) and not (option.multiple or option.is_flag):
            yield path, option
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from list_single_value_options(subcommand, (*path, name))


def test_every_single_value_option_is_refused_when_repeated():
    options = list(list_single_value_options(app))
    assert {("replay",), ("bridge", "mcap")} <= {path for path, _ in options}
    for path, option in options:
        values = ["1"] * option.nargs
        arguments = [*path, option.opts[0], *values, option.opts[-1], *values]
        with pytest.raises(UserError, match="takes one value, and was given 2 times"):
            CliRunner().invoke(app, arguments, catch_exceptions=False)


@pytest.mark.parametrize("command", ["replay", "evaluate"])
def test_a_misspelt_ignored_class_is_refused(tmp_path, command):
    (config := tmp_path / "aed.toml").write_text("ignore.classes = ['co_alarm', 'speach']")
    with pytest.raises(ConfigurationError, match=r"\[ignore\] classes: .* 'speach'; .* speech"):
        CliRunner().invoke(app, [command, "x.wav", "--config", str(config)], catch_exceptions=False)


def test_the_python_api_refuses_a_misspelt_ignored_class():
    with pytest.raises(ConfigurationError, match="'speach'"):
        detect_events([0.0], 16_000, config={"ignore": {"classes": ["speach"]}})


async def test_alarms_can_be_ignored_with_any_model(harness, knock_model):
    labels = ["hiss", "knock", "smoke_alarm", "co_alarm", "low_battery_chirp", "unknown"]
    assert (
        (await harness.control.status())["labels"] == labels == list_published_labels(knock_model)
    )
    reply = await harness.control.request("ignore", classes=["smoke_alarm"])
    assert reply["ignore"]["classes"] == ["smoke_alarm"]


async def test_health_names_an_ignored_class_that_the_model_lacks(make_harness):
    async with make_harness("ignore.classes = ['speach']") as harness:
        monitor = harness.daemon.health_monitor
        await wait_until_async(lambda: "no class 'speach'" in harness.join_health_reasons())
        harness.write_config("ignore.classes = ['knock']")
        await harness.control.reload()
        await wait_until_async(lambda: not monitor.problems)
