"""Small planted tissues."""

import numpy as np
from skimage.draw import disk
from spatialdata import SpatialData
from spatialdata.models import PointsModel

import topocell as tc
from topocell.datasets._kidney import CAPTURE
from topocell.datasets._molecules import draw_molecules

PROFILES = tc.datasets.made_up_profiles(300)


def molecules(discs, *, size=200, glass=None, seed=0, depth=1.5):
    """Molecules of discs (type, x, y, radius) among PT, without the spots where ``glass(x, y)`` holds."""
    types = np.zeros((size, size), int)
    for name, x, y, radius in discs:
        types[disk((y, x), radius, shape=types.shape)] = PROFILES.columns.get_loc(name)
    if glass is not None:
        types[glass(*np.indices(types.shape)[::-1])] = -1
    return draw_molecules(types, PROFILES * CAPTURE * depth, rng=np.random.default_rng(seed))


def unlabelled(discs, *, unit=1, shift=0, transformations=None, **layout):
    table = molecules(discs, **layout)
    table[["x", "y"]] = (table[["x", "y"]] + shift) * unit
    return SpatialData(
        points={"transcripts": PointsModel.parse(table, feature_key="gene", transformations=transformations)}
    )


def planted(discs, *, refine=True, **layout):
    sdata = unlabelled(discs, **layout)
    tc.tl.topact(sdata, PROFILES, refine=refine, spot_size=layout.get("unit", 1))
    return sdata


def ring(x, y, radius=36, n=12):
    angles = 2 * np.pi * np.arange(n) / n
    return [("IMMUNE", x + radius * np.cos(angle), y + radius * np.sin(angle), 5.5) for angle in angles]


# A glomerulus with a ring, one without, and a stray podocyte.
KIDNEY = [("PODS", 60, 60, 24), *ring(60, 60), ("PODS", 200, 190, 22), ("PODS", 190, 40, 7)]


def centroids(sdata, cell_type):
    cells = sdata.tables["cells"]
    return cells.obsm["spatial"][(cells.obs["cell_type"] == cell_type).to_numpy()]
