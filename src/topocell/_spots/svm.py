"""The published classifier: a linear SVM on log-normalised counts, with Platt scaling in five folds."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from ._jit import kernel
from .slide import SpotCounts
from .svm_windows import LANES, TARGET_SUM, log_table, row_logits
from .windows import Windows

FOLDS = 5


@dataclass(frozen=True)
class Svm:
    """For each fold and type, the logit ``log_normalised @ slopes + offsets`` of the type against the rest."""

    slopes: NDArray[np.float64]
    """Genes × folds × types."""
    offsets: NDArray[np.float64]
    """Folds × types."""

    def confidence(self, counts: SpotCounts, wanted: NDArray[np.bool_], windows: Windows) -> NDArray[np.float32]:
        """Return (wanted spots, windows, types). `counts` is of `wanted`'s box padded by `windows.reach`."""
        present = np.flatnonzero(np.bincount(counts.genes, minlength=len(self.slopes)))
        numbers = np.zeros(len(self.slopes), np.int32)
        numbers[present] = np.arange(len(present))
        genes = numbers[counts.genes]
        size, (n_folds, n_types) = self.offsets.size, self.offsets.shape
        # Negated, because the sigmoid takes exp(-logit).
        slopes, offsets = _aligned_zeros(len(present), -(-size // LANES) * LANES), np.zeros(-(-size // LANES) * LANES)
        slopes[:, :size], offsets[:size] = -self.slopes[present].reshape(len(present), size), -self.offsets.ravel()
        width, reach, half_widths = counts.box.shape[1], windows.reach, windows.half_widths()
        columns = np.repeat(np.tile(np.arange(width, dtype=np.int32), counts.box.shape[0]), np.diff(counts.starts))

        confidence = np.zeros((np.count_nonzero(wanted), len(windows.radii), n_types), np.float32)
        done = 0
        for y in np.flatnonzero(wanted.any(axis=1)).tolist():
            spots = np.flatnonzero(wanted[y]) + reach
            odds, filled = row_logits(
                counts.starts,
                columns,
                genes,
                counts.counts,
                width,
                y + reach,
                spots,
                half_widths,
                slopes,
                offsets,
                log_table(),
            )
            np.exp(np.minimum(odds, 80, out=odds), out=odds)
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
    return Svm(_on_binary_grid(np.stack(slopes, axis=1)), np.stack(offsets))


def _on_binary_grid(slopes: NDArray[np.float64]) -> NDArray[np.float64]:
    """Round so that any sum of slopes is exact, and a sliding window cannot drift."""
    step = 2.0 ** (np.ceil(np.log2(np.abs(slopes).sum(axis=0).max() + 1e-300)) - 52)
    return np.rint(slopes / step) * step


def _aligned_zeros(n_rows: int, n_columns: int) -> NDArray[np.float64]:
    """Return a matrix whose rows start on cache lines, so that a vector never straddles two."""
    spare = np.zeros(n_rows * n_columns + 8)
    first = -spare.ctypes.data % 64 // 8
    return spare[first : first + n_rows * n_columns].reshape(n_rows, n_columns)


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
