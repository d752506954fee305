"""Cells from nuclei, and the types of another method's cells."""

import numpy as np
import pandas as pd
import pytest
import shapely
import spatialdata
from geopandas import GeoDataFrame
from scipy.spatial.distance import cdist
from spatialdata.models import Labels2DModel, PointsModel, ShapesModel
from spatialdata.transformations import Scale, Translation
from study.study_data import PROFILES

import topocell as tc
from topocell._data.objects import copy_of

TISSUE = tc.datasets.synthetic_tissue(
    PROFILES, size=160, capture=1.5e-3, proportions={"PT": 3, "VSM": 2, "IMMUNE": 1}, rng=3
)
TRUTH = (
    TISSUE["truth"].obs.set_index("cell_id").assign(**dict(zip("xy", TISSUE["truth"].obsm["spatial"].T, strict=True)))
)
# The stain misses the immune cell that is nearest to the usual size.
MISSED = (TRUTH.query("cell_type == 'IMMUNE'")["area"] - 400).abs().idxmin()
SEEN = TRUTH.drop(MISSED)
RASTER = np.where((_ids := TISSUE["true_cells"].to_numpy()) == MISSED, 0, _ids)
HALF = {"global": Scale([0.5, 0.5], ("x", "y"))}


def vendors_molecules():
    table = pd.DataFrame(TISSUE["transcripts"].compute())
    ids = RASTER[table.y.astype(int), table.x.astype(int)].astype(int)
    nuclear = cdist(table[["x", "y"]], SEEN[["x", "y"]]).min(axis=1) < 3
    return table.assign(
        cell_id=np.where(ids > 0, np.char.add("c", ids.astype(str)), "UNASSIGNED"),
        number=ids - 1,
        overlaps_nucleus=nuclear.astype(np.uint8),
        CellComp=np.where(nuclear, "Nuclear", "Cytoplasm"),
        fov=ids % 2,
        cell_ID=(ids + 1) // 2,
        qv=np.where(np.arange(len(table)) % 50, 40, 5),
    )


@pytest.fixture(scope="module")
def _slide():
    table, xy = vendors_molecules(), 2 * SEEN[["x", "y"]].to_numpy()
    circles = GeoDataFrame({"radius": 6.0}, SEEN.index, geometry=shapely.points(xy))
    y, x = np.nonzero(RASTER)
    squares = GeoDataFrame(
        {"id": RASTER[y, x].astype(int)}, geometry=shapely.box(2 * x - 1, 2 * y - 1, 2 * x + 1, 2 * y + 1)
    )
    sdata = spatialdata.SpatialData(
        points={
            "transcripts": PointsModel.parse(table, feature_key="gene", npartitions=3),
            "centres": PointsModel.parse(xy, transformations=dict(HALF)),
        },
        shapes={
            "circles": ShapesModel.parse(circles, transformations=dict(HALF)),
            "borders": ShapesModel.parse(squares.dissolve("id"), transformations=dict(HALF)),
        },
        labels={
            "mask": Labels2DModel.parse(
                RASTER, dims=("y", "x"), transformations={"global": Translation([-0.5, -0.5], ("x", "y"))}
            )
        },
    )
    tc.tl.topact(sdata, PROFILES, points_key="transcripts")
    return sdata


@pytest.fixture
def slide(_slide):
    return copy_of(_slide)


def assert_finds_the_missed_cell(cells):
    added = cells[cells.obs["origin"] == "molecules"]
    near = cdist(added.obsm["spatial"], TRUTH.loc[[MISSED], ["x", "y"]]).ravel() < 10
    assert "IMMUNE" in set(added.obs["cell_type"][near]) and (added.obs["q_value"] <= 0.05).all()
    assert added.n_obs <= 0.15 * len(SEEN)


@pytest.mark.parametrize("nuclei", ["circles", "centres", "mask", "overlaps_nucleus", "CellComp", "cell_id"])
def test_each_nucleus_grows_a_cell(slide, nuclei):
    tc.tl.cells(slide, nuclei=nuclei)
    grown = slide["cells"][slide["cells"].obs["origin"] == "nucleus"]
    nearest = cdist(SEEN[["x", "y"]], grown.obsm["spatial"]).argmin(axis=1)
    assert (
        grown.n_obs == len(SEEN)
        and np.mean(grown.obs["cell_type"].to_numpy()[nearest] == SEEN["cell_type"].to_numpy()) > 0.9
    )
    assert slide["cells"].X.sum() > 0.85 * slide["topact"].X.sum()
    assert_finds_the_missed_cell(slide["cells"])


