"""Copying rows between arrays without the GIL."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from .._jit import kernel
from .softmax import singles


def copy_rows(source: NDArray, source_rows: NDArray[np.int64], target: NDArray, target_rows: NDArray[np.int64]) -> None:
    """Set ``target[target_rows] = source[source_rows]`` for contiguous arrays, with no temporary."""
    if len(source_rows):
        _copy_runs(
            source.reshape(-1).view(np.uint8),
            source_rows,
            target.reshape(-1).view(np.uint8),
            target_rows,
            source[0].nbytes,
        )


def copy_sparse_rows(source: csr_matrix, target: csr_matrix, target_rows: NDArray[np.int64]) -> None:
    """Copy each row into its place in a matrix whose `indptr` is already set."""
    _copy_entries(source.indptr, source.indices, source.data, target.indptr, target.indices, target.data, target_rows)


@kernel
def _copy_runs(source: NDArray, source_rows: NDArray, target: NDArray, target_rows: NDArray, size: int) -> None:
    first = 0
    for last in range(1, len(source_rows) + 1):
        if (
            last == len(source_rows)
            or source_rows[last] != source_rows[last - 1] + 1
            or target_rows[last] != target_rows[last - 1] + 1
        ):
            given, taken = source[source_rows[first] * size :], target[target_rows[first] * size :]
            for i in range((last - first) * size):
                taken[i] = given[i]
            first = last


@kernel
def _copy_entries(
    starts: NDArray,
    genes: NDArray,
    counts: NDArray,
    new_starts: NDArray,
    new_genes: NDArray,
    new_counts: NDArray,
    rows: NDArray,
) -> None:
    first = 0
    for last in range(1, len(rows) + 1):
        if last == len(rows) or rows[last] != rows[last - 1] + 1:
            given, taken = np.uint64(starts[first]), np.uint64(new_starts[rows[first]])
            for i in range(np.uint64(starts[last] - starts[first])):
                new_genes[taken + i], new_counts[taken + i] = genes[given + i], counts[given + i]
            first = last


def rows_to_planes(confidence: NDArray[np.float16], owners: NDArray, wanted: NDArray[np.bool_]) -> NDArray[np.float32]:
    """Return the wanted spots' matrices, ``confidence[owners]``, as an image (channel, row, column), zero elsewhere."""
    return _to_planes(confidence.reshape(len(confidence), -1).view(np.uint16), owners, wanted, singles())


@kernel
def _to_planes(values: NDArray, owners: NDArray, wanted: NDArray, values_of: NDArray) -> NDArray:
    planes = np.zeros((values.shape[1], *wanted.shape), np.float32)
    columns, first = np.empty(wanted.shape[1], np.uint32), 0
    for y in range(len(wanted)):
        n = 0
        for x in range(wanted.shape[1]):
            columns[n] = x
            n += wanted[y, x]
        own = owners[first : first + n]
        for channel in range(len(planes)):
            line = planes[channel, y]
            for i in range(n):
                line[columns[i]] = values_of[values[np.uint32(own[i]), channel]]
        first += n
    return planes
