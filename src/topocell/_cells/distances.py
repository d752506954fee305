"""Distances between cells."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import cKDTree


def nearest_of_types(xy: NDArray, types: NDArray[np.integer], targets: Sequence[int] | None) -> tuple[NDArray, NDArray]:
    """Return each cell's distance to the nearest other cell of the target types, and that cell's type or -1.

    Without `targets`, every type but a cell's own is one.
    """
    distance, nearest = np.full(len(xy), np.inf), np.full(len(xy), -1)
    for target in np.unique(types[types >= 0]) if targets is None else np.intersect1d(types, targets):
        own, found = types == target, np.full(len(xy), np.inf)
        tree = cKDTree(xy[own])
        found[~own] = tree.query(xy[~own])[0]
        if targets is not None:
            found[own] = tree.query(xy[own], [2])[0][:, 0]
        nearest[found < distance] = target
        distance = np.minimum(distance, found)
    return np.where(nearest < 0, np.nan, distance), nearest
