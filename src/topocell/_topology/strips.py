"""Shrinking a presentation of H₁ to what differs among the lines of a strip.

The gap between two cells' entry times changes monotonically from line to line, so a cell that enters no later
than another on both borders of a strip does so on every line between. Most of a reduction is therefore the
same throughout a narrow strip, and is done here once. Cells enter *early* on one border and *late* on the other.
"""

import numpy as np

from .._jit import inner, nested
from .columns import add, empty_column, find, join, move_to_pool, pivot, toggle
from .lines import Graded, Lines, entry_order

# The fields of a cell's grade and of a cycle's column, and a column's fates.
_VALUE, _RADIUS, _LATE, _EARLY = range(4)
_START, _STOP, _FATE = range(3)
_DROPPED, _PAIRED, _KEPT = range(3)


@nested
def _grades(graded: Graded, low: float, high: float) -> np.ndarray:
    """Return each cell's value, radius, late time and early time."""
    grades = np.empty((graded.cells.shape[1], 4))
    for index in range(len(grades)):
        cell, value, radius = graded.cells[0, index], graded.values[0, index], graded.radii[0, index]
        grades[cell, _VALUE], grades[cell, _RADIUS] = value, radius
        grades[cell, _LATE], grades[cell, _EARLY] = max(radius, value - low), max(radius, value - high)
    return grades


@inner
def _never_after(grades: np.ndarray, cell: int, other_grades: np.ndarray, other: int) -> bool:
    return (grades[cell, _LATE] <= other_grades[other, _LATE]) & (grades[cell, _EARLY] <= other_grades[other, _EARLY])


@inner
def _awaited(grades: np.ndarray, cell: int) -> int:
    """Return the parameter that a cell waits for on every line, or -1 if that changes within the strip."""
    if grades[cell, _LATE] == grades[cell, _RADIUS]:
        return _RADIUS
    return _VALUE if grades[cell, _EARLY] > grades[cell, _RADIUS] else -1


@nested
def _renumbered(graded: Graded, numbers: np.ndarray) -> Graded:
    """Keep the cells that have a new number."""
    count = 0
    for number in numbers:
        count += number >= 0
    cells, radii, values = np.empty(2 * count + 1, np.int64), np.empty(2 * count + 1), np.empty(2 * count + 1)
    end = 0
    for by in range(2):
        for index in range(len(numbers)):
            cells[end] = number = numbers[graded.cells[by, index]]
            radii[end], values[end] = graded.radii[by, index], graded.values[by, index]
            end += number >= 0
    return Graded(cells[:end].reshape(2, count), radii[:end].reshape(2, count), values[:end].reshape(2, count))


