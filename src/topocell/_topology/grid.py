"""The grid on which landscapes are sampled."""

from typing import NamedTuple

import numpy as np


class Grid(NamedTuple):
    """The two evenly spaced, ascending axes on which landscapes are sampled."""

    values: np.ndarray
    radii: np.ndarray

    @property
    def slope(self) -> float:
        """The rise in value for a unit of radius, along the grid's diagonal."""
        return step(self.values) / step(self.radii)

    @property
    def longest_edge(self) -> float:
        """No longer edge changes a landscape, since λ(t) ≤ t."""
        return 2 * float(self.radii[-1])


def step(axis: np.ndarray) -> float:
    """Return the spacing of an axis."""
    return float(axis[-1] - axis[0]) / (len(axis) - 1)
