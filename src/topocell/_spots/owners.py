"""Which of the pixels around a spot lends it its confidence matrix, so that borders are as fine as the spots."""

import numpy as np
from numpy.typing import NDArray

from .._jit import kernel
from .softmax import singles


def choose_owners(
    matrices: NDArray[np.float16], pixels: NDArray[np.bool_], spots: NDArray[np.bool_], grain: int, window: int
) -> NDArray[np.intp]:
    """Return the row of `matrices` for each set spot. Those are of the set `pixels`, which extend by one more.

    Of the likeliest types of its four nearest pixels, a spot takes the one that is likeliest when interpolated, and
    the matrix of the nearest pixel that has it.
    """
    bits = matrices[:, window].view(np.uint16)
    rows = np.where(pixels, np.cumsum(pixels).reshape(pixels.shape) - 1, -1)
    return _choose(bits, bits.argmax(axis=1), rows, spots, grain, singles())


@kernel
def _choose(bits: NDArray, likeliest: NDArray, rows: NDArray, spots: NDArray, grain: int, values: NDArray) -> NDArray:
    owners, n = np.empty(spots.size, np.intp), 0
    # For each row or column of spots: its own pixel, the next nearest, and the weight of that.
    length = max(spots.shape[0], spots.shape[1])
    own, other, far = np.empty(length, np.intp), np.empty(length, np.intp), np.empty(length)
    for i in range(length):
        offset = (i % grain + 0.5) / grain - 0.5
        own[i], other[i], far[i] = i // grain + 1, i // grain + (2 if offset > 0 else 0), abs(offset)
    for y in range(len(spots)):
        for x in range(spots.shape[1]):
            if not spots[y, x]:
                continue
            near = rows[own[y], own[x]], rows[own[y], other[x]], rows[other[y], own[x]], rows[other[y], other[x]]
            owners[n], best = near[0], -1.0
            first = likeliest[near[0]]
            if likeliest[near[1]] != first or likeliest[near[2]] != first or likeliest[near[3]] != first:
                weights = (1 - far[y]) * (1 - far[x]), (1 - far[y]) * far[x], far[y] * (1 - far[x]), far[y] * far[x]
                for row in near:
                    total = 0.0
                    for i in range(4):
                        total += (near[i] >= 0) * weights[i] * values[bits[near[i], likeliest[row]]]
                    if row >= 0 and total > best:
                        owners[n], best = row, total
            n += 1
    return owners[:n]
