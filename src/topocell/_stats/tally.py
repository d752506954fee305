"""Counting true against predicted types, a batch at a time, and the scores that follow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._checks import check_key, examples
from .._colors import UNASSIGNED

CALIBRATION_BINS = 10
GOOD_RECALL = 0.9  # from which a type counts as told apart


@dataclass(frozen=True, repr=False, eq=False)
class LabelScores:
    """How well labels agree with the truth; see :func:`~topocell.tl.score_labels`."""

    confusion: pd.DataFrame
    """The counts of each true type (rows) and label (columns, the last being ``"unassigned"``)."""
    calibration: pd.DataFrame
    """For each tenth of the score's range: `n`, the mean `score`, and the `accuracy` of the most likely type."""

    @property
    def n(self) -> int:
        """The number of positions scored."""
        return int(self.confusion.to_numpy().sum())

    @property
    def per_type(self) -> pd.DataFrame:
        """Each type's `n_true`, `n_labelled`, `n_correct`, `precision`, `recall` and `f1`."""
        labelled = self.confusion.sum().drop(UNASSIGNED).rename_axis("cell_type")
        counts = self.confusion.reindex(labelled.index, fill_value=0)
        true, correct = counts.sum(axis=1), np.diag(counts)
        columns = {"n_true": true, "n_labelled": labelled, "n_correct": correct}
        return pd.DataFrame(
            columns | {"precision": correct / labelled, "recall": correct / true, "f1": 2 * correct / (true + labelled)}
        )

    @property
    def accuracy(self) -> float:
        """The share of positions labelled correctly. Unassigned is wrong."""
        return float(self.per_type["n_correct"].sum() / self.n)

    @property
    def balanced_accuracy(self) -> float:
        """The mean recall of the true types."""
        return float(self.per_type["recall"].mean())

    @property
    def unassigned(self) -> float:
        """The share of positions without a label."""
        return float(self.confusion[UNASSIGNED].sum() / self.n)

    @property
    def calibration_error(self) -> float:
        """The expected calibration error, or NaN for labels without a score."""
        bins = self.calibration
        gaps = (bins["accuracy"] - bins["score"]).abs()
        return float(np.average(gaps, weights=bins["n"])) if len(bins) else np.nan

    def __repr__(self) -> str:
        calibration = f", calibration error {self.calibration_error:.3f}" if len(self.calibration) else ""
        return (
            f"Accuracy {self.accuracy:.1%} at {self.n:,} positions, balanced accuracy {self.balanced_accuracy:.1%}, "
            f"unassigned {self.unassigned:.1%}{calibration}\n{self.per_type.round(3).to_string(index_names=False)}"
        )


class Calls(NamedTuple):
    """What a method says at some positions. Types count from 1, and 0 is none."""

    label: NDArray[np.integer]
    candidate: NDArray[np.integer]
    score: NDArray[np.floating]
    """NaN where there is none."""


class Tally:
    """Sums over batches of positions."""

    def __init__(
        self,
        true_types: Sequence[str],
        labels: Sequence[str],
        rename: Mapping[Any, Any] | None,
        broader: Mapping[str, Sequence[str]],
    ) -> None:
        renamed = {str(old): UNASSIGNED if new is None else str(new) for old, new in (rename or {}).items()}
        for old in renamed:
            check_key("rename", old, list(dict.fromkeys([*labels, *true_types])), "the labels and the true types")
        for name, members in broader.items():  # whose types are all merged is that merged type
            if len(merged := {renamed.get(member, member) for member in members}) == 1:
                renamed.setdefault(name, merged.pop())
        true_types, labels = ([renamed.get(name, name) for name in side] for side in (true_types, labels))
        if not set(true_types) & set(labels) - {UNASSIGNED}:
            raise ValueError(
                f"None of the true types ({examples(true_types)}) is among the labels ({examples(labels)}). "
                "Pass rename= to give them the same names."
            )
        self.names = pd.Index(
            [*dict.fromkeys(name for name in (*labels, *true_types) if name != UNASSIGNED), UNASSIGNED]
        )
        self._true, self._label = (self.names.get_indexer([UNASSIGNED, *side]) for side in (true_types, labels))
        self._pairs = np.zeros(len(self.names) ** 2, np.int64)
        self._bins = np.zeros((3, CALIBRATION_BINS))

    def add(self, true: NDArray[np.integer], calls: Calls) -> None:
        """Count some positions, whose true types count from 1."""
        true, n_names = self._true[true], len(self.names)
        self._pairs += np.bincount(true * n_names + self._label[calls.label], minlength=n_names**2)
        scored = (true < n_names - 1) & (calls.candidate > 0) & np.isfinite(calls.score)
        score, correct = calls.score[scored].astype(float), self._label[calls.candidate[scored]] == true[scored]
        bins = np.clip(score * CALIBRATION_BINS, 0, CALIBRATION_BINS - 1).astype(np.intp)
        self._bins += [np.bincount(bins, weights, CALIBRATION_BINS) for weights in (None, score, correct)]

    def scores(self) -> LabelScores:
        """Return the scores so far."""
        pairs = pd.DataFrame(
            self._pairs.reshape(len(self.names), -1), self.names.rename("true"), self.names.rename("label")
        )
        pairs = pairs[:-1][pairs[:-1].any(axis=1)]
        if pairs.empty:
            raise ValueError("No position has a true type, so there is nothing to score.")
        filled = np.flatnonzero(self._bins[0])
        n, scores, correct = self._bins[:, filled]
        calibration = {"n": n.astype(np.int64), "score": scores / n, "accuracy": correct / n}
        return LabelScores(pairs, pd.DataFrame(calibration, pd.Index(filled / CALIBRATION_BINS, name="from")))
