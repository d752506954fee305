"""Outlines of the places where some types hold a high share of the cells.

Lengths are in *spacings*, the side of the square that a typical cell has to itself.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import ndimage, special
from scipy.spatial import cKDTree

from .raster import Raster, pack_squares

Floats = NDArray[np.float64]

WIDTH = 5  # of the margin
# The smoothing and the fewest cells. Spots show a border more finely than the centres of cells, and count by area.
FOR_CELLS, FOR_SPOTS = (1, 4), (0.6, 3)
_NEIGHBOURS, _PROBES = 6, 500
_WIDEST_GAP = 12  # that counts as tissue
_BINS_A_SIGMA = 2
_SPARSE = 0.5  # of the usual density: below it, empty space counts against a structure
_LEVELS = 0.1, 0.5
_SMALLEST_HOLE = 30  # cells
# Evidence, in nats, that a spacing of border costs. A ragged outline can gather chance excesses without end.
_BORDER_COST = 0.35


class Cover(NamedTuple):
    """Places, each with the number of cells that it stands for, and how many of those have the structures' types."""

    xy: Floats
    own: NDArray
    total: NDArray


class Rule(NamedTuple):
    """What a structure is. All the sections of a cohort share it."""

    spacing: float
    width: float
    smoothing: float
    min_share: float
    min_cells: float


def cell_spacing(xy: Floats) -> float:
    """Return the spacing of a section's cells, or zero if there are too few."""
    if len(xy) <= _NEIGHBOURS:
        return 0.0
    probes = xy[np.lexsort(xy.T)[:: 1 + len(xy) // _PROBES]]
    reach = cKDTree(xy, balanced_tree=False).query(probes, [_NEIGHBOURS + 1])[0]
    return float(np.median(reach) * np.sqrt(np.pi / _NEIGHBOURS))


def tissue_sites(xy: Floats, spacing: float) -> Floats:
    """Return the points of a lattice, one spacing apart, that lie among the cells rather than on glass."""
    if not len(xy):
        return xy
    radius = _WIDEST_GAP // 2
    raster = Raster(np.floor(xy / spacing).astype(np.int64), radius + 2)
    near = ndimage.distance_transform_edt(raster.sums() == 0) <= radius
    sites = spacing * raster.unpacked(np.argwhere(ndimage.distance_transform_edt(near) > radius)[:, ::-1] + 0.5)
    # The outermost bins reach beyond the image.
    framed = ((sites >= xy.min(axis=0)) & (sites <= xy.max(axis=0))).all(axis=1)
    return sites[framed] if framed.any() else sites


def _shares(cover: Cover, spacing: float, smoothing: float) -> tuple[Raster, NDArray, NDArray, NDArray]:
    """Return a raster with its own cells, all its cells, and the smoothed share."""
    step = smoothing / _BINS_A_SIGMA
    raster = Raster(np.floor(cover.xy / step).astype(np.int64), 4 * _BINS_A_SIGMA)
    own, total = raster.sums(cover.own), raster.sums(cover.total)
    above, below = (ndimage.gaussian_filter(sums, _BINS_A_SIGMA, mode="constant", truncate=3) for sums in (own, total))
    return raster, own, total, above / np.maximum(below, np.float32(_SPARSE * (step / spacing) ** 2))


def halfway_share(covers: Sequence[Cover], spacing: float, smoothing: float) -> float:
    """Return the share halfway between that deep in the structures and that around the other cells."""
    edges, counts = np.linspace(0, 1, 101), np.zeros((2, 100))
    for cover in covers:
        if cover.own.any():
            raster, _, _, share = _shares(cover, spacing, smoothing)
            local = np.minimum(share.ravel()[raster.index], 1)
            counts += [np.histogram(local, edges, weights=w)[0] for w in (cover.own, cover.total - cover.own)]
    inside, outside = (
        edges[np.searchsorted(np.cumsum(own), quantile * own.sum())]
        for own, quantile in zip(counts, (0.75, 0.5), strict=True)
    )
    return float(np.clip((inside + outside) / 2, *_LEVELS).round(3))


def outlines(cover: Cover, rule: Rule) -> NDArray[np.object_]:
    """Return the polygons within which the smoothed share reaches the rule's, and that chance would not give."""
    from contourpy import contour_generator

    if not cover.own.any():
        return np.empty(0, object)
    raster, own, total, share = _shares(cover, rule.spacing, rule.smoothing)
    step, dense = rule.smoothing / _BINS_A_SIGMA, share >= rule.min_share
    regions, n_regions = ndimage.label(dense)
    members, cells, border = (
        np.bincount(regions.ravel(), values.ravel(), n_regions + 1)
        for values in (own, total, dense & ~ndimage.binary_erosion(dense))
    )
    kept = _beyond_chance(members, cells, border * step / rule.spacing, rule.min_cells)[regions]
    # A lumen, or a few cells that have gone in, are part of the structure.
    holes = ndimage.label(~kept, np.ones((3, 3)))[0]
    small = np.bincount(holes.ravel(), total.ravel()) < _SMALLEST_HOLE
    small[[0, holes[0, 0]]] = False
    share[dense & ~kept], share[small[holes]] = 0.99 * rule.min_share, 1.01
    contours: Any = contour_generator(z=share, fill_type="ChunkCombinedOffsetOffset").filled(rule.min_share, np.inf)
    (xy,), (rings,), (parts,) = contours
    if xy is None:
        return np.empty(0, object)
    polygons = shapely.from_ragged_array(
        shapely.GeometryType.POLYGON, step * raster.unpacked(xy + 0.5), (rings.astype(int), parts.astype(int))
    )
    return shapely.simplify(polygons, step / 20)


def _beyond_chance(members: NDArray, cells: NDArray, border: Floats, min_cells: float) -> NDArray[np.bool_]:
    """Tell which regions hold more of the types than the tissue outside the structures, which is region 0, explains."""
    kept, needed = np.zeros(len(cells), bool), np.log(cells.sum()) + _BORDER_COST * border
    share = np.clip(members / np.maximum(cells, 1e-9), 0, 1)
    while True:
        usual = min((members[~kept].sum() + 1) / (cells[~kept].sum() + 2), 0.5)
        evidence = cells * (special.rel_entr(share, usual) + special.rel_entr(1 - share, 1 - usual))
        found = ~kept & (members >= min_cells) & (share > usual) & (evidence >= needed)
        found[0] = False
        if not found.any():
            return kept
        kept |= found


def background_squares(polygons: NDArray, sites: Floats, side: float, clear: float, rule: Rule) -> NDArray[np.object_]:
    """Pack squares into the tissue that is more than `clear` from every polygon."""
    raster = Raster(np.floor(sites / rule.spacing).astype(np.int64), 1)
    near = shapely.union_all(shapely.buffer(polygons, clear + rule.spacing / np.sqrt(2)))
    free, n = raster.sums(~shapely.intersects_xy(near, *sites.T)) > 0, max(2, round(side / rule.spacing))
    low = rule.spacing * raster.unpacked(pack_squares(free, n)[:, ::-1])
    return shapely.box(*low.T, *(low + n * rule.spacing).T)
