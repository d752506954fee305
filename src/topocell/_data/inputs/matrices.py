"""Finding the counts among the matrices of an AnnData."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray
from scipy.sparse import csr_matrix, eye, issparse, vstack

from ..._checks import check_key
from ..._log import logger
from .scales import Scale, scale_of, undo_log

X, RAW = "X", "raw"
_ENTRIES_PER_CHUNK = 2**20
_SAMPLED_RUNS, _ENTRIES_PER_RUN = 16, 2**12
_FEATURE_COLUMNS = ("feature_types", "feature_type", "modality")
_NOT_RNA = r"(?i)antibod|antigen|^adt$|^hto$|^prot(ein)?( expression)?$|crispr|multiplexing|peaks|^atac$"


@dataclass(frozen=True)
class Counts:
    """A matrix whose values, once any logarithm is undone, are proportional to counts."""

    matrix: Any
    var: pd.DataFrame
    name: str
    scale: Scale = Scale.COUNTS
    log_base: float | None = None
    rna: csr_matrix | None = None
    """Takes the matrix's columns to those of `var` without the features that are not RNA, if there are any."""

    def chunks(self) -> list[slice]:
        """Return runs of rows of about a million entries."""
        n_rows, size = self.matrix.shape[0], self._rows_holding(_ENTRIES_PER_CHUNK)
        return [slice(start, min(n_rows, start + size)) for start in range(0, n_rows, size)]

    def rows(self, rows: slice) -> csr_matrix:
        """Return some rows, which may share memory with the matrix."""
        chunk = _as_csr(self.matrix, rows)
        if len(chunk.data) and not (chunk.data.min() >= 0 and chunk.data.max() < np.inf):
            problem = "negative values" if (chunk.data < 0).any() else "NaN or infinite values, as after an outer join"
            raise ValueError(f"{self.name} has {problem}, so it cannot hold counts.")
        return self.linear(chunk)

    def linear(self, chunk: csr_matrix) -> csr_matrix:
        """Keep the RNA of some rows, and undo any logarithm."""
        chunk = undo_log(chunk if self.rna is None else chunk @ self.rna, self.log_base)
        return chunk.rint() if self.log_base and self.scale == Scale.COUNTS else chunk

    def sample(self) -> csr_matrix:
        """Return the finite values of some rows from all over the matrix, without the empty rows."""
        n_rows, size = self.matrix.shape[0], max(4, self._rows_holding(_ENTRIES_PER_RUN))
        starts = range(0, max(1, n_rows), max(size, n_rows // _SAMPLED_RUNS))
        runs = [self.linear(_as_csr(self.matrix, slice(start, min(n_rows, start + size)))) for start in starts]
        rows = vstack(runs, "csr").astype(float)
        rows.data[~np.isfinite(rows.data)] = 0
        rows.eliminate_zeros()
        return rows[np.diff(rows.indptr) > 0]

    def _rows_holding(self, entries: int) -> int:
        n_rows, n_columns = self.matrix.shape
        return max(1, entries * n_rows // max(1, self.matrix.nnz if issparse(self.matrix) else n_rows * n_columns))


class _Place(NamedTuple):
    """Where an AnnData keeps a matrix."""

    key: str
    name: str
    matrix: Any


def in_memory(frame: Any) -> pd.DataFrame:
    """Return `obs` or `var`, also of an AnnData that was opened lazily."""
    return frame if isinstance(frame, pd.DataFrame) else frame.to_memory()


def slide_counts(table: AnnData, layer: str | None, owner: str, *, whole: bool | None = None) -> Counts:
    """Return a matrix that shows how many molecules each row has. Whole counts come first, unless `whole` is false."""
    found, enough = [], Scale.FRACTIONS if whole is False else Scale.COUNTS
    for counts in _judged(table, _places(table, layer, "counts_layer", owner), layer is not None, drop=False):
        found.append(counts)
        if counts.scale <= enough and not counts.log_base:
            break
    best = min(found, key=lambda counts: (max(counts.scale, enough), bool(counts.log_base)))
    if best.scale > (Scale.COUNTS if whole else Scale.FRACTIONS):
        unclear = f" If it does hold counts, pass counts_layer={X!r}." * (found[0].scale == Scale.UNCLEAR)
        raise ValueError(
            f"{found[0].name} was normalised, logged or scaled, and no layer has the counts. How many molecules each "
            f"spot has is evidence, so keep them in a layer before normalising (counts_layer= names it).{unclear}"
        )
    if best is not found[0]:
        logger.info(f"Using the counts in {best.name} rather than {found[0].name} (counts_layer=).")
    return best


def reference_counts(adata: AnnData, layer: str | None) -> Counts:
    """Return the matrix with the most genes whose scale is known; of several, the one nearest to counts."""
    places = _places(adata, layer, "layer", "reference")
    raw = [place for place in places if place.matrix is None]
    others = [place for place in places if place.matrix is not None]
    if raw and not _old_names(adata).isin(adata.raw.var_names).mean() > 0.5:  # its names may be out of date
        tiers = [others, raw]
    else:  # after the selection of variable genes, only `raw` has the rest
        tiers = [raw, others] if raw and adata.raw.n_vars > 1.1 * adata.n_vars else [places]
    found: list[Counts] = []
    for tier in tiers:
        if any(counts.scale < Scale.UNCLEAR for counts in found):
            break
        for counts in _judged(adata, tier, layer is not None, drop=True):
            found.append(counts)
            if counts.scale < Scale.UNCLEAR and not counts.log_base:
                break
    best = min(found, key=lambda counts: (max(counts.scale, Scale.NORMALISED), bool(counts.log_base)))
    if best.scale == Scale.SCALED:
        raise ValueError(
            f"{best.name} holds scaled or negative values, from which counts cannot be recovered. "
            "Keep the counts in a layer or in reference.raw before scaling."
        )
    if best.scale == Scale.UNCLEAR:
        key = next(place.key for place in places if place.name == best.name)
        raise ValueError(
            f"{best.name} may hold logarithms, and there are no counts. If it does, set reference.uns['log1p'] = "
            f"{{'base': ...}}, with None for e. If its values are proportional to counts, pass layer={key!r}."
        )
    if best.log_base or (best.name != "reference.X" and layer is None):
        undone = ", and undoing its log1p" if best.log_base else ""
        logger.info(f"Using the {len(best.var):,} genes of {best.name}{undone} (layer= chooses another).")
    return best


def _places(adata: AnnData, layer: str | None, parameter: str, owner: str) -> list[_Place]:
    """List the matrices, the likeliest to hold counts first. That of `raw` stands as `None`."""
    layers = [name for name in adata.layers if name is not None]
    named = [name for name in layers if any(word in name.lower() for word in ("count", "raw", "umi"))]
    # RNA velocity's layers each hold only a part of the counts.
    others = [name for name in layers if name == layer or name not in ("spliced", "unspliced", "ambiguous")]
    others = [name for name in others if name not in named]

    def of_layers(names: list[str]) -> list[_Place]:
        return [_Place(name, f"{owner}.layers[{name!r}]", adata.layers[name]) for name in names]

    places = [_Place(X, f"{owner}.X", adata.X)] * (adata.X is not None) + of_layers(named)
    places += [_Place(RAW, f"{owner}.raw.X", None)] * (adata.raw is not None) + of_layers(others)
    if layer is not None:
        check_key(parameter, layer, [place.key for place in places], f"the matrices of {owner}")
        return of_layers([layer]) if layer in layers else [place for place in places if place.key == layer]
    if not places:
        raise ValueError(f"{owner} has no matrix: its X is None and it has no layer of counts.")
    return places


def _judged(adata: AnnData, places: list[_Place], chosen: bool, *, drop: bool) -> Iterator[Counts]:
    """Yield each matrix with its scale. Features that are not RNA are dropped, or else emptied."""
    logged = adata.uns.get("log1p")
    for key, name, matrix in places:
        matrix, var = (adata.raw.X, _raw_var(adata)) if matrix is None else (matrix, in_memory(adata.var))
        if getattr(matrix, "format", "csr") != "csr":  # rows cannot be read from it in chunks
            matrix = (matrix if issparse(matrix) else matrix.to_memory()).tocsr()
        counts = Counts(matrix, var, name)
        if not (rna := _is_rna(var)).all():
            if not rna.any():
                raise ValueError(f"{name} has no RNA, according to the feature_types of its var.")
            logger.info(f"Left out {np.count_nonzero(~rna):,} features of {name} that are not RNA, such as antibodies.")
            select = eye(len(var), format="csr", dtype=np.float32)[:, rna]
            counts = replace(counts, var=var[rna], rna=select) if drop else replace(counts, rna=select @ select.T)
        # scanpy's note of a logarithm does not say of which matrix.
        says_log = "log" in key.lower()
        base = (logged.get("base") or np.e) if logged is not None and (says_log or not chosen) else None
        scale, base = scale_of(counts.sample(), base, trusted=chosen and not says_log)
        if scale != Scale.COUNTS and key == X and "std" in var:
            scale = Scale.SCALED
        yield replace(counts, scale=scale, log_base=base)


def _is_rna(var: pd.DataFrame) -> NDArray[np.bool_]:
    kinds = var[[name for name in _FEATURE_COLUMNS if name in var]].astype(str)
    other = [kind for name in kinds for kind in kinds[name].dropna().unique() if re.search(_NOT_RNA, kind)]
    return ~kinds.isin(other).to_numpy(bool).any(axis=1)


def _old_names(adata: AnnData) -> pd.Index:
    """Return what `raw` calls the genes, which may have been renamed since: their names, or a column of `var`."""
    var = in_memory(adata.var)
    spellings = [var.index, *(pd.Index(var[name].astype(object)) for name in var if var[name].dtype.kind in "OUT")]
    return max(spellings, key=lambda names: names.unique().isin(adata.raw.var_names).sum())


def _raw_var(adata: AnnData) -> pd.DataFrame:
    """Return the genes of `raw` with the names and columns that they have been given since."""
    raw, old = in_memory(adata.raw.var), _old_names(adata)
    var = in_memory(adata.var)
    now = var.assign(_name=var.index).set_axis(old)[~old.duplicated()].reindex(raw.index)
    names = now.pop("_name").to_numpy(object)
    joined = raw.assign(**{str(name): now[name].array for name in now if name not in raw})
    if old.equals(var.index):
        return joined
    return joined.assign(raw_names=raw.index).set_axis(np.where(pd.isna(names), raw.index, names))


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
