"""Components from the slide alone: split them, run EM, and keep those that the others cannot stand in for."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls

from .constants import CONSTANTS
from .gain import with_ambient
from .mixture import Mixture, best_gains, plain_tally
from .modules import shrunk_ratios
from .profiles import Floats, normalised
from .sample import Blocks
from .splits import splits

_COMPARED_GENES = 3000
_GENERATIONS = 5
# The harmonic mean that takes a molecule out of a profile overshoots, since related components keep it.
_LEFT_OUT = 0.7
_FAINTEST = 4


class Search(NamedTuple):
    """How many components to keep, and how hard they are to see."""

    fewest: int = 1
    most: int = CONSTANTS.many
    faintness: float = 2
    """From 1, where a molecule says much of its type, to 4. Neighbours then count for more, and EM runs longer."""

    @property
    def faint(self) -> bool:
        """Whether the types are hard to see, as in a sparse whole transcriptome."""
        return self.faintness > _FAINTEST / 2

    def given(self, gain: float) -> "Search":
        """Return the search for a slide with this gain for each molecule."""
        return self._replace(faintness=float(np.clip(CONSTANTS.clear_gain / max(gain, 1e-9), 1, _FAINTEST)))


class Found(NamedTuple):
    """Components without names, and the windows' beliefs in them."""

    model: Mixture
    beliefs: Floats

    @classmethod
    def on(cls, blocks: Blocks, model: Mixture) -> "Found":
        """Take a model to other blocks."""
        model = replace(model, window_depth=blocks.window_depth)
        return cls(model, model.beliefs(blocks))

    def gains(self, blocks: Blocks) -> tuple[Floats, float]:
        """Return the gain in each component's windows, and the ambient share that gives it."""
        return best_gains(blocks, self.beliefs, self.model.balanced(self.model.ratios, self.model.shares))


def settle(blocks: Blocks, frequencies: Floats, beliefs: Floats, search: Search, rounds: int = 1) -> Found:
    """Run rounds of EM from some beliefs."""
    for _ in range(rounds):
        tally = plain_tally(blocks, frequencies, beliefs)
        ratios, without = shrunk_ratios(tally, frequencies)
        shares = normalised(tally.expected.sum(axis=0) + 1)
        model = Mixture(ratios, shares, frequencies, CONSTANTS.ambient, blocks.window_depth)
        # A molecule must not vouch for the component whose profile it went into, or noise would make types.
        own = model.trust[:, None] * np.log(with_ambient(ratios, model.ambient) / with_ambient(without, model.ambient))
        beliefs = model.beliefs(blocks, (beliefs, -_LEFT_OUT * own, search.faintness / 4))
    return Found(model, beliefs)


def grow(blocks: Blocks, found: Found, search: Search, least: float, parts: Floats | None = None) -> Found:
    """Split the components, by default each, and return those of the next generation that lead by `least` nats."""
    frequencies, beliefs = found.model.frequencies, found.beliefs
    parts = splits(blocks, *found, faint=search.faint) if parts is None else parts
    beliefs = normalised(np.hstack([beliefs * (1 - parts.max(axis=1, keepdims=True)), parts]))
    return pruned(blocks, settle(blocks, frequencies, beliefs, search, round(3 + search.faintness)), search, least)


def discover(blocks: Blocks, found: Found, search: Search) -> Found:
    """Grow generations for as long as they add components. A young one is judged more mildly than the last."""
    for generation in range(_GENERATIONS):
        n, found = len(found.model.shares), grow(blocks, found, search, CONSTANTS.least_lead / 2)
        if len(found.model.shares) <= n and generation >= search.faintness - 1:
            break
    found = settle(blocks, found.model.frequencies, found.beliefs, search, 2)
    return pruned(blocks, found, search, CONSTANTS.least_lead)


def pruned(blocks: Blocks, found: Found, search: Search, least: float) -> Found:
    """Drop, one at a time, the components whose hidden molecules a blend of the others predicts about as well.

    That takes out copies, fits to noise, and the borders between two types.
    """
    model, beliefs = found
    balanced = model.balanced(model.ratios, model.shares)
    gain = best_gains(blocks, beliefs, balanced, None, model.ambient)[0].sum() / blocks.hidden.sum()
    ratios, trust = with_ambient(balanced, model.ambient), model.trust
    hidden, by_patch = blocks.hidden.T @ beliefs, blocks.by_patch(blocks.hidden_depths, beliefs)
    needed = np.maximum(least, CONSTANTS.distinctness * gain * hidden.sum(axis=0))
    hidden *= trust[:, None]
    by_patch *= hidden.sum(axis=0) / (by_patch.sum(axis=0) + 1e-9)
    coverage = (blocks.hiding * trust) @ ratios + np.float32(1e-30)

    # Each component's weighted least squares on the others, reduced to a square matrix.
    genes = np.argsort(-model.frequencies, kind="stable")[:_COMPARED_GENES]
    common, units = ratios[genes].astype(float), (model.frequencies * trust)[genes]
    squares = [np.linalg.cholesky((common.T * units / own) @ common + 1e-9 * np.eye(len(needed))).T for own in common.T]

    def lead(k: int) -> tuple[float, NDArray[np.intp]]:
        others = np.flatnonzero(kept & (np.arange(len(kept)) != k))
        blend = normalised(nnls(squares[k][:, others], squares[k][:, k], maxiter=1000)[0] + 1e-9).astype(np.float32)
        nats = hidden[:, k] @ np.log(ratios[:, k] / (ratios[:, others] @ blend))
        nats -= by_patch[:, k] @ np.log(coverage[:, k] / (coverage[:, others] @ blend))
        return nats, others[blend > 1e-3]

    kept, leads = np.ones(len(needed), bool), dict[int, tuple[float, NDArray[np.intp]]]()
    while kept.sum() > search.fewest:
        current = {k: own for k, own in leads.items() if kept[own[1]].all()}
        leads = {k: current.get(k) or lead(k) for k in np.flatnonzero(kept).tolist()}
        weakest = min(leads, key=lambda k: leads[k][0] / needed[k])
        if leads[weakest][0] > needed[weakest]:
            if kept.sum() <= search.most:
                break
            # Where there is no room for all, neither the largest nor the most distinct should take it all.
            weakest = min(leads, key=lambda k: leads[k][0] / np.sqrt(needed[k]))
        kept[weakest] = False
    return settle(blocks, model.frequencies, np.ascontiguousarray(beliefs[:, kept]), search)
