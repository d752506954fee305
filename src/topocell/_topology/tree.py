"""A k-d tree of numbered points that can be searched for the points below a number."""

from typing import NamedTuple

import numpy as np
from numba import njit

LEAF_SIZE = 16
STACK_SIZE = 64
# Columns of a box; FIRST is the lowest number among its points.
LEFT, RIGHT, BOTTOM, TOP, FIRST = range(5)


class Tree(NamedTuple):
    """Node 1 is the root, node i has the children 2i and 2i + 1, and the last `len(leaves)` nodes are leaves."""

    boxes: np.ndarray
    leaves: np.ndarray  # leaf × slot × (x, y, number), in ascending number; ends with an infinite number


def build_tree(xy: np.ndarray) -> Tree:
    """Index points, each numbered by its row."""
    depth = (max(len(xy) - 1, 0) // LEAF_SIZE).bit_length()
    tree = Tree(
        np.tile([np.inf, -np.inf, np.inf, -np.inf, np.inf], (2 << depth, 1)),
        np.full((1 << depth, LEAF_SIZE + 1, 3), np.inf),
    )
    _fill(xy, np.argsort(np.ascontiguousarray(xy.T)), depth, *tree)
    return tree


@njit(cache=True, nogil=True)
def _fill(xy: np.ndarray, orders: np.ndarray, depth: int, boxes: np.ndarray, leaves: np.ndarray) -> None:
    n = len(xy)
    nodes = np.ones(n, np.int64)
    sizes, seen = np.zeros(len(boxes), np.int64), np.zeros(len(boxes), np.int64)
    for level in range(depth + 1):
        for point in range(n):
            node = nodes[point]
            x, y = xy[point, 0], xy[point, 1]
            boxes[node, LEFT], boxes[node, RIGHT] = min(boxes[node, LEFT], x), max(boxes[node, RIGHT], x)
            boxes[node, BOTTOM], boxes[node, TOP] = min(boxes[node, BOTTOM], y), max(boxes[node, TOP], y)
            boxes[node, FIRST] = min(boxes[node, FIRST], float(point))
            if level == depth:
                leaf, slot = node - len(leaves), sizes[node]
                leaves[leaf, slot, 0], leaves[leaf, slot, 1], leaves[leaf, slot, 2] = x, y, point
            sizes[node] += 1
        for axis in range(2 if level < depth else 0):
            for rank in range(n):
                point = orders[axis, rank]
                node = nodes[point]
                if node >> level == 1:
                    tall = boxes[node, TOP] - boxes[node, BOTTOM] > boxes[node, RIGHT] - boxes[node, LEFT]
                    if tall == (axis == 1):
                        nodes[point] = 2 * node + (2 * seen[node] >= sizes[node])
                        seen[node] += 1


@njit(cache=True, nogil=True)
def squared(dx: float, dy: float) -> float:
    """Return a squared length. Every comparison of lengths uses this, so that all of them round alike."""
    return dx * dx + dy * dy


@njit(cache=True, nogil=True)
def squared_gap(boxes: np.ndarray, node: int, x: float, y: float) -> float:
    """Return the squared distance from a point to a node's box."""
    dx = max(max(boxes[node, LEFT] - x, x - boxes[node, RIGHT]), 0.0)
    dy = max(max(boxes[node, BOTTOM] - y, y - boxes[node, TOP]), 0.0)
    return squared(dx, dy)


@njit(cache=True, nogil=True)
def push_children(boxes: np.ndarray, node: int, x: float, y: float, stack: np.ndarray, size: int) -> int:
    """Put a node's children on the stack, the one nearer to (x, y) on top, and return its new size."""
    second_nearer = squared_gap(boxes, 2 * node + 1, x, y) < squared_gap(boxes, 2 * node, x, y)
    stack[size], stack[size + 1] = 2 * node + 1 - second_nearer, 2 * node + second_nearer
    return size + 2
