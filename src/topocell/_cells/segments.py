"""Summing molecules in cells that another method has outlined, and in those that it has missed."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from .calling import Cells, merged, summed
from .runs import Floats, Ints

Polygons = NDArray[np.object_]
_OUTSIDE = 0.5  # the share of a missed cell that lies in no given one


class Molecules(NamedTuple):
    """Some molecules, with the label from 1 and the score of their spots."""

    xy: Floats
    genes: Ints
    counts: Floats
    labels: Ints
    scores: Floats
    segment: Ints | None
    """The given cell or -1, where a column tells it."""


def holding(tree: shapely.STRtree, xy: Floats) -> Ints:
    """Return the first polygon that holds each point, or -1."""
    point, polygon = tree.query(shapely.points(xy))
    inside = shapely.intersects_xy(tree.geometries[polygon], *xy[point].T)
    first = np.full(len(xy), n := len(tree.geometries))
    np.minimum.at(first, point[inside], polygon[inside])
    return np.where(first < n, first, -1)


def hulls(xy: Floats, group: Ints) -> Polygons:
    """Return the convex hull of each group's points. Groups are numbered from 0, and none is empty."""
    twice = np.repeat(np.argsort(group, kind="stable"), 2)  # a line needs two points
    return shapely.convex_hull(shapely.linestrings(xy[twice], indices=group[twice]))


def missed(found: Polygons, segments: Polygons) -> Polygons:
    """Return what the segments leave of the cells that lie mostly outside them."""
    left, (cell, segment) = found.copy(), shapely.STRtree(segments).query(found)
    turn = np.arange(len(cell)) - np.searchsorted(cell, cell)
    for now in (turn == number for number in range(turn.max(initial=-1) + 1)):
        left[cell[now]] = shapely.difference(left[cell[now]], segments[segment[now]])
    return left[shapely.area(left) > _OUTSIDE * shapely.area(found)]


def sum_segments(batches: Iterable[Molecules], segments: Polygons, others: Polygons, widths: tuple[int, int]) -> Cells:
    """Return the segments and then the other cells, given the numbers of genes and of labels."""
    polygons, n = np.concatenate([segments, others]), len(segments)
    trees, scores = [shapely.STRtree(own) for own in (segments, others)], np.zeros(len(polygons))
    rows, parts = [], []
    for batch in batches:
        cell = holding(trees[0], batch.xy) if batch.segment is None else batch.segment.copy()
        other = holding(trees[1], batch.xy[cell < 0])
        cell[cell < 0] = np.where(other < 0, -1, other + n)
        present = np.unique(cell[cell >= 0])
        local = np.where(cell < 0, -1, np.searchsorted(present, cell))
        rows.append(present)
        parts.append(summed(local, batch.genes, batch.labels, batch.counts, (len(present), *widths)))
        scores += np.bincount(cell + 1, batch.scores * batch.counts, len(polygons) + 1)[1:]
    sums, given = merged(np.concatenate(rows), parts, len(polygons)), np.r_[np.arange(n), np.full(len(others), -1)]
    centroids = shapely.get_coordinates(shapely.centroid(polygons))
    return Cells(given, centroids, polygons, scores / np.maximum(sums.totals, 1e-9), sums)
