"""Reads and validates a TOML settings file or a bundled preset."""

import difflib
import os
import re
import tomllib
from importlib import resources
from pathlib import Path
from typing import Any

import msgspec

from aed_daemon.config.schema import BUNDLED_MODEL_NAMES, Settings
from aed_daemon.errors import ConfigurationError
from aed_daemon.text_files import read_text_file

MAX_FILE_BYTES = 1 << 16
PATH_KEYS = {
    "classifier": ("model", "efficientat", "yamnet"),
    "service": ("control_socket", "state_dir", "secret_key", "client_keys"),
    "teach": ("examples_dir",),
}


def list_presets() -> dict[str, Path]:
    """The bundled settings files, by name."""
    directory = Path(str(resources.files("aed_daemon") / "presets"))
    return {path.stem: path for path in sorted(directory.glob("*.toml"))}


def load_settings(name: str | Path | None) -> Settings:
    """Read a settings file, or a bundled one by name. None gives the defaults."""
    if name is None:
        return Settings()
    path = Path(name) if Path(name).is_file() else list_presets().get(str(name).lower(), Path(name))
    try:
        text = read_text_file(path, MAX_FILE_BYTES)
    except OSError as error:
        raise ConfigurationError(
            f"cannot read the settings {name}: {error.strerror};"
            f" give a TOML file or one of {', '.join(list_presets())}"
        ) from error
    except ValueError as error:
        raise ConfigurationError(f"{path}: {error}") from error
    try:
        settings = msgspec.convert(_lowercase_keys(tomllib.loads(text), depth=2), Settings)
    except msgspec.ValidationError as error:
        raise ConfigurationError(f"{path}: {_format_validation_error(error)}") from error
    except (ValueError, RecursionError) as error:
        advice = "use decimal points, straight quotes, and plain spaces and line ends"
        raise ConfigurationError(f"{path} is not valid TOML: {error}; {advice}") from error
    return _resolve_paths(path.absolute().parent, settings)


def _lowercase_keys(table: Any, depth: int) -> Any:
    """Sections and keys in any letter case. Class names are nested deeper and keep their case."""
    if not depth or not isinstance(table, dict):
        return table
    lowered = {key.lower(): _lowercase_keys(value, depth - 1) for key, value in table.items()}
    if len(lowered) < len(table):
        raise ValueError(f"one of {', '.join(table)} is given twice")
    return lowered


def _resolve_paths(directory: Path, settings: Settings) -> Settings:
    """Make relative paths start at `directory`, not at the working directory."""
    sections = {}
    for name, keys in PATH_KEYS.items():
        section = getattr(settings, name)
        values = {key: value for key in keys if (value := getattr(section, key))}
        if values.get("model") in BUNDLED_MODEL_NAMES:
            del values["model"]
        # Unlike pathlib's, this leaves an unknown user's ~name as it is and raises nothing.
        paths = {key: str(directory / os.path.expanduser(value)) for key, value in values.items()}  # noqa: PTH111
        sections[name] = msgspec.structs.replace(section, **paths)
    return msgspec.structs.replace(settings, **sections)


def _format_validation_error(error: msgspec.ValidationError) -> str:
    """Rewrite msgspec's message, and suggest the closest valid key for an unknown one."""
    unknown = re.match(r"Object contains unknown field `(.*?)`(?: - at `\$\.(\w+)`)?$", str(error))
    if not unknown:
        reason = re.sub("`str` matching regex .* - at", "a line of text - at", str(error))
        unit = "; a position is [x, y, z] in metres" if "positions[" in str(error) else ""
        return reason.replace("`$.", "`") + unit
    key, section = unknown.groups()
    sections: dict[str, Any] = msgspec.structs.asdict(Settings())
    known = {name: f"[{name}]" for name in sections}
    for name in sorted(sections, key=lambda name: name == section):
        known |= {key: f"`{key}` under [{name}]" for key in sections[name].__struct_fields__}
    nearest = difflib.get_close_matches(key, known, n=1)
    advice = f"did you mean {known[nearest[0]]}?" if nearest else "default.toml lists them all"
    return f"unknown setting `{f'{section}.{key}' if section else key}`; {advice}"
