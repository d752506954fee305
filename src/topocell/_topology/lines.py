"""Barcodes along parallel lines through a bifiltration.

With values rescaled to the units of the radius, a cell of grade (value, radius) enters the line of offset
`shift` at the time max(radius, value - shift).
"""

from typing import NamedTuple

import numpy as np

from .._jit import kernel, nested
from .columns import add, empty_column, join, move_to_pool, pivot
from .presentation import Presentation, presentation, stable_order


class Graded(NamedTuple):
    """Cells sorted once by radius (row 0) and once by value (row 1), from which any line's order is a merge."""

    cells: np.ndarray
    radii: np.ndarray
    values: np.ndarray


class Lines(NamedTuple):
    """A presentation made ready for lines of one slope, in the form that the kernels take."""

    point_values: np.ndarray
    edges: np.ndarray
    graded_edges: Graded
    cycle_starts: np.ndarray
    cycle_edges: np.ndarray
    graded_cycles: Graded


def _graded(values: np.ndarray, radii: np.ndarray, by_radius: np.ndarray, by_value: np.ndarray) -> Graded:
    cells = np.array([by_radius, by_value])
    return Graded(cells, radii[cells], values[cells])


def lines_through(module: Presentation, value: float, radius: float, slope: float) -> Lines:
    """Prepare the lines on which the value rises by `slope` for a unit of radius; shift 0 meets (value, radius).

    Slope 0 gives the one line of a fixed value.
    """

    def rescale(values: np.ndarray) -> np.ndarray:
        return radius + (values - value) / slope if slope else np.where(values <= value, 0.0, np.inf)

    point_values, later, cycle_radii = rescale(module.values), module.edges[:, 1], module.cycle_radii
    edges_by_value = stable_order(np.searchsorted(module.values, module.values)[later])
    return Lines(
        point_values,
        module.edges,
        _graded(point_values[later], module.edge_radii, np.arange(len(later)), edges_by_value),
        module.cycle_starts,
        module.cycle_edges,
        _graded(rescale(module.cycle_values), cycle_radii, np.argsort(cycle_radii), np.arange(len(cycle_radii))),
    )


def rips_line(xy: np.ndarray, max_edge: float, degree: int) -> Lines:
    """Prepare the plain Rips filtration, which needs far fewer edges since all points are there from the start."""
    return lines_through(presentation(xy, np.zeros(len(xy)), max_edge, degree), 0.0, 0.0, 0.0)


def barcode(lines: Lines, degree: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the births and deaths of the bars at shift 0, longest first, and the point or edge that starts each."""
    births, deaths, creators = bars(lines, degree, 0.0, np.inf)
    order = np.lexsort((births, births - deaths))
    return births[order], deaths[order], creators[order]


@kernel
def entry_order(graded: Graded, shift: float, horizon: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the cells that enter a line before `horizon`, in order, and their times."""
    cells, radii, values = graded
    n = cells.shape[1]
    # Two sorted runs, each closed by an infinite time: cells that wait for their radius, and for their value.
    run_cells, run_times = np.empty(n + 2, np.int64), np.empty(n + 2)
    end = 0
    for index in range(n):
        if radii[0, index] >= horizon:
            break
        run_cells[end], run_times[end] = cells[0, index], radii[0, index]
        end += radii[0, index] >= values[0, index] - shift
    run_times[end] = np.inf
    first, second = 0, end + 1
    end += 1
    for index in range(n):
        time = values[1, index] - shift
        if time >= horizon:
            break
        run_cells[end], run_times[end] = cells[1, index], time
        end += radii[1, index] < time
    run_times[end] = np.inf

    order, times = np.empty(end - 1, np.int64), np.empty(end - 1)
    for index in range(end - 1):
        from_first = run_times[first] <= run_times[second]
        source = first if from_first else second
        order[index], times[index] = run_cells[source], run_times[source]
        first += from_first
        second += 1 - from_first
    return order, times


@nested
def _fill_loops(
    lines: Lines, order: np.ndarray, times: np.ndarray, rows: np.ndarray, pool: np.ndarray, deaths: np.ndarray
) -> bool:
    """Reduce the cycles in order and note when each loop dies. Returns False if the pool is too small."""
    n_loops = len(deaths)
    cycle_starts, cycle_edges = lines.cycle_starts, lines.cycle_edges
    bits = empty_column(n_loops)
    starts, stops = np.zeros(n_loops, np.int64), np.zeros(n_loops, np.int64)
    end = 0
    for index in range(len(order)):
        if end + n_loops >= len(pool):
            return False
        start, row = end, -1
        for entry in range(cycle_starts[order[index]], cycle_starts[order[index] + 1]):
            pool[end] = loop = rows[cycle_edges[entry]]
            end += loop >= 0
            row = max(row, loop)
        if row >= 0 and stops[row]:
            add(bits, pool, start, end)
            while row >= 0 and stops[row]:
                add(bits, pool, starts[row], stops[row])
                row = pivot(bits, row)
            end = move_to_pool(bits, row, pool, start)
        if row >= 0:
            starts[row], stops[row], deaths[row] = start, end, times[index]
    return True


@kernel
def bars(lines: Lines, degree: int, shift: float, horizon: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each bar's birth, death and creating point or edge. Bars that reach `horizon` are infinite."""
    n_points, edges = len(lines.point_values), lines.edges
    order, times = entry_order(lines.graded_edges, shift, horizon)
    size = len(order) + 1 if degree else n_points
    births, deaths, creators = np.empty(size), np.full(size, np.inf), np.empty(size, np.int64)
    parent = np.arange(n_points)
    if degree == 0:
        count = n_points
        for point in range(n_points):
            births[point], creators[point] = max(0.0, lines.point_values[point] - shift), point
        for index in range(len(order)):
            younger = join(parent, edges[order[index], 0], edges[order[index], 1])
            if younger >= 0:
                deaths[younger] = times[index]
    else:
        # A cycle is known by its edges outside the spanning forest, so only those get a row.
        rows = np.empty(len(edges), np.int32)
        count = 0
        for index in range(len(order)):
            edge = order[index]
            closes_loop = join(parent, edges[edge, 0], edges[edge, 1]) < 0
            rows[edge] = count if closes_loop else -1
            births[count], creators[count] = times[index], edge
            count += closes_loop
        order, times = entry_order(lines.graded_cycles, shift, horizon)
        room = len(lines.cycle_edges) + len(edges) + 1
        while not _fill_loops(lines, order, times, rows, np.empty(room, np.int32), deaths[:count]):
            room *= 4

    n_bars = 0
    for bar in range(count):
        births[n_bars], deaths[n_bars], creators[n_bars] = births[bar], deaths[bar], creators[bar]
        n_bars += deaths[bar] > births[bar]
    return births[:n_bars], deaths[:n_bars], creators[:n_bars]
