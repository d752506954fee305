import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from evaluation.evaluation_twins import calibration_error, spots_with_truth, true_names
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from spatialdata import SpatialData, read_zarr
from spatialdata.models import Labels2DModel, Labels3DModel, TableModel
from spatialdata.transformations import Affine

import topocell as tc


def test_the_default_truth_agrees_with_scikit_learn(tissue):
    spots, scores = spots_with_truth(tissue), tc.tl.score_labels(tissue)
    true, called = spots["cell_type"].to_numpy(str), spots["topact"].to_numpy(str)
    assert scores.n == len(spots) == 90 * 90
    assert scores.accuracy == pytest.approx(metrics.accuracy_score(true, called))
    assert scores.unassigned == pytest.approx((called == "unassigned").mean()) and scores.unassigned > 0
    names = list(scores.confusion.index)
    expected = metrics.precision_recall_fscore_support(true, called, labels=names, average=None, zero_division=np.nan)
    np.testing.assert_allclose(scores.per_type.loc[names, ["precision", "recall", "f1", "n_true"]].T, expected)
    assert scores.balanced_accuracy == pytest.approx(expected[1].mean())
    correct = spots["topact_candidate"].to_numpy(str) == true
    assert scores.calibration_error == pytest.approx(calibration_error(spots["topact_score"], correct))
    assert f"Accuracy {scores.accuracy:.1%}" in repr(scores)


@given(
    st.lists(st.tuples(st.sampled_from(["a", "b", "c", None]), st.sampled_from(["a", "b", "d", "unassigned", None])))
)
def test_any_two_columns_are_counted_row_by_row(pairs):
    pairs = [("a", "a"), *pairs]
    obs = pd.DataFrame(pairs, columns=["true", "called"]).rename(index=str)
    scores = tc.tl.score_labels(AnnData(obs=obs), "true", key="called")
    known = [(true, called or "unassigned") for true, called in pairs if true]
    assert scores.n == len(known)
    assert all(scores.confusion.loc[pair] == known.count(pair) for pair in known)
    assert np.isnan(scores.calibration_error)


@pytest.mark.parametrize("form", ["column", "frame", "anndata", "table", "finer raster"])
def test_every_form_of_truth_gives_the_same_scores(tissue, form, monkeypatch):
    expected, spots = tc.tl.score_labels(tissue), spots_with_truth(tissue)
    for module in ("_data.inputs.truth", "tl._evaluation.score"):
        monkeypatch.setattr(f"topocell.{module}.TILE", 64)
    points = AnnData(obs=spots[["cell_type"]], obsm={"spatial": spots[["x", "y"]].to_numpy(float)})
    tissue.tables["topact"].obs["column"] = spots["cell_type"]
    tissue.tables["table"] = TableModel.parse(points.copy())
    # Transposed, twice as fine and with a pyramid.
    ids = tissue.labels["true_cells"].to_numpy().T.repeat(2, 0).repeat(2, 1)
    move = {"global": Affine([[0, 0.5, -0.5], [0.5, 0, -0.5], [0, 0, 1]], ("x", "y"), ("x", "y"))}
    tissue.labels["fine"] = Labels2DModel.parse(ids, dims=("y", "x"), transformations=move, scale_factors=[2])
    obs = tissue.tables["truth"].obs.assign(region=pd.Categorical(["fine"] * tissue.tables["truth"].n_obs))[::-1]
    tissue.tables["kinds"] = TableModel.parse(
        AnnData(obs=obs), region="fine", region_key="region", instance_key="cell_id"
    )

    truth = {"frame": spots.rename(columns={"x": "X"})[::-1], "anndata": points, "finer raster": "fine"}.get(form, form)
    scores = tc.tl.score_labels(tissue, truth)
    pd.testing.assert_frame_equal(scores.confusion, expected.confusion * (4 if form == "finer raster" else 1))
    assert scores.calibration_error == pytest.approx(expected.calibration_error)


def test_a_table_of_cells_is_scored_at_its_centroids(tissue):
    scores = tc.tl.score_labels(tissue, "truth")
    assert scores.n == tissue.tables["truth"].n_obs and scores.accuracy > tc.tl.score_labels(tissue).accuracy


def test_a_store_scores_as_memory_does(tissue, profiles, tmp_path):
    expected = tc.tl.score_labels(tissue)
    tc.tl.topact(tissue, profiles, threshold=0.7, store=tmp_path / "s.zarr", key_added="stored")
    for data, truth in ((tissue, None), (read_zarr(tmp_path / "s.zarr"), spots_with_truth(tissue))):
        scores = tc.tl.score_labels(data, truth, key="stored")
        pd.testing.assert_frame_equal(scores.confusion, expected.confusion)
        assert scores.calibration_error == pytest.approx(expected.calibration_error, abs=2e-3)


