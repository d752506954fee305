"""What holds for every cytometry tool and plot."""

import anndata
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from cytometry.cytometry_twins import blobs, same_partition
from matplotlib.colors import to_hex
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from warned import warned

import topocell as tc

CLUSTERINGS = {"xshift": tc.tl.xshift, "tsne_kmeans": tc.tl.tsne_kmeans, "population": tc.tl.rare_populations}
DISTANCE_TOOLS = [*CLUSTERINGS.values(), tc.tl.mapper]
PLOTS = [
    (tc.pl.populations, {}),
    (tc.pl.populations, {"key": "gate", "scale": "zscore", "layer": "tops", "n_populations": 2}),
    (tc.pl.marker_correlation, {}),
    (tc.pl.marker_dendrogram, {}),
    (tc.pl.xshift_elbow, {}),
    (tc.pl.xshift_tree, {}),
    (tc.pl.xshift_tree, {"color": "gate", "group": "type 1"}),
    (tc.pl.xshift_layout, {"color": "CD1"}),
    (tc.pl.mapper, {"min_size": 2}),
    (tc.pl.mapper, {"color": "gate"}),
    (tc.pl.embedding, {}),
    (tc.pl.embedding, {"basis": "mapper_lens"}),
    (tc.pl.embedding, {"color": "gate", "group": "type 1"}),
    (tc.pl.marker_panel, {}),
]


def analyse(adata, n_jobs):
    tc.tl.tops(adata)
    tc.tl.marker_correlation(adata)
    tc.tl.rank_markers(adata, "gate")
    for tool in (*DISTANCE_TOOLS, tc.tl.xshift_layout):
        tool(adata, n_jobs=n_jobs)
    tc.tl.marker_panel(adata, "gate", "type 1", n_jobs=n_jobs)
    return adata


def awkward_names():
    adata = blobs((90, 60, 30))
    adata.var_names = ["$\\bad{$", *adata.var_names[1:-1], "NK1/1"]
    adata.obs["gate"] = adata.obs["gate"].cat.rename_categories({"type 0": "_a/b $\\bad{$"})
    return adata


@pytest.fixture(scope="module")
def analysed():
    return analyse(awkward_names(), 1)


@pytest.fixture(scope="module")
def reopened(analysed, tmp_path_factory):
    analysed.copy().write(file := tmp_path_factory.mktemp("cytometry") / "saved.h5ad")
    return anndata.read_h5ad(file)


def test_results_are_the_same_at_any_n_jobs_and_leave_x_alone(analysed):
    threaded = analyse(awkward_names(), 2)
    pd.testing.assert_frame_equal(threaded.obs, analysed.obs)
    for name in ("X_tsne", "X_mapper_lens", "X_xshift_layout"):
        assert_array_equal(threaded.obsm[name], analysed.obsm[name])
    for name, part in (("population", "table"), ("marker_panel", "table"), ("mapper", "edges")):
        assert threaded.uns[name][part].equals(analysed.uns[name][part])
    assert (awkward_names().X == analysed.X).all()


def test_results_survive_saving(analysed, reopened, tmp_path):
    analysed.copy().write_zarr(tmp_path / "saved.zarr")
    for adata in (reopened, anndata.read_zarr(tmp_path / "saved.zarr")):
        pd.testing.assert_frame_equal(tc.get.populations(adata), tc.get.populations(analysed))
        pd.testing.assert_frame_equal(tc.get.mapper_nodes(adata), tc.get.mapper_nodes(analysed))
        for key, entry in analysed.uns.items():
            if not key.endswith("_colors"):
                assert adata.uns[key]["format_version"] == 2
                assert set(adata.uns[key]["params"]) == set(entry["params"])


def test_tsne_kmeans_takes_xshifts_number_of_clusters(analysed):
    assert same_partition(analysed.obs["tsne_kmeans"], analysed.obs["gate"])
    adata = tc.tl.xshift(blobs((60, 50), 4), n_neighbors=2, key_added="fine", copy=True)
    tc.tl.tsne_kmeans(adata)
    assert adata.obs["tsne_kmeans"].nunique() == adata.obs["fine"].nunique() > 2


@pytest.mark.parametrize("key", CLUSTERINGS)
@pytest.mark.parametrize("case", ["mixed", "identical", "zero", "one marker", "five events"])
def test_every_event_of_degenerate_data_gets_a_label(key, case):
    values = blobs((40, 30)).X - 0.5
    values[:5], values[5:30], values[:, 3] = 0, values[30], 0
    cases = {"identical": values * 0 + 1, "zero": values * 0, "one marker": values[:, :1], "five events": values[-5:]}
    adata = anndata.AnnData(sparse.csr_matrix(cases.get(case, values)))
    CLUSTERINGS[key](adata)
    tc.tl.mapper(adata)
    assert adata.obs[key].notna().all()
    assert adata.obsm["mapper"].sum(axis=1).min() >= 1
    assert np.isfinite(tc.get.populations(adata, key).select_dtypes("number")).all(axis=None)
    assert all(np.isfinite(value).all() for name, value in adata.obsm.items() if name.startswith("X_"))


