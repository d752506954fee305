"""The edges and cycles of the Rips bifiltration that can matter to H₁.

Points are numbered by their value, and `present[v]` counts those whose value is at most that of v.
Edges are ordered by length, then by their higher and lower end. The *lune* of an edge uv holds the
points w for which uw and vw both come before uv (Koyama, Mémoli, Robins and Turner).

- An edge whose lune is empty when it enters is a *generator*. Any other is a path of generators.
- The line uv cuts the lune into two halves, each a clique. So uv fills at most two cycles: the triangle
  with the first point of a generator's lune, and the quadrilateral through both halves if they are not joined.
- A point of the *lens*, where the angle uwv exceeds 150°, is joined to the whole lune.

An edge with a point in its lens, or with two joined halves, when it enters therefore never matters.
That is true of nearly all pairs, and most are ruled out a box of the tree at a time: here by the points near v, and
in `chords` across a hole.
"""

import math

import numpy as np

from .._jit import inner, kernel, leading_zeros, trailing_zeros
from .chords import far_box_is_idle
from .tree import BOTTOM, FIRST, LEAF_SIZE, LEFT, RIGHT, STACK_SIZE, TOP, push_children, squared, squared_gap

_LEVELS_AT_ONCE = 4  # of the tree, in a search of a lune
_SECTORS = 32  # around a point; none is wider than 14.3°
# Seen from v, the edge to u never matters if its squared length exceeds, by these factors, that to
_LENS_FACTOR = 3.5  # a point in u's own sector, which then lies in the lens;
_PAIR_FACTOR = 1.35  # both of two points within two sectors on either side of u, which then join the halves.
_LENS_COSINE_SQUARED = 0.76  # cos²(150°), with a margin
_X, _Y, _GAP, _NUMBER = range(4)  # of a sector's nearest point: its offset from v, squared distance and number


@inner
def _comes_before(length: float, a: int, b: int, other: float, u: int, v: int) -> bool:
    """Tell whether the edge ab comes before the edge uv, where u < v, given their squared lengths."""
    if length != other:
        return length < other
    return max(a, b) < v or (max(a, b) == v and min(a, b) < u)


@inner
def squared_length(xy: np.ndarray, u: int, v: int) -> float:
    """Return the squared length of an edge."""
    return squared(xy[u, 0] - xy[v, 0], xy[u, 1] - xy[v, 1])


@inner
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
    middle_x, middle_y = (ux + vx) / 2, (uy + vy) / 2
    stack[0], size = 1, 1
    # Each step tests a run of boxes or points without branching, which the compiler turns into vector code.
    while size:
        size -= 1
        node = stack[size]
        hits = np.int64(0)
        if node < len(leaves):
            levels = (leading_zeros(node) - leading_zeros(len(leaves)) - 1) % _LEVELS_AT_ONCE + 1
            first = np.uint64(node << levels)
            for offset in range(np.uint64(1 << levels)):
                box = first + offset
                hits |= np.int64(
                    (boxes[FIRST, box] < limit)
                    & (max(squared_gap(boxes, box, ux, uy), squared_gap(boxes, box, vx, vy)) <= length)
                    & (normal_x * (boxes[far_x, box] - vx) + normal_y * (boxes[far_y, box] - vy) >= 0)
                ) << np.int64(offset)
            nearest, top = np.inf, size
            while hits:
                stack[size] = child = (node << levels) + trailing_zeros(hits)
                gap = squared_gap(boxes, child, middle_x, middle_y)
                nearest, top = min(nearest, gap), size if gap < nearest else top
                size += 1
                hits &= hits - 1
            if top < size:
                stack[top], stack[size - 1] = stack[size - 1], stack[top]
            continue
        leaf = node - len(leaves)
        for slot in range(leaves.shape[2]):
            x, y = leaves[leaf, 0, slot], leaves[leaf, 1, slot]
            to_u, to_v = squared(x - ux, y - uy), squared(x - vx, y - vy)
            hits |= (
                np.int64(
                    (leaves[leaf, 2, slot] < limit)
                    & (max(to_u, to_v) <= length)
                    & (min(to_u, to_v) > 0)
                    & (normal_x * (x - vx) + normal_y * (y - vy) >= 0)
                )
                << slot
            )
        while hits:
            w = int(leaves[leaf, 2, trailing_zeros(hits)])
            hits &= hits - 1
            if (
                _comes_before(squared_length(xy, w, u), w, u, length, u, v)
                and _comes_before(squared_length(xy, w, v), w, v, length, u, v)
                and _comes_before(squared_length(xy, w, joined_to), w, joined_to, length, u, v)
            ):
                if w < enough:
                    return w
                limit = w
                break
    return limit


