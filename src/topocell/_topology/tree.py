"""A k-d tree of numbered points that can be searched for the points below a number."""

from typing import NamedTuple

import numpy as np

from .._jit import inner, kernel

LEAF_SIZE = 16
STACK_SIZE = 256
# Rows of the boxes; FIRST is the lowest number among its points.
LEFT, RIGHT, BOTTOM, TOP, FIRST = range(5)


class Tree(NamedTuple):
    """Node 1 is the root, node i has the children 2i and 2i + 1, and the last `len(leaves)` nodes are leaves."""

    boxes: np.ndarray
    leaves: np.ndarray  # leaf × (x, y, number) × slot, in ascending number; unused slots are infinite


def build_tree(xy: np.ndarray) -> Tree:
    """Index points, each numbered by its row."""
    depth = (max(len(xy) - 1, 0) // LEAF_SIZE).bit_length()
    tree = Tree(
        np.repeat([[np.inf], [-np.inf], [np.inf], [-np.inf], [np.inf]], 2 << depth, axis=1),
        np.full((1 << depth, 3, LEAF_SIZE), np.inf),
    )
    _fill(xy, np.argsort(np.ascontiguousarray(xy.T)), depth, *tree)
    return tree


@kernel
def _fill(xy: np.ndarray, orders: np.ndarray, depth: int, boxes: np.ndarray, leaves: np.ndarray) -> None:
    n = len(xy)
    nodes = np.ones(n, np.int64)
    sizes, seen = np.zeros(2 * len(leaves), np.int64), np.zeros(2 * len(leaves), np.int64)
    for level in range(depth + 1):
        for point in range(n):
            node = nodes[point]
            x, y = xy[point, 0], xy[point, 1]
            boxes[LEFT, node], boxes[RIGHT, node] = min(boxes[LEFT, node], x), max(boxes[RIGHT, node], x)
            boxes[BOTTOM, node], boxes[TOP, node] = min(boxes[BOTTOM, node], y), max(boxes[TOP, node], y)
            boxes[FIRST, node] = min(boxes[FIRST, node], float(point))
            if level == depth:
                leaf, slot = node - len(leaves), sizes[node]
                leaves[leaf, 0, slot], leaves[leaf, 1, slot], leaves[leaf, 2, slot] = x, y, point
            sizes[node] += 1
        for axis in range(2 if level < depth else 0):
            for rank in range(n):
                point = orders[axis, rank]
                node = nodes[point]
                if node >> level == 1:
                    tall = boxes[TOP, node] - boxes[BOTTOM, node] > boxes[RIGHT, node] - boxes[LEFT, node]
                    if tall == (axis == 1):
                        nodes[point] = 2 * node + (2 * seen[node] >= sizes[node])
                        seen[node] += 1


@inner
def squared(dx: float, dy: float) -> float:
    """Return a squared length. Every comparison of lengths uses this, so that all of them round alike."""
    return dx * dx + dy * dy


@inner
def squared_gap(boxes: np.ndarray, node: int, x: float, y: float) -> float:
    """Return the squared distance from a point to a node's box."""
    dx = max(max(boxes[LEFT, node] - x, x - boxes[RIGHT, node]), 0.0)
    dy = max(max(boxes[BOTTOM, node] - y, y - boxes[TOP, node]), 0.0)
    return squared(dx, dy)


@inner
def push_children(boxes: np.ndarray, node: int, x: float, y: float, stack: np.ndarray, size: int) -> int:
    """Put a node's children on the stack, the one nearer to (x, y) on top, and return its new size."""
    second_nearer = squared_gap(boxes, 2 * node + 1, x, y) < squared_gap(boxes, 2 * node, x, y)
    stack[size], stack[size + 1] = 2 * node + 1 - second_nearer, 2 * node + second_nearer
    return size + 2
