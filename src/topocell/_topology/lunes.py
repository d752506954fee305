"""The edges and cycles of the Rips bifiltration that can matter to H₁.

Points are numbered by their value, and `present[v]` counts those whose value is at most that of v.
Edges are ordered by length, then by their higher and lower end. The *lune* of an edge uv holds the
points w for which uw and vw both come before uv (Koyama, Mémoli, Robins and Turner).

- An edge whose lune is empty when it enters is a *generator*. Any other is a path of generators.
- The line uv cuts the lune into two halves, each a clique. So uv fills at most two cycles: the triangle
  with the first point of a generator's lune, and the quadrilateral through both halves if they are not joined.
- A point of the *lens*, where the angle uwv exceeds 150°, is joined to the whole lune.

An edge with a point in its lens, or with two joined halves, when it enters therefore never matters.
That is true of nearly all pairs, and most are ruled out a box of the tree at a time.
"""

import math

import numpy as np
from numba import njit

from .tree import BOTTOM, FIRST, LEFT, RIGHT, STACK_SIZE, TOP, push_children, squared, squared_gap

_SECTORS = 32  # around a point; none is wider than 14.3°
# Seen from v, the edge to u never matters if its squared length exceeds, by these factors, that to
_LENS_FACTOR = 3.5  # a point in u's own sector, which then lies in the lens;
_PAIR_FACTOR = 1.35  # both of two points within two sectors on either side of u, which then join the halves.
_LUNE_SECTORS = 5  # how many sectors on either side of u are tried for points of the lune
_LENS_COSINE_SQUARED = 0.76  # cos²(150°), with a margin


@njit(cache=True, nogil=True)
def _comes_before(length: float, a: int, b: int, other: float, u: int, v: int) -> bool:
    """Tell whether the edge ab comes before the edge uv, where u < v, given their squared lengths."""
    if length != other:
        return length < other
    return max(a, b) < v or (max(a, b) == v and min(a, b) < u)


@njit(cache=True, nogil=True)
def squared_length(xy: np.ndarray, u: int, v: int) -> float:
    """Return the squared length of an edge."""
    return squared(xy[u, 0] - xy[v, 0], xy[u, 1] - xy[v, 1])


@njit(cache=True, nogil=True)
def lune_point(
    xy: np.ndarray,
    boxes: np.ndarray,
    leaves: np.ndarray,
    stack: np.ndarray,
    u: int,
    v: int,
    side: float,
    joined_to: int,
    limit: int,
    enough: int,
) -> int:
    """Return the first point of the lune of uv (u < v), or `limit` if none is numbered below that.

    Only points on one `side` count (1, -1, or 0 for both), and only those whose edge to `joined_to` comes
    before uv. The search works outwards from the middle, and stops at any point numbered below `enough`.
    """
    ux, uy, vx, vy = xy[u, 0], xy[u, 1], xy[v, 0], xy[v, 1]
    length = squared(ux - vx, uy - vy)
    normal_x, normal_y = side * (vy - uy), side * (ux - vx)
    far_x, far_y = RIGHT if normal_x > 0 else LEFT, TOP if normal_y > 0 else BOTTOM
    stack[0], size = 1, 1
    while size:
        size -= 1
        node = stack[size]
        if (
            (boxes[node, FIRST] >= limit)
            | (max(squared_gap(boxes, node, ux, uy), squared_gap(boxes, node, vx, vy)) > length)
            | (normal_x * (boxes[node, far_x] - vx) + normal_y * (boxes[node, far_y] - vy) < 0)
        ):
            continue
        if node < len(leaves):
            size = push_children(boxes, node, (ux + vx) / 2, (uy + vy) / 2, stack, size)
            continue
        leaf, slot = node - len(leaves), 0
        while leaves[leaf, slot, 2] < limit:
            x, y = leaves[leaf, slot, 0], leaves[leaf, slot, 1]
            to_u, to_v = squared(x - ux, y - uy), squared(x - vx, y - vy)
            if (max(to_u, to_v) <= length) & (normal_x * (x - vx) + normal_y * (y - vy) >= 0):
                w = int(leaves[leaf, slot, 2])
                if (
                    _comes_before(to_u, u, w, length, u, v)
                    and _comes_before(to_v, v, w, length, u, v)
                    and _comes_before(squared_length(xy, w, joined_to), w, joined_to, length, u, v)
                ):
                    if w < enough:
                        return w
                    limit = w
            slot += 1
    return limit