@inner
def _sector(dx: float, dy: float) -> int:
    """Return the sector of a direction, counted anticlockwise by where it meets the diamond |x| + |y| = 1."""
    height = dy / (abs(dx) + abs(dy))
    return int((1 + height if dx >= 0 else 3 - height) * (_SECTORS // 4)) % _SECTORS


@inner
def _hidden(boxes: np.ndarray, node: int, x: float, y: float, gap: float, reach: np.ndarray) -> bool:
    """Tell whether a box, `gap` (squared) away from (x, y), lies beyond the reach of every sector that it meets."""
    left, right = boxes[LEFT, node] - x, boxes[RIGHT, node] - x
    bottom, top = boxes[BOTTOM, node] - y, boxes[TOP, node] - y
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


@inner
def _look_around(
    xy: np.ndarray,
    boxes: np.ndarray,
    leaves: np.ndarray,
    stack: np.ndarray,
    v: int,
    limit: int,
    longest: float,
    usual: int,
    nearest: np.ndarray,
    reach: np.ndarray,
    seen: np.ndarray,
) -> int:
    """Visit the points below `limit` that nearer ones may not hide from v, and return their count.

    Fills `seen` with each one's number and sector and, for each sector, `nearest` with its nearest point
    and `reach` with the squared length beyond which no edge matters. Once more than `usual` points are seen, v looks
    across a hole, and far boxes are ruled out whole.
    """
    x, y = xy[v, 0], xy[v, 1]
    for sector in range(_SECTORS):
        nearest[_GAP, sector], reach[sector] = np.inf, longest
    stack[0], size, count = 1, 1, 0
    while size:
        size -= 1
        node = stack[size]
        gap = squared_gap(boxes, node, x, y)
        if (boxes[FIRST, node] >= limit) | (gap > longest) or (gap > 0 and _hidden(boxes, node, x, y, gap, reach)):
            continue
        if count > usual and far_box_is_idle(boxes, leaves, stack[size:], node, x, y, limit):
            continue
        if node < len(leaves):
            size = push_children(boxes, node, x, y, stack, size)
            continue
        leaf, slot = node - len(leaves), 0
        while slot < LEAF_SIZE and leaves[leaf, 2, slot] < limit:
            dx, dy, point = leaves[leaf, 0, slot] - x, leaves[leaf, 1, slot] - y, int(leaves[leaf, 2, slot])
            gap = squared(dx, dy)
            slot += 1
            if gap > 0:
                sector = _sector(dx, dy)
                nearest[_NUMBER, sector] = point if gap < nearest[_GAP, sector] else nearest[_NUMBER, sector]
                nearest[_GAP, sector] = min(gap, nearest[_GAP, sector])
                seen[count, 0], seen[count, 1] = point, sector
                count += gap <= reach[sector]
        for sector in range(_SECTORS):
            before = min(nearest[_GAP, (sector - 1) % _SECTORS], nearest[_GAP, (sector - 2) % _SECTORS])
            after = min(nearest[_GAP, (sector + 1) % _SECTORS], nearest[_GAP, (sector + 2) % _SECTORS])
            reach[sector] = min(longest, min(_LENS_FACTOR * nearest[_GAP, sector], _PAIR_FACTOR * max(before, after)))
    for sector in range(_SECTORS):
        point = int(nearest[_NUMBER, sector])
        nearest[_X, sector], nearest[_Y, sector] = xy[point, 0] - x, xy[point, 1] - y
    return count


@inner
def _known_halves(x: float, y: float, length: float, sector: int, nearest: np.ndarray) -> tuple[int, int]:
    """Find points of the lune of v and the point at (x, y) among the sectors' nearest.

    Returns one of each half, or -1, as close as can be to the edge's direction. With a point in the
    lens, the halves are as good as one point, so 0 is returned twice.
    """
    above = below = lens = np.int64(0)
    for other in range(nearest.shape[1]):
        to_v, to_u = nearest[_GAP, other], squared(nearest[_X, other] - x, nearest[_Y, other] - y)
        excess = length - to_u - to_v
        is_above = x * nearest[_Y, other] >= y * nearest[_X, other]
        # Offsets from v round differently from coordinates, so borderline points are left to `lune_point`.
        inside = max(to_u, to_v) < length * (1 - 1e-9)
        above |= np.int64(inside & is_above) << other
        below |= np.int64(inside & ~is_above) << other
        lens |= np.int64(inside & (excess > 0) & (excess * excess > 4 * _LENS_COSINE_SQUARED * to_u * to_v)) << other
    if lens:
        return 0, 0
    # Doubled, the masks can be read round the circle from the edge's own sector.
    clockwise = leading_zeros((below | below << _SECTORS) << (_SECTORS - 1 - sector))
    anticlockwise = trailing_zeros((above | above << _SECTORS) >> sector)
    return (
        int(nearest[_NUMBER, (sector + anticlockwise) % _SECTORS]) if above else -1,
        int(nearest[_NUMBER, (sector - clockwise) % _SECTORS]) if below else -1,
    )


@kernel
def edges_and_cycles(
    xy: np.ndarray,
    present: np.ndarray,
    boxes: np.ndarray,
    leaves: np.ndarray,
    max_edge: float,
    usual: int,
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
    nearest, reach = np.zeros((4, _SECTORS)), np.empty(_SECTORS)
    longest = max_edge * max_edge * (1 + 1e-12)
    n_edges = n_cycles = 0
    for v in range(start, n):
        if n_edges + v > len(edges) or n_cycles + 2 * v > len(cycles):
            return v, n_edges, n_cycles
        now = present[v]
        for row in range(_look_around(xy, boxes, leaves, stack, v, now, longest, usual, nearest, reach, seen)):
            u, sector = seen[row, 0], seen[row, 1]
            length = squared_length(xy, u, v)
            if (u > v) | (length > reach[sector]) | (math.sqrt(length) > max_edge):
                continue
            a, b = _known_halves(xy[u, 0] - xy[v, 0], xy[u, 1] - xy[v, 1], length, sector, nearest)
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


@inner
def _add_cycle(cycles: np.ndarray, row: int, u: int, v: int, a: int, b: int) -> int:
    cycles[row, 0], cycles[row, 1], cycles[row, 2], cycles[row, 3] = u, v, a, b
    return row + 1
