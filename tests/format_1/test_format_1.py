"""What release 0.1.0 stored opens, plots and feeds later steps. `make.py` made the archive."""

import tarfile
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import spatialdata
from cli.cli_calls import refusal, succeeds
from format_1.make import AXES, PROFILES, slide

import topocell as tc


@pytest.fixture(autouse=True)
def unpacked(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("results.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def opened(name):
    if name.endswith(".h5ad"):
        return spatialdata.SpatialData(tables={"bins": anndata.read_h5ad(name)})
    return spatialdata.read_zarr(name)


@pytest.mark.parametrize("name", ["study.zarr", "streamed.zarr", "bins.h5ad"])
def test_labels_are_read_drawn_and_taken_further(name):
    sdata, stored = opened(name), anndata.read_zarr("study.zarr/tables/topact")
    spots = tc.get.spots(sdata)
    assert spots.obs["topact"].tolist() == stored.obs["topact"].tolist()
    assert (spots[:, stored.var_names].X != stored.X).nnz == 0
    np.testing.assert_array_equal(tc.get.confidence(sdata, (0, 0, 63, 63)), stored.obsm["topact_confidence"])
    assert tc.get.unknown_groups(sdata).empty
    for plot in (tc.pl.topact, tc.pl.topact_score, tc.pl.topact_radius):
        assert plot(sdata, show=False).images
    assert tc.pl.spot_confidence(sdata, (32, 32), show=False).get_title().endswith("PODS")

    tc.tl.cells(sdata, key_added="again")
    assert (sdata["again"].obs["cell_type"] == "IMMUNE").sum() == 5
    tc.tl.relabel(sdata, 0.9)
    sure = tc.get.spots(sdata).obs["topact"] != "unassigned"
    assert sure.tolist() == (stored.obs["topact_score"] >= 0.9).tolist()


def test_a_study_is_read_until_its_labels_change():
    sdata, expected = opened("study.zarr"), pd.read_csv("patches.csv")
    for _ in range(2):
        table = tc.get.cohort_table(sdata)
        pd.testing.assert_frame_equal(
            table.select_dtypes("number"), expected.select_dtypes("number"), check_dtype=False, check_like=True
        )
        for plot in (tc.pl.cells, tc.pl.patches, tc.pl.ring_profile, tc.pl.patch_gallery, tc.pl.mph_landscape):
            plot(sdata, show=False)
        tc.tl.patch_counts(sdata)
        tc.tl.nearest_distance(sdata, to="PODS")
        tc.tl.landscape_null(sdata, n_draws=2)
        tc.io.write_results(sdata)
        sdata = opened("study.zarr")
    assert (
        tc.get.spots(sdata, key="fixed_bins").n_obs == 64 and tc.pl.topact(sdata, key="fixed_bins", show=False).images
    )

    for changed in (tc.tl.relabel(sdata, 0.9, copy=True), tc.tl.topact(sdata, PROFILES, threshold=0.9, copy=True)):
        for use in (tc.get.cohort_table, tc.tl.nearest_distance, tc.get.landscapes):
            with pytest.raises(ValueError, match="out of date"):
                use(changed)


def test_a_streamed_store_takes_new_results_and_can_be_replaced():
    sdata = opened("streamed.zarr")
    tc.tl.relabel(sdata, 0.9)
    tc.tl.mph_landscape(sdata, cell_type="IMMUNE", **AXES)
    tc.io.write_results(sdata)
    n_points = tc.get.landscapes(opened("streamed.zarr")).obs["n_points"].item()
    assert n_points == (tc.get.spots(sdata).obs["topact"] == "IMMUNE").sum()
    tc.tl.topact(slide(), PROFILES, store="streamed.zarr", overwrite=True)
    with pytest.raises(ValueError, match="Reopen it"):
        tc.get.spots(sdata)


@pytest.mark.parametrize("kind", ["multinomial", "svm"])
def test_a_classifier_labels_a_slide(kind):
    tc.tl.topact(sdata := slide(), tc.tl.Classifier.load(f"{kind}.npz"))
    assert (
        sdata["topact"].obs["topact"].astype(str) == opened("study.zarr")["topact"].obs["topact"].astype(str)
    ).mean() > 0.8


def test_landscapes_are_read_tested_and_joined():
    clouds = anndata.read_h5ad("clouds.h5ad")
    stored = clouds.uns["mph_landscape"]
    np.testing.assert_array_equal(tc.get.landscapes(clouds).X.ravel(), stored["landscapes"].ravel())
    assert f"p = {stored['test']['p_value']:.2g}" in tc.pl.landscape_difference(clouds, show=False).get_title()
    assert tc.pl.mph_landscape(clouds, key="mph_landscape_null", show=False).images
    new = tc.tl.mph_landscape(clouds, groupby="cloud", copy=True, **AXES)
    assert tc.get.landscapes(tc.tl.join_landscapes([clouds, new])).n_obs == 12
    tc.tl.landscape_test(clouds, "kind", n_permutations=99)
    assert clouds.uns["mph_landscape"]["test"]["p_value"] == stored["test"]["p_value"]
    with pytest.raises(ValueError, match="out of date"):
        tc.get.landscapes(clouds[30:].copy())


def test_cytometry_is_read_drawn_and_taken_further(caplog):
    events = anndata.read_h5ad("events.h5ad")
    assert tc.get.populations(events).loc["0", ["size", "versus_nearest"]].tolist() == [20, "CD34+"]
    assert tc.get.mapper_nodes(events)["size"].sum() >= events.n_obs
    for name in [
        "populations",
        "embedding",
        "mapper",
        "marker_correlation",
        "marker_dendrogram",
        "marker_panel",
        "xshift_elbow",
        "xshift_layout",
        "xshift_tree",
    ]:
        getattr(tc.pl, name)(events, show=False)
    tc.pp.arcsinh(events, cofactor=150)
    assert "already arcsinh-transformed" in caplog.text
    tc.tl.xshift_layout(events)
    tc.tl.tsne_kmeans(events, layer="tops")
    assert events.obs["tsne_kmeans"].nunique() == events.obs["xshift"].nunique()


def test_the_command_line_replaces_its_own_earlier_output_only():
    assert "never replaced" in refusal("landscapes clouds.h5ad -o bins.h5ad --report loops.html --overwrite")
    succeeds("landscapes clouds.h5ad --groupby cloud --degree 0 -o loops.h5ad --overwrite")
    assert anndata.read_h5ad("loops.h5ad").uns["mph_landscape"]["params"]["degree"] == 0
