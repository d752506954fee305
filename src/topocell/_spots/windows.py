"""Disks and squares of spots, and sums over them."""

from math import isqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._jit import kernel
from .lanes import LANES, load, loadable, store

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


def window_sums(raster: NDArray[np.float32], windows: Windows) -> NDArray[np.float32]:
    """Return the sums (row, [channel], window, column) around the spots at least `windows.reach` from the edge."""
    values, reach = loadable(raster).reshape(len(raster), -1, raster.shape[-1]), windows.reach
    shape = len(values) - 2 * reach, values.shape[1], len(windows.radii), values.shape[2] - 2 * reach
    sums, columns = np.empty(shape, np.float32), np.zeros((reach + 1, values.shape[2] + LANES), np.float32)
    _window_sums(values, windows.half_widths(), columns, sums)
    return sums if raster.ndim == 3 else sums[:, 0]


@kernel
def _window_sums(values: NDArray, half_widths: NDArray, columns: NDArray, sums: NDArray) -> None:
    """Add the values directly, where differences of prefix sums would cancel and depend on the tile.

    Row h of `columns` sums the values within h rows of the centre.
    """
    (height, n_channels, n_windows, length), reach = sums.shape, half_widths.shape[1] - 1
    width, pitch = values.shape[2], columns.shape[1]
    for line in range(height * n_channels):
        for x in range(0, width, LANES):
            middle = (line + reach * n_channels) * width + x
            own = load(values, middle)
            store(columns, x, own)
            for h in range(1, reach + 1):
                own += load(values, middle - h * n_channels * width) + load(values, middle + h * n_channels * width)
                store(columns, h * pitch + x, own)
        for window in range(n_windows):
            for x in range(0, length, LANES):
                own = load(columns, half_widths[window, 0] * pitch + reach + x)
                for d in range(1, half_widths[window, 0] + 1):
                    middle = half_widths[window, d] * pitch + reach + x
                    own += load(columns, middle - d) + load(columns, middle + d)
                store(sums, (line * n_windows + window) * length + x, own)
