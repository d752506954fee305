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
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from .._jit import kernel
from .lanes import LANES

TARGET_SUM = 1e5
_LEVELS = 6


@cache
def log_table() -> NDArray[np.float64]:
    """Return the normalised value of each small whole count (column) in a window of each small total (row)."""
    return np.log1p(TARGET_SUM * np.arange(128) / np.maximum(np.arange(1024), 1)[:, None])


_intrinsic: Any = intrinsic  # its annotation counts the typing context as an argument


@_intrinsic
def _add_rows(_context: Any, target: Any, at: Any, source: Any, starts: Any, factors: Any, n: Any, lane: Any) -> Any:
    """Add ``factors[i] * source.flat[starts[i] + lane :][:LANES]`` for i < n to ``target.flat[at + lane :][:LANES]``.

    The source is int32; the target and factors are both int32 or both float32. The sum stays in registers.
    A compiled loop would keep it in memory, and check for overlap on every short row.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        index = ir.IntType(32)
        whole, vector = ir.VectorType(index, LANES), ir.VectorType(context.get_data_type(target.dtype), LANES)

        def element(number: int, offset: Any) -> Any:
            array = context.make_array(signature.args[number])(context, builder, args[number])
            return builder.gep(array.data, [offset])

        def lanes(number: int, offset: Any, kind: Any) -> Any:
            return builder.bitcast(element(number, builder.add(offset, args[6])), kind.as_pointer())

        total = cgutils.alloca_once_value(builder, builder.load(lanes(0, args[1], vector), align=4))
        with cgutils.for_range(builder, args[5]) as loop:
            row = builder.load(lanes(2, builder.load(element(3, loop.index)), whole), align=4)
            factor = builder.insert_element(ir.Constant(vector, None), builder.load(element(4, loop.index)), index(0))
            factor = builder.shuffle_vector(factor, factor, ir.Constant(whole, None))
            if vector == whole:
                builder.store(builder.add(builder.load(total), builder.mul(factor, row)), total)
            else:
                product = builder.fmul(factor, builder.sitofp(row, vector))
                builder.store(builder.fadd(builder.load(total), product), total)
        builder.store(builder.load(total), lanes(0, args[1], vector), align=4)
        return context.get_dummy_value()

    return types.void(target, types.int64, source, starts, factors, types.int64, types.int64), generate


@kernel
def _rise(total: float, lower: Any, upper: float) -> float:
    """Return how much a gene's normalised value grows from one count to another."""
    return np.log((total + TARGET_SUM * upper) / (total + TARGET_SUM * lower))


@kernel
def _toggle(members: NDArray, n: int, member: Any) -> int:
    """Add to or remove from a sorted list, whose order then does not depend on the window's path. Return its length."""
    place = 0
    while place < n and members[place] < member:
        place += 1
    if place < n and members[place] == member:
        for i in range(place, n - 1):
            members[i] = members[i + 1]
        return n - 1
    for i in range(n, place, -1):
        members[i] = members[i - 1]
    members[place] = member
    return n + 1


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
    """List by step the counts that enter (+) and leave (-) a window on its way from (y, x) over n spots."""
    radius = half_widths[0]
    cursor, size = np.zeros(n + 2, np.int32), 0
    later = cursor[2:]
    for dy in range(-radius, radius + 1):
        half, first = half_widths[abs(dy)], (y + dy) * width + x
        entered, left, before = starts[first + half + 1 :], starts[first - half :], starts[first - half]
        for step in range(n):
            later[step] += entered[step] + left[step] - 2 * before
        size += 2 * (entered[n - 1] - before)
    moved, changes = np.empty(size, np.uint32), np.empty(size, np.float32)
    for dy in range(-radius, radius + 1):
        half, first = half_widths[abs(dy)], (y + dy) * width + x
        for i in range(np.uint32(starts[first - half]), np.uint32(starts[first + n + half])):
            enters, leaves = (
                np.uint32(max(columns[i] - x - half, 0) + 1),
                np.uint32(min(columns[i] - x + half + 1, n) + 1),
            )
            a, b = np.uint32(cursor[enters]), np.uint32(cursor[leaves])
            moved[a], changes[a], cursor[enters] = genes[i], counts[i], a + 1
            moved[b], changes[b], cursor[leaves] = genes[i], -counts[i], b + 1
    return cursor, moved, changes


