import aed_daemon.cli  # noqa: F401  (first, for its one BLAS thread)

# isort: split
import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

pytest_plugins = ["tests.support.networks", "tests.support.service_fixtures"]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")
# Hypothesis draws constants from the modules that happen to be imported, so even derandomized
# examples would depend on the tests that ran earlier in the same worker.
providers._get_local_constants = lambda: providers._local_constants


@pytest.fixture
def rng():
    return np.random.default_rng(7)
