import anndata
import numpy as np
import pytest
from cytometry.cytometry_twins import blobs, same_partition
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import multivariate_t

import topocell as tc
from topocell._cytometry import mixture


def best_f1(adata, gate_key):
    return tc.tl.gate_scores(adata, "population", gate_key)["f1"]


@given(st.integers(0, 999), st.integers(1, 6), st.sampled_from([2, 300]))
def test_events_go_to_the_component_with_the_highest_t_density(seed, d, spacing):
    rng = np.random.default_rng(seed)
    labels = rng.choice(4, 700, p=[0.6, 0.3, 0.07, 0.03]).astype(np.int16)
    events = (rng.normal(0, spacing, (4, d))[labels] + rng.normal(size=(700, d)) @ rng.normal(size=(d, d))).astype("f4")
    components = mixture.estimate(events, labels)
    assert_allclose(components.scatters[1], np.cov(events[labels == 1].T) * (components.sizes[1] - 1), atol=1e-2)
    densities = [
        np.log(size) + multivariate_t(mean, covariance, df=10).logpdf(events)
        for size, mean, covariance in zip(components.sizes, components.means, components.covariances(), strict=True)
    ]
    chosen = mixture.assign(events, components)[0]
    assert_allclose(np.choose(chosen, densities), np.max(densities, axis=0), atol=1e-2)


def test_a_planted_population_ranks_first_and_is_described():
    adata = blobs((14_000, 5000, 990), 12)
    adata.X[:10, 9] += 3
    adata.obs["planted"] = np.arange(adata.n_obs) < 10
    tc.tl.rare_populations(adata)
    table = tc.get.populations(adata)
    assert list(table["size"]) == [10, 990, 5000, 13_990]
    assert best_f1(adata, "planted")["True"] == 1
    first = table.iloc[0]
    assert (first["nearest"], first["versus_nearest"], first["valley"]) == ("3", "CD9+", 1)
    assert first["distinctness"] == pytest.approx(10, rel=0.25)
    assert first["stability"] > 0.9
    assert table["score"].is_monotonic_decreasing
    assert adata.obs["population_stability"].mean() > 0.99


@pytest.mark.parametrize("shape", [(40, 3), (3000, 2), (3000, 8), (1000, 30)])
def test_one_hump_is_one_population(shape):
    adata = anndata.AnnData(np.random.default_rng(0).normal(size=shape))
    tc.tl.rare_populations(adata)
    assert adata.obs["population"].nunique() == 1


def test_a_diffuse_population_is_found_beside_clipped_markers():
    adata = blobs((8000, 2000), 12)
    adata.X[:30, 10:] = np.random.default_rng(0).normal(3.2, 0.8, (30, 2))
    adata.X = np.minimum(adata.X, 2.6)
    adata.obs["planted"] = np.arange(adata.n_obs) < 30
    tc.tl.rare_populations(adata)
    assert best_f1(adata, "planted")["True"] > 0.9


def test_the_units_and_origin_of_the_values_do_not_matter():
    adata = blobs()
    adata.X = adata.X / 100 + 7
    tc.tl.rare_populations(adata, rng=np.random.default_rng(1))
    assert same_partition(adata.obs["population"], adata.obs["gate"])


def test_small_populations_are_dissolved():
    assert tc.tl.rare_populations(blobs(), min_size=31, copy=True).obs["population"].nunique() == 2


def test_too_many_markers_are_refused():
    with pytest.raises(ValueError, match="at most 100 markers"):
        tc.tl.rare_populations(anndata.AnnData(np.ones((5, 101))))


def test_marrow_stem_cells(data_dir):
    adata = tc.io.read_cytometry(data_dir / "nilsson-rare-clipped/nilsson_rare_clipped1024.csv.gz")
    tc.pp.arcsinh(adata, cofactor=150)
    tc.tl.rare_populations(adata)
    assert best_f1(adata, "label")["1"] > 0.5  # One seed; the benchmark has the mean of five.
