"""The published classifier: a linear SVM on log-normalised counts, with Platt scaling in five folds."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from .._jit import kernel
from .lanes import LANES
from .slide import SpotCounts
from .svm_windows import TARGET_SUM, log_table, row_scores
from .windows import Windows

FOLDS = 5


@dataclass
class Svm:
    """For each fold and type, the logit ``log_normalised @ slopes + offsets`` of the type against the rest."""

    slopes: NDArray[np.float64]
    """Genes × folds × types."""
    offsets: NDArray[np.float64]
    """Folds × types."""

    _steps: NDArray[np.int32] = field(init=False, repr=False)
    _scaling: NDArray[np.float32] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        """Count the slopes in units at which any sum of them fits an int32."""
        flat = self.slopes.reshape(len(self.slopes), -1)
        units = np.maximum(np.abs(flat).sum(axis=0), 1e-20) / (2**31 - len(flat))
        padding = [(0, 0), (0, -len(units) % LANES)]
        self._steps = np.pad(np.rint(flat / units).astype(np.int32), padding)
        # Negated, because the sigmoid takes exp(-logit).
        self._scaling = np.pad(-np.array([units, self.offsets.ravel()], np.float32), padding)

    def confidence(self, counts: SpotCounts, wanted: NDArray[np.bool_], windows: Windows) -> NDArray[np.float32]:
        """Return (wanted spots, windows, types). `counts` is of `wanted`'s box padded by `windows.reach`."""
        # Only the tile's own genes, which then fit the processor's cache.
        present = np.bincount(counts.genes, minlength=len(self.slopes)) > 0
        genes, slopes = (np.cumsum(present, dtype=np.int32) - 1)[counts.genes], self._steps[present]
        (units, offsets), (n_folds, n_types) = self._scaling, self.offsets.shape
        width, reach, half_widths = counts.box.shape[1], windows.reach, windows.half_widths()
        columns = np.repeat(np.tile(np.arange(width, dtype=np.int32), counts.box.shape[0]), np.diff(counts.starts))

        confidence = np.zeros((np.count_nonzero(wanted), len(windows.radii), n_types), np.float32)
        entries = counts.starts, columns, genes, counts.counts, bool((counts.counts % 1 == 0).all())
        done = 0
        for y in np.flatnonzero(wanted.any(axis=1)).tolist():
            spots = np.flatnonzero(wanted[y]) + reach
            odds, filled = row_scores(*entries, width, y + reach, spots, half_widths, slopes, log_table())
            _to_logits(odds.reshape(-1, len(units)), units, offsets)
            np.exp(odds, out=odds)
            _average_folds(odds, filled, n_folds, confidence[done : done + len(spots)])
            done += len(spots)
        return confidence


def train_svm(counts: csr_matrix, types: NDArray[np.integer]) -> Svm:
    """Fit to cells × genes, with at least `FOLDS` cells of each of the types 0, 1, ..."""
    from sklearn.calibration import CalibratedClassifierCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler, normalize
    from sklearn.svm import LinearSVC

    features = (normalize(counts.astype(np.float64), norm="l1") * TARGET_SUM).log1p()
    model = CalibratedClassifierCV(make_pipeline(StandardScaler(with_mean=False), LinearSVC(dual=False)), cv=FOLDS)
    slopes, offsets = [], []
    for fold in model.fit(features, types).calibrated_classifiers_:
        scaler, svc = fold.estimator[0], fold.estimator[1]
        a, b = np.array([[sigmoid.a_, sigmoid.b_] for sigmoid in fold.calibrators]).T
        slope, offset = -a * (svc.coef_ / scaler.scale_).T, -(a * svc.intercept_ + b)
        if len(a) == 1:  # two types share one decision function
            slope, offset = np.hstack([-slope, slope]), np.hstack([-offset, offset])
        slopes.append(slope)
        offsets.append(offset)
    return Svm(np.stack(slopes, axis=1), np.stack(offsets))


@kernel
def _to_logits(scores: NDArray, units: NDArray, offsets: NDArray) -> None:
    """Rescale rows of scores, capped so that their exponentials stay finite."""
    for i in range(len(scores)):
        row = scores[i]
        for k in range(len(row)):
            row[k] = min(row[k] * units[k] + offsets[k], np.float32(80))


@kernel
def _average_folds(odds: NDArray, filled: NDArray, n_folds: int, out: NDArray) -> None:
    """Turn the odds against each type into probabilities, normalise them within each fold and average the folds."""
    flat, n_types = odds.reshape(-1), out.shape[2]
    for i in range(len(flat)):
        flat[i] = np.float32(1) / (np.float32(1) + flat[i])
    for spot in range(len(out)):
        for window in range(out.shape[1]):
            for fold in range(n_folds if filled[spot, window] else 0):
                first, total = np.uint64(fold * n_types), np.float32(0)
                for t in range(np.uint64(n_types)):
                    total += odds[spot, window, first + t]
                share = np.float32(1) / (np.float32(n_folds) * total)
                for t in range(np.uint64(n_types)):
                    out[spot, window, t] += share * odds[spot, window, first + t]
