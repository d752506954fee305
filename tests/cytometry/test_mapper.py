from itertools import combinations, product

import anndata
import numpy as np
import pytest
from cytometry.cytometry_twins import blobs
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import pdist, squareform

import topocell as tc


def slow_nodes(values, lens, metric, resolution, gain):
    from scipy.cluster.hierarchy import linkage

    steps, nodes = np.ptp(lens, axis=0) / resolution, []
    for cell in product(range(resolution), repeat=lens.shape[1]):
        center = lens.min(axis=0) + (np.array(cell) + 0.5) * steps
        rows = np.flatnonzero((abs(lens - center) <= gain * steps / 2 + 1e-12).all(axis=1))
        labels = np.zeros(len(rows))
        if len(rows) > 2:
            distances = pdist(values[rows], metric)
            counts, edges = np.histogram([*linkage(distances, "single")[:, 2], distances.max()], 10)
            if not counts.all():
                labels = connected_components(squareform(distances) < edges[counts.argmin()])[1]
        nodes += [tuple(rows[labels == label]) for label in set(labels)]
    return sorted(nodes)


def stored_nodes(adata):
    return [tuple(np.flatnonzero(column)) for column in adata.obsm["mapper"].T.toarray()]


@given(
    st.integers(0, 999),
    st.sampled_from(["correlation", "cosine", "euclidean", "cityblock"]),
    st.integers(1, 3),
    st.integers(1, 4),
    st.sampled_from([1, 1.3, 2, 3.5]),
)
def test_equals_the_slow_version(seed, metric, n_axes, resolution, gain):
    adata = blobs((40, 30, 10), seed=seed)
    lens = np.random.default_rng(seed).random((80, n_axes))
    tc.tl.mapper(adata, metric=metric, lens=lens, resolution=resolution, gain=gain)
    nodes = stored_nodes(adata)
    assert sorted(nodes) == slow_nodes(adata.X, lens, metric, resolution, gain)
    shared = {(a, b): len(set(nodes[a]) & set(nodes[b])) for a, b in combinations(range(len(nodes)), 2)}
    edges = adata.uns["mapper"]["edges"].set_index(["source", "target"])["shared"].to_dict()
    assert edges == {pair: count for pair, count in shared.items() if count}


@pytest.mark.parametrize("metric", ["correlation", "angular", "manhattan", "seuclidean", lambda a, b: abs(a - b).max()])
def test_the_default_lens_separates_populations(metric):
    adata = blobs((60, 50, 30))
    tc.tl.mapper(adata, metric=metric, resolution=12)
    assert adata.obsm["mapper"].sum(axis=1).min() >= 1
    nodes = tc.get.mapper_nodes(adata, values="gate")
    assert (nodes.filter(like="gate=").max(axis=1) == 1).all()


@pytest.mark.parametrize("lens", ["pca", "X_given", "CD0", ["CD0", "depth"], lambda values: values[:, :2]])
def test_lenses(lens):
    adata = blobs()
    adata.obsm["X_given"], adata.obs["depth"] = adata.X[:, :2], adata.X[:, 1]
    tc.tl.mapper(adata, lens=lens, resolution=5)
    assert abs(np.corrcoef(adata.obsm["X_mapper_lens"][:, 0], adata.X[:, 0])[0, 1]) > 0.9


def test_node_averages_follow_a_subset():
    adata = blobs()
    tc.tl.mapper(adata, resolution=5)
    subset = adata[::2]
    expected = [subset.X[list(rows), 0].mean() if rows else np.nan for rows in stored_nodes(subset)]
    assert_allclose(tc.get.mapper_nodes(subset, values=["CD0"])["CD0"], expected, rtol=1e-5)


def test_a_constant_lens_is_one_bin():
    adata = anndata.AnnData(np.ones((5, 3)))
    tc.tl.mapper(adata, lens=np.zeros(5))
    assert stored_nodes(adata) == [(0, 1, 2, 3, 4)]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"gain": 0.5}, "at least 1"),
        ({"metric": "nearness"}, "metric must be"),
        ({"lens": "X_umap"}, "'X_umap' is not in"),
        ({"lens": np.zeros(3)}, "one row for each"),
        ({"lens": np.full(530, np.nan)}, "NaN"),
        ({"lens": np.zeros((530, 40))}, "too many bins"),
        ({"lens": "pca", "metric": lambda a, b: np.nan}, "undefined"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises((ValueError, KeyError), match=cause):
        tc.tl.mapper(blobs(), **options)
