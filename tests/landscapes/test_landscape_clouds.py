"""Gathering clouds, refusing bad input, and storing the result."""

import anndata
import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely
import spatialdata
from landscapes.landscape_data import table
from spatialdata.models import ShapesModel, TableModel
from spatialdata.transformations import Scale

import topocell as tc
from topocell.tl._landscapes.compute import MAX_POINTS

KEY = "mph_landscape"
AXES = {"radii": np.linspace(0, 6, 13), "codensities": np.linspace(0, 20, 11)}
BOXES = [shapely.box(0, 0, 9, 9), shapely.box(10, 0, 19, 9), shapely.box(10, 10, 19, 19)]


@pytest.fixture
def tissue():
    """A 20 × 20 lattice. Immune spots form a ring in the first box and a block in the second; the third has none."""
    xy = np.column_stack(np.divmod(np.arange(400), 20)).astype(float)
    ring = np.abs(np.hypot(*(xy - 4.5).T) - 3.7) < 0.7
    block = np.abs(xy - [14, 4]).max(axis=1) <= 2
    return table(
        xy,
        topact=pd.Categorical(np.where(ring | block, "immune", "other"), ["immune", "other", "unassigned"]),
        side=np.where(xy[:, 0] < 10, "left", "right"),
        condition="treated",
        noise=np.random.default_rng(0).random(400),
    )


@pytest.fixture
def sdata(tissue):
    def annotating(adata, name):
        adata.obs = adata.obs.assign(element=pd.Categorical([name] * adata.n_obs), id=np.arange(adata.n_obs))
        return TableModel.parse(adata, region=name, region_key="element", instance_key="id")

    xy = tissue.obsm["spatial"]
    halved = geopandas.GeoDataFrame({"radius": [2.4]}, geometry=[shapely.Point(2.25, 2.25)])
    return spatialdata.SpatialData(
        shapes={
            "spots": ShapesModel.parse(xy, geometry=0, radius=0.5),
            "patches": ShapesModel.parse(geopandas.GeoDataFrame({"kind": ["near", "far", "far"]}, geometry=BOXES)),
            "circles": ShapesModel.parse(halved, transformations={"global": Scale([2, 2], ("x", "y"))}),
        },
        tables={
            "cells": annotating(table(xy[:30], cell_type=["immune"] * 30), "spots"),
            "topact": annotating(tissue.copy(), "spots"),
            "topact_types": TableModel.parse(anndata.AnnData(obs=pd.DataFrame({"topact": ["immune"]}, index=["0"]))),
        },
    )


def test_each_region_gives_the_landscape_of_its_own_points(tissue):
    tc.tl.mph_landscape(tissue, cell_type="immune", regions=BOXES, **AXES)
    stored = tissue.uns[KEY]
    first = tissue[(tissue.obs["topact"] == "immune") & (tissue.obs["side"] == "left")].copy()
    tc.tl.mph_landscape(first, **AXES)
    np.testing.assert_array_equal(stored["landscapes"][0], first.uns[KEY]["landscapes"][0])
    assert stored["clouds"]["n_points"].tolist() == [first.n_obs, 25, 0]
    assert stored["landscapes"].shape == (3, 3, 11, 13)
    assert stored["landscapes"][0].max() > 1 > stored["landscapes"][1].max()
    assert not stored["landscapes"][2].any()


def test_constant_columns_reach_even_empty_clouds(tissue):
    tc.tl.mph_landscape(tissue, cell_type="immune", regions=BOXES, **AXES)
    clouds = tissue.uns[KEY]["clouds"]
    assert clouds["side"].tolist() == ["left", "right", "right"]
    assert clouds["condition"].tolist() == ["treated"] * 3
    assert "noise" not in clouds


def test_groups_times_regions_with_borders_inside(tissue):
    tissue.obs.loc["0", "side"] = None
    tc.tl.mph_landscape(tissue, groupby="side", regions=BOXES[:2], **AXES)
    assert tissue.uns[KEY]["clouds"]["n_points"].to_dict() == {"left_0": 99, "left_1": 0, "right_0": 0, "right_1": 100}


@pytest.mark.parametrize("n", [0, 1, 5])
@pytest.mark.parametrize("degree", [0, 1])
def test_too_few_points_give_zeros(n, degree):
    adata = table(np.random.default_rng(0).random((n, 2)))
    tc.tl.mph_landscape(adata, degree=degree)
    assert adata.uns[KEY]["landscapes"].shape == (1, 3, 100, 100)
    assert not adata.uns[KEY]["landscapes"].any()
    assert adata.uns[KEY]["clouds"]["n_points"].tolist() == [n]