@pytest.mark.parametrize("segmentation", ["borders", "mask", "cell_id", "number", "cell_ID"])
def test_segments_keep_their_ids_and_their_molecules(slide, segmentation, tmp_path):
    tc.tl.cells(slide, segmentation=segmentation)
    names = {"cell_id": "c{0}", "number": "{1}", "cell_ID": "{2}_{3}"}.get(segmentation, "{0}")
    cells = slide["cells"][[names.format(i, i - 1, i % 2, (i + 1) // 2) for i in SEEN.index]]
    good = vendors_molecules().query("qv >= 20 and number >= 0")
    np.testing.assert_array_equal(
        cells.X.toarray(), pd.crosstab(good.number, good.gene, dropna=False).fillna(0)[cells.var_names]
    )
    assert np.mean(cells.obs["cell_type"].to_numpy() == SEEN["cell_type"].to_numpy()) > 0.95
    assert set(cells.obs["origin"]) == {"segmentation"} and cells.obs["purity"].median() > 0.9
    assert_finds_the_missed_cell(slide["cells"])

    slide.subset(["transcripts", "topact", "topact_spots", "cells", "cells_outlines"]).write(tmp_path / "a.zarr")
    reopened = spatialdata.read_zarr(tmp_path / "a.zarr")
    assert (
        tc.get.molecules(reopened)["cell"].value_counts(sort=False).tolist() == slide["cells"].obs["n_counts"].tolist()
    )
    assert cells.obs_names[0] in tc.pl.cell(reopened, cells.obs_names[0], show=False).get_title()


def test_two_cells_in_one_outline_are_impure(slide):
    borders = slide["borders"].geometry
    immune = SEEN.query("cell_type == 'IMMUNE'")["area"].idxmax()
    others = SEEN[borders.touches(borders[immune]) & (SEEN["cell_type"] != "IMMUNE")]
    other = (others["area"] - SEEN["area"][immune]).abs().idxmin()
    joined = borders.mask(borders.index == immune, borders[immune].union(borders[other])).drop(other)
    slide["joined"] = ShapesModel.parse(GeoDataFrame(geometry=joined), transformations=dict(HALF))
    tc.tl.cells(slide, segmentation="joined")
    purity = slide["cells"].obs["purity"]
    assert purity[str(immune)] < min(0.93, purity.quantile(0.05))


def test_a_store_gives_the_same_segments(slide, tmp_path):
    expected = tc.tl.cells(slide, segmentation="mask", copy=True)["cells"]
    fresh = slide.subset(["transcripts", "mask"])
    tc.tl.topact(fresh, PROFILES, store=tmp_path / "a.zarr", tile_size=64)
    tc.tl.cells(fresh, segmentation="mask", n_jobs=2)
    pd.testing.assert_frame_equal(fresh["cells"].obs, expected.obs, atol=1e-3)


@pytest.mark.parametrize("argument", ["nuclei", "segmentation"])
def test_cells_beside_the_slide_are_refused_or_reported(slide, argument, caplog):
    shapes = GeoDataFrame(geometry=[shapely.box(900, 900, 910, 910), shapely.box(20, 20, 30, 30)])
    slide["far"], slide["partly"] = ShapesModel.parse(shapes[:1].copy()), ShapesModel.parse(shapes)
    with pytest.raises(ValueError, match="Check their transformations"):
        tc.tl.cells(slide, **{argument: "far"})
    assert "cells" not in slide.tables
    tc.tl.cells(slide, **{argument: "partly"})
    assert "Left out 1 of" in caplog.text if argument == "nuclei" else slide["cells"].obs.loc["0", "q_value"] == 1


def test_a_flag_is_no_segmentation(slide):
    with pytest.raises(ValueError, match="but not in which"):
        tc.tl.cells(slide, segmentation="overlaps_nucleus")
