"""Zeros that mean "not measured", as an outer join of studies leaves them."""

import re

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..._checks import examples
from ..._spots.profiles import sum_cells
from ..columns import as_labels
from .matrices import Counts

_STUDY = re.compile(r"(?i)(batch|study|dataset|source)([ _.]?(id|key|name))?")
_MOST_CHUNKS = 8


def check_measured(
    counts: Counts, obs: pd.DataFrame, types: NDArray[np.int32], cell_types: list[str], detections: NDArray
) -> None:
    """Refuse a reference of which a study, or a type, has none of many genes that all the others have plenty of."""
    sizes = np.bincount(types + 1, minlength=len(cell_types) + 1)[1:]
    # The markers of one type are absent from the others too, so two types must have a gene.
    _check(counts, "the type", cell_types, detections, sizes, least=2)
    for column in filter(_STUDY.fullmatch, map(str, obs.columns)):
        if not 1 < len((studies := as_labels(obs[column])).categories) <= 200:
            continue
        groups, n = studies.codes.astype(np.int32), len(studies.categories)
        chunks = counts.chunks()
        seen, sizes = np.zeros((n, len(counts.var)), np.float32), np.zeros(n, np.intp)
        for rows in chunks[:: 1 + len(chunks) // _MOST_CHUNKS]:
            chunk = counts.rows(rows)
            values = chunk.data.astype(np.float32, copy=False)
            seen += sum_cells(chunk.indptr, chunk.indices, values, groups[rows], n, chunk.shape[1])[..., 1]
            sizes += np.bincount(groups[rows] + 1, minlength=n + 1)[1:]
        _check(counts, f"obs[{column!r}] =", list(studies.categories), seen, sizes, least=1)


def _check(counts: Counts, what: str, names: list[str], seen: NDArray, sizes: NDArray, least: int) -> None:
    """`seen` is groups × genes: the cells in which a gene was detected."""
    rates = seen / np.maximum(sizes, 1)[:, None].astype(np.float32)
    depths = rates.sum(axis=1)
    lowest = np.partition(np.where(seen > 0, rates, np.inf), 1, axis=0)[:2]
    n_having = (seen > 0).sum(axis=0)
    for group, name in enumerate(names):
        others = np.where(rates[group] == lowest[0], lowest[1], lowest[0])
        others[n_having - (seen[group] > 0) < least] = 0
        expected = others * sizes[group] * min(1, depths[group] / max(depths.max(), 1e-9))
        telling = expected >= 15
        absent = telling & (seen[group] == 0)
        # A gene that is really off still turns up in a few cells far more often than in none.
        faint = telling & (seen[group] > 0) & (seen[group] < expected / 3)
        if absent.sum() >= max(10, 0.1 * telling.sum(), 3 * faint.sum()):
            raise ValueError(
                f"In {counts.name}, {absent.sum():,} common genes ({examples(counts.var.index[absent])}) are never "
                f"seen in {what} {name!r}, as if an outer join had made zeros of genes that were not measured. Join "
                "the studies with join='inner', or name this matrix with layer= (such as 'X') if the zeros are real."
            )
