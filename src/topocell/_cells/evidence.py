"""The evidence for each cell's type, and its q-value from decoys."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix

from .runs import Floats, Ints

GIVEN, CALLED, SPECK = range(3)  # kinds of cells
PRIOR = 8.0  # the molecules of each gene that a type's expected profile is worth
_LEAST_AMBIENT = 0.05
_LABELLED = 0.25  # the share of a cell's molecules that must lie on labelled spots
_RANKS, _VOTE = 3, 4.0  # the labels that a cell may take, and the power of their shares in its prior
_BETWEEN = 0.1  # the share that the lesser of two types has of what lies around a cell between them
_POOL, _DECOYS = 200_000, 20_000
_ENTRIES_AT_ONCE = 1 << 20
_LEAK = 0.3  # how much of a cell's part in its type's counts is also in the profile that was fitted to the spots


def unlikeness(by_label: Floats, molecules: float) -> Floats:
    """Return how well a quarter of a cell's `molecules` tells two labels apart, from 0 to 1, given genes × labels."""
    expected = np.outer(by_label.sum(axis=1), by_label.sum(axis=0)) / max(by_label.sum(), 1e-9)
    profiles = by_label.sum(axis=1, keepdims=True) * (by_label + 2) / (expected + 2)
    roots = np.sqrt(profiles / np.maximum(profiles.sum(axis=0), 1e-9))
    unlike = 1 - np.minimum(roots.T @ roots, 1) ** (molecules / 4)
    unlike[1:, 0], unlike[0] = 0.5, 0  # a spot without a label suits any cell
    return unlike.round(6)


def voted(votes: csr_matrix) -> tuple[Ints, Floats]:
    """Return the labels that most of each cell's molecules lie on, as ranks × cells, and their shares.

    Label 0 fills up the ranks, and all those of a cell whose molecules are mostly on unlabelled spots.
    """
    entries, total = votes[:, 1:].tocoo(), np.asarray(votes.sum(axis=1)).ravel()
    order = np.lexsort((-entries.data, entries.row))
    cell, label, share = entries.row[order], entries.col[order] + 1, entries.data[order] / total[entries.row[order]]
    rank = np.arange(len(cell)) - np.searchsorted(cell, cell)
    kept = (rank < _RANKS) & (np.bincount(cell, share)[cell] >= _LABELLED)
    labels, shares = np.zeros((_RANKS, len(total)), np.int32), np.zeros((_RANKS, len(total)))
    labels[rank[kept], cell[kept]], shares[rank[kept], cell[kept]] = label[kept], share[kept]
    return labels, shares


def damped(counts: Floats) -> Floats:
    """Return what the molecules of one gene in one cell are worth: they come in bursts, so less than their number."""
    return np.log2(1 + counts)


def by_type(counts: csr_matrix, types: Ints, n_types: int) -> Floats:
    """Return the sums of the cells of each type, as genes × types."""
    members = csr_matrix((np.ones(len(types)), (types, np.arange(len(types)))), (n_types, len(types)))
    return (members @ counts).toarray().T


class Evidence(NamedTuple):
    """The genes of each type's cells, against those of all the other cells."""

    observed: Floats
    """Genes × labels."""
    genes: Floats
    sizes: Floats
    """The sums of `observed` for each gene and each label."""
    expected: Floats
    """Genes × labels: the ratio to the slide's average that was fitted to the spots."""
    ambient: float

    @classmethod
    def of(cls, counts: csr_matrix, types: Ints, profiles: Floats, ambient: float) -> "Evidence":
        """Learn from the cells. `profiles` are genes × labels, with zeros where nothing is known."""
        observed = by_type(counts, types, profiles.shape[1])
        genes, known = observed.sum(axis=1), np.outer(profiles.any(axis=1), profiles.any(axis=0))
        average, own = (
            shares / np.maximum(shares.sum(axis=0), 1e-12)
            for shares in (genes[:, None] * known, profiles * (genes > 0)[:, None])
        )
        expected = np.divide(own, average, out=np.ones(own.shape), where=average > 0).clip(0.01)
        return cls(observed, genes, observed.sum(axis=0), expected, max(ambient, _LEAST_AMBIENT))

    def ratios(self, genes: Ints, counts: Floats, types: Ints | int, own: Floats | float) -> tuple[Floats, Floats]:
        """Return the frequency of a gene in a type and in all others, relative to the slide's.

        A cell's `counts`, and its `own` molecules of the type, are left out: a profile finds evidence in any noise that
        it was learnt from.
        """
        with_cell, total = self.observed[genes, types], self.genes[genes] - counts
        seen = np.maximum(with_cell - counts * (np.asarray(own) > 0), 0)
        share = (self.sizes[types] - own) / np.maximum(self.sizes.sum() - own, 1e-9)
        expected = self.expected[genes, types] * ((seen + PRIOR) / (with_cell + PRIOR)) ** _LEAK
        of_type = (seen + PRIOR) / (share * total + PRIOR / expected)
        of_others = (total - seen + PRIOR) / ((1 - share) * total + PRIOR)
        return self.ambient + (1 - self.ambient) * of_type, of_others

    def weights(self, genes: Ints, counts: Floats, types: Ints | int, own: Floats | float) -> Floats:
        """Return the log likelihood ratio of a molecule."""
        return np.log(np.divide(*self.ratios(genes, counts, types, own)))

    def best(self, counts: csr_matrix, labels: Ints, shares: Floats) -> tuple[Ints, Floats]:
        """Choose among each cell's `voted` labels, the first of which it was learnt with. Also return the evidence."""
        evidence, n = np.zeros(labels.shape), labels.shape[1]
        for rank, types in enumerate(labels):
            for cell, genes, values, totals in _entries(counts, np.flatnonzero(types)):
                weights = self.weights(genes, values, types[cell], totals * (rank == 0))
                evidence[rank] += np.bincount(cell, damped(values) * weights, n)
        best = np.where(labels > 0, evidence + _VOTE * np.log(shares + 1e-9), -np.inf).argmax(axis=0), np.arange(n)
        return labels[best], evidence[best]

    def lead(self, counts: csr_matrix, learnt: Ints, types: Ints, around: Floats) -> Floats:
        """Return the nats by which a cell's type beats an even mixture of the two commonest `around` it, if any."""
        pair, lead = np.argsort(-around, axis=1, kind="stable")[:, :2].T, np.zeros(len(types))
        between = (types > 0) & (around[np.arange(len(types)), pair[-1]] >= _BETWEEN)
        for cell, genes, values, totals in _entries(counts, np.flatnonzero(between)):
            own, *others = (
                self.ratios(genes, values, t[cell], totals * (t == learnt)[cell])[0] for t in (types, *pair)
            )
            lead += np.bincount(cell, damped(values) * np.log(own / np.mean(others, axis=0)), len(types))
        return lead


