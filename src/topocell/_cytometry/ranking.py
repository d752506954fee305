"""Which populations to look at first, and which to doubt."""

import numpy as np
from scipy.stats import binom

from .mixture import rows_of
from .rare import Populations
from .scores import overlaps

# In units of a marker's spread: two cell types differ by this much, and a doublet has the brighter one's level.
_DIFFERENT, _MISMATCH, _REACHED, _BETTER = 3.5, 3.0, 0.6, 0.5
_PARENT_RATIO, _PARENT_SHARE, _LARGER = 4, 0.01, 1.15
_ONE_SOURCE, _CHANCE = 0.9, 1e-3
_COMMON, _HALF_TRUSTED = 0.1, 40
_FLAG_FACTOR = 0.25


def doublet_parents(found: Populations, event_sizes: np.ndarray | None) -> dict[int, tuple[int, int]]:
    """Return the populations that have the markers of two common ones, and those two.

    Where scatter or DNA was measured, a doublet must also be larger than a cell of either kind.
    """
    counts, means, parents = np.bincount(found.labels), found.means, {}
    sizes = None
    if event_sizes is not None and np.isfinite(event_sizes).all():
        sizes = np.array([np.median(event_sizes[rows]) for rows in rows_of(found.labels)])
    for k, own in enumerate(means):
        common = np.flatnonzero(counts >= max(_PARENT_RATIO * counts[k], _PARENT_SHARE * counts.sum()))
        a, b = (common[side] for side in np.triu_indices(len(common), 1))
        gaps, high = means[a] - means[b], np.maximum(means[a], means[b])
        differ, mismatch = abs(gaps) > _DIFFERENT, own - high
        fits = np.where(differ, -mismatch < (1 - _REACHED) * abs(gaps), -mismatch < _MISMATCH) & (mismatch < _MISMATCH)
        # One marker of another lineage is common in real cells, unless the panel has no second one to give.
        needed = 1 if sizes is not None or len(own) < 20 else 2
        likely = fits.all(axis=1) & (
            np.minimum((differ & (gaps > 0)).sum(axis=1), (differ & (gaps < 0)).sum(axis=1)) >= needed
        )
        # Two must explain it far better than any one does.
        likely &= (mismatch**2).sum(axis=1) < _BETTER * ((own - means[common]) ** 2).sum(axis=1).min(initial=np.inf)
        if sizes is not None:
            likely &= sizes[k] > _LARGER * (sizes[a] + sizes[b]) / 2
        if likely.any():
            best = np.where(likely, (mismatch**2).sum(axis=1), np.inf).argmin()
            parents[k] = int(a[best]), int(b[best])
    return parents


def single_sources(labels: np.ndarray, sources: np.ndarray) -> dict[int, int]:
    """Return the populations that one sample or batch has nearly to itself, whatever its size, and that source."""
    counts = overlaps(labels, sources)
    shares = counts.sum(axis=0) / len(labels)
    rates = counts / np.maximum(shares, 1e-300)
    top = rates.argmax(axis=1)
    chance = binom.sf(counts[np.arange(len(top)), top] - 1, counts.sum(axis=1), shares[top])
    alone = (rates.max(axis=1) >= _ONE_SOURCE * rates.sum(axis=1)) & (chance < _CHANCE)
    return {int(k): int(top[k]) for k in np.flatnonzero(alone)}


def scores(found: Populations, flagged: np.ndarray) -> np.ndarray:
    """Return rarity × distinctness × stability × support, and less for a population with a flag."""
    sizes = np.bincount(found.labels)
    distinct = (found.valley - np.expm1(-(found.distinctness**2) / 8)) / 2
    support = sizes / (sizes + _HALF_TRUSTED * (1 - found.valley))  # a few events need a gap to be believed
    return (
        np.log10(1 + _COMMON * sizes.sum() / sizes)
        * distinct
        * found.stability
        * support
        * np.where(flagged, _FLAG_FACTOR, 1)
    )
