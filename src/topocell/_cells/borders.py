"""Where cells lie relative to the borders of structures: how deep, and how far along."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import special
from scipy.spatial import cKDTree

from .structures import Floats, Rule

Ints = NDArray[np.intp]

_VERTICES_A_SPACING = 4
_PROBE = 1.5  # spacings outwards, where there must be tissue for a border to be seen
_WINDOW = 1 / 12  # the most of a border that one cell covers
_SEEN = 0.8  # of a structure's outer border, for a ring to be judged
_OPEN = 1 / 6  # the share of that border beyond which a gap opens a ring, however short


class Places(NamedTuple):
    """Points, by their nearest border."""

    distance: Floats
    """Negative inside a structure."""
    structure: Ints
    vertex: Ints

    def take(self, rows: NDArray) -> "Places":
        """Return some of the points."""
        return Places(*(column[rows] for column in self))


class Borders:
    """The borders of one section's structures, which do not overlap, as closely spaced vertices.

    Only border that faces tissue is *seen*. Lengths along a border skip the rest, such as the edge of the image.
    """

    def __init__(self, polygons: NDArray, sites: Floats, rule: Rule) -> None:
        self.polygons, self.rule, self._sites = polygons, rule, sites
        shapely.prepare(polygons)
        fine = shapely.segmentize(shapely.orient_polygons(polygons), rule.spacing / _VERTICES_A_SPACING)
        rings, self._owner = shapely.get_rings(fine, return_index=True)
        xy, ring = shapely.get_coordinates(rings, return_index=True)
        starts = np.flatnonzero(ring[:-1] == ring[1:])
        self._xy, self._ring, self._forward = xy[starts], ring[starts], xy[starts + 1] - xy[starts]
        self._first = np.searchsorted(self._ring, np.arange(len(rings)))
        self._previous = np.arange(len(starts)) - 1
        self._previous[self._first] = np.r_[self._first[1:], len(starts)] - 1
        self._outer = np.searchsorted(self._owner, np.arange(len(polygons)))
        self._tree = cKDTree(self._xy, 32, balanced_tree=False, compact_nodes=True)

    def locate(self, xy: Floats) -> Places:
        """Return each point's signed distance to the nearest border."""
        vertex = self._tree.query(xy)[1]
        distance, structure = np.full(len(xy), np.inf), self._owner[self._ring[vertex]]
        for start in (vertex, self._previous[vertex]):
            offset, side = xy - self._xy[start], self._forward[start]
            along = np.clip((offset * side).sum(axis=1) / np.maximum((side**2).sum(axis=1), 1e-300), 0, 1)
            distance = np.minimum(distance, np.hypot(*(offset - along[:, None] * side).T))
        inside = shapely.contains_xy(self.polygons[structure], *xy.T)
        return Places(np.where(inside, -distance, distance), structure, vertex)

    @cached_property
    def tissue(self) -> Places:
        """The sites of the tissue, each of which stands for a square spacing."""
        return self.locate(self._sites)

    def zones(self, places: Places) -> Ints:
        """Return 0 for a point inside a structure, 1 in its margin and 2 beyond."""
        return np.searchsorted([0, self.rule.width], places.distance)

    def tally(self, places: Places, classes: Ints, n_classes: int) -> Ints:
        """Count points by their structure and their class."""
        size = len(self.polygons) * n_classes
        return np.bincount(places.structure * n_classes + classes, minlength=size).reshape(-1, n_classes)

    def profile(self, places: Places, edges: Floats) -> Ints:
        """Count the points that are nearest to a seen border, by their structure and their band of distance."""
        seen = places.take(self._seen[places.vertex] > 0)
        return self.tally(seen, np.searchsorted(edges, seen.distance), len(edges) + 1)[:, 1:-1]

    @cached_property
    def _seen(self) -> Floats:
        """The length of the seen border that starts at each vertex."""
        length, spacing = np.hypot(*self._forward.T), self.rule.spacing
        outwards = self._forward[:, ::-1] * [1, -1] / np.maximum(length, 1e-300)[:, None]
        outside = cKDTree(self._sites[self.tissue.distance > spacing / 2], balanced_tree=False)
        return length * np.isfinite(outside.query(self._xy + _PROBE * spacing * outwards, 1, 0, 2, spacing)[0])

    @cached_property
    def _lengths(self) -> NDArray:
        return np.bincount(self._ring, self._seen)

    @cached_property
    def _along(self) -> Floats:
        """Each vertex on one axis, which has room for a turn before and after each ring."""
        lengths = self._lengths
        before = np.cumsum(lengths) - lengths
        return np.cumsum(self._seen) - self._seen + (3 * before + lengths + np.arange(len(lengths)))[self._ring]

    @cached_property
    def seen_lengths(self) -> NDArray:
        """The length of each structure's seen border."""
        return np.bincount(self._owner, self._lengths)

    def _lining(self, cells: Places) -> Ints:
        """Return, in order, the vertices at which cells line a seen border: in the margin, or just inside."""
        near = (cells.distance >= -self.rule.spacing) & (cells.distance <= self.rule.width)
        return np.sort(cells.vertex[near & (self._seen[cells.vertex] > 0)])

    def covered(self, cells: Places, n_kept: float | None = None, *, replace: bool = False) -> NDArray:
        """Return each structure's length of border that cells cover, each a margin's width or a twelfth of it.

        With `n_kept`, that is its mean over all the ways to draw so many of the cells, once or with replacement.
        """
        lining, n = self._lining(cells), len(cells.vertex)
        turns = np.sort(self._along[lining] + np.outer([-1, 0, 1], self._lengths[self._ring[lining]]), None)
        reach = np.minimum(self.rule.width, _WINDOW * self._lengths[self._ring]) / 2
        count = np.searchsorted(turns, self._along + reach) - np.searchsorted(turns, self._along - reach)
        kept, near = min(n, n if n_kept is None else n_kept), np.arange(count.max() + 1)
        # The chance that none of the cells near a vertex is drawn: binomial, or hypergeometric.
        missed: NDArray
        if replace and n_kept is not None:
            missed = (1 - near / max(n, 1)) ** n_kept
        else:
            missed = np.cumprod(np.r_[1, np.clip(1 - kept / np.maximum(n - near[:-1], 1), 0, 1)])
        return np.bincount(self._owner[self._ring], self._seen * (1 - missed[count]))

    def widest_gaps(self, cells: Places) -> Floats:
        """Return the longest stretch of each structure's seen outer border that no cell lines."""
        lining = self._lining(cells)
        ring, along = self._ring[lining], self._along[lining]
        first, last = np.searchsorted(ring, ring), np.searchsorted(ring, ring, "right") - 1
        following = np.where(np.arange(len(ring)) == last, along[first] + self._lengths[ring], np.roll(along, -1))
        gaps = np.where(np.bincount(ring, minlength=len(self._lengths)) > 0, 0, self._lengths)
        np.maximum.at(gaps, ring, following - along)
        return np.where(self._lengths > 0, gaps, np.nan)[self._outer]

    def rings(self, cells: Places, gaps: Floats) -> NDArray[np.bool_]:
        """Tell around which structures the cells leave no wide gap, and are more than their density explains."""
        seen = self._lengths[self._outer]
        whole = seen >= _SEEN * shapely.length(shapely.get_exterior_ring(self.polygons))
        closed = gaps <= np.minimum(2 * self.rule.width, _OPEN * seen)
        counts, sites = (self.tally(each, self.zones(each), 3) for each in (cells, self.tissue))
        count, others, area, rest = counts[:, 1], counts[:, 2].sum(), sites[:, 1], sites[:, 2].sum()
        # Of the cells in this margin or far from any, the margin holds its share by area if nothing draws them there.
        chance = special.bdtrc(count - 1, count + others, area / np.maximum(area + rest, 1))
        return whole & closed & (chance <= 0.01)
