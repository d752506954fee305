"""The multiparameter persistence landscape on a grid (Vipond, JMLR 21, 2020)."""

import numpy as np

from .._jit import inner, kernel, nested
from .._parallel import thread_map
from .grid import Grid, step
from .lines import Lines, bars, lines_through
from .presentation import Presentation
from .strips import narrow

# The diagonals are taken in wide strips, and each of those in narrow ones.
_WIDE, _NARROW = 48, 12


def landscape(module: Presentation, grid: Grid, degree: int, out: np.ndarray, n_threads: int = 1) -> None:
    """Write λ_k into `out`, an array of zeros of shape k × values × radii."""
    if not len(module.values):
        return
    lines = lines_through(module, grid.values[0], grid.radii[0], grid.slope)
    radii, spacing, n_values = grid.radii, step(grid.radii), len(grid.values)
    times = np.concatenate([radii, radii[0] + spacing * np.arange(n_values)])

    # Past its horizon, death - t exceeds t - birth for every bar and every t of a diagonal. 0 marks an empty one.
    offsets = np.arange(1 - len(radii), n_values)
    earliest = np.maximum(lines.point_values[0] - spacing * offsets, 0)
    latest = radii[np.minimum(len(radii), n_values - offsets) - 1]
    horizons = np.where(earliest < latest, 2 * latest - earliest, 0)

    def sweep(part: int) -> None:
        _sweep(lines, degree, times, spacing, horizons, part, n_threads, out)

    if n_threads == 1:
        sweep(0)
    else:
        thread_map(sweep, range(n_threads), n_jobs=n_threads, description="Diagonals")


@inner
def _offer(largest: np.ndarray, place: int, height: float) -> bool:
    """Keep a height if it is among the k largest at its place, and tell whether it is."""
    if height <= largest[place, largest.shape[1] - 1]:
        return False
    for k in range(largest.shape[1]):
        largest[place, k], height = max(largest[place, k], height), min(largest[place, k], height)
    return True


@inner
def _offer_bar(
    largest: np.ndarray, times: np.ndarray, spacing: float, first: int, last: int, birth: float, death: float
) -> None:
    """Offer min(t - birth, death - t) at each t of `times[first : last + 1]`, which are evenly spaced."""
    start = int(min(max((birth - times[first]) / spacing + 1, 0.0), last - first + 1.0))
    stop = int(min(max((death - times[first]) / spacing + 1, 0.0), last - first + 1.0))
    for place in range(first + start, first + stop):
        _offer(largest, place, min(times[place] - birth, death - times[place]))


@nested
def _enter_strip(
    lines: Lines,
    largest: np.ndarray,
    times: np.ndarray,
    n_radii: int,
    spacing: float,
    horizons: np.ndarray,
    start: int,
    stop: int,
) -> tuple[Lines, np.ndarray]:
    """Narrow H₁ to the diagonals from `start` to `stop`, and add the bars that they share to a copy of `largest`."""
    horizon = 0.0
    for diagonal in range(start, stop):
        horizon = max(horizon, horizons[diagonal])
    if horizon == 0:
        return lines, largest
    lines, settled = narrow(lines, (start + 1 - n_radii) * spacing, (stop - n_radii) * spacing, horizon)
    largest = largest.copy()
    for bar in range(len(settled)):
        first, last = (n_radii, len(times) - 1) if settled[bar, 2] else (0, n_radii - 1)
        _offer_bar(largest, times, spacing, first, last, settled[bar, 0], settled[bar, 1])
    return lines, largest


@kernel
def _sweep(
    lines: Lines,
    degree: int,
    times: np.ndarray,
    spacing: float,
    horizons: np.ndarray,
    part: int,
    n_parts: int,
    out: np.ndarray,
) -> None:
    """On each diagonal, λ_k(t) is the k-th largest of min(t - birth, death - t) over the bars.

    The k largest are kept at each of `times`: the radii, and then the values in units of radius.
    """
    n_landscapes, n_values, n_radii = out.shape
    nothing = np.zeros((len(times), n_landscapes))
    wide = strip = (lines, nothing)
    for start in range(part * _WIDE, len(horizons), n_parts * _WIDE):
        stop = min(start + _WIDE, len(horizons))
        if degree:
            wide = _enter_strip(lines, nothing, times, n_radii, spacing, horizons, start, stop)
        for diagonal in range(start, stop):
            if degree and diagonal % _NARROW == 0:
                end = min(diagonal + _NARROW, stop)
                strip = _enter_strip(wide[0], wide[1], times, n_radii, spacing, horizons, diagonal, end)
            if horizons[diagonal] == 0:
                continue
            offset = diagonal + 1 - n_radii
            first, last = max(0, -offset), min(n_radii, n_values - offset) - 1
            largest = strip[1].copy()
            if degree == 0 or len(strip[0].edges):
                births, deaths, _ = bars(strip[0], degree, offset * spacing, horizons[diagonal])
                for bar in range(len(births)):
                    _offer_bar(largest, times, spacing, first, last, births[bar], deaths[bar])
            for column in range(first, last + 1):
                row = column + offset
                for k in range(n_landscapes):
                    if not _offer(largest, column, largest[n_radii + row, k]):
                        break
                for k in range(n_landscapes if largest[column, 0] else 0):
                    out[k, row, column] = largest[column, k]
