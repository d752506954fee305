import anndata as ad
import numpy as np
import pandas as pd
import pytest
import shapely
import spatialdata
from geopandas import GeoDataFrame
from hypothesis import given
from hypothesis import strategies as st
from spatialdata import SpatialData
from spatialdata.models import ShapesModel, TableModel
from study.study_data import planted

import topocell as tc
from topocell._cells.borders import Borders
from topocell._cells.raster import Raster
from topocell._cells.structures import Rule
from topocell._data.objects import copy_of

DISC = shapely.Point(150, 150).buffer(60)
BRANCHED = shapely.MultiLineString([[(400, 400), end] for end in [(400, 250), (280, 500), (520, 500)]]).buffer(22)
RULE = Rule(10, 50, 10, 0.5, 5)


def tissue(*shapes, immune=(), size=600, seed=0, empty=None):
    """Cells 10 apart, which are tumour within the shapes, and immune cells at given places."""
    rng = np.random.default_rng(seed)
    xy = 10 * (np.indices((size // 10,) * 2).reshape(2, -1).T + rng.uniform(0.2, 0.8, (size**2 // 100, 2)))
    xy = xy if empty is None else xy[~shapely.contains_xy(empty, *xy.T)]
    types = np.where(shapely.contains_xy(shapely.union_all(shapes), *xy.T), "tumour", "stroma").tolist()
    obs = pd.DataFrame({"cell_type": pd.Categorical(types + ["immune"] * len(immune))}).rename(index=str)
    return ad.AnnData(obs=obs, obsm={"spatial": np.r_[xy, np.reshape(immune, (-1, 2))]})


def along(shape, n, start=0.0, stop=1.0, distance=15):
    places = np.linspace(start, stop, n, endpoint=False)
    return shapely.get_coordinates(shape.buffer(distance).exterior.interpolate(places, normalized=True))


def outlines(adata):
    return shapely.from_wkt(adata.uns["structures"]["outlines"])


def test_outlines_of_any_shape_and_signed_distances():
    adata = tissue(DISC, BRANCHED)
    tc.tl.structures(adata, of="tumour")
    found, points = outlines(adata), shapely.points(adata.obsm["spatial"])
    for true in (DISC, BRANCHED):
        assert max(true.intersection(each).area / true.union(each).area for each in found) > 0.85
    distances = shapely.distance(shapely.boundary(found)[:, None], points)
    inside = shapely.contains(found[:, None], points).any(axis=0)
    assert len(found) == 2
    np.testing.assert_allclose(adata.obs["structures_distance"], np.where(inside, -1, 1) * distances.min(0), atol=0.1)
    assert (adata.obs["structures_nearest"].cat.codes == distances.argmin(axis=0)).mean() > 0.999
    assert (adata.obs["structures"].notna() == inside).all()


@pytest.mark.parametrize("share", [0.003, 0.05, 0.25, 0.45])
def test_scattered_cells_are_no_structure(share, caplog):
    adata = tissue()
    adata.obs["cell_type"] = np.where(np.random.default_rng(1).random(adata.n_obs) < share, "tumour", "stroma")
    tc.tl.structures(adata, of="tumour")
    assert adata.obs["structures_distance"].isna().all() and "Found no structure" in caplog.text


def test_a_loose_structure_and_a_duct_with_its_lumen():
    adata = tissue(DISC.buffer(30))
    adata.obs.loc[np.random.default_rng(0).random(adata.n_obs) < 0.6, "cell_type"] = "stroma"
    duct = tissue(DISC, empty=DISC.buffer(-15))
    for each, true in ((adata, DISC.buffer(30)), (duct, DISC)):
        tc.tl.structures(each, of="tumour")
        assert [polygon.area for polygon in outlines(each)] == [pytest.approx(true.area, rel=0.25)]


def test_far_pieces_cost_nothing_and_keep_their_places():
    near, far = tissue(DISC, size=300), tissue(DISC, size=300)
    far.obsm["spatial"] += [3e9, -2e9]
    adata = ad.concat([near, far], index_unique="-")
    tc.tl.structures(adata, of="tumour")
    centres = shapely.get_coordinates(shapely.centroid(outlines(adata)))
    np.testing.assert_allclose(centres, [[3e9 + 150, 150 - 2e9], [150, 150]], atol=4, rtol=0)


@given(st.lists(st.tuples(*[st.integers(-60, 60)] * 2), min_size=1, max_size=8), st.integers(1, 5))
def test_a_packed_raster_gives_back_the_surroundings_of_its_bins(bins, margin):
    raster = Raster(np.array(bins), margin)
    packed = np.column_stack(np.unravel_index(raster.index, raster.shape)[::-1])
    for offset in (-margin, 0.5, margin + 0.99):
        np.testing.assert_allclose(raster.unpacked(packed + offset), np.add(bins, offset))


def test_rings_and_their_gaps():
    immune = np.r_[along(BRANCHED, 70), along(DISC, 30, 0, 0.6)]
    adata = tissue(DISC, BRANCHED, immune=immune)
    tc.tl.structures(adata, of="tumour")
    table = tc.get.structures(adata).set_index(["cell_type", "structure"])
    open_, closed = table.loc["immune"].itertuples()
    assert (open_.ring, closed.ring, open_.n_margin, closed.n_margin, open_.n_inside) == (False, True, 30, 70, 0)
    assert open_.widest_gap / open_.border == pytest.approx(0.42, abs=0.03)
    assert open_.enclosure == pytest.approx(0.58 + 1 / 12, abs=0.04)
    assert closed.widest_gap < 60 and closed.enclosure > 0.97
    assert closed.density_margin == pytest.approx(70 / (BRANCHED.buffer(50).area - BRANCHED.area), rel=0.1)
    # The stroma surrounds everything, but is not drawn there.
    assert not table.drop("immune")["ring"].any() and table.loc["tumour", "widest_gap"].isna().all()


def test_the_edge_of_an_image_is_no_border():
    half = shapely.Point(0, 300).buffer(100)
    immune = along(half, 80)
    adata = tissue(half, immune=immune[immune[:, 0] > 0])
    tc.tl.structures(adata, of="tumour")
    row = tc.get.structures(adata, cell_types="immune").iloc[0]
    assert row["border"] == pytest.approx(100 * np.pi, rel=0.1)
    assert row["enclosure"] > 0.95 and not row["ring"]


@given(st.integers(0, 1000), st.integers(1, 7))
def test_thinned_enclosure_is_the_mean_over_all_subsets(seed, kept):
    from itertools import combinations

    rng = np.random.default_rng(seed)
    borders = Borders(np.array([DISC]), np.indices((30, 30)).reshape(2, -1).T * 10.0, RULE)
    cells = borders.locate(rng.uniform(40, 260, (7, 2)))
    subsets = [borders.covered(cells.take(list(rows))) for rows in combinations(range(7), kept)]
    assert borders.covered(cells, kept) == pytest.approx(np.mean(subsets))


def test_the_profile_across_the_border():
    adata = tissue(DISC, immune=along(DISC, 40, distance=30))
    tc.tl.structures(adata, of="tumour")
    profile = tc.get.infiltration(adata, bins=[-50, -10, 20, 40, 80]).set_index(["cell_type", "distance"])
    assert profile.loc["immune", "n_cells"].tolist() == [0, 0, 40, 0]
    assert profile.loc["stroma", "density"].iloc[[0, 2, 3]].tolist() == pytest.approx([0, 0.01, 0.01], abs=0.002)
    ax = tc.pl.infiltration(adata, cell_types=["immune", "stroma"], bins=[-50, -10, 20, 40, 80], show=False)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), 1e6 * profile.loc["immune", "density"])


@pytest.fixture
def images():
    parts = {"1.1": tissue(DISC, size=300), "1.10": tissue(size=300, seed=1), "b": tissue(DISC, BRANCHED, seed=2)}
    adata = ad.concat(parts, label="ImageNumber", index_unique="-")
    tc.tl.structures(adata, of="tumour", grow=20)
    return adata


def test_images_are_kept_apart_through_saving_subsetting_and_renaming(images, tmp_path):
    assert images.obs.groupby("ImageNumber", observed=True)["structures"].nunique().tolist() == [1, 0, 2]
    assert images.obs.loc[images.obs["structures"].notna(), "structures_distance"].max() == pytest.approx(20, abs=0.5)
    table = tc.get.structures(images)
    images.write_h5ad(tmp_path / "cells.h5ad")
    reopened = ad.read_h5ad(tmp_path / "cells.h5ad")
    pd.testing.assert_frame_equal(tc.get.structures(reopened), table, check_dtype=False, check_categorical=False)
    last = reopened[reopened.obs["ImageNumber"] == "b"][::-1].copy()
    last.obs["cell_type"] = last.obs["cell_type"].astype("category").cat.rename_categories({"tumour": "$T/x"})
    own = tc.get.structures(last, cell_types="$T/x")
    assert own["n_inside"].tolist() == table.query("section == 'b' and cell_type == 'tumour'")["n_inside"].tolist()
    assert own["structure"].tolist() == ["b_0", "b_1"]
    tc.pl.structures(last, cell_types="$T/x", structure="b_1", show=False).figure.canvas.draw()
    assert len(tc.pl.structures(images, section="1.10", show=False).collections) == 2

    tc.tl.mph_landscape(images, cell_type="stroma", regions="structures", n_landscapes=1)
    assert tc.get.landscapes(images).obs["ImageNumber"].tolist() == ["1.1", "b", "b"]


def test_images_under_another_name_are_not_pooled(images):
    adata = ad.AnnData(obs=images.obs[["cell_type"]].assign(file=images.obs["ImageNumber"]), obsm=dict(images.obsm))
    with pytest.raises(ValueError, match=r"'file'.*section_key="):
        tc.tl.structures(adata, of="tumour")
    tc.tl.structures(adata, of="tumour", section_key="file")
    assert tc.get.structures(adata)["structure"].nunique() == 3


def test_changed_cells_are_refused(images):
    retyped = images.copy()
    retyped.obs.iloc[:50, 0] = "tumour"
    for changed in (images[50:], retyped):
        with pytest.raises(ValueError, match=r"out of date.*tl\.structures"):
            tc.get.structures(changed)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"of": "tumor"}, "of='tumor'"),
        ({"of": []}, "at least one"),
        ({"min_share": 30}, "below 1"),
        ({"smoothing": 1e-3}, "does not suit"),
        ({"grow": -1}, "grow must"),
        ({"n_background": 2}, "need a SpatialData"),
        ({"key_added": "cell_type"}, "would replace your 'cell_type'"),
        ({"cell_type_key": "label"}, "cell_type_key='label'"),
    ],
)
def test_bad_requests_change_nothing(options, message):
    adata = tissue(DISC, size=300)
    with pytest.raises((KeyError, ValueError), match=message):
        tc.tl.structures(adata, **{"of": "tumour"} | options)
    assert list(adata.obs) == ["cell_type"] and not adata.uns


