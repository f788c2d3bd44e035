"""The downloaded networks, which are not in the repository. Tests that need one skip without it."""

import os
import tempfile

import pytest

from aed_daemon.config.schema import ClassifierSettings

# A download changes the default model, so it is hidden from every test that does not ask for it.
# The second variable passes its path to pytest-xdist's workers.
EFFICIENTAT_PATH = os.environ.setdefault(
    "AED_TEST_EFFICIENTAT", os.environ.pop("AED_EFFICIENTAT", "")
)
os.environ["XDG_CACHE_HOME"] = f"{tempfile.gettempdir()}/aed-test-cache-{os.getuid()}"
PRETRAINED_SETTINGS = ClassifierSettings(efficientat=EFFICIENTAT_PATH or None)

needs_efficientat = pytest.mark.skipif(not EFFICIENTAT_PATH, reason="AED_EFFICIENTAT is not set")
needs_yamnet = pytest.mark.skipif(not os.environ.get("AED_YAMNET"), reason="AED_YAMNET is not set")
