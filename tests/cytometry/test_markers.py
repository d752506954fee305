import anndata
import numpy as np
import pandas as pd
import pytest
from cytometry.cytometry_twins import blobs
from numpy.testing import assert_allclose
from scipy.cluster.hierarchy import linkage
from sklearn.metrics import precision_recall_fscore_support, roc_auc_score

import topocell as tc


def test_correlation_and_ward_equal_scipy_on_a_layer():
    adata = blobs(dtype=np.float64)
    tc.tl.tops(adata)
    tc.tl.marker_correlation(adata, layer="tops")
    assert_allclose(adata.uns["marker_correlation"]["correlation"], np.corrcoef(adata.layers["tops"].T))
    assert_allclose(adata.uns["marker_correlation"]["linkage"], linkage(adata.layers["tops"].T, "ward"))


def test_a_constant_marker_correlates_with_nothing():
    adata = blobs()
    adata.X[:, 0] = 0.1
    tc.tl.marker_correlation(adata)
    assert adata.uns["marker_correlation"]["correlation"][0].tolist() == [1] + [0] * 7


def test_ranked_markers_equal_their_definitions():
    adata = blobs(dtype=np.float64)
    adata.X = adata.X.round(1)
    adata.obs.iloc[:20, 0] = np.nan
    tc.tl.rank_markers(adata, "gate")
    table = adata.uns["rank_markers"]["table"]
    for row in table.itertuples():
        inside, column = (adata.obs["gate"] == row.group).to_numpy(), adata.to_df()[row.marker].to_numpy()
        own, rest = column[inside], column[~inside]
        effect = (own.mean() - rest.mean()) / np.sqrt((own.var() + rest.var()) / 2)
        expected = own.mean(), rest.mean(), effect, roc_auc_score(inside, column)
        assert_allclose((row.mean, row.mean_rest, row.effect_size, row.auroc), expected)
    assert set(table.query("group == 'type 2' and rank <= 2")["marker"]) == {"CD4", "CD5"}


def test_gate_scores_equal_scikit_learn():
    rng = np.random.default_rng(0)
    gates = rng.choice([1.0, 2.0, np.nan], 300)
    clusters = np.where(rng.random(300) < 0.5, np.nan_to_num(gates), rng.integers(200, size=300)).astype(int)
    adata = anndata.AnnData(obs=pd.DataFrame({"gate": gates, "cluster": clusters}, index=np.arange(300).astype(str)))
    for ignore, kept in ((False, slice(None)), (True, ~np.isnan(gates))):
        table = tc.tl.gate_scores(adata, "cluster", "gate", ignore_ungated=ignore)
        assert table["cluster"].to_dict() == {"1": "1", "2": "2"}
        expected = precision_recall_fscore_support(
            np.nan_to_num(gates[kept]), clusters[kept], labels=[1, 2], average=None
        )[:3]
        assert_allclose(table[["precision", "recall", "f1"]].T, expected)


def test_one_to_one_matching_shares_no_cluster():
    adata = anndata.AnnData(obs=pd.DataFrame({"gate": list("aab"), "cluster": list("xxx")}, index=list("123")))
    assert list(tc.tl.gate_scores(adata, "cluster", "gate")["f1"]) == [0.8, 0.5]
    assert list(tc.tl.gate_scores(adata, "cluster", "gate", matching="one_to_one")["f1"]) == [0.8, 0]


def test_the_panel_recovers_a_gate():
    adata = anndata.AnnData(np.random.default_rng(0).normal(size=(6000, 7)))
    x = adata.X
    adata.obs["stem"] = (x[:, 1] > 0.5) & (x[:, 3] < 0) & (abs(x[:, 6]) < 0.6)
    tc.tl.marker_panel(adata, "stem", True)
    result = adata.uns["marker_panel"]
    gate = result["gate"].set_index("marker").sort_index()
    assert list(gate.index) == ["1", "3", "6"]
    assert_allclose(gate, [[0.5, np.inf], [-np.inf, 0], [-0.6, 0.6]], atol=0.05)
    assert result["table"]["f1"][2] > 0.97 > result["table"]["f1"][1]


def test_the_best_single_marker_is_dropped_for_a_better_pair():
    a, b, noise = np.random.default_rng(0).normal(size=(3, 4000))
    adata = anndata.AnnData(np.column_stack([a + b + 0.5 * noise, a, b]))
    adata.obs["stem"] = (a > 0.5) & (b > 0.5)
    tc.tl.marker_panel(adata, "stem", True)
    assert sorted(adata.uns["marker_panel"]["panel"]) == ["1", "2"]
    assert list(adata.uns["marker_panel"]["table"]["dropped"]) == ["", "0", ""]


def test_the_panel_scores_noise_as_noise():
    adata = anndata.AnnData(np.random.default_rng(0).normal(size=(400, 30)))
    adata.obs["label"] = np.arange(400) % 20
    tc.tl.marker_panel(adata, "label", 0)
    assert adata.uns["marker_panel"]["table"]["f1"].max() < 0.2


def test_a_panel_needs_a_known_group_with_enough_events():
    adata = blobs((50, 3))
    with pytest.raises(KeyError, match="type 0, type 1"):
        tc.tl.marker_panel(adata, "gate", "stem")
    with pytest.raises(ValueError, match="has 3 of the 53"):
        tc.tl.marker_panel(adata, "gate", "type 1")