def test_renaming_merges_and_leaves_out(tissue):
    counts = tc.tl.score_labels(tissue).confusion
    scores = tc.tl.score_labels(tissue, rename={"PT": "tubule", "TAL": "tubule", "DCT": None})
    assert scores.confusion.loc["tubule", "tubule"] == counts.loc[["PT", "TAL"], ["PT", "TAL"]].to_numpy().sum()
    assert scores.n == counts.drop("DCT").to_numpy().sum()
    assert scores.confusion["unassigned"].sum() == counts.drop("DCT")[["DCT", "unassigned"]].to_numpy().sum()


def test_integer_types_match_even_with_a_missing_one():
    obs = pd.DataFrame({"true": [1, 2, np.nan], "called": ["1", "1", "2"]}, index=list("abc"))
    assert tc.tl.score_labels(AnnData(obs=obs), "true", key="called").accuracy == 0.5


def test_truth_outside_the_tissue_is_wrong_unless_left_out(tissue, profiles, caplog):
    from shapely import box

    tc.tl.topact(tissue, profiles, mask=box(-0.5, -0.5, 44.5, 89.5))
    everywhere, inside = tc.tl.score_labels(tissue), tc.tl.score_labels(tissue, tissue_only=True)
    assert (everywhere.n, inside.n) == (true_names(tissue).size, 45 * 90)
    assert everywhere.accuracy == pytest.approx(inside.accuracy / 2)
    assert "4,050 of the 8,100 true positions lie outside" in caplog.text


def test_sections_of_a_table_of_bins(tissue, profiles):
    spots = tissue.tables["topact"]
    obs = spots_with_truth(tissue)[["cell_type"]].assign(section=np.where(spots.obsm["spatial"][:, 0] < 30, "a", "b"))
    bins = AnnData(spots.X, obs, spots.var[[]], obsm={"spatial": spots.obsm["spatial"]})
    tc.tl.topact(bins, profiles)
    a, b, both = (tc.tl.score_labels(bins, "cell_type", section=section) for section in ("a", "b", None))
    assert (a.n, b.n) == (30 * 90, 60 * 90)
    assert both.accuracy == pytest.approx((a.accuracy + 2 * b.accuracy) / 3)


def cells(**columns):
    return pd.DataFrame({"x": [5.0], "y": [5.0], "cell_type": ["PT"]} | columns)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"truth": "nothing"}, KeyError, "no ground truth called 'nothing'.*true_cells"),
        ({"truth": 3}, TypeError, "truth must be a name"),
        ({"truth_key": "kind"}, KeyError, "No table that annotates"),
        ({"truth": cells().drop(columns="y")}, KeyError, "columns x and y"),
        ({"truth": cells(), "truth_key": "kind"}, KeyError, "truth_key='kind'"),
        ({"truth": cells(x=["left"])}, ValueError, "missing or not a number"),
        ({"truth": cells(x=[1e9])}, ValueError, "units and coordinate system"),
        ({"truth": cells(cell_type=["tubule"])}, ValueError, "Pass rename="),
        ({"truth": cells(cell_type=pd.Categorical([None], ["PT"]))}, ValueError, "nothing to score"),
        ({"truth": AnnData(obs=cells().rename(index=str))}, KeyError, "no coordinates"),
        ({"rename": {"Pt": "a"}}, KeyError, "rename='Pt'"),
        ({"key": "other"}, KeyError, "no TopACT result"),
    ],
)
def test_bad_input_is_named(tissue, options, error, message):
    with pytest.raises(error, match=message):
        tc.tl.score_labels(tissue, **options)


def test_an_ambiguous_or_solid_truth_is_refused(tissue):
    tissue.labels["solid"] = Labels3DModel.parse(np.ones((2, 4, 4), np.uint8), dims=("z", "y", "x"))
    with pytest.raises(ValueError, match="two-dimensional"):
        tc.tl.score_labels(tissue, "solid")
    tissue.tables["again"] = tissue.tables["truth"].copy()
    with pytest.raises(ValueError, match="truth, again all give"):
        tc.tl.score_labels(tissue)
    table = AnnData(obs=pd.DataFrame({"a": ["x"], "b": ["x"]}, index=["0"]))
    with pytest.raises(ValueError, match="Pass one as data"):
        tc.tl.score_labels(SpatialData(tables={"one": table, "two": table.copy()}), "a", key="b")
