"""Score the cytometry methods against gates, by the F1 of each gate's best cluster. Needs flowsom.

python benchmarks/cytometry_accuracy.py rare     # rare_populations, k-means, FlowSOM and Leiden on every labelled set
python benchmarks/cytometry_accuracy.py tops     # every method on arcsinh and on TopS values
"""

import argparse
import logging
from functools import partial

import anndata
import cytometry_data as data
import numpy as np
import pandas as pd

import topocell as tc
from topocell._log import logger

REAL = {"marrow": data.marrow, "mouse": data.mouse, "samusik": data.samusik}
T_CELLS = partial(data.gated, "flow-t-cells")
IN_VIEW = {
    "pbmc": partial(data.gated, "cytof-pbmc"),
    "mouse marrow": partial(data.gated, "flow-marrow"),
    **{f"T cells {name}": partial(T_CELLS, name) for name in ("D54_1", "W2_4", "FTV_2")},
    "marrow": data.marrow,
}
LEFT_OUT = {
    **{f"T cells {name}": partial(T_CELLS, name) for name in ("IU_1", "pM_1")},
    "mouse": data.mouse,
    "samusik": data.samusik,
    "mouse, 50 NK cells": lambda: data.thinned(data.mouse(), "NK cells", 50, seed=1),
    "mouse, 50 γδ T cells": lambda: data.thinned(data.mouse(), "gd T cells", 50, seed=1),
}


def rare_populations(adata, seed):
    return tc.tl.rare_populations(adata, rng=seed, copy=True).obs["population"]


def xshift(adata, seed, **options):
    return tc.tl.xshift(adata, copy=True, **options).obs["xshift"]


def tsne_kmeans(adata, seed):
    return tc.tl.tsne_kmeans(adata, rng=seed, copy=True).obs["tsne_kmeans"]


def mapper(adata, seed):
    """Mapper gives no partition, so the events are labelled by the modularity communities of its graph."""
    import random

    import igraph

    adata = tc.tl.mapper(adata, rng=seed, copy=True)
    edges, membership = adata.uns["mapper"]["edges"], adata.obsm["mapper"]
    graph = igraph.Graph(membership.shape[1], edges[["source", "target"]].to_numpy())
    igraph.set_random_number_generator(random.Random(seed))
    communities = np.array(graph.community_leiden("modularity", weights=edges["shared"].tolist()).membership)
    return communities[membership.indices[membership.indptr[:-1]]]


def leiden(adata, seed):
    import scanpy as sc
    from sklearn.neighbors import KNeighborsTransformer

    if "neighbors" not in adata.uns:
        sc.pp.neighbors(adata, use_rep="X", transformer=KNeighborsTransformer(n_neighbors=15, algorithm="brute"))
    sc.tl.leiden(adata, flavor="igraph", n_iterations=2, random_state=seed)
    return adata.obs["leiden"]


def flowsom(adata, seed, n_clusters):
    from flowsom.models import FlowSOMEstimator

    return FlowSOMEstimator(xdim=10, ydim=10, n_clusters=n_clusters, seed=seed).fit_predict(adata.X.astype(float))


def kmeans(adata, seed):
    from sklearn.cluster import KMeans

    return KMeans(40, n_init=1, random_state=seed).fit_predict(adata.X)


def labelled(load):
    values, gates, batches = (*load(), None)[:3]
    adata = anndata.AnnData(values)
    adata.obs["gate"] = pd.Categorical(np.where(gates == "", None, gates))
    if batches is not None:
        adata.obs["batch"] = batches.to_numpy()
    return adata


def score(adata, method, n_seeds, rare=0.03):
    """Return the F1 of each gate from 5 events to a share `rare`, their sizes, and the number of clusters."""
    scores, counts = [], []
    for seed in range(n_seeds):
        adata.obs["cluster"] = np.asarray(method(adata, seed))
        table = tc.tl.gate_scores(adata, "cluster", "gate").query(f"5 <= n_events < {rare * adata.n_obs}")
        scores.append(table["f1"].to_numpy())
        counts.append(adata.obs["cluster"].nunique())
    return np.mean(scores, axis=0), table["n_events"].to_numpy(), np.mean(counts)


def compare_with_peers(names):
    methods = {"rare_populations": (rare_populations, 3), "kmeans": (kmeans, 3)}
    methods |= {"flowsom": (partial(flowsom, n_clusters=40), 3), "leiden": (leiden, 1)}
    for name, (method, n_seeds) in methods.items():
        if not names or name in names:
            tiny = []
            for title, load in (IN_VIEW | LEFT_OUT).items():
                scores, sizes, count = score(labelled(load), method, n_seeds)
                tiny += list(scores[sizes <= 200])
                print(f"| {name} | {title} | {scores.mean():.3f} ({count:.0f}) |", flush=True)
            print(f"| {name} | {len(tiny)} gates of up to 200 events | {np.mean(tiny):.3f} |", flush=True)


def compare_values(names):
    methods = {
        "xshift": (xshift, 1),
        "xshift, scaled": (partial(xshift, scale=True), 1),
        "xshift, threshold and scaled": (partial(xshift, noise_threshold=1, scale=True), 1),
        "mapper": (mapper, 3),
        "leiden": (leiden, 3),
        "flowsom": (partial(flowsom, n_clusters=40), 3),
        "tsne_kmeans": (tsne_kmeans, 1),
    }
    pairs = []
    for load in REAL.values():
        adata = labelled(load)
        pairs += [adata, anndata.AnnData(tc.tl.tops(adata, copy=True).layers["tops"], obs=adata.obs.copy())]
    print("| Method |", *(f"{name}: arcsinh | TopS |" for name in REAL))
    for name, (method, n_seeds) in methods.items():
        if not names or name in names:
            print(
                f"| {name} |",
                *(f"{score(adata, method, n_seeds, 0.05)[0].mean():.2f} |" for adata in pairs),
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", choices=["rare", "tops"])
    parser.add_argument("rows", nargs="*", help="only these rows")
    arguments = parser.parse_args()
    logger.setLevel(logging.WARNING)
    {"rare": compare_with_peers, "tops": compare_values}[arguments.table](arguments.rows)
