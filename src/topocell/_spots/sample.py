"""The square patches of a slide that the model is fitted on.

They are laid out from the corner of the tissue and drawn by a hash, so the sample depends neither on the tiles, nor on
the order of the rows, nor on where the tissue lies.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix, identity

from .._jit import kernel
from .batches import scramble
from .constants import CONSTANTS
from .cores import SQUARE, Core, Region
from .grid import Box, Mapper, tiles_touching
from .profiles import normalised
from .slide import Slide, sum_entries

_PATCH_MOLECULES = 4000
_LARGEST_SAMPLE = 3
_FEWEST_PATCHES = 32
# In a smaller panel a type may have one gene alone, so single entries are hidden instead of genes.
_FEWEST_GENES = 40


class Molecules(NamedTuple):
    """Entries of a stack of patches: one gene's count at one spot."""

    patch: NDArray[np.int32]
    y: NDArray[np.int32]
    x: NDArray[np.int32]
    gene: NDArray[np.int32]
    weight: NDArray[np.float32]

    def take(self, rows: NDArray | slice) -> "Molecules":
        """Return some of the entries."""
        return Molecules._make(column[rows] for column in self)


@dataclass(frozen=True)
class Blocks:
    """The square blocks of a sample that hold a molecule."""

    side: int
    counts: csr_matrix
    """Blocks × genes, of the molecules that the fit sees."""
    hidden: csr_matrix
    """The same of those that it does not."""
    around: csr_matrix
    """Blocks × blocks: the weight of each block in the window of another."""
    places: NDArray[np.intp]
    """Each block's patch, row and column."""
    visible: NDArray[np.float32]
    hiding: NDArray[np.float32]

    @cached_property
    def depths(self) -> NDArray[np.float32]:
        """The molecules seen in each block."""
        return self.counts @ np.ones(self.counts.shape[1], np.float32)

    @cached_property
    def hidden_depths(self) -> NDArray[np.float32]:
        """The hidden molecules in each block."""
        return self.hidden @ np.ones(self.hidden.shape[1], np.float32)

    @cached_property
    def window_depth(self) -> float:
        """The molecules in the window around a typical molecule."""
        depths = self.depths
        return float(np.exp(np.average(np.log(self.around @ depths + 1e-9), weights=depths)))

    @cached_property
    def patch_starts(self) -> NDArray[np.intp]:
        """The first block of each patch, and last the number of blocks."""
        return np.searchsorted(self.places[0], np.arange(len(self.visible) + 1))

    def by_patch(self, molecules: NDArray[np.float32], members: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return patches × components: each one's part (blocks × components) of the blocks' molecules."""
        shape = len(self.visible), len(members)
        return csr_matrix((molecules, np.arange(len(members)), self.patch_starts), shape) @ members


class Sample(NamedTuple):
    """Patches in which some genes are hidden. A hidden molecule cannot be predicted from a burst of its own gene."""

    side: int
    seen: Molecules
    hidden: Molecules
    genes: NDArray[np.intp]
    """The slide's number of each gene that occurs in the sample."""
    frequencies: NDArray[np.float32]
    visible: NDArray[np.float32]
    """Patches × genes: 1 where the fit sees the gene."""
    hiding: NDArray[np.float32]
    """Patches × genes: the gene's expected share of the patch's hidden molecules."""

    def first(self, n_hidden: int, area: int | None = None) -> "Sample":
        """Return the first patches: as many as hold `n_hidden` hidden entries, or as fit into `area` spots."""
        n = int(self.hidden.patch[min(n_hidden, len(self.hidden.patch)) - 1]) + 1
        n = n if area is None else min(n, max(area // self.side**2, int(self.hidden.patch[0]) + 1))
        seen, hidden = (part.take(slice(int(np.searchsorted(part.patch, n)))) for part in (self.seen, self.hidden))
        return self._replace(seen=seen, hidden=hidden, visible=self.visible[:n], hiding=self.hiding[:n])

    def without(self, blocks: Blocks, dropped: NDArray[np.bool_]) -> "Sample":
        """Return the sample of the rest of the slide, with its own frequencies, when some of its blocks are dropped."""
        kept = np.ones((len(self.visible), *[-(-self.side // blocks.side)] * 2), bool)
        kept[*blocks.places[:, dropped]] = False
        seen, hidden = (p.take(kept[p.patch, p.y // blocks.side, p.x // blocks.side]) for p in (self.seen, self.hidden))
        totals = np.add(*(np.bincount(part.gene, part.weight, len(self.genes)) for part in (seen, hidden)))
        frequencies = normalised(totals + 0.5).astype(np.float32)
        hiding = normalised(self.hiding * frequencies / self.frequencies)
        return self._replace(seen=seen, hidden=hidden, frequencies=frequencies, hiding=hiding)

    def blocks(self, side: int) -> Blocks:
        """Sum into blocks, each with a window of 3 × 3 blocks. A side of 0 gives spots that are their own windows."""
        step = max(side, 1)
        width = -(-self.side // step) + 2
        places = [(p.patch * width + p.y // step + 1) * width + p.x // step + 1 for p in (self.seen, self.hidden)]
        filled = np.zeros(len(self.visible) * width**2, bool)
        filled[places[0]] = filled[places[1]] = True
        numbers, n = np.cumsum(filled, dtype=np.int32) - 1, int(filled.sum())
        counts, hidden = (
            csr_matrix(sum_entries(numbers[place], p.gene, p.weight, n, len(self.genes))[::-1], (n, len(self.genes)))
            for place, p in zip(places, (self.seen, self.hidden), strict=True)
        )
        dy, dx = np.mgrid[-1:2, -1:2].reshape(2, -1) if side else np.zeros((2, 1), int)
        near = np.flatnonzero(filled)[:, None] + (dy * width + dx)
        exists = filled[near]
        weights = np.broadcast_to(0.5 ** (np.abs(dy) + np.abs(dx)), near.shape)[exists].astype(np.float32)
        around = csr_matrix((weights, numbers[near[exists]], np.append(0, np.cumsum(exists.sum(axis=1)))), (n, n))
        where = np.array(np.nonzero(filled.reshape(-1, width, width))) - np.array([[0], [1], [1]])
        return Blocks(step, counts, hidden, around, where, self.visible, self.hiding)

    def whole_blocks(self, side: int, genes: NDArray[np.bool_]) -> tuple[csr_matrix, csr_matrix]:
        """Return all counts of some genes in the blocks that no patch cuts, and the weights of their neighbours."""
        blocks = self.blocks(side)
        counts = (blocks.counts + blocks.hidden)[:, genes]
        kept = (blocks.places[1:] < max(1, self.side // side)).all(axis=0) & (np.diff(counts.indptr) > 0)
        return counts[kept], blocks.around[kept][:, kept] - identity(int(kept.sum()), np.float32, "csr")


def draw_sample(core: Core, slide: Slide, extent: Box, n_genes: int, run: Mapper) -> Sample:
    """Draw from the patches of a core, which are tiles of `extent`."""
    # Many windows wide, but small enough for the sample to reach every part of the slide.
    side = int(np.clip(max(np.sqrt(_PATCH_MOLECULES / core.density), 24 * core.scale), 12, 512))
    patches = tiles_touching(core.squares, SQUARE, 0, extent, side)
    draws = _draws(*np.array([(p.y0 - extent.y0, p.x0 - extent.x0) for p in patches]).T.copy() // side)
    wanted = CONSTANTS.sample * np.clip(n_genes / 5000, 1, _LARGEST_SAMPLE)
    wanted = max(wanted, _FEWEST_PATCHES * side**2 * core.density)  # of very deep bins
    # A power of √2, so that a few molecules more or less draw the same sample.
    rate = 2 ** (np.ceil(2 * np.log2(wanted / core.molecules)) / 2)
    drawn = [patches[i] for i in np.argsort(draws) if draws[i] < rate] or patches
    parts = [part for part in run(partial(_read, slide, core.region), drawn, "Sampling") if len(part.gene)]
    found = Molecules(*map(np.concatenate, zip(*parts, strict=True)))
    found = found._replace(patch=np.repeat(np.arange(len(parts), dtype=np.int32), [len(part.gene) for part in parts]))

    present = np.bincount(found.gene) > 0
    gene = (np.cumsum(present, dtype=np.int32) - 1)[found.gene]
    # A hot spot must not stand for the whole slide.
    weight = np.minimum(core.discounted(found.weight), np.float32(20 * max(1, core.density)))
    found = found._replace(gene=gene, weight=weight)
    frequencies = normalised(np.bincount(gene, found.weight)).astype(np.float32)
    if len(frequencies) < _FEWEST_GENES:
        visible = hiding = np.ones((len(parts), len(frequencies)), bool)
        seen = (
            _draws(found.patch.astype(np.int64), ((found.y * side + found.x) * _FEWEST_GENES + gene).astype(np.int64))
            >= CONSTANTS.held_out
        )
    else:
        visible = (
            _draws(*np.indices((len(parts), len(frequencies))).reshape(2, -1)).reshape(len(parts), -1)
            >= CONSTANTS.held_out
        )
        seen, hiding = visible[found.patch, gene], ~visible
    hiding = normalised(hiding * frequencies + np.float32(1e-20))
    return Sample(
        side,
        found.take(seen),
        found.take(~seen),
        np.flatnonzero(present),
        frequencies,
        visible.astype(np.float32),
        hiding,
    )


def _read(slide: Slide, region: Region, patch: Box) -> Molecules:
    counts = slide.counts(patch)
    spots = np.repeat(np.arange(patch.area, dtype=np.int32), np.diff(counts.starts))
    y, x = np.divmod(spots, np.int32(patch.shape[1]))
    return Molecules(np.zeros_like(y), y, x, counts.genes, counts.counts).take(region.mask(patch).ravel()[spots])


@kernel
def _draws(first: NDArray, second: NDArray) -> NDArray:
    """Hash pairs of integers to [0, 1)."""
    draws = np.empty(len(first))
    for i in range(len(first)):
        draws[i] = np.int64(scramble(np.uint64(((first[i] + 1) << 32) + second[i])) >> np.uint64(11)) / 2**53
    return draws
