"""What each cell is: its type, the evidence for that, and its own molecules."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from .calling import Cells
from .evidence import CALLED, GIVEN, SPECK, Evidence, q_values, unlikeness, voted
from .runs import Floats, Ints
from .spill import own_shares, sources

_SPECK = 0.3  # of the room of a cell of its type
_MIXED = 1.0  # the nats by which a mixture must beat a cell's type
_SPILT = 0.65  # how likely a molecule must be another type's, to be removed


class Verdict(NamedTuple):
    """A row for each cell. Labels count from 1, with 0 for none."""

    candidate: Ints
    label: Ints
    evidence: Floats
    q_value: Floats
    purity: Floats
    clean: csr_matrix

    def take(self, rows: NDArray) -> "Verdict":
        """Return some of the cells."""
        return Verdict(*(column[rows] for column in self))


def judge(
    cells: Cells, profiles: Floats, ambient: float, widths: Floats, fdr: float, seed: int
) -> tuple[Verdict, Floats]:
    """Type cells whose labels have these `widths`. Also return what a molecule says for a type, as genes × labels."""
    counts, totals, (ranked, votes) = cells.sums.counts, cells.sums.totals, voted(cells.sums.votes)
    model = Evidence.of(counts, ranked[0], profiles, ambient)
    weights = model.weights(np.arange(len(profiles))[:, None], np.zeros((1, 1)), np.arange(profiles.shape[1]), 0)
    types, evidence = model.best(counts, ranked, votes)
    if not types.any():
        unknown = np.full(len(types), np.nan)
        return Verdict(types, types, unknown, np.ones(len(types)), unknown, counts.copy()), weights

    around = sources(cells.centroids / widths[0], types, totals, unlikeness(model.observed, float(np.median(totals))))
    # A sliver between two types differs from the slide's average without being a third.
    lead = model.lead(counts, ranked[0], types * (cells.given < 0), around)
    evidence = np.where(sliver := lead < -_MIXED, np.minimum(lead, evidence), evidence)
    kinds = np.select([cells.given >= 0, cells.areas < _SPECK * widths[types] ** 2], [GIVEN, SPECK], CALLED)
    q = q_values(model, counts, types, evidence, kinds, seed)
    q[sliver] = 1
    labels, clean = types * (q <= fdr), counts.copy()

    spilt = np.minimum(np.floor(counts.data * (1 - own_shares(counts, types, around)) + 1 - _SPILT), counts.data)
    lost = np.asarray(csr_matrix((spilt, counts.indices, counts.indptr), counts.shape).sum(axis=1)).ravel()
    clean.data -= spilt * np.repeat(labels > 0, np.diff(counts.indptr))
    clean.eliminate_zeros()
    evidence, purity = (
        np.where(types > 0, values, np.nan) for values in (evidence, 1 - lost / np.maximum(totals, 1e-9))
    )
    return Verdict(types, labels, evidence, q, purity, clean), weights
