"""From components to populations: a hump is one, a marker's two modes are two, and so is the end of a continuum."""

from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import ndtri
from scipy.stats import rankdata

from .density import center_and_spread, humps
from .mixture import Components, Prior, assign, compact, estimate, rows_of, separations
from .search import simplify

_SAMPLE, _ROOM_FOR_ENDS = 5000, 8
_VALLEY, _VALLEY_ERRORS, _FAR, _NEIGHBORS = 0.5, 2.5, 8.0, 3
_STRICT_LABEL_WEIGHT, _ALL_BUT_STRAYS, _SLICE = 1.15, 0.95, 3.5
_SIBLING_ROUNDS, _SIBLING_RATIO, _SIBLING_SHARE, _SIBLING_VALLEY = 4, 8, 0.03, 0.3
# Two halves explain 64% of the variance of a normal or an exponential, and 75% of that of a flat stretch.
_TWO_MODES, _MODE_VARIANCE, _WIDE_SHARE = 0.72, 1.2, 0.03
# An end, in standard deviations of the population that it leaves: the tail of one marker, in which a second is raised.
_PARENT_SHARE, _ATTACHED = 0.04, 0.3
_TAIL, _RAISED, _CORNER, _SECOND, _JOINT = 2.5, 0.8, 1.5, 1.5, 3.0
_END_SHARE = 0.03
_END_EVENTS, _END_SEPARATION, _SAME_END, _END_DISTANCE = 30, 6.0, 0.2, 2.5


class Borders(NamedTuple):
    """The components of some labels, from which to measure what lies between two of them."""

    events: np.ndarray
    rows: list[np.ndarray]
    components: Components
    covariances: np.ndarray
    apart: np.ndarray

    @classmethod
    def of(cls, events: np.ndarray, labels: np.ndarray, prior: Prior) -> "Borders":
        """Estimate the components."""
        found = estimate(events, labels)
        return cls(events, rows_of(labels), found, found.covariances(prior), separations(found, prior))

    def valley(self, a: int, b: int) -> tuple[float, float]:
        """Return how far the density falls along the discriminant axis: as a share, and in standard errors."""
        shift = self.components.means[a] - self.components.means[b]
        axis = np.linalg.solve(self.covariances[a] + self.covariances[b], shift).astype(self.events.dtype)
        step = 1 + min(len(self.rows[a]), len(self.rows[b])) // _SAMPLE
        own, other = (self.events.take(self.rows[k][::step], axis=0) @ axis for k in (a, b))
        line, centers = np.sort(np.r_[own, other]), np.linspace(np.median(own), np.median(other), 50)
        reach = min(own.std(), other.std())
        counts = np.searchsorted(line, centers + reach, "right") - np.searchsorted(line, centers - reach)
        low, high = counts.min(), max(min(counts[0], counts[-1]), 1)
        return 1 - low / high, (high - low) / np.sqrt(high + low)

    def nearest(self) -> np.ndarray:
        """Return each component's most similar larger one, so that a rarer sibling makes it no less distinct."""
        sizes = self.components.sizes
        rivals = (sizes >= sizes[:, None]) | (sizes == sizes.max())[:, None]
        np.fill_diagonal(rivals, len(sizes) == 1)
        return np.where(rivals, self.apart, np.inf).argmin(axis=1)