@nested
def _contract(
    n_points: int, edges: np.ndarray, early_order: np.ndarray, late_order: np.ndarray, grades: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Contract the edges that close a loop on no line; give the others rows, in early order.

    An edge of the early spanning forest can go unless a loop over it closes before it on the late border.
    Returns each edge's row or -1, each row's edge, and a union-find of the merged points.
    """
    parent = np.arange(n_points)
    rows = np.full(len(edges), -1, np.int32)
    closes_loop = np.zeros(len(edges), np.bool_)
    degrees, up = np.zeros(n_points, np.int64), np.zeros(n_points, np.int64)
    for edge in early_order:
        u, v = edges[edge, 0], edges[edge, 1]
        in_forest = join(parent, u, v) >= 0
        closes_loop[edge] = not in_forest
        degrees[u] += in_forest
        degrees[v] += in_forest
        up[u] ^= edge * in_forest
        up[v] ^= edge * in_forest

    # Peeling off leaves roots the forest: the xor of a leaf's edges is its one edge.
    heights = np.full(n_points, n_points)
    height = 0
    for start in range(n_points):
        parent[start] = point = start
        while degrees[point] == 1:
            edge = up[point]
            heights[point], degrees[point] = height, 0
            height += 1
            point ^= edges[edge, 0] ^ edges[edge, 1]
            degrees[point] -= 1
            up[point] ^= edge

    stays = closes_loop.copy()
    for edge in late_order:
        if closes_loop[edge]:
            u, v = find(parent, edges[edge, 0]), find(parent, edges[edge, 1])
            while u != v:
                u, v = (u, v) if heights[u] < heights[v] else (v, u)
                stays[up[u]] = grades[up[u], _LATE] > grades[edge, _LATE]
                parent[u] = find(parent, u ^ edges[up[u], 0] ^ edges[up[u], 1])
                u = parent[u]

    for point in range(n_points):
        edge = up[point]
        merges = heights[point] < n_points and not stays[edge]
        parent[point] = point ^ edges[edge, 0] ^ edges[edge, 1] if merges else point
    row_edges = np.empty(len(early_order) + 1, np.int64)
    n_rows = 0
    for edge in early_order:
        rows[edge], row_edges[n_rows] = n_rows if stays[edge] else -1, edge
        n_rows += int(stays[edge])
    return rows, row_edges[:n_rows], parent


@nested
def _pair(
    lines: Lines,
    order: np.ndarray,
    cycle_grades: np.ndarray,
    rows: np.ndarray,
    row_times: np.ndarray,
    pool: np.ndarray,
    columns: np.ndarray,
    owners: np.ndarray,
) -> bool:
    """Pair each cycle, if it can be, with a row that it fills on every line. Returns False if the pool is too small.

    Fills `columns` with each cycle's start and stop in the pool and its fate, and `owners` with each row's paired
    cycle or -1. In the end no kept column holds a paired row, so each pair is a summand of its own.
    """
    n_rows, cycle_starts, cycle_edges = len(owners), lines.cycle_starts, lines.cycle_edges
    bits, waiting = empty_column(n_rows), np.empty(len(order) + 1, np.int64)
    owners[:] = -1
    end = n_waiting = 0
    for cycle in order:
        if end + n_rows >= len(pool):
            return False
        start, last, late = end, -1, cycle_grades[cycle, _LATE]
        for entry in range(cycle_starts[cycle], cycle_starts[cycle + 1]):
            pool[end] = row = rows[cycle_edges[entry]]
            end += row >= 0
            last = max(last, row)
        if last >= 0 and owners[last] >= 0:
            add(bits, pool, start, end)
            while last >= 0 and owners[last] >= 0 and cycle_grades[owners[last], _LATE] <= late:
                add(bits, pool, columns[owners[last], _START], columns[owners[last], _STOP])
                last = pivot(bits, last)
            end = move_to_pool(bits, last, pool, start)
        latest = 0.0
        for entry in range(start, end):
            latest = max(latest, row_times[pool[entry]])
        columns[cycle, _START], columns[cycle, _STOP], columns[cycle, _FATE] = start, end, _DROPPED
        if last >= 0 and owners[last] < 0 and row_times[last] >= latest:
            owners[last], columns[cycle, _FATE] = cycle, _PAIRED
        elif last >= 0:
            waiting[n_waiting] = cycle
            n_waiting += 1

    # Take paired rows out of the other columns. A pair that is not always early enough for that is undone.
    while n_waiting:
        n_waiting -= 1
        cycle = waiting[n_waiting]
        if end + n_rows >= len(pool):
            return False
        add(bits, pool, columns[cycle, _START], columns[cycle, _STOP])
        start, row = end, pivot(bits, n_rows)
        while row >= 0:
            owner = owners[row]
            if owner >= 0 and _never_after(cycle_grades, owner, cycle_grades, cycle):
                add(bits, pool, columns[owner, _START], columns[owner, _STOP])
            else:
                waiting[n_waiting], owners[row], pool[end] = owner, -1, row
                n_waiting += owner >= 0
                end += 1
                toggle(bits, row)
            row = pivot(bits, row)
        columns[cycle, _START], columns[cycle, _STOP] = start, end
        columns[cycle, _FATE] = _KEPT if end > start else _DROPPED
    return True


@nested
def narrow(lines: Lines, low: float, high: float, horizon: float) -> tuple[Lines, np.ndarray]:
    """Split H₁, on the lines with shifts from `low` to `high`, into a smaller presentation and settled bars.

    A settled bar is (birth, death, 0) if it lies at the same radii on all those lines, and (birth, death, 1) if
    at the same values. Cells that enter no line before `horizon` are left out.
    """
    edges, n_points, n_cycles = lines.edges, len(lines.point_values), len(lines.cycle_starts) - 1
    edge_grades, cycle_grades = _grades(lines.graded_edges, low, high), _grades(lines.graded_cycles, low, high)
    early_order = entry_order(lines.graded_edges, high, horizon)[0]
    late_order = entry_order(lines.graded_edges, low, np.inf)[0]
    rows, row_edges, parent = _contract(n_points, edges, early_order, late_order, edge_grades)

    n_rows = len(row_edges)
    row_times, owners = np.empty(n_rows), np.empty(n_rows, np.int64)
    for row in range(n_rows):
        row_times[row] = edge_grades[row_edges[row], _LATE]
    order, columns = entry_order(lines.graded_cycles, high, horizon)[0], np.zeros((n_cycles, 3), np.int64)
    pool = np.empty(2 * len(lines.cycle_edges) + n_rows + 1, np.int32)
    while not _pair(lines, order, cycle_grades, rows, row_times, pool, columns, owners):
        pool = np.empty(4 * len(pool), np.int32)

    settled, new_edges = np.empty((n_rows, 3)), np.zeros((n_rows, 2), np.int32)
    point_numbers, edge_numbers = np.full(n_points, -1), np.full(len(edges), -1)
    n_settled = n_new_edges = 0
    n_new_points = 1
    for row in range(n_rows):
        edge, cycle = row_edges[row], owners[row]
        if cycle >= 0:
            if _never_after(cycle_grades, cycle, edge_grades, edge):
                continue
            awaited = _awaited(edge_grades, edge)
            if awaited >= 0 and awaited == _awaited(cycle_grades, cycle):
                settled[n_settled, 0], settled[n_settled, 1] = edge_grades[edge, awaited], cycle_grades[cycle, awaited]
                settled[n_settled, 2] = awaited == _VALUE
                n_settled += 1
                continue
            # The bar changes within the strip, so the pair stays on, as a loop at point 0 and its filling.
            pool[columns[cycle, _START]] = row
            columns[cycle, _STOP], columns[cycle, _FATE] = columns[cycle, _START] + 1, _KEPT
        else:
            for side in range(2):
                point = find(parent, edges[edge, side])
                if point_numbers[point] < 0:
                    point_numbers[point] = n_new_points
                    n_new_points += 1
                new_edges[n_new_edges, side] = point_numbers[point]
        edge_numbers[edge] = n_new_edges
        n_new_edges += 1

    cycle_numbers, starts = np.full(n_cycles, -1), np.zeros(len(order) + 1, np.int64)
    entries = np.empty(len(pool), np.int32)
    n_kept = end = 0
    for cycle in order:
        if columns[cycle, _FATE] == _KEPT:
            for entry in range(columns[cycle, _START], columns[cycle, _STOP]):
                entries[end] = edge_numbers[row_edges[pool[entry]]]
                end += 1
            cycle_numbers[cycle], starts[n_kept + 1] = n_kept, end
            n_kept += 1
    smaller = Lines(
        np.zeros(n_new_points),
        new_edges[:n_new_edges],
        _renumbered(lines.graded_edges, edge_numbers),
        starts[: n_kept + 1],
        entries[:end],
        _renumbered(lines.graded_cycles, cycle_numbers),
    )
    return smaller, settled[:n_settled]
