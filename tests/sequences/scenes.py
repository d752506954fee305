"""A small slide with known cells, and what users do to it between two steps."""

from functools import cache

import numpy as np
import pandas as pd
import shapely
import spatialdata
from geopandas import GeoDataFrame
from spatialdata.models import PointsModel, ShapesModel
from study import study_data

import topocell as tc

PROFILES = study_data.PROFILES[["PT", "PODS", "IMMUNE", "VSM"]]
GLOMERULI = np.array([[35, 35], [105, 100]])
RINGS = [study_data.ring(x, y, radius=24, n=6) for x, y in GLOMERULI]
DISCS = [*(("PODS", x, y, 13) for x, y in GLOMERULI), *RINGS[0], *RINGS[1], ("VSM", 105, 30, 14)]
CROP = (70, 66, 138, 134)  # holds the second glomerulus and its ring


@cache
def _molecules(seed):
    return study_data.molecules(DISCS, size=140, seed=seed, depth=3)


def molecules(seed=0):
    return _molecules(seed).copy()


def slide(seed=0, **options):
    points = PointsModel.parse(molecules(seed), feature_key="gene", **options)
    return spatialdata.SpatialData(points={"transcripts": points})


def labelled(seed=0, **options):
    tc.tl.topact(sdata := slide(seed), PROFILES, **options)
    return sdata


def measured(sdata, **which):
    tc.tl.cells(sdata, **which)
    tc.tl.patches(sdata, around="PODS", size=62, n_background=0, **which)
    tc.tl.patch_counts(sdata, **which)
    tc.tl.ring_profile(sdata, cell_type="IMMUNE", **which)
    return sdata


def cropped(sdata, box=CROP):
    return spatialdata.bounding_box_query(sdata, ("x", "y"), list(box[:2]), list(box[2:]), "global")


def rename(table, names, column="topact"):
    table.obs[column] = table.obs[column].astype(str).replace(names).astype("category")


def boxes(*bounds, **options):
    return ShapesModel.parse(GeoDataFrame(geometry=[shapely.box(*box) for box in bounds]), **options)


def centres(sdata, name, system="global"):
    return spatialdata.get_centroids(sdata[name], system).compute()[["x", "y"]].to_numpy()


def assert_near(expected, found, tolerance):
    """Every expected place has a found one close by."""
    distances = np.linalg.norm(np.asarray(expected, float)[:, None] - found, axis=2)
    assert distances.min(axis=1).max() < tolerance


def assert_same_study(first, second):
    pd.testing.assert_frame_equal(tc.get.cohort_table(first), tc.get.cohort_table(second), check_categorical=False)
