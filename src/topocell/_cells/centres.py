"""Placing cells: k-means in space and type, in which each centre must earn its cost.

Lengths are in widths of a cell, and masses in what a cell holds where the slide is as deep.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import connected_components
from scipy.spatial import cKDTree

from .._jit import kernel
from .._parallel import thread_map
from .runs import Floats, Ints

COST = 0.23  # of a cell, in squared distance times mass
REACH = 0.85
OTHER_TYPE = 0.6  # what is added to the squared distance of a molecule of a quite different type
_SHALLOWEST = 0.27  # of the slide's depth. Emptier places are not scaled up further, and so stay without cells
_SEEDS, _CORE = 0.7, 0.5  # the spacing of the first centres, and the width within which a nucleus takes its label
_ROUNDS, _RISING = 16, 10  # the cost reaches its full height only after some rounds
_DEPTH = (0.7, 3)  # the squares in which density is seen, and those over 3 × 3 of which it is averaged
_TOUCHING, _NECK, _LARGEST = 1.3, 1.22, 3.2  # what makes an island one cell
_POOREST = 0.7  # of the depth around it, as far as a type is scaled up
CLEAR = 40  # molecules that are more than a speck
_DISTINCT, _SMALL = 0.52, 0.4  # the mean gain of a distinct cell's molecules, and the factor on its cost
_ROW, _BATCH = 1 << 32, 1 << 17


class Points(NamedTuple):
    """Masses of one label each, which counts from 1, with 0 for none."""

    y: Floats
    x: Floats
    label: Ints
    mass: Floats

    def take(self, which: NDArray) -> "Points":
        """Return some of the points."""
        return Points(*(column[which] for column in self))

    def squares(self, side: float | Floats) -> NDArray[np.int64]:
        """Return a number for the square that each lies in, which rises by one along a row."""
        return np.floor(self.y / side).astype(np.int64) * _ROW + np.floor(self.x / side).astype(np.int64)

    def pooled(self, side: float | Floats) -> "Points":
        """Return one point for each label in each square, at its centre of mass."""
        squares, n_labels = np.unique(self.squares(side), return_inverse=True)[1], int(self.label.max(initial=0)) + 1
        pairs, pair = np.unique(squares * n_labels + self.label, return_inverse=True)
        y, x, mass = (np.bincount(pair, self.mass * factor) for factor in (self.y, self.x, 1))
        return Points(y / mass, x / mass, (pairs % n_labels).astype(np.int32), mass)


def joined(parts: list[Points]) -> Points:
    """Return the points of all the parts."""
    return Points(*map(np.concatenate, zip(*parts, strict=True)))


def levelled(grains: Points) -> tuple[Points, float]:
    """Divide the numbers of molecules by the depth around them. Also return the molecules of a usual cell."""
    # The density that a molecule has around it, itself apart, is proportional to the depth.
    square = np.unique(grains.squares(_DEPTH[0]), return_inverse=True)[1]
    seen = grains.mass * np.maximum(np.bincount(square, grains.mass) - 1, 0)[square] / _DEPTH[0] ** 2
    squares, square = np.unique(grains.squares(_DEPTH[1]), return_inverse=True)
    own, around = np.array([np.bincount(square, values) for values in (seen, grains.mass)]), np.zeros((2, len(squares)))
    for step in (row * _ROW + column for row in (-1, 0, 1) for column in (-1, 0, 1)):
        other = np.searchsorted(squares, squares + step).clip(max=len(squares) - 1)
        around += own[:, other] * (squares[other] == squares + step)
    depth = around[0] / around[1]
    usual = max(float(np.quantile(depth, 0.5, weights=own[1], method="inverted_cdf")), 1.0)
    depth = np.maximum(depth, _SHALLOWEST * usual)[square]
    # A type that holds more RNA than those around it has no more cells for that.
    richness = np.bincount(grains.label, seen / depth) / np.maximum(np.bincount(grains.label, grains.mass), 1e-9)
    return grains._replace(mass=grains.mass / depth / np.maximum(richness, _POOREST)[grains.label]), usual


@dataclass(frozen=True)
class Centres:
    """Cells, the given ones first, and what it takes to tell which a spot belongs to."""

    points: Points
    widths: Floats
    penalty: Floats
    """Labels of spots × labels of cells."""

    @cached_property
    def _side(self) -> float:
        return REACH * float(self.widths.max(initial=1e-9))

    @cached_property
    def _by_square(self) -> tuple[NDArray, ...]:
        order = np.argsort(squares := self.points.squares(self._side), kind="stable")
        return *self.points.take(order)[:3], squares[order], order, self.widths[order] ** -2

    def nearest(self, y: Floats, x: Floats, label: Ints, n_jobs: int = 1) -> tuple[Ints, Ints, Floats]:
        """Return each place's best and second best cell, or -1, and how much more the first gains."""
        found, cells = (*np.full((2, len(y)), -1, np.int32), np.zeros(len(y))), self._by_square

        def search(part: slice) -> None:
            _nearest(y[part], x[part], label[part], self._side, *cells, self.penalty, *(own[part] for own in found))

        parts = [slice(start, start + _BATCH) for start in range(0, len(y), _BATCH)]
        thread_map(search, parts, n_jobs=n_jobs, description="Placing cells")
        return found  # type: ignore[return-value]

    def radii(self, grains: Points) -> Floats:
        """Return the root mean square distance of each cell's molecules from its centre."""
        cell = self.nearest(*grains[:3])[0]
        (y, x, _, mass), cell = grains.take(cell >= 0), cell[cell >= 0]
        squared = (y - self.points.y[cell]) ** 2 + (x - self.points.x[cell]) ** 2
        spread, total = (np.bincount(cell, mass * factor, len(self.widths)) for factor in (squared, 1))
        return np.sqrt(spread / np.maximum(total, 1e-9))


