import itertools

import numpy as np
import pytest
import shapely
from landscapes.landscape_data import table
from scipy import stats
from scipy.integrate import trapezoid

import topocell as tc
from topocell._topology.statistics import integration_weights, permutation_test, strata_of

KEY = "mph_landscape"
AXES = {"radii": np.linspace(0, 80, 21), "codensities": np.linspace(0, 120, 25)}


def test_features_are_labelled_copies(examples):
    stored, features = examples.uns[KEY], tc.get.landscapes(examples)
    column = features.var.eval("k == 2 and codensity == 60 and radius == 16").to_numpy()
    np.testing.assert_array_equal(features.X[:, column].ravel(), stored["landscapes"][:, 1, 12, 4])
    assert features.var_names.is_unique
    assert not np.shares_memory(features.X, stored["landscapes"])
    assert tc.get.landscapes(examples, k=1).shape == (24, 25 * 21)
    with pytest.raises(ValueError, match="n_landscapes"):
        tc.get.landscapes(examples, k=4)


def test_means_and_differences(examples):
    values = examples.uns[KEY]["landscapes"]
    means = tc.get.landscape_means(examples, "kind")
    np.testing.assert_allclose(means, values.reshape(4, 6, *values.shape[1:]).mean(axis=1))
    difference = tc.get.landscape_difference(examples, "kind", groups=["disc", "ring"])
    np.testing.assert_allclose(difference, values[18:].mean(axis=0) - values[:6].mean(axis=0))
    with pytest.raises(ValueError, match="two groups"):
        tc.get.landscape_difference(examples, "kind")
    with pytest.raises(KeyError, match="groups='rings'"):
        tc.get.landscape_means(examples, "kind", groups=["rings"])


def test_a_sample_counts_once_in_a_mean(examples):
    values = examples.uns[KEY]["landscapes"]
    examples.uns[KEY]["clouds"]["animal"] = ["a"] + ["b"] * 23
    means = tc.get.landscape_means(examples, sample_key="animal")
    np.testing.assert_allclose(means[0], (values[0] + values[1:].mean(axis=0)) / 2)
    examples.uns[KEY]["clouds"]["animal"] = [None] + ["b"] * 23
    with pytest.raises(ValueError, match="ring_0 have no value"):
        tc.get.landscape_means(examples, sample_key="animal")


def test_integrals_and_profiles_are_trapezoid_sums(examples):
    first = examples.uns[KEY]["landscapes"][:, 0]
    np.testing.assert_allclose(tc.get.landscape_profile(examples), trapezoid(first, dx=5, axis=1))
    by_codensity = trapezoid(first[:, :, 2:11], dx=4)
    np.testing.assert_allclose(tc.get.landscape_profile(examples, along="codensity", limits=(8, 40)), by_codensity)
    integrals = tc.get.landscape_integral(examples, codensity=(50, None), radius=(8, 40))["integral"]
    np.testing.assert_allclose(integrals, trapezoid(by_codensity[:, 10:], dx=5))
    for limits in ((40, 8), (0, 500), 3):
        with pytest.raises(ValueError, match="radius must be"):
            tc.get.landscape_integral(examples, radius=limits)


def test_limits_between_grid_points_integrate_a_line_exactly():
    axis = np.linspace(0, 10, 6)
    assert integration_weights(axis, 0.7, 7.1) @ axis == pytest.approx((7.1**2 - 0.7**2) / 2)


@pytest.mark.parametrize("paired", [False, True])
def test_p_values_match_full_enumeration(paired):
    rng = np.random.default_rng(0)
    groups = np.tile([0, 1], 5)
    values = rng.normal(size=(10, 2, 2)) + groups[:, None, None] * [[0, 0.5], [1, 2.5]]
    if paired:
        values += np.repeat(rng.normal(0, 9, (5, 2, 2)), 2, axis=0)
        labellings = [groups ^ np.repeat(flips, 2) for flips in itertools.product([0, 1], repeat=5)]
    else:
        labellings = [np.isin(range(10), chosen) * 1 for chosen in itertools.combinations(range(10), 5)]

    def statistics(labels):
        a, b = values[labels == 0], values[labels == 1]
        t = (stats.ttest_rel if paired else stats.ttest_ind)(a, b).statistic
        return np.linalg.norm(a.mean(axis=0) - b.mean(axis=0)), np.abs(t)

    (distance, t), null = statistics(groups), [statistics(labels) for labels in labellings]
    samples = np.arange(10) // (2 if paired else 1)
    found = permutation_test(values, groups, strata_of(samples), 40_000, rng)
    assert found.p_value == pytest.approx(np.mean([d >= distance - 1e-9 for d, _ in null]), abs=0.006)
    np.testing.assert_allclose(found.p_adjusted, np.mean([ts.max() >= t - 1e-9 for _, ts in null], axis=0), atol=0.012)


