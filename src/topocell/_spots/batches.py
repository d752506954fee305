"""Batches of molecules, each sorted by position once so that any rectangle can be read without a scan.

The cells of a batch are cut at quantiles of its own coordinates. They need no spot size, so one pass over the input
serves both the choice of the grid and the tiles, and a stray molecule cannot stretch them.
"""

import mmap
import uuid
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .._jit import kernel

MOLECULE = np.dtype([("x", "f8"), ("y", "f8"), ("gene", "i4"), ("count", "f4")])
SAMPLE_SIZE = 4096
_ROWS_PER_CELL = 256
_ODD = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Batch:
    """Molecules sorted into cells, in memory or in a file."""

    source: NDArray[np.void] | Path
    x_edges: NDArray[np.float64]
    y_edges: NDArray[np.float64]
    starts: NDArray[np.int32]
    """Where each cell's rows begin, row of cells by row of cells."""
    bounds: tuple[float, float, float, float]
    """The least and greatest y, then x."""
    sample: NDArray[np.float64]
    """Rows (draw, x, y) of the molecules whose draw, a hash of the position in [0, 1), is smallest."""
    gene_totals: NDArray[np.float64]
    gene_checksums: NDArray[np.uint64]
    """For each gene, a sum of hashes of its rows, which no order or split of the rows changes."""
    gene_numbers: NDArray[np.int32]
    """The slide's number for each of this batch's gene codes."""

    def __len__(self) -> int:
        return int(self.starts[-1])

    def rows(self) -> NDArray[np.void]:
        """Return the molecules. A file stays mapped only as long as the array lives."""
        if not isinstance(self.source, Path):
            return self.source
        with self.source.open("rb", buffering=0) as file:
            return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), MOLECULE)

    def runs(self, y_min: float, y_max: float, x_min: float, x_max: float) -> NDArray[np.int64]:
        """Return the (start, stop) of runs of rows that hold every molecule of a rectangle, and a few more."""
        if y_max < self.bounds[0] or y_min > self.bounds[1] or x_max < self.bounds[2] or x_min > self.bounds[3]:
            return np.empty((0, 2), np.int64)
        return _runs(self.y_edges, self.x_edges, self.starts, y_min, y_max, x_min, x_max)

    def bare(self) -> "Batch":
        """Drop the summaries, which tiles do not need and workers would have to be sent."""
        return replace(self, sample=np.empty((0, 3)), gene_totals=np.empty(0), gene_checksums=np.empty(0, np.uint64))

    def spilled(self, folder: Path) -> "Batch":
        """Move the molecules to a new file in `folder`."""
        path = folder / f"{uuid.uuid4().hex}.molecules"
        path.write_bytes(self.rows().view(np.uint8).data)
        return replace(self, source=path)


def sort_batch(x: NDArray, y: NDArray, gene: NDArray, count: NDArray, n_genes: int) -> Batch:
    """Sort at least one molecule, with finite coordinates and gene codes below `n_genes`, into cells."""
    x, y = _readable(x, np.float64), _readable(y, np.float64)
    side = 2 ** max(0, round(np.log2(len(x) / _ROWS_PER_CELL) / 2))
    step = max(1, len(x) // (64 * side))
    x_edges, y_edges = (_quantile_edges(values[::step], side) for values in (x, y))
    rows = np.empty(len(x), MOLECULE)
    starts = _sort(x, y, _readable(gene, np.int32), _readable(count, np.float32), x_edges, y_edges, rows)
    totals, checksums, draws = np.zeros(n_genes), np.zeros(n_genes, np.uint64), np.empty(len(x), np.float32)
    bounds = _summarise(rows, rows.view(np.uint64), totals, checksums, draws)
    drawn = np.flatnonzero(draws < 2 * SAMPLE_SIZE / len(x))
    sample = np.column_stack([draws[drawn], rows["x"][drawn], rows["y"][drawn]])
    rows.flags.writeable = False  # as a mapped file is, so that both use one compiled kernel
    return Batch(rows, x_edges, y_edges, starts, bounds, sample, totals, checksums, np.arange(n_genes, dtype=np.int32))


def _readable(values: NDArray, dtype: type) -> NDArray:
    """Return the one array type that the kernel is compiled for."""
    view: NDArray = np.ascontiguousarray(values, dtype).view()
    view.flags.writeable = False
    return view


def _quantile_edges(values: NDArray[np.float64], n_cells: int) -> NDArray[np.float64]:
    edges = np.sort(values)[np.arange(n_cells) * len(values) // n_cells]
    edges[0] = -np.inf
    return edges


@kernel
def _cell(edges: NDArray, value: float) -> int:
    """Return the last of a power-of-two number of edges that is at most `value`."""
    cell = np.uint64(0)
    step = np.uint64(len(edges) >> 1)
    while step:
        cell += step * np.uint64(edges[cell + step] <= value)
        step >>= np.uint64(1)
    return np.int64(cell)  # type: ignore[return-value]


@kernel
def _sort(
    x: NDArray, y: NDArray, gene: NDArray, count: NDArray, x_edges: NDArray, y_edges: NDArray, rows: NDArray
) -> NDArray:
    cells = np.empty(len(x), np.uint32)
    cursor = np.zeros(len(x_edges) * len(y_edges) + 2, np.int32)
    for i in range(len(x)):
        cells[i] = _cell(y_edges, y[i]) * len(x_edges) + _cell(x_edges, x[i])
        cursor[cells[i] + 2] += 1
    for cell in range(2, len(cursor)):
        cursor[cell] += cursor[cell - 1]
    for i in range(len(x)):
        row = rows[cursor[cells[i] + 1]]
        cursor[cells[i] + 1] += 1
        row["x"], row["y"], row["gene"], row["count"] = x[i], y[i], gene[i], count[i]
    return cursor[:-1]


@kernel
def scramble(value: np.uint64) -> np.uint64:
    """Hash an integer."""
    value = (value ^ (value >> np.uint64(32))) * _ODD
    value = (value ^ (value >> np.uint64(29))) * _ODD
    return value ^ (value >> np.uint64(32))


@kernel
def _summarise(
    rows: NDArray, words: NDArray, totals: NDArray, checksums: NDArray, draws: NDArray
) -> tuple[float, float, float, float]:
    y_min = x_min = np.inf
    y_max = x_max = -np.inf
    for i in range(len(rows)):
        row = rows[i]
        y_min, y_max = min(y_min, row["y"]), max(y_max, row["y"])
        x_min, x_max = min(x_min, row["x"]), max(x_max, row["x"])
        place = scramble(scramble(words[3 * i] + _ODD) + words[3 * i + 1])
        draws[i] = np.int64(place >> np.uint64(40)) / 2**24
        totals[row["gene"]] += row["count"]
        checksums[row["gene"]] += place * np.uint64(row["count"] * 65536.0)
    return y_min, y_max, x_min, x_max


@kernel
def _runs(
    y_edges: NDArray, x_edges: NDArray, starts: NDArray, y_min: float, y_max: float, x_min: float, x_max: float
) -> NDArray:
    top, left, right = _cell(y_edges, y_min), _cell(x_edges, x_min), _cell(x_edges, x_max)
    runs = np.empty((_cell(y_edges, y_max) - top + 1, 2), np.int64)
    for i in range(len(runs)):
        runs[i, 0] = starts[(top + i) * len(x_edges) + left]
        runs[i, 1] = starts[(top + i) * len(x_edges) + right + 1]
    return runs
