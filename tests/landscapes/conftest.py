import numpy as np
import pytest

import topocell as tc


@pytest.fixture(scope="session")
def _examples():
    adata = tc.datasets.point_cloud(n_points=120, n_clouds=6)
    adata.obs["replicate"] = adata.obs["cloud"].str[-1]
    tc.tl.mph_landscape(adata, groupby="cloud", radii=np.linspace(0, 80, 21), codensities=np.linspace(0, 120, 25))
    return adata


@pytest.fixture
def examples(_examples):
    """Six clouds of each example kind, with their landscapes."""
    return _examples.copy()
