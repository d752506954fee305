import os
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest
from hypothesis import HealthCheck, settings

matplotlib.use("agg")
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_dir():
    """The folder of public data. Without it a test is skipped, but fails in CI."""
    folder = os.environ.get("TOPOCELL_DATA")
    if not folder:
        (pytest.fail if os.environ.get("TOPOCELL_REQUIRE_DATA") else pytest.skip)("TOPOCELL_DATA is not set")
    return Path(folder)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")
