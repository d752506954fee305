"""Sums of edges over Z/2, and union-find.

The column being reduced is a bitset. Finished columns lie end to end in one `pool` of row numbers.
"""

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros

from .jit import inner


@inner
def toggle(bits: np.ndarray, row: int) -> None:
    """Add one row to the column."""
    bits[row >> 6] ^= 1 << (row & 63)


@inner
def add(bits: np.ndarray, pool: np.ndarray, start: int, stop: int) -> None:
    """Add a stored column to the column."""
    for entry in range(start, stop):
        toggle(bits, pool[entry])


@inner
def pivot(bits: np.ndarray, at_most: int) -> int:
    """Return the column's last row, or -1 if it is empty."""
    for word in range(at_most >> 6, -1, -1):
        if bits[word]:
            return 64 * word + 63 - leading_zeros(bits[word])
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
