import numpy as np
import pandas as pd
import pytest
import shapely
from geopandas import GeoDataFrame
from spatialdata import SpatialData
from spatialdata.models import Image2DModel, PointsModel, ShapesModel
from spatialdata.transformations import Scale
from study.study_data import PROFILES, molecules, planted

import topocell as tc


def test_structures_are_found_and_stray_cells_are_not(kidney):
    obs = kidney["patches_table"].obs
    np.testing.assert_allclose(obs.query("kind == 'structure'")[["x", "y"]], [[60, 60], [200, 190]], atol=2)
    np.testing.assert_allclose(kidney["patches"].area, 100**2)
    tc.tl.patches(kidney, around="PODS", size=100, min_density=0.08, n_background=0)
    assert kidney["patches"]["kind"].tolist() == ["structure"] * 3


@pytest.mark.parametrize("refine", [True, False])
def test_background_lies_in_the_tissue_and_overlaps_nothing(refine):
    discs = [("PODS", 100, 80, 16), ("PODS", 150, 80, 16)]
    sdata = planted(discs, size=300, refine=refine, glass=lambda x, y: np.hypot(x - 150, y - 150) > 148)
    tc.tl.patches(sdata, around="PODS", size=61.5, n_background=100)
    shapes = sdata["patches"]
    background = shapes[shapes["kind"] == "background"]
    assert len(shapes) - len(background) == 2
    assert len(background) >= 5
    assert background.within(shapely.Point(150, 150).buffer(149)).all()
    assert all(shapes.drop(name).intersection(patch).area.max() == 0 for name, patch in background.geometry.items())


def test_no_structure(kidney, caplog):
    with pytest.raises(ValueError, match="no blob of VSM"):
        tc.tl.patches(kidney, around="VSM", size=300)
    assert (kidney["patches"]["kind"] == "structure").sum() == 2
    tc.tl.patches(kidney, around="VSM", size=100)
    assert kidney["patches"]["kind"].tolist() == ["background"]
    assert "Found no structure" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"around": "podocyte"}, "around='podocyte'"),
        ({"size": 1}, "element's units"),
        ({"size": float("nan")}, "size must be"),
        ({"min_density": 30}, "at most 1"),
        ({"key_added": "cells_outlines"}, "would replace shapes"),
    ],
)
def test_bad_patches(kidney, options, message):
    with pytest.raises((KeyError, ValueError), match=message):
        tc.tl.patches(kidney, **{"around": "PODS", "size": 100} | options)


def test_counts_densities_and_fractions(kidney):
    tc.tl.ring_profile(kidney, cell_type="IMMUNE")
    tc.tl.patch_counts(kidney)
    table = tc.get.cohort_table(kidney)
    assert table["IMMUNE"].tolist()[:2] == [12, 0]
    assert table["ring_ratio"][0] > 2
    assert table["ring_ratio"][1] == pytest.approx(1, abs=0.1)
    for patch, row in zip(kidney["patches"].geometry, table.itertuples(), strict=True):
        spots = tc.get.spots(kidney, patch).obs["topact"]
        assert (row.tissue_area, row.PODS_fraction) == (len(spots), pytest.approx((spots == "PODS").mean()))
        assert row.IMMUNE_density == pytest.approx(row.IMMUNE / len(spots))


def test_users_shapes_in_other_units_and_an_empty_patch(kidney, caplog):
    circles = GeoDataFrame(
        {"radius": 24.0, "my note": ["a", "b"]}, geometry=shapely.points([[30, 30], [900, 900]]), index=[7, 3]
    )
    kidney["mine"] = ShapesModel.parse(circles, transformations={"global": Scale([2, 2], ("x", "y"))})
    tc.tl.patch_counts(kidney, regions="mine")
    tc.tl.ring_profile(kidney, cell_type="IMMUNE", regions="mine")
    table = tc.get.cohort_table(kidney, regions="mine")
    assert table[["patch", "my note", "IMMUNE"]].values.tolist() == [[7, "a", 12], [3, "b", 0]]
    assert table["tissue_area"][0] == pytest.approx(np.pi * 48**2, rel=0.01)
    assert table.loc[1, ["IMMUNE_density", "ring_ratio"]].isna().all()
    assert "hold no tissue" in caplog.text
    with pytest.raises(ValueError, match="would replace"):
        tc.tl.patches(kidney, around="PODS", size=100, key_added="mine")


