"""Shifts between batches, which must not become populations."""

import numpy as np
from scipy.special import softmax

from .groups import moments
from .search import cells, draw

_EVENTS, _CELLS, _ROUNDS = 40_000, 20, 4
_PRIOR_EVENTS = 20.0
_LOCAL_SPREADS = 2.0
_BLOCK = 2**15


def _memberships(values: np.ndarray, centers: np.ndarray, variance: float) -> np.ndarray:
    """Return soft memberships, so that the correction has no steps that would look like valleys."""
    return softmax((values @ centers.T - (centers**2).sum(axis=1) / 2) / (2 * variance), axis=1)


def align(values: np.ndarray, batches: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Move each batch's broad groups of events onto those of all batches.

    A batch has one shift, and each group may depart from it by a little. So a population that only one batch has is not
    pulled onto another.
    """
    values = np.subtract(values, values.mean(axis=0, dtype=float), dtype=np.float32)
    members = [np.flatnonzero(batches == batch) for batch in np.unique(batches)]
    parts = [values[rows[draw(len(rows), max(_EVENTS // len(members), 2000), rng)]] for rows in members]
    overall = np.array([part.mean(axis=0) for part in parts])
    moved = [part - shift for part, shift in zip(parts, overall, strict=True)]
    for _ in range(_ROUNDS):
        pooled = np.concatenate(moved)
        _, centers, squares = moments(pooled, cells(pooled, _CELLS, rng))
        variance = max(squares.sum() / pooled.size, 1e-12)
        weights = [_memberships(own, centers, variance) for own in moved]
        counts = np.array([own.sum(axis=0) for own in weights])[:, :, None] + 1e-9
        means = np.array([own.T @ part for own, part in zip(weights, parts, strict=True)]) / counts
        shifts = means - (counts * means).sum(axis=0) / counts.sum(axis=0)
        # A group tells of a shift as far as both this batch and the others have it.
        shared = counts * (1 - counts / counts.sum(axis=0)) + 1e-9
        overall = np.quantile(shifts, 0.5, axis=1, weights=np.broadcast_to(shared, shifts.shape), method="inverted_cdf")
        reach = _LOCAL_SPREADS * np.sqrt(variance)
        local = np.clip(shifts - overall[:, None], -reach, reach) * shared / (shared + _PRIOR_EVENTS)
        moved = [
            part - shift - own @ near for part, shift, own, near in zip(parts, overall, weights, local, strict=True)
        ]
    for rows, shift, near, own in zip(members, overall, local, means, strict=True):
        for block in np.array_split(rows, 1 + len(rows) // _BLOCK):
            values[block] -= shift + _memberships(values[block], own, variance) @ near
    return values
