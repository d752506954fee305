"""Tissue that has no type, since it is only the slide's average."""

from .constants import CONSTANTS
from .learn import Learnt

# Smaller regions of the average turn up by chance where the commonest type is close to it.
_LEAST_REGION = 0.25


def share_without_type(learnt: Learnt) -> float:
    """Return the prior that a window holds nothing but the slide's average, or 0 if there is no sign of such places.

    Where most molecules look ambient, that may as well mean that many places have no cell.
    """
    model, k = learnt.model.with_average(learnt.untyped), learnt.model.shares.argmax()
    contrast = (model.frequencies * model.ratios[:, k]) @ (model.weights[:, k] - model.weights[:, -1])
    # A type that fills the slide is its average.
    found = learnt.untyped_regions >= _LEAST_REGION and model.window_depth * contrast >= CONSTANTS.tie
    return max(learnt.untyped_regions * found, learnt.ambient**CONSTANTS.no_type * learnt.mostly_ambient)
