"""Scores to probabilities, written so that the compiler vectorises along a row of spots."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._jit import inner, kernel
from .lanes import LANES, larger, load, repeat, store

_F = np.float32


@inner
def exp_negative(x: Any) -> Any:
    """Return exp(x) in lanes, for x ≤ 0 within 3e-6, as the 32nd power of a short series."""
    x = larger(x, _F(-30)) * _F(1 / 32)
    value = _F(1) + x * (_F(1) + x * (_F(1 / 2) + x * (_F(1 / 6) + x * (_F(1 / 24) + x * _F(1 / 120)))))
    for _ in range(5):
        value = value * value
    return value


@kernel
def softmax_columns(scores: NDArray, weights: NDArray, out: NDArray) -> None:
    """Set ``out[:, x]`` to the softmax of ``scores[:, x]`` times ``weights[x]``. The scores are overwritten.

    They have at least `LANES` columns more than `out`.
    """
    (n, width), pitch = out.shape, scores.shape[1]
    for x in range(0, width, LANES):
        highest, sums = repeat(-np.inf), repeat(0)
        for t in range(n):
            highest = larger(highest, load(scores, t * pitch + x))
        for t in range(n):
            own = exp_negative(load(scores, t * pitch + x) - highest)
            store(scores, t * pitch + x, own)
            sums += own
        unit = load(weights, x) / sums
        for t in range(n):
            store(scores, t * pitch + x, load(scores, t * pitch + x) * unit)
    for t in range(n):
        for x in range(0, width, LANES):
            store(out, t * width + x, load(scores, t * pitch + x))


@kernel
def to_half_bits(probabilities: NDArray, out: NDArray) -> None:
    """Write the float16 bit patterns of float32 values in [0, 1]. Numba has no float16."""
    bits = probabilities.view(np.int32)
    for i in range(len(out)):
        normal = np.int32(bits[i] - (112 << 23) + 0xFFF + ((bits[i] >> 13) & 1)) >> 13
        tiny = np.int32(np.rint(probabilities[i] * _F(2**24)))
        out[i] = normal if bits[i] >= 113 << 23 else tiny


@cache
def singles() -> NDArray[np.float32]:
    """Return the value of each float16 bit pattern, which is faster to look up than to convert."""
    return np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)
