"""The sums over a sample's blocks that each round of EM repeats."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from .._jit import inner, kernel
from .lanes import LANES, first, larger, load, peak, repeat, store, total
from .softmax import exp_negative


def arrays_of(matrix: csr_matrix) -> tuple[NDArray, NDArray, NDArray]:
    """Return a sparse matrix as these kernels take it."""
    return matrix.indptr, matrix.indices, matrix.data


@inner
def _row_times(matrix: tuple, row: int, dense: NDArray, offset: int) -> Any:
    """Return lanes of one row of a sparse matrix times a dense one."""
    (starts, columns, values), sums = matrix, repeat(0)
    for i in range(np.uint32(starts[row]), np.uint32(starts[row + 1])):
        sums += values[i] * load(dense, columns[i] * dense.shape[1] + offset)
    return sums


@inner
def exponentiate(odds: NDArray, n: int) -> np.float32:
    """Turn the first `n` log-odds into odds against the greatest, blank their last lanes, and return their sum."""
    highest, sums = repeat(-np.inf), repeat(0)
    for lane in range(0, n, LANES):
        highest = larger(highest, first(load(odds, lane), n - lane, -np.inf))
    top = peak(highest)
    for lane in range(0, n, LANES):
        own = first(exp_negative(load(odds, lane) - top), n - lane, 0)
        store(odds, lane, own)
        sums += own
    return total(sums)


@kernel
def window_beliefs(
    counts: tuple,
    around: tuple,
    patches: NDArray,
    weights: NDArray,
    trusted: NDArray,
    coverage: NDArray,
    prior: NDArray,
    earlier: NDArray,
    own_weights: NDArray,
    bonus: np.float32,
    out: NDArray,
) -> None:
    """Set ``out = softmax(around @ odds + prior)``, a patch at a time. `patches` has the first block of each.

    ``odds = counts @ weights - trusted * coverage[patch]``, plus ``earlier * (counts @ own_weights + bonus)`` if there
    are earlier beliefs.
    """
    n, longest = weights.shape[1], 0
    for patch in range(len(coverage)):
        longest = max(longest, patches[patch + 1] - patches[patch])
    odds, summed = np.empty((longest, n), np.float32), np.empty(n + LANES, np.float32)
    for patch in range(len(coverage)):
        start = patches[patch]
        for block in range(start, patches[patch + 1]):
            for lane in range(0, n, LANES):
                own = _row_times(counts, block, weights, lane) - trusted[block] * load(coverage, patch * n + lane)
                if len(earlier):
                    own += load(earlier, block * n + lane) * (_row_times(counts, block, own_weights, lane) + bonus)
                store(odds, (block - start) * n + lane, own)
        for block in range(start, patches[patch + 1]):
            for lane in range(0, n, LANES):
                store(summed, lane, _row_times(around, block, odds, lane - start * n) + load(prior, lane))
            unit = np.float32(1) / exponentiate(summed, n)
            for lane in range(0, n, LANES):
                store(out, block * n + lane, load(summed, lane) * unit)


@kernel
def expected_ratios(hidden: tuple, patches: NDArray, beliefs: NDArray, ratios: NDArray, by_patch: NDArray) -> NDArray:
    """Return ``Σ_k b_k r_k`` for each hidden entry: of its own gene, and of all that its patch hides."""
    (starts, genes, _), n = hidden, beliefs.shape[1]
    expected = np.empty((2, len(genes)), np.float32)
    for block in range(len(beliefs)):
        for i in range(starts[block], starts[block + 1]):
            own, together = repeat(0), repeat(0)
            for lane in range(0, n, LANES):
                belief = first(load(beliefs, block * n + lane), n - lane, 0)
                own += belief * load(ratios, genes[i] * n + lane)
                together += belief * load(by_patch, patches[block] * n + lane)
            expected[0, i], expected[1, i] = total(own), total(together)
    return expected


@kernel
def share_out(
    counts: tuple,
    patches: NDArray,
    beliefs: NDArray,
    undo: NDArray,
    explain: NDArray,
    ambient_odds: np.float32,
    by_gene: NDArray,
    by_patch: NDArray,
) -> None:
    """Add each molecule's parts, in proportion to ``beliefs * explain``, against ``ambient_odds * beliefs @ undo``.

    All but the beliefs are padded with zeros to whole lanes.
    """
    (starts, genes, values), n, width = counts, beliefs.shape[1], undo.shape[1]
    for block in range(len(beliefs)):
        for i in range(starts[block], starts[block + 1]):
            row, place, sums = genes[i] * width, patches[block] * width, repeat(0)
            for lane in range(0, n, LANES):
                rivals = load(explain, row + lane) + ambient_odds * load(undo, row + lane)
                sums += load(beliefs, block * n + lane) * rivals
            unit = values[i] / total(sums)
            for lane in range(0, n, LANES):
                parts = unit * load(beliefs, block * n + lane) * load(explain, row + lane)
                store(by_gene, row + lane, load(by_gene, row + lane) + parts)
                store(by_patch, place + lane, load(by_patch, place + lane) + parts)


@kernel
def gene_pairs(counts: tuple, around: tuple, n_genes: int) -> NDArray:
    """Return ``counts.T @ around @ counts``."""
    (starts, genes, values), (firsts, neighbours, weights) = counts, around
    width = n_genes + -n_genes % LANES
    pairs, window = np.zeros((n_genes, width), np.float32), np.zeros(width, np.float32)
    for block in range(len(starts) - 1):
        for j in range(firsts[block], firsts[block + 1]):
            for i in range(np.uint32(starts[neighbours[j]]), np.uint32(starts[neighbours[j] + 1])):
                window[np.uint32(genes[i])] += weights[j] * values[i]
        for lane in range(0, width, LANES):
            own = load(window, lane)
            store(window, lane, repeat(0))
            for i in range(np.uint32(starts[block]), np.uint32(starts[block + 1])):
                store(pairs, genes[i] * width + lane, load(pairs, genes[i] * width + lane) + values[i] * own)
    return pairs[:, :n_genes]