@kernel
def _nearest(
    y: Floats,
    x: Floats,
    label: Ints,
    side: float,
    cell_y: Floats,
    cell_x: Floats,
    cell_label: Ints,
    cell_square: Ints,
    number: Ints,
    inverse_area: Floats,
    penalty: Floats,
    first: Ints,
    second: Ints,
    lead: Floats,
) -> None:
    """Search the squares around each place. The cells are sorted by square."""
    spans, square, n = np.zeros((3, 2), np.int64), np.int64(-2 * _ROW), len(number)
    for i in range(len(y)):
        before, square = square, np.int64(np.floor(y[i] / side)) * _ROW + np.int64(np.floor(x[i] / side))
        for row in range(3 * (square != before)):
            # The next place is mostly a little further along the row.
            wanted, start = square + (row - 1) * _ROW - 1, spans[row, 0]
            if not 0 < square - before < 8:
                start, stop = 0, n
                while start < stop:
                    middle = (start + stop) // 2
                    start, stop = (middle + 1, stop) if cell_square[middle] < wanted else (start, middle)
            while start < n and cell_square[start] < wanted:
                start += 1
            stop = start
            while stop < n and cell_square[stop] <= wanted + 2:
                stop += 1
            spans[row, 0], spans[row, 1] = start, stop
        best, next_best, one, other, costs = 0.0, 0.0, -1, -1, penalty[label[i]]
        for row in range(3):
            for j in range(np.uint32(spans[row, 0]), np.uint32(spans[row, 1])):
                squared = (y[i] - cell_y[j]) ** 2 + (x[i] - cell_x[j]) ** 2
                gain, own = REACH**2 - squared * inverse_area[j] - costs[np.uint32(cell_label[j])], number[j]
                # As selections, since branches here would be mispredicted.
                other, next_best = (own if gain > next_best else other), (gain if gain > next_best else next_best)
                other, next_best = (one if gain > best else other), (best if gain > best else next_best)
                one, best = (own if gain > best else one), (gain if gain > best else best)
        first[i], second[i], lead[i] = one, other, best - next_best


