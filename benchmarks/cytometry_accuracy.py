"""Score the cytometry methods against gates, by the F1 of each gate's best cluster. Needs flowsom.

python benchmarks/cytometry_accuracy.py rare     # rare_populations, Leiden and FlowSOM on every labelled set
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
SUBTLE = {"contrast": 0.5, "rare": (0.01, 0.003, 0.001, 0.001)}
DERIVED = {
    "mouse, arcsinh": data.mouse_arcsinh,
    "mouse, 50 NK cells": lambda: data.thinned(data.mouse(), "NK cells", 50, seed=1),
    "mouse, 50 γδ T cells": lambda: data.thinned(data.mouse(), "gd T cells", 50, seed=1),
    "samusik, enlarged": lambda: data.enlarged(data.samusik(), 20_000, seed=1),
    "flow, 8 markers": partial(data.simulated, "flow", 30_000, 8, seed=101),
    "flow, 20 markers, subtle": partial(data.simulated, "flow", 30_000, 20, seed=102, **SUBTLE),
    "mass, 25 markers": partial(data.simulated, "mass", 30_000, 25, seed=103),
    "mass, 35 markers, subtle": partial(data.simulated, "mass", 30_000, 35, seed=104, **SUBTLE),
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


def labelled(load):
    values, gates = load()
    adata = anndata.AnnData(values)
    adata.obs["gate"] = pd.Categorical(np.where(gates == "", None, gates))
    return adata


def score(adata, method, n_seeds):
    """Average over seeds the mean F1 of the small gates (5 events to 5%) and the large, and the cluster count."""
    rows = []
    for seed in range(n_seeds):
        adata.obs["cluster"] = np.asarray(method(adata, seed))
        table = tc.tl.gate_scores(adata, "cluster", "gate")
        large = table["n_events"] >= 0.05 * adata.n_obs
        small = ~large & (table["n_events"] >= 5) & ~table.index.str.startswith("common")
        rows.append((table["f1"][small].mean(), table["f1"][large].mean(), adata.obs["cluster"].nunique()))
    return np.mean(rows, axis=0)


def compare_with_peers(names):
    methods = [rare_populations, leiden, partial(flowsom, n_clusters=20), partial(flowsom, n_clusters=40)]
    print("| Data: small gates (large gates; clusters) | rare_populations | Leiden | FlowSOM 20 | FlowSOM 40 |")
    for name, load in (REAL | DERIVED).items():
        if not names or name in names:
            adata = labelled(load)
            scores = [score(adata, method, 5 if name in REAL else 2) for method in methods]
            print(f"| {name} |", *("{:.3f} ({:.2f}; {:.0f}) |".format(*row) for row in scores), flush=True)


def compare_values(names):
    methods = {
        "rare_populations": (rare_populations, 3),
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
            print(f"| {name} |", *(f"{score(adata, method, n_seeds)[0]:.2f} |" for adata in pairs), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", choices=["rare", "tops"])
    parser.add_argument("rows", nargs="*", help="only these rows")
    arguments = parser.parse_args()
    logger.setLevel(logging.WARNING)
    {"rare": compare_with_peers, "tops": compare_values}[arguments.table](arguments.rows)
