"""Where new components start: in the part of a component in which some genes occur together, or that fits badly."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.linalg import eigsh

from .beliefs import arrays_of, gene_pairs
from .constants import CONSTANTS
from .gain import with_ambient
from .mixture import Mixture
from .profiles import Floats, normalised
from .sample import Blocks

# Rarer genes would add more noise than signal.
_SEARCHED_GENES, _FEWEST_MOLECULES = 600, 4
_FEWEST_BLOCKS = 30
_LEAST_PARTS = 6
# A part takes the blocks that score this share of what its typical block does.
_EDGE = 0.2
# The share of the windows that start the part which fits worst, where types are clear and where they are faint.
_WORST = (0.01, 0.06)
_POOR, _SMALL = 0.8, 0.25


def splits(blocks: Blocks, model: Mixture, beliefs: Floats, *, faint: bool) -> Floats:
    """Return blocks × parts, which are 1 where a part starts. Every component gives at least one, if it can.

    A rare type may have too few pairs, so the windows that fit worst give one more. Where types are `faint`, the
    windows are wider.
    """
    likeliest, n = beliefs.argmax(axis=1), beliefs.shape[1]
    parts = [_worst_fitting(blocks, model, beliefs, _WORST[faint])[:, None].astype(np.float32)]
    for rows in (np.flatnonzero(likeliest == k) for k in range(n)):
        if len(rows) >= _FEWEST_BLOCKS and (scores := _scores(blocks, rows, -(-_LEAST_PARTS // n), faint)) is not None:
            scores = np.maximum(_skewed(scores), 0)
            parts.append(np.zeros((len(beliefs), scores.shape[1]), np.float32))
            parts[-1][rows] = scores * (scores**2).sum(axis=0) > _EDGE * (scores**2 * scores).sum(axis=0)
    return np.hstack(parts)


def misfits(blocks: Blocks, model: Mixture, beliefs: Floats) -> Floats:
    """Return blocks × parts: the windows that fit worst, and in each small component those with little of its evidence.

    Where types are faint, a reference's profiles part two of them better than the slide's few pairs of genes can.
    """
    likeliest, evidence = beliefs.argmax(axis=1), model.evidence(blocks)
    expected = model.frequencies @ (with_ambient(model.ratios, model.ambient) * model.weights)
    own = np.equal.outer(likeliest, np.arange(len(expected)))
    margins = own * (evidence - _POOR * np.outer(blocks.depths, expected))
    parts = own & (blocks.around @ (blocks.around @ margins) < 0)
    # A large component is close to the average, so most of its windows have little evidence.
    parts = parts[:, (parts.sum(axis=0) >= _FEWEST_BLOCKS) & (model.shares < _SMALL)]
    return np.column_stack([_worst_fitting(blocks, model, beliefs, _WORST[True]), parts]).astype(np.float32)


def _worst_fitting(blocks: Blocks, model: Mixture, beliefs: Floats, share: float) -> NDArray[np.bool_]:
    """Return the blocks whose windows hold the most of the genes that are rare in their component."""
    surprise = -model.trust[:, None] * np.log(model.frequencies[:, None] * with_ambient(model.ratios, model.ambient))
    molecules, own = blocks.counts @ model.trust, np.einsum("bk,bk->b", blocks.counts @ surprise, beliefs)
    usual = beliefs @ (own @ beliefs / (molecules @ beliefs + 1e-9))
    excess, windows = (blocks.around @ (blocks.around @ values) for values in (own - molecules * usual, molecules))
    scores = excess / np.sqrt(windows + windows.mean() / 2)
    return scores > np.quantile(scores, 1 - share)


def _scores(blocks: Blocks, rows: NDArray[np.intp], n: int, faint: bool) -> Floats | None:
    """Return the windows' scores on the leading eigenvectors of the genes' excess of pairs."""
    counts = blocks.counts[rows].sqrt()
    totals = np.bincount(counts.indices, counts.data, counts.shape[1])
    genes = np.argsort(-totals, kind="stable")[:_SEARCHED_GENES]
    if len(genes := np.sort(genes[totals[genes] >= _FEWEST_MOLECULES])) < 3:
        return None
    counts, visible, patches = counts[:, genes], blocks.visible[:, genes], blocks.places[0][rows]
    around, depths = blocks.around[rows][:, rows], counts @ np.ones(len(genes), np.float32)
    if faint:
        around = around @ around

    # A gene beside itself is a burst, and no sign of a type.
    others = 1 - np.eye(len(genes), dtype=np.float32)
    pairs = gene_pairs(arrays_of(counts), arrays_of(around), len(genes)) * others
    chances = (visible.T * np.bincount(patches, depths * (around @ depths), len(visible)).astype(np.float32)) @ visible
    chances *= others
    rates = totals[genes].astype(np.float32)
    for _ in range(4):
        rates = np.sqrt(rates * (pairs.sum(axis=1) + 1e-3) / (chances @ rates + 1e-9))
    excess = np.sqrt(pairs + 1) - np.sqrt(chances * np.outer(rates, rates) + 1)
    excess -= excess.mean(axis=0)
    excess -= excess.mean(axis=1, keepdims=True)
    if not excess.any():
        return None
    start = np.random.default_rng(0).normal(size=len(genes)).astype(np.float32)
    directions = eigsh(excess, min(n, len(genes) // 2), which="LA", v0=start, tol=0.01)[1]

    rates = normalised(rates)
    weights = directions / np.sqrt(rates + CONSTANTS.prior / depths.sum())[:, None]
    usual = (visible * rates) @ weights / (visible @ rates + 1e-9)[:, None]
    windows = around @ depths
    return (
        around @ (counts @ weights - depths[:, None] * usual[patches]) / np.sqrt(windows + windows.mean() / 2)[:, None]
    )


def _skewed(scores: Floats) -> Floats:
    """Rotate the scores so that each is high in a few windows, as that of one type is."""
    scores = scores * np.where((scores**2 * scores).sum(axis=0) < 0, -1, 1) / (scores.std(axis=0) + 1e-9)
    rotation = np.eye(scores.shape[1])
    for _ in range(12 * (len(rotation) > 1)):
        left, _, right = np.linalg.svd(scores.T @ (scores @ rotation) ** 2)
        rotation = left @ right
    return scores @ rotation
