"""A slide as a mixture of components, each a profile over all of its genes, and one round of EM on its windows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .beliefs import arrays_of, expected_ratios, share_out, window_beliefs
from .constants import CONSTANTS
from .gain import best_ambient, gains, with_ambient
from .lanes import LANES, loadable
from .profiles import Floats, normalised
from .sample import Blocks


class Tally(NamedTuple):
    """The molecules that the windows give each component. Both are genes × components."""

    observed: Floats
    expected: Floats
    """If the component's profile were the slide's average."""

    def take(self, components: NDArray | slice) -> "Tally":
        """Return that of some components."""
        return Tally(self.observed[:, components], self.expected[:, components])


@dataclass(frozen=True)
class Mixture:
    """Components with their shares of the molecules."""

    ratios: Floats
    """Genes × components: a gene's share of the component's molecules over its share of the slide's."""
    shares: Floats
    frequencies: Floats
    ambient: float
    window_depth: float

    @cached_property
    def trust(self) -> Floats:
        """How many times a molecule of each gene counts. As under a negative binomial, no one gene decides."""
        trust = 1 / (1 + np.float32(CONSTANTS.damping * self.window_depth) * self.frequencies)
        return trust / (trust @ self.frequencies)

    @cached_property
    def _relative(self) -> Floats:
        ratios = with_ambient(self.ratios, self.ambient)
        return ratios / ((self.trust * self.frequencies) @ ratios)

    @cached_property
    def weights(self) -> Floats:
        """Genes × components: the log-likelihood ratio of one molecule."""
        return self.trust[:, None] * np.log(self._relative)

    def with_average(self, share: float) -> "Mixture":
        """Add the average of the components as one more."""
        ratios = np.column_stack([self.ratios, self.ratios @ self.shares.astype(np.float32)])
        return replace(self, ratios=ratios, shares=np.append(self.shares * (1 - share), share))

    def only(self, kept: NDArray[np.bool_]) -> "Mixture":
        """Drop some components."""
        return replace(self, ratios=self.ratios[:, kept], shares=normalised(self.shares[kept]))

    def largest(self, n: int) -> NDArray[np.bool_]:
        """Return which components are among the `n` largest."""
        return np.argsort(np.argsort(-self.shares, kind="stable")) < n

    def balanced(self, ratios: Floats, shares: Floats) -> Floats:
        """Rescale genes × components so that together they give the slide's average. Noise then has no gain."""
        for _ in range(2):
            ratios = ratios / (ratios @ shares.astype(np.float32))[:, None]
            ratios = ratios / (self.frequencies @ ratios)
        return ratios

    def at_hidden(self, hiding: Floats, patches: NDArray, genes: NDArray) -> Floats:
        """Return 2 × molecules × components: the ratio of each one's gene, and of all that its patch hides."""
        ratios = with_ambient(self.balanced(self.ratios, self.shares), self.ambient)
        return np.array([ratios[genes], (hiding @ ratios)[patches]])

    def _coverage(self, blocks: Blocks) -> Floats:
        """Return patches × components: what a molecule's weight owes to the choice of the hidden genes."""
        usual = self.trust * self.frequencies
        sums = blocks.visible @ (usual[:, None] * np.column_stack([self._relative, np.ones_like(usual)])) + 1e-12
        return np.log(sums[:, :-1] / sums[:, -1:])

    def evidence(self, blocks: Blocks) -> Floats:
        """Return blocks × components, the log-likelihood ratios of their molecules, given which genes are hidden."""
        evidence = blocks.counts @ self.weights
        evidence -= (blocks.counts @ self.trust)[:, None] * self._coverage(blocks)[blocks.places[0]]
        return evidence

    def beliefs(self, blocks: Blocks, after: tuple[Floats, Floats, float] | None = None) -> Floats:
        """Return blocks × components, from each block's window.

        `after` has earlier beliefs, in proportion to which each molecule and each block get a further weight. The
        shares then count as they are.
        """
        earlier, weights, bonus = after or (self.weights[:0], self.weights[:0], 0)
        sparsity = 1 if after else CONSTANTS.sparsity
        tables = self.weights, blocks.counts @ self.trust, self._coverage(blocks), sparsity * np.log(self.shares)
        beliefs = np.empty((blocks.counts.shape[0], len(self.shares)), np.float32)
        window_beliefs(
            arrays_of(blocks.counts),
            arrays_of(blocks.around),
            blocks.patch_starts,
            *map(loadable, (*tables, earlier, weights)),
            np.float32(bonus),
            beliefs,
        )
        return beliefs

    def tally(self, blocks: Blocks, beliefs: Floats) -> Tally:
        """Share out each molecule by its gene and by its window without it. The ambient part goes to no one."""
        n, undo = len(self.shares), np.exp(np.clip(-self.weights, -20, 20))
        tables = [np.pad(loadable(table), [(0, 0), (0, -n % LANES)]) for table in (undo, undo * self.ratios)]
        observed, by_patch = (np.zeros((rows, n + -n % LANES), np.float32) for rows in blocks.visible.shape[::-1])
        odds = np.float32(self.ambient / (1 - self.ambient))
        share_out(arrays_of(blocks.counts), blocks.places[0], loadable(beliefs), *tables, odds, observed, by_patch)
        frequencies = self.frequencies[:, None]
        by_patch = by_patch[:, :n] / (blocks.visible @ (frequencies * self.ratios) + np.float32(1e-6))
        return Tally(observed[:, :n], frequencies * (blocks.visible.T @ by_patch))


def plain_tally(blocks: Blocks, frequencies: Floats, members: Floats) -> Tally:
    """Give each component its part (blocks × components) of all the molecules of a block."""
    by_patch = blocks.by_patch(blocks.depths, members) / (blocks.visible @ frequencies + np.float32(1e-6))[:, None]
    return Tally(blocks.counts.T @ members, frequencies[:, None] * (blocks.visible.T @ by_patch))


def best_gains(
    blocks: Blocks,
    beliefs: Floats,
    ratios: Floats,
    genes: NDArray[np.bool_] | None = None,
    ambient: float | None = None,
) -> tuple[Floats, float]:
    """Return the gain of the hidden molecules in each component's windows, on all genes or some, and the ambient share.

    Unless it is given, that share is the one with the most gain.
    """
    by_entry, tables = blocks.hidden.copy(), map(loadable, (beliefs, ratios, blocks.hiding @ ratios))
    expected = expected_ratios(arrays_of(by_entry), blocks.places[0], *tables)
    chosen = np.ones(by_entry.nnz, bool) if genes is None else genes[by_entry.indices]
    if ambient is None:
        ambient = best_ambient(expected[:, chosen], by_entry.data[chosen])
    by_entry.data *= gains(expected, ambient) * chosen
    return by_entry @ np.ones(len(ratios), np.float32) @ beliefs, ambient
