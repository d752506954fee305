"""Disks and squares of spots, and sums over them."""

from math import isqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._jit import kernel

NEIGHBORHOODS = ("disk", "square")


class Windows(NamedTuple):
    """Nested windows around a spot."""

    radii: tuple[int, ...]
    neighborhood: str = "disk"

    @property
    def reach(self) -> int:
        """The largest radius."""
        return self.radii[-1]

    def half_widths(self) -> NDArray[np.int64]:
        """Return how far each window extends sideways at 0, 1, ... rows from its centre, and -1 past its radius."""
        widths = np.full((len(self.radii), self.reach + 1), -1)
        for row, r in zip(widths, self.radii, strict=True):
            row[: r + 1] = [isqrt(r * r - d * d) if self.neighborhood == "disk" else r for d in range(r + 1)]
        return widths

    def areas(self) -> NDArray[np.int64]:
        """Return the number of spots in each window."""
        lines = np.maximum(2 * self.half_widths() + 1, 0)
        return 2 * lines.sum(axis=1) - lines[:, 0]


@kernel
def _add_pair(out: NDArray, first: NDArray, second: NDArray, base: NDArray) -> None:
    """Set ``out = base + first + second``, as a loop that vectorises."""
    for x in range(len(out)):
        out[x] = base[x] + (first[x] + second[x])


@kernel
def sum_row(values: NDArray, y: int, channel: int, half_widths: NDArray, columns: NDArray, out: NDArray) -> None:
    """Fill ``out[window, x]`` with the sums of ``values[:, channel]`` along row y of a box in its centre.

    The values are added directly, where differences of prefix sums would cancel and depend on the tile.
    """
    reach, n = half_widths.shape[1] - 1, out.shape[1]
    pad = (values.shape[2] - n) // 2
    y, left_edge = y + pad, pad - reach
    centre, first = values[y, channel, left_edge:], columns[0]
    for x in range(len(first)):
        first[x] = centre[x]
    for h in range(1, reach + 1):
        _add_pair(columns[h], values[y - h, channel, left_edge:], values[y + h, channel, left_edge:], columns[h - 1])
    for window in range(len(half_widths)):
        total, middle = out[window], columns[half_widths[window, 0], reach:]
        for x in range(n):
            total[x] = middle[x]
        for d in range(1, reach + 1):
            h = half_widths[window, d]
            if h < 0:
                break
            left, right = columns[h, reach - d :], columns[h, reach + d :]
            for x in range(n):
                total[x] += left[x] + right[x]


@kernel
def _window_sums(values: NDArray, half_widths: NDArray) -> NDArray:
    reach = half_widths.shape[1] - 1
    height, n_channels, width = len(values) - 2 * reach, values.shape[1], values.shape[2] - 2 * reach
    sums = np.empty((height, n_channels, len(half_widths), width), np.float32)
    columns = np.empty((reach + 1, values.shape[2]), np.float32)
    for y in range(height):
        for channel in range(n_channels):
            sum_row(values, y, channel, half_widths, columns, sums[y, channel])
    return sums


def window_sums(raster: NDArray[np.float32], windows: Windows) -> NDArray[np.float32]:
    """Return the sums (row, [channel], window, column) around the spots at least `windows.reach` from the edge."""
    values = np.ascontiguousarray(raster, np.float32)
    sums = _window_sums(values.reshape(len(values), -1, values.shape[-1]), windows.half_widths())
    return sums if raster.ndim == 3 else sums[:, 0]
