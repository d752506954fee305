"""Later steps follow what the user did to the labels or their object, or say why they cannot."""

import anndata
import numpy as np
import pandas as pd
import pytest
import scanpy
import spatialdata
from sequences.scenes import (
    CROP,
    GLOMERULI,
    PROFILES,
    RINGS,
    assert_near,
    assert_same_study,
    boxes,
    centres,
    cropped,
    labelled,
    measured,
    molecules,
    rename,
    slide,
)
from spatialdata.transformations import Affine, Scale, Translation, set_transformation
from topact_helpers import bins

import topocell as tc
from topocell._data.objects import copy_of

XY = ("x", "y")


@pytest.fixture(scope="module")
def study():
    return measured(labelled())


@pytest.fixture
def sdata(study):
    return copy_of(study)


def areas(sdata):
    return sdata["cells"].obs.groupby("cell_type", observed=True)["area"].sum().to_dict()


def legend(ax):
    return {
        text.get_text(): patch.get_facecolor()
        for text, patch in zip(ax.get_legend().texts, ax.get_legend().legend_handles, strict=True)
    }


class TestNames:
    def test_every_step_follows_a_new_name(self, sdata, study):
        rename(sdata["topact"], {"IMMUNE": "T/NK"})
        assert legend(tc.pl.topact(sdata, show=False))["T/NK"] == legend(tc.pl.topact(study, show=False))["IMMUNE"]
        assert "T/NK" in tc.get.confidence(sdata).cell_type
        assert tc.pl.cells(sdata, cell_types="T/NK", show=False).collections
        tc.tl.patch_counts(sdata)  # of the cells that were called before
        assert (
            tc.get.cohort_table(sdata)["T/NK"].tolist() == [6, 6] and "IMMUNE" not in sdata["patches_table"].var_names
        )
        tc.tl.cells(sdata)
        assert areas(sdata)["T/NK"] == areas(study)["IMMUNE"]

    def test_merged_types_need_their_cells_called_again(self, sdata, study):
        rename(sdata["topact"], {"PT": "Tubule", "VSM": "Tubule"})
        with pytest.raises(ValueError, match=r"new: Tubule.*Run tl\.cells again"):
            tc.tl.nearest_distance(sdata)
        tc.tl.cells(sdata)
        assert areas(sdata)["Tubule"] == pytest.approx(areas(study)["PT"] + areas(study)["VSM"], rel=0.03)

    def test_renamed_cells_leave_no_empty_type_behind(self, sdata):
        rename(sdata["cells"], {"IMMUNE": "Leukocyte"}, "cell_type")
        with pytest.raises(ValueError, match=r"Run tl\.patch_counts again"):
            tc.get.cohort_table(sdata)
        tc.tl.patch_counts(sdata)
        assert sorted(sdata["patches_table"].var_names) == ["Leukocyte", "PODS", "PT", "VSM"]

    def test_relabelling_keeps_names_and_corrections(self, sdata, study):
        labels = sdata["topact"].obs["topact"].astype(str).replace({"IMMUNE": "Leukocyte"})
        labels.iloc[:40] = "Fold"
        sdata["topact"].obs["topact"] = labels
        with pytest.raises(ValueError, match="out of date"):
            tc.get.cohort_table(sdata)
        tc.tl.relabel(sdata, 0.95)
        expected = (
            tc.tl.relabel(study, 0.95, copy=True)["topact"].obs["topact"].astype(str).replace({"IMMUNE": "Leukocyte"})
        )
        assert sdata["topact"].obs["topact"].tolist() == ["Fold"] * 40 + expected.tolist()[40:]
        names = sdata["topact_types"].obs.set_index("type_id")["topact"]
        assert names[sdata["topact_labels"].values[0, 0]] == "Fold"

    def test_a_stores_types_are_renamed_in_its_table(self, study, tmp_path):
        sdata = labelled(store=tmp_path / "a.zarr")
        rename(sdata["topact_types"], {"IMMUNE": "Leukocyte"})
        tc.tl.cells(sdata)
        assert areas(sdata)["Leukocyte"] == areas(study)["IMMUNE"]
        assert "Leukocyte" in set(tc.get.spots(sdata).obs["topact"])