def test_one_repeated_point_gives_zeros():
    assert not tc.tl.mph_landscape(table(np.ones((50, 2))), copy=True).uns[KEY]["landscapes"].any()


def test_default_axes_hold_the_peak_whatever_the_units_or_a_stray_point():
    xy = tc.datasets.point_cloud("noisy_ring").obsm["spatial"]
    plain, scaled, stray = (
        tc.tl.mph_landscape(table(points), copy=True).uns[KEY] for points in (xy, xy / 1024, np.r_[xy, [[1e7, 0]]])
    )
    assert 25 < plain["landscapes"][0, 0].max(axis=0).argmax() < 75
    np.testing.assert_allclose(scaled["landscapes"] * 1024, plain["landscapes"], atol=1e-9)
    assert stray["radius"][-1] == pytest.approx(plain["radius"][-1], rel=0.1)
    assert stray["codensity"][-1] < 1.3 * plain["codensity"][-1]


def test_labels_may_be_numbers_lists_or_in_cell_type():
    adata = table(np.random.default_rng(0).random((30, 2)), cell_type=np.arange(30) % 3)
    for cell_type, n_points in ((1, 10), ("1", 10), ([0, 2], 20)):
        tc.tl.mph_landscape(adata, cell_type=cell_type)
        assert adata.uns[KEY]["clouds"]["n_points"].tolist() == [n_points]


def test_single_precision_axes_and_a_constant_third_coordinate_are_accepted(tissue):
    expected = tc.tl.mph_landscape(tissue, radii=np.linspace(0, 2, 100), copy=True).uns[KEY]["landscapes"]
    tissue.obsm["spatial"] = np.c_[tissue.obsm["spatial"], np.ones(400)].astype(np.float32)
    tc.tl.mph_landscape(tissue, radii=np.linspace(0, 2, 100, dtype=np.float32))
    np.testing.assert_allclose(tissue.uns[KEY]["landscapes"], expected, atol=1e-9)


def test_spatialdata_needs_no_table_key(sdata):
    tc.tl.mph_landscape(sdata, cell_type="immune", regions="patches")
    assert sdata["topact"].uns[KEY]["clouds"]["kind"].tolist() == ["near", "far", "far"]
    assert [ax.get_title() for ax in tc.pl.mph_landscape(sdata, groupby="kind", show=False)] == [
        "far (n = 2)",
        "near (n = 1)",
    ]
    tc.tl.mph_landscape(sdata, cell_type="immune", cell_type_key="cell_type")
    with pytest.raises(ValueError, match="table_key"):
        tc.get.landscapes(sdata)
    assert tc.get.landscapes(sdata, table_key="cells").obs["n_points"].tolist() == [30]


def test_circles_in_other_units_are_moved(sdata, tissue):
    copied = tc.tl.mph_landscape(sdata, regions="circles", copy=True)
    inside = (np.hypot(*(tissue.obsm["spatial"] - 4.5).T) <= 4.8).sum()
    assert KEY not in sdata["topact"].uns
    assert copied["topact"].uns[KEY]["clouds"]["n_points"].tolist() == [inside]
    tc.tl.mph_landscape(tissue, regions=geopandas.GeoDataFrame({"radius": [4.8]}, geometry=[shapely.Point(4.5, 4.5)]))
    assert tissue.uns[KEY]["clouds"]["n_points"].tolist() == [inside]


def test_sections_of_one_table_are_not_pooled(tissue):
    tissue.uns["spatialdata_attrs"] = {"region": ["left", "right"], "region_key": "side", "instance_key": "noise"}
    tc.tl.mph_landscape(tissue)
    assert tissue.uns[KEY]["clouds"]["n_points"].to_dict() == {"left": 200, "right": 200}


