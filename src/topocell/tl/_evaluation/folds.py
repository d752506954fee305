"""Splitting a reference's cells, so that no cell is classified by profiles that it helped to make."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix, vstack

from ..._data.inputs.reference import Reference
from ..._spots.profiles import sum_cells

FOLDS = 5
_MOST_CELLS = 500  # of one type, whose own counts are kept


class Fold(NamedTuple):
    """Some held-out cells, on the shared genes."""

    means: NDArray[np.float32]
    """Types × genes: their part of the reference's sums."""
    detections: NDArray[np.float32]
    """One value a type."""
    cells: csr_matrix
    """The counts of a sample of them."""
    types: NDArray[np.int32]


def split_cells(reference: Reference, merge: csr_matrix, random: np.random.Generator) -> list[Fold]:
    """Return the folds, which are empty for a reference without cells. `merge` is genes × shared genes."""
    n_types, n_genes = reference.means.shape
    sums = np.zeros((FOLDS * n_types, n_genes, 3), np.float32)
    kept, groups = [csr_matrix((0, merge.shape[1]))], np.empty(0, np.int32)
    if reference.cells is not None and (types := reference.types) is not None:
        # Dealt out type by type, so that even a small type is in as many folds as it can be.
        order = np.lexsort((random.random(len(types)), types))
        ranks = np.argsort(order) - np.searchsorted(types[order], types)
        groups = np.where(types < 0, -1, ranks % FOLDS * n_types + types).astype(np.int32)
        sampled = (types >= 0) & (ranks < _MOST_CELLS)
        for rows in reference.cells.chunks():
            chunk = reference.cells.rows(rows)
            values = chunk.data.astype(np.float32, copy=False)
            sums += sum_cells(chunk.indptr, chunk.indices, values, groups[rows], len(sums), n_genes)
            kept.append(chunk[sampled[rows]] @ merge)
        groups = groups[sampled]
    cells, folds = vstack(kept, format="csr"), groups // n_types
    return [
        Fold(part[..., 0] @ merge, (part[..., 1] @ merge).sum(axis=1), cells[folds == f], groups[folds == f] % n_types)
        for f, part in enumerate(np.split(sums, FOLDS))
    ]
