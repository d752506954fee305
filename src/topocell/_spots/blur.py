"""Smoothing rasters with Hann windows."""

import numpy as np
from numpy.typing import NDArray

from .._jit import kernel


def hann(half_width: float) -> NDArray[np.float32]:
    """Return the weights at 0, 1, ... spots of a Hann window that sums to one."""
    weights = np.cos(np.pi / 2 * np.arange(max(1, round(half_width))) / half_width) ** 2
    return (weights / (2 * weights.sum() - weights[0])).astype(np.float32)


@kernel
def blur(values: NDArray, weights: NDArray) -> NDArray:
    """Convolve (row, class, column) along rows and columns, keeping the spots whose window lies inside."""
    r, n_classes, width = len(weights) - 1, values.shape[1], values.shape[2]
    out = np.empty((len(values) - 2 * r, n_classes, width - 2 * r), np.float32)
    flat, line = values.reshape(-1), np.empty(n_classes * width, np.float32)
    for y in range(len(out)):
        _convolve(flat, (y + r) * len(line), len(line), weights, line)
        for c in range(n_classes):
            _convolve(line, c * width + r, 1, weights, out[y, c])
    return out


@kernel
def _convolve(values: NDArray, start: int, stride: int, weights: NDArray, out: NDArray) -> None:
    """Set ``out[x] = Σ_d weights[|d|] · values[start + x + d · stride]``, three distances to a pass."""
    r, zero = len(weights) - 1, np.float32(0)
    centre, w0 = values[start:], weights[0]
    for d1 in range(1, max(r, 1) + 1, 3):
        d2, d3 = d1 + 1, d1 + 2
        w1, w2, w3 = (
            weights[d1] if d1 <= r else zero,
            weights[d2] if d2 <= r else zero,
            weights[d3] if d3 <= r else zero,
        )
        s1, s2, s3 = min(d1, r) * stride, min(d2, r) * stride, min(d3, r) * stride
        a1, a2, a3 = values[start - s1 :], values[start - s2 :], values[start - s3 :]
        b1, b2, b3 = values[start + s1 :], values[start + s2 :], values[start + s3 :]
        if d1 == 1:
            for x in range(len(out)):
                out[x] = w0 * centre[x] + w1 * (a1[x] + b1[x]) + w2 * (a2[x] + b2[x]) + w3 * (a3[x] + b3[x])
        else:
            for x in range(len(out)):
                out[x] += w1 * (a1[x] + b1[x]) + w2 * (a2[x] + b2[x]) + w3 * (a3[x] + b3[x])
