"""Profiles from few molecules: each gene is drawn towards the genes that the components use as they use it."""

import numpy as np

from .constants import CONSTANTS
from .lanes import LANES
from .mixture import Tally
from .profiles import Floats, normalised
from .softmax import softmax_columns

_ROUNDS = 4
# Rare genes are more often particular to a type, so each band of frequencies has its own shares of the modules.
_BANDS = 5


def shrunk_ratios(tally: Tally, frequencies: Floats) -> tuple[Floats, Floats]:
    """Return genes × components over the slide's average, and the same had each lacked one molecule of the gene.

    The prior is a mixture of modules, each with a ratio for every component, which is fitted to all the genes.
    """
    observed, strength = tally.observed, np.float32(CONSTANTS.prior)
    # The frequencies also count the hidden molecules, which must not show through.
    expected = tally.expected * ((observed.sum(axis=1) + 0.01) / (tally.expected.sum(axis=1) + 0.01))[:, None]
    shares = normalised(expected.sum(axis=0) + 1)
    own = np.eye(len(shares), dtype=np.float32)
    modules = np.vstack([0 * shares + 1, 1 + 3 * own, 0.3 + 10 * own / np.maximum(3 * shares, 0.3)])
    modules /= (modules @ shares)[:, None]

    band = np.minimum(np.log2(frequencies / frequencies.min()) // 2, _BANDS - 1).astype(np.intp)
    n, sizes = len(shares), np.ones((len(modules), _BANDS), np.float32)
    by_gene = np.hstack([observed, expected, np.eye(_BANDS, dtype=np.float32)[band]], dtype=np.float32)
    padded, members = np.pad(by_gene, [(0, LANES), (0, 0)]), np.empty((len(modules), len(by_gene)), np.float32)
    for _ in range(_ROUNDS):
        terms = np.hstack([np.log(modules), -modules, np.log(sizes)], dtype=np.float32)
        softmax_columns(terms @ padded.T, np.ones(len(by_gene), np.float32), members)
        sums = members @ by_gene + 1
        sizes, modules = sums[:, 2 * n :], sums[:, :n] / sums[:, n : 2 * n]

    ratios = (observed + strength) / (expected + strength / (members.T @ modules))
    without = (np.maximum(observed - 1, 0) + strength) / (expected + strength * (members.T @ (1 / modules)))
    totals = frequencies @ ratios
    return ratios / totals, without / totals
