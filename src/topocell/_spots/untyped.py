"""Tissue that has no type: that which is only the slide's average, and that which the reference lacks."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .constants import CONSTANTS
from .learn import Learnt
from .profiles import Floats

# Smaller regions of the average turn up by chance where the commonest type is close to it.
_LEAST_REGION = 0.25
_LISTED_GENES = 30


class Unknown(NamedTuple):
    """A component that no type of the reference describes."""

    share: float
    genes: NDArray[np.intp]
    """The slide's numbers of the genes that it is rich in, the most significant first."""
    enrichment: Floats
    """Their counts over those of the slide's average."""


def share_without_type(learnt: Learnt) -> float:
    """Return the prior that a window holds nothing but the slide's average, or 0 if there is no sign of such places.

    Where most molecules look ambient, that may as well mean that many places have no cell.
    """
    model, k = learnt.model.with_average(learnt.untyped), learnt.model.shares.argmax()
    contrast = (model.frequencies * model.ratios[:, k]) @ (model.weights[:, k] - model.weights[:, -1])
    # A type that fills the slide is its average.
    found = learnt.untyped_regions >= _LEAST_REGION and model.window_depth * contrast >= CONSTANTS.tie
    return max(learnt.untyped_regions * found, learnt.ambient**CONSTANTS.no_type * learnt.mostly_ambient)


def unknown_groups(
    learnt: Learnt, flagged: NDArray[np.bool_], genes: NDArray
) -> tuple[NDArray[np.int8], list[Unknown]]:
    """Return numbers for the flagged components that have genes of their own, the largest first, and those genes."""
    shares, (observed, expected) = learnt.model.shares, learnt.tally
    numbers, groups = np.zeros(len(flagged), np.int8), list[Unknown]()
    for k in sorted(np.flatnonzero(flagged), key=lambda k: -shares[k])[: np.iinfo(np.int8).max]:
        enrichment = (observed[:, k] + 1) / (expected[:, k] + 1)
        surprise = observed[:, k] * np.log(enrichment) - observed[:, k] + expected[:, k]
        rich = np.flatnonzero((enrichment > 2) & (surprise > CONSTANTS.least_evidence))
        if len(rich := rich[np.argsort(-surprise[rich], kind="stable")][:_LISTED_GENES]):
            groups.append(Unknown(float(shares[k]), genes[rich], enrichment[rich]))
            numbers[k] = len(groups)
    return numbers, groups
