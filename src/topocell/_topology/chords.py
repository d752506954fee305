"""Ruling out the edges across a large hole, a box of the tree at a time.

No point near v hides the far side of a hole. But an edge never matters if a present point of its lune is joined to all
the lune's points, or if two joined present points lie in its two halves (see `lunes`). Points that are deep enough in
the lune do that for every edge from v into a small, far box.
"""

import math

import numpy as np

from .._jit import inner
from .tree import BOTTOM, FIRST, LEAF_SIZE, LEFT, RIGHT, TOP, push_children, squared, squared_gap

_FAR = 8  # times its own radius, that a box lies from v
_SAFETY = 1e-9  # of a length, for rounding


@inner
def _find(boxes: np.ndarray, leaves: np.ndarray, stack: np.ndarray, lune: tuple, around: tuple, half: tuple) -> tuple:
    """Return whether there is a point in three regions at once, and its x and y. Distances are squared.

    `lune` has v, the box's centre c, the most distance from each, and the number below which points count. `around` has
    a point with the least and the most distance from it. `half` has a normal, and how far a point must lie along that
    for each unit of its distance from v.
    """
    x, y, cx, cy, to_v, to_c, limit = lune
    wx, wy, least, most = around
    normal_x, normal_y, margin = half
    stack[0], size = 1, 1
    while size:
        size -= 1
        box = stack[size]
        left, right, bottom, top = boxes[LEFT, box], boxes[RIGHT, box], boxes[BOTTOM, box], boxes[TOP, box]
        ahead = max(normal_x * (left - x), normal_x * (right - x)) + max(normal_y * (bottom - y), normal_y * (top - y))
        if (
            (boxes[FIRST, box] >= limit)
            | (squared_gap(boxes, box, x, y) > to_v)
            | (squared_gap(boxes, box, cx, cy) > to_c)
            | (squared_gap(boxes, box, wx, wy) > most)
            | (squared(max(wx - left, right - wx), max(wy - bottom, top - wy)) < least)
            | (ahead < 0)
        ):
            continue
        if box < len(leaves):
            size = push_children(boxes, box, (x + cx) / 2, (y + cy) / 2, stack, size)
            continue
        for slot in range(LEAF_SIZE):
            px, py = leaves[box - len(leaves), 0, slot], leaves[box - len(leaves), 1, slot]
            from_v, from_w = squared(px - x, py - y), squared(px - wx, py - wy)
            along = normal_x * (px - x) + normal_y * (py - y)
            if (
                (leaves[box - len(leaves), 2, slot] < limit)
                & (from_v > 0)
                & (from_v <= to_v)
                & (squared(px - cx, py - cy) <= to_c)
                & (from_w >= least)
                & (from_w <= most)
                & (along * abs(along) >= margin * from_v)
            ):
                return True, px, py
    return False, 0.0, 0.0


@inner
def far_box_is_idle(
    boxes: np.ndarray, leaves: np.ndarray, stack: np.ndarray, node: int, x: float, y: float, limit: int
) -> bool:
    """Tell whether no edge from (x, y) into a box can matter, once the points below `limit` are present."""
    width, height = boxes[RIGHT, node] - boxes[LEFT, node], boxes[TOP, node] - boxes[BOTTOM, node]
    cx, cy = boxes[LEFT, node] + width / 2, boxes[BOTTOM, node] + height / 2
    length = math.sqrt(squared(cx - x, cy - y))
    radius = math.sqrt(squared(width, height)) / 2 + _SAFETY * (length + abs(x) + abs(y))
    if length < _FAR * radius:
        return False
    shortest, anywhere, both = squared(length - radius, 0.0), (0.0, 0.0, 0.0, np.inf), (0.0, 0.0, 0.0)
    every_lune = x, y, cx, cy, shortest, squared(length - 2 * radius, 0.0), float(limit)
    some_lune = x, y, cx, cy, squared(length + radius, 0.0), squared(length + 2 * radius, 0.0), np.inf
    found, wx, wy = _find(boxes, leaves, stack, every_lune, anywhere, both)
    if not found or not _find(boxes, leaves, stack, some_lune, (wx, wy, shortest, np.inf), both)[0]:
        return found
    # Some point may be out of w's reach. Look for one in the other half that reaches w's.
    side = math.copysign(1.0, (y - cy) * (wx - x) + (cx - x) * (wy - y))
    normal_x, normal_y, margin = side * (y - cy), side * (cx - x), radius * radius
    found, bx, by = _find(boxes, leaves, stack, every_lune, anywhere, (-normal_x, -normal_y, margin))
    return found and _find(boxes, leaves, stack, every_lune, (bx, by, 0.0, shortest), (normal_x, normal_y, margin))[0]
