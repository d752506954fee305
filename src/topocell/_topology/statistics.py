"""Integrals of landscapes, and tests of whether they differ."""

from typing import NamedTuple

import numpy as np

from .._linear import CONFOUNDED, basis, standardized

ENOUGH = 5  # random clouds as extreme as the observed one, after which more draws are of no use
_BATCH_VALUES = 2**22
_TIE = 1 - 1e-9  # a statistic that equals the observed one but for rounding counts as reaching it


def integration_weights(axis: np.ndarray, low: float, high: float) -> np.ndarray:
    """Return weights that integrate, from `low` to `high`, the line through values sampled on an axis."""
    spacing = np.diff(axis)
    start, stop = (np.clip((bound - axis[:-1]) / spacing, 0, 1) for bound in (low, high))
    to_right = spacing * (stop**2 - start**2) / 2
    return np.r_[spacing * (stop - start) - to_right, 0] + np.r_[0, to_right]


class PermutationTest(NamedTuple):
    """The outcome for the whole landscape, and for each point of the grid."""

    statistic: float
    p_value: float
    explained: np.ndarray
    p_adjusted: np.ndarray


def strata_of(samples: np.ndarray) -> np.ndarray:
    """Return the sets within which labels are exchanged: each sample that has several groups, and all the rest."""
    return np.unique(np.where(np.bincount(samples)[samples] > 1, samples, -1), return_inverse=True)[1]


def permutation_test(
    values: np.ndarray,
    groups: np.ndarray,
    strata: np.ndarray,
    n_permutations: int,
    rng: np.random.Generator,
    covariates: np.ndarray | None = None,
) -> PermutationTest:
    """Test the sum of squares between groups: summed over the grid, and at each point by the maximum statistic.

    `values` has one landscape for each unit. The maximum (Westfall and Young) controls the family-wise error. With
    covariates, what they leave unexplained is permuted (Freedman and Lane).
    """
    order = np.argsort(strata, kind="stable")
    shape, groups, strata = values.shape[1:], groups[order], strata[order]
    centred = values.reshape(len(values), -1)[order]
    rounding = 1e-9 * np.abs(centred).max()
    blocks, indicators = (np.eye(labels.max() + 1)[labels] for labels in (strata, groups))
    blocks /= np.sqrt(blocks.sum(axis=0))
    nuisance = blocks[:, :0] if covariates is None else basis(standardized(covariates[order]), without=blocks)
    known = np.c_[blocks, nuisance]
    effects = basis(indicators, without=known)
    if effects.shape[1] < basis(indicators, without=blocks).shape[1]:
        raise ValueError(CONFOUNDED)
    centred = centred - known @ (known.T @ centred)
    varies = np.abs(centred).max(axis=0) > rounding
    centred = centred[:, varies]
    total = (centred**2).sum(axis=0)

    def shares(orders: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the share that the groups explain: of the whole grid, and at each point."""
        between, taken = (
            sum(((column[orders] @ centred) ** 2 for column in design.T), np.zeros((len(orders), 1)))
            for design in (effects, nuisance)
        )
        left = np.maximum(total - taken, 1e-12 * total)
        return between.sum(axis=1) / (left.sum(axis=1) if len(total) else 1), between / left

    overall, observed = shares(np.arange(len(groups))[None])
    sums, maxima = [], []
    batch = max(1, _BATCH_VALUES // max(centred.shape))
    for done in range(0, n_permutations, batch):
        noise = rng.random((min(batch, n_permutations - done), len(groups)))
        whole, each = shares(np.argsort(strata + noise, axis=1))
        sums.append(whole)
        maxima.append(each.max(axis=1, initial=0))

    explained = np.zeros(len(varies))
    explained[varies] = observed[0]
    return PermutationTest(
        float(overall[0] * total.sum()),
        float(_p_value(overall[0], np.concatenate(sums))),
        explained.reshape(shape),
        _p_value(explained, np.concatenate(maxima)).reshape(shape),
    )


def deviation_test(observed: float, draws: np.ndarray, n_first: int) -> tuple[float, float, bool]:
    """Return the z-score of an integral among random ones, its two-sided p-value, and whether that is settled.

    Draws beyond `n_first` count only until enough lie as far out as the observed one (Besag and Clifford).
    """
    # Integrals are bounded by zero and skewed. Their cube roots are not, so too few loops can stand out as well.
    own, roots = np.cbrt(observed), np.cbrt(draws)
    spread = max(roots.std(ddof=1), 1e-9 * max(own, roots.mean()))
    z_score = (own - roots.mean()) / spread if spread else 0.0
    centre = np.r_[own, roots[:n_first]].mean()
    reached = np.flatnonzero(np.abs(roots - centre) >= abs(own - centre) - 1e-9 * centre)
    settled = len(reached) >= ENOUGH
    if settled and reached[ENOUGH - 1] >= n_first:
        return z_score, ENOUGH / (reached[ENOUGH - 1] + 1), True
    n_counted = n_first if settled else len(draws)
    return z_score, (1 + np.count_nonzero(reached < n_counted)) / (1 + n_counted), settled


def _p_value(observed: np.ndarray, null: np.ndarray) -> np.ndarray:
    return (1 + len(null) - np.searchsorted(np.sort(null), observed * _TIE)) / (1 + len(null))
