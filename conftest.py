import os
from contextlib import suppress
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest
from hypothesis import HealthCheck, settings

import topocell


def drop_stale_kernels(package):
    """Numba checks only a kernel's own file, though its cache holds the code of the other files that it calls."""
    for cache in package.glob("*/__pycache__"):
        edited = max(file.stat().st_mtime for file in [*cache.parent.glob("*.py"), package / "_jit.py"])
        for index in cache.glob("*.nbi"):
            with suppress(FileNotFoundError):  # another test process was first
                if index.stat().st_mtime < edited:
                    index.unlink()


os.environ.pop("NUMBA_CACHE_DIR", None)
drop_stale_kernels(Path(topocell.__file__).parent)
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
