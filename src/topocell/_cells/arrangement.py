"""Measures of one section's types that thinning a type at random does not change."""

import numpy as np
from numpy.typing import NDArray

from .borders import Borders, Places
from .structures import Floats


def rows_by_type(codes: NDArray[np.integer], n_types: int) -> list[NDArray[np.intp]]:
    """Return the rows of each type. Those with the code -1 have none."""
    order = np.argsort(codes, kind="stable")
    return np.split(order, np.searchsorted(codes[order], np.arange(n_types)))[1:]


def common_level(levels: Floats) -> float:
    """Return the number or density to which sections are thinned: the least that is half the lower quartile."""
    if not len(levels):
        return np.inf
    return float(levels[levels >= np.quantile(levels, 0.25, method="lower") / 2].min())


def zone_ratios(borders: Borders, cells: Places) -> tuple[list[float], list[float]]:
    """Return the numerators and denominators of overlap, infiltration and the margin, which add up over sections.

    Infiltration is Mantel and Haenszel's ratio of the densities inside and outside. The others are of the cells in a
    zone to those that an even spread would put there: of all the cells, or of those outside.
    """
    count, area = (np.bincount(borders.zones(places), minlength=3) for places in (cells, borders.tissue))
    inside, outside = area[0] / area.sum(), count[1:].sum()
    margin = area[1] / max(area[1:].sum(), 1)
    return [count[0], count[0] * (1 - inside), count[1]], [count.sum() * inside, outside * inside, outside * margin]


def excess_cover(borders: Borders, cells: Places, n_kept: float) -> float:
    """Return how much more border `n_kept` of the cells outside cover than as many random places outside would."""
    own, sites = (places.take(places.distance > 0) for places in (cells, borders.tissue))
    return float(borders.covered(own, n_kept).sum() - borders.covered(sites, n_kept, replace=True).sum())
