"""Slow, obvious versions of what the evaluation tools compute."""

import numpy as np


def true_names(sdata):
    """The (y, x) raster of true types."""
    cells = sdata.tables["truth"].obs
    names = dict(zip(cells["cell_id"], cells["cell_type"], strict=True))
    return np.vectorize(names.get, otypes=[object])(sdata.labels["true_cells"].to_numpy())


def spots_with_truth(sdata):
    table = sdata.tables["topact"]
    x, y = np.rint(table.obsm["spatial"]).astype(int).T
    return table.obs.assign(x=x, y=y, cell_type=true_names(sdata)[y, x])


def calibration_error(scores, correct):
    scores, total = np.asarray(scores, float), 0
    for tenth in range(10):
        inside = np.minimum(np.floor(scores * 10), 9) == tenth
        if inside.any():
            total += inside.mean() * abs(scores[inside].mean() - np.asarray(correct)[inside].mean())
    return total


def drawn_calls(profile, weights, depth, n_windows, random):
    """The share of windows given each type, and last none, with every molecule drawn."""
    counts = random.poisson(depth * profile, (n_windows, len(profile)))
    calls = np.where(counts.any(axis=1), (counts @ weights).argmax(axis=1), weights.shape[1])
    return np.bincount(calls, minlength=weights.shape[1] + 1) / n_windows
