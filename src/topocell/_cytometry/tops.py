"""The topological score of Sardiu et al. (2021): TopS = Q ln(Q / E), with E = row sum × column sum / total."""

from typing import Any

import numpy as np

from .._jit import kernel

NEGATIVE_RULES = ("clip", "shift", "raise")
_BLOCK_VALUES = 2**15  # Blocks stay in the cache, and no temporary has the matrix's size.
_TILE_ROWS = 32


@kernel
def _take_signal(flat: np.ndarray, floor: np.ndarray, signal: np.ndarray, sums: np.ndarray) -> int:
    """Write the part of each value above the floor, add it to the column sums, and count the negative values.

    `sums` spans several rows, to fill the vector registers.
    """
    count, low = 0, floor[0]
    for start in range(0, len(flat), len(sums)):
        tile, out = flat[start : start + len(sums)], signal[start : start + len(sums)]
        negatives = np.int32(0)
        for i in range(len(tile)):
            value = tile[i]
            negatives = np.int32(negatives + (value < 0))
            above = max(value, low) - low + (value - value)  # NaN unless the value is finite, so the sums show it.
            out[i] = above
            sums[i] += above
        count += int(negatives)
    return count


@kernel
def _expect(row_sums: np.ndarray, shares: np.ndarray, expected: np.ndarray) -> None:
    """E = row sum × column share. NumPy broadcasts slowly along rows as short as a panel's."""
    for i in range(len(row_sums)):
        row_sum = row_sums[i]
        for j in range(len(shares)):
            expected[i, j] = row_sum * shares[j]


@kernel
def _divide(signal: np.ndarray, expected: np.ndarray) -> None:
    """Replace E with Q / E, or with 1 where Q is 0, which scores 0."""
    for i in range(len(signal)):
        ratio = signal[i] / expected[i]
        expected[i] = ratio if 0 < ratio < np.inf else 1


def _score(signal: np.ndarray, expected: np.ndarray) -> None:
    """Replace Q with Q ln(Q / E), using up E."""
    _divide(signal.reshape(-1), expected.reshape(-1))
    signal *= np.log(expected, out=expected)


def _check_negative(count: int, negative: str) -> None:
    if count and negative == "raise":
        raise ValueError(
            f"TopS is undefined for negative values, and the matrix has {count:,}. Pass negative='clip' to take them "
            "as no signal, or negative='shift' to subtract the minimum."
        )


def _shares(column_sums: np.ndarray) -> np.ndarray:
    total = column_sums.sum()
    if not np.isfinite(total):
        raise ValueError("TopS needs finite values, but the matrix holds NaN or infinity.")
    return column_sums / (total or 1)


def tops_dense(values: np.ndarray, out: np.ndarray, *, negative: str, rows: Any = None, columns: Any = None) -> int:
    """Score the table made of some rows and columns (default: all) into `out`, and count its negative values."""
    n = len(values) if rows is None else len(rows)
    width = values.shape[1] if columns is None else len(columns)
    step = max(1, _BLOCK_VALUES // width)

    blocks: list[Any] = [slice(i, i + step) if rows is None else rows[i : i + step] for i in range(0, n, step)]
    if columns is not None:
        blocks = [(block, columns) if rows is None else np.ix_(block, columns) for block in blocks]
    scattered = rows is not None or columns is not None  # Then out[block] is a copy, to be written back.

    floor = np.array([min(0, *(values[block].min() for block in blocks)) if negative == "shift" else 0], out.dtype)
    sums, n_negative = np.zeros(min(step, _TILE_ROWS) * width), 0
    for block in blocks:
        signal = np.ascontiguousarray(out[block])
        n_negative += _take_signal(np.ascontiguousarray(values[block], out.dtype).ravel(), floor, signal.ravel(), sums)
        if scattered:
            out[block] = signal
    _check_negative(n_negative, negative)

    shares = _shares(sums.reshape(-1, width).sum(axis=0)).astype(out.dtype)
    ones, expected = np.ones(width, out.dtype), np.empty((min(step, n), width), out.dtype)
    for block in blocks:
        signal = np.ascontiguousarray(out[block])
        _expect(signal @ ones, shares, expected)
        _score(signal, expected[: len(signal)])
        if scattered:
            out[block] = signal
    return n_negative


def tops_sparse(values: Any, groups: np.ndarray, dtype: Any, *, negative: str) -> tuple[Any, int]:
    """Score each group of rows of a sparse table, and count the negative values. Zeros stay implicit."""
    out = values.tocsr().astype(dtype)
    out.sum_duplicates()
    if negative == "shift" and out.data.min(initial=0) < 0:
        raise ValueError("negative='shift' would fill every zero of a sparse matrix. Pass a dense one, or use 'clip'.")
    n, width = out.shape
    step = max(1, _BLOCK_VALUES * n // max(out.nnz, 1))
    spans = [(start, min(start + step, n)) for start in range(0, n, step)]
    row_sums, column_sums, n_negative = np.zeros(n), np.zeros((groups.max() + 1, width)), 0

    def entries(start: int, stop: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        span = slice(out.indptr[start], out.indptr[stop])
        return (
            out.data[span],
            np.repeat(np.arange(start, stop), np.diff(out.indptr[start : stop + 1])),
            out.indices[span],
        )

    for start, stop in spans:
        data, row, column = entries(start, stop)
        n_negative += _take_signal(data, np.zeros(1, dtype), data, np.zeros(_TILE_ROWS))
        row_sums[start:stop] = np.bincount(row - start, data, stop - start)
        np.add.at(column_sums.reshape(-1), groups[row] * width + column, data.astype(np.float64))
    _check_negative(n_negative, negative)
    shares = np.array([_shares(sums) for sums in column_sums])
    for start, stop in spans:
        data, row, column = entries(start, stop)
        _score(data, (row_sums[row] * shares[groups[row], column]).astype(dtype))
    out.eliminate_zeros()
    return (out.tocsc() if values.format == "csc" else out), n_negative