def test_false_positives_stay_at_the_level_with_unequal_groups():
    rng, groups = np.random.default_rng(0), np.repeat([0, 1, 2], [3, 5, 9])
    tests = [permutation_test(rng.exponential(size=(17, 5, 5)), groups, groups * 0, 99, rng) for _ in range(500)]
    assert 0.02 < np.mean([test.p_value <= 0.05 for test in tests]) < 0.08
    assert 0.02 < np.mean([test.p_adjusted.min() <= 0.05 for test in tests]) < 0.08


def test_the_map_finds_the_large_loop(examples):
    tc.tl.landscape_test(examples, "kind", groups=["noisy_ring", "disc"], n_permutations=999)
    test = examples.uns[KEY]["test"]
    assert test["p_value"] < 0.01
    assert test["p_adjusted"][16, 9] < 0.01
    assert (test["p_adjusted"][0] == 1).all()
    again = tc.tl.landscape_test(examples, "kind", groups=["noisy_ring", "disc"], n_permutations=999, copy=True)
    np.testing.assert_array_equal(again.uns[KEY]["test"]["p_adjusted"], test["p_adjusted"])
    tc.tl.mph_landscape(examples, groupby="cloud", **AXES)
    assert "test" not in examples.uns[KEY]


def test_many_clouds_of_few_samples_prove_little(examples, caplog):
    examples.uns[KEY]["clouds"]["animal"] = np.arange(24) // 3
    tc.tl.landscape_test(examples, "kind", groups=["ring", "disc"], sample_key="animal", n_permutations=2999)
    assert examples.uns[KEY]["test"]["p_value"] == pytest.approx(1 / 3, abs=0.04)
    assert "only 6 ways" in caplog.text
    with pytest.raises(ValueError, match="two or more groups"):
        tc.tl.landscape_test(examples, "kind", groups=["ring"])


def test_all_zero_landscapes_do_not_differ():
    adata = table(np.eye(4, 2), sample=list("abcd"), kind=list("xxyy"))
    tc.tl.mph_landscape(adata, groupby="sample")
    tc.tl.landscape_test(adata, "kind", n_permutations=9)
    assert adata.uns[KEY]["test"]["p_value"] == 1


def test_the_null_tells_a_ring_from_chance_at_any_thread_count():
    adata = tc.datasets.point_cloud(["noisy_ring", "disc"], n_points=120)
    tc.tl.mph_landscape(adata, groupby="cloud", **AXES)
    tc.tl.landscape_null(adata, n_draws=39, n_jobs=1)
    tc.tl.landscape_null(adata, n_draws=39, n_jobs=2, subtract=True, key_added="excess")
    null = adata.uns[f"{KEY}_null"]
    assert null["clouds"]["p_value"]["noisy_ring"] == 1 / 40
    assert null["clouds"]["p_value"]["disc"] > 0.05
    assert null["clouds"]["z_score"]["noisy_ring"] > 5
    np.testing.assert_array_equal(adata.uns["excess"]["landscapes"], adata.uns[KEY]["landscapes"] - null["landscapes"])
    with pytest.raises(ValueError, match="null model"):
        tc.tl.landscape_null(adata, key="excess")


