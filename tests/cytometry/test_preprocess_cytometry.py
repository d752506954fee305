import anndata
import flowio
import numpy as np
import pandas as pd
import pytest
from cytometry.cytometry_twins import write_fcs
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from warned import warned

import topocell as tc

TRUE = np.array([[1000.0, 0, 30], [0, 500, 40], [200, 300, 50]])


def stained(path, spill=0.2, names=("A", "B", "C"), order=(0, 1, 2), listed=None):
    """A spills into B and B into A; the matrix lists B first and leaves C out."""
    seen = TRUE @ [[1, spill, 0], [0.1, 1, 0], [0, 0, 1]]
    keywords = {"$SPILLOVER": f"2,{listed or f'{names[1]},{names[0]}'},1,0.1,{spill},1"}
    markers = [["CD3", "NK1/1", "CD8"][j] for j in order]
    return write_fcs(path, {names[j]: seen[:, j] for j in order}, markers=markers, keywords=keywords)


@pytest.mark.parametrize("listed", [None, "2,1", "NK1/1,CD3"])
def test_compensation_matches_names_and_runs_once(tmp_path, listed):
    adata = tc.io.read_cytometry(stained(tmp_path / "a.fcs", listed=listed))
    tc.pp.compensate(adata)
    adata.write(tmp_path / "a.h5ad")
    adata = anndata.read_h5ad(tmp_path / "a.h5ad")
    with warned("already compensated"):
        tc.pp.compensate(adata)
    assert_allclose(adata.X, TRUE, atol=1e-3)


def test_each_sample_has_its_own_matrix_channels_and_state(tmp_path):
    files = [
        stained(tmp_path / "a.fcs"),
        stained(tmp_path / "b.fcs", spill=0.5, names=("B", "X", "A"), order=(2, 0, 1)),
        write_fcs(
            tmp_path / "c.fcs",
            dict(zip(["Comp-A", "Comp-B", "C"], TRUE.T, strict=True)),
            markers=["CD3", "NK1/1", "CD8"],
        ),
    ]
    adata = tc.io.read_cytometry(files)
    with warned("left as they are: c"):
        assert_allclose(tc.pp.compensate(adata, copy=True).X, np.tile(TRUE, (3, 1)), atol=1e-3)
    assert_allclose(tc.pp.compensate(adata[3:6], copy=True).X, TRUE, atol=1e-3)
    adata.obs["sample"] = "renamed"
    with pytest.raises(ValueError, match="no longer names the files"):
        tc.pp.compensate(adata)


def test_channels_outside_x_still_spill(tmp_path):
    file = stained(tmp_path / "a.fcs")
    adata = tc.pp.compensate(tc.io.read_cytometry(file, markers=["CD3"]), copy=True)
    assert_allclose(np.c_[adata.X, adata.obs[["B", "C"]]], TRUE, atol=1e-3)
    with pytest.raises(ValueError, match="needs the channel 'B'"):
        tc.pp.compensate(tc.io.read_cytometry(file)[:, ["CD3"]])


@pytest.mark.parametrize(
    ("spillover", "cause"),
    [
        (None, "no spillover matrix"),
        (np.eye(2), "must be a DataFrame"),
        (pd.DataFrame(np.ones((2, 2)), columns=["A", "B"]), "singular"),
        (pd.DataFrame(np.eye(2), index=["A", "X"], columns=["A", "B"]), "same names"),
        (pd.DataFrame(np.eye(2), columns=["A", "A"]), "repeats A"),
    ],
)
def test_a_bad_matrix_changes_nothing(tmp_path, spillover, cause):
    adata = tc.io.read_cytometry(write_fcs(tmp_path / "a.fcs", {"A": [1], "B": [2]}, keywords={"SPILL": "2,A,B,1"}))
    with pytest.raises((ValueError, TypeError), match=cause):
        tc.pp.compensate(adata, spillover=spillover)
    assert adata.X.tolist() == [[1, 2]]
    assert "compensate" not in adata.uns


def test_a_given_matrix_may_be_in_percent_and_any_order():
    adata = anndata.AnnData(pd.DataFrame({"A": [100], "B": [20]}, index=["0"]))
    tc.pp.compensate(adata, spillover=pd.DataFrame([[0, 100], [100, 20]], index=["B", "A"], columns=["A", "B"]))
    assert_allclose(adata.X, [[100, 0]], atol=1e-12)


