"""The SVM's score of a sliding window: Σ_g log1p(TARGET_SUM · v_g / n) · slopes[g], for counts v with total n.

Row k of `levels` sums the slopes of the genes that have more than k molecules in the window. A molecule that enters or
leaves changes one row, and the score is a weighted sum of the rows. What a count has beyond the last level, or beyond a
whole number, is added gene by gene.
"""

from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from ._jit import kernel

TARGET_SUM = 1e5
LANES = 16
"""The columns of the slopes are padded to a multiple of this."""
_LEVELS = 6


@cache
def log_table() -> NDArray[np.float64]:
    """Return the normalised value of each small whole count (column) in a window of each small total (row)."""
    return np.log1p(TARGET_SUM * np.arange(128) / np.maximum(np.arange(1024), 1)[:, None])


@intrinsic
def _add_lanes(_context: Any, target: Any, at: Any, source: Any, start: Any, factor: Any) -> Any:
    """Do ``target.flat[at : at + LANES] += factor * source.flat[start : start + LANES]`` on float64, as one vector.

    A compiled loop spends longer on its checks for overlap and length than on so short a sum.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(ir.DoubleType(), LANES)

        def place(number: int) -> Any:
            data = context.make_array(signature.args[number])(context, builder, args[number]).data
            return builder.bitcast(builder.gep(data, [args[number + 1]]), vector.as_pointer())

        first = builder.insert_element(ir.Constant(vector, None), args[4], ir.IntType(32)(0))
        factors = builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(ir.IntType(32), LANES), None))
        product = builder.fmul(factors, builder.load(place(2), align=8))
        builder.store(builder.fadd(builder.load(place(0), align=8), product), place(0), align=8)
        return context.get_dummy_value()

    return types.void(target, types.int64, source, types.int64, types.float64), generate


@kernel
def _rise(logs: NDArray, total: float, lower: Any, upper: Any) -> float:
    """Return how much a gene's normalised value grows from a whole count to a higher count."""
    row, column = np.uint64(total), np.uint64(upper)
    if (row == total) & (column == upper) & (row < logs.shape[0]) & (column < logs.shape[1]):
        return logs[row, column] - logs[row, np.uint64(lower)]
    return np.log((total + TARGET_SUM * upper) / (total + TARGET_SUM * lower))


@kernel
def _events(
    starts: NDArray,
    columns: NDArray,
    genes: NDArray,
    counts: NDArray,
    width: int,
    y: int,
    x: int,
    n: int,
    half_widths: NDArray,
) -> tuple[NDArray, NDArray, NDArray]:
    """List by step the counts that enter (+) and leave (-) a window on its way from (y, x) over n spots and away."""
    radius = half_widths[0]
    cursor = np.zeros(n + 3, np.uint32)
    moved, changes = np.empty(0, np.uint32), np.empty(0, np.float32)
    for filling in (False, True):
        for dy in range(-radius, radius + 1):
            half, first = half_widths[abs(dy)], (y + dy) * width + x
            for i in range(np.uint32(starts[first - half]), np.uint32(starts[first + n + half])):
                enters, leaves = (
                    np.uint32(max(columns[i] - x - half, 0) + 1),
                    np.uint32(min(columns[i] - x + half + 1, n) + 1),
                )
                if filling:
                    a, b = cursor[enters], cursor[leaves]
                    moved[a], changes[a], cursor[enters] = genes[i], counts[i], a + 1
                    moved[b], changes[b], cursor[leaves] = genes[i], -counts[i], b + 1
                else:
                    cursor[enters + 1] += 1
                    cursor[leaves + 1] += 1
        if not filling:
            for step in range(n + 2):
                cursor[step + 1] += cursor[step]
            moved, changes = np.empty(cursor[-1], np.uint32), np.empty(cursor[-1], np.float32)
    return cursor, moved, changes


@kernel
def row_logits(
    starts: NDArray,
    columns: NDArray,
    genes: NDArray,
    counts: NDArray,
    width: int,
    y: int,
    wanted: NDArray,
    half_widths: NDArray,
    slopes: NDArray,
    offsets: NDArray,
    logs: NDArray,
) -> tuple[NDArray, NDArray]:
    """Return the logits (spot, window, column of `slopes`) at the `wanted` columns of a row, and which are not empty."""
    size, x, n = slopes.shape[1], wanted[0], wanted[-1] - wanted[0] + 1
    logits = np.zeros((len(wanted), len(half_widths), size), np.float32)
    filled = np.zeros((len(wanted), len(half_widths)), np.bool_)
    # The last row of the levels takes the changes that cross none, which is faster than a branch.
    in_window, levels, logit = np.zeros(len(slopes)), np.zeros((_LEVELS + 1, size)), np.empty(size)
    excess, place = np.empty(len(slopes), np.uint32), np.empty(len(slopes), np.uint32)
    n_excess = n_entries = 0

    for window in range(len(half_widths)):
        firsts, moved, changes = _events(starts, columns, genes, counts, width, y, x, n, half_widths[window])
        spot, total = 0, 0.0
        for step in range(n + 1):
            for event in range(firsts[step], firsts[step + 1]):
                gene, change = moved[event], np.float64(changes[event])
                old = in_window[gene]
                new = old + change
                new = new if new > 1e-9 * old else 0.0  # fractions may not cancel exactly
                in_window[gene] = new
                total += change
                sign = np.copysign(1.0, change)
                n_entries += np.int64(sign)
                before, after = min(np.int64(old), _LEVELS), min(np.int64(new), _LEVELS)
                level = min(before, after) if before != after else _LEVELS
                while True:
                    for lane in range(0, size, LANES):
                        _add_lanes(levels, level * size + lane, slopes, np.int64(gene) * size + lane, sign)
                    level += 1
                    if level >= max(before, after):
                        break
                if (new != after) != (old != before):
                    if new != after:
                        place[gene], excess[n_excess] = n_excess, gene
                        n_excess += 1
                    else:
                        n_excess -= 1
                        excess[place[gene]] = excess[n_excess]
                        place[excess[n_excess]] = place[gene]
            if step == n or x + step != wanted[spot]:
                continue
            if n_entries:
                filled[spot, window] = True
                for k in range(size):
                    logit[k] = offsets[k]
                for level in range(_LEVELS):
                    weight = _rise(logs, total, level, level + 1.0)
                    for lane in range(0, size, LANES):
                        _add_lanes(logit, lane, levels, level * size + lane, weight)
                for j in range(n_excess):
                    count = in_window[excess[j]]
                    weight = _rise(logs, total, min(np.int64(count), _LEVELS), count)
                    for lane in range(0, size, LANES):
                        _add_lanes(logit, lane, slopes, np.int64(excess[j]) * size + lane, weight)
                for k in range(size):
                    logits[spot, window, k] = logit[k]
            else:
                total = 0.0
            spot += 1
    return logits, filled
