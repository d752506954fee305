"""The published classifier: a linear SVM on log-normalised counts, with Platt scaling in five folds."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from ._jit import kernel
from .slide import SpotCounts
from .windows import Windows

FOLDS = 5
TARGET_SUM = 1e5
# Counts up to this many share a running sum of weights; the rest of a larger or fractional count is added directly.
_LEVELS = 8
_LANES = 16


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
        slopes = np.zeros((len(present), -(-self.offsets.size // _LANES) * _LANES))
        slopes[:, : self.offsets.size] = self.slopes[present].reshape(len(present), self.offsets.size)

        confidence = np.empty((np.count_nonzero(wanted), len(windows.radii), self.offsets.shape[1]), np.float32)
        half_widths, done = windows.half_widths(), 0
        for y in np.flatnonzero(wanted.any(axis=1)):
            columns = np.flatnonzero(wanted[y])
            logits, filled = _slide_row(
                counts.starts, genes, counts.counts, counts.box.shape[1], y, columns, half_widths, slopes
            )
            logits = logits[..., : self.offsets.size].reshape(*filled.shape, *self.offsets.shape) + self.offsets
            confidence[done : done + len(columns)] = _platt(logits.astype(np.float32)) * filled[..., None]
            done += len(columns)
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


def _platt(logits: NDArray[np.float32]) -> NDArray[np.float32]:
    """Normalise each fold's sigmoids over the types, and average the folds."""
    sigmoids = 1 / (1 + np.exp(-np.maximum(logits, -80)))
    return np.einsum("swft,swf->swt", sigmoids, 1 / (FOLDS * np.einsum("swft->swf", sigmoids)))


@kernel
def _add_scaled(total: NDArray, row: NDArray, factor: float) -> None:
    for k in range(len(total)):
        total[k] += factor * row[k]


@kernel
def _slide_row(
    starts: NDArray,
    genes: NDArray,
    counts: NDArray,
    width: int,
    y: int,
    columns: NDArray,
    half_widths: NDArray,
    slopes: NDArray,
) -> tuple[NDArray, NDArray]:
    """Return Σ_g log1p(TARGET_SUM · v_g / n) · slopes[g] for the windows around some columns of a row.

    `levels[v]` sums the slopes of the genes that have more than v molecules in the window, so that a molecule that
    enters or leaves changes one row of it.
    """
    reach = half_widths.shape[1] - 1
    logits = np.zeros((len(columns), len(half_widths), slopes.shape[1]))
    filled = np.zeros((len(columns), len(half_widths)), np.bool_)
    in_window = np.zeros(len(slopes))
    levels = np.zeros((_LEVELS, slopes.shape[1]))
    excess, place = np.empty(len(slopes), np.int32), np.full(len(slopes), -1, np.int32)
    n_excess, n_present, total = 0, 0, 0.0

    for window in range(len(half_widths)):
        radius = half_widths[window, 0]
        previous = -2 * reach - 2
        # One step past the last column empties the window for the next radius.
        for step in range(len(columns) + 1):
            x = columns[step] + reach if step < len(columns) else width + 2 * reach + 2
            for dy in range(-radius, radius + 1):
                half, row = half_widths[window, abs(dy)], (y + reach + dy) * width
                for sign in (-1.0, 1.0):
                    if sign < 0:
                        first, last = previous - half, min(previous + half + 1, x - half)
                    else:
                        first, last = max(previous + half + 1, x - half), x + half + 1
                    if first < 0 or last > width:
                        continue
                    for i in range(np.uint32(starts[row + first]), np.uint32(starts[row + last])):
                        gene = np.uint32(genes[i])
                        old = in_window[gene]
                        new = old + sign * counts[i]
                        new = new if new > 1e-9 * old else 0.0
                        in_window[gene] = new
                        total += new - old
                        n_present += (new > 0) - (old > 0)
                        before, after = np.int64(min(old, _LEVELS)), np.int64(min(new, _LEVELS))
                        for level in range(min(before, after), max(before, after)):
                            _add_scaled(levels[level], slopes[gene], sign)
                        if (new != after) != (old != before):
                            if new != after:
                                place[gene], excess[n_excess] = n_excess, gene
                                n_excess += 1
                            else:
                                n_excess -= 1
                                excess[place[gene]] = excess[n_excess]
                                place[excess[n_excess]] = place[gene]
            previous = x
            if n_present == 0:
                total = 0.0
                continue
            filled[step, window] = True
            logit, unit, below = logits[step, window], TARGET_SUM / total, 0.0
            for level in range(_LEVELS):
                value = np.log(1 + unit * (level + 1))
                _add_scaled(logit, levels[level], value - below)
                below = value
            for j in range(n_excess):
                count = in_window[excess[j]]
                rest = np.log((1 + unit * count) / (1 + unit * np.int64(min(count, _LEVELS))))
                _add_scaled(logit, slopes[excess[j]], rest)
    return logits, filled