def _entries(counts: csr_matrix, cells: Ints) -> Iterator[tuple[Ints, Ints, Floats, Floats]]:
    """Yield the cell, gene, count and cell's total of some cells' counts, a part at a time."""
    for part in np.array_split(cells, 1 + counts.nnz // _ENTRIES_AT_ONCE):
        some = counts[part].tocoo()
        yield part[some.row], some.col, some.data, np.bincount(some.row, some.data)[some.row]


def q_values(model: Evidence, counts: csr_matrix, types: Ints, evidence: Floats, kinds: Ints, seed: int) -> Floats:
    """Return the least share of false cells among a type's at which each is still called. Label 0 has 1.

    A decoy of a type is as large as a cell of another type, and has its genes from many such cells. Each kind of cell
    is judged apart, so that none hides among another. A speck may be the luckiest part of a cell, so its decoys are
    the best stretches of such decoys.
    """
    q, lengths = np.ones(len(types)), np.diff(counts.indptr)
    for label in np.unique(types[types > 0]):
        own, others = np.flatnonzero(types == label), np.flatnonzero((types != label) & (lengths > 0))
        if not len(others):
            q[own] = 0
            continue
        random, ends = np.random.default_rng(seed), np.cumsum(lengths[others])
        drawn = np.sort(random.integers(ends[-1], size=min(_POOL, 4 * ends[-1])))
        cell = np.searchsorted(ends, drawn, side="right")
        drawn += counts.indptr[others[cell] + 1] - ends[cell]
        pool = random.permutation(
            damped(values := counts.data[drawn]) * model.weights(counts.indices[drawn], values, label, 0)
        )
        sums, sizes = np.r_[0, np.cumsum(pool)], np.minimum(lengths[random.choice(others, _DECOYS)], len(pool))
        starts, size = random.integers(len(pool) - sizes + 1), min(ends[-1] // len(others), len(pool))
        decoys, rows = sums[starts + sizes] - sums[starts], sums[1 : 1 + len(pool) // size * size].reshape(-1, size)
        stretches = (rows - np.minimum.accumulate(rows, axis=1)).max(axis=1)
        for kind, null in ((GIVEN, decoys), (CALLED, decoys), (SPECK, stretches)):
            some = own[kinds[own] == kind]
            q[some] = least_fdr(evidence[some], null, len(others))
    return q


def least_fdr(evidence: Floats, decoys: Floats, n_null: float) -> Floats:
    """Return q-values, given that `n_null` cells like the decoys could have been among these."""
    decoys, order = np.sort(decoys), np.argsort(evidence, kind="stable")
    rising = evidence[order]
    # Beyond the best decoy, the chance of a log likelihood ratio falls at least as fast as its exponential rises.
    beyond = len(decoys) - np.searchsorted(decoys, rising) + np.exp(np.minimum(decoys[-1] - rising, 0))
    rate = n_null * np.minimum(beyond / len(decoys), 1) / (len(rising) - np.searchsorted(rising, rising))
    q = np.empty(len(order))
    q[order] = np.minimum(np.minimum.accumulate(rate), 1)
    return q
