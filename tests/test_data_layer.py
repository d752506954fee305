"""The pieces that all features share."""

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import shapely
import spatialdata
from geopandas import GeoDataFrame
from sequences.scenes import DISCS, PROFILES, boxes, labelled, measured, molecules, slide
from spatialdata.models import Labels2DModel, PointsModel, ShapesModel, TableModel
from spatialdata.transformations import Affine, Scale, Translation

import topocell as tc
from topocell._data.columns import text_index
from topocell._data.objects import install
from topocell._data.records import kind_of
from topocell._data.spots.fields import from_details
from topocell._data.spots.keys import Keys
from topocell._jit import inner, kernel, leading_zeros, trailing_zeros
from topocell._spots.labelling import Labels

XY = ("x", "y")
CELLS = pd.DataFrame([disc[:3] for disc in DISCS if disc[0] == "IMMUNE"], columns=["cell_type", "x", "y"])


def cell_table(xy, region, **columns):
    obs = pd.DataFrame({"cell_type": CELLS["cell_type"], "id": CELLS.index + 1, "element": region, **columns}).rename(
        index=str
    )
    table = anndata.AnnData(obs=obs.astype({"element": "category"}), obsm={"spatial": np.asarray(xy, float)})
    return TableModel.parse(table, region=list(obs["element"].unique()), region_key="element", instance_key="id")


def mask(xy, ids, shape, **place):
    pixels = np.zeros(shape, np.uint16)
    for (x, y), number in zip(np.rint(xy).astype(int), ids, strict=True):
        pixels[y - 3 : y + 3, x - 3 : x + 3] = number
    return Labels2DModel.parse(pixels, dims=("y", "x"), **place)


def in_microns_on_a_raster_in_pixels():
    """As Xenium's are, with the global system in pixels."""
    sdata, xy = slide(transformations={"global": Scale([4, 4], XY)}), CELLS[["x", "y"]].to_numpy()
    sdata["masks"] = mask(4 * xy, range(1, 13), (560, 560))
    sdata["table"], sdata["roi"] = cell_table(xy, "masks"), boxes((0, 0, 280, 280))
    return sdata


def local_to_fields_of_view():
    """As CosMx's are."""
    sdata, right = slide(), (CELLS["x"] > 70).to_numpy()
    xy = CELLS[["x", "y"]].to_numpy() - np.outer(right, [70, 0])
    for fov in (0, 1):
        place = {"global": Translation([70 * fov, 0], XY)}
        sdata[f"{fov}_labels"] = mask(
            xy[right == fov], 1 + np.flatnonzero(right == fov), (140, 70), transformations=place
        )
    sdata["table"] = cell_table(xy, np.where(right, "1_labels", "0_labels"), fov=right.astype(int))
    sdata["roi"] = boxes((0, 0, 70, 70))
    return sdata


def on_shapes_in_units_of_their_own():
    sdata, turn = slide(), Affine([[0, -0.1, 140], [0.1, 0, 0], [0, 0, 1]], XY, XY)
    centres = shapely.points(10 * CELLS["y"], 10 * (140 - CELLS["x"]))
    circles = GeoDataFrame({"radius": 50.0}, geometry=centres, index=range(1, 13))
    sdata["circles"] = ShapesModel.parse(circles, transformations={"global": turn})
    sdata["table"], sdata["roi"] = cell_table(CELLS[["x", "y"]] / 3, "circles"), boxes((0, 0, 70, 70))
    return sdata


@pytest.mark.parametrize(
    "make", [in_microns_on_a_raster_in_pixels, local_to_fields_of_view, on_shapes_in_units_of_their_own]
)
def test_a_table_of_cells_lies_where_its_instances_do(make):
    tc.tl.topact(sdata := make(), PROFILES)
    assert tc.tl.score_labels(sdata, "table").accuracy == 1
    tc.tl.patch_counts(sdata, regions="roi", cells_key="table")
    tc.tl.mph_landscape(sdata, table_key="table", regions="roi")
    assert sdata["roi_table"].X.sum() == tc.get.landscapes(sdata["table"]).obs["n_points"].item() == 6


