"""Sums of edges over Z/2, and union-find.

The column being reduced is a bitset `bits[0]`, with a bit in `bits[1]` for each of its words that may be in use.
Finished columns lie end to end in one `pool` of row numbers.
"""

import numpy as np

from .._jit import inner, leading_zeros, nested


@nested
def empty_column(n_rows: int) -> np.ndarray:
    """Return a column to reduce in."""
    return np.zeros((2, n_rows // 64 + 1), np.int64)


@inner
def toggle(bits: np.ndarray, row: int) -> None:
    """Add one row to the column."""
    row = max(row, 0)  # tells the compiler that no index is negative
    bits[0, row >> 6] ^= 1 << (row & 63)
    bits[1, row >> 12] |= 1 << (row >> 6 & 63)


@inner
def add(bits: np.ndarray, pool: np.ndarray, start: int, stop: int) -> None:
    """Add a stored column to the column."""
    for entry in range(start, stop):
        toggle(bits, pool[entry])


@inner
def pivot(bits: np.ndarray, at_most: int) -> int:
    """Return the column's last row, or -1 if it is empty."""
    for block in range(at_most >> 12, -1, -1):
        while bits[1, block]:
            bit = 63 - leading_zeros(bits[1, block])
            word = 64 * block + bit
            if bits[0, word]:
                return 64 * word + 63 - leading_zeros(bits[0, word])
            bits[1, block] ^= 1 << bit
    return -1


@inner
def move_to_pool(bits: np.ndarray, last: int, pool: np.ndarray, end: int) -> int:
    """Empty the column, whose pivot is `last`, into the pool from `end` on, and return the new end."""
    while last >= 0:
        pool[end] = last
        end += 1
        toggle(bits, last)
        last = pivot(bits, last)
    return end


@inner
def find(parent: np.ndarray, point: int) -> int:
    """Return the root of a point's component, halving the path to it."""
    while parent[point] != point:
        parent[point] = parent[parent[point]]
        point = parent[point]
    return point


@inner
def join(parent: np.ndarray, u: int, v: int) -> int:
    """Merge two points' components under the elder root; return the younger root, or -1 if they were one."""
    u, v = find(parent, u), find(parent, v)
    parent[max(u, v)] = min(u, v)
    return max(u, v) if u != v else -1
