import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from evaluation.evaluation_twins import spots_with_truth, true_names
from sklearn.naive_bayes import MultinomialNB
from spatialdata import SpatialData, read_zarr
from spatialdata.models import PointsModel

import topocell as tc


def slide(molecules):
    return SpatialData(points={"transcripts": PointsModel.parse(molecules.reset_index(drop=True), feature_key="gene")})


@pytest.mark.parametrize("size", [1, 7, 20, 60])
def test_modal_bins_score_the_sum_of_their_largest_types(tissue, size, monkeypatch):
    monkeypatch.setattr("topocell.tl._evaluation.baselines._TILE", 8 if size > 1 else 64)
    tc.tl.fixed_bins(tissue, size=size)
    names, starts = true_names(tissue).astype(str), range(0, 90, size)
    best = sum(
        np.unique(names[y : y + size, x : x + size], return_counts=True)[1].max() for y in starts for x in starts
    )
    scores = tc.tl.score_labels(tissue, key="fixed_bins")
    assert scores.accuracy == pytest.approx(best / names.size)
    assert scores.calibration_error < 1e-6
    assert tissue.tables["fixed_bins"].n_obs == len(starts) ** 2


def test_modal_bins_of_positions_reach_past_the_molecules(tissue):
    truth = pd.DataFrame({"x": [1, 2, 3, -300, 50], "y": 5, "cell_type": ["a", "b", "b", "a", "unassigned"]})
    tc.tl.fixed_bins(tissue, truth=truth)
    assert list(tissue.tables["fixed_bins"].obs["fixed_bins"]) == ["a", "b"]
    assert tc.tl.score_labels(tissue, truth, key="fixed_bins").accuracy == 0.75


@pytest.mark.parametrize("jitter", [0, 0.4])
def test_bins_hold_the_molecules_between_multiples_of_the_size(tissue, profiles, jitter):
    molecules = tissue.points["transcripts"].compute()
    molecules[["x", "y"]] += np.random.default_rng(0).uniform(-jitter, jitter, (len(molecules), 2)) - [33, 0]
    molecules.attrs = {}
    table = tc.tl.fixed_bins(slide(molecules), profiles, size=20, copy=True).tables["fixed_bins"]
    expected = pd.crosstab([molecules["y"] // 20, molecules["x"] // 20], molecules["gene"].astype(str))
    np.testing.assert_array_equal(table.X.toarray(), expected[table.var_names])
    np.testing.assert_array_equal(table.obsm["spatial"][:, ::-1] // 20, expected.index.to_frame())


def test_a_classifier_comes_near_the_modal_bins_and_never_passes_them(tissue, profiles):
    tc.tl.fixed_bins(tissue, size=10, key_added="modal")
    best = tc.tl.score_labels(tissue, key="modal").accuracy
    cells = tc.datasets.synthetic_reference(profiles, n_cells=200)
    for reference, classifier in [
        (profiles, "multinomial"),
        (tc.tl.train_classifier(cells), "multinomial"),
        (cells, "svm"),
    ]:
        tc.tl.fixed_bins(tissue, reference, size=10, classifier=classifier)
        assert (
            best - (0.35 if classifier == "svm" else 0.1)
            < tc.tl.score_labels(tissue, key="fixed_bins").accuracy
            <= best
        )


def test_an_estimator_sees_each_bins_summed_counts(tissue, profiles):
    cells = tc.datasets.synthetic_reference(profiles, n_cells=200)
    tc.tl.fixed_bins(tissue, cells, size=10, classifier=MultinomialNB())
    table = tissue.tables["fixed_bins"]
    model = MultinomialNB().fit(cells[:, table.var_names].X, cells.obs["cell_type"].to_numpy(str))
    assert list(table.obs["fixed_bins"]) == list(model.predict(table.X))


def test_a_far_bin_without_a_shared_gene_is_unassigned(tissue, profiles):
    stray = pd.DataFrame({"x": [1e6], "y": [1e6], "gene": ["foreign"]})
    sdata = slide(pd.concat([tissue.points["transcripts"].compute(), stray]).astype({"gene": "category"}))
    tc.tl.fixed_bins(sdata, profiles, size=30)
    assert list(sdata.tables["fixed_bins"].obs["fixed_bins"] == "unassigned") == [False] * 9 + [True]


def test_a_table_of_bins_gives_the_same_and_stays_the_default_element(tissue, profiles):
    spots = tissue.tables["topact"]
    sdata = SpatialData(tables={"bins": AnnData(spots.X, var=spots.var[[]], obsm={"spatial": spots.obsm["spatial"]})})
    for data in (sdata, sdata, tissue):
        tc.tl.fixed_bins(data, profiles)
    pd.testing.assert_frame_equal(
        tc.tl.score_labels(sdata, spots_with_truth(tissue), key="fixed_bins").confusion,
        tc.tl.score_labels(tissue, key="fixed_bins").confusion,
    )
    sdata.tables["bins"].obs["section"] = np.where(spots.obsm["spatial"][:, 0] < 30, "a", "b")
    with pytest.raises(ValueError, match="Choose one with section="):
        tc.tl.fixed_bins(sdata, profiles)


def test_the_result_is_saved_and_drawn(profiles, tmp_path):
    sdata = tc.datasets.synthetic_tissue(profiles, size=60)
    result = tc.tl.fixed_bins(sdata, profiles, copy=True)
    assert "fixed_bins" not in sdata.tables
    result.write(tmp_path / "s.zarr")
    reopened = read_zarr(tmp_path / "s.zarr")
    assert reopened.tables["fixed_bins"].uns["fixed_bins"]["params"]["size"] == 20
    before, after = (tc.tl.score_labels(data, key="fixed_bins").confusion for data in (result, reopened))
    pd.testing.assert_frame_equal(before, after)
    assert tc.pl.topact(reopened, key="fixed_bins", show=False).images


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 0}, "size must be a positive"),
        ({"size": 1e-4}, "too small"),
        ({"key_added": "truth"}, "would replace"),
        ({"truth": "truth", "reference": tc.datasets.made_up_profiles(200)}, "not both"),
        ({"truth": pd.DataFrame({"x": [1], "y": [1], "cell_type": ["unassigned"]})}, "No position has a true type"),
    ],
)
def test_bad_input_changes_nothing(tissue, options, message):
    before = set(tissue.tables)
    with pytest.raises(ValueError, match=message):
        tc.tl.fixed_bins(tissue, **options)
    assert set(tissue.tables) == before


def test_an_anndata_is_refused(tissue):
    with pytest.raises(TypeError, match="Wrap the AnnData"):
        tc.tl.fixed_bins(tissue.tables["topact"])