def test_structures_serve_as_patches(kidney, tmp_path):
    spots_only = kidney.subset(
        [name for _, name, _ in kidney.gen_elements() if not name.startswith(("cells", "patches"))]
    )
    for sdata in (kidney, spots_only):
        tc.tl.structures(sdata, of="PODS", grow=25, width=40, n_background=1)
        shapes = sdata["structures"]
        np.testing.assert_allclose(shapes.centroid.get_coordinates()[:2], [[60, 60], [200, 190]], atol=4)
        assert shapes["kind"].tolist() == ["structure"] * 2 + ["background"]
        assert not shapes[2:].intersects(shapes[:2].union_all()).any()
    tc.tl.cells(spots_only, cell_types="IMMUNE")
    tc.tl.patch_counts(spots_only)
    tc.tl.ring_profile(spots_only, cell_type="IMMUNE")
    spots_only.write(tmp_path / "kidney.zarr")
    for sdata in (spots_only, reopened := spatialdata.read_zarr(tmp_path / "kidney.zarr")):
        assert tc.get.cohort_table(sdata)["IMMUNE"].tolist() == [12, 0, 0]
        assert tc.get.structures(sdata)["ring"].tolist() == [True, False]
    tc.pl.patches(reopened, show=False)
    assert (
        len(tc.tl.cohort_landscapes(reopened, cell_type="IMMUNE", kind="structure").uns["mph_landscape"]["clouds"]) == 2
    )

    tc.tl.cells(kidney, min_area=150)
    assert "structures_distance" not in kidney["cells"].obs
    with pytest.raises(ValueError, match=r"out of date.*tl\.structures"):
        tc.tl.patch_counts(kidney, regions="structures")


