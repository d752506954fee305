import anndata
import numpy as np
import pandas as pd
import pytest
from cytometry.cytometry_twins import blobs, same_partition
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal, multivariate_t

import topocell as tc
from topocell._cytometry import mixture, rare, shapes

PRIOR = mixture.Prior(0.1, 1.0, 1.0)


def best_f1(adata, gate_key):
    return tc.tl.gate_scores(adata, "population", gate_key)["f1"]


@given(st.integers(0, 999), st.integers(1, 6), st.sampled_from([2, 300]))
def test_events_go_to_the_component_with_the_highest_t_density(seed, d, spacing):
    rng = np.random.default_rng(seed)
    labels = rng.choice(4, 700, p=[0.6, 0.3, 0.07, 0.03]).astype(np.int16)
    events = (rng.normal(0, spacing, (4, d))[labels] + rng.normal(size=(700, d)) @ rng.normal(size=(d, d))).astype("f4")
    components = mixture.estimate(events, labels)
    assert_allclose(
        components.scatters[1], np.cov(events[labels == 1].T) * (components.sizes[1] - 1), rtol=1e-4, atol=1e-2
    )
    densities = [
        np.log(size) + multivariate_t(mean, covariance, df=5).logpdf(events)
        for size, mean, covariance in zip(
            components.sizes, components.means, components.covariances(PRIOR), strict=True
        )
    ]
    chosen = mixture.assign(events, components, PRIOR)[0]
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
    assert best_f1(adata, "label")["1"] > 0.45  # One seed; the benchmark has the mean of three.


@pytest.mark.parametrize("freedom", [4, 100])
def test_merging_weighs_the_tails_with_the_t_that_assigns(freedom):
    events = multivariate_t(np.zeros(4), df=freedom, seed=0).rvs(900)
    prior = mixture.Prior(0, 1, 1)
    component = mixture.estimate(events, np.zeros(900, int))
    mean, covariance = component.means[0], component.covariances(prior)[0]
    student, normal = (
        max(family(mean, scale * covariance).logpdf(events).sum() for scale in np.geomspace(0.2, 2, 200))
        for family in (lambda *shape: multivariate_t(*shape, df=5), multivariate_normal)
    )
    assert mixture.tail_gain(events, np.arange(900), component, prior) == pytest.approx(student - normal, abs=1)


@pytest.mark.parametrize("transform", [False, True])
@pytest.mark.parametrize("kind", ["normal", "heavy", "skewed", "counts"])
def test_a_hump_of_any_shape_gives_at_most_two_populations(kind, transform):
    rng = np.random.default_rng(0)
    normal = rng.normal(size=(3000, 2 if kind == "counts" else 6))
    values = {
        "normal": 2000 + 1000 * normal,
        "heavy": 2000 + 1000 * normal / np.sqrt(rng.chisquare(5, (3000, 1)) / 5),
        "skewed": 1000 * np.exp(0.7 * normal),
        "counts": rng.poisson(np.exp(1.5 + 0.3 * normal)) * 1.0,
    }[kind]
    adata = anndata.AnnData(values if transform else values / values.std())
    if transform:
        tc.pp.arcsinh(adata)
    tc.tl.rare_populations(adata, n_runs=2)
    assert adata.obs["population"].nunique() <= 2


def test_the_end_of_a_continuum_is_a_population_of_its_lineage():
    adata = blobs((5000, 3000), 8)
    adata.X[:150, 6:] += np.random.default_rng(0).uniform(0.5, 2.5, (150, 1)).astype("f4")
    adata.obs["activated"] = np.arange(adata.n_obs) < 150
    tc.tl.rare_populations(adata, n_runs=2)
    found = tc.tl.gate_scores(adata, "population", "activated").loc["True"]
    assert (found["cluster"], found["f1"] > 0.7) == ("0", True)
    assert same_partition(adata.obs["lineage"], adata.obs["gate"])


def test_batches_do_not_become_populations_and_keep_what_only_one_has():
    adata = blobs((1500, 1000, 60))
    adata.obs["batch"] = np.where((np.arange(adata.n_obs) % 2 == 0) | (adata.obs["gate"] == "type 2"), "a", "b")
    adata.X[adata.obs["batch"] == "b", 6:] += 2
    before = adata.X.copy()
    tc.tl.rare_populations(adata, n_runs=2)
    assert same_partition(adata.obs["population"], adata.obs["gate"])
    assert (before == adata.X).all()
    flags = tc.get.populations(adata).set_index("size")["flags"]
    assert flags.to_dict() == {60: "only in batch a", 1000: "", 1500: ""}
    tc.tl.rare_populations(adata, n_runs=2, batch_key=False)
    assert tc.get.populations(adata)["flags"].str.contains("only in batch").sum() == 5


@pytest.mark.parametrize(("size", "flagged"), [(None, True), (1.7, True), (1.0, False)])
def test_doublets_are_flagged_rank_lower_and_show_both_lineages(size, flagged):
    adata = blobs((3000, 1000, 60))
    adata.X[:40, 2:4] += 3
    if size:
        adata.obs["FSC-A"] = 50_000 * np.where(np.arange(adata.n_obs) < 40, size, 1)
    tc.tl.rare_populations(adata, n_runs=2)
    table = tc.get.populations(adata)
    doublets = table[table["size"] == 40].iloc[0]
    assert set(doublets["markers"].split()) == {"CD0+", "CD1+", "CD2+", "CD3+"}
    assert doublets["flags"].startswith("doublet of") == flagged
    assert not flagged or (table["size"].iloc[0], (table["flags"] != "").sum()) == (60, 1)


def test_populations_are_limited_in_number_and_lie_within_a_dozen_lineages(monkeypatch):
    for limit in ("_MAX_COMPONENTS", "MAX_POPULATIONS"):
        monkeypatch.setattr(rare, limit, 20)
    rng = np.random.default_rng(0)
    adata = anndata.AnnData(rng.normal(np.repeat(rng.uniform(0, 30, (28, 6)), 40, axis=0), 0.1))
    tc.tl.rare_populations(adata, n_runs=2)
    assert adata.obs["population"].nunique() == 20
    assert adata.obs["lineage"].nunique() == 12
    assert (pd.crosstab(adata.obs["population"], adata.obs["lineage"]) > 0).sum(axis=1).eq(1).all()


def test_a_tiny_island_survives_the_sampling_of_many_events(monkeypatch):
    for name, value in (("_ALL_EVENTS", 5000), ("_SAMPLED_EVENTS", 1500), ("_PILOT_EVENTS", 1000)):
        monkeypatch.setattr(rare, name, value)
    adata = blobs((20_000, 10_000, 15))
    tc.tl.rare_populations(adata, n_runs=2)
    assert same_partition(adata.obs["population"], adata.obs["gate"])
    assert adata.obs["population_stability"].between(0.9, 1).mean() > 0.99


def test_a_column_of_lineages_that_is_the_users_stays():
    adata = blobs()
    adata.obs["lineage"] = "mine"
    for _ in range(2):
        tc.tl.rare_populations(adata, n_runs=2)
    assert set(adata.obs["lineage"]) == {"mine"}
    assert list(tc.get.populations(adata)["lineage"]) == ["L2", "L1", "L0"]


def test_the_largest_population_is_no_sibling_of_the_rare_ones_beside_it():
    events = np.random.default_rng(0).normal(size=(5000, 2)).astype("f4")
    labels = (events[:, 0] > 2.3).astype(np.int16)
    assert same_partition(shapes.unite_siblings(events, labels, PRIOR), labels)
