"""A robot's sense of hearing.

The functions for numpy arrays load on first use, so that `aed_daemon.client` stays light.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

__version__ = "0.3.0.dev0"

_API_MODULES = {
    "StreamingDetector": "detection",
    "detect_events": "detection",
    "classify_clip": "models",
    "load_model": "models",
    "save_model": "models",
    "train_model": "models",
}

if TYPE_CHECKING:
    from aed_daemon.api.detection import StreamingDetector as StreamingDetector
    from aed_daemon.api.detection import detect_events as detect_events
    from aed_daemon.api.models import classify_clip as classify_clip
    from aed_daemon.api.models import load_model as load_model
    from aed_daemon.api.models import save_model as save_model
    from aed_daemon.api.models import train_model as train_model
else:

    def __getattr__(name):
        if name not in _API_MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if not find_spec(f"{__name__}.api"):
            raise ImportError(f"{name} needs the full aed-daemon package; this is only its client")
        return getattr(import_module(f"{__name__}.api.{_API_MODULES[name]}"), name)

    def __dir__():
        return [*globals(), *_API_MODULES]