def assert_same(found, expected):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        for name in expected:
            assert_same(found[name], expected[name])
    elif isinstance(expected, pd.DataFrame):
        assert found.astype(str).to_dict() == expected.astype(str).to_dict()
    else:
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
def test_survives_saving_with_awkward_columns(tissue, tmp_path, suffix):
    columns = {"a/b": ["T/NK", None, "$x"], "n_points": [1, 2, 3], "flag": pd.array([True, None, False])}
    regions = geopandas.GeoDataFrame(columns | {"mixed": [1, "b", (2, 3)]}, geometry=BOXES, index=["p/1", "q", "q"])
    tc.tl.mph_landscape(tissue, cell_type=["immune"], regions=regions, **AXES)
    tc.tl.landscape_test(tissue, "side", n_permutations=9)
    tc.tl.landscape_null(tissue, n_draws=3)
    joined = tc.tl.join_landscapes([tissue, tissue])
    for name, adata in (("one", tissue), ("joined", joined)):
        getattr(adata, f"write_{suffix}")(path := tmp_path / f"{name}.{suffix}")
        reopened = getattr(anndata, f"read_{suffix}")(path)
        assert_same(dict(reopened.uns), dict(adata.uns))
        assert tc.pl.landscape_difference(reopened, "side", show=False).images
        assert len(tc.tl.landscape_loop(reopened, cloud=0)) > 10
        tc.tl.landscape_null(reopened, n_draws=2)
    tc.get.landscapes(tissue).write_h5ad(tmp_path / "features.h5ad")


def test_survives_a_spatialdata_store(sdata, tmp_path):
    tc.tl.mph_landscape(sdata, cell_type="immune", regions="patches", **AXES)
    sdata.write(tmp_path / "s.zarr")
    assert_same(spatialdata.read_zarr(tmp_path / "s.zarr")["topact"].uns[KEY], sdata["topact"].uns[KEY])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cell_type": "Immune"}, "which has: immune, other"),
        ({"cell_type": "immune", "cell_type_key": "label"}, "cell_type_key='label'"),
        ({"groupby": "sample"}, "groupby='sample'"),
        ({"groupby": "empty"}, "no values"),
        ({"function": "side"}, "needs numbers"),
        ({"function": "empty"}, "missing or infinite in 400"),
        ({"regions": "patches"}, "GeoDataFrame"),
        ({"regions": [shapely.Point(0, 0)]}, "polygons"),
        ({"radii": [0, 1, 3]}, "evenly spaced"),
        ({"radii": [3, 2, 1]}, "ascending"),
        ({"radii": 5}, "two or more"),
        ({"radii": [-1, 0, 1]}, "negative"),
        ({"radii": np.arange(30_000), "codensities": np.arange(30_000)}, "GB"),
        ({"degree": 2}, "degree"),
        ({"max_edge": 0}, "max_edge"),
        ({"n_neighbors": 0}, "n_neighbors"),
        ({"key_added": "a/b"}, "key_added"),
    ],
)
def test_bad_options_are_named_and_store_nothing(tissue, options, message):
    tissue.obs["empty"] = np.nan
    with pytest.raises((ValueError, KeyError, TypeError), match=message):
        tc.tl.mph_landscape(tissue, **options)
    assert not tissue.uns


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: table([[0, 0], [np.nan, 1]]), "missing or infinite in 1"),
        (lambda: table(np.eye(3)), "in a plane"),
        (lambda: anndata.AnnData(np.eye(2)), "no coordinates"),
        (lambda: np.eye(2), "AnnData or a SpatialData"),
        (spatialdata.SpatialData, "No table"),
        (lambda: spatialdata.SpatialData(tables={"a": table(np.eye(2)), "b": table(np.eye(2))}), "table_key"),
        (lambda: table(np.zeros((MAX_POINTS + 1, 2))), "limit of 100,000.*landscape_subsample"),
    ],
)
def test_bad_data_is_named(make, message):
    with pytest.raises((ValueError, KeyError, TypeError), match=message):
        tc.tl.mph_landscape(make())


def test_unreadable_results_are_named(tissue):
    with pytest.raises(KeyError, match=r"Run tl\.mph_landscape"):
        tc.get.landscapes(tissue)
    tc.tl.mph_landscape(tissue, groupby="side", **AXES)
    stored = tissue.uns[KEY]
    for changed, message in (
        ("text", "not a result"),
        (stored | {"format_version": 99}, "newer topocell"),
        (stored | {"clouds": stored["clouds"][:1]}, "keep its rows"),
    ):
        tissue.uns[KEY] = changed
        with pytest.raises(ValueError, match=message):
            tc.get.landscapes(tissue)


def test_samples_of_one_table_are_not_laid_over_each_other():
    import anndata

    both = anndata.concat(
        {kind: tc.datasets.point_cloud(kind) for kind in ("ring", "disc")}, label="Sample", index_unique="-"
    )
    tc.tl.mph_landscape(both)
    assert list(both.uns["mph_landscape"]["clouds"]["Sample"]) == ["ring", "disc"]
