"""One set of new types for the components, of all sections and cores, that the reference does not name."""

import numpy as np

from .constants import CONSTANTS
from .fit import Fit
from .kinship import alike_sets
from .profiles import Floats, normalised


def name_new(fits: list[Fit], molecules: list[float], n_genes: int, n_new: int | None) -> list[Fit]:
    """Add types after the reference's, the commonest first: `n_new`, if there are as many components."""
    weights, average = normalised(np.array(molecules)), np.zeros(n_genes)
    profiles = [np.zeros((np.count_nonzero(fit.new), n_genes)) for fit in fits]
    for fit, weight, own in zip(fits, weights, profiles, strict=True):
        own[:, fit.genes] = fit.model.frequencies * fit.model.ratios[:, fit.new].T
        average[fit.genes] += weight * fit.model.frequencies
    shares = np.concatenate([weight * fit.model.shares[fit.new] for fit, weight in zip(fits, weights, strict=True)])
    members = new_types(np.vstack(profiles), shares, average, n_new)

    named = []
    for fit, own in zip(fits, np.split(members, np.cumsum([len(own) for own in profiles])), strict=False):
        names = np.pad(fit.names, [(0, 0), (0, members.shape[1])])
        names[fit.new, len(fit.ties) :] = own
        ties = np.append(fit.ties, len(fit.ties) + np.arange(members.shape[1], dtype=np.int32))
        named.append(fit._replace(names=names, ties=ties))
    return named


def new_types(profiles: Floats, shares: Floats, average: Floats, n_new: int | None) -> Floats:
    """Return profiles × types, in which those that are alike have one type. The commonest comes first."""
    if n_new == 0 or not len(profiles):
        return np.zeros((len(profiles), 0))
    numbers = alike_sets(profiles, average, n_new or 1, n_new or CONSTANTS.most_types)
    return np.eye(numbers.max() + 1)[numbers][:, np.argsort(-np.bincount(numbers, shares), kind="stable")]
