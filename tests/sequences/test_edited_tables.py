"""Landscapes and cytometry results after their table has changed."""

import anndata
import numpy as np
import pandas as pd
import pytest
from cytometry.cytometry_twins import blobs, write_fcs
from sequences.scenes import cropped, labelled, measured, rename

import topocell as tc

AXES = {"radii": np.linspace(0, 60, 8), "codensities": np.linspace(0, 90, 8)}


@pytest.fixture
def clouds():
    adata = tc.datasets.point_cloud(["ring", "disc"], n_points=40, n_clouds=4)
    tc.tl.mph_landscape(adata, groupby="cloud", **AXES)
    return adata


def sizes(adata, **options):
    tc.tl.landscape_test(adata, "kind", n_permutations=9, **options)
    test = adata.uns["mph_landscape"]["test"]
    return dict(zip(test["groups"], test["n"], strict=True))


class TestLandscapes:
    def test_dropped_clouds_are_left_out(self, clouds):
        before = tc.get.landscapes(clouds)
        adata = clouds[clouds.obs["cloud"] != "disc_1"][::-1].copy()
        np.testing.assert_array_equal(tc.get.landscapes(adata).X, before[before.obs_names != "disc_1"].X)
        assert tc.tl.barcode(adata, cloud="disc_2").equals(tc.tl.barcode(clouds, cloud="disc_2"))
        assert sizes(adata) == {"ring": 4, "disc": 3}

    def test_corrected_and_renamed_groups_are_followed(self, clouds):
        sizes(clouds)
        clouds.obs.loc[clouds.obs["cloud"] == "disc_0", "kind"] = "ring"
        rename(clouds, {"ring_0": "first"}, "cloud")
        with pytest.raises(ValueError, match=r"run tl\.landscape_test"):
            tc.pl.landscape_difference(clouds, show=False)
        assert sizes(clouds) == {"ring": 5, "disc": 3}
        assert "first" in set(tc.get.landscapes(clouds).obs["cloud"])

    @pytest.mark.parametrize("edit", ["thinned", "moved", "joined"])
    def test_changed_points_are_refused(self, clouds, edit):
        if edit == "thinned":
            clouds = clouds[1:].copy()
        elif edit == "moved":
            clouds.obsm["spatial"] = 2 * clouds.obsm["spatial"]
        else:
            clouds = anndata.concat(
                [clouds, tc.datasets.point_cloud("small_rings")], uns_merge="first", index_unique="-"
            )
        with pytest.raises(ValueError, match=r"out of date.*Run tl\.mph_landscape again"):
            tc.get.landscapes(clouds)

    def test_a_null_model_is_of_its_own_landscapes(self, clouds):
        tc.tl.landscape_null(clouds, n_draws=2)
        tc.tl.mph_landscape(clouds, groupby="cloud", n_neighbors=2, **AXES)
        with pytest.raises(ValueError, match=r"Run tl\.landscape_null again"):
            tc.get.landscapes(clouds, key="mph_landscape_null")

    def test_own_columns_of_the_clouds_survive(self, clouds):
        clouds.uns["mph_landscape"]["clouds"]["grade"] = np.arange(8)
        sizes(clouds)
        tc.tl.mph_landscape(clouds, groupby="cloud", n_neighbors=2, **AXES)
        assert tc.get.landscapes(clouds).obs["grade"].tolist() == list(range(8))

    def test_a_sample_counts_once_as_in_compare_groups(self, clouds):
        clouds.obs["sample"] = clouds.obs["kind"].astype(str) + (clouds.obs["cloud"].str[-1] < "2").astype(str)
        tc.tl.mph_landscape(clouds, groupby="cloud", **AXES)
        assert sizes(clouds) == {"ring": 2, "disc": 2} and sizes(clouds, sample_key=False) == {"ring": 4, "disc": 4}
        assert (
            tc.tl.compare_groups(tc.get.landscape_integral(clouds), "integral", groupby="kind")["n_group"].item() == 2
        )

    @pytest.mark.parametrize("streamed", [False, True])
    def test_those_of_spots_follow_names_but_not_new_labels(self, streamed, tmp_path):
        sdata = measured(labelled(store=tmp_path / "a.zarr" if streamed else None))
        tc.tl.mph_landscape(sdata, cell_type="IMMUNE", regions="patches", **AXES)
        before = tc.get.landscapes(sdata).X
        rename(sdata["topact_types" if streamed else "topact"], {"IMMUNE": "Leukocyte"})
        np.testing.assert_array_equal(tc.get.landscapes(sdata).X, before)
        for changed in (tc.tl.relabel(sdata, 0.97, copy=True), cropped(sdata, (0, 0, 100, 100))):
            with pytest.raises(ValueError, match="out of date"):
                tc.get.landscapes(changed)


