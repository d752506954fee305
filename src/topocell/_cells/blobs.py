"""Dense blobs of a type, and free squares of tissue, on a coarse grid whose bin i covers [i, i + 1)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components
from scipy.spatial import cKDTree
from skimage.measure import label
from skimage.morphology import local_maxima, reconstruction
from skimage.segmentation import watershed

from .raster import pack_squares
from .runs import Floats

# As shares of the patch's side.
SMOOTHING = 1 / 8
_ONE_STRUCTURE = 0.4
_TISSUE_GAP = 0.2
# Two peaks are one blob unless the density between them falls to this share of the lower.
_SADDLE = 0.75
_FAINTEST = 0.05
_CUT_BETWEEN = (0.3, 0.65)


class Blobs(NamedTuple):
    """Structures, in bins."""

    y: Floats
    x: Floats
    area: Floats
    """What the type covers."""
    density: Floats
    """The peak of the smoothed share."""


def find_blobs(
    share: NDArray, tissue: NDArray, side: float, min_area: float, min_density: float | None
) -> tuple[Blobs, float, NDArray]:
    """Return the blobs, the density needed and the smoothed one, given each bin's shares of the type and of tissue."""
    smooth = ndimage.gaussian_filter(share, SMOOTHING * side, mode="constant")
    overall = share.sum() / max(tissue.sum(), 1)
    floor = max(_FAINTEST, min(2 * overall, (1 + overall) / 2)) if min_density is None else min_density
    near = smooth >= floor / 2
    if smooth.max() < floor:
        return Blobs(*np.empty((4, 0))), float(floor), smooth
    # The border of zeros makes a maximum of a slide that is one plateau.
    levelled = reconstruction(*(np.pad(factor * smooth * near, 1) for factor in (_SADDLE, 1)))
    basins = watershed(-smooth, label(local_maxima(levelled)[1:-1, 1:-1]), mask=near)
    rows, columns = np.nonzero(basins)
    basin, height, mass = basins[rows, columns] - 1, smooth[rows, columns], share[rows, columns]

    def measure(basin: NDArray) -> Blobs:
        peak = np.zeros(basin.max() + 1)
        np.maximum.at(peak, basin, height)
        weight = (mass + 1e-9) * (height >= 0.4 * peak[basin])
        area = np.bincount(basin, weight)
        y, x = (np.bincount(basin, weight * (place + 0.5)) / area for place in (rows, columns))
        return Blobs(y, x, area, peak)

    blobs = measure(basin)
    strong = np.flatnonzero(blobs.density >= floor)
    pairs = strong[cKDTree(np.c_[blobs.y, blobs.x][strong]).query_pairs(_ONE_STRUCTURE * side, output_type="ndarray")]
    links = coo_matrix((np.ones(len(pairs)), tuple(pairs.T)), (len(blobs.y),) * 2)
    blobs = measure(connected_components(links, directed=False)[1][basin])
    kept = (blobs.density >= floor) & (blobs.area >= min_area)
    if min_density is None and kept.any():
        floor = max(floor, _cut(blobs.density[kept]))
    return Blobs(*(column[kept & (blobs.density >= floor)] for column in blobs)), float(floor), smooth


def _cut(peaks: Floats) -> float:
    """Tell structures from stray cells at the widest gap among the peaks about half as high as a strong one."""
    strong = np.quantile(peaks, 0.5, weights=peaks**3, method="inverted_cdf")
    low, high = strong * np.array(_CUT_BETWEEN)
    levels = np.r_[low, np.sort(peaks[(peaks > low) & (peaks < high)]), high]
    widest = np.diff(levels).argmax()
    return float(levels[widest : widest + 2].mean())


def free_squares(tissue: NDArray, barred: NDArray, side: float, taken: Floats, fringe: float) -> NDArray[np.int64]:
    """Pack squares into the tissue, clear of each other, of `barred` bins and of the squares that are `taken`.

    Squares are given by their first (y, x) corners. Small gaps count as tissue, and its outer `fringe` does not.
    """
    n, gap = int(np.ceil(side)), 2 * int(_TISSUE_GAP * side / 2) + 1
    solid = ndimage.grey_closing(np.pad(tissue >= 0.5, gap), gap)[gap:-gap, gap:-gap]
    solid = ndimage.minimum_filter(solid, 2 * int(np.ceil(fringe + 0.5)) + 1, mode="nearest") & ~barred
    for y, x in taken:
        solid[max(0, int(np.floor(y))) : int(np.ceil(y + side)), max(0, int(np.floor(x))) : int(np.ceil(x + side))] = 0
    return pack_squares(solid, n)