class TestPlaces:
    @pytest.mark.parametrize("streamed", [False, True])
    def test_a_crop_is_measured_in_its_place(self, study, tmp_path, streamed):
        sdata = cropped(labelled(store=tmp_path / "a.zarr" if streamed else None))
        tc.tl.relabel(sdata, study["topact"].uns["topact"]["params"]["threshold"])
        assert spatialdata.get_extent(sdata["topact_labels"])["x"] == pytest.approx(CROP[::2], abs=0.6)
        measured(sdata)
        assert_near([disc[1:3] for disc in RINGS[1]], centres(sdata, "cells_outlines"), 2)
        assert_near(GLOMERULI[1:], centres(sdata, "patches"), 3)
        np.testing.assert_allclose(centres(sdata, "cells_outlines"), sdata["cells"].obsm["spatial"], atol=1e-6)
        assert tc.get.cohort_table(sdata)["IMMUNE"].tolist() == [6]
        assert (tc.get.spots(sdata).X != tc.get.spots(study, CROP).X).nnz == 0

    @pytest.mark.parametrize(
        "move",
        [
            Scale([2.5, 2.5], XY),
            Scale([0.5, 0.5], XY),
            Translation([900.3, -7], XY),
            Affine([[0.8, -0.6, 50], [0.6, 0.8, 0], [0, 0, 1]], XY, XY),
        ],
    )
    def test_transforming_the_object_changes_no_measurement(self, study, move):
        tc.tl.topact(sdata := slide(transformations={"global": move}), PROFILES)
        before = centres(measured(sdata), "cells_outlines")
        sdata = sdata.transform_to_coordinate_system("global")
        assert_same_study(sdata, study)
        assert_same_study(measured(sdata), study)
        np.testing.assert_allclose(centres(sdata, "cells_outlines"), before, atol=1e-6)

    def test_a_coordinate_system_that_is_added_later_is_inherited(self):
        sdata = labelled()
        for _, _, element in sdata.gen_spatial_elements():
            set_transformation(element, Translation([500, 0], XY), "stage")
        tc.tl.cells(sdata)
        np.testing.assert_allclose(
            centres(sdata, "cells_outlines", "stage") - [500.5, 0.5], sdata["cells"].obsm["spatial"]
        )

    def test_a_resampled_store_is_refused(self, tmp_path):
        tc.tl.topact(sdata := slide(transformations={"global": Scale([2, 2], XY)}), PROFILES, store=tmp_path / "a.zarr")
        moved = sdata.transform_to_coordinate_system("global")
        assert all(
            moved[name].values.max() == pytest.approx(sdata[name].values.max(), rel=0.05) for name in sdata.images
        )
        with pytest.raises(ValueError, match="resampled"):
            tc.tl.cells(moved)

    def test_concatenated_objects_are_sections(self, study):
        both = spatialdata.concatenate({"a": measured(labelled()), "b": labelled(seed=1)})
        with pytest.raises(ValueError, match=r"several results.*section="):
            tc.tl.cells(both)
        measured(both, section="b")
        table = tc.get.cohort_table(both)
        assert table[["section", "IMMUNE"]].values.tolist() == [["a", 6], ["a", 6], ["b", 6], ["b", 6]]
        assert table["ring_ratio"][:2].tolist() == tc.get.cohort_table(study)["ring_ratio"].tolist()
        assert_near(GLOMERULI, centres(both, "patches-b", "global-b"), 3)
        tc.tl.relabel(both, 0.97)
        assert [both[name].uns["topact"]["params"]["threshold"] for name in ("topact-a", "topact-b")] == [0.97, 0.97]

    def test_tables_that_were_concatenated_or_moved_are_refused(self, sdata):
        spots = sdata["topact"]
        with pytest.raises(KeyError, match="concatenating"):
            tc.get.spots(anndata.concat([spots, spots], index_unique="-"))
        with pytest.raises(ValueError, match="gained rows"):
            tc.get.spots(anndata.concat([spots, spots], index_unique="-", uns_merge="first"))
        with pytest.raises(ValueError, match="are repeated"):
            tc.get.spots(anndata.concat([spots[:99], spots[:99]], index_unique="-", uns_merge="first"))
        spots.obsm["spatial"] = spots.obsm["spatial"] * 0.715
        with pytest.raises(ValueError, match=r"positions in .* have changed"):
            tc.tl.cells(sdata)