def place_cells(
    grains: Points, given: Points, unlike: Floats, widths: Floats, cost: float, usual: float, n_jobs: int = 1
) -> Centres:
    """Start from too many centres, and let those go that gain less than they cost.

    The `given` centres stay where they are. `unlike` is from 0 to 1 for two labels, and `widths` has each label's.
    A cell holds `usual` molecules.
    """
    n_given, penalty = len(given.y), OTHER_TYPE * unlike
    core = Centres(given, np.full(n_given, _CORE), 0 * penalty).nearest(*grains[:3])[0]
    votes = csr_matrix((grains.mass, (core + 1, grains.label)), (n_given + 1, len(widths)))[1:]
    given = given._replace(label=votes.toarray().argmax(axis=1).astype(np.int32))
    cells = joined([given, grains.pooled(_SEEDS * widths[grains.label])])
    moments = grains.mass * grains.y, grains.mass * grains.x, grains.mass
    for step in range(1, _ROUNDS + 1):
        n, width = len(cells.y), widths[cells.label]
        first, second, lead = Centres(cells, width, penalty).nearest(*grains[:3], n_jobs)
        owner = first.astype(np.intp) + 1
        y, x, mass, worth = (np.bincount(owner, values, n + 1)[1:] for values in (*moments, grains.mass * lead))
        free, worth = np.arange(n) >= n_given, worth / width**2
        moves = free & (mass > 0)
        y, x = (np.divide(new, mass, out=old.copy(), where=moves) for new, old in ((y, cells.y), (x, cells.x)))
        # A small cell gains little, but stands out by gaining much on each of many molecules.
        distinct = (worth * width**2 > _DISTINCT * mass) & (mass * usual >= CLEAR)
        going = np.append(free & (worth < cost * min(1, step / _RISING) * np.where(distinct, _SMALL, 1)), False)
        # Of two rivals only the weaker goes, since the other may then be worth its cost.
        rivals = going[first] & going[second]
        a, b = first[rivals], second[rivals]
        going[np.where((worth[a] > worth[b]) | ((worth[a] == worth[b]) & (a < b)), a, b)] = False
        cells = Points(y, x, cells.label, mass).take(~going[:-1])
    centres = Centres(cells, widths[cells.label], penalty)
    return centres if n_given or not len(cells.y) else _whole_islands(centres, grains)


def _whole_islands(centres: Centres, grains: Points) -> Centres:
    """Join the few cells of a compact island of one type: one large cell is likelier than several without a neck."""
    (y, x, label, mass), widths, n = centres.points, centres.widths, len(centres.widths)
    places = np.column_stack([y / widths, x / widths, 2 * _TOUCHING * label])
    pairs = cKDTree(places).query_pairs(_TOUCHING, output_type="ndarray")
    island = connected_components(csr_matrix((np.ones(len(pairs)), pairs.T), (n, n)), directed=False)[1]

    def summed(values: Floats | int) -> Floats:
        return np.bincount(island, mass * values)[island]

    parts, total, within = np.bincount(island)[island], summed(1), summed(centres.radii(grains) ** 2)
    middle_y, middle_x = summed(y) / total, summed(x) / total
    between = summed((y - middle_y) ** 2 + (x - middle_x) ** 2)
    # Cutting a disc into parts divides its variance by about their number, and cutting at a neck by more.
    one = (within + between < _NECK * parts * within) & (total < _LARGEST * widths**2)
    kept = ~one
    kept[np.unique(island, return_index=True)[1]] = True
    cells = Points(np.where(one, middle_y, y), np.where(one, middle_x, x), label, np.where(one, total, mass))
    return Centres(cells.take(kept), (widths * np.where(one, parts**0.4, 1))[kept], centres.penalty)
