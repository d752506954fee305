"""Slow, obvious versions that define the fast code, and small inputs."""

import anndata
import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components
from sklearn.metrics import adjusted_rand_score


def same_partition(a, b):
    return adjusted_rand_score(a, b) == 1


def blobs(sizes=(300, 200, 30), n_markers=8, seed=0, dtype=np.float32):
    """Well separated populations: population i is bright in markers 2i and 2i + 1."""
    gates = np.repeat(np.arange(len(sizes)), sizes)
    centers = 0.5 + 3 * (np.arange(n_markers) // 2 == gates[:, None])
    adata = anndata.AnnData(np.random.default_rng(seed).normal(centers, 0.3).astype(dtype))
    adata.var_names = [f"CD{j}" for j in range(n_markers)]
    adata.obs["gate"] = pd.Categorical([f"type {gate}" for gate in gates])
    return adata


def slow_tops(values):
    scores = np.zeros(values.shape)
    for (i, j), q in np.ndenumerate(values):
        if q > 0:
            scores[i, j] = q * np.log(q * values.sum() / values[i].sum() / values[:, j].sum())
    return scores


def slow_xshift(values, k):
    n, d = values.shape
    units = values / np.linalg.norm(values, axis=1, keepdims=True)

    def angles(point):
        return 2 * np.arcsin(np.linalg.norm(units - point / np.linalg.norm(point), axis=1) / 2)

    def rho(point):
        return -np.sort(angles(point))[:k].sum()

    density = np.array([rho(unit) for unit in units])
    size = int(max((d + 1) / 2, np.floor(np.log2(100 * n))))
    links = np.zeros((n, n), bool)
    roots = []
    for event in range(n):
        denser = [other for other in np.argsort(angles(units[event]))[1:size] if density[other] > density[event]]
        links[event, denser[:1]] = True
        roots += [] if denser else [event]
    for a in roots:
        for b in sorted(set(roots) - {a}, key=angles(units[a]).__getitem__):
            to_middle = angles(units[a] + units[b])
            alone = all(to_middle[c] >= to_middle[a] for c in roots if c not in (a, b))
            path = (w * units[a] + (1 - w) * units[b] for w in np.arange(1, 19) / 20)
            if density[b] >= density[a] and alone and all(rho(point) >= density[a] for point in path):
                links[a, b] = True
                break
    labels = connected_components(links, directed=False)[1]
    while True:
        groups = {label: values[labels == label] for label in set(labels) if (labels == label).sum() > 1}
        stats = {label: (x.mean(axis=0), x.std(axis=0, ddof=1) / 1.03) for label, x in groups.items()}
        pairs = [
            (np.linalg.norm((m - stats[b][0]) / ((s + stats[b][1]) / 2)), a, b)
            for a, (m, s) in stats.items()
            for b in stats
            if a < b
        ]
        if not pairs or min(pairs)[0] >= 2:
            return labels
        labels[labels == min(pairs)[2]] = min(pairs)[1]


def write_fcs(
    path,
    columns,
    *,
    markers=(),
    version="3.1",
    dtype="<f4",
    keywords=(),
    end_error=0,
    next_data=False,
    data=None,
    ending="|",
):
    """Write, or with a file that exists append, one data set of `columns`. `data` replaces their bytes."""
    pairs = list(columns.items()) if isinstance(columns, dict) else columns
    values = np.column_stack([values for _, values in pairs]).astype(dtype)
    data = data or values.tobytes()
    start, stop = 4096, 4096 + len(data) - 1 + end_error
    text = {
        "$BYTEORD": "4,3,2,1" if dtype[0] == ">" else "1,2,3,4",
        "$DATATYPE": "I" if values.dtype.kind == "u" else "FD"[values.itemsize == 8],
        "$MODE": "L",
        "$NEXTDATA": start + len(data) if next_data else 0,
        "$PAR": len(pairs),
        "$TOT": len(values),
    }
    if version != "2.0":
        text |= {"$BEGINDATA": start, "$ENDDATA": stop}
    for number, (channel, _) in enumerate(pairs, 1):
        text |= {f"$P{number}N": channel, f"$P{number}B": 8 * values.itemsize, f"$P{number}E": "0,0"}
        text[f"$P{number}R"] = 256 if values.itemsize == 1 else 1024
    text |= {f"$P{number}S": marker for number, marker in enumerate(markers, 1) if marker} | dict(keywords)
    segment = ("".join(f"|{name}|{value}" for name, value in text.items() if value is not None) + ending).encode()
    header = f"FCS{version}    " + "".join(f"{offset:8}" for offset in (58, 57 + len(segment), start, stop, 0, 0))
    with path.open("ab") as file:
        file.write((header.encode() + segment).ljust(start) + data)
    return path
