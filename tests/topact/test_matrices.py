"""Which matrix holds the counts, on what scale, and of which genes."""

import anndata
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import spatialdata
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import topocell as tc
from topocell._data.inputs.matrices import slide_counts
from topocell._data.inputs.reference import read_reference

pytestmark = pytest.mark.filterwarnings("ignore:Some cells have zero counts", "ignore:Variable names are not unique")

GENES = [f"G{i}" for i in range(150)]
RATES = np.random.default_rng(0).lognormal(0.5, 1, 150) * np.where(np.arange(150) // 20 == np.c_[:4], 6, 1)
PROFILES = pd.DataFrame(RATES.T / RATES.sum(axis=1), GENES, list("ABCD"))


def draw(kinds, depth):
    rng = np.random.default_rng(1)
    counts = rng.poisson(depth * rng.lognormal(0, 0.4, (len(kinds), 1)) * PROFILES.to_numpy().T[kinds])
    obs = pd.DataFrame({"cell_type": PROFILES.columns[kinds]}).rename(index=str)
    return anndata.AnnData(sparse.csr_matrix(counts, dtype="f4"), obs, PROFILES[[]])


def cells():
    return draw(np.repeat(range(4), 80), 600)


def bins(depth=1.5):
    xy = np.mgrid[:48, :40].reshape(2, -1).T
    table = draw(xy[:, 0] // 12, depth)
    table.obsm["spatial"] = xy.astype(float)
    return table


def processed(adata, target_sum=1e4, log=True):
    sc.pp.normalize_total(adata, target_sum=target_sum)
    return sc.pp.log1p(adata, copy=True) if log else adata


def shares(reference, layer=None):
    found = read_reference(reference, "cell_type", layer, None, 1)
    means = pd.DataFrame(found.means.T, found.identifiers["names"].to_pylist(), found.cell_types)
    return means / means.sum()


def assert_same(found, expected):
    pd.testing.assert_frame_equal(found, expected, rtol=1e-3, check_dtype=False)


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("n_genes", [150, 70])
@pytest.mark.parametrize(("depth", "target_sum"), [(0.3, 1e4), (1.5, None), (1.5, 1), (60, None), (60, 1e6)])
def test_normalised_bins_need_their_counts(depth, target_sum, n_genes, log):
    table = bins(depth)
    table.layers["before"] = table.X.copy()
    table = processed(table, target_sum, log)[:, :n_genes].copy()
    table.uns.clear()
    assert slide_counts(table, None, "bins").name == "bins.layers['before']"
    del table.layers["before"]
    with pytest.raises(ValueError, match=r"was normalised.*counts_layer="):
        tc.tl.topact(table, PROFILES)


@pytest.mark.parametrize("depth", [0.3, 2, 60])
@pytest.mark.parametrize("shape", [(1, 1), (-1, 1), (1, 150), (-1, 150)])
def test_corrected_counts_are_counts(depth, shape):
    table = bins(depth)
    factors = np.random.default_rng(0).uniform(0.6, 1.4, (table.n_obs if shape[0] < 0 else 1, shape[1]))
    table.X = table.X.multiply(factors).tocsr()
    assert_array_equal(slide_counts(table, None, "bins").rows(slice(0, 99)).toarray(), table.X[:99].toarray())


def test_bins_give_the_labels_and_cells_of_their_counts():
    plain, table, logged = bins(), bins(), sc.pp.log1p(bins(), copy=True)
    table.layers["doubled_counts"], table.layers["mine"] = 2 * table.X, table.X.copy()
    table = processed(table)
    for data, options in ((plain, {}), (logged, {}), (table, {"counts_layer": "mine"})):
        tc.tl.topact(data, PROFILES, **options)
        assert_array_equal(data.obs["topact"], plain.obs["topact"])
    assert (plain.obs["topact"].astype(str) == plain.obs["cell_type"]).mean() > 0.9
    with pytest.raises(ValueError, match="was normalised"):
        tc.tl.topact(table, PROFILES, counts_layer="X")
    with pytest.raises(KeyError, match="counts_layer='absent'"):
        tc.tl.topact(table, PROFILES, counts_layer="absent")


@pytest.mark.parametrize("counts_in_x", [False, True])
def test_raw_has_the_genes_that_x_has_lost(counts_in_x):
    reference = cells() if counts_in_x else processed(cells())
    reference.raw = processed(cells())
    assert_same(shares(reference[:, 30:80].copy()), shares(cells()))
    assert list(shares(reference[:, 30:80].copy(), "X").index) == GENES[30:80]


@pytest.mark.parametrize("old_names_kept", [False, True])
def test_genes_renamed_after_raw_was_saved(old_names_kept):
    reference = cells()
    reference.var_names = [f"ENSG{i:011}" for i in range(150)]
    reference.raw = reference.copy()
    reference = processed(reference)
    if old_names_kept:
        reference.var["ids"], reference.X = reference.var_names, reference.X.toarray() - 1
    reference.var_names = GENES
    assert_same(shares(reference[:, ::-1].copy()).loc[GENES], shares(cells()))


def test_logarithms_of_an_unknown_base_are_refused():
    reference = cells()
    reference.X.data *= np.random.default_rng(0).uniform(0.7, 1, reference.X.nnz).astype("f4")
    expected = shares(reference[:, :120])
    reference = processed(reference, log=False)[:, :120].copy()
    reference.X.data = np.log2(1 + reference.X.data)
    with pytest.raises(ValueError, match=r"may hold logarithms.*uns\['log1p'\].*layer='X'"):
        shares(reference)
    reference.uns["log1p"] = {"base": 2}
    assert_same(shares(reference), expected)


@pytest.mark.parametrize("label", [None, "batch"])
def test_an_outer_join_is_refused(label):
    reference = cells()
    first = np.arange(320) % 2 == 0 if label else reference.obs["cell_type"].isin(["A", "C"])
    joined = anndata.concat([reference[first], reference[~first, GENES[::2]]], join="outer", label=label)
    with pytest.raises(ValueError, match=r"never seen in .*outer join.*layer="):
        shares(joined)
    assert shares(joined, "X").shape == (150, 4)


def test_markers_and_batches_are_no_outer_join():
    reference = cells()
    own = (np.arange(150) // 20 == np.repeat(np.c_[:4], 80, axis=0)) | (np.arange(150) >= 80)
    reference.X, reference.obs["batch"] = reference.X.multiply(own).tocsr(), np.arange(320) % 3
    assert shares(reference).loc["G0"].gt(0).tolist() == [True, False, False, False]


@pytest.mark.parametrize("log", [False, True])
def test_antibodies_are_left_out(log):
    reference = cells()
    var = pd.DataFrame({"feature_types": ["Antibody Capture"] * 2 + ["Gene Expression"] * 150}, GENES[:2] + GENES)
    tags = np.random.default_rng(0).poisson(900, (320, 2))
    both = anndata.AnnData(sparse.hstack([tags, reference.X], "csr", "f4"), reference.obs, var)
    assert_same(shares(processed(both) if log else both), shares(reference))


def test_a_lazy_reference(tmp_path):
    cells().write_zarr(tmp_path / "atlas.zarr")
    assert_same(shares(anndata.experimental.read_lazy(tmp_path / "atlas.zarr")), shares(cells()))


@pytest.mark.parametrize("base", [np.e, 2, 10])
def test_logged_profiles(base):
    logged = np.log1p(1e5 * PROFILES) / np.log(base)
    assert_same(shares(logged), PROFILES)
    with pytest.raises(ValueError, match=r"logarithms.*layer='X'"):
        shares(logged[10:])
    assert_allclose(shares(logged[10:], "X"), logged[10:] / logged[10:].sum(), rtol=1e-5)
    assert_same(shares(PROFILES * [50, 90, 120, 70]), PROFILES)


def test_numbers_about_the_genes_are_no_types():
    numbers = np.random.default_rng(0).integers(500, 50_000, 150)
    assert_same(shares(PROFILES.assign(entrez_id=numbers, Length=numbers, mean=PROFILES.mean(axis=1))), PROFILES)
    for profiles in (PROFILES, (2000 * PROFILES).round()):
        with pytest.raises(ValueError, match="'bp' looks like numbers about the genes"):
            shares(profiles.assign(bp=numbers))
    assert list(shares((PROFILES * [1e3, 1e3, 1e3, 1e6]).round())) == list("ABCD")


def test_dim_profiles_are_no_logarithms(data_dir):
    kidney = tc.datasets.kidney_profiles()
    for profiles in (kidney.loc[kidney.mean(axis=1).nlargest(1000).index[30:]], tc.datasets.made_up_profiles() / 10):
        assert_allclose(shares(profiles), profiles / profiles.sum(), rtol=1e-4)


def test_real_references_pass_and_their_logarithms_do_not(data_dir):
    for path in (data_dir / "brain-reference").glob("*.h5ad"):
        reference = anndata.read_h5ad(path)
        means = shares(reference)
        assert_same(shares(logged := processed(reference)), means)
        with pytest.raises(ValueError, match="logarithms"):
            shares(logged.to_df().groupby(logged.obs["cell_type"], observed=True).mean().T)


def test_bins_whose_counts_are_in_raw_with_more_genes():
    plain, table = bins(), bins()
    table.raw = table.copy()
    sdata = spatialdata.SpatialData(tables={"bins": processed(table)[:, :60].copy()})
    for data in (plain, sdata):
        tc.tl.topact(data, PROFILES)
    assert_array_equal(sdata["bins"].obs["topact"], plain.obs["topact"])
    assert tc.get.spots(sdata).n_obs == plain.n_obs
