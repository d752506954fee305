"""Which components the reference knows, and which of the others are one type, told by the genes that mark them."""

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import cut_tree, linkage
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import squareform
from scipy.special import bdtrc

from .constants import CONSTANTS
from .discover import Found
from .gain import with_ambient
from .prior import Prior
from .profiles import Floats, normalised
from .sample import Blocks

# A gene of which the slide has ten times what any type has marks none of them.
_SURPLUS = 0.1
# Of the product of a component's overlap with a type and its level of that type's genes.
_LEAST_SHOWN = 0.23
_SOME_OVERLAP = 0.17
# Listed markers must reach this share of their highest level, and this many times their background.
_LEAST_LEVEL, _ABOVE_BACKGROUND = 0.45, 3


def marks(ratios: Floats, frequencies: Floats) -> Floats:
    """Return genes × components: what each gene that a component is rich in adds to its divergence from the average."""
    rich = np.maximum(ratios, 1)
    return frequencies[:, None] * np.maximum(rich * np.log(rich) - rich + 1, 0)


def kin_by_profile(blocks: Blocks, found: Found, prior: Prior) -> Floats:
    """Return components × types: the overlap of their marks, or 0 where the component is not of that type."""
    model, observed = found.model, normalised(prior.frequencies[prior.shared])
    ratios, profiles = model.balanced(model.ratios, model.shares)[prior.shared], prior.profiles + _SURPLUS * observed
    contrasts = (profiles / profiles.mean(axis=0)).T
    overlap = _cosines(np.sqrt(marks(ratios, observed)), np.sqrt(marks(contrasts, observed)))
    # A type's most exclusive genes tell its own tissue from another whose spill the reference holds.
    levels, background = _levels(ratios, np.sqrt(marks(contrasts, profiles.mean(axis=0))) * contrasts**2)
    levels = (levels - background) / (levels.max(axis=0) - background + 1e-9)
    shown = (overlap >= CONSTANTS.kinship) & (overlap * levels >= _LEAST_SHOWN)

    # Few molecules give noisy marks, so some overlap will do if the type predicts about as well as the component.
    shares = normalised(np.bincount(overlap.argmax(axis=1), model.shares, len(profiles)) + 0.3 / len(profiles))
    trust = model.trust[prior.shared]
    hidden, units = (blocks.hidden.T @ found.beliefs)[prior.shared] * trust[:, None], normalised(observed * trust)
    own, given = (
        np.log(with_ambient(values / (units @ values), CONSTANTS.ambient))
        for values in (ratios, (profiles / (shares @ profiles)).T)
    )
    leads = (hidden * own).sum(axis=0)[:, None] - hidden.T @ given
    return overlap * (shown | ((leads < CONSTANTS.least_evidence) & (overlap >= _SOME_OVERLAP)))


def kin_by_markers(blocks: Blocks, found: Found, prior: Prior) -> Floats:
    """Return components × types: the level of the listed genes, or 0 where the component is not of that type."""
    kin = np.zeros((len(found.model.shares), len(prior.listed)))
    # By gene, and by molecule: a type may lack the rarer genes of its list, or the commonest.
    for weights in (prior.listed.T, prior.listed.T * np.sqrt(prior.frequencies[prior.shared, None])):
        levels, background = _levels(found.model.ratios[prior.shared], weights)
        least = np.maximum(_LEAST_LEVEL * levels.max(axis=0), _ABOVE_BACKGROUND * background)
        kin = np.maximum(kin, levels * (levels >= least))
    return kin * shows_markers(blocks, found.beliefs @ (kin > 0), prior)


def shows_markers(blocks: Blocks, members: Floats, prior: Prior) -> NDArray[np.bool_]:
    """Return for each list whether its blocks (blocks × types) hold more of its hidden markers than the others do.

    That must hold for each molecule and for each area, since stray molecules are a larger share of thin tissue.
    """
    listed = np.zeros((len(prior.shared), len(prior.listed)), np.float32)
    listed[prior.shared] = prior.listed.T
    markers, chances = blocks.hidden @ listed, (blocks.hiding > prior.frequencies / 2) * prior.frequencies @ listed
    observed, n = np.rint([(markers * members).sum(axis=0), markers.sum(axis=0)])
    shares = []
    for sizes in (blocks.depths + blocks.hidden_depths, np.ones(len(members), np.float32)):
        exposures = sizes[:, None] * chances[blocks.places[0]]
        shares.append((exposures * members).sum(axis=0) / (exposures.sum(axis=0) + 1e-30))
    return bdtrc(observed - 1, n.astype(int), np.minimum(np.maximum(*shares), 1)) < np.exp(-CONSTANTS.least_lead)


def _levels(ratios: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return components × types: the mean of each type's genes, as shares of their highest. And its lower quartile."""
    levels = (ratios / ratios.max(axis=1, keepdims=True)).T @ normalised(weights.T + 1e-20).T
    return levels, np.quantile(levels, 0.25, axis=0, method="lower")


def through_relatives(found: Found, kin: Floats) -> Floats:
    """Give the components without a type that of the others which share their chief marks, if only through a third."""
    model = found.model
    own = marks(model.balanced(model.ratios, model.shares), model.frequencies)
    families = connected_components(_cosines(own, own) >= CONSTANTS.relatives)[1]
    return np.where(kin.any(axis=1, keepdims=True), kin, np.equal.outer(families, families) @ kin)


def alike_sets(profiles: Floats, average: Floats, fewest: int, most: int) -> NDArray[np.intp]:
    """Return a number for each of some profiles, the same for those whose marks mostly overlap."""
    if len(profiles) <= fewest:
        return np.arange(len(profiles))
    own = np.sqrt(marks(profiles.T / (average[:, None] + 1e-30), average))
    tree = linkage(squareform(np.maximum(1 - _cosines(own, own), 0), checks=False), "average")
    return cut_tree(tree, np.clip(1 + np.count_nonzero(tree[:, 2] > 1 - CONSTANTS.alike), fewest, most))[:, 0]


def _cosines(first: Floats, second: Floats) -> Floats:
    first, second = (values / (np.linalg.norm(values, axis=0) + 1e-30) for values in (first, second))
    return first.T @ second
