"""Where the cells of a simulated tissue lie, and how deep it is from place to place."""

import numpy as np
from scipy.ndimage import zoom
from scipy.spatial import cKDTree

_RIVALS = 8


def nearest_centres(centres: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Return the (y, x) raster of the number of each spot's nearest (x, y) centre."""
    tree, cells = cKDTree(centres), np.empty(shape, np.int32)
    for top in range(0, shape[0], 256):
        y, x = np.mgrid[top : min(top + 256, shape[0]), : shape[1]]
        cells[top : top + 256] = tree.query(np.stack([x, y], axis=-1), workers=-1)[1]
    return cells


def sized_cells(centres: np.ndarray, radii: np.ndarray, gaps: float, size: int) -> np.ndarray:
    """Give each spot to the centre that is the fewest of its radii away, and the farthest spots to none (-1)."""
    tree, cells, reach = cKDTree(centres), np.empty((size, size), np.int32), np.empty((size, size), np.float32)
    for y in range(size):
        distances, near = tree.query(
            np.column_stack([np.arange(size), np.full(size, y)]), range(1, min(_RIVALS, len(radii)) + 1)
        )
        best = np.arange(size), (distances / radii[near]).argmin(axis=1)
        cells[y], reach[y] = near[best], distances[best] / radii[near[best]]
    cells[reach > np.quantile(reach, 1 - gaps)] = -1
    return cells


def smooth_factors(sigma: float, length: float, size: int, random: np.random.Generator) -> np.ndarray:
    """Return a raster of lognormal factors with a mean of one, which change over about `length` spots."""
    knots = max(2, round(size / length))
    field = zoom(random.normal(size=(knots, knots)).astype(np.float32), size / knots, mode="nearest")
    factors = np.exp(sigma * (field - field.mean()) / max(field.std(), 1e-9))
    return factors / factors.mean()
