import re
import tomllib
from contextlib import suppress

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aed_daemon.config.loader import list_presets, load_settings
from aed_daemon.config.schema import ArraySettings, Settings
from aed_daemon.errors import UserError
from tests.support.message_factories import make_track

DEFAULT_TOML = list_presets()["default"].read_text()
UNCOMMENTED = re.sub(r"^# (\w+ = )", r"\1", DEFAULT_TOML, flags=re.M)
UNCOMMENTED = UNCOMMENTED.replace("reference_channels = []", "reference_channels = [6]")


def load_toml(directory, content):
    (directory / "robot.toml").write_bytes(
        content if isinstance(content, bytes) else content.encode()
    )
    return load_settings(directory / "robot.toml")


def test_the_default_file_holds_the_defaults_and_names_every_key(tmp_path):
    assert load_settings("default") == load_settings(None) == Settings()
    named = {name: set(section) for name, section in tomllib.loads(UNCOMMENTED).items()}
    assert named == {name: set(keys) for name, keys in msgspec.to_builtins(Settings()).items()}
    assert load_toml(tmp_path, UNCOMMENTED).service.source == "robot-1"


@pytest.mark.parametrize("name", list_presets())
def test_each_bundled_file_fits_its_own_device(name):
    loaded = load_settings(name.upper())
    array, channel_count = loaded.array, loaded.audio.max_channel_count
    assert len(array.select_microphones(channel_count)) >= (4 if array.positions else 1)
    assert (loaded.audio.device and loaded.audio.channels) or name == "default"
    assert array.select_references(channel_count) == array.reference_channels


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_windows_encodings_give_the_same_settings(tmp_path, encoding):
    text = UNCOMMENTED.replace("classes = []", 'classes = ["Tür"]')
    loaded = load_toml(tmp_path, text.replace("\n", "\r\n").encode(encoding))
    assert loaded == load_toml(tmp_path, text)
    assert loaded.ignore.classes == ("Tür",)


def test_letter_case_matters_only_in_class_names(tmp_path):
    loaded = load_toml(
        tmp_path, "[Audio]\nRATE = 16000\n[Classifier]\nThresholds = { Knock = 0.9 }"
    )
    assert (loaded.audio.rate, loaded.classifier.thresholds) == (16_000, {"Knock": 0.9})


def test_paths_start_at_the_files_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/robot")
    loaded = load_toml(tmp_path, '[classifier]\nmodel = "my.aed"\nyamnet = "~/y.tflite"')
    assert loaded.classifier.model == str(tmp_path / "my.aed")
    assert loaded.classifier.yamnet == "/home/robot/y.tflite"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[detector]\nsensitivty = 1", r"`detector.sensitivty`; did you mean `sensitivity`"),
        ("sensitivity = 1", r"`sensitivity` under \[detector\]"),
        ("[arrays]", r"did you mean \[array\]"),
        ("[detector]\nsensitivity = 7", "<= 1.0 - at `detector.sensitivity`"),
        ("[detector]\nsensitivity = nan", "detector.sensitivity"),
        ("[detector]\nsensitivity = 0,7", "line 2.*decimal point"),
        ("[audio]\nrate = 1\nRate = 2", "twice"),
        ("[array]\nchannels = [0, 0]", "each microphone once"),
        ("[array]\nchannels = [0]\npositions = [[0, 0, 0], [1, 0, 0]]", "1 `channels` but 2"),
        ("[array]\npositions = [[95, 0, 0]]", "metres"),
        ("[array]\npositions = [[0,1, 0, 0]]", "length 3"),
        ("[array]\npositions = []", "array.positions"),
        ("[array]\nchannels = [0, 1]\nreference_channels = [1]", "channel 1 is both"),
        ("[array]\nreference_channels = [5]", "list the microphones"),
        ("[array]\nchannels = [0]\nreference_channels = [5, 5]", "each channel once"),
        ("[array]\nyaw_deg = nan", "array.yaw_deg"),
        ('[service]\nstate_dir = "a\\u0000"', "service.state_dir"),
        ("a = " + "[" * 9000, "not valid TOML"),
        ("#" * 70_000, "too large"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_named(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        load_toml(tmp_path, content)


def test_a_missing_file_lists_the_bundled_ones():
    with pytest.raises(UserError, match=r"No such file.*respeaker-usb"):
        load_settings("respeaker")


def test_more_than_sixteen_microphones_are_refused():
    with pytest.raises(UserError, match="limit of 16"):
        ArraySettings().select_microphones(32)


def test_a_recording_may_lack_the_reference_channels():
    array = ArraySettings(channels=(0, 1), reference_channels=(2, 3))
    assert array.select_microphones(2) == (0, 1)
    assert (array.select_references(2), array.select_references(4)) == ((), (2, 3))


@pytest.mark.parametrize(
    ("level_db", "snr_db", "expected"),
    [(-40, 6, False), (-40.1, 20, True), (-20, 5.9, True), (None, None, False)],
)
def test_events_under_a_minimum_level_or_snr_are_ignored(tmp_path, level_db, snr_db, expected):
    ignore = load_toml(tmp_path, "[ignore]\nmin_level_db = -40\nmin_snr_db = 6").ignore
    assert ignore.matches_message(make_track(level_db=level_db), snr_db) == expected


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(0, len(UNCOMMENTED)), st.binary(max_size=3)), max_size=4))
def test_a_damaged_file_loads_or_is_refused_with_no_traceback(tmp_path, edits):
    content = bytearray(re.sub(r"#.*", "", UNCOMMENTED).encode())
    for index, replacement in edits:
        content[index % len(content) : index % len(content) + 1] = replacement
    with suppress(UserError):
        assert isinstance(load_toml(tmp_path, bytes(content)), Settings)
