"""The exact outlines of regions that are given as runs."""

from functools import partial
from itertools import pairwise

import numpy as np
import shapely
from numpy.typing import NDArray

from .._affine import Matrix, apply
from .._jit import kernel
from .._parallel import thread_map
from .runs import Ints, Runs

_BATCH = 2048


def polygons(runs: Runs, matrix: Matrix, n_jobs: int) -> NDArray[np.object_]:
    """Return the outline of each value, from 0. One that lies in several pieces is a multipolygon."""
    if not len(runs.row):
        return np.empty(0, object)
    pieces = runs.regions()
    owner, pieces = pieces.lookup(runs.value), pieces.take(np.argsort(pieces.value, kind="stable"))
    ends = np.searchsorted(pieces.value, np.arange(0, len(owner) + _BATCH, _BATCH))
    batches = [pieces.take(slice(*pair)) for pair in pairwise(ends)]
    found = thread_map(partial(outlines, matrix=matrix), batches, n_jobs=n_jobs, description="Outlining")
    order = np.argsort(owner, kind="stable")
    shapes, owner, n_pieces = np.concatenate(found)[order], owner[order], np.bincount(owner)
    whole, several = np.empty(len(n_pieces), object), n_pieces[owner] > 1
    whole[owner] = shapes
    return shapely.multipolygons(shapes[several], indices=owner[several], out=whole) if several.any() else whole


def outlines(runs: Runs, matrix: Matrix) -> NDArray[np.object_]:
    """Return the polygon of each 4-connected region, moved by `matrix`. The runs are sorted by consecutive values.

    A run has two upright sides. On each line between two rows, the ends of a region's sides pair up from left to right,
    and each pair is a level piece of the outline.
    """
    # End 4i + 2s + e is the top (e = 0) or bottom of the left (s = 0) or right side of run i.
    x = np.column_stack([runs.start, runs.start, runs.stop, runs.stop]).ravel()
    y = (runs.row[:, None] + np.array([0, 1, 0, 1])).ravel()
    region = np.repeat(runs.value - runs.value[0], 4)
    # Where two corners meet, the left side comes first. A hole then touches the shell, which is valid.
    place = 2 * x.astype(np.int64) + np.tile([0, 0, 1, 1], len(runs.row))
    line = region * (y.max() + 1) + y
    pairs = np.argsort(line * (place.max() + 1) + place, kind="stable").reshape(-1, 2)
    partner = np.empty(len(x), np.int64)
    partner[pairs] = pairs[:, ::-1]

    corners, ring = _follow(partner, x)
    rings = shapely.linearrings(np.column_stack(apply(matrix, x[corners], y[corners])), indices=ring)
    return shapely.polygons(rings, indices=region[corners[np.flatnonzero(np.diff(ring, prepend=-1))]])


@kernel
def _follow(partner: Ints, x: Ints) -> tuple[Ints, Ints]:
    """Return the corners of all rings in order, and their rings. A region's first ring is its shell."""
    corners, rings = np.empty(len(x), np.int64), np.empty(len(x), np.int64)
    seen, count, ring = np.zeros(len(x) // 2, np.bool_), 0, 0
    for side in range(len(seen)):
        if seen[side]:
            continue
        end = 2 * side
        while not seen[end // 2]:
            seen[end // 2] = True
            if x[partner[end]] != x[end]:
                corners[count], corners[count + 1] = end, partner[end]
                rings[count] = rings[count + 1] = ring
                count += 2
            end = partner[end] ^ 1
        ring += 1
    return corners[:count], rings[:count]
