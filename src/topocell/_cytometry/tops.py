"""The topological score of Sardiu et al. (2021): TopS = Q ln(Q / E), with E = row sum × column sum / total."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import njit

NEGATIVE_RULES = ("clip", "shift", "raise")
_BLOCK_VALUES = 2**15  # Blocks stay in the cache, and no temporary has the matrix's size.
_TILE_ROWS = 32


@njit(cache=True, nogil=True)
def _add_signal(flat: np.ndarray, floor: np.ndarray, sums: np.ndarray) -> int:
    """Add the signal to `sums`, which spans several rows to fill the vector registers, and count the negatives."""
    count, low = 0, floor[0]
    for start in range(0, len(flat), len(sums)):
        tile = flat[start : start + len(sums)]
        for i in range(len(tile)):
            count += tile[i] < 0
            sums[i] += (low if tile[i] < low else tile[i]) - low  # Keeps NaN, so that the sums show it.
    return count


@njit(cache=True, nogil=True, error_model="numpy")
def _divide(signal: np.ndarray, expected: np.ndarray) -> None:
    """Replace E with Q / E, or with 1 where Q is 0, which scores 0."""
    for i in range(len(signal)):
        ratio = signal[i] / expected[i]
        expected[i] = ratio if 0 < ratio < np.inf else 1


def _score(signal: np.ndarray, expected: np.ndarray) -> None:
    """Replace E with Q ln(Q / E)."""
    _divide(signal.reshape(-1), expected.reshape(-1))
    np.log(expected, out=expected)
    expected *= signal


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

    def blocks() -> Iterator[tuple[Any, np.ndarray]]:
        for start in range(0, n, step):
            where: Any = slice(start, start + step) if rows is None else rows[start : start + step]
            if columns is not None:
                where = (where, columns) if rows is None else np.ix_(where, columns)
            yield where, np.ascontiguousarray(values[where], out.dtype)

    floor = np.array([min(0, *(block.min() for _, block in blocks())) if negative == "shift" else 0], out.dtype)
    sums = np.zeros(min(step, _TILE_ROWS) * width)
    n_negative = sum(_add_signal(block.reshape(-1), floor, sums) for _, block in blocks())
    _check_negative(n_negative, negative)
    shares = _shares(sums.reshape(-1, width).sum(axis=0)).astype(out.dtype)
    # E = Q @ (each row the column shares), since every column of the product sums a row of Q.
    spreading = np.tile(shares, (width, 1)) if width <= 64 else None
    zeros = np.zeros((min(step, n), width), out.dtype)
    for where, block in blocks():
        if n_negative:
            block = block - floor[0] if negative == "shift" else np.maximum(block, zeros[: len(block)])
        in_place = isinstance(where, slice)
        expected = out[where] if in_place else np.empty_like(block)
        if spreading is None:
            np.outer(block.sum(axis=1), shares, out=expected)
        else:
            np.matmul(block, spreading, out=expected)
        _score(block, expected)
        if not in_place:
            out[where] = expected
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
        n_negative += int(np.count_nonzero(data < 0))
        np.maximum(data, 0, out=data)
        row_sums[start:stop] = np.bincount(row - start, data, stop - start)
        np.add.at(column_sums.reshape(-1), groups[row] * width + column, data.astype(np.float64))
    _check_negative(n_negative, negative)
    shares = np.array([_shares(sums) for sums in column_sums])
    for start, stop in spans:
        data, row, column = entries(start, stop)
        expected = (row_sums[row] * shares[groups[row], column]).astype(dtype)
        _score(data, expected)
        data[:] = expected
    out.eliminate_zeros()
    return (out.tocsc() if values.format == "csc" else out), n_negative
