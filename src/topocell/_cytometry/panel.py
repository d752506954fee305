"""The few markers on which a rectangular gate recovers a population."""

from operator import itemgetter
from typing import NamedTuple

import numpy as np

from .._parallel import thread_map
from .scores import f1_score

_CUTS = 40
_MAX_EVENTS = 200_000
_SHORTLIST = 3

Gate = dict[int, tuple[int, int]]
"""For each marker, in the order chosen, the lowest and highest level let through."""


class Panel(NamedTuple):
    """For each panel size, the bounds on each marker; and folds × sizes of held-out precision, recall and F1."""

    gates: list[dict[int, tuple[float, float]]]
    precision: np.ndarray
    recall: np.ndarray
    f1: np.ndarray


class _Search:
    """Greedy search for gates on one training set, with values reduced to a few dozen levels."""

    def __init__(self, values: np.ndarray, wanted: np.ndarray, weights: np.ndarray) -> None:
        quantiles = np.linspace(0, 1, _CUTS)
        self.cuts = []
        for column in values.T:
            distinct = np.unique(column).astype(np.float64)
            # Cuts lie between values: at quantiles of the population and of all events, and evenly over the range.
            near = np.r_[np.quantile(column[wanted], quantiles), np.quantile(column, quantiles[::2])]
            even = np.linspace(distinct[0], distinct[-1], _CUTS // 2)
            places = np.searchsorted(distinct, np.concatenate([near, even]))
            places = np.unique(np.r_[places, np.searchsorted(distinct, column[wanted].max(), "right")])
            places = places[(places > 0) & (places < len(distinct))]
            self.cuts.append((distinct[places - 1] + distinct[places]) / 2)
        self.levels = np.array([np.searchsorted(c, v) for c, v in zip(self.cuts, values.T, strict=True)], np.uint8)
        self.wanted, self.weights, self.total = wanted, weights, weights[wanted].sum()

    def inside(self, gate: Gate, without: int = -1) -> np.ndarray:
        keep = np.ones(len(self.wanted), bool)
        for marker, (low, high) in gate.items():
            if marker != without:
                keep &= (self.levels[marker] >= low) & (self.levels[marker] <= high)
        return np.flatnonzero(keep)

    def best_range(self, marker: int, rows: np.ndarray) -> tuple[float, tuple[int, int]]:
        """Return the best F1 that a range of one marker reaches among some events, and the widest such range."""
        count = len(self.cuts[marker]) + 1
        histogram = np.bincount(self.levels[marker, rows] + count * self.wanted[rows], self.weights[rows], 2 * count)
        others, hits = np.pad(histogram.reshape(2, count).cumsum(axis=1), ((0, 0), (1, 0)))
        # Rows: the lowest level, rising. Columns: the highest, falling.
        shared = np.maximum(hits[:0:-1] - hits[:-1, None], 0)
        f1 = f1_score(shared, shared + np.maximum(others[:0:-1] - others[:-1, None], 0), self.total)
        low, from_top = divmod(int(f1.argmax()), count)
        return f1[low, from_top], (low, count - 1 - from_top)

    def refine(self, gate: Gate) -> tuple[float, Gate]:
        """Move each marker's bounds in turn, since a new marker lets the earlier ones be more generous."""
        for _ in range(4):
            before = dict(gate)
            for marker in gate:
                f1, gate[marker] = self.best_range(marker, self.inside(gate, marker))
            if gate == before:
                break
        return f1, gate

    def grow(self, size: int) -> list[dict[int, tuple[float, float]]]:
        """Return the gates of 1, 2, ... markers, as bounds on the values."""
        gate: Gate = {}
        found = []
        for _ in range(size):
            rows = self.inside(gate)
            trials = {m: self.best_range(m, rows) for m in range(len(self.cuts)) if m not in gate}
            shortlist = sorted(trials, key=lambda m: -trials[m][0])[:_SHORTLIST]
            found.append(max((self.refine({**gate, m: trials[m][1]}) for m in shortlist), key=itemgetter(0)))
            gate = found[-1][1]
        # And back, since the best single marker need not be one of the best pair.
        for smaller in reversed(range(size - 1)):
            gate = found[smaller + 1][1]
            reduced = (self.refine({m: gate[m] for m in gate if m != dropped}) for dropped in gate)
            found[smaller] = max(found[smaller], *reduced, key=itemgetter(0))
        return [{marker: self.bounds(marker, gate) for marker in gate} for _, gate in found]

    def bounds(self, marker: int, gate: Gate) -> tuple[float, float]:
        """Put each bound midway between the population and the nearest events that it shuts out."""
        low, high = gate[marker]
        edges = np.r_[-np.inf, self.cuts[marker], np.inf]
        rows = self.inside(gate)
        held = self.levels[marker, rows[self.wanted[rows]]].astype(int)
        return (edges[low] + edges[held.min()]) / 2, (edges[high + 1] + edges[held.max() + 1]) / 2


def _fit(values: np.ndarray, wanted: np.ndarray, rows: np.ndarray, size: int) -> list[dict[int, tuple[float, float]]]:
    """Grow gates on some shuffled rows. A large class is thinned, and its events weighted to make up for it."""
    kept, weights = [], []
    for members in (rows[wanted[rows]], rows[~wanted[rows]]):
        kept.append(members[:_MAX_EVENTS])
        weights.append(np.full(len(kept[-1]), len(members) / len(kept[-1])))
    chosen = np.concatenate(kept)
    return _Search(values[chosen], wanted[chosen], np.concatenate(weights)).grow(size)


def find_panel(
    values: np.ndarray, wanted: np.ndarray, *, size: int, n_folds: int, rng: np.random.Generator, n_jobs: int | None
) -> Panel:
    """Grow a gate on all events, and score the whole search, choice of markers included, by cross-validation."""
    order = rng.permutation(len(values))
    order = order[np.argsort(wanted[order], kind="stable")]
    folds = np.arange(len(order)) % n_folds  # Stratified, since the population's events come together.
    *trained, gates = thread_map(
        lambda fold: _fit(values, wanted, order[folds != fold], size),
        range(n_folds + 1),
        n_jobs=n_jobs,
        description="Panel",
    )
    shared, called, actual = np.empty((3, n_folds, size))
    for fold, fold_gates in enumerate(trained):
        held_out, truth = values[order[folds == fold]], wanted[order[folds == fold]]
        for step, gate in enumerate(fold_gates):
            inside = np.all(
                [(low < held_out[:, j]) & (held_out[:, j] <= high) for j, (low, high) in gate.items()], axis=0
            )
            shared[fold, step], called[fold, step], actual[fold, step] = truth[inside].sum(), inside.sum(), truth.sum()
    return Panel(gates, shared / np.maximum(called, 1), shared / actual, f1_score(shared, called, actual))
