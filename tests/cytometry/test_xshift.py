import numpy as np
import pandas as pd
import pytest
from cytometry.cytometry_twins import blobs, same_partition, slow_xshift
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import topocell as tc
from topocell._cytometry import neighbors, xshift


@given(st.integers(0, 999), st.integers(2, 1200), st.integers(1, 11), st.integers(1, 160))
def test_neighbours_are_exact_with_ties_to_the_earlier_row(seed, n, d, k):
    points = np.random.default_rng(seed).integers(0, 5, (n, d)).astype(np.float32)
    distances = cdist(points, points)
    np.fill_diagonal(distances, np.inf)
    expected = np.argsort(distances, axis=1, kind="stable")[:, : min(k, n - 1)]
    found, lengths = neighbors.nearest(points, k)
    assert_array_equal(found, expected)
    assert_allclose(lengths, np.take_along_axis(distances, expected, axis=1), rtol=1e-6)


def test_neighbours_are_exact_beyond_the_ranked_cells(monkeypatch):
    monkeypatch.setattr(neighbors, "_CELL_SIZE", 1)
    points = np.random.default_rng(0).integers(0, 4, (1500, 12))
    expected = np.argsort(cdist(points[:100], points), axis=1, kind="stable")[:, :40]
    assert_array_equal(neighbors.nearest(points, 40, queries=points[:100])[0], expected)


@pytest.mark.parametrize(("seed", "d", "k"), [(0, 2, 5), (1, 3, 4), (2, 3, 20), (3, 6, 5), (4, 40, 8)])
def test_equals_the_slow_version(seed, d, k):
    rng = np.random.default_rng(seed)
    values = rng.normal(rng.uniform(1, 4, (6, d))[rng.integers(6, size=400)], 0.4)
    assert same_partition(xshift.sweep(values, [k])[0], slow_xshift(values, k))


def test_equals_the_slow_version_with_more_roots_than_the_first_list_holds():
    values = np.random.default_rng(0).normal(np.random.default_rng(1).uniform(1, 9, (60, 4)).repeat(18, axis=0), 0.15)
    labels = xshift.sweep(values, [12])[0]
    assert labels.max() > 32
    assert same_partition(labels, slow_xshift(values, 12))


def test_equals_the_java_program_at_every_k(data_dir):
    adata = tc.io.read_cytometry(data_dir / "samusik-subset/samusik_01_subset.csv.gz")
    java = pd.read_csv(data_dir / "samusik-subset/xshift_java_labels.csv")
    tc.tl.xshift(adata)
    assert [k for k in java if not same_partition(java[k], adata.obsm["xshift_sweep"][k])] == []
    assert adata.uns["xshift"]["n_neighbors"] == 35
    assert same_partition(adata.obs["xshift"], java["K35"])
    tc.tl.xshift(adata, n_neighbors=5)
    assert same_partition(adata.obs["xshift"], java["K5"])
    assert "xshift_sweep" not in adata.obsm


def test_the_approximate_search_keeps_a_rare_population():
    adata = blobs((9000, 3000, 40), 20)
    tc.tl.xshift(adata, n_neighbors=20, exact=False)
    assert same_partition(adata.obs["xshift"], adata.obs["gate"])


def test_events_outside_a_sample_follow_their_nearest():
    adata = blobs((900, 600, 300))
    tc.tl.xshift(adata, n_neighbors=30, max_events=400)
    assert same_partition(adata.obs["xshift"], adata.obs["gate"])


def test_the_papers_preparation():
    adata = blobs(dtype=np.float64)
    prepared = np.maximum(adata.X - 0.2, 0)
    tc.tl.xshift(adata, n_neighbors=5, noise_threshold=0.2, scale=True)
    assert same_partition(adata.obs["xshift"], slow_xshift(prepared / prepared.std(axis=0), 5))


def test_duplicates_stay_together_and_zeros_apart():
    adata = blobs()
    adata.X[:100], adata.X[100:110] = adata.X[0], 0
    labels = tc.tl.xshift(adata, copy=True).obs["xshift"]
    assert labels.iloc[:100].nunique() == 1
    assert list(np.flatnonzero(labels == labels.iloc[100])) == list(range(100, 110))


def test_a_constant_marker_does_not_stop_merging():
    values = np.random.default_rng(0).normal(size=(200, 3))
    values[:, 0] = 0.1
    assert len(set(xshift.merge(values, np.arange(200) % 4))) == 1


def test_the_tree_joins_the_nearest_means():
    adata = blobs((100, 90, 80), 6)
    adata.X[:100, 2:4] += 1.5
    adata.X[190:, 2:4] += 1.5
    tc.tl.xshift(adata, n_neighbors=40)
    assert adata.uns["xshift"]["edges"][["source", "target"]].to_numpy().tolist() == [[0, 1], [1, 2]]


def test_the_layout_samples_each_cluster_and_keeps_them_apart():
    adata = blobs()
    tc.tl.xshift(adata, n_neighbors=25)
    tc.tl.xshift_layout(adata, events_per_cluster=50)
    placed = adata[np.isfinite(adata.obsm["X_xshift_layout"][:, 0])]
    assert list(placed.obs["gate"].value_counts()) == [50, 50, 30]
    codes = placed.obs["gate"].cat.codes.to_numpy()
    assert (codes[neighbors.nearest(placed.obsm["X_xshift_layout"], 3)[0]] == codes[:, None]).mean() > 0.98
    tc.tl.xshift(adata, n_neighbors=5)
    assert "X_xshift_layout" not in adata.obsm


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"n_neighbors": 9999}, "at most the number of events"),
        ({"n_neighbors": 2.5}, "integer"),
        ({"n_neighbors": [5, 10]}, "at least 5"),
        ({"noise_threshold": "1"}, "number or None"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(ValueError, match=cause):
        tc.tl.xshift(blobs(), **options)
