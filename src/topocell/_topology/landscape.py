"""The multiparameter persistence landscape on a grid (Vipond, JMLR 21, 2020)."""

import numpy as np
from numba import njit

from .._parallel import thread_map
from .grid import Grid, step
from .lines import Lines, bars, lines_through
from .presentation import Presentation


def landscape(module: Presentation, grid: Grid, degree: int, out: np.ndarray, n_threads: int = 1) -> None:
    """Write λ_k into `out`, an array of zeros of shape k × values × radii."""
    if not len(module.values):
        return
    lines = lines_through(module, grid.values[0], grid.radii[0], grid.slope)

    def sweep(part: int) -> None:
        _sweep(lines, degree, grid.radii, step(grid.radii), part, n_threads, out)

    if n_threads == 1:
        sweep(0)
    else:
        thread_map(sweep, range(n_threads), n_jobs=n_threads, description="Diagonals")


@njit(cache=True, nogil=True, error_model="numpy")
def _sweep(
    lines: Lines, degree: int, radii: np.ndarray, spacing: float, part: int, n_parts: int, out: np.ndarray
) -> None:
    """On each diagonal, λ_k(t) is the k-th largest of min(t - birth, death - t) over the bars."""
    n_landscapes, n_values, n_radii = out.shape
    for diagonal in range(1 - n_radii + part, n_values, n_parts):
        first, last = max(0, -diagonal), min(n_radii, n_values - diagonal) - 1
        shift = diagonal * spacing
        earliest = max(0.0, lines.point_values[0] - shift)
        if earliest >= radii[last]:
            continue
        # After this horizon, death - t exceeds t - birth for every bar and every t of the diagonal.
        births, deaths, _ = bars(lines, degree, shift, 2 * radii[last] - earliest)
        largest = np.zeros((n_landscapes, n_radii))
        for bar in range(len(births)):
            birth, death = births[bar], deaths[bar]
            start = int(min(max((birth - radii[0]) / spacing, first), last + 1))
            stop = int(max(min((death - radii[0]) / spacing + 1, last), first - 1)) + 1
            for column in range(start, stop):
                height = min(radii[column] - birth, death - radii[column])
                if height > largest[n_landscapes - 1, column]:
                    for k in range(n_landscapes):
                        largest[k, column], height = max(largest[k, column], height), min(largest[k, column], height)
        for k in range(n_landscapes):
            for column in range(first, last + 1):
                out[k, column + diagonal, column] = largest[k, column]
