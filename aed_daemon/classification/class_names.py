"""Normalization and validation of class names."""

import re
import unicodedata

from aed_daemon.errors import UserError
from aed_daemon.protocol.messages import UNKNOWN_LABEL

# The class of sounds that users want left out. Classifiers learn it like any other.
IGNORE_CLASS = "ignore"
MAX_NAME_LENGTH = 80
MAX_NAME_BYTES = 255  # of one path component
MAX_CLASSES = 1_000

# Direction marks and the BOM come along with pasted text, and are no part of its spelling.
_STRAY_MARKS = re.compile(r"[\u061c\u200e\u200f\ufeff]")
_JOINER, _NON_ASCII = r"[\u200c\u200d]", r"[^\x00-\x7f\u200c\u200d]"
# Format characters that spelling needs: ZWNJ and ZWJ (Persian, Indic scripts, emoji sequences), and
# the tags of a subdivision flag. Within ASCII text they would only make look-alike names.
_SPELLING_CONTROLS = re.compile(
    rf"(?<={_NON_ASCII}){_JOINER}|(?<=\w){_JOINER}(?={_NON_ASCII})"
    r"|(?<=\U0001f3f4)[\U000e0030-\U000e007a]+\U000e007f"
)
# Unicode reserves these for emoji, so one that is newer than Python's tables is still visible.
_EMOJI_BLOCKS = re.compile(r"[\U0001f000-\U0001faff\U0001fc00-\U0001fffd]")
_VARIATION_SELECTOR = r"[\u180b-\u180d\u180f\ufe00-\ufe0f\U000e0100-\U000e01ef]"
# Printable by category, but with no glyph: Unicode's default ignorable letters and marks, the blank
# Braille pattern and two placeholders. A variation selector has an effect only in a keycap and
# after a character beyond ASCII.
_INVISIBLE_CHARACTER = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u2800\u3164\uffa0\ufffc\U0001d159]"
    rf"|(?<!{_NON_ASCII}){_VARIATION_SELECTOR}(?!\u20e3)"
)
_UNPRINTABLE_CATEGORIES = {
    "Cc": "a control character",
    "Cf": "an invisible format character",
    "Cn": "an unassigned code point",
    "Co": "a private-use character",
    "Cs": "a surrogate, or a byte that is not UTF-8",
}


def is_printable(text: str) -> bool:
    """Like `str.isprintable`, but also true for new emoji and the joiners that spelling needs."""
    return _remove_allowed_characters(text).isprintable()


def normalize_name(name: str) -> str:
    """Return `name` in NFC, with whitespace collapsed and without direction marks."""
    return " ".join(unicodedata.normalize("NFC", _STRAY_MARKS.sub("", name)).split())


def validate_class_name(text: str) -> str:
    """Return `text` normalized; raise UserError unless it is one topic level and path component."""
    name = normalize_name(text)
    if cause := _find_unsafe_cause(name):
        raise _make_name_error(name, cause)
    return IGNORE_CLASS if name.casefold() == IGNORE_CLASS else name


def validate_new_class_name(text: str) -> str:
    """Also refuses invisible characters, which stored models and examples may have in a name."""
    name = validate_class_name(text)
    if match := _INVISIBLE_CHARACTER.search(name):
        raise _make_name_error(name, f"{_describe_character(match[0])} is invisible")
    if all(unicodedata.category(character)[0] in "MZ" for character in _remove_joiners(name)):
        raise _make_name_error(name, "it has only combining marks")
    return name


def _find_unsafe_cause(name: str) -> str | None:
    if not name:
        return "it is empty, or has only whitespace and direction marks"
    if name.casefold() == UNKNOWN_LABEL:
        return f"it is reserved for out-of-set sounds (sounds to leave out go in `{IGNORE_CLASS}`)"
    if len(name) > MAX_NAME_LENGTH:
        return f"it has {len(name)} code points, and the limit is {MAX_NAME_LENGTH}"
    for character in _remove_allowed_characters(name):
        if character in "/\\":
            return f"it contains {'a slash' if character == '/' else 'a backslash'}"
        if description := _UNPRINTABLE_CATEGORIES.get(unicodedata.category(character)):
            return f"{_describe_character(character)} is {description}"
    if name.startswith("."):
        return "it starts with a dot"
    if (byte_count := len(name.encode())) > MAX_NAME_BYTES:
        return f"it has {byte_count} bytes in UTF-8, and the limit is {MAX_NAME_BYTES}"
    return None


def _remove_joiners(text: str) -> str:
    return _SPELLING_CONTROLS.sub("", text)


def _remove_allowed_characters(text: str) -> str:
    return _EMOJI_BLOCKS.sub("", _remove_joiners(text))


def _describe_character(character: str) -> str:
    return f"U+{ord(character):04X} {unicodedata.name(character, '')}".rstrip()


def _make_name_error(name: str, cause: str) -> UserError:
    return UserError(f"{name[: MAX_NAME_LENGTH + 1]!r} cannot name a class: {cause}; rename it")
