import tracemalloc

import anndata
import numpy as np
import pandas as pd
import pytest
from cytometry.cytometry_twins import slow_tops
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import topocell as tc

TABLES = arrays(float, array_shapes(min_dims=2, max_dims=2, max_side=7), elements=st.integers(-2, 9).map(float))
KINDS = [np.array, np.asfortranarray, sparse.csr_matrix, sparse.csc_array]


def scores(values, **options):
    return tc.tl.tops(anndata.AnnData(values), copy=True, **options).to_df("tops").to_numpy()


@given(TABLES, st.sampled_from(KINDS), st.sampled_from([np.float32, np.float64, np.int16]))
def test_equals_the_formula(table, kind, dtype):
    adata = anndata.AnnData(kind(table.astype(dtype)))
    tc.tl.tops(adata)
    assert_allclose(adata.to_df("tops"), slow_tops(table.clip(0)), atol=1e-5 if dtype == np.float32 else 1e-12)
    assert sparse.issparse(adata.layers["tops"]) == sparse.issparse(adata.X)
    assert adata.uns["tops"]["n_negative"] == (table < 0).sum()
    assert_array_equal(adata.to_df(), table)


@given(TABLES)
def test_shift(table):
    assert_allclose(scores(table, negative="shift"), slow_tops(table - min(table.min(), 0)), atol=1e-12)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("width", [5, 90])
def test_groups_and_markers_over_many_blocks(kind, width):
    rng = np.random.default_rng(0)
    table = rng.random((150_000 // width, width)) + 0.1
    adata = anndata.AnnData(kind(table))
    adata.obs["sample"] = rng.integers(2, size=len(table))
    tc.tl.tops(adata, groupby="sample", markers=adata.var_names[1:])
    for sample in range(2):
        rows = adata.obs["sample"].to_numpy() == sample
        q = table[rows, 1:]
        expected = q * np.log(q * q.sum() / np.outer(q.sum(axis=1), q.sum(axis=0)))
        assert_allclose(adata.to_df("tops")[rows], np.pad(expected, ((0, 0), (1, 0))), atol=1e-12)


@pytest.mark.parametrize("kind", [np.array, sparse.csr_matrix])
@pytest.mark.parametrize(
    ("value", "negative", "cause"),
    [(-1, "raise", "negative values"), (1, "drop", "must be one of")]
    + [(value, rule, "finite|sparse") for value in (np.nan, np.inf, -np.inf) for rule in ("clip", "shift")],
)
def test_refusals_leave_no_trace(kind, value, negative, cause):
    adata = anndata.AnnData(kind([[1.0, value], [2, 0]]))
    with pytest.raises(ValueError, match=cause):
        tc.tl.tops(adata, negative=negative)
    assert "tops" not in adata.layers
    assert not adata.uns


def test_needs_no_temporary_of_the_matrixs_size():
    adata = anndata.AnnData(np.random.default_rng(0).normal(1, 1, (60_000, 30)))
    tc.tl.tops(adata[:2].copy())
    tracemalloc.start()
    tc.tl.tops(adata)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * adata.X.nbytes


@pytest.mark.parametrize("kind", [np.array, sparse.csr_matrix])
def test_equals_the_authors_output(data_dir, kind):
    table = pd.read_csv(data_dir / "tops-original/input_file.csv", index_col=0)
    expected = pd.read_csv(data_dir / "tops-original/output_file.txt", sep="\t", index_col=0).dropna(axis=1)
    assert_allclose(scores(kind(table.to_numpy())), expected, rtol=1e-6, atol=1e-9)
