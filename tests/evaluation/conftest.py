import pytest

import topocell as tc
from topocell._data.objects import copy_of


@pytest.fixture(scope="session")
def profiles():
    return tc.datasets.made_up_profiles(200)


@pytest.fixture(scope="session")
def shared_tissue(profiles):
    sdata = tc.datasets.synthetic_tissue(profiles, size=90, n_cells=30, diffusion=2, rng=3)
    tc.tl.topact(sdata, profiles, threshold=0.7)
    return sdata


@pytest.fixture
def tissue(shared_tissue):
    """A labelled synthetic tissue whose tables a test may change."""
    return copy_of(shared_tissue)