@kernel
def row_scores(
    starts: NDArray,
    columns: NDArray,
    genes: NDArray,
    counts: NDArray,
    whole: bool,
    width: int,
    y: int,
    wanted: NDArray,
    half_widths: NDArray,
    slopes: NDArray,
    logs: NDArray,
) -> tuple[NDArray, NDArray]:
    """Return the scores (spot, window, column of `slopes`) at a row's `wanted` columns, and which are not empty.

    The slopes are integers, so that their sums are exact and a window cannot drift as it slides. `whole` tells
    that all counts are whole numbers.
    """
    size, x, n = slopes.shape[1], wanted[0], wanted[-1] - wanted[0] + 1
    scores = np.zeros((len(wanted), len(half_widths), size), np.float32)
    filled = np.zeros((len(wanted), len(half_widths)), np.bool_)
    in_window, levels = np.zeros(len(slopes)), np.zeros((_LEVELS, size), np.int32)
    level_rows, weights = np.arange(_LEVELS) * size, np.empty(len(slopes) + _LEVELS, np.float32)
    excess, excess_rows = np.empty(len(slopes), np.uint32), np.empty(len(slopes), np.int64)
    one_row, one_sign = np.empty(1, np.int64), np.empty(1, np.int32)

    for window in range(len(half_widths)):
        firsts, moved, changes = _events(starts, columns, genes, counts, width, y, x, n, half_widths[window])
        rows, signs, higher = (
            np.empty(len(moved), np.int64),
            np.empty(len(moved), np.int32),
            np.empty(len(moved), np.int64),
        )
        spot, total, n_excess, n_entries = 0, 0.0, 0, 0
        in_window[:], levels[:] = 0, 0
        for step in range(n):
            # Events are listed without branches: those that cross the first level, and those that cross a higher one.
            n_first = n_higher = np.uint64(0)
            for event in range(np.uint32(firsts[step]), np.uint32(firsts[step + 1])):
                gene, change = moved[event], np.float64(changes[event])
                old = in_window[gene]
                new, sign = old + change, 2 * int(change > 0) - 1
                total += change
                n_entries += sign
                if whole and abs(change) == 1:
                    low = int(0.5 * (old + new))
                    high, crosses_higher, toggles = low + 1, (low > 0) & (low < _LEVELS), low == _LEVELS
                else:
                    new = new if new > 1e-9 * old else 0.0  # fractions may not cancel exactly
                    before, after = min(int(old), _LEVELS), min(int(new), _LEVELS)
                    low, high = min(before, after), max(before, after)
                    crosses_higher, toggles = high > max(low, 1), (new != after) != (old != before)
                in_window[gene] = new
                rows[n_first], signs[n_first] = np.int64(gene) * size, sign
                n_first += np.uint64((low == 0) & (high > 0))
                higher[n_higher] = (np.int64(event) << 16) + (low << 8) + high
                n_higher += np.uint64(crosses_higher)
                if toggles:
                    n_excess = _toggle(excess, n_excess, gene)
            for lane in range(0, size, LANES):
                _add_rows(levels, 0, slopes, rows, signs, n_first, lane)
            for j in range(n_higher):
                listed, low, high = np.uint32(higher[j] >> 16), higher[j] >> 8 & 255, higher[j] & 255
                one_row[0], one_sign[0] = np.int64(moved[listed]) * size, 2 * (changes[listed] > 0) - 1
                for level in range(max(low, 1), high):
                    for lane in range(0, size, LANES):
                        _add_rows(levels, np.int64(level) * size, slopes, one_row, one_sign, 1, lane)

            if x + step != wanted[spot]:
                continue
            if n_entries:
                filled[spot, window] = True
                row = np.uint64(total)
                tabled = row == total and row < logs.shape[0]
                for level in range(_LEVELS):
                    weights[level] = (
                        logs[row, level + 1] - logs[row, level] if tabled else _rise(total, level, level + 1.0)
                    )
                at = (spot * len(half_widths) + window) * size
                for lane in range(0, size, LANES):
                    _add_rows(scores, at, levels, level_rows, weights, _LEVELS, lane)
                for j in range(n_excess):
                    count, excess_rows[j] = in_window[excess[j]], np.int64(excess[j]) * size
                    if tabled and count == np.uint64(count) and count < logs.shape[1]:
                        weights[j] = logs[row, np.uint64(count)] - logs[row, _LEVELS]
                    else:
                        weights[j] = _rise(total, min(np.int64(count), _LEVELS), count)
                for lane in range(0, size, LANES):
                    _add_rows(scores, at, slopes, excess_rows, weights, n_excess, lane)
            else:
                total = 0.0
            spot += 1
    return scores, filled
