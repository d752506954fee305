"""What the fits of a slide's sections and cores say about each type."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .fit import Fit
from .profiles import Floats, Types, normalised

_LISTED_GENES = 10
# Two types are confused if windows waver between them this often, relative to how often they settle on one.
_CONFUSION = 0.25


class Summary(NamedTuple):
    """One entry a type."""

    shares: Floats
    """Of the molecules. Those of no type are the rest."""
    support: Floats
    """The nats that hidden molecules gain in its windows, under the reference's own profiles."""
    profiles: Floats
    """Types × the slide's genes."""
    genes: list[NDArray[np.intp]]
    """Those that most set it apart from the slide's average."""
    confused: NDArray[np.bool_]
    """Types × types."""


def summarise(fits: list[Fit], molecules: list[float], types: Types) -> Summary:
    """Pool the fits by their molecules. A type that no component is named after keeps the reference's profile."""
    n_types, n_genes = len(types.profiles), len(types.numbers)
    shares, support, average = np.zeros(n_types), np.zeros(n_types), np.zeros(n_genes)
    profiles, together = np.zeros((n_types, n_genes)), np.zeros((n_types, n_types))
    confused = np.zeros((n_types, n_types), bool)
    for fit, weight in zip(fits, normalised(np.array(molecules)), strict=True):
        model, gains = fit.model, fit.support.by_component
        parts = weight * model.shares[:, None] * fit.names
        shares += parts.sum(axis=0)
        support += gains @ fit.names[: len(gains)]
        average[fit.genes] += weight * model.frequencies
        likeliest = fit.names >= fit.names.max(axis=1, keepdims=True) / 2
        profiles[:, fit.genes] += (model.frequencies[:, None] * model.ratios @ (parts * likeliest)).T
        together += weight * fit.confidence.T @ fit.confidence / len(fit.confidence)
        confused |= np.equal.outer(fit.ties, fit.ties)
    unseen = ~profiles.any(axis=1)
    profiles[unseen] = np.pad(types.profiles[unseen], [(0, 0), (0, 1)])[:, types.numbers]
    profiles = normalised(profiles)

    confused |= together > _CONFUSION * np.maximum.outer(np.diag(together), np.diag(together))
    contrasts = profiles * np.log((profiles + 1e-12) / (average + 1e-12)) * (average > 0)
    genes = [
        order[own[order] > 1e-6]
        for own, order in zip(contrasts, np.argsort(-contrasts, kind="stable")[:, :_LISTED_GENES], strict=True)
    ]
    return Summary(shares, support, profiles.astype(np.float32), genes, confused & ~np.eye(n_types, dtype=bool))
