"""A slide as a mixture of components, each a profile over all of its genes, and one round of EM on its windows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._jit import kernel
from .constants import CONSTANTS
from .gain import best_ambient, gains, with_ambient
from .profiles import Floats, softmax_rows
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

    def evidence(self, blocks: Blocks) -> Floats:
        """Return blocks × components, the log-likelihood ratios of their molecules, given which genes are hidden."""
        visible = blocks.visible * (self.trust * self.frequencies) + np.float32(1e-12)
        coverage = np.log(visible @ self._relative / visible.sum(axis=1, keepdims=True))
        return blocks.counts @ self.weights - (blocks.counts @ self.trust)[:, None] * coverage[blocks.places[0]]

    def beliefs(self, blocks: Blocks) -> Floats:
        """Return blocks × components, from each block's window."""
        prior = (CONSTANTS.sparsity * np.log(self.shares)).astype(np.float32)
        return softmax_rows(blocks.around @ self.evidence(blocks) + prior)

    def tally(self, blocks: Blocks, beliefs: Floats) -> Tally:
        """Share out each molecule by its gene and by its window without it. The ambient part goes to no one."""
        counts = blocks.counts
        observed, by_patch = _share_out(
            counts.indptr,
            counts.indices,
            counts.data,
            blocks.places[0],
            len(blocks.visible),
            beliefs,
            np.exp(np.clip(-self.weights, -20, 20)),
            np.ascontiguousarray(self.ratios),
            np.float32(self.ambient),
        )
        visible = blocks.visible * self.frequencies
        return Tally(observed, visible.T @ (by_patch / (visible @ self.ratios + np.float32(1e-6))))


def plain_tally(blocks: Blocks, frequencies: Floats, members: Floats) -> Tally:
    """Give each component its part (blocks × components) of all the molecules of a block."""
    visible = blocks.visible * frequencies
    by_patch = blocks.by_patch(blocks.depths, members) / (visible.sum(axis=1, keepdims=True) + np.float32(1e-6))
    return Tally(blocks.counts.T @ members, visible.T @ by_patch)


def _hidden_ratios(blocks: Blocks, beliefs: Floats, ratios: Floats) -> Floats:
    """Return ``Σ_k b_k r_k`` for each entry of `blocks.hidden`: of its own gene, and of all that its patch hides."""
    own = _expected(blocks.hidden.indptr, blocks.hidden.indices, beliefs, np.ascontiguousarray(ratios))
    together = np.einsum("bk,bk->b", beliefs, (blocks.hiding @ ratios)[blocks.places[0]])
    return np.array([own, np.repeat(together, np.diff(blocks.hidden.indptr))])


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
    expected, by_entry = _hidden_ratios(blocks, beliefs, ratios), blocks.hidden.copy()
    chosen = np.ones(by_entry.nnz, bool) if genes is None else genes[by_entry.indices]
    if ambient is None:
        ambient = best_ambient(expected[:, chosen], by_entry.data[chosen])
    by_entry.data *= gains(expected, ambient) * chosen
    return by_entry @ np.ones(len(ratios), np.float32) @ beliefs, ambient


@kernel
def _expected(starts: NDArray, genes: NDArray, beliefs: NDArray, ratios: NDArray) -> NDArray:
    expected = np.zeros(len(genes), np.float32)
    for block in range(len(beliefs)):
        for i in range(starts[block], starts[block + 1]):
            own, total = ratios[genes[i]], np.float32(0)
            for k in range(len(own)):
                total += beliefs[block, k] * own[k]
            expected[i] = total
    return expected


@kernel
def _share_out(
    starts: NDArray,
    genes: NDArray,
    counts: NDArray,
    patches: NDArray,
    n_patches: int,
    beliefs: NDArray,
    undo: NDArray,
    ratios: NDArray,
    ambient: np.float32,
) -> tuple[NDArray, NDArray]:
    n = ratios.shape[1]
    by_gene, by_patch = np.zeros(ratios.shape, np.float32), np.zeros((n_patches, n), np.float32)
    likely, parts = np.empty(n, np.uint32), np.empty(n, np.float32)
    for block in range(len(beliefs)):
        # Most windows leave only a few components in doubt.
        m = 0
        for k in range(n):
            likely[m] = k
            m += beliefs[block, k] > 1e-5
        for i in range(starts[block], starts[block + 1]):
            gene, total, explained = np.uint32(genes[i]), np.float32(0), np.float32(0)
            for j in range(m):
                belief = beliefs[block, likely[j]] * undo[gene, likely[j]]
                parts[j] = belief * ratios[gene, likely[j]]
                total += belief
                explained += parts[j]
            unit = counts[i] / (explained + total * ambient / (1 - ambient))
            for j in range(m):
                by_gene[gene, likely[j]] += unit * parts[j]
                by_patch[patches[block], likely[j]] += unit * parts[j]
    return by_gene, by_patch