def test_positions_that_no_map_takes_to_their_instances_are_refused():
    sdata = on_shapes_in_units_of_their_own()
    sdata["table"].obsm["spatial"] = np.random.default_rng(0).permutation(sdata["table"].obsm["spatial"])
    with pytest.raises(ValueError, match="do not follow 'circles'"):
        tc.tl.patch_counts(sdata, regions="roi", cells_key="table")


def test_a_file_and_an_element_pass_the_same_filter(tmp_path):
    rows = (
        molecules()
        .astype({"gene": str})
        .assign(MIDCounts=2, QV=30.0, is_gene=pd.array([None] * len(molecules()), "boolean"))
    )
    rows.loc[:9, "QV"], rows.loc[10:14, "is_gene"], rows.loc[15:17, "gene"] = 3, False, "Blank-7"
    rows.to_parquet(tmp_path / "slide.parquet")
    read = tc.io.read_transcripts(tmp_path / "slide.parquet")
    parsed = spatialdata.SpatialData(points={"rows": PointsModel.parse(rows.astype({"gene": "category"}))})
    for sdata in (read, parsed):
        tc.tl.topact(sdata, PROFILES)
    dropped = {reason: n for reason, n in read.attrs["topocell"]["transcripts"]["dropped"].items() if n}
    assert dropped == parsed["topact"].uns["topact"]["genes"]["dropped"] == {"control": 16, "low_quality": 20}
    assert (read["topact"].X != parsed["topact"].X).nnz == 0


def test_every_result_has_the_same_record():
    sdata = measured(labelled(rng=np.random.default_rng(0)))
    tc.tl.fixed_bins(sdata, PROFILES)
    tc.tl.landscape_subsample(sdata, cell_type="IMMUNE", n_points=30, n_repeats=2, rng=None)
    records = {
        kind_of(entry): entry
        for table in sdata.tables.values()
        for entry in table.uns.values()
        if kind_of(entry) and "derived_from" in entry
    }
    assert set(records) == {"topact", "fixed_bins", "cells", "patches", "patch_counts", "ring_profile", "mph_landscape"}
    assert all(record["kind"] == kind and record["format_version"] == 2 for kind, record in records.items())
    seed = records["mph_landscape"]["params"]["rng"]
    again = tc.tl.landscape_subsample(sdata, cell_type="IMMUNE", n_points=30, n_repeats=2, rng=seed, copy=True)
    np.testing.assert_array_equal(tc.get.landscapes(again).X, tc.get.landscapes(sdata).X)


def test_a_field_of_the_labels_is_a_column_and_a_channel(tmp_path):
    table, streamed = labelled()["topact"], labelled(store=tmp_path / "a.zarr")
    assert streamed["topact_details"].c.values.tolist() == list(Labels._fields[1:])
    for field in Labels._fields:
        column = Keys("topact").column(field)
        assert table.obs[column].tolist() == pytest.approx(tc.get.spots(streamed).obs[column].tolist(), nan_ok=True)
    earlier = from_details(np.ones(3, np.uint8), {"candidate": np.ones(3)}, 4)  # a store without the other channels
    np.testing.assert_equal(earlier[2:], Labels.blank(3, 4)[2:])


def test_a_failed_install_puts_everything_back():
    sdata = labelled()
    before, labels = dict(sdata.labels), sdata["topact"].obs["topact"].copy()
    with pytest.raises(ValueError):
        install(
            sdata, table_key="topact", labels={"topact_labels": None}, obs={"topact": "x", "new": 1, "short": [1, 2]}
        )
    assert all(sdata[name] is element for name, element in before.items())
    assert sdata["topact"].obs["topact"].equals(labels) and "new" not in sdata["topact"].obs


def test_pandas_still_takes_our_word_that_an_index_is_unique():
    assert text_index(pa.array(["a", "a"])).is_unique and not text_index(pa.array(["a", "a"]), unique=False).is_unique


def test_numbas_private_names_still_do_what_the_kernels_need():
    @inner
    def zeros(word):
        return leading_zeros(word), trailing_zeros(word)

    assert kernel(lambda word: zeros(word), cache=False)(np.uint64(0b101000)) == (58, 3)
