"""Finding the counts among the matrices of an AnnData."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.sparse import csr_matrix, issparse

from ..._checks import check_key
from ..._log import logger

_SAMPLED_ROWS = 64
_ENTRIES_PER_CHUNK = 2**20
_LARGEST_LOG = 20
_COUNTS, _LINEAR, _LOG, _SCALED = range(4)


@dataclass(frozen=True)
class Counts:
    """A matrix whose values, once any logarithm is undone, are proportional to counts."""

    matrix: Any
    var: pd.DataFrame
    name: str
    log_base: float | None = None
    whole: bool = False
    """Whether they are the counts themselves."""

    def chunks(self) -> list[slice]:
        """Return runs of rows of a few million entries."""
        n_rows, n_columns = self.matrix.shape
        entries = self.matrix.nnz if issparse(self.matrix) else n_rows * n_columns
        size = max(1, _ENTRIES_PER_CHUNK * n_rows // max(1, entries))
        return [slice(start, min(n_rows, start + size)) for start in range(0, n_rows, size)]

    def rows(self, rows: slice) -> csr_matrix:
        """Return some rows, which may share memory with the matrix."""
        chunk = _as_csr(self.matrix, rows)
        if len(chunk.data) and not (chunk.data.min() >= 0 and chunk.data.max() < np.inf):
            problem = "negative" if (chunk.data < 0).any() else "NaN or infinite"
            raise ValueError(f"{self.name} has {problem} values, so it cannot hold counts.")
        return self.linear(chunk)

    def linear(self, chunk: csr_matrix) -> csr_matrix:
        """Undo any logarithm in some of the rows."""
        if self.log_base is None:
            return chunk
        return csr_matrix((np.expm1(chunk.data * np.log(self.log_base)), chunk.indices, chunk.indptr), chunk.shape)


def find_counts(adata: AnnData, layer: str | None, owner: str, *, whole: bool = False) -> Counts:
    """Return the first matrix that holds counts, or else the one nearest to them, looking in `X` first.

    Without `whole`, counts that were only rescaled will do.
    """
    logged = adata.uns.get("log1p")
    best: tuple[int, Counts] | None = None
    for name, matrix, var in _candidates(adata, layer, owner):
        if getattr(matrix, "format", "csr") != "csr":  # rows cannot be read from it in chunks
            matrix = (matrix if issparse(matrix) else matrix.to_memory()).tocsr()
        kind, base = _kind(matrix, logged is not None, scaled="std" in var and name == f"{owner}.X")
        if kind == _LOG:
            base = base or (logged or {}).get("base") or np.e
        if best is None or kind < best[0]:
            best = kind, Counts(matrix, var, name, base, kind == _COUNTS)
        if kind <= (_COUNTS if whole else _LINEAR):
            break
    if best is None:
        raise ValueError(f"{owner} has no matrix: its X is None and it has no layer of counts.")
    kind, counts = best
    if kind == _SCALED:
        raise ValueError(
            f"{counts.name} holds scaled or negative values, from which counts cannot be recovered. "
            f"Keep the counts in a layer or in {owner}.raw before scaling."
        )
    if kind == _LOG:
        logger.info(f"{counts.name} is log-normalised and there are no counts: undoing log1p.")
    elif counts.name != f"{owner}.X" and layer is None:
        logger.info(f"Using the counts in {counts.name}, since {owner}.X holds none.")
    return counts


def _candidates(adata: AnnData, layer: str | None, owner: str) -> Iterator[tuple[str, Any, pd.DataFrame]]:
    layers = [name for name in adata.layers if name is not None]
    if layer is not None:
        check_key("layer", layer, layers, f"{owner}.layers")
        yield f"{owner}.layers[{layer!r}]", adata.layers[layer], adata.var
        return
    if adata.X is not None:
        yield f"{owner}.X", adata.X, adata.var
    named = [name for name in layers if any(word in name.lower() for word in ("count", "raw", "umi"))]
    yield from ((f"{owner}.layers[{name!r}]", adata.layers[name], adata.var) for name in named)
    if adata.raw is not None:
        yield f"{owner}.raw.X", adata.raw.X, adata.raw.var
    # RNA velocity's layers each hold only a part of the counts.
    others = [name for name in layers if name not in (*named, "spliced", "unspliced", "ambiguous")]
    yield from ((f"{owner}.layers[{name!r}]", adata.layers[name], adata.var) for name in others)


def _as_csr(matrix: Any, rows: slice) -> csr_matrix:
    if issparse(matrix):
        first, last = matrix.indptr[rows.start], matrix.indptr[rows.stop]
        view = csr_matrix((rows.stop - rows.start, matrix.shape[1]), dtype=matrix.dtype)
        # Set directly, because SciPy's slicing and constructor both copy.
        view.data, view.indices = matrix.data[first:last], matrix.indices[first:last]
        view.indptr = matrix.indptr[rows.start : rows.stop + 1] - first
        return view
    chunk = matrix[rows]
    chunk = chunk.compute() if hasattr(chunk, "compute") else chunk
    return csr_matrix(chunk if issparse(chunk) else np.asarray(chunk, np.float32))


def _kind(matrix: Any, logged: bool, scaled: bool) -> tuple[int, float | None]:
    """Tell from some rows what was done to the counts, and the base of a logarithm if it shows."""
    if matrix.dtype.kind in "ub":
        return _COUNTS, None
    picked = np.unique(np.linspace(0, matrix.shape[0] - 1, min(_SAMPLED_ROWS, matrix.shape[0])).astype(int))
    sample = (_as_csr(matrix, slice(row, row + 1)).data.astype(float) for row in picked)
    rows = [row for row in (row[np.isfinite(row) & (row != 0)] for row in sample) if len(row)]
    values = np.concatenate([np.empty(0), *rows])
    if (values == np.rint(values)).all():
        return _COUNTS, None
    if values.min() < 0 or scaled:
        return _SCALED, None
    if values.max() > _LARGEST_LOG or _rescaled_counts(rows):
        return _LINEAR, None
    for base in (np.e, 2, 10):
        if _rescaled_counts([np.expm1(row * np.log(base)) for row in rows]):
            return _LOG, base
    # Fractional counts are mostly small with a long tail, whereas logarithms have none.
    return (_LOG if logged or values.max() < 6 * np.median(values) else _LINEAR), None


def _rescaled_counts(rows: list[np.ndarray]) -> bool:
    """Tell whether the rows all have one total, or are whole multiples of their least value."""
    totals = np.array([row.sum() for row in rows])
    if len(rows) > 2 and np.ptp(totals) < 1e-3 * totals.mean():
        return True
    multiples = np.concatenate([row[row > row.min()] / row.min() for row in rows])
    return len(multiples) > 0 and (np.abs(multiples - np.rint(multiples)) < 2e-3).mean() > 0.8
