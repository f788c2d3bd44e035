"""Class names in any script are accepted if they are safe as a topic level and a path component."""

import re

import pytest

from aed_daemon.classification.class_names import (
    is_printable,
    validate_class_name,
    validate_new_class_name,
)
from aed_daemon.datasets.loader import read_dataset
from aed_daemon.errors import UserError

SCOTTISH_FLAG = "\U0001f3f4\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f"


@pytest.mark.parametrize(
    "name",
    [
        "زنگ\u200cزن",
        "USB\u200cی",
        "\U0001f469\u200d\U0001f373",
        "\U0001f3f3\ufe0f\u200d\U0001f308",
        "അവന്\u200d",
        SCOTTISH_FLAG,
    ],
)
def test_format_characters_that_spelling_needs_are_kept(name):
    assert validate_class_name(name) == name


def test_direction_marks_and_decomposed_accents_are_normalized():
    assert validate_class_name("\ufeff Tu\u0308r\u200e ") == "Tür"


@pytest.mark.parametrize(
    "name",
    [
        *("\u200d", "\u200c\u200d", "\u200dü", "kno\u200dck", "unknown\u200c", "\u200e.."),
        *("ü\u202egnp", "ü\u200d/x", "a\U000e0067", "a\x1b[2J", "\udcff", "\U0001f514" * 64),
    ],
)
def test_invisible_and_unsafe_names_are_refused(name):
    with pytest.raises(UserError, match="cannot name a class"):
        validate_class_name(name)


@pytest.mark.parametrize(
    "name",
    ["\U0001faea", "\U0001fa8a bell", "\U0001f9d1\u200d\U0001faef", "#\ufe0f\u20e3", "❤\ufe0f"],
)
def test_emoji_are_accepted_even_if_newer_than_the_unicode_tables(name):
    assert validate_new_class_name(name) == name
    assert is_printable(name)


@pytest.mark.parametrize(
    "name",
    [
        "\u3164",
        "\u2800\u2800",
        "\uffa0",
        "\u115f\u1160",
        "\ufe0f",
        "knock\u034f",
        "cup\ufe0f",
        "\u0301",
    ],
)
def test_invisible_names_are_refused_when_new_and_still_valid_when_stored(name):
    assert validate_class_name(name) == name
    with pytest.raises(UserError, match=r"is invisible|only combining marks"):
        validate_new_class_name(name)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        (" \u200e", "it is empty"),
        ("Unknown", "it is reserved"),
        ("x" * 81, "81 code points"),
        ("\U0001f514" * 64, "256 bytes"),
        ("a/b", "a slash"),
        ("a\\b", "a backslash"),
        (".a", "starts with a dot"),
        ("a\x1b", "U+001B is a control character"),
        ("a\u200bb", "U+200B ZERO WIDTH SPACE is an invisible format character"),
        ("\uf8ff", "U+F8FF is a private-use character"),
        ("\ufdd0", "U+FDD0 is an unassigned code point"),
        ("caf\udce9", "not UTF-8"),
        ("a\u3164", "U+3164 HANGUL FILLER is invisible"),
    ],
)
def test_each_refusal_names_its_cause(name, cause):
    with pytest.raises(UserError, match=re.escape(cause)):
        validate_new_class_name(name)


def test_a_dataset_directory_with_an_invisible_name_is_refused(tmp_path):
    (tmp_path / "\u3164").mkdir()
    (tmp_path / "\u3164/1.wav").touch()
    with pytest.raises(UserError, match="HANGUL FILLER"):
        read_dataset([tmp_path])
