"""Errors that a user can correct. Catch `UserError` for all, or a subclass for one cause."""

from collections.abc import Iterator
from contextlib import contextmanager


class UserError(Exception):
    """The message names the cause and the fix. The command line prints it without a traceback."""


class ConfigurationError(UserError):
    """A setting, an endpoint or a key is invalid. Retrying cannot succeed."""


class ModelError(UserError):
    """A model file is missing, damaged or incompatible."""


class InputFileError(UserError):
    """A recording, a label file or a dataset cannot be read."""


class DeviceError(UserError):
    """The capture device does not support the settings, or PortAudio is missing."""


class StorageError(UserError):
    """A file or the journal cannot be read or written."""


class DaemonUnavailableError(UserError):
    """No daemon replied. A retry can succeed."""


class AccessDeniedError(UserError):
    """The daemon's socket is closed to this user, or the daemon does not list this CURVE key."""


class RequestError(UserError):
    """The daemon refused a command or a query, because of its arguments or the daemon's state."""


# The `code` of an error reply, from which the client raises the same class as the daemon did.
ERROR_CLASSES: dict[str, type[UserError]] = {
    "configuration": ConfigurationError,
    "model": ModelError,
    "storage": StorageError,
    "request": RequestError,
}


def make_error_reply(error: UserError) -> dict[str, str]:
    code = next((code for code, cls in ERROR_CLASSES.items() if isinstance(error, cls)), "request")
    return {"error": str(error).encode(errors="replace").decode(), "code": code}


def parse_error_reply(reply: dict[str, str]) -> UserError:
    return ERROR_CLASSES.get(reply.get("code", ""), RequestError)(reply["error"])


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Turns the ImportError of a missing optional library into installation advice."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ConfigurationError(
            f"{error.name} is not installed; install aed-daemon with its `{extra}` extra:"
            f' in a checkout, pip install ".[{extra}]"'
        ) from error