class TestScanpy:
    def test_normalised_spots_need_their_counts(self, sdata, study):
        spots, counts = sdata["topact"], sdata["topact"].X.copy()
        scanpy.pp.normalize_total(spots, target_sum=77)
        with pytest.raises(ValueError, match="was normalised"):
            tc.tl.cells(sdata)
        spots.layers["counts"] = counts
        tc.tl.cells(sdata)
        assert (sdata["cells"].X != study["cells"].X).nnz == 0

    def test_filtered_spots_are_drawn_but_not_measured(self, sdata):
        scanpy.pp.filter_cells(sdata["topact"], min_counts=1)
        assert tc.pl.topact(sdata, show=False).images
        with pytest.raises(ValueError, match="Spots were removed"):
            tc.tl.cells(sdata)

    def test_cells_do_not_miss_unassigned_spots(self):
        sdata = labelled(threshold=0.97)
        expected, spots = tc.tl.cells(sdata, copy=True)["cells"], sdata["topact"]
        sdata.tables["topact"] = spots[spots.obs["topact"] != "unassigned"].copy()
        tc.tl.cells(sdata)
        assert sdata["cells"].n_obs == pytest.approx(expected.n_obs, rel=0.1)
        assert (
            (sdata["cells"].obs["cell_type"] == "IMMUNE").sum() == (expected.obs["cell_type"] == "IMMUNE").sum() == 12
        )

    def test_a_subset_of_genes_needs_min_counts(self, sdata):
        sdata.tables["topact"] = sdata["topact"][:, :20].copy()
        with pytest.raises(ValueError, match="Pass min_counts="):
            tc.tl.cells(sdata)
        tc.tl.cells(sdata, min_counts=0)
        assert sdata["cells"].n_vars == 20 and sdata["cells"].X.sum() > 0.9 * sdata["topact"].X.sum()