@njit(cache=True, nogil=True, error_model="numpy")
def _sector(dx: float, dy: float) -> int:
    """Return the sector of a direction, counted anticlockwise by where it meets the diamond |x| + |y| = 1."""
    height = dy / (abs(dx) + abs(dy))
    return int((1 + height if dx >= 0 else 3 - height) * (_SECTORS // 4)) % _SECTORS


@njit(cache=True, nogil=True)
def _hidden(boxes: np.ndarray, node: int, x: float, y: float, gap: float, reach: np.ndarray) -> bool:
    """Tell whether a box, `gap` (squared) away from (x, y), lies beyond the reach of every sector that it meets."""
    left, right = boxes[node, LEFT] - x, boxes[node, RIGHT] - x
    bottom, top = boxes[node, BOTTOM] - y, boxes[node, TOP] - y
    # The two corners that bound the view of the box, anticlockwise.
    sector = _sector(
        right if bottom > 0 else left if top < 0 or left > 0 else right,
        bottom if left > 0 else top if right < 0 or top < 0 else bottom,
    )
    last = _sector(
        left if bottom > 0 else right if top < 0 or right < 0 else left,
        top if left > 0 else bottom if right < 0 or bottom > 0 else top,
    )
    while reach[sector] < gap:
        if sector == last:
            return True
        sector = (sector + 1) % _SECTORS
    return False


@njit(cache=True, nogil=True)
def _look_around(
    boxes: np.ndarray,
    leaves: np.ndarray,
    stack: np.ndarray,
    x: float,
    y: float,
    limit: int,
    longest: float,
    nearest: np.ndarray,
    gaps: np.ndarray,
    reach: np.ndarray,
    seen: np.ndarray,
) -> int:
    """Visit the points below `limit` that nearer ones may not hide from (x, y), and return their count.

    Fills `seen` with each one's number and sector and, for each sector, `nearest` with its nearest point,
    `gaps` with that point's squared distance and `reach` with the squared length beyond which no edge matters.
    """
    for sector in range(_SECTORS):
        nearest[sector], gaps[sector], reach[sector] = -1, np.inf, longest
    stack[0], size, count = 1, 1, 0
    while size:
        size -= 1
        node = stack[size]
        gap = squared_gap(boxes, node, x, y)
        if (boxes[node, FIRST] >= limit) | (gap > longest) or (gap > 0 and _hidden(boxes, node, x, y, gap, reach)):
            continue
        if node < len(leaves):
            size = push_children(boxes, node, x, y, stack, size)
            continue
        leaf, slot = node - len(leaves), 0
        while leaves[leaf, slot, 2] < limit:
            dx, dy, point = leaves[leaf, slot, 0] - x, leaves[leaf, slot, 1] - y, int(leaves[leaf, slot, 2])
            gap = squared(dx, dy)
            slot += 1
            if gap > 0:
                sector = _sector(dx, dy)
                nearest[sector] = point if gap < gaps[sector] else nearest[sector]
                gaps[sector] = min(gap, gaps[sector])
                seen[count, 0], seen[count, 1] = point, sector
                count += gap <= reach[sector]
        for sector in range(_SECTORS):
            before = min(gaps[(sector - 1) % _SECTORS], gaps[(sector - 2) % _SECTORS])
            after = min(gaps[(sector + 1) % _SECTORS], gaps[(sector + 2) % _SECTORS])
            reach[sector] = min(longest, min(_LENS_FACTOR * gaps[sector], _PAIR_FACTOR * max(before, after)))
    return count


@njit(cache=True, nogil=True)
def _known_halves(
    xy: np.ndarray, u: int, v: int, length: float, sector: int, nearest: np.ndarray, gaps: np.ndarray
) -> tuple[int, int]:
    """Return a point of each half of the lune among the sectors' nearest, or -1; a point of the lens twice."""
    above, below = -1, -1
    for step in range(2 * _LUNE_SECTORS + 1):
        other = (sector + ((step + 1) // 2 if step % 2 else -step // 2)) % _SECTORS
        to_v, w = gaps[other], nearest[other]
        if to_v >= length:
            continue
        to_u = squared_length(xy, u, w)
        if to_u >= length:
            continue
        excess = length - to_u - to_v
        if excess > 0 and excess * excess > 4 * _LENS_COSINE_SQUARED * to_u * to_v:
            return w, w
        height = (xy[v, 1] - xy[u, 1]) * (xy[w, 0] - xy[v, 0]) + (xy[u, 0] - xy[v, 0]) * (xy[w, 1] - xy[v, 1])
        above = w if height >= 0 and above < 0 else above
        below = w if height < 0 and below < 0 else below
        if min(above, below) >= 0:
            break
    return above, below


@njit(cache=True, nogil=True)
def edges_and_cycles(
    xy: np.ndarray,
    present: np.ndarray,
    boxes: np.ndarray,
    leaves: np.ndarray,
    max_edge: float,
    start: int,
    edges: np.ndarray,
    cycles: np.ndarray,
) -> tuple[int, int, int]:
    """Find what matters about the edges from each point v ≥ `start` to earlier points.

    Fills `edges` with generators (u, v), and `cycles` with (u, v, a, b) for the cycle u-a-v-b that the edge uv
    fills, where b = u makes it a triangle. Stops when either array may overflow.
    Returns the next v and the rows used of each.
    """
    n = len(xy)
    stack, seen = np.empty(STACK_SIZE, np.int64), np.empty((n + 1, 2), np.int64)
    nearest, gaps, reach = np.empty(_SECTORS, np.int64), np.empty(_SECTORS), np.empty(_SECTORS)
    longest = max_edge * max_edge * (1 + 1e-12)
    n_edges = n_cycles = 0
    for v in range(start, n):
        if n_edges + v > len(edges) or n_cycles + 2 * v > len(cycles):
            return v, n_edges, n_cycles
        now = present[v]
        for row in range(
            _look_around(boxes, leaves, stack, xy[v, 0], xy[v, 1], now, longest, nearest, gaps, reach, seen)
        ):
            u, sector = seen[row, 0], seen[row, 1]
            length = squared_length(xy, u, v)
            if (u > v) | (length > reach[sector]) | (math.sqrt(length) > max_edge):
                continue
            a, b = _known_halves(xy, u, v, length, sector, nearest, gaps)
            if a < 0:
                a = lune_point(xy, boxes, leaves, stack, u, v, 1.0, u, n, now)
            if b < 0:
                b = lune_point(xy, boxes, leaves, stack, u, v, -1.0, u, n, now)
            side = 1.0 if a < b else -1.0
            a, b = min(a, b), max(a, b)
            if a >= now:
                edges[n_edges, 0], edges[n_edges, 1] = u, v
                n_edges += 1
                if a < n:
                    n_cycles = _add_cycle(cycles, n_cycles, u, v, a, u)
            if b < n and not _comes_before(squared_length(xy, a, b), a, b, length, u, v):
                then = present[max(v, b)]
                if lune_point(xy, boxes, leaves, stack, u, v, side, b, then, then) == then:
                    n_cycles = _add_cycle(cycles, n_cycles, u, v, a, b)
    return n, n_edges, n_cycles


@njit(cache=True, nogil=True)
def _add_cycle(cycles: np.ndarray, row: int, u: int, v: int, a: int, b: int) -> int:
    cycles[row, 0], cycles[row, 1], cycles[row, 2], cycles[row, 3] = u, v, a, b
    return row + 1
