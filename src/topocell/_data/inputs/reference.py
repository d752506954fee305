"""Reading a reference: an annotated AnnData, or a table of mean profiles."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray
from scipy.sparse import csr_matrix, vstack

from ..._checks import check_key, examples
from ..._colors import UNASSIGNED
from ..._log import logger
from ..._parallel import thread_map
from ..._spots.profiles import sum_cells
from ..columns import as_labels, label_text
from .genes import NAMES, Identifiers, as_text, identifiers_of
from .matrices import Counts, in_memory, reference_counts
from .scales import Scale, scale_of_profiles
from .unmeasured import check_measured

MAX_TYPES = 1000
# How many cells a table of mean profiles is taken to rest on.
_CELLS_BEHIND_A_MEAN = 10
_ABOUT_GENES = re.compile(
    r"(?i)entrez.*|(gene|transcript|exon|tx|hgnc|ncbi)[ _.]?(id|length|size|start|end)|length|(start|end)_position"
    r"|chrom(osome)?(_name)?|gc[ _.]content|n_cells|highly_variable.*"
    r"|(mean|average|total|sum)s?([ _.](counts|expression))?|(variance|dispersion)s?(_norm)?"
)


@dataclass(frozen=True)
class Reference:
    """Cell types and their expression."""

    cell_types: list[str]
    identifiers: Identifiers
    means: NDArray[np.float32]
    """Types × genes, each row on any scale."""
    detections: NDArray[np.float32]
    """Types × genes: the cells in which a gene was seen."""
    errors: NDArray[np.float32]
    """The variance of each of the means, as far as the cells behind it tell."""
    broader: dict[str, NDArray[np.bool_]]
    """The types in each of the user's broader types."""
    cells: Counts | None = None
    types: NDArray[np.int32] | None = None
    """Each cell's type, or -1."""

    def cell_counts(self, merge: csr_matrix, purpose: str) -> tuple[csr_matrix, NDArray[np.int32]]:
        """Return the labelled cells that are not empty on the columns of `merge`, and their types."""
        if self.cells is None or self.types is None:
            raise ValueError(
                f"{purpose} is trained on single cells, but the reference is a table of mean profiles. "
                "Pass an annotated AnnData, or use classifier='multinomial'."
            )
        counts = vstack([self.cells.rows(rows) @ merge for rows in self.cells.chunks()], format="csr")
        filled = np.diff(counts.indptr) > 0
        if empty := int((~filled & (self.types >= 0)).sum()):
            logger.info(f"Left out {empty:,} reference cells that are empty on the genes used.")
        kept = filled & (self.types >= 0)
        return counts[kept].sorted_indices(), self.types[kept]


def read_reference(
    reference: Any, cell_type_key: str | Sequence[str], layer: str | None, gene_key: str | None, n_jobs: int | None
) -> Reference:
    """Check a reference and average its cells, each scaled to the same total."""
    if isinstance(reference, pd.DataFrame):
        return _from_profiles(reference, as_they_are=layer is not None)
    if not isinstance(reference, AnnData):
        raise TypeError(
            "reference must be an annotated AnnData, a genes × types DataFrame or the result of "
            f"tl.train_classifier, got {type(reference).__name__}."
        )
    if not (levels := list(cell_type_key) if isinstance(cell_type_key, list | tuple) else [cell_type_key]):
        raise ValueError("cell_type_key must be a column of reference.obs, or a list of them from fine to broad.")
    obs = in_memory(reference.obs)
    for level in levels:
        check_key("cell_type_key", level, list(obs.columns), "reference.obs")
    cell_type_key = levels[0]
    labels = pd.Categorical(obs[cell_type_key]).remove_unused_categories()
    labels = labels.remove_categories([name for name in labels.categories if not str(name).strip()])
    cell_types = type_names(labels.categories, f"reference.obs[{cell_type_key!r}]")
    types = labels.codes.astype(np.int32)
    if unlabelled := int((types < 0).sum()):
        logger.info(f"Left out {unlabelled:,} reference cells without a label in obs[{cell_type_key!r}].")

    broader = _broader_types(obs, levels, types, cell_types)

    counts = reference_counts(reference, layer)

    def add_up(rows: slice) -> NDArray[np.float32]:
        chunk = counts.rows(rows)
        values = chunk.data.astype(np.float32, copy=False)
        return sum_cells(chunk.indptr, chunk.indices, values, types[rows], len(cell_types), chunk.shape[1])

    # A few chunks at a time, so that an atlas needs no sum for each of its chunks at once.
    chunks = counts.chunks()
    sums: Any = sum(
        sum(thread_map(add_up, chunks[start : start + 16], n_jobs=n_jobs, description="Reading the reference"))
        for start in range(0, len(chunks), 16)
    )
    means, detections, squares = np.ascontiguousarray(np.moveaxis(sums, 2, 0))
    n = np.maximum(np.rint(means.sum(axis=1, keepdims=True)), 1)
    errors = np.maximum(squares - means**2 / n, 0) * n / np.maximum(n - 1, 1)
    if layer is None:
        check_measured(counts, obs, types, cell_types, detections)
    identifiers = identifiers_of(counts.var, gene_key)
    return Reference(cell_types, identifiers, means, detections, errors, broader, counts, types)


