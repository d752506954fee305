"""Sums over rasters with Hann windows."""

import numpy as np
from numpy.typing import NDArray

from .._jit import kernel


def hann(radius: int, grain: int = 1) -> NDArray[np.float32]:
    """Return the weights at 0, `grain`, ... up to `radius` spots of a window that falls from one towards zero."""
    return (np.cos(np.pi / 2 * np.arange(0, radius + 1, grain) / (radius + (grain + 1) / 2)) ** 2).astype(np.float32)


def blur(values: NDArray, weights: NDArray, shape: tuple[int, int]) -> NDArray:
    """Convolve (row, class, column) along rows and columns, for the middle spots. Their windows must lie inside."""
    # NumPy asks for huge pages, which are several times cheaper to fill than numba's.
    out = np.empty((shape[0], values.shape[1], shape[1]), np.float32)
    _blur(values, weights, out)
    return out


@kernel
def _blur(values: NDArray, weights: NDArray, out: NDArray) -> None:
    pad, n_classes, width = (len(values) - len(out)) // 2, values.shape[1], values.shape[2]
    flat, r = values.reshape(-1), len(weights) - 1
    line = np.empty(out.shape[2] + 2 * r, np.float32)
    for c in range(n_classes):
        for y in range(len(out)):
            _convolve(flat, ((y + pad) * n_classes + c) * width + pad - r, n_classes * width, weights, line)
            _convolve(line, r, 1, weights, out[y, c])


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