def _thinned(rows: np.ndarray, limit: int = _SAMPLE) -> np.ndarray:
    return rows[:: 1 + len(rows) // limit]


def _normal_scores(values: np.ndarray) -> np.ndarray:
    return ndtri(rankdata(values, axis=0) / (len(values) + 1)).astype(np.float32)


def _is_one_hump(events: np.ndarray, labels: np.ndarray, prior: Prior) -> bool:
    """Whether each marker has one mode, and no pieces are left once each marker's skew and tails are taken away."""
    for column in events.T:
        bandwidth = max(0.25 * float(center_and_spread(column)[1]), np.sqrt(prior.floor))
        if len(humps(column, bandwidth).modes) > 1:
            return False
    strict = Prior(0.1, prior.price, _STRICT_LABEL_WEIGHT)
    scores = _normal_scores(events)
    return not simplify(scores, simplify(scores, compact(labels), strict), strict, 0).any()


def unite_humps(events: np.ndarray, labels: np.ndarray, prior: Prior) -> tuple[np.ndarray, np.ndarray]:
    """Unite the pieces of each skewed or heavy-tailed hump.

    Also return for each label the largest label of its hump, or -1 if it is part of something more complex.
    """
    borders = Borders.of(events, labels, prior)
    sizes = borders.components.sizes
    touching = np.zeros(borders.apart.shape, bool)
    for k, apart in enumerate(borders.apart):
        larger = [other for other in np.argsort(apart, kind="stable") if other != k and sizes[other] >= sizes[k]]
        for other in larger[:_NEIGHBORS]:
            depth, errors = borders.valley(k, other)
            touching[k, other] = depth < _VALLEY or (errors < _VALLEY_ERRORS and apart[other] < _FAR)
    hills = connected_components(touching, directed=False)[1]
    mapping, mains = np.arange(len(sizes)), np.full(len(sizes), -1)
    distinctness = borders.apart[mapping, borders.nearest()]
    for hill in rows_of(hills):
        rows = _thinned(np.concatenate([borders.rows[k] for k in hill]), 2 * _SAMPLE)
        if len(hill) == 1 or _is_one_hump(
            events[rows], labels[rows], prior._replace(price=prior.price * len(rows) / len(events))
        ):
            main = hill[sizes[hill].argmax()]
            # Ranks hide a group that is far out in one marker. Among several cell types, it is likelier than a tail.
            alone = sizes[hill].sum() >= _ALL_BUT_STRAYS * len(events)
            pieces = hill[alone | (distinctness[hill] < _SLICE) | (hill == main)]
            mains[pieces] = main
            # Skew cuts a hump into many pieces, where a single shoulder is its end.
            if len(pieces) > 2 or sizes[pieces].min() < _END_EVENTS:
                mapping[pieces] = mains[pieces]
    kept = np.unique(mapping)
    return compact(mapping[labels]), np.where(mains[kept] < 0, -1, np.searchsorted(kept, mains[kept]))


def unite_siblings(events: np.ndarray, labels: np.ndarray, prior: Prior) -> np.ndarray:
    """Unite rare neighbours of like size that no valley parts, such as the core and the halo of one population."""
    for _ in range(_SIBLING_ROUNDS):
        borders = Borders.of(events, labels, prior)
        sizes, nearest = borders.components.sizes, borders.nearest()
        mapping, used = np.arange(len(sizes)), set[int]()
        for k in np.argsort(borders.apart[mapping, nearest], kind="stable"):
            other = nearest[k]
            alike = sizes[k] <= sizes[other] < min(_SIBLING_RATIO * sizes[k], _SIBLING_SHARE * len(events))
            if alike and not used & {k, other} and borders.valley(k, other)[0] < _SIBLING_VALLEY:
                mapping[k] = other
                used |= {k, other}
        if not used:
            break
        labels = compact(mapping[labels])
    return labels


def _widest_cut(events: np.ndarray, rows: np.ndarray) -> tuple[float, int, float]:
    """Return the sum of squares that the best cut between a marker's two modes explains, the marker and the level."""
    if len(rows) < max(100, _WIDE_SHARE * len(events)):
        return 0, 0, 0
    ordered = np.sort(events[_thinned(rows, 2000)], axis=0).astype(float)
    below = np.arange(1, len(ordered))[:, None]
    between = np.cumsum(ordered - ordered.mean(axis=0), axis=0)[:-1] ** 2 / (below * below[::-1])
    best = between.max(axis=0)
    best[(best < _TWO_MODES * ordered.var(axis=0)) | (best < _MODE_VARIANCE)] = 0
    j = int(best.argmax())
    return best[j] * len(rows), j, ordered[between[:, j].argmax(), j]


def split_modes(events: np.ndarray, labels: np.ndarray, limit: int) -> np.ndarray:
    """Cut large components that hold both modes of a marker.

    The likelihood would sooner sort events by the many markers that are zero than by the one that is bright.
    """
    labels, rows = labels.copy(), rows_of(labels)
    cuts = [_widest_cut(events, own) for own in rows]
    while len(rows) < limit and max(cuts)[0] > 0:
        k = cuts.index(max(cuts))
        above = events[rows[k], cuts[k][1]] > cuts[k][2]
        labels[rows[k][above]] = len(rows)
        rows.append(rows[k][above])
        rows[k] = rows[k][~above]
        cuts[k] = _widest_cut(events, rows[k])
        cuts.append(_widest_cut(events, rows[-1]))
    return labels


def _raised_pairs(scores: np.ndarray, free: np.ndarray) -> list[tuple[int, int]]:
    """Return the pairs of markers that are high together, far more often than they are low together."""
    tails, high, low = (
        part.astype(np.float32) for part in (scores[free] > _TAIL, scores[free] > _CORNER, scores < -_CORNER)
    )
    counts, sums = tails.sum(axis=0), tails.T @ scores[free]
    # Noise that two detectors share raises one with the other throughout, and not only in the tail.
    core = np.clip(scores, -_CORNER, _CORNER)
    core -= core.mean(axis=0)
    slopes = core.T @ core / np.maximum((core**2).sum(axis=0), 1e-9)[:, None]
    sums -= np.maximum(slopes, 0) * np.diag(sums)[:, None]
    np.fill_diagonal(sums, -np.inf)
    lopsided = high.T @ high > 2 * (low.T @ low) + _END_EVENTS
    pairs: list[tuple[int, int]] = []
    for j in np.argsort(-sums.max(axis=1), kind="stable"):
        k = int(sums[j].argmax())
        if counts[j] >= _END_EVENTS and sums[j, k] > _RAISED * counts[j] and lopsided[j, k] and (k, j) not in pairs:
            pairs.append((int(j), k))
    return pairs


def unite_nearest(
    events: np.ndarray, labels: np.ndarray, prior: Prior, *, within: float = np.inf, limit: int = 1
) -> np.ndarray:
    """Unite the nearest two components while they are `within` a distance, and there are more than `limit`."""
    while labels.max() >= limit:
        apart = separations(estimate(events, labels), prior)
        np.fill_diagonal(apart, np.inf)
        if apart.min() >= within:
            break
        a, b = divmod(int(apart.argmin()), len(apart))
        labels = compact(np.where(labels == b, a, labels))
    return labels


def cut_ends(events: np.ndarray, labels: np.ndarray, mains: np.ndarray, prior: Prior, limit: int) -> np.ndarray:
    """Make populations of the events that leave the large components in two markers at once, as activated cells do.

    A single hump (see `unite_humps`) has at most one end, and an island has none.
    """
    borders = Borders.of(events, labels, prior)
    sizes = borders.components.sizes
    large = np.flatnonzero(sizes >= min(_PARENT_SHARE * len(events), sizes.max()))
    allowed = np.ones(len(sizes), bool)
    for k in np.setdiff1d(np.arange(len(sizes)), large).tolist():
        if borders.valley(k, large[borders.apart[k, large].argmin()])[0] > _ATTACHED:
            allowed[k] = False
    parents = assign(events, borders.components.take(large), prior)[0]
    means = borders.components.means[large].astype(np.float32)
    spreads = np.sqrt(np.einsum("kjj->kj", borders.covariances[large])).astype(np.float32)

    def scores(rows: np.ndarray | slice, j: int | slice) -> np.ndarray:
        return (events[rows, j] - means[parents[rows], j]) / spreads[parents[rows], j]

    free, result, count = allowed[labels], labels.copy(), len(sizes)
    some = _thinned(np.arange(len(events)), 100_000)
    for j, k in _raised_pairs(scores(some, slice(None)), free[some]):
        first, second = scores(slice(None), j), scores(slice(None), k)
        corner = parents[free & (first > _CORNER) & (second > _SECOND)]
        if len(corner) < _END_EVENTS:
            continue
        # One level for each marker, as in a gate, whichever population an event comes from.
        levels = [np.median((means[:, i] + z * spreads[:, i])[corner]) for i, z in ((j, _CORNER), (k, _SECOND))]
        rows = np.flatnonzero(
            free & (events[:, j] > levels[0]) & (events[:, k] > levels[1]) & (first + second > _JOINT)
        )
        if len(rows) < _END_EVENTS:
            continue
        for own in rows_of(unite_nearest(events[rows], compact(parents[rows]), prior, within=_END_SEPARATION)):
            shift = (events[rows[own]] - means[parents[rows[own]]]).mean(axis=0)
            covariance = borders.covariances[large[parents[rows[own]]][:_SAMPLE]].mean(axis=0)
            distinct = shift @ np.linalg.solve(covariance, shift) >= _END_DISTANCE**2
            if _END_EVENTS <= len(own) <= _END_SHARE * len(events) and distinct and count < limit:
                result[rows[own]], free[rows[own]], count = count, False, count + 1
        lost = np.bincount(labels[rows[~free[rows]]], minlength=len(sizes))
        for piece in np.flatnonzero((mains >= 0) & np.isin(mains, mains[lost > 0])):
            free[labels == piece] = False
            if lost[piece] > _SAME_END * sizes[piece]:
                result[result == piece] = mains[piece]
    return compact(result)


def cut(
    events: np.ndarray, labels: np.ndarray, prior: Prior, limit: int, mains: np.ndarray | None = None
) -> np.ndarray:
    """Part modes and cut out ends, as far as a `limit` on the number of labels allows."""
    split = split_modes(events, labels, limit - _ROOM_FOR_ENDS)
    humps_of = np.full(split.max() + 1, -1)
    if mains is not None:
        humps_of[: len(mains)] = np.where(np.bincount(split)[: len(mains)] < np.bincount(labels), -1, mains)
    return cut_ends(events, split, humps_of, prior, limit)


def populations_of(events: np.ndarray, labels: np.ndarray, prior: Prior, limit: int) -> np.ndarray:
    """Turn a mixture's labels into those of at most `limit` populations."""
    labels, mains = unite_humps(events, unite_siblings(events, labels, prior), prior)
    return cut(events, labels, prior, limit, mains)