def test_objects_of_readfcs_and_pytometry():
    var = pd.DataFrame({"channel": ["FSC-A", "A", "B"]}, index=["FSC-A", "CD3", "NK1/1"])
    spill = pd.DataFrame([[1, 0.2], [0, 1]], index=["CD3", "NK1_1"], columns=["CD3", "NK1_1"])
    adata = anndata.AnnData(np.array([[9e4, 150, 30]]), var=var, uns={"meta": {"spill": spill}})
    done = tc.pp.compensate(adata, copy=True)
    assert_allclose(tc.pp.arcsinh(done, cofactor=150, copy=True).X, [[9e4, np.arcsinh(1), 0]], atol=1e-12)
    del done.uns["compensate"]
    done.layers["original"] = adata.X
    with warned("already compensated"):
        tc.pp.compensate(done)


@pytest.mark.parametrize("kind", [np.array, sparse.csr_matrix, sparse.csc_matrix])
@pytest.mark.parametrize("cofactor", [[5, 150], {"1": 150, "0": 5}, pd.Series({"1": 150, "0": 5})])
def test_a_cofactor_for_each_channel(kind, cofactor):
    values = np.array([[0, 300], [-10, 0]])
    adata = anndata.AnnData(kind(values))
    tc.pp.arcsinh(adata, cofactor=cofactor)
    assert_allclose(adata.to_df(), np.arcsinh(values / [5, 150]))


@pytest.mark.parametrize(
    ("cofactor", "cause"), [(0, "positive"), ([5], "each of the 2"), ({"0": 5}, "lacks 1"), ({"x": 5}, "'x' is not in")]
)
def test_bad_cofactors(cofactor, cause):
    with pytest.raises((ValueError, KeyError), match=cause):
        tc.pp.arcsinh(anndata.AnnData(np.ones((2, 2))), cofactor=cofactor)


@pytest.mark.parametrize(
    ("channel", "values", "cofactor"), [("Nd142Di", [9, 50], 5), ("x", [0, 50], 5), ("PE", [9, 50], 150)]
)
def test_the_default_cofactor_follows_the_platform(tmp_path, channel, values, cofactor):
    adata = tc.io.read_cytometry(write_fcs(tmp_path / "a.fcs", {channel: values}))
    assert_allclose(tc.pp.arcsinh(adata, copy=True).X[:, 0], np.arcsinh(np.divide(values, cofactor)), rtol=1e-6)


def test_never_transformed_twice_or_compensated_afterwards(tmp_path):
    adata = tc.io.read_cytometry(stained(tmp_path / "a.fcs"))
    adata.layers["raw"] = adata.X
    tc.pp.arcsinh(adata, cofactor=150)
    once = adata.X.copy()
    with warned("already"):
        tc.pp.arcsinh(adata, cofactor=150)
    with pytest.raises(ValueError, match="already transformed"):
        tc.pp.arcsinh(adata, cofactor=5)
    with pytest.raises(ValueError, match="Compensate first"):
        tc.pp.compensate(adata)
    tc.pp.arcsinh(adata, cofactor=150, layer="raw")
    assert_array_equal(adata.X, once)
    assert_array_equal(adata.layers["raw"], once)
    assert_allclose(tc.pp.arcsinh(adata, cofactor=1, force=True, copy=True).X, np.arcsinh(once))


def test_a_view_leaves_its_parent_alone():
    adata = anndata.AnnData(np.full((4, 2), 150.0))
    view = adata[:2]
    tc.pp.arcsinh(view, cofactor=150)
    assert_allclose(view.X, np.arcsinh(1))
    assert (adata.X == 150).all()
    assert "arcsinh" not in adata.uns


@pytest.mark.parametrize("name", ["flow-mouse/ff.fcs", "samusik-subset/samusik_01_subset.csv.gz"])
@pytest.mark.parametrize("step", [tc.pp.arcsinh, tc.pp.compensate])
def test_transformed_files_are_recognised(data_dir, name, step):
    with pytest.raises(ValueError, match=r"transformed"):
        step(tc.io.read_cytometry(data_dir / name))


def test_compensation_gives_the_order_of_flowcores_values(data_dir):
    file = data_dir / "flow-mouse/not_preprocessed.fcs"
    adata = tc.pp.compensate(tc.io.read_cytometry(file, markers=flowio.FlowData(file).pnn_labels[7:]), copy=True)
    transformed = flowio.FlowData(data_dir / "flow-mouse/ff.fcs").as_array()[:, 7:]
    assert all(stats.spearmanr(a, b).statistic > 0.99999 for a, b in zip(adata.X.T, transformed.T, strict=True))