def test_a_hole_in_the_tissue_belongs_to_the_null():
    adata = tc.datasets.point_cloud(["ring", "disc"], n_points=600)
    adata.obs["topact"] = np.where(np.random.default_rng(0).random(1200) < 0.2, "immune", "other")
    box = shapely.box(-50, -50, 50, 50)
    tc.tl.mph_landscape(adata, cell_type="immune", groupby="cloud", regions=[box], **AXES)

    def ring_p_value(data, **options):
        tc.tl.landscape_null(data, n_draws=39, **options)
        return data.uns[f"{KEY}_null"]["clouds"]["p_value"].iloc[0]

    assert ring_p_value(adata) > 0.05
    assert ring_p_value(adata, source="uniform") == 1 / 40
    with pytest.raises(ValueError, match="out of date"):
        ring_p_value(adata[300:].copy())
    with pytest.raises(ValueError, match="joined"):
        ring_p_value(tc.tl.join_landscapes([adata]), source="rows")


def test_the_null_of_a_function_deals_out_its_values():
    xy = tc.datasets.point_cloud("disc").obsm["spatial"]
    adata = table(xy, hypoxia=120 - 2.4 * np.hypot(*xy.T))
    tc.tl.mph_landscape(adata, function="hypoxia")
    tc.tl.landscape_null(adata, n_draws=19)
    assert adata.uns[f"{KEY}_null"]["clouds"]["p_value"].tolist() == [0.05]


def test_subsamples_have_their_own_codensity_and_are_not_replicates():
    adata = tc.datasets.point_cloud(["ring", "disc"], n_points=400, n_clouds=2)[:-350].copy()
    tc.tl.landscape_subsample(adata, groupby="cloud", n_points=100, n_repeats=4, **AXES)
    stored = adata.uns[KEY]
    assert stored["clouds"]["n_points"].tolist() == [100] * 12 + [50]
    second = stored["points"][100:200, :2]
    assert len(np.unique(second, axis=0)) == 100
    assert np.isin(second, adata.obsm["spatial"][:400]).all()
    alone = tc.tl.mph_landscape(table(second), copy=True, **AXES)
    np.testing.assert_array_equal(stored["landscapes"][1], alone.uns[KEY]["landscapes"][0])
    tc.tl.landscape_test(adata, "kind", n_permutations=9)
    assert adata.uns[KEY]["test"]["n"].tolist() == [2, 2]
    assert tc.get.landscape_means(tc.tl.join_landscapes([adata, adata, alone]))["n"].item() == 9


def test_joining_equals_computing_together(examples):
    parts = {kind: examples[examples.obs["kind"] == kind].copy() for kind in examples.obs["kind"].cat.categories}
    for part in parts.values():
        tc.tl.mph_landscape(part, groupby="cloud", **AXES)
    joined = tc.tl.join_landscapes(parts)
    np.testing.assert_array_equal(joined.uns[KEY]["landscapes"], examples.uns[KEY]["landscapes"])
    np.testing.assert_array_equal(
        tc.get.landscape_means(joined, "collection"), tc.get.landscape_means(examples, "kind")
    )
    assert tc.tl.barcode(joined, cloud="disc_disc_1").equals(tc.tl.barcode(examples, cloud="disc_1"))
    with pytest.raises(ValueError, match="another label"):
        tc.tl.join_landscapes([joined])
    with pytest.raises(TypeError, match="list or a dict"):
        tc.tl.join_landscapes(joined)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"radii": np.linspace(0, 81, 21)}, "different grids"),
        ({"codensities": np.linspace(0, 120, 13)}, "different grids"),
        ({"n_neighbors": 4}, "n_neighbors"),
        ({"degree": 0}, "degree"),
    ],
)
def test_unlike_landscapes_are_not_joined(examples, change, message):
    tc.tl.mph_landscape(examples, groupby="cloud", key_added="other", **AXES | change)
    with pytest.raises(ValueError, match=message):
        tc.tl.join_landscapes([examples, examples], key=[KEY, "other"])


def test_landscapes_in_other_units_are_not_joined():
    parts = [tc.datasets.point_cloud("ring", n_points=30) for _ in range(2)]
    for adata, microns in zip(parts, (1, 0.5), strict=True):
        tc.tl.mph_landscape(adata, radii=np.arange(8), codensities=np.arange(8))
        adata.uns["mph_landscape"]["params"]["microns_per_unit"] = microns
    with pytest.raises(ValueError, match=r"units of 1 and 0\.5 µm"):
        tc.tl.join_landscapes(parts)