class TestReruns:
    @pytest.mark.parametrize(
        "change", [lambda s: tc.tl.relabel(s, 0.97), lambda s: tc.tl.topact(s, PROFILES.drop(columns="VSM"))]
    )
    def test_each_refusal_names_the_step_that_mends_it(self, sdata, change):
        tc.tl.mph_landscape(sdata, table_key="cells", cell_type="IMMUNE", n_neighbors=2)
        change(sdata)
        for use in (tc.tl.patch_counts, tc.tl.nearest_distance, tc.get.landscapes):
            with pytest.raises(ValueError, match=r"out of date.*Run tl\.cells again"):
                use(sdata)
        tc.tl.cells(sdata)
        with pytest.raises(ValueError, match=r"Run tl\.patches again"):
            tc.get.cohort_table(sdata)
        change(fresh := labelled())
        assert_same_study(measured(sdata), measured(fresh))

    def test_measurements_of_the_users_own_shapes_go_out_of_date(self, sdata):
        sdata["roi"] = boxes(CROP)
        tc.tl.ring_profile(sdata, cell_type="IMMUNE", regions="roi")
        tc.tl.relabel(sdata, 0.97)
        with pytest.raises(ValueError, match=r"Run tl\.ring_profile again"):
            tc.get.cohort_table(sdata, regions="roi")

    def test_the_same_labels_again_outdate_nothing(self, sdata, study):
        tc.tl.topact(sdata, PROFILES, n_jobs=2, tile_size=40)
        tc.tl.relabel(sdata, 0.97)
        tc.tl.relabel(sdata)
        tc.tl.fixed_bins(sdata, PROFILES)  # which is no second section either
        assert_same_study(sdata, study)

    def test_own_entries_survive(self, sdata):
        for name in ("topact", "topact_types", "cells", "patches_table"):
            sdata[name].obs["mine"] = np.arange(sdata[name].n_obs)
            sdata[name].uns["note"] = name
        sdata["topact"].obsm["X_mine"] = sdata["topact"].obsm["spatial"] + 1
        sdata.shapes["patches"] = sdata["patches"].assign(grade=["high", "low"])
        sdata["topact"].uns["topact_nhood_enrichment"] = {"zscore": np.eye(2)}  # which is of the old labels
        tc.tl.nearest_distance(sdata)
        tc.tl.topact(sdata, PROFILES)
        assert "topact_nhood_enrichment" not in sdata["topact"].uns
        measured(sdata)
        for name in ("topact", "topact_types", "cells", "patches_table"):
            assert (
                sdata[name].obs["mine"].tolist() == list(range(sdata[name].n_obs)) and sdata[name].uns["note"] == name
            )
        assert tc.get.cohort_table(sdata)["grade"].tolist() == ["high", "low"]
        assert "X_mine" in sdata["topact"].obsm and "distance_to_other" not in sdata["cells"].obs

    def test_own_entries_that_no_longer_fit_stop_the_rerun(self, sdata, tmp_path):
        sdata["cells"].obs["animal"] = "m1"
        tc.tl.cells(sdata, cell_area=200)
        assert set(sdata["cells"].obs["animal"]) == {"m1"}
        sdata["cells"].obs["cluster"] = np.arange(sdata["cells"].n_obs)
        sdata["topact"].obs["zone"] = sdata["topact"].obsm["spatial"][:, 0] // 50
        before = dict(sdata.tables)
        with pytest.raises(ValueError, match="lost: the column 'cluster'"):
            tc.tl.cells(sdata, cell_area=60)
        with pytest.raises(ValueError, match=r"lost: obs\['zone'\]"):
            tc.tl.topact(sdata, PROFILES, store=tmp_path / "a.zarr")
        assert all(sdata[name] is table for name, table in before.items())

    def test_cells_are_not_taken_for_bins(self):
        sdata = spatialdata.SpatialData(tables={"bins": bins(molecules())})
        tc.tl.topact(sdata, PROFILES)
        first = sdata["bins"].obs["topact"].copy()
        tc.tl.cells(sdata)
        tc.tl.topact(sdata, PROFILES)
        pd.testing.assert_series_equal(sdata["bins"].obs["topact"], first)

    def test_another_runs_cells_are_not_counted(self, sdata):
        tc.tl.topact(sdata, PROFILES, key_added="second", threshold=0.97)
        with pytest.raises(KeyError, match="is of other labels"):
            tc.tl.patch_counts(sdata, key="second")


@pytest.mark.parametrize("refine", [True, False])
def test_a_slide_without_any_label_goes_through_every_step(refine):
    sdata = labelled(refine=refine)
    sdata["topact"].obs["topact"] = pd.Categorical(["unassigned"] * sdata["topact"].n_obs, [*PROFILES, "unassigned"])
    sdata["roi"] = boxes(CROP)
    tc.tl.cells(sdata)
    tc.tl.nearest_distance(sdata)
    tc.tl.patch_counts(sdata, regions="roi")
    tc.tl.ring_profile(sdata, cell_type="IMMUNE", regions="roi")
    assert tc.get.cohort_table(sdata, regions="roi")[["IMMUNE", "ring_ratio"]].values.tolist() == [[0, 1]]
    assert tc.pl.cells(sdata, show=False).images
