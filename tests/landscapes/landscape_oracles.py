"""Slow, obvious landscapes: one gudhi flag filtration for each diagonal."""

import gudhi
import numpy as np
from scipy.spatial.distance import cdist


def slow_codensity(xy, n_neighbors=5):
    return np.sort(cdist(xy, xy), axis=1)[:, 1 : n_neighbors + 1].sum(axis=1)


def gudhi_bars(xy, entry_times, degree=1, max_edge=np.inf):
    """The bars of the flag filtration in which each point enters at its time, and no edge before its length."""
    entry_times = np.maximum(entry_times, 0)
    lengths = cdist(xy, xy)
    times = np.maximum(lengths, np.maximum.outer(entry_times, entry_times))
    times[lengths > max_edge] = np.inf
    tree = gudhi.SimplexTree.create_from_array(times, max_filtration=1e300)
    tree.expansion(2)
    tree.compute_persistence(homology_coeff_field=2, persistence_dim_max=True)
    return tree.persistence_intervals_in_dimension(degree).reshape(-1, 2)


def gudhi_landscape(xy, values, codensities, radii, degree=1, max_edge=np.inf, n_landscapes=3):
    slope = (codensities[1] - codensities[0]) / (radii[1] - radii[0])
    result = np.zeros((n_landscapes, len(codensities), len(radii)))
    for diagonal in range(1 - len(radii), len(codensities)):
        cells = [(j + diagonal, j) for j in range(len(radii)) if 0 <= j + diagonal < len(codensities)]
        i, j = cells[0]
        births, deaths = gudhi_bars(xy, radii[j] + (values - codensities[i]) / slope, degree, max_edge).T
        for i, j in cells:
            tents = np.r_[np.minimum(radii[j] - births, deaths - radii[j]), np.zeros(n_landscapes)]
            result[:, i, j] = np.sort(tents)[::-1][:n_landscapes]
    return result
