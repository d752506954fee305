"""How the clumps and loops of some points exceed those of as many random ones."""

import numpy as np

from .grid import Grid
from .landscape import landscape
from .presentation import codensity, presentation

# Clouds are thinned to one of these sizes, so that types can share their random clouds.
SIZES = 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512
_NEIGHBOURS = 5
# In units of the distance between evenly spread points. Random ones have a codensity near 4.6.
_GRID = Grid(np.linspace(0, 6, 13), np.linspace(0, 1.5, 13))
_POINTS_DRAWN, _FEWEST_DRAWS, _MOST_DRAWS = 512, 4, 8


def shape_of(xy: np.ndarray, size: int, area: float, rng: np.random.Generator, jitter: float = 0) -> np.ndarray:
    """Return the clustering and the loops of `size` of the points, as means over several draws.

    Clustering is minus the mean log₂ of the codensity, and loops are the cube root of the mean of λ₁. Lengths are in
    units of √(area / size). Each point is moved within a square of side `jitter`.
    """
    unit, found = np.sqrt(area / size), []
    for _ in range(1 if size == len(xy) else np.clip(_POINTS_DRAWN // size, _FEWEST_DRAWS, _MOST_DRAWS)):
        cloud = xy[rng.choice(len(xy), size, replace=size > len(xy))]
        cloud = (cloud + jitter * (rng.random(cloud.shape) - 0.5)) / unit
        values, heights = codensity(cloud, _NEIGHBOURS), np.zeros((1, len(_GRID.values), len(_GRID.radii)))
        landscape(presentation(cloud, values, _GRID.longest_edge), _GRID, 1, heights)
        found.append([-np.log2(np.maximum(values, 1e-3)).mean(), np.cbrt(heights.mean())])
    return np.mean(found, axis=0)
