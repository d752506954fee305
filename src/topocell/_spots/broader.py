"""Broader types, found from the profiles, for the spots that cannot choose among some alike types."""

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform

from .fit import Fit
from .profiles import Floats, normalised

# A broader type is offered if at least this share of the molecules would fall back to it.
_LEAST_USE = 0.002
_ALIKE = 0.75


def broader_types(profiles: Floats, fits: list[Fit]) -> NDArray[np.bool_]:
    """Return groups × types, the smallest first: tied types, and the branches of the types' tree that are needed.

    A branch counts only if its types are clearly more alike than two different types of the slide usually are.
    """
    n = len(profiles)
    roots = np.sqrt(profiles.astype(float))
    distances = np.sqrt(np.maximum(1 - roots @ roots.T, 0)) * ~np.eye(n, dtype=bool)
    shares = normalised(np.sum([fit.model.shares @ fit.names for fit in fits], axis=0) + 1e-9)
    usual = shares @ distances @ shares / max(1 - shares @ shares, 1e-12)

    confidence = np.vstack([fit.confidence for fit in fits])
    doubts = confidence[confidence.max(axis=1) < 0.5]
    ties = [tied for fit in fits for tied in np.equal.outer(np.unique(fit.ties), fit.ties) if 1 < tied.sum() < n]
    groups, branches = list(ties), list(np.eye(n, dtype=bool))
    for left, right, height, _ in linkage(squareform(distances, checks=False), "average")[:-1]:
        branches.append(branches[int(left)] | branches[int(right)])
        settled = doubts[:, branches[-1]].sum(axis=1) >= 0.5
        splits_tie = any((tied & branches[-1]).any() and (tied & ~branches[-1]).any() for tied in ties)
        if height < _ALIKE * usual and not splits_tie and settled.sum() >= _LEAST_USE * len(confidence):
            groups.append(branches[-1])
            doubts = doubts[~settled]
    members = np.unique(np.array(groups, bool).reshape(-1, n), axis=0)[::-1]
    return members[np.argsort(members.sum(axis=1), kind="stable")]