def _broader_types(
    obs: pd.DataFrame, levels: list[Any], types: NDArray[np.int32], cell_types: list[str]
) -> dict[str, NDArray[np.bool_]]:
    """Return the broader types that hold some but not all of the fine ones, each set under its finest name."""
    broader: dict[str, NDArray[np.bool_]] = {}
    for level in levels[1:]:
        labels = as_labels(obs[level])
        members = np.zeros((len(labels.categories) + 1, len(cell_types) + 1), bool)
        members[labels.codes, types] = True
        members = members[:-1, :-1] & np.array([[bool(name.strip())] for name in labels.categories], bool).reshape(
            -1, 1
        )
        if len(split := np.flatnonzero(members.sum(axis=0) > 1)):
            raise ValueError(
                f"cell_type_key must list nested columns from fine to broad, but {cell_types[split[0]]!r} of "
                f"obs[{levels[0]!r}] lies in several types of obs[{level!r}]: "
                f"{examples(labels.categories[members[:, split[0]]])}."
            )
        for name, own in zip(labels.categories, members, strict=True):
            if 1 < own.sum() < len(own) and not any(np.array_equal(own, other) for other in broader.values()):
                broader[f"{name} ({level})" if name in (*cell_types, *broader, UNASSIGNED) else name] = own
    return dict(sorted(broader.items(), key=lambda item: item[1].sum()))


def _from_profiles(profiles: pd.DataFrame, *, as_they_are: bool) -> Reference:
    about_genes = np.array([bool(_ABOUT_GENES.fullmatch(str(name))) for name in profiles], bool)
    if about_genes.any() and not as_they_are:
        logger.info(f"Left out the reference's columns {examples(profiles.columns[about_genes])}, which are no types.")
        profiles = profiles.loc[:, ~about_genes]
    text = [name for name, dtype in profiles.dtypes.items() if not pd.api.types.is_numeric_dtype(dtype)]
    if text:
        raise ValueError(
            f"The reference's columns {examples(text)} are not numbers. "
            "A DataFrame must have the genes as its index and one column of mean counts for each type."
        )
    means = profiles.to_numpy(np.float32, na_value=np.nan).T
    if len(bad := np.flatnonzero(~(np.isfinite(means) & (means >= 0)).all(axis=1))):
        raise ValueError(
            f"The reference's profiles of {examples(profiles.columns[bad])} have negative or missing values."
        )
    cell_types = type_names(profiles.columns, "the reference's columns")
    means = means if as_they_are else _linear_profiles(means, cell_types)
    detections = np.float32(_CELLS_BEHIND_A_MEAN) * (means > 0)
    return Reference(
        cell_types,
        {NAMES: as_text(profiles.index)},
        np.ascontiguousarray(means),
        detections,
        np.zeros_like(detections),
        {},
    )


def _linear_profiles(means: NDArray[np.float32], cell_types: list[str]) -> NDArray[np.float32]:
    """Undo a logarithm that shows, and refuse what may not be mean counts."""
    totals, whole = means.sum(axis=1), (means == np.rint(means)).all(axis=1)
    if means.shape[1] >= 30 and len(means) > 2:
        for row in np.flatnonzero(whole & (totals > 10 * np.quantile(totals, 0.5, method="lower"))):
            # Any two types agree somewhat on which genes are high, and a real type lacks some genes.
            ranks = pd.DataFrame({"own": means[row], "rest": np.median(np.delete(means, row, 0), axis=0)}).rank()
            if means[row].all() and (not whole.mean() > 0.5 or not ranks.corr().iloc[0, 1] > 0.25):
                raise ValueError(
                    f"The reference's column {cell_types[row]!r} looks like numbers about the genes, such as their ids "
                    "or lengths. Drop it, or pass layer='X' if it is a type."
                )
    scale, base = scale_of_profiles(means)
    if scale == Scale.UNCLEAR:
        raise ValueError(
            f"The reference's profiles look like logarithms: no value is above {means.max():.3g}, and no gene stands "
            "out. Pass mean counts, or numpy.expm1 of log1p values. If they are mean counts, pass layer='X'."
        )
    if base is not None:
        logger.info(f"The reference's profiles are logarithms to the base {base:.3g}: undoing log1p.")
    return means if base is None else np.expm1(means * np.float32(np.log(base)))


def type_names(labels: pd.Index, where: str, fewest: int = 2) -> list[str]:
    """Return the types' names as distinct text, none of which is that of spots without a label."""
    names = [label_text(label) for label in labels]
    if not fewest <= len(names) <= MAX_TYPES:
        raise ValueError(
            f"There must be {fewest} to {MAX_TYPES:,} cell types, but {where} has {len(names):,}: {examples(names)}."
        )
    if UNASSIGNED in names:
        renamed = f"{UNASSIGNED} (reference)"
        logger.info(
            f"The reference's type {UNASSIGNED!r} is called {renamed!r}, to tell it from spots without a label."
        )
        names[names.index(UNASSIGNED)] = renamed
    if len(repeated := pd.Index(names)[pd.Index(names).duplicated()]):
        raise ValueError(f"Some cell types occur twice in {where}: {examples(repeated)}.")
    return names


def mean_counts(reference: Any, cell_type_key: str) -> tuple[pd.DataFrame, NDArray | None]:
    """Return genes × types of mean counts per cell, with repeated genes summed, and the cells of each type if known."""
    source = read_reference(reference, cell_type_key, None, None, None)
    means, sizes = source.means.astype(float), None
    if source.cells is not None and source.types is not None:
        totals = np.concatenate([source.cells.rows(rows) @ np.ones(means.shape[1]) for rows in source.cells.chunks()])
        sizes, molecules = (np.bincount(source.types + 1, weights)[1:] for weights in (None, totals))
        means *= (molecules / sizes / np.maximum(means.sum(axis=1), 1e-30))[:, None]
    profiles = pd.DataFrame(means.T, index=source.identifiers[NAMES].to_pylist(), columns=source.cell_types)
    return profiles.groupby(level=0, sort=False).sum(), sizes
