"""How well clusters agree with gates, and which markers tell a cluster from the rest."""

import numpy as np
import pandas as pd

from .groups import moments


def overlaps(a: np.ndarray, b: np.ndarray, shape: tuple[int, int] | None = None) -> np.ndarray:
    """Count the events with each pair of labels."""
    rows, columns = shape or (int(a.max()) + 1, int(b.max()) + 1)
    return np.bincount(a.astype(np.int64) * columns + b, minlength=rows * columns).reshape(rows, columns)


def f1_score(shared: np.ndarray, called: np.ndarray, actual: np.ndarray | float) -> np.ndarray:
    """F1, the harmonic mean of the precision shared / called and the recall shared / actual."""
    return 2 * shared / np.maximum(called + actual, 1e-300)


def match_gates(gates: np.ndarray, clusters: np.ndarray, n_clusters: int, *, one_to_one: bool) -> pd.DataFrame:
    """Score each gate's best cluster. A label of -1 is no gate or no cluster, and a match of -1 is none."""
    counts = overlaps(gates.astype(np.int64) + 1, clusters.astype(np.int64) + 1, (int(gates.max()) + 2, n_clusters + 1))
    shared, gate_sizes, cluster_sizes = counts[1:, 1:], counts.sum(axis=1)[1:], counts.sum(axis=0)[1:]
    f1 = f1_score(shared, cluster_sizes, gate_sizes[:, None])
    if one_to_one:
        from scipy.optimize import linear_sum_assignment

        rows, columns = linear_sum_assignment(f1, maximize=True)
        match = np.full(len(f1), -1)
        match[rows] = columns
    else:
        match = f1.argmax(axis=1)
    hits = np.where(match >= 0, shared[np.arange(len(match)), match], 0)
    called = np.where(hits > 0, cluster_sizes[match], 0)
    return pd.DataFrame(
        {
            "n_events": gate_sizes,
            "cluster": np.where(hits > 0, match, -1),
            "cluster_size": called,
            "precision": hits / np.maximum(called, 1),
            "recall": hits / np.maximum(gate_sizes, 1),
            "f1": f1_score(hits, called, gate_sizes),
        }
    )


def auroc(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the chance that a group's event has more of a marker than an event outside it, ties counting half."""
    bins = labels.astype(np.int64) + 1
    sizes = np.bincount(bins)[1:, None]
    rank_sums = np.empty((len(sizes), values.shape[1]))
    for j in range(values.shape[1]):
        _, level, counts = np.unique(np.ascontiguousarray(values[:, j]), return_inverse=True, return_counts=True)
        rank_sums[:, j] = np.bincount(bins, (np.cumsum(counts) - (counts - 1) / 2)[level])[1:]
    pairs = sizes * (len(labels) - sizes)
    return np.where(pairs > 0, (rank_sums - sizes * (sizes + 1) / 2) / np.maximum(pairs, 1), 0.5)


def contrasts(
    values: np.ndarray, labels: np.ndarray, rivals: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each group's means, those of its rival group (default: all other events), and the effect sizes."""
    counts, all_means, all_squares = moments(values, labels.astype(np.int32) + 1)  # Row 0: the unlabelled events.
    center = counts @ all_means / len(labels)
    total = all_squares.sum(axis=0) + counts @ (all_means - center) ** 2
    sizes, means, squares = counts[1:, None], all_means[1:], all_squares[1:]
    if rivals is None:
        others = np.maximum(len(labels) - sizes, 1)
        rest = center - (means - center) * sizes / others
        rest_variances = np.maximum(total - squares - (means - rest) ** 2 * sizes * others / len(labels), 0) / others
    else:
        rest, rest_variances = means[rivals], (squares / sizes)[rivals]
    # The floor keeps the effect finite where a marker is constant on both sides.
    variances = np.maximum((squares / sizes + rest_variances) / 2, 1e-6 * total / len(labels) + 1e-20 * center**2)
    return means, rest, (means - rest) / np.sqrt(np.where(variances > 0, variances, 1))


def phenotypes(effects: np.ndarray, names: list[str], limit: int = 4) -> list[str]:
    """Name each group's strongest markers, as in "CD34+ CD38-". One with an effect under 1 is named only if first."""
    described = []
    for row in effects:
        first, *following = np.argsort(-abs(row), kind="stable")[:limit]
        strong = [first] * int(abs(row[first]) > 1e-3) + [j for j in following if abs(row[j]) >= 1]
        described.append(" ".join(names[j] + "-+"[int(row[j] > 0)] for j in strong))
    return described


def full_phenotypes(values: np.ndarray, labels: np.ndarray, names: list[str]) -> list[str]:
    """Name every marker that a group is bright in, and those that it most clearly lacks.

    Against all other events, a marker that most of them have would not stand out, such as CD3 on a doublet of a B cell.
    """
    sizes, means, squares = moments(values, labels)
    effects = contrasts(values, labels)[2]
    spread = np.sqrt(squares.sum(axis=0) / sizes.sum())
    low, high = np.quantile(
        means, [0.05, 0.95], axis=0, weights=np.broadcast_to(sizes[:, None], means.shape), method="inverted_cdf"
    )
    bright = (effects >= 1) | ((high - low > 3 * spread) & (means > (low + high) / 2) & (means - low > 2 * spread))
    described = []
    for row, own, strongest in zip(effects, bright, phenotypes(effects, names, 1), strict=True):
        lacking = [j for j in np.argsort(row, kind="stable")[:3] if row[j] <= -1 and not own[j]]
        words = [names[j] + "+" for j in np.argsort(-row, kind="stable") if own[j]] + [names[j] + "-" for j in lacking]
        described.append(" ".join(words) or strongest)
    return described


def telling_markers(values: np.ndarray, own: np.ndarray, count: int) -> list[int]:
    """Choose markers as a gate would: each best tells a group from the events that the earlier ones let through."""
    inside, others = values[own], values[~own][:: 1 + len(values) // 200_000]
    low, high = np.quantile(inside, [0.05, 0.95], axis=0)
    through = (others >= low) & (others <= high)
    overall, left, chosen = through.sum(axis=0) / (len(others) + 1), np.ones(len(others), bool), list[int]()
    for _ in range(min(count, values.shape[1])):
        remaining = through[left].sum(axis=0) + overall * len(inside) / 10  # which decides once few are left
        remaining[chosen] = np.inf
        chosen.append(int(remaining.argmin()))
        left &= through[:, chosen[-1]]
    return chosen


def marker_products(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the Pearson correlations and the Euclidean distances between the markers."""
    n, d = values.shape
    means = moments(values, np.zeros(n)).means[0]
    products = np.zeros((d, d))
    for block in np.array_split(values, 1 + n // 2**14):
        centered = block - means
        products += centered.T @ centered
    squares = np.diag(products)
    lengths = np.sqrt(np.where(squares > 0, squares, 1))
    correlation = np.clip(products / lengths / lengths[:, None], -1, 1)
    np.fill_diagonal(correlation, 1)
    squared_distances = squares + squares[:, None] - 2 * products + n * (means - means[:, None]) ** 2
    return correlation, np.sqrt(np.maximum(squared_distances, 0))
