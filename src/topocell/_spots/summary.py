"""What the fits of a slide's sections and cores say about each type."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .fit import Fit
from .kinship import marks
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
    average: Floats
    """The slide's profile."""
    genes: list[NDArray[np.intp]]
    """Those that most set it apart from the slide's average."""
    confused: NDArray[np.bool_]
    """Types × types."""


def summarise(fits: list[Fit], molecules: list[float], types: Types) -> Summary:
    """Pool the fits by their molecules. A type that no component is named after keeps the reference's profile."""
    n_types, n_genes = len(fits[0].ties), len(types.numbers)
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
    unseen = np.flatnonzero(~profiles.any(axis=1))
    profiles[unseen] = np.pad(types.profiles[unseen], [(0, 0), (0, 1)])[:, types.numbers]
    profiles = normalised(profiles)

    confused |= together > _CONFUSION * np.maximum.outer(np.diag(together), np.diag(together))
    genes = chief_genes(profiles, average)
    return Summary(
        shares, support, profiles.astype(np.float32), average, genes, confused & ~np.eye(n_types, dtype=bool)
    )


def chief_genes(profiles: Floats, average: Floats) -> list[NDArray[np.intp]]:
    """Return for each profile the genes that most set it apart from the average."""
    contrasts = marks(profiles.T / (average[:, None] + 1e-30) * (average[:, None] > 0), average).T
    orders = np.argsort(-contrasts, kind="stable")[:, :_LISTED_GENES]
    return [order[own[order] > 1e-6] for own, order in zip(contrasts, orders, strict=True)]