@pytest.mark.parametrize("tool", DISTANCE_TOOLS)
def test_untransformed_intensities_are_pointed_out(tool):
    adata = blobs((30, 20))
    adata.X = 150 * np.sinh(adata.X)
    with warned(r"pp\.arcsinh"):
        tool(adata, copy=True)
    assert not adata.uns


@pytest.mark.parametrize("tool", [*DISTANCE_TOOLS, tc.tl.marker_correlation])
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "NaN or infinity in CD2"),
        ({"layer": "tops"}, "layer='tops'"),
        ({"markers": ["CD99"]}, "CD99"),
        ({"key_added": "a/b"}, "without '/'"),
    ],
)
def test_a_failed_call_changes_nothing(tool, options, cause):
    adata = blobs((30, 20))
    adata.X[0, 2] = np.nan
    with pytest.raises((ValueError, KeyError), match=cause):
        tool(adata, **options)
    assert (list(adata.obs), list(adata.obsm), list(adata.uns)) == (["gate"], [], [])


def test_time_and_scatter_left_in_x_are_no_markers():
    adata = blobs()
    adata.var_names = [*adata.var_names[:6], "Time", "FSC-A"]
    adata.X[:, 6:] *= 1e5
    tc.tl.rare_populations(adata)
    assert same_partition(adata.obs["population"], adata.obs["gate"])


@pytest.mark.parametrize(("plot", "options"), PLOTS)
def test_plots_draw_a_reopened_subset_in_given_axes(reopened, plot, options):
    figure, ax = plt.subplots(dpi=30)
    assert plot(reopened[:150], ax=ax, **options) is ax
    assert ax.has_data()
    figure.canvas.draw()


def test_the_heat_map_shows_means_sizes_and_stored_colours(analysed):
    adata = analysed.copy()
    adata.uns["gate_colors"] = ["#111111", "#222222", "#333333"]
    ax = tc.pl.populations(adata, "gate", scale=None, show=False)
    assert_allclose(ax.images[0].get_array(), adata.to_df().groupby(adata.obs["gate"], observed=True).mean(), rtol=1e-5)
    bars = [(round(bar.get_width()), to_hex(bar.get_facecolor())) for bar in ax.child_axes[0].patches]
    assert bars == [(90, "#111111"), (60, "#222222"), (30, "#333333")]
    dots = tc.pl.embedding(adata, "gate", show=False).collections
    assert [(len(dot.get_offsets()), to_hex(dot.get_facecolor()[0])) for dot in dots] == bars


def test_the_mapper_plot_shows_the_share_of_a_gate(analysed):
    dots = tc.pl.mapper(analysed, color="gate", group="type 1", show=False).collections[1]
    assert_allclose(dots.get_array(), np.sort(tc.get.mapper_nodes(analysed, values="gate")["gate=type 1"]))


@pytest.mark.parametrize("name", ["mapper", "xshift_layout", "marker_panel", "marker_correlation"])
def test_a_plot_names_the_missing_step_or_a_newer_format(analysed, name):
    with pytest.raises(KeyError, match=f"tl.{name}"):
        getattr(tc.pl, name)(blobs())
    adata = analysed.copy()
    adata.uns[name]["format_version"] = 99
    with pytest.raises(ValueError, match="newer topocell"):
        getattr(tc.pl, name)(adata)


def test_unusable_objects_and_columns_are_named():
    adata = blobs()
    adata.obs["depth"], adata.obs["nothing"] = adata.X[:, 0], np.nan
    for call, cause in (
        (lambda: tc.tl.xshift(adata.X), "must be an AnnData"),
        (lambda: tc.tl.xshift(adata[:0]), "no events"),
        (lambda: tc.tl.xshift(anndata.AnnData(obs=adata.obs)), "X is None"),
        (lambda: tc.tl.xshift(adata, markers=[]), "No marker"),
        (lambda: tc.tl.xshift(anndata.AnnData(sparse.csr_matrix((2, 3000)))), "at most 2,000"),
        (lambda: tc.tl.rank_markers(adata, "depth"), "holds measurements"),
        (lambda: tc.tl.rank_markers(adata, "nothing"), "no labels"),
    ):
        with pytest.raises((TypeError, ValueError), match=cause):
            call()


def test_many_labels_are_written_on_the_embedding():
    adata = blobs()
    adata.obsm["X_umap"], adata.obs["cluster"] = adata.X[:, :2], pd.Categorical(np.arange(adata.n_obs) % 128)
    assert len(tc.pl.embedding(adata, "cluster", basis="umap", show=False).texts) == 128
    assert len(tc.get.populations(adata, "cluster")) == 128
