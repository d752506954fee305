"""`tl.topact` on what the real readers of spatialdata-io return."""

import numpy as np
import pytest
import spatialdata
import vendor_folders as vendors
from spatialdata.transformations import get_transformation
from topact_helpers import assert_same, label_map, molecules, reference, typed

import topocell as tc


@pytest.fixture(scope="module")
def plain():
    return typed()


def opened(platform, folder):
    getattr(vendors, f"write_{platform}")(folder, molecules().astype({"gene": str}))
    return getattr(vendors, f"read_{platform}")(folder)


def matrix(element, system):
    return get_transformation(element, system).to_affine_matrix(("x", "y"), ("x", "y"))


@pytest.mark.parametrize("platform", ["xenium", "merscope"])
def test_points_lose_their_controls_and_overlay_the_image(platform, plain, tmp_path):
    sdata = opened(platform, tmp_path)
    (source,) = sdata.points.values()
    tc.tl.topact(sdata, reference())
    table = sdata.tables["topact"]
    assert_same(plain, table)
    assert table.uns["topact"]["genes"]["dropped"]["control"] == 40
    assert table.uns["topact"]["grid"]["microns_per_unit"] == 1
    first_spot = get_transformation(source).to_affine_matrix(("x", "y", "z"), ("x", "y", "z")) @ [0, 0, 0, 1]
    np.testing.assert_allclose((matrix(sdata["topact_labels"], "global") @ [0.5, 0.5, 1])[:2], first_spot[:2])


def test_molecules_that_were_transformed_have_the_units_of_their_new_system(tmp_path):
    rows = molecules()[["gene", "x", "y"]].rename(columns={"gene": "geneID"}).assign(MIDCount=1)
    (tmp_path / "bins.gem").write_text("#BinSize=4\n" + rows.to_csv(sep="\t", index=False))
    (tmp_path / "xenium").mkdir()
    found = []
    for sdata in (tc.io.read_transcripts(tmp_path / "bins.gem"), opened("xenium", tmp_path / "xenium")):
        for _ in range(2):
            grid = tc.tl.topact(sdata, reference(), copy=True)["topact"].uns["topact"]["grid"]
            found.append((grid["unit"], grid.get("microns_per_unit")))
            sdata["transcripts"] = spatialdata.transform(sdata["transcripts"], to_coordinate_system="global")
    assert found == [("bin", 2), ("spot", 0.5), ("µm", 1), ("px", None)]


def test_cosmx_fields_are_one_slide(tmp_path):
    frame = molecules(150).astype({"gene": str})
    vendors.write_cosmx(tmp_path, frame)
    sdata = vendors.read_cosmx(tmp_path)
    assert len(sdata.points) > 1
    tc.tl.topact(sdata, reference())
    assert_same(typed(frame), sdata.tables["topact"], vendors.COSMX_ORIGIN)
    np.testing.assert_allclose(
        matrix(sdata["topact_labels"], "global") @ [0.5, 0.5, 1], [*vendors.COSMX_ORIGIN, 1], atol=1e-6
    )


def test_stereoseq_bins_take_their_places_from_the_points(plain, tmp_path):
    sdata = opened("stereoseq", tmp_path)
    tc.tl.topact(sdata, reference())
    labels = label_map(sdata.tables["bin1_table"], (60, 60))
    assert (labels == label_map(plain, (60, 60)))[labels != ""].mean() > 0.995
    assert tc.get.spots(sdata).n_obs == sdata.tables["bin1_table"].n_obs


def test_visium_hd_is_labelled_on_its_rotated_lattice(plain, tmp_path):
    sdata = opened("visium_hd", tmp_path / "outs")
    table = sdata.tables["square_002um"]
    table.X = table.X * np.float32(0.9)
    barcodes = list(table.obs_names)
    tc.tl.topact(sdata, reference())
    rows, columns = table.obs["array_row"], table.obs["array_col"]
    assert list(table.obs_names) == barcodes
    assert (label_map(plain, (60, 60))[rows, columns] == table.obs["topact"]).mean() > 0.98
    centres = (
        np.column_stack([columns + 0.5, rows + 0.5, np.ones(len(rows))]) @ matrix(sdata["topact_labels"], "slide").T
    )
    np.testing.assert_allclose(centres[:, :2], table.obsm["spatial"], atol=1e-3)
    assert "global" not in get_transformation(sdata["topact_labels"], get_all=True)

    in_memory = sdata["topact_labels"].values
    tc.tl.topact(sdata, reference(), store=tmp_path / "slide.zarr")
    np.testing.assert_array_equal(spatialdata.read_zarr(tmp_path / "slide.zarr")["topact_labels"], in_memory)
    assert tc.get.spots(sdata).n_obs == table.n_obs

    pitch = table.uns["topact"]["grid"]["spot_size"]
    tc.tl.topact(sdata, reference(), spot_size=2.1 * pitch)
    assert table.uns["topact"]["grid"]["spot_size"] == pytest.approx(2 * pitch)
    tc.tl.relabel(sdata, 0.1)
    np.testing.assert_array_equal(
        sdata["topact_labels"].values[(rows + 1) // 2, (columns + 1) // 2], table.obs["topact"].cat.codes + 1
    )

    table.obsm["spatial"] = table.obsm["spatial"] + 500 * (np.arange(table.n_obs) % 2)[:, None]
    with pytest.raises(ValueError, match="does not follow"):
        tc.tl.topact(sdata, reference())
