import anndata
import numpy as np
import pandas as pd
import pytest
import shapely
import spatialdata
from scipy.sparse import csr_matrix
from scipy.spatial.distance import cdist
from spatialdata.transformations import Scale
from study.study_data import KIDNEY, PROFILES, centroids, molecules, planted, unlabelled

import topocell as tc

LONE = [("IMMUNE", 25 + 35 * i, 25, 7) for i in range(5)]
PAIR = [("IMMUNE", 40, 90, 7), ("IMMUNE", 53, 90, 7)]
CHAIN = [("IMMUNE", 110 + 9 * i, 80 + 9 * i, 7) for i in range(3)]
BLOCK = [("IMMUNE", 50 + 12.5 * i, 150 + 12.5 * j, 7) for i in range(2) for j in range(2)]


@pytest.mark.parametrize("refine", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_touching_cells_are_split(refine, seed):
    discs = LONE + PAIR + CHAIN + BLOCK
    sdata = planted(discs, refine=refine, seed=seed)
    tc.tl.cells(sdata)
    distances = cdist([disc[1:3] for disc in discs], centroids(sdata, "IMMUNE"))
    assert abs(distances.shape[1] - len(discs)) <= (not refine)
    assert distances.min(axis=1).max() < 6


def test_the_papers_tissue(data_dir):
    names = list(PROFILES)
    profiles = pd.DataFrame({name: np.loadtxt(data_dir / f"kidney-profiles/{name}-average.txt") for name in names})
    sdata = tc.datasets.synthetic_tissue(profiles.rename(index=str), size=800, rng=77)
    tc.tl.topact(sdata, profiles.rename(index=str))
    tc.tl.cells(sdata)
    truth, found, right = sdata.tables["truth"], [], []
    for name in ("IMMUNE", "PODS", "UROTHELIUM"):
        near = cdist(truth.obsm["spatial"][truth.obs["cell_type"] == name], centroids(sdata, name)) <= 20
        found, right = [*found, *near.any(axis=1)], [*right, *near.any(axis=0)]
    assert min(np.mean(found), np.mean(right)) >= 0.9
    assert len(right) == pytest.approx(len(found), rel=0.2)
    assert sdata.tables["cells"].n_obs == pytest.approx(truth.n_obs, rel=0.2)


def test_counts_areas_and_confidence_are_those_of_the_spots_in_each_outline(kidney):
    cells, spots, polygons = kidney["cells"], kidney["topact"], kidney["cells_outlines"].geometry
    cell, spot = shapely.STRtree(shapely.points(spots.obsm["spatial"])).query(polygons, predicate="contains")
    members = csr_matrix((np.ones(len(cell)), (cell, spot)), (cells.n_obs, spots.n_obs))
    assert members.sum(axis=0).max() == 1
    assert (members @ spots.X != cells.X).nnz == 0
    np.testing.assert_allclose(cells.obs["area"], polygons.area)
    np.testing.assert_allclose(cells.obsm["spatial"], polygons.centroid.get_coordinates())
    np.testing.assert_allclose(
        cells.obs["confidence"] * cells.obs["area"], members @ spots.obs["topact_score"], rtol=1e-5
    )
    assert np.mean(cells.obs["cell_type"].to_numpy()[cell] == spots.obs["topact"].to_numpy()[spot]) > 0.99


def test_chosen_types_and_options(kidney):
    some = tc.tl.cells(kidney, cell_types=["IMMUNE", "DCT"], copy=True)
    np.testing.assert_array_equal(some["cells"].obsm["spatial"], centroids(kidney, "IMMUNE"))
    assert some["cells"].n_obs == 12 < kidney["cells"].n_obs
    tc.tl.cells(kidney, cell_types="PODS", cell_area={"PODS": 300}, min_area=180)
    assert kidney["cells"].obs["area"].between(180, 420).all()
    assert 10 <= kidney["cells"].n_obs <= 12


@pytest.mark.parametrize("refine", [True, False])
def test_a_store_and_other_tiles_give_the_same_study(refine, tmp_path, monkeypatch):
    def study(sdata, n_jobs):
        tc.tl.cells(sdata, n_jobs=n_jobs)
        tc.tl.patches(sdata, around="PODS", size=100, n_jobs=n_jobs)
        tc.tl.patch_counts(sdata, n_jobs=n_jobs)
        tc.tl.ring_profile(sdata, cell_type="IMMUNE", n_jobs=n_jobs)
        return sdata

    whole = study(planted(KIDNEY, size=260, refine=refine), 1)
    tc.tl.topact(unlabelled(KIDNEY, size=260), PROFILES, refine=refine, store=tmp_path / "slide.zarr")
    monkeypatch.setattr("topocell._data.spots.table_result.TableResult.tile_size", 97)
    tiled = study(spatialdata.read_zarr(tmp_path / "slide.zarr"), 2)
    pd.testing.assert_frame_equal(whole["cells"].obs, tiled["cells"].obs, atol=1e-3)
    assert (whole["cells"].X != tiled["cells"][:, whole["cells"].var_names].X).nnz == 0
    assert whole["cells_outlines"].geom_equals(tiled["cells_outlines"]).all()
    pd.testing.assert_frame_equal(tc.get.cohort_table(whole), tc.get.cohort_table(tiled))


def test_other_units_scale_the_result(kidney):
    sdata = planted(KIDNEY, size=260, unit=0.25, shift=-1000, transformations={"slide": Scale([2, 2], ("x", "y"))})
    tc.tl.cells(sdata)
    tc.tl.patches(sdata, around="PODS", size=25)
    np.testing.assert_allclose(centroids(sdata, "IMMUNE") * 4 + 1000, centroids(kidney, "IMMUNE"), atol=1)
    moved = spatialdata.transform(sdata["patches"], to_coordinate_system="slide")
    np.testing.assert_allclose(moved.bounds[:2] * 2 + 1000, kidney["patches"].bounds[:2], atol=1)


def test_sections_of_a_table_of_bins():
    tables = {}
    for name, discs in {"left one": KIDNEY[:13], "right": KIDNEY[:1]}.items():
        table = molecules(discs, size=120)
        counts = csr_matrix((np.ones(len(table)), (table.y * 120 + table.x, table.gene.cat.codes)), (120**2, 300))
        xy = np.indices((120, 120)).reshape(2, -1)[::-1].T * 2.0
        tables[name] = anndata.AnnData(counts, var=PROFILES[[]], obsm={"spatial": xy})
    bins = anndata.concat(tables, label="section", index_unique="-")
    with pytest.raises(TypeError, match="Wrap an AnnData"):
        tc.tl.cells(bins)
    sdata = spatialdata.SpatialData(tables={"bins": bins})
    tc.tl.topact(sdata, PROFILES)
    for section in tables:
        tc.tl.cells(sdata, section=section)
        tc.tl.patches(sdata, around="PODS", size=200, section=section)
        tc.tl.patch_counts(sdata, section=section)
    assert {"left_one_cells", "right_cells"} <= set(sdata.tables)
    assert tc.get.cohort_table(sdata).set_index("section")["IMMUNE"].to_dict() == {"left one": 12, "right": 0}


def test_the_table_survives_saving_and_suits_scanpy_and_squidpy(kidney, tmp_path):
    import scanpy as sc
    import squidpy as sq

    tc.tl.nearest_distance(kidney)
    tc.tl.patch_counts(kidney)
    tc.tl.ring_profile(kidney, cell_type="IMMUNE")
    kidney.subset(["cells_outlines", "cells", "patches", "patches_table", "topact_labels", "topact"]).write(
        tmp_path / "a.zarr"
    )
    reopened = spatialdata.read_zarr(tmp_path / "a.zarr")
    pd.testing.assert_frame_equal(tc.get.cohort_table(reopened), tc.get.cohort_table(kidney))
    cells = reopened["cells"]
    cells.write(tmp_path / "cells.h5ad")
    sc.pp.normalize_total(cells)
    sc.pp.log1p(cells)
    sc.tl.rank_genes_groups(cells, "cell_type", groups=["IMMUNE", "PODS"])
    assert cells.uns["rank_genes_groups"]["names"]["IMMUNE"][0].startswith("Immune")
    sq.gr.spatial_neighbors_radius(cells, radius=25)
    assert cells.obsp["spatial_connectivities"].nnz > cells.n_obs


def test_an_absent_type_gives_an_empty_table(kidney, caplog):
    tc.tl.cells(kidney, cell_types="UROTHELIUM")
    assert kidney["cells"].n_obs == 0
    assert "cells_outlines" not in kidney.shapes
    assert "no cell of UROTHELIUM" in caplog.text
    tc.tl.nearest_distance(kidney)
    tc.tl.patch_counts(kidney)
    assert not tc.get.cohort_table(kidney)["UROTHELIUM"].any()
    assert not len(tc.pl.cells(kidney, show=False).collections[-1].get_offsets())


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"cell_types": "T cell"}, KeyError, "T cell.*IMMUNE"),
        ({"cell_area": 1}, ValueError, "less than two spots"),
        ({"cell_area": {"T cell": 100}}, KeyError, "cell_area"),
        ({"fdr": 0}, ValueError, "fdr"),
        ({"fdr": 5}, ValueError, "fdr must be at most 1"),
        ({"nuclei": "dapi"}, KeyError, "nuclei='dapi' names neither.*patches.*gene"),
        ({"nuclei": "patches", "segmentation": "patches"}, ValueError, "not both"),
        ({"segmentation": np.ones((3, 3))}, TypeError, "name of an element"),
        ({"segmentation": "cells_outlines"}, ValueError, "would replace shapes"),
        ({"min_area": -1}, ValueError, "min_area"),
        ({"smooth": 0.5}, ValueError, "smooth"),
        ({"key_added": "topact"}, ValueError, "would replace tables"),
        ({"key": "other"}, KeyError, "no TopACT result"),
    ],
)
def test_bad_input_leaves_the_object_alone(kidney, options, error, message):
    before = dict(kidney.tables)
    with pytest.raises(error, match=message):
        tc.tl.cells(kidney, **options)
    assert all(kidney.tables[name] is table for name, table in before.items())


def test_nearest_distances_equal_all_pairs(kidney):
    tc.tl.nearest_distance(kidney)
    kidney = tc.tl.nearest_distance(kidney, to=["PODS", "IMMUNE"], copy=True)
    obs, xy = kidney["cells"].obs, kidney["cells"].obsm["spatial"]
    types, distances = obs["cell_type"].to_numpy(str), cdist(xy, xy) + np.diag(np.full(len(xy), np.inf))
    to_other = np.where(types[:, None] == types, np.inf, distances)
    np.testing.assert_allclose(obs["distance_to_other"], to_other.min(axis=1))
    np.testing.assert_array_equal(obs["nearest_type"], types[to_other.argmin(axis=1)])
    np.testing.assert_allclose(
        obs["distance_to_PODS_IMMUNE"], distances[:, np.isin(types, ["PODS", "IMMUNE"])].min(axis=1)
    )
    tc.tl.nearest_distance(kidney, to="DCT")
    assert obs["distance_to_DCT"].isna().all()
    with pytest.raises(KeyError, match="T cell"):
        tc.tl.nearest_distance(kidney, to="T cell")
