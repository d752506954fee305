"""Sums over rasters with Hann windows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._jit import inner, kernel
from .lanes import LANES, load, store


def hann(radius: int, grain: int = 1) -> NDArray[np.float32]:
    """Return the weights at 0, `grain`, ... up to `radius` spots of a window that falls from one towards zero."""
    return (np.cos(np.pi / 2 * np.arange(0, radius + 1, grain) / (radius + 1)) ** 2).astype(np.float32)


def blur(values: NDArray, weights: NDArray, shape: tuple[int, int]) -> NDArray:
    """Convolve (row, class, column) along rows and columns, for the middle spots. Their windows must lie inside."""
    # NumPy asks for huge pages, which are several times cheaper to fill than numba's.
    out = np.empty((shape[0], values.shape[1], shape[1]), np.float32)
    _blur(values, weights, out)
    return out


@kernel
def _blur(values: NDArray, weights: NDArray, out: NDArray) -> None:
    pad, n_classes, width = (len(values) - len(out)) // 2, values.shape[1], values.shape[2]
    r, length = len(weights) - 1, out.shape[2]
    line = np.zeros(length + 2 * r + LANES, np.float32)
    for y in range(len(out)):
        for c in range(n_classes):
            start = ((y + pad) * n_classes + c) * width + pad - r
            _convolve(values, start, n_classes * width, weights, line, np.int64(0), length + 2 * r)
            _convolve(line, r, np.int64(1), weights, out, (y * n_classes + c) * length, length)


@inner
def _convolve(values: NDArray, start: int, stride: Any, weights: NDArray, out: NDArray, at: Any, n: int) -> None:
    """Set ``out.flat[at + x] = Σ_d weights[|d|] · values.flat[start + x + d · stride]`` for x < n."""
    for x in range(0, n, LANES):
        sums = weights[0] * load(values, start + x)
        for d in range(1, len(weights)):
            sums += weights[d] * (load(values, start + x - d * stride) + load(values, start + x + d * stride))
        store(out, at + x, sums)
