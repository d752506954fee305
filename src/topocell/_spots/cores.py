"""The separate pieces of tissue on a slide, such as the cores of a microarray, grouped by how deep they are."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components
from scipy.spatial import cKDTree

from .grid import Box

SQUARE = 16
"""The side of the squares in which pieces are traced."""
# Pieces are fitted apart if their depths differ by this factor, and they have molecules enough for a fit.
_DEPTH_RATIO = 2.0
_FEWEST_MOLECULES = 2000
# Emptier squares, relative to the typical one, are the glass between the pieces.
_GLASS = 0.02
# More molecules at one spot than this would only make the sums overflow.
_DEEPEST = 10_000


class Region(NamedTuple):
    """Some squares, or all but those."""

    keys: NDArray[np.int64]
    inverted: bool

    def mask(self, box: Box) -> NDArray[np.bool_]:
        """Return which spots of a box are inside."""
        if not len(self.keys):
            return np.full(box.shape, self.inverted)
        rows, columns = np.arange(box.y0, box.y1) // SQUARE, np.arange(box.x0, box.x1) // SQUARE
        keys = _keys(np.unique(rows)[:, None], np.unique(columns))
        inside = self.keys[np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)] == keys
        return (inside != self.inverted)[rows - rows[0]][:, columns - columns[0]]


class Core(NamedTuple):
    """Pieces of tissue of about one depth."""

    region: Region
    squares: NDArray[np.int64]
    """The first (row, column) of each of its squares that holds a molecule."""
    molecules: float
    density: float
    """The molecules per spot around a typical molecule."""
    scale: float = 1.0
    """The length, in spots, over which the evidence of one spot of the paper's tissue gathers."""

    @property
    def block_side(self) -> int:
        """The side of a block that holds about enough evidence to be classified on its own."""
        return max(2, round(7.5 * self.scale))

    def discounted(self, counts: NDArray[np.float32]) -> NDArray[np.float32]:
        """Count by its root what one gene has at one spot beyond the usual, since such copies come in bursts."""
        usual = np.float32(max(1, self.density / 4))
        scale = np.float32(min(1, _DEEPEST / self.density))
        return scale * np.where(counts > usual, np.sqrt(counts * usual), counts)


def find_cores(squares: NDArray[np.int64], molecules: NDArray, log_depths: NDArray, density: float) -> list[Core]:
    """Group a slide's distinct squares, given their molecules and those molecules' summed log depth.

    The first core holds the largest piece, and whatever belongs to no other.
    """
    solid = np.flatnonzero(molecules >= min(max(2, _GLASS * density * SQUARE**2), molecules.max()))
    tree = cKDTree(squares[solid])
    pieces = connected_components(tree.sparse_distance_matrix(tree, 1.5 * SQUARE, output_type="coo_matrix"))[1]
    sizes = np.bincount(pieces, molecules[solid])
    depths = np.bincount(pieces, log_depths[solid]) / sizes
    levels = np.trunc((depths - depths[sizes.argmax()]) / np.log(_DEPTH_RATIO))
    levels = np.sign(levels) * np.ceil(np.abs(levels) / 2) * (sizes >= _FEWEST_MOLECULES)
    if not levels.any():
        return [Core(Region(np.empty(0, np.int64), True), squares, float(molecules.sum()), density)]

    # A piece also takes the fringe around it.
    keys = _keys(*(squares // SQUARE).T)
    around = _keys(*np.mgrid[-1:2, -1:2].reshape(2, -1))
    regions, taken = [], np.empty(0, np.int64)
    for level in np.unique(levels[levels != 0]):
        regions.append(Region(np.setdiff1d(keys[solid[levels[pieces] == level], None] + around, taken), False))
        taken = np.union1d(taken, regions[-1].keys)
    cores = []
    for region in [Region(taken, True), *regions]:
        inside = np.isin(keys, region.keys) != region.inverted
        depth = np.exp(log_depths[inside].sum() / molecules[inside].sum())
        cores.append(
            Core(
                region, squares[inside], float(molecules[inside].sum()), float(2 ** (np.rint(16 * np.log2(depth)) / 16))
            )
        )
    return cores


def _keys(rows: NDArray, columns: NDArray) -> NDArray[np.int64]:
    return (rows.astype(np.int64) << 32) + columns