class TestCytometry:
    @pytest.fixture
    def days(self, tmp_path):
        signal = np.random.default_rng(0).exponential(2000, (1000, 2))
        files = [
            write_fcs(
                tmp_path / f"{day}.fcs",
                dict(zip("AB", (signal @ [[1, spill], [0, 1]]).T, strict=True)),
                keywords={"$SPILLOVER": f"2,A,B,1,{spill},0,1"},
            )
            for day, spill in (("monday", 0.1), ("friday", 0.5))
        ]
        return [tc.io.read_cytometry(file) for file in files]

    def test_one_files_spillover_is_not_used_for_another(self, days):
        adata = anndata.concat(days, merge="same", uns_merge="first", index_unique="-")
        for events in (adata, adata[::2].copy()):
            with pytest.raises(ValueError, match=r"anndata\.concat"):
                tc.pp.compensate(events)

    @pytest.mark.parametrize("uns_merge", [None, "first"])
    def test_concatenated_files_are_not_transformed_twice(self, days, uns_merge):
        adata = anndata.concat([tc.pp.arcsinh(day, copy=True) for day in days], uns_merge=uns_merge, index_unique="-")
        before = adata.X.copy()
        with pytest.raises(ValueError, match="already transformed"):
            tc.pp.arcsinh(adata)
        np.testing.assert_array_equal(adata.X, before)

    def test_what_was_derived_from_other_values_is_refused(self, days):
        adata = days[0]
        tc.tl.tops(adata)
        tc.tl.marker_correlation(adata)
        tc.pp.arcsinh(adata)
        with pytest.raises(ValueError, match=r"Run tl\.tops again"):
            tc.tl.xshift(adata, layer="tops")
        with pytest.raises(ValueError, match=r"Run tl\.marker_correlation again"):
            tc.pl.marker_correlation(adata, show=False)
        tc.tl.tops(adata)
        tc.tl.xshift(adata, layer="tops")
        assert tc.pl.xshift_tree(adata[::2].copy(), show=False).collections

    def test_a_new_clustering_takes_away_what_described_the_old(self):
        adata = blobs()
        tc.tl.tsne_kmeans(adata, n_clusters=3)
        tc.tl.rank_markers(adata, "tsne_kmeans")
        tc.tl.xshift(adata, n_neighbors=20, key_added="other")
        assert "rank_markers" in adata.uns
        tc.tl.tsne_kmeans(adata, n_clusters=2)
        assert "rank_markers" not in adata.uns

    def test_populations_keep_their_ranks_under_new_names(self):
        tc.tl.rare_populations(adata := blobs())
        before = tc.get.populations(adata)
        rename(adata, {"0": "stem", "1": "0"}, "population")
        after = tc.get.populations(adata)
        assert after.loc[["stem", "0"], "score"].tolist() == before.loc[["0", "1"], "score"].tolist()
        rename(adata, {"0": "stem"}, "population")
        assert pd.isna(tc.get.populations(adata).loc["stem", "score"])