def test_a_section_without_a_structure_gets_none(kidney, tmp_path):
    stray = planted([("PODS", 100, 100, 7), ("IMMUNE", 40, 40, 6)])
    tc.tl.cells(stray)
    cohort = tc.tl.structures({"a": kidney, "b": stray}, of="PODS", copy=True)
    assert "structures" in cohort["a"] and "structures" not in cohort["b"] and "structures" not in kidney
    cohort["b"].write(tmp_path / "b.zarr")
    cohort["b"] = spatialdata.read_zarr(tmp_path / "b.zarr")
    for sdata in cohort.values():
        tc.tl.patch_counts(sdata, regions="structures")
        tc.tl.ring_profile(sdata, cell_type="IMMUNE", regions="structures")
    assert tc.get.cohort_table(cohort, regions="structures")["section"].tolist() == ["a", "a"]
    assert set(tc.get.structures(cohort)["section"]) == {"a"}
    tc.pl.ring_profile(cohort, regions="structures", show=False)
    landscapes = tc.tl.cohort_landscapes(cohort, cell_type="PODS", regions="structures")
    assert len(landscapes.uns["mph_landscape"]["clouds"]) == 2


def test_a_vendors_cells_and_the_users_outlines():
    cells = TableModel.parse(tissue(DISC, immune=along(BRANCHED, 70)))
    sdata = SpatialData(tables={"table": cells}, shapes={"ducts": ShapesModel.parse(GeoDataFrame(geometry=[BRANCHED]))})
    found = tc.tl.structures(sdata, of="tumour", copy=True)
    tc.tl.patch_counts(found, cells_key="table")
    assert tc.get.cohort_table(found)["tumour"].item() == pytest.approx(DISC.area / 100, rel=0.08)
    tc.tl.structures(drawn := copy_of(sdata), of="ducts")
    assert drawn["table"].obs["structures_distance"].iloc[-70:].to_numpy() == pytest.approx(15, abs=0.2)
    assert tc.get.structures(drawn, cell_types="immune")["ring"].item()


def test_background_patches_lie_outside_a_tumour():
    sdata = planted([("PODS", 110, 150, 105)], size=300)
    tc.tl.patches(sdata, around="PODS", size=40, n_background=100)
    background = sdata["patches"].query("kind == 'background'")
    assert len(background) > 5 and not background.intersects(shapely.Point(110, 150).buffer(103)).any()
