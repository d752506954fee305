import anndata
import numpy as np
import pandas as pd
import pytest
from evaluation.evaluation_twins import drawn_calls
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_matrix

import topocell as tc
from topocell.tl._evaluation.simulate import cell_deviations, simulate_calls


@given(st.integers(0, 1000), st.sampled_from([0.3, 5, 100, 3000]))
def test_doubling_windows_equals_drawing_every_molecule(seed, depth):
    random = np.random.default_rng(seed)
    profiles = random.lognormal(0, 1, 30) * random.lognormal(0, min(1, depth**-0.5), (4, 30))
    profiles /= profiles.sum(axis=1, keepdims=True)
    weights = np.log(profiles).T
    calls = simulate_calls(profiles[0], weights, profiles[0] @ weights, np.zeros((4000, 4)), depth, 3, random)
    expected = [drawn_calls(profiles[0], weights, depth * factor, 4000, random) for factor in (1, 2, 4)]
    np.testing.assert_allclose(calls / 4000, expected, atol=0.045)


@pytest.mark.parametrize("spread", [0, 0.1])
def test_only_real_differences_between_cells_are_kept(spread):
    random = np.random.default_rng(0)
    shares = 0.5 + spread * random.choice([-1, 1], 2000)
    cells = csr_matrix(random.poisson(20 * np.column_stack([shares, 1 - shares])).astype(float))
    deviations = cell_deviations(cells, np.array([[1.0], [0.0]]), 5000, random)
    assert deviations.std() == pytest.approx(spread, abs=0.03 if spread == 0 else 0.01)


def test_a_type_needs_its_markers_on_the_panel(profiles):
    profiles = profiles.assign(PT2=profiles["PT"])
    profiles.loc["Gene200", "PT2"] += 0.1 * profiles["PT"].sum()
    whole = tc.tl.check_reference(profiles, depth=300)
    assert whole.per_type["distinct"].all() and whole.groups == []
    assert whole.per_type.loc["PT2", "confused_with"] == "PT"
    assert whole.per_type.loc["PT2", "markers"].startswith("Gene200")

    cells = tc.datasets.synthetic_reference(profiles, n_cells=600)
    without = tc.tl.check_reference(cells, genes=[gene.upper() for gene in profiles.index[:-1]], depth=300)
    assert without.n_genes == 199 and without.groups == [["PT", "PT2"]]
    assert np.isnan(without.per_type.loc["PT2", "depth_needed"])
    assert without.per_type.loc["PT2", "molecules"] < 0.95 * without.per_type.loc["PT", "molecules"]
    assert "8 of 10 types" in repr(without) and "Consider merging: PT, PT2" in repr(without)


def test_noise_in_a_small_reference_does_not_pass_for_a_difference():
    counts = np.random.default_rng(0).poisson(0.2, (40, 2000))
    cells = anndata.AnnData(counts, pd.DataFrame({"cell_type": ["a", "b"] * 20}).rename(index=str))
    assert tc.tl.check_reference(cells, depth=2000).per_type["recall"].mean() < 0.75
    assert tc.tl.check_reference(tc.tl.train_classifier(cells), depth=2000).per_type["recall"].min() > 0.99


def test_the_depth_needed_gives_the_recall_promised(profiles):
    check = tc.tl.check_reference(profiles, depth=20)
    np.testing.assert_allclose(check.confusion.sum(axis=1), 1)
    np.testing.assert_allclose(check.by_depth.loc[20], check.per_type["recall"])
    again = tc.tl.check_reference(profiles, depth=check.per_type.loc["IMMUNE", "depth_needed"], rng=1)
    assert again.per_type.loc["IMMUNE", "recall"] == pytest.approx(0.9, abs=0.03)
    noisier = tc.tl.check_reference(profiles, depth=20, ambient=0.6)
    assert (noisier.per_type["recall"] < check.per_type["recall"]).all()


def test_a_slide_gives_the_depth_of_its_largest_window(tissue, profiles):
    spots = tissue.tables["topact"]
    density, radius = spots.X.sum() / spots.n_obs, spots.uns["topact"]["radii"][-1]
    check = tc.tl.check_reference(profiles, tissue)
    assert check.depth == pytest.approx(density * np.pi * radius**2, rel=0.2)
    assert check.n_genes == spots.n_vars
    assert tc.tl.check_reference(profiles, spots, radius=1).depth == pytest.approx(density * 5, rel=0.2)
    assert tc.tl.check_reference(profiles, tissue, depth=7).depth == 7


def test_tiny_and_unlabelled_types_work_and_the_seed_decides(profiles):
    cells = tc.datasets.synthetic_reference(profiles, n_cells=200)
    cells.obs["cell_type"] = ["alone", "pair", "pair", None, *cells.obs["cell_type"][4:]]
    first, second = (tc.tl.check_reference(cells, depth=50, n_jobs=n).per_type for n in (1, 2))
    pd.testing.assert_frame_equal(first, second)
    assert first["recall"].between(0, 1).all() and len(first) == 11


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, ValueError, "Pass the slide as data, or depth="),
        ({"depth": -1}, ValueError, "depth must be a positive"),
        ({"depth": 1e30}, ValueError, "depth must be at most"),
        ({"depth": 9, "ambient": 1}, ValueError, "ambient must be"),
        ({"depth": 9, "radius": 3}, ValueError, "They need data"),
        ({"depth": 9, "genes": "Pt1"}, TypeError, "single name"),
        ({"depth": 9, "genes": ["x", "y"]}, ValueError, "None of the 2 genes"),
        ({"data": anndata.AnnData(), "genes": ["Pt1"]}, ValueError, "not both"),
        ({"data": ["Pt1"]}, TypeError, "data must be a SpatialData"),
    ],
)
def test_bad_input_is_named(profiles, options, error, message):
    with pytest.raises(error, match=message):
        tc.tl.check_reference(profiles, **options)


def test_twins_are_found_among_many_types():
    random = np.random.default_rng(0)
    profiles = pd.DataFrame(random.lognormal(0, 1, (100, 70))).rename(index="Gene{}".format, columns="T{}".format)
    profiles["T69"] = profiles["T3"] * random.lognormal(0, 0.01, 100)
    check = tc.tl.check_reference(tc.datasets.synthetic_reference(profiles, n_cells=2100), depth=200)
    assert [sorted(group) for group in check.groups] == [["T3", "T69"]] and check.per_type["distinct"].sum() == 68
