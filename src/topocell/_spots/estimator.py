"""Any scikit-learn classifier, given the summed counts of each window."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from .slide import SpotCounts
from .windows import Windows

_ENTRIES_PER_BATCH = 2**22


@dataclass(frozen=True)
class Estimator:
    """A classifier fitted to cells × genes and the types 0, 1, ..."""

    fitted: Any
    n_genes: int
    n_types: int
    takes_sparse: bool

    def confidence(self, counts: SpotCounts, wanted: NDArray[np.bool_], windows: Windows) -> NDArray[np.float32]:
        """Return (wanted spots, windows, types). `counts` is of `wanted`'s box padded by `windows.reach`."""
        matrix, width = counts.matrix(self.n_genes).astype(np.float64), counts.box.shape[1]
        rows, columns = np.nonzero(wanted)
        centres = (rows + windows.reach) * width + columns + windows.reach
        confidence = np.zeros((len(centres), len(windows.radii), self.n_types), np.float32)
        dy, dx = np.mgrid[-windows.reach : windows.reach + 1, -windows.reach : windows.reach + 1]
        for window, half_widths in enumerate(windows.half_widths()):
            offsets = (dy * width + dx)[np.abs(dx) <= half_widths[np.abs(dy)]]
            entries = len(offsets) * max(1, matrix.nnz / matrix.shape[0])
            size = max(1, int(_ENTRIES_PER_BATCH / (entries if self.takes_sparse else max(entries, self.n_genes))))
            for start in range(0, len(centres), size):
                sums = _members(centres[start : start + size], offsets, matrix.shape[0]) @ matrix
                if len(filled := np.flatnonzero(np.diff(sums.indptr))):
                    sums = sums[filled].sorted_indices()
                    confidence[start + filled, window] = self.fitted.predict_proba(
                        sums if self.takes_sparse else sums.toarray()
                    )
        return confidence


def train_estimator(estimator: Any, counts: csr_matrix, types: NDArray[np.integer], seed: int) -> Estimator:
    """Fit a copy of the estimator, seeding every `random_state` that its owner left open."""
    from sklearn.base import clone
    from sklearn.utils import get_tags

    model = clone(estimator)
    unseeded = [name for name, value in model.get_params().items() if name.endswith("random_state") and value is None]
    model.set_params(**dict.fromkeys(unseeded, seed))
    takes_sparse = get_tags(model).input_tags.sparse
    counts = counts.astype(np.float64)
    model.fit(counts if takes_sparse else counts.toarray(), types)
    return Estimator(model, counts.shape[1], int(types.max()) + 1, takes_sparse)


def _members(centres: NDArray[np.int64], offsets: NDArray[np.int64], n_spots: int) -> csr_matrix:
    """Return windows × spots, with a one for each spot of each window."""
    spots = (centres[:, None] + offsets).astype(np.int32).ravel()
    starts = np.arange(0, len(spots) + 1, len(offsets), dtype=np.int32)
    return csr_matrix((np.ones(len(spots)), spots, starts), shape=(len(centres), n_spots))