def test_changed_shapes_are_measured_again(kidney):
    tc.tl.patch_counts(kidney)
    kidney.shapes["patches"] = kidney["patches"].iloc[1:]
    with pytest.raises(ValueError, match="has changed since"):
        tc.get.cohort_table(kidney)
    tc.tl.patch_counts(kidney)
    assert tc.get.cohort_table(kidney)["patch"][0] == 1


def test_cells_of_another_segmentation(kidney):
    sdata = kidney.subset(["cells_outlines", "cells", "patches"])
    sdata["cells"].obs["kind"] = sdata["cells"].obs["cell_type"].cat.rename_categories({"IMMUNE": "T/NK"})
    tc.tl.patch_counts(sdata, cell_type_key="kind")
    assert tc.get.cohort_table(sdata).loc[0, ["T/NK", "T/NK_density"]].tolist() == [12, 12 / 100**2]


@pytest.mark.parametrize("scale_factors", [None, [2]])
def test_the_ring_ratio_of_a_stain(scale_factors):
    distance = np.hypot(*(np.indices((200, 200)) + 0.5 - 100)) / 2
    stains = np.stack([0 * distance + 5, np.where(distance > 30, 9, 1), distance - 60])
    place = {"transformations": {"global": Scale([0.5, 0.5], ("x", "y"))}, "scale_factors": scale_factors}
    image = Image2DModel.parse(stains, dims=("c", "y", "x"), c_coords=["DAPI", "CD45", "scaled"], **place)
    circle = ShapesModel.parse(np.array([[50.0, 50]]), geometry=0, radius=40)
    sdata = SpatialData(images={"stains": image}, shapes={"glomeruli": circle})
    tc.tl.ring_profile(sdata, channel="CD45", regions="glomeruli", n_bins=4)
    tc.tl.ring_profile(sdata, channel=0, image="stains", regions="glomeruli", key_added="dapi")
    table = sdata["glomeruli_table"]
    assert table.obs[["ring_ratio", "dapi_ratio"]].values[0] == pytest.approx([9 - 8 * 0.75**2, 1], rel=0.01)
    assert table.obsm["ring_profile"][0] == pytest.approx([1, 1, 1, 9], rel=0.02)
    assert tc.pl.ring_profile(sdata, regions="glomeruli", show=False).get_ylabel() == "mean CD45"
    for channel, message in {"scaled": "negative values", "CD3": "DAPI, CD45", None: "either"}.items():
        with pytest.raises((KeyError, ValueError), match=message):
            tc.tl.ring_profile(sdata, channel=channel, regions="glomeruli")


def test_pieces_far_apart_cost_only_their_own_area():
    piece = molecules([("PODS", 60, 60, 22)], size=200)
    far = piece.assign(x=piece["x"] + 400_000, y=piece["y"] + 300_000)
    points = PointsModel.parse(pd.concat([piece, far], ignore_index=True), feature_key="gene")
    tc.tl.topact(sdata := SpatialData(points={"transcripts": points}), PROFILES, spot_size=1)
    tc.tl.patches(sdata, around="PODS", size=60, n_background=100)
    tc.tl.structures(sdata, of="PODS")
    for name in ("patches", "structures"):
        centres = sdata[name].centroid.get_coordinates().to_numpy()
        np.testing.assert_allclose(centres[:2], [[60, 60], [400_060, 300_060]], atol=3, rtol=0)
        assert ((centres % 100_000 > 0) & (centres % 100_000 < 200)).all()
