"""How often the multinomial classifier is right about simulated windows of one type. Weights are genes × types."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_matrix, csr_matrix

from ..._spots.profiles import Floats

_MOST_DRAWN = 32


def cell_deviations(cells: csr_matrix, contrasts: Floats, n_windows: int, random: np.random.Generator) -> Floats:
    """Return windows × types: how far the mean weight of a molecule in a random cell lies from that in all the cells.

    The spread that sampling the cells' own molecules explains is taken out, since a window is sampled anew.
    """
    totals = cells @ np.ones(cells.shape[1])
    cells, totals = cells[totals > 0], totals[totals > 0]
    if len(totals) < 2:
        return np.zeros((n_windows, contrasts.shape[1]), np.float32)
    shares, sums = totals / totals.sum(), cells @ contrasts
    mean = sums.sum(axis=0) / totals.sum()
    deviations = sums / totals[:, None] - mean
    per_molecule = (cells @ contrasts**2).sum(axis=0) / totals.sum() - mean**2
    by_sampling = per_molecule * (len(totals) - 1) / totals.sum()
    real = np.maximum(1 - by_sampling / np.maximum(shares @ deviations**2, 1e-30), 0)
    return np.sqrt(real) * deviations[random.choice(len(totals), n_windows, p=shares)]


def simulate_calls(
    profile: Floats,
    weights: Floats,
    mean: Floats,
    deviations: Floats,
    depth: float,
    n_depths: int,
    random: np.random.Generator,
) -> NDArray[np.int64]:
    """Return depths × (types, then none): the calls for some windows at `depth`, twice it, and so on.

    `mean` is ``profile @ weights``. A window holds a Poisson number of molecules. Only shallow ones are drawn molecule
    by molecule: scores are additive, so two windows make one of twice the depth.
    """
    (n_windows, n_types), per_molecule = deviations.shape, (mean + deviations).astype(np.float32)
    cumulative, calls = np.cumsum(profile, dtype=float), []
    halvings = max(0, int(np.ceil(np.log2(max(depth, 1e-9) / _MOST_DRAWN))))
    noise, totals = np.zeros_like(per_molecule), np.zeros((n_windows, 1), np.float32)
    for step in range(-halvings, n_depths):
        if step == -halvings or depth * 2.0**step <= _MOST_DRAWN:
            added: Any = random.poisson(depth * 2.0 ** (step - (step > -halvings)), n_windows)
            # Sorted draws are found, and their weights read, many times faster.
            genes = np.searchsorted(cumulative, np.sort(random.random(added.sum())) * cumulative[-1])
            windows = random.permutation(np.repeat(np.arange(n_windows), added))
            drawn = coo_matrix((np.ones(len(genes), np.float32), (windows, genes)), (n_windows, len(weights)))
            noise += drawn @ weights - added[:, None].astype(np.float32) * mean
            totals += added[:, None]
        else:
            partners = random.permutation(n_windows)
            noise, totals = noise + noise[partners], totals + totals[partners]
            # The sample's own error in the mean would double with the depth.
            noise -= totals * (noise.sum(axis=0) / totals.sum())
        if step >= 0:
            best = (noise + totals * per_molecule).argmax(axis=1)
            calls.append(np.bincount(np.where(totals[:, 0] > 0, best, n_types), minlength=n_types + 1))
    return np.array(calls)
